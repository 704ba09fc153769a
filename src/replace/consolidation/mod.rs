//! Lowers a group's bill by removing, merging and replacing machines, and adds capacity to a group
//! that is at its maximum.
//!
//! A [`Move`] removes some machines, called its sources, and buys at most one successor. It may
//! also borrow capacity, by sending some of the pods to Nodes that stay. A move is chosen here, and
//! then goes through the same steps as any other replacement.

mod amounts;
mod candidates;
mod check;
mod full;
mod pace;
mod prices;
mod targets;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::activity::Activity;
use super::context::{Context, Planner};
use super::gates::{self, Start};
use super::group::Decision;
use super::snapshot::Worker;
use super::{Member, Progress, Step, Wait, orders};
use crate::model::{Key, Reason};
use candidates::Scope;
use pace::Pace;
use window::Window;

/// How many objects one plan may look at to find savings in all groups.
pub const EFFORT: usize = 12_000;

/// davit patches this many Nodes after one plan, and all sources of a move get their step together.
const MAX_SOURCES: u32 = 10;

/// What one plan leaves for the next about a group.
#[derive(Clone, Default)]
pub struct GroupMemory {
    pace: Pace,
    next_search: Timestamp,
    /// Where the next window begins among the group's machines.
    cursor: usize,
    /// The last move borrows capacity, so no other move may begin while it is under way.
    is_borrowing: bool,
    /// The sources and destinations of a move that is imminent or under way.
    pub reserved: BTreeSet<Key>,
}

struct Move<'a> {
    /// In the order of their drains.
    sources: Vec<Worker<'a>>,
    successor: Option<&'a Member<'a>>,
    /// The group's other machines that get some of the pods.
    destinations: Vec<Key>,
    is_borrowing: bool,
}

/// The first step of each machine whose replacement begins.
type FirstSteps = BTreeMap<Key, Progress>;

/// Decides which of the `eligible` machines begin a consolidation. `others` holds the decisions for
/// the group's other machines.
///
/// `is_resuming` means that the eligible machines have steps from another process, which has
/// already done the waiting.
pub fn start<'a>(
    context: &Context<'a>,
    eligible: &[&Worker<'a>],
    is_resuming: bool,
    others: &[Decision],
    activity: &mut Activity,
    planner: &mut Planner,
) -> FirstSteps {
    let name = &context.group.spec.name;
    let mut remembered = planner.memory.groups.remove(name).unwrap_or_default();

    let mut is_busy = false;
    let mut is_draining = false;
    let mut is_upgrading = false;
    for progress in others.iter().filter_map(Decision::under_way) {
        is_busy |= progress.reason.is_consolidation();
        is_draining |= progress.reason == Reason::Cheaper && progress.step == Step::Draining;
        is_upgrading |= progress.reason == Reason::Full;
    }
    remembered.pace.update(context, is_draining, is_upgrading);

    let mut steps = FirstSteps::new();
    if !is_busy {
        steps = full::start_upgrade(context, eligible, activity, planner).unwrap_or_default();
    }

    let is_time_to_search = is_resuming || remembered.next_search <= context.now;
    let is_blocked = is_upgrading || (is_busy && remembered.is_borrowing);
    if steps.is_empty() && is_time_to_search && !is_blocked && planner.effort_for_savings > 0 {
        if !is_busy {
            remembered.reserved.clear();
        }
        steps = start_saving(
            context,
            eligible,
            is_resuming,
            &mut remembered,
            activity,
            planner,
        );
    }

    for progress in steps.values() {
        activity.add(progress.reason, &progress.step);
    }
    planner.memory.groups.insert(name.clone(), remembered);
    steps
}

/// Searches one window of the group for the best move. Begins that move, or else remembers what its
/// machines wait for.
fn start_saving<'a>(
    context: &Context<'a>,
    eligible: &[&Worker<'a>],
    is_resuming: bool,
    remembered: &mut GroupMemory,
    activity: &Activity,
    planner: &mut Planner,
) -> FirstSteps {
    let window = Window::open(context, eligible, &mut remembered.cursor, activity, planner);
    remembered.next_search = pace::next_search(context, window.is_whole_group);

    let mut scope = scope_of(context, &window, activity);
    let gate = gates::check_group(context, Reason::Cheaper, activity.unready, activity)
        .and_then(|()| remembered.pace.check(context, scope.may_borrow));

    let best = check::best_move(context, &window, scope, planner);
    window.record_search(context, best.is_some(), planner);
    let Some(mut best) = best else {
        return FirstSteps::new();
    };

    let mut earliest_start = if is_resuming {
        pace::min_age_reached_at(context, &best.sources)
    } else {
        pace::earliest_start(context, &best.sources, &mut planner.memory)
    };

    // The best move may always include a new machine, and so never begin. The machines that have
    // waited too long then get a lesser move among themselves.
    if context.now < earliest_start && gate.is_ok() {
        scope.sources &=
            window.mask_of(|source| pace::is_overdue(context, &source.worker, &planner.memory));
        if let Some(lesser) = check::best_move(context, &window, scope, planner) {
            best = lesser;
            earliest_start = context.now;
        }
    }

    if gate.is_ok() && pace::is_imminent(context, earliest_start) {
        remembered
            .reserved
            .extend(best.sources.iter().map(Worker::key));
        remembered.reserved.extend(&best.destinations);
    }

    let outcome = gate
        .and_then(|()| pace::check_start(context, &best.sources, earliest_start))
        .and_then(|()| begin(context, &best, activity, planner));

    match outcome {
        Ok(steps) => {
            remembered.is_borrowing = best.is_borrowing;
            steps
        }
        Err(wait) => {
            if context.now >= earliest_start && activity.under_way() == 0 {
                remembered.reserved.clear();
            }
            for source in &best.sources {
                planner.memory.of_machine(source.key()).saving_wait = Some(Box::new(wait.clone()));
            }
            FirstSteps::new()
        }
    }
}

fn scope_of(context: &Context, window: &Window, activity: &Activity) -> Scope {
    let is_first = activity.under_way() == 0;

    // A merge would never fit a budget of one, so the first move may exceed the budget.
    let max_sources = if is_first {
        MAX_SOURCES
    } else {
        let in_use = activity.under_way() + activity.unready;
        context.budget.saturating_sub(in_use).clamp(1, MAX_SOURCES)
    };

    Scope {
        sources: window.mask_of(|source| source.blocker.is_none()),
        max_sources,
        may_borrow: is_first,
    }
}

fn begin<'a>(
    context: &Context<'a>,
    chosen: &Move<'a>,
    activity: &Activity,
    planner: &mut Planner,
) -> Result<FirstSteps, Wait> {
    let start = match chosen.successor {
        Some(member) => order_successor(context, &chosen.sources, member, activity, planner)?,
        None => Start::Drain,
    };

    let partners: Box<[Key]> = chosen.sources.iter().map(Worker::key).collect();
    let mut steps = FirstSteps::new();
    for source in &chosen.sources {
        let last_attempt = planner.memory.stored(source.key());
        let progress = start
            .clone()
            .into_progress(context, Reason::Cheaper, last_attempt);

        planner.memory.of_machine(source.key()).partners = partners.clone();
        steps.insert(source.key(), progress);
    }
    Ok(steps)
}

/// Reuses an earlier successor of any source if it is of this member. While one of another member
/// stands unused, nothing is bought.
fn order_successor<'a>(
    context: &Context<'a>,
    sources: &[Worker<'a>],
    member: &Member,
    activity: &Activity,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    for source in sources {
        match orders::earlier_successor(context, source, None, activity, &planner.memory)? {
            Some(earlier) if earlier.member == member.id => return Ok(earlier.reuse()),
            Some(earlier) => return Err(Wait::UnusedSuccessor(earlier.name.clone())),
            None => orders::check_purchase_limit(context, source, &mut planner.memory)?,
        }
    }

    let first = sources.first().ok_or(Wait::NoMember)?;
    orders::order(context, first, Reason::Cheaper, member, activity, planner)
}
