//! Decides, at the last moment before each call, whether a delete may still go out.
//!
//! A machine is deleted only while its Node is certain to be closed to pods. The witness to that is
//! the Node's deletion taint, or else fresh word from the autoscaler that asked.

use std::time::Duration;

use tokio::time::Instant;

use super::{DeleteRequest, Entries, Entry, Key, Life, Machines, Stage, Write};
use crate::fleet::leadership::Word;
use crate::fleet::nodes::Loop;
use crate::fleet::{Context, Leadership, NodeRef};
use crate::model::{Class, CloudError};

/// A taint holds its time in whole seconds, from the autoscaler's clock.
const TAINT_CLOCK_SLACK: Duration = Duration::from_secs(2);
/// The answer to a request that came this shortly before a stall may never have been sent.
const UNANSWERED: Duration = Duration::from_secs(1);
/// How long a delete waits for credentials that work, or for its machine to be seen again.
pub const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);
/// After five minutes the autoscaler no longer takes a Node to be on its way out.
const LONGEST_DETACH: Duration = Duration::from_secs(2 * 60);

const ASKER_GONE: &str = "the autoscaler that asked is gone, and the next may reopen its Node";
const JOINED: &str = "it has joined the cluster after all";
const STALLED: &str = "davit was stalled, and its Node may have been reopened meanwhile";

/// What the Kubernetes API has just said of a machine's Node.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub node: NodeRef,
    /// The age of its deletion taint, if it has one.
    pub tainted_for: Option<Duration>,
    /// It has volumes, and a kubelet that can unmount them.
    pub is_detaching: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Go,
    /// Ask again after the autoscaler's next call.
    Wait,
    /// Ask again shortly. A volume that goes with its machine cannot be attached elsewhere for six minutes.
    Detaching,
    /// The delete is off, and its machine is back in its group.
    Cancelled,
}

impl Machines {
    /// Judges one call that deletes all of these machines, each with the evidence on its own Node.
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
        let mut clearance = Clearance::Go;
        for &(key, evidence) in machines {
            if let Some(seen) = evidence {
                self.update_request(key, |request| request.is_detaching = seen.is_detaching);
            }
            match self.is_closed_to_pods(key, evidence, leadership, cx.now) {
                Ok(false) if clearance == Clearance::Go => clearance = Clearance::Wait,
                Ok(_) => {}
                Err(reason) => {
                    self.cancel_delete(key, reason, cx);
                    clearance = Clearance::Cancelled;
                }
            }
        }
        let is_detaching = |(key, _): &(Key, _)| {
            let request = self.get(*key).and_then(Entry::delete_request);
            request.is_some_and(|it| it.is_detaching && cx.now < it.at + LONGEST_DETACH)
        };
        if clearance == Clearance::Go && waits_for_volumes && machines.iter().any(is_detaching) {
            return Clearance::Detaching;
        }
        if clearance == Clearance::Go {
            for (key, _) in machines {
                self.update(*key, |entry| entry.calls.write = Write::Cleared);
            }
        }
        clearance
    }

    /// `Ok(false)` means that it cannot be told yet, and `Err` that it never can.
    fn is_closed_to_pods(
        &mut self,
        key: Key,
        evidence: Option<&Evidence>,
        leadership: &Leadership,
        now: Instant,
    ) -> Result<bool, &'static str> {
        let entry = self.entries.get(&key).filter(|entry| entry.awaits_delete());
        let entry = entry.ok_or("it is no longer to be deleted")?;
        let request = entry.delete_request();
        let is_fresh = |caller| leadership.word_of(caller, now) == Word::Fresh;
        if let Some(Evidence { tainted_for, .. }) = evidence {
            let request = request.filter(|it| it.drained).ok_or(JOINED)?;
            let age = tainted_for.ok_or("its Node has lost the autoscaler's deletion taint")?;
            // A younger taint is another autoscaler's, which may not have finished its drain.
            if age + TAINT_CLOCK_SLACK >= now - request.at {
                self.reads_taints = true;
                // With no leader, the next one is about to remove the taint.
                return Ok(leadership.has_connected_leader() || is_fresh(request.caller));
            }
        }
        let Some(request) = request else {
            let is_heard = leadership.leader().is_some_and(is_fresh);
            return Ok(leadership.is_led_by_autoscaler() && is_heard);
        };
        self.reads_taints &= !request.drained;
        match leadership.word_of(request.caller, now) {
            _ if request.needs_taint => Err(STALLED),
            Word::Fresh => Ok(true),
            Word::Stale => Ok(false),
            Word::Gone => Err(ASKER_GONE),
        }
    }

    /// After a stall, the asker's word no longer shows that it still wants these deletes.
    pub fn distrust_deletes(&mut self, stall_began: Instant, all: bool, cx: &mut Context) {
        for key in self.unsettled().keys_where(Entry::awaits_delete) {
            // Another replica may have finished a half-made machine meanwhile, and pods may run on it.
            let is_half_made =
                |entry: &Entry| entry.delete_request().is_none() && can_be_cancelled(entry);
            if all && self.get(key).is_some_and(is_half_made) {
                self.cancel_delete(key, STALLED, cx);
            }

            self.update_request(key, |request| {
                request.needs_taint |= all || stall_began < request.at + UNANSWERED;
            });
        }
    }

    fn update_request(&mut self, key: Key, change: impl FnOnce(&mut DeleteRequest)) {
        self.update_record(key, |record| {
            if let Life::Deleting(request) | Life::Broken(Some(request)) = &mut record.life {
                change(request);
            }
        });
    }

    /// Cancels the deletes that can never be cleared, so that the next autoscaler is told their
    /// Nodes' groups and removes the taints.
    pub fn cancel_lapsed_deletes(&mut self, leadership: &Leadership, cx: &mut Context) {
        let has_lapsed = |entry: &Entry| {
            if !leadership.is_active(cx.now) {
                return Some("no autoscaler is calling");
            }
            if entry.absence().is_some() && entry.since + LONGEST_HOLD <= cx.now {
                return Some("the cloud no longer shows it");
            }
            let request = entry.delete_request()?;
            let has_witness = request.drained && self.reads_taints;
            (!has_witness && leadership.word_of(request.caller, cx.now) == Word::Gone)
                .then_some(ASKER_GONE)
        };
        let waiting = self.unsettled().filter(|(_, it)| can_be_cancelled(it));
        let lapsed = waiting.filter_map(|(key, entry)| Some((key, has_lapsed(entry)?)));
        for (key, reason) in lapsed.collect::<Vec<_>>() {
            self.cancel_delete(key, reason, cx);
        }
    }

    /// Cancels the delete of a machine that was given up on and has a Node after all.
    pub fn spare_if_joined(&mut self, key: Key, current: Loop, cx: &mut Context) {
        if let Some(entry) = self.get(key)
            && can_be_cancelled(entry)
            && entry.delete_request().is_none_or(|it| !it.drained)
            && entry.node_in(current).is_some()
        {
            self.cancel_delete(key, JOINED, cx);
        }
    }

    pub fn cancel_delete(&mut self, key: Key, reason: &str, cx: &mut Context) {
        let Some(entry) = self.get(key).filter(|entry| entry.awaits_delete()) else {
            return;
        };
        // A try that failed may have deleted it after all, and a broken machine may have vanished.
        let is_untouched = entry.calls.failures == 0 && entry.stage() == Stage::Deleting;
        let class = if is_untouched {
            Class::Throttled
        } else {
            Class::Unknown
        };
        self.undelete(key, CloudError::new(class, reason), cx);
    }
}

fn can_be_cancelled(entry: &Entry) -> bool {
    entry.awaits_delete() && entry.calls.write != Write::Cleared
}
