//! Finds the best of the candidates whose pods the scheduling model can place.

use super::Move;
use super::candidates::{self, Candidate, Scope};
use super::window::Window;
use crate::model::Reason;
use crate::replace::group::{Context, Planner};
use crate::replace::load::Load;
use crate::replace::snapshot::Host;
use crate::replace::successor::is_beside;
use crate::replace::{Wait, gates, partners, survey, template};
use crate::scheduling::keeps_spreads;

/// The tightest fits have the highest gains, and most of them fail. So that they cannot use up all
/// the effort, those with room to spare get a pass of their own, and so do the smallest moves.
const PASSES: [fn(&Candidate) -> bool; 4] = [
    |_| true,
    |candidate| candidate.fullness <= 0.9,
    |candidate| candidate.sources.count_ones() <= 2,
    |candidate| candidate.sources.count_ones() == 1 && !candidate.is_borrowing,
];
const EFFORT_OF_A_PASS: usize = super::EFFORT / PASSES.len();
/// Listing so many candidates costs about as much as looking at one object.
const CANDIDATES_PER_EFFORT: usize = 4;

/// What keeps a machine from any move.
pub fn drainable(
    cx: &Context,
    host: &Host,
    reason: Reason,
    load: &Load,
    planner: &mut Planner,
) -> Result<(), Wait> {
    gates::check_machine(cx, host, &mut planner.memory)?;

    // A saving that has failed is no reason to leave pods pending.
    let earlier = planner.memory.stored(host.key());
    let earlier =
        earlier.filter(|earlier| reason != Reason::Full || earlier.reason != Reason::Cheaper);
    if let Some(pause) = earlier.and_then(|earlier| load.pause_of(cx, earlier)) {
        return Err(pause);
    }

    let (objection, effort) = survey::objection_to_drain(cx, host);
    planner.effort_for_savings = planner.effort_for_savings.saturating_sub(effort);
    objection.map_or(Ok(()), Err)
}

pub fn best_move<'a>(
    cx: &Context<'a>,
    window: &Window<'a>,
    scope: Scope,
    planner: &mut Planner,
) -> Option<Move<'a>> {
    let mut candidates = candidates::list(cx, window, scope);
    candidates.retain(|candidate| is_quick_to_place(window, candidate));
    candidates.sort_by(|one, other| other.gain.total_cmp(&one.gain));
    let mut effort = candidates.len() / CANDIDATES_PER_EFFORT;

    let total_limit = effort + super::EFFORT;

    let mut is_tried = vec![false; candidates.len()];
    let mut best = None;
    for takes_part in PASSES {
        let limit = (effort + EFFORT_OF_A_PASS).min(total_limit);
        for index in 0..candidates.len() {
            if effort >= limit {
                break;
            }
            if !takes_part(&candidates[index]) || std::mem::replace(&mut is_tried[index], true) {
                continue;
            }

            if let Some(found) = place(cx, window, &candidates[index], planner, &mut effort) {
                best = Some(found);
                candidates.truncate(index);
                break;
            }
        }
    }

    planner.effort_for_savings = planner.effort_for_savings.saturating_sub(effort);
    best
}

/// In a cluster of thousands of Nodes, machines with strictly spread pods are moved one at a time.
fn is_quick_to_place(window: &Window, candidate: &Candidate) -> bool {
    let efforts = window
        .sources_in(candidate.sources)
        .map(|source| source.effort_of_spreads);
    candidate.sources.count_ones() == 1 || efforts.sum::<usize>() <= super::EFFORT / 2
}

/// The move, if its pods would all find a place and stay as spread as they are.
fn place<'a>(
    cx: &Context<'a>,
    window: &Window<'a>,
    candidate: &Candidate,
    planner: &Planner,
    effort: &mut usize,
) -> Option<Move<'a>> {
    let mut sources = Vec::from_iter(
        window
            .sources_in(candidate.sources)
            .map(|source| source.host),
    );
    let rank = |host: &Host| (partners::largest_pod(cx, host).to_bits(), host.key());
    sources.sort_by_cached_key(|host| std::cmp::Reverse(rank(host)));

    let successor = candidate
        .successor
        .map(|index| window.successors[index].member);
    let new_node = successor.and_then(|member| {
        let beside = sources.iter().find(|source| is_beside(source, member));
        Some(template::node_of(member, beside.or(sources.first())?))
    });

    let mut staying = Vec::new();
    if candidate.is_borrowing {
        let others = window
            .sources_in(!candidate.sources)
            .filter(|other| other.free.pods() > 0.0);
        staying.extend(others.map(|other| (other.host.node.spec, Some(other.host.key()))));
        staying.extend(&window.neighbours);
    }
    let nodes = Vec::from_iter(new_node.iter().chain(staying.iter().map(|(node, _)| *node)));

    let drained = Vec::from_iter(sources.iter().map(|source| source.node.spec));
    let packing = cx.snapshot.rules.drain(cx.snapshot.cluster, &drained);
    let placements = packing.as_scheduled(&nodes);
    let placements = placements.filter(|placements| keeps_spreads(&packing.scene, placements));
    // The drain begins only if this holds too, and a move that then stops has been paid for.
    let surroundings = &planner.surroundings;
    let placements = placements.filter(|_| {
        surroundings
            .stranded_by(&packing, new_node.as_ref())
            .is_none()
    });
    *effort += 1 + packing.scene.effort();

    let placements = placements?;
    staying.retain(|(node, _)| {
        placements
            .iter()
            .any(|(_, destination)| destination.name == node.name)
    });
    Some(Move {
        sources,
        successor,
        destinations: staying.iter().filter_map(|(_, key)| *key).collect(),
        is_borrowing: candidate.is_borrowing,
    })
}
