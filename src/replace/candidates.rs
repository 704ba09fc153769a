//! Which machines are due for replacement, and why.

use std::time::Duration;

use jiff::Timestamp;

use super::group::Context;
use super::memory::{Due, Notes};
use super::progress::later;
use super::snapshot::Host;
use super::{Group, Memory, Progress, Stage};
use crate::model::{Policy, Reason};

/// On top of its unneeded time, the autoscaler needs a few loops to remove a Node.
const SCALE_DOWN_LAG: Duration = Duration::from_secs(30);
/// Twice the longest pause of a saving.
const SAVING_REMEMBERED: Duration = Duration::from_hours(48);

/// Whether a machine is due for a reason of its own, as opposed to a consolidation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    Yes(Reason),
    No,
    /// It has nothing to be compared with, which must not count as being up to date.
    Unknown,
}

pub fn why_outdated(old: &Host, group: &Group, policy: &Policy, now: Timestamp) -> Outdated {
    let state = old.node.state;
    if state.is_unwanted && old.machine.stage == Stage::Stopped {
        return Outdated::Yes(Reason::Removal);
    }
    if !old.runs() {
        return Outdated::No;
    }

    if let Some((since, limit)) = state.unready_since.zip(policy.unready_for)
        && later(since, limit) <= now
        && !state.is_starting(group.provision_time, now)
    {
        return Outdated::Yes(Reason::Unready);
    }
    if state.is_unwanted {
        return Outdated::Yes(Reason::Removal);
    }
    if state.is_requested {
        return Outdated::Yes(Reason::Requested);
    }
    if let Some(reason) = old.member.make.outdates(old.facts, now) {
        return Outdated::Yes(reason);
    }

    if policy.drifted && !old.member.is_resolved() {
        return Outdated::Unknown;
    }
    Outdated::No
}

/// Also notes since when the machine has been due.
pub fn reason_for(
    cx: &Context,
    old: &Host,
    outdated: Outdated,
    memory: &mut Memory,
) -> Option<Reason> {
    let notes = memory.notes(old.key());
    let earlier = notes.due.take();
    let Outdated::Yes(reason) = outdated else {
        return None;
    };

    let mut due = Due {
        reason,
        is_empty: cx.is_empty(old),
        since: cx.now,
    };
    // The autoscaler's timer begins only when a hold has ended.
    if let Some(earlier) = earlier
        && (earlier.reason, earlier.is_empty) == (due.reason, due.is_empty)
        && !old.machine.is_held
        && !notes.was_held
    {
        due.since = earlier.since;
    }
    notes.due = Some(due);
    Some(reason)
}

/// The autoscaler removes an empty Node by itself, so it has the first turn.
pub fn has_outlasted_scale_down(cx: &Context, old: &Host, notes: &Notes) -> bool {
    let is_overdue = |due: Due| scaled_down_by(cx, due.since) <= cx.now;
    !old.machine.is_held && notes.due.is_some_and(is_overdue)
}

/// When the autoscaler will have removed a Node that has been empty since then, if it is going to.
pub fn scaled_down_by(cx: &Context, since: Timestamp) -> Timestamp {
    later(since, cx.group.unneeded_time.saturating_add(SCALE_DOWN_LAG))
}

/// Whether the last try stays on the Node of a machine that is not due. A saving comes and goes
/// with stock and pods, and must not lose its pause each time.
pub fn is_worth_keeping(cx: &Context, progress: &Progress) -> bool {
    progress.reason.is_consolidation()
        && cx.policy.cheaper
        && !progress.has_lasted(SAVING_REMEMBERED, cx.now)
}
