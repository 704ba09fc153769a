//! Finds the replacement candidates: the machines that have a reason of their own to be replaced.

use std::time::Duration;

use jiff::Timestamp;

use super::context::Context;
use super::memory::{Candidacy, MachineMemory};
use super::progress::later;
use super::snapshot::Worker;
use super::{Group, Memory, Progress, Stage};
use crate::model::{Policy, Reason};

/// On top of its unneeded time, the autoscaler needs a few loops to remove a Node.
const SCALE_DOWN_LAG: Duration = Duration::from_secs(30);

/// How long a consolidation's last attempt stays on a Node. This is twice its longest backoff.
const KEEP_LAST_ATTEMPT: Duration = Duration::from_hours(48);

/// Whether a machine is a replacement candidate. Consolidation is decided separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    Yes(Reason),
    No,
    /// There is nothing to compare the machine with yet. This must not count as being up to date.
    Unknown,
}

pub fn why_outdated(old: &Worker, group: &Group, policy: &Policy, now: Timestamp) -> Outdated {
    let state = old.node.state;
    if state.is_removal_requested && old.machine.stage == Stage::Stopped {
        return Outdated::Yes(Reason::Removal);
    }
    if !old.is_running() {
        return Outdated::No;
    }

    if let Some(since) = state.unready_since
        && let Some(unready_for) = policy.unready_for
        && later(since, unready_for) <= now
        && !state.is_starting(group.provision_time, now)
    {
        return Outdated::Yes(Reason::Unready);
    }
    if state.is_removal_requested {
        return Outdated::Yes(Reason::Removal);
    }
    if state.is_requested {
        return Outdated::Yes(Reason::Requested);
    }
    if let Some(reason) = old.member.launch_config.outdated_reason(old.facts, now) {
        return Outdated::Yes(reason);
    }

    if policy.drifted && !old.member.is_resolved() {
        return Outdated::Unknown;
    }
    Outdated::No
}

/// Remembers whether the machine is a candidate and since when, and returns its reason.
pub fn update_candidacy(
    context: &Context,
    old: &Worker,
    outdated: Outdated,
    memory: &mut Memory,
) -> Option<Reason> {
    let remembered = memory.of_machine(old.key());
    let Outdated::Yes(reason) = outdated else {
        remembered.candidacy = None;
        return None;
    };

    let mut candidacy = Candidacy {
        reason,
        is_empty: context.is_empty(old),
        since: context.now,
    };

    // The autoscaler's unneeded timer starts only once a hold has ended.
    let is_held = old.machine.is_held || remembered.was_held;
    if let Some(earlier) = remembered.candidacy
        && earlier.reason == candidacy.reason
        && earlier.is_empty == candidacy.is_empty
        && !is_held
    {
        candidacy.since = earlier.since;
    }

    remembered.candidacy = Some(candidacy);
    Some(reason)
}

/// Whether the autoscaler has had enough time to remove this empty candidate by itself.
pub fn has_outlasted_scale_down(
    context: &Context,
    old: &Worker,
    remembered: &MachineMemory,
) -> bool {
    let Some(candidacy) = remembered.candidacy else {
        return false;
    };
    !old.machine.is_held && scale_down_deadline(context, candidacy.since) <= context.now
}

/// The time by which the autoscaler removes an empty Node, if it removes it at all.
pub fn scale_down_deadline(context: &Context, empty_since: Timestamp) -> Timestamp {
    let longest_wait = context.group.unneeded_time.saturating_add(SCALE_DOWN_LAG);
    later(empty_since, longest_wait)
}

/// Whether the last attempt stays on the Node of a machine that is not a candidate. A saving comes
/// and goes with stock and pods, and must not lose its backoff each time.
pub fn keeps_last_attempt(context: &Context, attempt: &Progress) -> bool {
    attempt.reason.is_consolidation()
        && context.policy.cheaper
        && !attempt.has_lasted(KEEP_LAST_ATTEMPT, context.now)
}
