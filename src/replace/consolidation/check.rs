//! Checks candidate moves with the scheduling model, and finds the best one whose pods can be
//! placed.

use std::cmp::Reverse;

use super::Move;
use super::candidates::{self, Candidate, Scope};
use super::targets::Neighbour;
use super::window::Window;
use crate::model::Reason;
use crate::replace::activity::Activity;
use crate::replace::context::{Context, Planner};
use crate::replace::snapshot::Worker;
use crate::replace::successor::is_in_same_location;
use crate::replace::{Snapshot, Wait, gates, partners, survey, template};
use crate::scheduling::{Node, Packing, Pod, keeps_spreads};

/// Which candidates each pass tries.
///
/// The tightest fits have the highest gains, and most of them fail. So that they cannot use up all
/// the effort, moves with spare capacity get a pass of their own, and so do the smallest moves.
const PASSES: [fn(&Candidate) -> bool; 4] = [
    |_| true,
    |candidate| candidate.utilization <= 0.9,
    |candidate| candidate.sources.count_ones() <= 2,
    |candidate| candidate.sources.count_ones() == 1 && !candidate.is_borrowing,
];

const EFFORT_PER_PASS: usize = super::EFFORT / PASSES.len();

/// Listing this many candidates takes about as long as looking at one object.
const CANDIDATES_PER_EFFORT: usize = 4;

/// Checks that the machine may be a source of any move.
pub fn check_source(
    context: &Context,
    worker: &Worker,
    reason: Reason,
    activity: &Activity,
    planner: &mut Planner,
) -> Result<(), Wait> {
    gates::check_machine(context, worker, &mut planner.memory)?;

    if let Some(attempt) = planner.memory.stored(worker.key()) {
        // A saving that has failed is no reason to leave pods pending.
        let is_exempt = reason == Reason::Full && attempt.reason == Reason::Cheaper;
        if !is_exempt && let Some(backoff) = activity.backoff_after(context, attempt) {
            return Err(backoff);
        }
    }

    let (objection, effort) = survey::objection_to_drain(context, worker);
    planner.use_effort_for_savings(effort);

    match objection {
        Some(objection) => Err(objection),
        None => Ok(()),
    }
}

pub fn best_move<'a>(
    context: &Context<'a>,
    window: &Window<'a>,
    scope: Scope,
    planner: &mut Planner,
) -> Option<Move<'a>> {
    let mut candidates = candidates::list(context, window, scope);
    candidates.retain(|candidate| is_quick_to_place(window, candidate));
    candidates.sort_by(|one, other| other.gain.total_cmp(&one.gain));

    let mut effort = candidates.len() / CANDIDATES_PER_EFFORT;
    let total_limit = effort + super::EFFORT;

    let mut is_tried = vec![false; candidates.len()];
    let mut best = None;
    for is_in_pass in PASSES {
        let limit = total_limit.min(effort + EFFORT_PER_PASS);

        for (index, candidate) in candidates.iter().enumerate() {
            if effort >= limit {
                break;
            }
            if is_tried[index] || !is_in_pass(candidate) {
                continue;
            }
            is_tried[index] = true;

            if let Some(found) = try_move(context, window, candidate, planner, &mut effort) {
                // Later passes look only for a move with a higher gain.
                best = Some(found);
                candidates.truncate(index);
                break;
            }
        }
    }

    planner.use_effort_for_savings(effort);
    best
}

/// In a cluster of thousands of Nodes, machines with strictly spread pods are moved one at a time.
fn is_quick_to_place(window: &Window, candidate: &Candidate) -> bool {
    if candidate.sources.count_ones() == 1 {
        return true;
    }

    let effort: usize = window
        .sources_in(candidate.sources)
        .map(|source| source.spread_effort)
        .sum();
    effort <= super::EFFORT / 2
}

/// Returns the move if all of its pods can be placed, and adds the work to `effort`.
fn try_move<'a>(
    context: &Context<'a>,
    window: &Window<'a>,
    candidate: &Candidate,
    planner: &Planner,
    effort: &mut usize,
) -> Option<Move<'a>> {
    let sources = sources_in_drain_order(context, window, candidate);
    let successor = candidate
        .successor
        .map(|index| window.successors[index].member);

    let new_node = successor.and_then(|member| {
        let local = sources
            .iter()
            .find(|source| is_in_same_location(source, member));
        let example = local.or(sources.first())?;
        Some(template::node_of(member, example))
    });
    let neighbours = neighbours_for(window, candidate);

    let Snapshot { rules, cluster, .. } = context.snapshot;
    let drained: Vec<_> = sources.iter().map(|source| source.node.spec).collect();
    let packing = rules.drain(cluster, &drained);

    let placements = place_pods(&packing, new_node.as_ref(), &neighbours, planner);
    *effort += 1 + packing.scene.effort();
    let placements = placements?;

    let gets_pods = |neighbour: &&Neighbour| {
        placements
            .iter()
            .any(|(_, node)| node.name == neighbour.node.name)
    };
    let destinations = neighbours
        .iter()
        .filter(gets_pods)
        .filter_map(|neighbour| neighbour.machine)
        .collect();

    Some(Move {
        sources,
        successor,
        destinations,
        is_borrowing: candidate.is_borrowing,
    })
}

/// This is the order that [`partners::check_turn`] enforces.
fn sources_in_drain_order<'a>(
    context: &Context,
    window: &Window<'a>,
    candidate: &Candidate,
) -> Vec<Worker<'a>> {
    let mut sources: Vec<_> = window
        .sources_in(candidate.sources)
        .map(|source| source.worker)
        .collect();

    // The bits of floats that are not negative sort like the floats.
    sources.sort_by_cached_key(|worker| {
        let largest_pod = partners::largest_pod(context, worker).to_bits();
        Reverse((largest_pod, worker.key()))
    });
    sources
}

/// The Nodes whose capacity the candidate may borrow, the window's other sources first.
fn neighbours_for<'a>(window: &Window<'a>, candidate: &Candidate) -> Vec<Neighbour<'a>> {
    if !candidate.is_borrowing {
        return Vec::new();
    }

    window
        .sources_in(!candidate.sources)
        .filter(|other| other.free.pods > 0.0)
        .map(|other| Neighbour::in_group(&other.worker))
        .chain(window.neighbours.iter().copied())
        .collect()
}

/// Where each pod would go, if all of them fit and every workload stays as spread as it is.
fn place_pods<'p, 'n>(
    packing: &Packing<'p>,
    new_node: Option<&'n Node>,
    neighbours: &[Neighbour<'n>],
    planner: &Planner,
) -> Option<Vec<(&'p Pod, &'n Node)>> {
    let staying = neighbours.iter().map(|neighbour| neighbour.node);
    let nodes: Vec<_> = new_node.into_iter().chain(staying).collect();

    let placements = packing.as_scheduled(&nodes)?;
    if !keeps_spreads(&packing.scene, &placements) {
        return None;
    }

    // davit makes this check again before the drain. A move that failed it only then would already
    // have paid for its successor.
    if planner
        .destinations
        .find_stranded_pod(packing, new_node)
        .is_some()
    {
        return None;
    }
    Some(placements)
}
