//! Decides, at the last moment before each call, whether a delete may still go out.
//!
//! A machine is deleted only while its Node is certain to be closed to pods. The witness to that is
//! the Node's deletion taint, or else fresh word from the autoscaler that asked.

use std::time::Duration;

use tokio::time::Instant;

use super::entry::{Cause, Entry, State};
use super::leadership::Word;
use super::nodes::Identified;
use super::store::keys_where;
use super::{Fleet, Key, NodeRef};
use crate::model::{Class, CloudError, Text};

/// A taint holds its time in whole seconds, from the autoscaler's clock.
const TAINT_CLOCK_SLACK: Duration = Duration::from_secs(2);
/// The answer to a request that came this shortly before a stall may never have been sent.
const UNANSWERED: Duration = Duration::from_secs(1);
/// How long a delete waits for credentials that work, or for its machine to be seen again.
pub const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);

const ASKER_GONE: &str = "the autoscaler that asked is gone, and the next may reopen its Node";
const STALLED: &str = "davit was stalled, and its Node may have been reopened meanwhile";

/// What the Kubernetes API has just said of a machine's Node.
#[derive(Clone, Debug)]
pub enum Evidence {
    /// The API could not be asked, or has no Node of that name.
    None,
    Node {
        node: NodeRef,
        /// The age of its deletion taint, if it has one.
        tainted_for: Option<Duration>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Go,
    /// Ask again after the autoscaler's next call.
    Wait,
    /// The delete is off, and its machine is back in its group.
    Cancelled,
}

impl Fleet {
    /// The name that a machine's Node has, or would have.
    pub fn node_name_of(&self, key: Key) -> Option<Text> {
        let entry = self.store.get(key)?;
        let known = entry.node.as_ref().map(|node| &node.name);
        Some(known.unwrap_or(&entry.name).clone())
    }

    /// Judges one call that deletes all of these machines.
    pub fn clear_deletes(&mut self, machines: &[(Key, Evidence)], now: Instant) -> Clearance {
        if self.leadership.backlog_until(now).is_some() {
            return Clearance::Wait;
        }
        let mut clearance = Clearance::Go;
        for (key, evidence) in machines {
            match self.is_closed_to_pods(*key, evidence, now) {
                Ok(true) => {}
                Ok(false) if clearance == Clearance::Go => clearance = Clearance::Wait,
                Ok(false) => {}
                Err(reason) => {
                    self.cancel_delete(*key, reason, now);
                    clearance = Clearance::Cancelled;
                }
            }
        }
        if clearance == Clearance::Go {
            for (key, _) in machines {
                self.store.update(*key, |entry| entry.calls.cleared = true);
            }
        }
        clearance
    }

    /// `Ok(false)` means that it cannot be told yet, and `Err` that it never can.
    fn is_closed_to_pods(
        &mut self,
        key: Key,
        evidence: &Evidence,
        now: Instant,
    ) -> Result<bool, &'static str> {
        let entry = self.store.get(key).filter(|entry| entry.awaits_delete());
        let entry = entry.ok_or("it is no longer to be deleted")?;
        let ask = entry.ask.as_deref();
        if let Evidence::Node { node, tainted_for } = evidence
            && self.may_be_on(node, key)
        {
            let ask = ask.filter(|_| entry.drained);
            let ask = ask.ok_or("it has joined the cluster after all")?;
            let age = tainted_for.ok_or("its Node has lost the autoscaler's deletion taint")?;
            // A younger taint is another autoscaler's, which may not have finished its drain.
            if age + TAINT_CLOCK_SLACK >= now - ask.at {
                self.reads_taints = true;
                // With no leader, the next one is about to remove the taint.
                return Ok(self.leadership.has_connected_leader()
                    || self.leadership.word_of(ask.caller, now) == Word::Fresh);
            }
        }
        let Some(ask) = ask else {
            let leader = self
                .leadership
                .leader()
                .filter(|_| self.leadership.is_led_by_autoscaler());
            return Ok(leader.is_some_and(|it| self.leadership.word_of(it, now) == Word::Fresh));
        };
        self.reads_taints &= !entry.drained;
        match self.leadership.word_of(ask.caller, now) {
            _ if ask.needs_taint => Err(STALLED),
            Word::Fresh => Ok(true),
            Word::Stale => Ok(false),
            Word::Gone => Err(ASKER_GONE),
        }
    }

    fn may_be_on(&self, node: &NodeRef, key: Key) -> bool {
        match self.identify(node) {
            Identified::Entry { key: found, .. } => found == key,
            Identified::Contested(keys) => keys.contains(&key),
            Identified::Stranger | Identified::Nobody => false,
        }
    }

    /// After a stall, the asker's word no longer shows that it still wants these deletes.
    pub(super) fn distrust_deletes(&mut self, stall_began: Instant, all: bool) {
        for key in keys_where(self.store.unsettled(), |entry| entry.ask.is_some()) {
            self.store.update(key, |entry| {
                if let Some(ask) = &mut entry.ask {
                    ask.needs_taint |= all || stall_began < ask.at + UNANSWERED;
                }
            });
        }
    }

    /// Cancels the deletes that can never be cleared, so that the next autoscaler is told their
    /// Nodes' groups and removes the taints.
    pub(super) fn cancel_lapsed_deletes(&mut self, now: Instant) {
        let active = self.is_active(now);
        let has_lapsed = |entry: &Entry| {
            let ask = entry.ask.as_deref();
            let has_witness = entry.drained && self.reads_taints;
            if !active {
                Some("no autoscaler is calling")
            } else if entry.absence.is_some() && entry.since + LONGEST_HOLD <= now {
                Some("the cloud no longer shows it")
            } else if has_witness {
                None
            } else {
                let word = self.leadership.word_of(ask?.caller, now);
                (word == Word::Gone).then_some(ASKER_GONE)
            }
        };
        let waiting = self.store.unsettled();
        let waiting = waiting.filter(|(_, entry)| entry.awaits_delete() && !entry.calls.cleared);
        let lapsed = waiting.filter_map(|(key, entry)| Some((key, has_lapsed(entry)?)));
        for (key, reason) in lapsed.collect::<Vec<_>>() {
            self.cancel_delete(key, reason, now);
        }
    }

    /// Cancels the delete of a machine that was given up on and has a Node after all.
    pub(super) fn spare_if_joined(&mut self, key: Key, now: Instant) {
        if let Some(entry) = self.store.get(key)
            && !entry.drained
            && !entry.calls.cleared
            && entry.node_in(self.duty.current_loop).is_some()
        {
            self.cancel_delete(key, "it has joined the cluster after all", now);
        }
    }

    pub(super) fn cancel_delete(&mut self, key: Key, reason: &str, now: Instant) {
        let Some(entry) = self.store.get(key).filter(|entry| entry.awaits_delete()) else {
            return;
        };
        // A try that failed may have deleted it after all, and a broken machine may have vanished.
        let is_untouched = entry.failures == 0 && entry.state == State::Deleting(Cause::Asked);
        let class = match is_untouched {
            true => Class::Throttled,
            false => Class::Unknown,
        };
        self.undelete(key, CloudError::new(class, reason), now);
    }
}
