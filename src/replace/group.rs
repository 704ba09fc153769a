//! Plans one group. Replacements that are under way advance first. Then candidates may begin, the
//! most urgent first, and finally consolidation looks at the remaining machines.

use jiff::Timestamp;

use super::activity::Activity;
use super::candidates::{self, Outdated};
use super::context::{Context, Planner};
use super::snapshot::Worker;
use super::steps::{self, Advance};
use super::{Machine, Memory, Progress, Stage, Step, Wait, consolidation, gates, orders};
use crate::model::Reason;

/// What this plan does with one machine.
pub struct Decision<'a> {
    pub machine: &'a Machine<'a>,
    /// The step that is on its Node now.
    pub stored: Option<Progress>,
    /// The step that should be on its Node.
    pub next: Option<Progress>,
    /// `None` if the machine is neither a candidate nor being replaced.
    pub reason: Option<Reason>,
    pub wait: Wait,
    /// Its Node should have the soft taint.
    pub is_outdated: bool,
    /// The autoscaler may drain it in this loop. [`super::turns`] sets this.
    pub is_released: bool,
    /// Its drain has begun or is about to. [`super::turns`] sets this.
    pub is_drain_imminent: bool,
}

/// What is left to decide about a worker after the first look at it.
enum Remaining {
    Nothing,
    /// Whether its replacement for this reason may begin.
    Start(Reason),
    /// Whether it takes part in a consolidation.
    Consolidation,
}

impl<'a> Decision<'a> {
    /// A decision that leaves the stored step as it is.
    fn unchanged(machine: &'a Machine<'a>, memory: &Memory) -> Self {
        let stored = memory.stored(machine.key).cloned();
        Self {
            machine,
            next: stored.clone(),
            stored,
            reason: None,
            wait: Wait::Record,
            is_outdated: false,
            is_released: false,
            is_drain_imminent: false,
        }
    }

    /// The stored step, unless that attempt was given up.
    pub fn under_way(&self) -> Option<&Progress> {
        self.stored
            .as_ref()
            .filter(|progress| progress.is_under_way())
    }

    fn set_reason(&mut self, reason: Reason) {
        self.reason = Some(reason);
        self.is_outdated = matches!(
            reason,
            Reason::Removal | Reason::Requested | Reason::Drifted | Reason::Age
        );
    }
}

pub fn decide<'a>(context: &Context<'a>, planner: &mut Planner) -> Vec<Decision<'a>> {
    let mut decisions = leaving_machines(context, &planner.memory);
    let mut queue = Vec::new();
    let mut idle = Vec::new();

    for (old, outdated) in &context.workers {
        orders::record_purchases(context, old, &mut planner.memory);

        let mut decision = Decision::unchanged(old.machine, &planner.memory);
        let remaining = match decision.under_way().cloned() {
            Some(progress) => advance(context, old, *outdated, &progress, &mut decision, planner),
            None => find_reason(context, old, *outdated, &mut decision, &mut planner.memory),
        };

        match remaining {
            Remaining::Nothing => decisions.push(decision),
            Remaining::Start(reason) => queue.push((old, reason, decision)),
            Remaining::Consolidation => idle.push((old, decision)),
        }
    }

    // Inherited steps go first. After them come the most urgent reason, Nodes that are NotReady,
    // and the oldest machine.
    queue.sort_by_key(|(old, reason, decision)| {
        let is_new = decision.under_way().is_none();
        let is_ready = old.node.state.is_ready();
        (is_new, *reason, is_ready, old.facts.created)
    });

    let mut activity = Activity::of(context, &decisions, &planner.memory);
    for (old, reason, mut decision) in queue {
        match gates::start(context, old, reason, &mut activity, planner) {
            Ok(first_step) => decision.next = Some(first_step),
            Err(wait) => {
                let memory = &mut planner.memory;
                hold_back(&mut decision, wait, &mut activity, memory, context.now);
            }
        }
        decisions.push(decision);
    }

    if context.policy.cheaper && context.group.is_current && !context.group.is_paused {
        consolidate(context, &mut idle, &decisions, &mut activity, planner);
    }

    decisions.extend(idle.into_iter().map(|(_, decision)| decision));
    decisions
}

/// Takes the first look at a worker whose replacement is under way.
fn advance<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    outdated: Outdated,
    progress: &Progress,
    decision: &mut Decision,
    planner: &mut Planner,
) -> Remaining {
    decision.set_reason(progress.reason);

    match steps::advance(context, old, outdated, progress, planner) {
        Advance::Stay(wait) => decision.wait = wait,
        Advance::Enter(next) => decision.next = Some(next),
        Advance::Cancel => decision.next = None,
        Advance::Recheck if progress.reason.is_consolidation() => return Remaining::Consolidation,
        Advance::Recheck => return Remaining::Start(progress.reason),
    }

    // If this replacement fails, a later saving has to wait for the whole unneeded time again.
    let remembered = planner.memory.of_machine(old.key());
    remembered.saving_since = None;
    remembered.saving_wait = None;
    Remaining::Nothing
}

/// Takes the first look at a worker that is not being replaced.
fn find_reason(
    context: &Context,
    old: &Worker,
    outdated: Outdated,
    decision: &mut Decision,
    memory: &mut Memory,
) -> Remaining {
    // Without current information from the cloud, the last answer stands.
    if !context.group.is_current || outdated == Outdated::Unknown {
        let candidacy = memory.of_machine(old.key()).candidacy;
        decision.reason = candidacy.map(|candidacy| candidacy.reason);
        decision.is_outdated = old.node.state.replacement.is_outdated;
        decision.wait = Wait::Cloud;
        return Remaining::Nothing;
    }

    let is_successor = context.is_active_successor(old);
    if !is_successor
        && let Some(reason) = candidates::update_candidacy(context, old, outdated, memory)
    {
        decision.set_reason(reason);
        return Remaining::Start(reason);
    }

    if let Some(last_attempt) = &decision.stored
        && !candidates::keeps_last_attempt(context, last_attempt)
    {
        decision.next = None;
    }

    if context.policy.cheaper && !is_successor {
        return Remaining::Consolidation;
    }
    Remaining::Nothing
}

/// `idle` holds the workers that are not candidates, and those with an inherited consolidation
/// step.
fn consolidate<'a>(
    context: &Context<'a>,
    idle: &mut [(&Worker<'a>, Decision<'a>)],
    others: &[Decision],
    activity: &mut Activity,
    planner: &mut Planner,
) {
    // While there are inherited steps, only their machines are considered.
    let is_resuming = idle
        .iter()
        .any(|(_, decision)| decision.under_way().is_some());
    let eligible: Vec<_> = idle
        .iter()
        .filter(|(_, decision)| decision.under_way().is_some() == is_resuming)
        .map(|(worker, _)| *worker)
        .collect();

    let mut first_steps =
        consolidation::start(context, &eligible, is_resuming, others, activity, planner);

    for (worker, decision) in idle {
        let remembered = planner.memory.of_machine(worker.key());
        let wait = remembered.saving_wait.as_deref().cloned();

        if let Some(first_step) = first_steps.remove(&worker.key()) {
            decision.set_reason(first_step.reason);
            decision.next = Some(first_step);
        } else if decision.under_way().is_some() {
            let wait = wait.unwrap_or(Wait::Settling);
            hold_back(decision, wait, activity, &mut planner.memory, context.now);
        } else if let Some(wait) = wait {
            decision.set_reason(Reason::Cheaper);
            decision.wait = wait;
        }
    }
}

/// Records why a replacement may not begin. An inherited step stays on its Node for as long as its
/// successor may still appear in the cloud's listing.
fn hold_back(
    decision: &mut Decision,
    wait: Wait,
    activity: &mut Activity,
    memory: &mut Memory,
    now: Timestamp,
) {
    if let Some(progress) = decision.under_way() {
        if !memory.of_machine(decision.machine.key).listing_may_lag(now) {
            decision.next = None;
        } else if !wait.keeps_its_turn() {
            // The gates have already counted a wait that keeps its turn.
            activity.add(progress.reason, &progress.step);
        }
    }
    decision.wait = wait;
}

/// The decisions for machines that are being deleted. An old machine counts against the budget
/// until it is gone, which may be after its Node has gone.
fn leaving_machines<'a>(context: &Context<'a>, memory: &Memory) -> Vec<Decision<'a>> {
    let mut decisions = Vec::new();
    for machine in &context.group.machines {
        if machine.stage != Stage::Leaving {
            continue;
        }

        let mut decision = Decision::unchanged(machine, memory);
        decision.wait = Wait::Delete;
        decision.reason = decision.under_way().map(|progress| progress.reason);
        decision.is_released = decision
            .under_way()
            .is_some_and(|progress| progress.step == Step::Draining);
        if let Some(node) = machine.node {
            decision.is_outdated = node.state.replacement.is_outdated;
        }
        decisions.push(decision);
    }
    decisions
}
