//! Repair: the replacement of a machine whose Node is dead.
//!
//! The Node's pods are already lost, so it retires at once and does not depend on a successor. The
//! exception is a location that may have failed as a whole. There the dead machine stays until a
//! successor accepts pods.

use std::time::Duration;

use super::activity::Activity;
use super::context::{Context, Planner};
use super::gates::Start;
use super::progress::later;
use super::snapshot::Worker;
use super::{Machine, Memory, Need, Read, Wait, backoff, orders, survey};
use crate::model::Reason;

/// How long a dead machine in a failing location waits for capacity for its successor.
const WAIT_FOR_CAPACITY: Duration = Duration::from_mins(30);

pub fn start<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    activity: &Activity,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    context.health.check_breakers(context.group)?;
    check_location(context, old)?;
    check_never_ready(context, old, activity, &planner.memory)?;
    if activity.repairs >= context.budget {
        return Err(Wait::Budget(context.budget));
    }

    // Someone may have stopped the machine on purpose since the last listing.
    if old.machine.read == Read::Needed {
        planner.needs.push((old.key(), Need::Read));
    }
    if old.machine.read != Read::Fresh {
        return Err(Wait::Read);
    }

    match find_successor(context, old, activity, planner) {
        Ok(start) => Ok(start),
        Err(Wait::Pods) => Err(Wait::Pods),
        Err(Wait::NoCapacity(_)) if must_free_capacity(context, old) => Ok(Start::Drain),
        Err(wait) if context.health.is_failing(&context.site_of(old)) => Err(wait),
        Err(_) => Ok(Start::Drain),
    }
}

fn find_successor<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    activity: &Activity,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    if let Some(earlier) = orders::earlier_successor(context, old, None, activity, &planner.memory)?
    {
        return Ok(earlier.reuse());
    }

    // In both of these cases, another machine of the same launch configuration would most likely
    // not become Ready either.
    if activity.has_bad_launch_config
        && let Some(backoff) = &activity.backoff
    {
        return Err(backoff.clone());
    }
    if old.node.state.was_never_ready && !context.health.is_failing(&context.site_of(old)) {
        return Err(Wait::EarlierJoins);
    }

    let verdict = survey::verdict_on(context, old, Reason::Unready, planner)?;
    let member = verdict.member(context)?;
    orders::order(context, old, Reason::Unready, member, activity, planner)
}

/// Delays a repair while the Node may be about to recover with the others in its location.
pub fn check_location(context: &Context, old: &Worker) -> Result<(), Wait> {
    if context.health.is_recovering(&context.site_of(old)) {
        return Err(Wait::LocationRecovers(old.facts.location.name.clone()));
    }
    Ok(())
}

/// Whether the dead machine has to stay until its successor accepts pods.
pub fn must_await_successor(context: &Context, old: &Worker, successor: Option<&Machine>) -> bool {
    let site = context.site_of(old);
    let has_successor = successor.is_some_and(Machine::is_live);

    if context.health.is_failing(&site) {
        return has_successor || !must_free_capacity(context, old);
    }

    // For the last Node of a location, only the successor can show whether the machine or the whole
    // location has failed.
    has_successor && !context.health.has_ready_node(&site) && has_working_location(context)
}

/// Whether to delete the dead machine without a successor. At a quota or a spend cap, only that
/// lets the group buy another machine. It helps if another location works, or if the machine's own
/// location still has a Ready Node.
fn must_free_capacity(context: &Context, old: &Worker) -> bool {
    let Some(unready_since) = old.node.state.unready_since else {
        return false;
    };

    let unready_for = context.policy.unready_for.unwrap_or_default();
    let longest_wait = unready_for.saturating_add(WAIT_FOR_CAPACITY);
    if context.now < later(unready_since, longest_wait) {
        return false;
    }

    has_working_location(context) || context.health.has_ready_node(&context.site_of(old))
}

fn has_working_location(context: &Context) -> bool {
    let Context { group, health, .. } = context;

    group
        .offered_members()
        .filter_map(|member| member.location())
        .map(|location| group.site(location))
        .any(|site| health.has_ready_node(&site) && !health.is_failing(&site))
}

/// Spaces out the repairs of Nodes that have never been Ready. The autoscaler refills the minimum
/// with another such machine, so a broken launch configuration would be bought again and again.
fn check_never_ready(
    context: &Context,
    old: &Worker,
    activity: &Activity,
    memory: &Memory,
) -> Result<(), Wait> {
    let Some(&last_repair) = memory.never_ready_repairs.get(&context.group.spec.name) else {
        return Ok(());
    };

    let until = later(last_repair, backoff::BETWEEN_NEVER_READY_REPAIRS);
    let is_repeat = old.node.state.was_never_ready
        && old.has_current_config()
        && !activity.is_config_proven_since(last_repair);

    if is_repeat && context.now < until {
        return Err(Wait::NeverReadyAgain { until });
    }
    Ok(())
}
