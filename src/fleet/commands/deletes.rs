//! Judges the autoscaler's deletes. This is what stands between a mix-up and a lost node.

use std::collections::BTreeSet;

use crate::fleet::machines::Absence;
use crate::fleet::nodes::Identified;
use crate::fleet::{
    Caller, Clearance, Entry, EventKind, Evidence, Fleet, Key, Member, NodeRef, Refusal, Stage,
    View,
};
use crate::model::Reason;
use crate::replace::{Row, Step};

/// Keeps a refusal short enough for a log line and a gRPC trailer.
const MAX_REASONS: usize = 5;
const CONTESTED: &str = "its name and providerID do not settle which machine it is on";
const NOT_LEADER: &str = "another client is running the loop, so this one may not know its Node";

/// The entries to delete, each with whether it was named by a fake Node.
type Batch = BTreeSet<(Key, bool)>;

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
    ) -> Result<(), Refusal> {
        self.admit_change(caller)?;
        // A drain keeps the id with which it began, while its machine may have moved.
        let member = self.groups.published_or_twin(id);
        let id = &member.map_or_else(|| id.into(), |(member, _)| member.id.clone());
        let (mut batch, mut reasons, mut stop) = (Batch::new(), Vec::new(), false);
        for node in nodes {
            let reason = match self.judge_delete(caller, id, node) {
                Ok(Some(key)) if is_last_of_pool(self.view(), key, &batch) => {
                    "it is the last worker, which its cluster cannot do without".to_owned()
                }
                Ok(key) => {
                    batch.extend(key.map(|key| (key, node.fake)));
                    continue;
                }
                Err(reason) => reason,
            };
            reasons.push(format!("{:?}: {reason}", node.name));
            stop |= !node.fake;
        }
        if let Some(reason) = broken_minimum(self.view(), id, &batch) {
            reasons.push(reason);
        } else if !stop {
            for (key, fake) in batch {
                self.accept_delete(caller, key, fake);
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
            .groups
            .member(id)
            .map(Member::subject)
            .unwrap_or_default();
        (self.cx).tell(subject, EventKind::DeleteRefused(reason.clone()));
        Err(Refusal::Unsafe(reason))
    }

    /// Judges, at the last moment, one call that deletes all of these machines.
    pub fn clear_deletes(
        &mut self,
        machines: &[(Key, Option<Evidence>)],
        waits_for_volumes: bool,
    ) -> Clearance {
        for (key, evidence) in machines {
            let Some(entry) = self.machines.get(*key) else {
                continue;
            };
            if let Some(volume) = self.view().local_volume_of(entry) {
                let reason = volume.why_it_holds();
                self.machines.cancel_delete(*key, &reason, &mut self.cx);
                return Clearance::Cancelled;
            }
            if self.view().awaits_volumes(entry, evidence.is_some()) {
                return Clearance::Wait;
            }
        }

        let may_be_on = |key, node| match self.view().identify(node) {
            Identified::Entry { key: found, .. } => found == key,
            Identified::Contested(keys) => keys.contains(&key),
            Identified::Unmatched | Identified::Nobody => false,
        };
        let machines: Vec<_> = (machines.iter())
            .map(|(key, seen)| (*key, seen.as_ref().filter(|it| may_be_on(*key, &it.node))))
            .collect();
        (self.machines).clear_deletes(&machines, waits_for_volumes, &self.leadership, &mut self.cx)
    }

    /// The entry to delete, `None` if there is nothing to do, or why not.
    fn judge_delete(
        &mut self,
        caller: Caller,
        id: &str,
        node: &NodeRef,
    ) -> Result<Option<Key>, String> {
        if node.simulated().is_some() {
            return Err("it exists only in a simulation".to_owned());
        }
        let current = self.nodes.current();
        let is_unlisted = |it: &Member| !it.is_published || !self.clouds.is_in_step(&it.spec.cloud);
        let key = match self.view().identify(node) {
            Identified::Entry { key, .. } => key,
            Identified::Contested(keys) => {
                (self.machines).contest(&keys, &node.name, current, &mut self.cx);
                return Err(CONTESTED.to_owned());
            }
            // Unknown means gone, unless the cloud has not been listed.
            _ if self.groups.member(id).is_some_and(is_unlisted) => {
                return Err("its cloud has not been listed yet".to_owned());
            }
            Identified::Unmatched | Identified::Nobody => return Ok(None),
        };
        let Some(entry) = self.machines.get(key) else {
            return Ok(None);
        };
        let has_machine = entry.machine().is_some();
        if node.placeholder().is_some() && has_machine {
            return Ok(None);
        }
        let member = (self.groups.published(id)).filter(|it| entry.member.as_ref() == Some(&it.id));
        let member = member.ok_or_else(|| format!("its machine is not in {id:?}"))?;
        if !entry.is_live() {
            return Ok(Some(key));
        }
        if has_machine && self.view().may_be_paused(&entry.group) {
            return Err("its group is paused; `davit resume` ends that".to_owned());
        }
        if let Some(Absence::Disowned(reason)) = entry.absence() {
            return Err(reason.to_string());
        }
        if let Some(volume) = self.view().local_volume_of(entry) {
            return Err(volume.why_it_holds());
        }
        let obstacle = entry.machine().and_then(|it| it.undeletable.clone());
        if node.fake {
            if has_machine && !self.leadership.is_leader(caller) {
                return Err(NOT_LEADER.to_owned());
            }
            if let Some(unmatched) = self.nodes.unmatched_like(entry, &member.spec) {
                (self.machines).contest(&[key], unmatched, current, &mut self.cx);
            }
            if let Some(reason) = may_have_node(self.view(), key) {
                return Err(reason);
            }
        } else if !has_machine {
            return Err("the cloud has not yet confirmed its machine".to_owned());
        }
        if let Some(obstacle) = obstacle {
            // It may have been removed since the machine was last read.
            self.machines.set_needs_read(key, true);
            return Err(obstacle.to_string());
        }
        Ok(Some(key))
    }

    fn accept_delete(&mut self, caller: Caller, key: Key, fake: bool) {
        let Some(entry) = self.machines.get(key) else {
            return;
        };
        if entry.machine().is_none() {
            return self.machines.withdraw(key, &mut self.cx);
        }
        let is_awaited = entry.ordered.is_some() && entry.node.sighting.is_none();
        if fake && is_awaited && entry.stage() == Stage::Running {
            self.cx.tell(entry.subject(), EventKind::NeverJoined);
            (self.groups).note_never_joined(&entry.group, &mut self.cx);
            self.machines.forget_order(key);
        }
        (self.machines).request_delete(key, caller, !fake, &mut self.cx);
    }
}

/// The autoscaler deletes an unregistered instance without a drain, so it had better be right.
fn may_have_node(view: View, key: Key) -> Option<String> {
    let (entry, current) = (view.machines.get(key)?, view.nodes.current());
    if let Some(node) = entry.node_in(current) {
        let (name, provider_id) = (&node.name, &node.provider_id);
        Some(format!(
            "its machine runs Node {name:?} and is now listed as {provider_id:?}"
        ))
    } else if entry.is_contested_in(current) {
        Some("its machine may be running a Node under another providerID".to_owned())
    } else if entry.machine().is_some() && !view.nodes.has_seen_whole_loop(entry) {
        Some("davit has not yet seen a whole loop, so its machine may have a Node".to_owned())
    } else {
        None
    }
}

/// A pool cannot be emptied, and the attempt would hold up its other changes.
fn is_last_of_pool(view: View, key: Key, batch: &Batch) -> bool {
    let is_worker = |entry: &&Entry| entry.is_live() && entry.machine().is_some();
    let stays =
        |other| other != key && !batch.contains(&(other, true)) && !batch.contains(&(other, false));
    let member = (view.machines.get(key).filter(is_worker)).and_then(|it| view.member_of(it));
    member.is_some_and(|pool| {
        pool.spec.pool
            && !(view.machines.of_member(&pool.id))
                .any(|(other, it)| is_worker(&it) && stays(other))
    })
}

fn broken_minimum(view: View, id: &str, batch: &Batch) -> Option<String> {
    let group = view.groups.get(&view.groups.member(id)?.spec.name)?;
    // A machine under repair does nothing for the minimum, and may hold the room for a new one.
    let is_dead = |key| {
        let progress = view.replacements.get(key).and_then(Row::under_way);
        let is_retiring = view
            .machines
            .get(key)
            .is_some_and(|entry| entry.is_retiring);
        is_retiring
            && progress
                .is_some_and(|step| step.step == Step::Draining && step.reason == Reason::Unready)
    };
    let counts = |key| view.machines.get(key).is_some_and(Entry::is_live) && !is_dead(key);
    let leaving = batch.iter().filter(|(key, fake)| !fake && counts(*key));
    let (name, (min_size, _)) = (&group.spec.name, view.groups.limits_of(group));
    let spare = view.live_in(group).saturating_sub(min_size) as usize;
    (leaving.count() > spare)
        .then(|| format!("group {name} would fall below its minimum of {min_size}"))
}
