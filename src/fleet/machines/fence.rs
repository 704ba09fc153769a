//! Decides, at the last moment before each call, whether a delete may still go out.
//!
//! A machine is deleted only while its Node is certain to be closed to pods. The proof of that is
//! the Node's deletion taint, or else a very recent call from the autoscaler that asked.

use std::time::Duration;

use tokio::time::Instant;

use super::{DeleteRequest, Entries, Entry, Key, MachineState, Machines, Stage, Write};
use crate::fleet::leadership::Liveness;
use crate::fleet::nodes::Loop;
use crate::fleet::{Context, Leadership, NodeRef};
use crate::model::{Class, CloudError, Text};

/// A taint holds its time in whole seconds, from the autoscaler's clock.
const TAINT_CLOCK_SLACK: Duration = Duration::from_secs(2);
/// If a request came this shortly before a stall, davit's answer may never have been sent.
const UNANSWERED: Duration = Duration::from_secs(1);
/// How long a delete waits for credentials that work, or for its machine to be seen again.
pub const LONGEST_DELETE_WAIT: Duration = Duration::from_secs(15 * 60);
/// How long a delete waits for volumes to detach. It has to end well within five minutes, after
/// which the autoscaler no longer treats the Node as being deleted.
const LONGEST_DETACH: Duration = Duration::from_secs(2 * 60);

/// What the Kubernetes API has just said about a machine's Node.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub node: NodeRef,
    /// The age of the Node's deletion taint, if it has one.
    pub tainted_for: Option<Duration>,
    /// The Node has volumes, and a kubelet that can unmount them.
    pub is_detaching: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Go,
    /// Ask again after the autoscaler's next call.
    Wait,
    /// Ask again shortly. A volume that is still attached when its machine is deleted cannot be
    /// attached elsewhere for six minutes.
    Detaching,
    /// The delete is cancelled, and its machine is back in its group.
    Cancelled,
}

/// Why davit cancels a delete that it has accepted.
#[derive(Debug, thiserror::Error)]
pub enum CancelReason {
    #[error("it is no longer to be deleted")]
    NoLongerRequested,
    #[error("it has joined the cluster after all")]
    Joined,
    #[error("its Node has lost the autoscaler's deletion taint")]
    TaintRemoved,
    #[error("davit was stalled, and its Node may have been made schedulable again meanwhile")]
    Stalled,
    #[error(
        "the autoscaler that asked for the delete has disconnected, and the next one may make its \
         Node schedulable again"
    )]
    CallerGone,
    #[error("no autoscaler is calling this replica")]
    Standby,
    #[error("the cloud no longer shows it")]
    Absent,
    /// davit no longer owns the machine. The text says why.
    #[error("{0}")]
    Disowned(Text),
    /// The machine holds a claimed local volume. The text says which.
    #[error("{0}")]
    LocalVolume(String),
}

impl Machines {
    /// Decides on one call that deletes all of these machines, each with the evidence on its own Node.
    pub fn clear_deletes(
        &mut self,
        machines: &[(Key, Option<&Evidence>)],
        waits_for_volumes: bool,
        leadership: &Leadership,
        cx: &mut Context,
    ) -> Clearance {
        if leadership.backlog_until(cx.now).is_some() {
            return Clearance::Wait;
        }

        let mut must_wait = false;
        let mut is_cancelled = false;
        for &(key, evidence) in machines {
            if let Some(evidence) = evidence {
                self.update_request(key, |request| request.is_detaching = evidence.is_detaching);
            }

            match self.is_closed_to_pods(key, evidence, leadership, cx.now) {
                Ok(is_closed) => must_wait |= !is_closed,
                Err(reason) => {
                    self.cancel_delete(key, reason, cx);
                    is_cancelled = true;
                }
            }
        }

        if is_cancelled {
            return Clearance::Cancelled;
        }
        if must_wait {
            return Clearance::Wait;
        }
        if waits_for_volumes
            && machines
                .iter()
                .any(|(key, _)| self.is_detaching(*key, cx.now))
        {
            return Clearance::Detaching;
        }

        for (key, _) in machines {
            self.update(*key, |entry| entry.calls.write = Write::Cleared);
        }
        Clearance::Go
    }

    /// Whether the machine's Node is certain to be closed to pods. `Ok(false)` means that davit
    /// cannot be sure yet, and an error means that it never will be.
    fn is_closed_to_pods(
        &mut self,
        key: Key,
        evidence: Option<&Evidence>,
        leadership: &Leadership,
        now: Instant,
    ) -> Result<bool, CancelReason> {
        let Some(entry) = self.entries.get(&key).filter(|entry| entry.awaits_delete()) else {
            return Err(CancelReason::NoLongerRequested);
        };
        let request = entry.delete_request();
        let is_fresh = |caller| leadership.liveness_of(caller, now) == Liveness::Fresh;

        if let Some(evidence) = evidence {
            // The machine has a Node, so it may be deleted only after a drain.
            let Some(request) = request.filter(|request| request.drained) else {
                return Err(CancelReason::Joined);
            };
            let Some(taint_age) = evidence.tainted_for else {
                return Err(CancelReason::TaintRemoved);
            };

            // A taint that is younger than the request proves nothing. It is another autoscaler's,
            // which may not have finished its drain.
            let request_age = now - request.at;
            if taint_age + TAINT_CLOCK_SLACK >= request_age {
                self.reads_taints = true;
                // While there is no leader, the next one is about to remove the taint.
                return Ok(leadership.has_connected_leader() || is_fresh(request.caller));
            }
        }

        // Nobody asks for the delete of a broken machine. It goes out only while the autoscaler is
        // calling, which would have shown the machine's Node if there were one.
        let Some(request) = request else {
            let is_leader_fresh = leadership.leader().is_some_and(is_fresh);
            return Ok(leadership.is_led_by_autoscaler() && is_leader_fresh);
        };

        if request.drained {
            self.reads_taints = false;
        }
        if request.needs_taint {
            return Err(CancelReason::Stalled);
        }
        match leadership.liveness_of(request.caller, now) {
            Liveness::Fresh => Ok(true),
            Liveness::Stale => Ok(false),
            Liveness::Gone => Err(CancelReason::CallerGone),
        }
    }

    fn is_detaching(&self, key: Key, now: Instant) -> bool {
        let request = self.get(key).and_then(Entry::delete_request);
        request.is_some_and(|request| request.is_detaching && now < request.at + LONGEST_DETACH)
    }

    /// Makes deletes depend on the taint after a stall, because a recent call no longer shows that
    /// their caller still wants them.
    ///
    /// A long stall affects every delete. A short one affects those that may not have been answered.
    pub fn distrust_deletes(&mut self, stall_began: Instant, is_long: bool, cx: &mut Context) {
        let is_half_created =
            |entry: &Entry| entry.delete_request().is_none() && can_be_cancelled(entry);

        for key in self.unsettled().keys_where(Entry::awaits_delete) {
            // Another replica may have finished a half-created machine meanwhile, and pods may run on it.
            if is_long && self.get(key).is_some_and(is_half_created) {
                self.cancel_delete(key, CancelReason::Stalled, cx);
            }

            self.update_request(key, |request| {
                request.needs_taint |= is_long || stall_began < request.at + UNANSWERED;
            });
        }
    }

    fn update_request(&mut self, key: Key, change: impl FnOnce(&mut DeleteRequest)) {
        self.update_record(key, |record| {
            if let MachineState::Deleting(request) | MachineState::Broken(Some(request)) =
                &mut record.state
            {
                change(request);
            }
        });
    }

    /// Cancels the deletes that can never be cleared, so that the next autoscaler is told their
    /// Nodes' groups and removes the taints.
    pub fn cancel_expired_deletes(&mut self, leadership: &Leadership, cx: &mut Context) {
        let mut expired = Vec::new();
        for (key, entry) in self.unsettled() {
            if can_be_cancelled(entry)
                && let Some(reason) = self.why_expired(entry, leadership, cx.now)
            {
                expired.push((key, reason));
            }
        }

        for (key, reason) in expired {
            self.cancel_delete(key, reason, cx);
        }
    }

    fn why_expired(
        &self,
        entry: &Entry,
        leadership: &Leadership,
        now: Instant,
    ) -> Option<CancelReason> {
        if !leadership.is_active(now) {
            return Some(CancelReason::Standby);
        }
        if entry.absence().is_some() && entry.since + LONGEST_DELETE_WAIT <= now {
            return Some(CancelReason::Absent);
        }

        let request = entry.delete_request()?;
        let taint_can_clear = request.drained && self.reads_taints;
        if !taint_can_clear && leadership.liveness_of(request.caller, now) == Liveness::Gone {
            return Some(CancelReason::CallerGone);
        }
        None
    }

    /// Cancels the delete of a machine that was given up on and has a Node after all.
    pub fn spare_if_joined(&mut self, key: Key, current: Loop, cx: &mut Context) {
        if let Some(entry) = self.get(key)
            && can_be_cancelled(entry)
            && entry
                .delete_request()
                .is_none_or(|request| !request.drained)
            && entry.node_in(current).is_some()
        {
            self.cancel_delete(key, CancelReason::Joined, cx);
        }
    }

    pub fn cancel_delete(&mut self, key: Key, reason: CancelReason, cx: &mut Context) {
        let Some(entry) = self.get(key).filter(|entry| entry.awaits_delete()) else {
            return;
        };

        // A failed attempt may have deleted the machine after all, and a broken machine may have
        // vanished. The class `Unknown` has the machine read again in those cases.
        let is_untouched = entry.calls.failures == 0 && entry.stage() == Stage::Deleting;
        let class = if is_untouched {
            Class::Throttled
        } else {
            Class::Unknown
        };

        self.undelete(key, CloudError::new(class, reason.to_string()), cx);
    }
}

fn can_be_cancelled(entry: &Entry) -> bool {
    entry.awaits_delete() && entry.calls.write != Write::Cleared
}
