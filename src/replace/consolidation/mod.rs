//! Lowers a group's bill by removing, merging and replacing machines, and makes room in a full group.
//!
//! A [`Move`] takes some machines away and buys one at most. It is chosen here, and then goes through
//! the same steps as any other replacement.

mod candidates;
mod check;
mod full;
mod pace;
mod prices;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::gates::{self, Start};
use super::group::{Context, Decision, Planner};
use super::load::Load;
use super::snapshot::Host;
use super::{Member, Progress, Step, Wait};
use crate::model::{Key, Reason};
use candidates::Scope;
use pace::Pace;
use window::Window;

/// How many objects one plan may look at for the savings of all groups.
pub const EFFORT: usize = 12_000;
/// As many as are patched after one plan.
const MOST_SOURCES: u32 = 10;

/// What one plan leaves for the next about a group.
#[derive(Clone, Default)]
pub struct GroupNotes {
    pace: Pace,
    next_search: Timestamp,
    /// Where the next window begins among the group's machines.
    cursor: usize,
    /// The last move counts on the room of machines that stay, so no other may begin beside it.
    is_borrowing: bool,
    /// The machines that a move takes away or needs the room of, while it is imminent or under way.
    pub reserved: BTreeSet<Key>,
}

struct Move<'a> {
    /// In the order of their drains.
    sources: Vec<Host<'a>>,
    successor: Option<&'a Member<'a>>,
    /// The machines of the group that get some of the pods.
    destinations: Vec<Key>,
    is_borrowing: bool,
}

type Steps = BTreeMap<Key, Progress>;

/// The first steps of what is to begin among the `free` machines. `others` are all other decisions.
///
/// `is_resuming` says that the machines have steps of another process, which has done the waiting.
pub fn start<'a>(
    cx: &Context<'a>,
    free: &[&Host<'a>],
    is_resuming: bool,
    others: &[Decision],
    load: &mut Load,
    planner: &mut Planner,
) -> Steps {
    let name = &cx.group.spec.name;
    let mut notes = planner.memory.groups.remove(name).unwrap_or_default();

    let steps = others.iter().filter_map(Decision::under_way);
    let moves = Vec::from_iter(steps.filter(|step| step.reason.is_consolidation()));
    let is_draining =
        |step: &&Progress| step.reason == Reason::Cheaper && step.step == Step::Draining;
    let is_making_room = moves.iter().any(|step| step.reason == Reason::Full);
    notes
        .pace
        .follow(cx, moves.iter().any(is_draining), is_making_room);

    let is_busy = !moves.is_empty();
    let is_blocked = is_busy && notes.is_borrowing || is_making_room;
    let mut steps = Steps::new();
    if !is_busy {
        steps = full::make_room(cx, free, load, planner).unwrap_or_default();
    }

    let is_due = is_resuming || notes.next_search <= cx.now;
    if steps.is_empty() && is_due && !is_blocked && planner.effort_for_savings > 0 {
        if !is_busy {
            notes.reserved.clear();
        }
        steps = save(cx, free, is_resuming, &mut notes, load, planner);
    }

    for step in steps.values() {
        load.add(step.reason, &step.step);
    }
    planner.memory.groups.insert(name.clone(), notes);
    steps
}

/// Searches one window of the group, and notes what each of its machines waits for.
fn save<'a>(
    cx: &Context<'a>,
    free: &[&Host<'a>],
    is_resuming: bool,
    notes: &mut GroupNotes,
    load: &Load,
    planner: &mut Planner,
) -> Steps {
    let window = Window::open(cx, free, &mut notes.cursor, load, planner);
    notes.next_search = pace::next_search(cx, window.is_whole_group);

    let under_way = load.replacements + load.repairs;
    let mut scope = Scope {
        sources: window.mask_of(|source| source.blocker.is_none()),
        most_sources: MOST_SOURCES,
        may_borrow: under_way == 0,
    };
    // A merge would never fit a budget of one, so the first move may be of any size.
    if under_way > 0 {
        scope.most_sources = cx
            .budget
            .saturating_sub(under_way + load.unready)
            .clamp(1, MOST_SOURCES);
    }

    let gate = gates::check_group(cx, Reason::Cheaper, load.unready, load);
    let gate = gate.and_then(|()| notes.pace.check(cx, scope.may_borrow));

    let best = check::best_move(cx, &window, scope, planner);
    window.note_search(cx, best.is_some(), planner);
    let Some(mut best) = best else {
        return Steps::new();
    };

    let mut ripe_at = pace::ripe_at(cx, &best.sources, &mut planner.memory);
    if is_resuming {
        ripe_at = pace::of_age_at(cx, &best.sources);
    }
    if cx.now < ripe_at && gate.is_ok() {
        // Some machines may have waited long for a better move that always includes a new one.
        scope.sources &=
            window.mask_of(|source| pace::is_overdue(cx, &source.host, &planner.memory));
        if let Some(lesser) = check::best_move(cx, &window, scope, planner) {
            best = lesser;
            ripe_at = cx.now;
        }
    }

    if gate.is_ok() && pace::is_imminent(cx, ripe_at) {
        notes.reserved.extend(best.sources.iter().map(Host::key));
        notes.reserved.extend(&best.destinations);
    }
    let ripeness = gate.and_then(|()| pace::check_ripe(cx, &best.sources, ripe_at));

    match ripeness.and_then(|()| begin(cx, &best, load, planner)) {
        Ok(steps) => {
            notes.is_borrowing = best.is_borrowing;
            steps
        }
        Err(wait) => {
            if cx.now >= ripe_at && under_way == 0 {
                notes.reserved.clear();
            }
            for source in &best.sources {
                planner.memory.notes(source.key()).saving_wait = Some(Box::new(wait.clone()));
            }
            Steps::new()
        }
    }
}

fn begin<'a>(
    cx: &Context<'a>,
    chosen: &Move<'a>,
    load: &Load,
    planner: &mut Planner,
) -> Result<Steps, Wait> {
    let start = match chosen.successor {
        Some(member) => buy(cx, &chosen.sources, member, load, planner)?,
        None => (Step::Draining, None),
    };

    let partners = Box::from_iter(chosen.sources.iter().map(Host::key));
    let mut steps = Steps::new();
    for source in &chosen.sources {
        let earlier = planner.memory.stored(source.key());
        let step = gates::first_step(cx, start.clone(), Reason::Cheaper, earlier);
        planner.memory.notes(source.key()).partners = partners.clone();
        steps.insert(source.key(), step);
    }
    Ok(steps)
}

/// Buys nothing while an earlier successor stands unused, and takes that one if it is of the member.
fn buy<'a>(
    cx: &Context<'a>,
    sources: &[Host<'a>],
    member: &Member,
    load: &Load,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    for source in sources {
        match gates::earlier_successor(cx, source, None, load, &planner.memory)? {
            Some((Step::Ordering { member: id }, name)) if id == *member.id => {
                return Ok((Step::Ordering { member: id }, name));
            }
            Some((_, Some(name))) => return Err(Wait::UnusedSuccessor(name)),
            _ => gates::check_purchases(cx, source, &mut planner.memory)?,
        }
    }

    let first = sources.first().ok_or(Wait::NoMember)?;
    gates::order(cx, first, Reason::Cheaper, member, load, planner)
}
