//! Judges the autoscaler's deletes. This is what stands between a mix-up and a lost node.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::absence::Absence;
use super::entry::{Ask, Cause, Entry, State};
use super::layout::Member;
use super::nodes::Identified;
use super::store::keys_where;
use super::{Caller, Fleet, Happening, Key, NodeRef, Refusal};

/// Keeps a refusal short enough for a log line and a gRPC trailer.
const MAX_REASONS: usize = 5;

impl Fleet {
    /// Deletes the machines of these Nodes.
    ///
    /// If a real Node is refused, nothing is deleted, because the autoscaler then reopens them all
    /// to pods. A refused fake Node does not hold up the others.
    pub fn delete_nodes(
        &mut self,
        caller: Caller,
        id: &str,
        nodes: &[NodeRef],
        now: Instant,
    ) -> Result<(), Refusal> {
        self.admit_change(caller, now)?;
        let mut doomed = BTreeSet::new();
        let mut reasons = Vec::new();
        let mut stop = false;
        for node in nodes {
            let verdict = self.judge_delete(caller, id, node);
            match verdict.and_then(|key| self.judge_last_of_pool(key, &doomed).map(|()| key)) {
                Ok(key) => doomed.extend(key.map(|key| (key, node.fake))),
                Err(reason) => {
                    reasons.push(format!("{:?}: {reason}", node.name));
                    stop |= !node.fake;
                }
            }
        }
        if let Err(reason) = self.judge_minimum(id, &doomed) {
            reasons.push(reason);
            stop = true;
        }
        if !stop {
            for (key, fake) in doomed {
                self.release(caller, key, fake, now);
            }
        }
        if reasons.is_empty() {
            return Ok(());
        }
        if reasons.len() > MAX_REASONS {
            let more = reasons.drain(MAX_REASONS..).count();
            reasons.push(format!("and {more} more"));
        }
        let reason = reasons.join("; ");
        let subject = self
            .members
            .get(id)
            .map(Member::subject)
            .unwrap_or_default();
        self.tell(subject, Happening::DeleteRefused(reason.clone()));
        Err(Refusal::Unsafe(reason))
    }

    /// The entry to delete, `None` if there is nothing to do, or why not.
    fn judge_delete(
        &mut self,
        caller: Caller,
        id: &str,
        node: &NodeRef,
    ) -> Result<Option<Key>, String> {
        if node.is_simulated() {
            return Err("it exists only in a simulation".to_owned());
        }
        let key = match self.identify(node) {
            Identified::Entry { key, .. } => key,
            Identified::Contested(keys) => {
                keys.into_iter()
                    .for_each(|key| self.contest(key, &node.name));
                return Err(
                    "its name and providerID do not settle which machine it is on".to_owned(),
                );
            }
            // Unknown means gone, unless the cloud has not been listed.
            _ if self.members.get(id).is_some_and(|member| {
                !member.published || !self.is_in_step(&member.spec.cloud)
            }) =>
            {
                return Err("its cloud has not been listed yet".to_owned());
            }
            Identified::Stranger | Identified::Nobody => return Ok(None),
        };
        let Some(entry) = self.store.get(key) else {
            return Ok(None);
        };
        if node.placeholder().is_some() && entry.machine.is_some() {
            return Ok(None);
        }
        let member = self
            .published(id)
            .filter(|member| entry.member.as_ref() == Some(&member.id));
        let Some(member) = member else {
            return Err(format!("its machine is not in {id:?}"));
        };
        if !entry.state.is_live() {
            return Ok(Some(key));
        }
        if let Some(Absence::Disowned(reason)) = entry.absence.as_deref() {
            return Err(reason.to_string());
        }
        if node.fake && entry.machine.is_some() && !self.is_leader(caller) {
            return Err(
                "another client is running the loop, so this one may not know its Node".to_owned(),
            );
        }
        if node.fake {
            if let Some(stranger) = self
                .stranger_like(entry, member)
                .filter(|_| entry.machine.is_some())
            {
                self.contest(key, &stranger);
            }
            self.judge_unregistered(key)?;
        }
        match self.store.get(key).and_then(|entry| entry.machine.as_ref()) {
            None if !node.fake => Err("the cloud has not yet confirmed its machine".to_owned()),
            None => Ok(Some(key)),
            Some(machine) => match machine.undeletable.clone() {
                None => Ok(Some(key)),
                Some(reason) => {
                    // The obstacle may have been removed since the machine was last read.
                    self.store.update(key, |entry| entry.suspect = true);
                    Err(reason.to_string())
                }
            },
        }
    }

    /// The autoscaler deletes an unregistered instance without a drain, so it had better be right.
    fn judge_unregistered(&self, key: Key) -> Result<(), String> {
        let Some(entry) = self.store.get(key) else {
            return Ok(());
        };
        if let Some(node) = entry.node_in(self.duty.current_loop) {
            let (name, provider_id) = (&node.name, &node.provider_id);
            return Err(format!(
                "its machine runs Node {name:?} and is now listed as {provider_id:?}"
            ));
        }
        if entry.is_contested_in(self.duty.current_loop) {
            return Err("its machine may be running a Node under another providerID".to_owned());
        }
        if entry.machine.is_some() && !self.has_seen_whole_loop(entry) {
            return Err(
                "davit has not yet seen a whole loop, so its machine may have a Node".to_owned(),
            );
        }
        Ok(())
    }

    /// A pool cannot be emptied, and the attempt would hold up its other changes.
    fn judge_last_of_pool(
        &self,
        key: Option<Key>,
        doomed: &BTreeSet<(Key, bool)>,
    ) -> Result<(), String> {
        let is_worker = |entry: &Entry| entry.state.is_live() && entry.machine.is_some();
        let entry = key.and_then(|key| self.store.get(key));
        let member = entry
            .filter(|entry| is_worker(entry))
            .and_then(|entry| self.members.get(entry.member.as_ref()?));
        let Some(pool) = member.filter(|member| member.spec.pool) else {
            return Ok(());
        };
        let is_doomed = |other| {
            [true, false]
                .iter()
                .any(|fake| doomed.contains(&(other, *fake)))
        };
        let mut workers = self.store.of_member(&pool.id);
        if workers.any(|(other, entry)| Some(other) != key && is_worker(entry) && !is_doomed(other))
        {
            return Ok(());
        }
        Err("it is the last worker, which its cluster cannot do without".to_owned())
    }

    fn judge_minimum(&self, id: &str, doomed: &BTreeSet<(Key, bool)>) -> Result<(), String> {
        let group = self
            .members
            .get(id)
            .and_then(|member| self.groups.get(&member.spec.name));
        let Some(group) = group else { return Ok(()) };
        let real = doomed.iter().filter(|(_, fake)| !fake);
        let entries = real.filter_map(|(key, _)| Some((*key, self.store.get(*key)?)));
        let leaving = keys_where(entries, |entry| entry.state.is_live()).len();
        let (min_size, _) = self.limits_of(group);
        if leaving > self.live_in(group).saturating_sub(min_size) as usize {
            return Err(format!(
                "group {} would fall below its minimum of {min_size}",
                group.spec.name
            ));
        }
        Ok(())
    }

    fn release(&mut self, caller: Caller, key: Key, fake: bool, now: Instant) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        if entry.machine.is_none() {
            return self.withdraw(key, now);
        }
        if entry.state.is_live() {
            if fake
                && entry.state == State::Running
                && entry.ordered.is_some()
                && entry.node.is_none()
            {
                self.note_never_joined(key, now);
                // A delete that fails and is asked for again is no second strike.
                self.store.update(key, |entry| entry.ordered = None);
            }
            self.store
                .update(key, |entry| entry.enter(State::Deleting(Cause::Asked), now));
            self.tell_of(key, Happening::Deleting);
        }
        self.store.update(key, |entry| {
            entry.released = true;
            // The word of a caller that has not drained the Node does not stand in for the drain.
            if entry.awaits_delete() && !(fake && entry.drained) {
                entry.ask = Some(Box::new(Ask {
                    caller,
                    at: now,
                    needs_taint: false,
                }));
            }
            entry.drained |= !fake;
        });
    }
}
