//! Decides whether the replacement of a candidate may begin, and with which step.

use super::activity::Activity;
use super::candidates::has_outlasted_scale_down;
use super::context::{Context, Planner};
use super::progress::whole_seconds;
use super::snapshot::Worker;
use super::survey::Obstacle;
use super::{Memory, Progress, Step, Wait, orders, repair, survey};
use crate::model::{MachineName, MemberId, Reason};

/// With more successors waiting to join, the autoscaler would call their member unhealthy.
const MAX_UNJOINED: u32 = 3;

/// The autoscaler drains one Node at a time, so further successors would only stand idle.
const MAX_AWAITING_DRAIN: u32 = 3;

/// How a replacement begins.
#[derive(Clone)]
pub enum Start {
    /// With a successor of this member and name, which an earlier attempt may have bought already.
    Order { member: MemberId, name: MachineName },
    /// With the drain, because there is no successor.
    Drain,
}

impl Start {
    /// The first step to store on the Node. It keeps the failure counts of the last attempt.
    pub fn into_progress(
        self,
        context: &Context,
        reason: Reason,
        last_attempt: Option<&Progress>,
    ) -> Progress {
        let (step, successor) = match self {
            Self::Order { member, name } => (Step::Ordering { member }, Some(name)),
            Self::Drain => (Step::Draining, None),
        };

        let now = whole_seconds(context.now);
        Progress {
            step,
            reason,
            successor,
            began: now,
            since: now,
            failures: last_attempt.map_or(0, |attempt| attempt.failures),
            refusals: last_attempt.map_or(0, |attempt| attempt.refusals),
        }
    }
}

/// Returns the first step of the replacement, and counts it in `activity`.
pub fn start<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    activity: &mut Activity,
    planner: &mut Planner,
) -> Result<Progress, Wait> {
    if context.group.is_paused {
        return Err(Wait::Resume);
    }
    check_machine(context, old, &mut planner.memory)?;

    // An attempt that failed for another reason does not delay a repair or a removal.
    let is_urgent = matches!(reason, Reason::Unready | Reason::Removal);
    let stored = planner.memory.stored(old.key());
    let last_attempt = stored.filter(|attempt| !is_urgent || attempt.reason == reason);
    if let Some(attempt) = last_attempt
        && let Some(backoff) = activity.backoff_after(context, attempt)
    {
        return Err(backoff);
    }
    let last_attempt = last_attempt.cloned();

    let start = match reason {
        Reason::Unready => repair::start(context, old, activity, planner),
        Reason::Removal => start_removal(context, old, activity, planner),
        _ => {
            check_roll(context, old, reason, activity)?;
            start_roll(context, old, reason, activity, planner)
        }
    };

    // A candidate that waits only for a moment takes its place in the budget now.
    if start.as_ref().is_err_and(Wait::keeps_its_turn) {
        activity.add(reason, &Step::Draining);
    }

    let progress = start?.into_progress(context, reason, last_attempt.as_ref());
    activity.add(reason, &progress.step);
    Ok(progress)
}

/// Checks for what protects a machine from any replacement, and also cancels one that has begun.
pub fn check_removable(old: &Worker) -> Result<(), Wait> {
    if let Some(volume) = old.machine.local_volume {
        return Err(Wait::Blocked(volume.protection_message().into()));
    }

    if old.node.state.is_scale_down_disabled {
        let message = "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled; \
                       remove the annotation";
        return Err(Wait::Blocked(message.into()));
    }
    Ok(())
}

/// Checks for what keeps this one machine's replacement from beginning, whatever its reason.
pub fn check_machine(context: &Context, old: &Worker, memory: &mut Memory) -> Result<(), Wait> {
    check_removable(old).map_err(|wait| name_pod_using_volume(context, old, wait))?;

    if let Some(problem) = &old.facts.undeletable {
        return Err(Wait::Blocked(problem.clone()));
    }
    if old.node.state.tainted_for_deletion.is_some() {
        return Err(Wait::ScaleDown);
    }
    if old.machine.is_patch_refused {
        return Err(Wait::Patch);
    }

    let distrusted_until = memory.of_machine(old.key()).distrusted_until;
    if distrusted_until.is_some_and(|until| context.now < until) {
        return Err(Wait::ForeignStep);
    }
    Ok(())
}

/// If a pod uses the machine's local volume, returns a wait that names that pod too.
fn name_pod_using_volume(context: &Context, old: &Worker, wait: Wait) -> Wait {
    let Some(volume) = old.machine.local_volume else {
        return wait;
    };

    for pod in context.snapshot.cluster.pods.on(&old.node.spec.name) {
        if pod.claim_names().any(|claim| Some(claim) == volume.claim) {
            let message = format!(
                "it runs pod {}, and {}",
                pod.full_name(),
                volume.protection_message()
            );
            return Wait::Blocked(message.into());
        }
    }
    wait
}

/// A removal ignores `windows` and `minAge`. It buys nothing, and a kubelet that asks for its own
/// removal could just as well stop its pods.
fn start_removal(
    context: &Context,
    old: &Worker,
    activity: &mut Activity,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    if activity.under_way() >= context.budget {
        return Err(Wait::Budget(context.budget));
    }
    if activity.above_minimum == 0 {
        return Err(Wait::Minimum(context.group.min_size));
    }

    match survey::obstacle_to_drain(context, &[*old], None, planner)? {
        Some(Obstacle::Misfit(message)) => return Err(Wait::CapacityElsewhere(message)),
        Some(Obstacle::Objection(wait)) => return Err(wait),
        None => {}
    }

    activity.above_minimum -= 1;
    Ok(Start::Drain)
}

/// Checks the limits on a roll, which is the replacement of a machine that still works.
fn check_roll(
    context: &Context,
    old: &Worker,
    reason: Reason,
    activity: &Activity,
) -> Result<(), Wait> {
    // An operator's request ignores `minAge`, unless the machine is itself a successor. Otherwise
    // an image whose kubelet asks for its own replacement would be bought without end.
    let is_first_request = reason == Reason::Requested && old.machine.replaces.is_none();
    if old.facts.age(context.now) < context.policy.min_age && !is_first_request {
        return Err(Wait::MinAge);
    }

    let own_unready = u32::from(!old.node.state.is_ready());
    let other_unready = activity.unready.saturating_sub(own_unready);
    check_group(context, reason, other_unready, activity)
}

/// An empty machine just goes, unless the minimum needs it or an operator has asked for a new one.
pub fn needs_no_successor(
    context: &Context,
    old: &Worker,
    reason: Reason,
    above_minimum: u32,
) -> bool {
    context.is_empty(old) && above_minimum > 0 && reason != Reason::Requested
}

/// Checks the limits on a roll that apply to the whole group.
pub fn check_group(
    context: &Context,
    reason: Reason,
    other_unready: u32,
    activity: &Activity,
) -> Result<(), Wait> {
    if !context.policy.allows(context.now) {
        return Err(Wait::Window);
    }
    if let Some(backoff) = activity.group_backoff_for(reason) {
        return Err(backoff.clone());
    }

    if other_unready >= context.budget {
        return Err(Wait::UnreadyNodes(context.budget));
    }
    if activity.under_way() + other_unready >= context.budget {
        return Err(Wait::Budget(context.budget));
    }

    if activity.replacements > 0 && !activity.is_config_proven() {
        return Err(Wait::FirstSuccessor);
    }
    if activity.unjoined >= MAX_UNJOINED {
        return Err(Wait::EarlierJoins);
    }
    if activity.awaiting_drain >= MAX_AWAITING_DRAIN {
        return Err(Wait::EarlierDrains);
    }
    Ok(())
}

/// Chooses between no successor, the successor of an earlier attempt, and a new one.
fn start_roll<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    activity: &mut Activity,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    let earlier_successor =
        orders::earlier_successor(context, old, None, activity, &planner.memory);
    let can_reuse_successor = matches!(earlier_successor, Ok(Some(_)));

    if needs_no_successor(context, old, reason, activity.above_minimum) && !can_reuse_successor {
        let remembered = planner.memory.of_machine(old.key());
        if !remembered.is_resuming() && !has_outlasted_scale_down(context, old, remembered) {
            return Err(Wait::ScaleDown);
        }

        activity.above_minimum -= 1;
        return Ok(Start::Drain);
    }

    let verdict = survey::verdict_on(context, old, reason, planner)?;
    if let Some(objection) = verdict.objection {
        return Err(objection);
    }

    if verdict.pods_may_fit()
        && let Some(successor) = earlier_successor?
    {
        // The previous leader may have ordered another successor that the cloud does not list yet.
        let remembered = planner.memory.of_machine(old.key());
        let has_other_order = remembered.stored.as_ref().is_some_and(|stored| {
            matches!(stored.step, Step::Ordering { .. })
                && stored.successor.as_ref() != Some(successor.name)
        });
        if has_other_order && remembered.listing_may_lag(context.now) {
            return Err(Wait::Cloud);
        }
        return Ok(successor.reuse());
    }

    let member = verdict.member(context)?;
    orders::order(context, old, reason, member, activity, planner)
}
