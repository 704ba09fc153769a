//! What the autoscaler reads and orders. A request records intent and calls no cloud.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use tokio::time::Instant;

use super::entry::{Cause, Entry, State};
use super::layout::Gate;
use super::{Caller, Fleet, Happening, Key, Subject};
use crate::model::{CloudError, Options, Template, names};

/// Twice the largest cluster that Kubernetes supports.
pub const MAX_DELTA: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    BadRequest(String),
    /// No member of the group takes orders.
    #[error("{0}")]
    Closed(String),
    /// Doing it could lose a node or break a bound.
    #[error("{0}")]
    Unsafe(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Creating,
    Running,
    Deleting,
    Failed(CloudError),
}

impl Fleet {
    /// Always the number of instances that are not being deleted.
    pub fn target_size(&self, id: &str) -> u32 {
        let counts = self.published(id).map(|_| self.store.counts(id));
        counts.map_or(0, |counts| counts.live + counts.failed)
    }

    pub fn instances(&self, id: &str) -> Vec<Instance> {
        let Some(member) = self.published(id) else {
            return Vec::new();
        };
        let instance = |(_, entry): (Key, &Entry)| {
            let state = match entry.shown_state() {
                State::Ordered | State::Creating => InstanceState::Creating,
                State::Running | State::Stopped => InstanceState::Running,
                State::Failed(error) => InstanceState::Failed((**error).clone()),
                State::Deleting(Cause::Asked | Cause::Outside) => InstanceState::Deleting,
                State::Deleting(Cause::Broken) | State::Withdrawn | State::Gone => return None,
            };
            Some(Instance {
                id: self.instance_id(entry, member),
                state,
            })
        };
        self.store.of_member(id).filter_map(instance).collect()
    }

    /// An id without a template would stop every scale-up, so an unknown one gets one that fits no pod.
    pub fn template(&self, id: &str) -> Arc<Template> {
        self.published(id)
            .map(|member| Arc::clone(&member.template))
            .unwrap_or_default()
    }

    pub fn options(&self, id: &str) -> Options {
        self.published(id)
            .map(|member| member.spec.options)
            .unwrap_or_default()
    }

    pub fn gpu_types(&self) -> BTreeSet<String> {
        let gpus = self
            .members
            .values()
            .filter_map(|member| member.template.gpu.as_ref());
        gpus.map(|gpu| gpu.model.clone()).collect()
    }

    /// Adds placeholders, and returns the first. A refusal changes nothing.
    pub fn increase(
        &mut self,
        caller: Caller,
        id: &str,
        delta: NonZeroU32,
        now: Instant,
    ) -> Result<Option<Key>, Refusal> {
        self.admit_change(caller, now)?;
        let asked = delta.get();
        let (granted, refusal) = self.judge_increase(id, asked, now)?;
        let Some(member) = self.members.get(id) else {
            return Ok(None);
        };
        let subject = member.subject();
        self.tell(subject.clone(), Happening::Ordered { asked, granted });
        let keys: Vec<Key> = (0..granted)
            .map(|_| self.place_order(&subject, now))
            .collect();
        if let Some(error) = refusal {
            self.fail_all(&keys, &error, false, now);
            return Ok(None);
        }
        let Some(&scout) = keys.first() else {
            return Ok(None);
        };
        if let Some(group) = self.groups.get_mut(&subject.group) {
            group.joins.latest = keys.last().copied();
        }
        // A gate that is still shut already has its scout out.
        let is_shut = |gate: Gate| match gate.opens {
            None => is_ordered(&self.store, gate.scout),
            Some(opens) => now < opens && is_creating(&self.store, gate.scout),
        };
        if let Some(member) = self.members.get_mut(id)
            && !member.gate.is_some_and(is_shut)
        {
            member.gate = Some(Gate { scout, opens: None });
        }
        Ok(Some(scout))
    }

    /// How many to order, and the refusal that they are known to meet.
    fn judge_increase(
        &mut self,
        id: &str,
        asked: u32,
        now: Instant,
    ) -> Result<(u32, Option<CloudError>), Refusal> {
        // The maximum as it is now counts as reported too.
        self.node_group(id, now);
        let found = self
            .published(id)
            .and_then(|m| Some((m, self.groups.get(&m.spec.name)?)));
        let Some((member, group)) = found else {
            return Err(Refusal::BadRequest(format!(
                "there is no node group {id:?}"
            )));
        };
        let closed = self.closed(member, now);
        if let Some(closed) = closed
            && self
                .members_of(group)
                .all(|member| self.closed(member, now).is_some())
        {
            return Err(Refusal::Closed(format!(
                "{id} takes no orders now: {}",
                closed.message
            )));
        }
        // The minimum that this loop reported did not yet count the Nodes that it went on to show.
        if self
            .strangers
            .has_new_orphans(&group.spec.name, self.duty.current_loop)
        {
            return Err(Refusal::Closed(format!(
                "{id} has Nodes whose machines the cloud does not show; check that its \
                 credentials are for the right project, or delete those Nodes"
            )));
        }
        let counts = self.store.counts(id);
        if asked > MAX_DELTA {
            return Err(Refusal::BadRequest(format!(
                "ask for at most {MAX_DELTA} at once, not {asked}"
            )));
        }
        if counts.live + asked > member.promised_max {
            let (size, max) = (counts.live, member.promised_max);
            let why = closed
                .map(|closed| format!(": {}", closed.message))
                .unwrap_or_default();
            return Err(Refusal::BadRequest(format!(
                "{id} has {size}, and {asked} more would pass its maximum of {max}{why}"
            )));
        }
        // Failed placeholders take no room, so they need a bound of their own.
        let spare = self.limits_of(group).1.saturating_sub(counts.failed);
        let room = self
            .room_in(group, now)
            .min(if closed.is_some() { spare } else { u32::MAX });
        // A shortfall is reported even without room, and an OK would have it asked for again at once.
        if room == 0 && self.live_in(group) < self.limits_of(group).0 {
            return Err(Refusal::Closed(format!(
                "{id} has no room until earlier orders are settled"
            )));
        }
        Ok((asked.min(room), closed.map(|closed| closed.error())))
    }

    fn place_order(&mut self, member: &Subject, now: Instant) -> Key {
        let machine = names::machine_name(&member.group, self.random.u64(..)).into();
        let subject = Subject {
            machine,
            ..member.clone()
        };
        let mut entry = Entry::new(subject, State::Ordered, self.duty.current_loop, now);
        entry.ordered = Some(now);
        self.store.insert(entry)
    }

    /// Whether the cloud's verdict on an order is still out, and if so until when at the latest.
    pub fn awaits_verdict(&self, key: Key, latest: Instant) -> Option<Instant> {
        let entry = self.store.get(key)?;
        match entry.state {
            State::Ordered => Some(latest),
            State::Creating => self.members.get(entry.member.as_ref()?)?.gate?.opens,
            _ => None,
        }
    }

    /// Cancels up to `count` placeholders, the failed and the unsent first. It never touches a machine.
    pub fn decrease(&mut self, id: &str, count: NonZeroU32, now: Instant) {
        let current_loop = self.duty.current_loop;
        let rank = |(key, entry): (Key, &Entry)| match entry.state {
            State::Failed(_) => Some((2, key)),
            State::Ordered if entry.node_in(current_loop).is_none() => {
                Some((entry.is_unsent().into(), key))
            }
            _ => None,
        };
        let mut ranked: Vec<(u8, Key)> = self.store.of_member(id).filter_map(rank).collect();
        ranked.sort_unstable();
        for (_, key) in ranked.into_iter().rev().take(count.get() as usize) {
            self.withdraw(key, now);
        }
    }

    /// Takes a placeholder off the list.
    pub(super) fn withdraw(&mut self, key: Key, now: Instant) {
        if is_ordered(&self.store, key) {
            self.tell_of(key, Happening::Cancelled);
        }
        self.abandon(key, now);
    }

    /// Forgets a placeholder, unless a create for it may yet land.
    pub(super) fn abandon(&mut self, key: Key, now: Instant) {
        if self
            .store
            .get(key)
            .is_some_and(|entry| entry.calls.write || entry.doubt.is_some())
        {
            self.store
                .update(key, |entry| entry.enter(State::Withdrawn, now));
        } else {
            self.store.remove(key);
        }
    }
}

pub fn is_ordered(store: &super::Store, key: Key) -> bool {
    store
        .get(key)
        .is_some_and(|entry| entry.state == State::Ordered)
}

fn is_creating(store: &super::Store, key: Key) -> bool {
    let entry = store.get(key);
    entry.is_some_and(|entry| entry.state == State::Creating)
}
