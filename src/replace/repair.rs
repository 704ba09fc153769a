//! The replacement of a machine whose Node is dead.
//!
//! Its pods are already lost, so it retires at once, and needs no successor. That is wrong where its
//! whole location may have failed: there it stays until a successor takes pods.

use std::time::Duration;

use super::gates::{self, Start};
use super::group::{Context, Planner};
use super::load::Load;
use super::progress::later;
use super::snapshot::Host;
use super::{Machine, Memory, Need, Read, Step, Wait, backoff, survey};
use crate::model::Reason;

/// How long a dead machine in a failing location waits for room for its successor.
const WAIT_FOR_ROOM: Duration = Duration::from_mins(30);

pub fn start<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    load: &Load,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    cx.health.check_breakers(cx.group)?;
    check_location(cx, old)?;
    check_never_ready(cx, old, load, &planner.memory)?;
    if load.repairs >= cx.budget {
        return Err(Wait::Budget(cx.budget));
    }

    // Someone may have stopped the machine since the last listing.
    if old.machine.read == Read::Due {
        planner.needs.push((old.key(), Need::Read));
    }
    if old.machine.read != Read::Fresh {
        return Err(Wait::Read);
    }

    match find_successor(cx, old, load, planner) {
        Ok(start) => Ok(start),
        Err(Wait::Pods) => Err(Wait::Pods),
        Err(Wait::NoRoom(_)) if has_to_make_room(cx, old) => Ok((Step::Draining, None)),
        Err(wait) if cx.health.is_failing(&cx.site_of(old)) => Err(wait),
        Err(_) => Ok((Step::Draining, None)),
    }
}

fn find_successor<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    load: &Load,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    if let Some(start) = gates::earlier_successor(cx, old, None, load, &planner.memory)? {
        return Ok(start);
    }

    // Another machine of the same launch configuration would most likely not become Ready either.
    if let Some(pause) = load.pause.as_ref().filter(|_| load.has_bad_make) {
        return Err(pause.clone());
    }
    if old.node.state.was_never_ready && !cx.health.is_failing(&cx.site_of(old)) {
        return Err(Wait::Joiners);
    }

    let verdict = survey::verdict_on(cx, old, Reason::Unready, planner)?;
    gates::order(cx, old, Reason::Unready, verdict.member(cx)?, load, planner)
}

/// Holds a repair back while the Node may be about to return with many others.
pub fn check_location(cx: &Context, old: &Host) -> Result<(), Wait> {
    if cx.health.is_recovering(&cx.site_of(old)) {
        return Err(Wait::LocationRecovers(old.facts.location.name.clone()));
    }
    Ok(())
}

/// Whether the dead machine has to stay until its successor takes pods. The last Node of a location
/// does, since only the successor can show whether the machine or the location has failed.
pub fn awaits_successor(cx: &Context, old: &Host, successor: Option<&Machine>) -> bool {
    let site = cx.site_of(old);
    let has_successor = successor.is_some_and(Machine::is_live);
    if cx.health.is_failing(&site) {
        return has_successor || !has_to_make_room(cx, old);
    }
    has_successor && !cx.health.has_ready_node(&site) && has_working_location(cx)
}

/// At a quota or a spend cap, only the dead machine's delete lets the group buy another. That
/// helps if another location works, or if its own still has a Ready Node.
fn has_to_make_room(cx: &Context, old: &Host) -> bool {
    let patience = cx
        .policy
        .unready_for
        .unwrap_or_default()
        .saturating_add(WAIT_FOR_ROOM);
    let unready_since = old.node.state.unready_since;
    let has_waited = unready_since.is_some_and(|since| later(since, patience) <= cx.now);
    has_waited && (has_working_location(cx) || cx.health.has_ready_node(&cx.site_of(old)))
}

fn has_working_location(cx: &Context) -> bool {
    let offered = cx.group.members.iter().filter(|member| member.is_offered());
    let mut sites = offered.filter_map(|member| Some(cx.group.site(member.location()?)));
    sites.any(|site| cx.health.has_ready_node(&site) && !cx.health.is_failing(&site))
}

/// The autoscaler fills the minimum with another such machine, so without a pause a launch
/// configuration whose Nodes never become Ready would be bought again and again.
fn check_never_ready(cx: &Context, old: &Host, load: &Load, memory: &Memory) -> Result<(), Wait> {
    let Some(last) = memory.never_ready_repairs.get(&cx.group.spec.name) else {
        return Ok(());
    };

    let until = later(*last, backoff::BETWEEN_NEVER_READY_REPAIRS);
    let is_repeat = old.node.state.was_never_ready
        && old.is_of_present_config()
        && !load.is_proven_since(*last);
    if is_repeat && cx.now < until {
        return Err(Wait::NeverReadyAgain { until });
    }
    Ok(())
}
