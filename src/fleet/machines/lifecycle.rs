//! The steps from one stage to the next that davit takes itself.

use std::time::Duration;

use itertools::Itertools;
use tokio::time::Instant;

use super::{DeleteRequest, Entries, Entry, Key, Life, Machines, Stage, State};
use crate::fleet::nodes::Loop;
use crate::fleet::{Caller, Context, EventKind};
use crate::model::{Class, CloudError, Group, MemberId, Phase};

/// Outlasts a stale listing and the autoscaler's memory of instances.
const REMEMBER_GONE: Duration = Duration::from_secs(10 * 60);

impl Machines {
    pub fn order(
        &mut self,
        group: &Group,
        member: &MemberId,
        current: Loop,
        cx: &mut Context,
    ) -> Key {
        let name = cx.new_machine_name(&group.name);
        let identity = (&group.cloud, &group.name, name);
        self.insert(Entry {
            member: Some(member.clone()),
            ordered: Some(cx.now),
            ..Entry::new(identity, State::Ordered(None), current, cx.now)
        })
    }

    /// Takes a placeholder off the autoscaler's list.
    pub fn withdraw(&mut self, key: Key, cx: &mut Context) {
        if self.stage(key) == Some(Stage::Ordered) {
            self.tell_of(key, EventKind::Cancelled, cx);
        }
        self.abandon(key, cx.now);
    }

    /// Forgets a placeholder, unless a create for it may yet land.
    pub fn abandon(&mut self, key: Key, now: Instant) {
        let may_land = self.update(key, |entry| {
            if let State::Ordered(unknown) = entry.state {
                entry.set_state(State::Withdrawn(unknown), now);
            }
            entry.is_writing() || entry.unknown_outcome().is_some()
        });
        if may_land == Some(false) {
            self.remove(key);
        }
    }

    /// Withdraws up to `count` placeholders, the failed and the unsent first. It touches no machine.
    pub fn withdraw_some(&mut self, member: &str, count: usize, current: Loop, cx: &mut Context) {
        let rank = |(key, entry): (Key, &Entry)| match entry.stage() {
            Stage::Failed => Some((2u8, key)),
            Stage::Ordered if entry.node_in(current).is_none() && !entry.is_successor_order() => {
                Some((entry.is_unsent().into(), key))
            }
            _ => None,
        };
        for (_, key) in self.of_member(member).filter_map(rank).k_largest(count) {
            self.withdraw(key, cx);
        }
    }

    /// Drops the orders that are not being sent, since another replica may be in charge by now.
    pub fn drop_orders(&mut self, cx: &mut Context) {
        for key in (self.unsettled()).keys_where(|it| it.machine().is_none() && !it.is_writing()) {
            // One whose create may have landed keeps its room, should this replica lead again.
            self.withdraw(key, cx);
        }
    }

    /// Ends an order, or has a broken machine deleted. Returns the placeholder that can be listed in
    /// its stead.
    pub fn fail(
        &mut self,
        key: Key,
        error: &CloudError,
        current: Loop,
        now: Instant,
    ) -> Option<Entry> {
        let entry = self.get(key)?;
        let identity = (&entry.cloud, &entry.group, entry.name.clone());
        let state = State::Failed(Box::new(error.clone()));
        let mut placeholder = Entry::new(identity, state, current, now);
        placeholder.member = entry.member.clone();
        placeholder.ordered_for = entry.replaces().cloned();
        if entry.machine().is_some() {
            self.update(key, |entry| entry.enter(Life::Broken(None), now));
        } else {
            self.abandon(key, now);
        }
        Some(placeholder)
    }

    pub fn mark_running(&mut self, key: Key, now: Instant) {
        self.update(key, |entry| entry.enter(Life::Running, now));
    }

    /// Keeps a delete that fails and is asked for again from counting as a second failure to join.
    pub fn forget_order(&mut self, key: Key) {
        self.update(key, |entry| entry.ordered = None);
    }

    /// Takes the autoscaler's request to delete a machine. `drained` says that it named a real Node.
    pub fn request_delete(&mut self, key: Key, caller: Caller, drained: bool, cx: &mut Context) {
        let request = Box::new(DeleteRequest {
            caller,
            at: cx.now,
            drained,
            needs_taint: false,
            is_detaching: false,
        });
        self.update(key, |entry| {
            // The word of a caller that has not drained the Node does not stand in for the drain.
            if !drained && entry.delete_request().is_some_and(|it| it.drained) {
                return;
            }
            match entry.record_mut().map(|record| &mut record.life) {
                Some(Life::Deleting(earlier)) => *earlier = request,
                Some(Life::Broken(earlier)) => *earlier = Some(request),
                Some(Life::Vanishing { released } | Life::Gone { released }) => *released = true,
                _ => {
                    entry.enter(Life::Deleting(request), cx.now);
                    cx.tell(entry.subject(), EventKind::Deleting);
                }
            }
        });
    }

    /// Returns a machine to its group after a delete that will not happen.
    pub fn undelete(&mut self, key: Key, error: CloudError, cx: &mut Context) {
        let life = self.update_record(key, |record| {
            if !error.class.is_transient() {
                record.machine.undeletable = Some(error.message.as_str().into());
            }
            // A try with an unknown outcome may have deleted it after all.
            record.needs_read |= error.class == Class::Unknown;
            record.stamp = cx.next_stamp();
            match record.machine.phase {
                Phase::Running => Life::Running,
                _ => Life::Stopped,
            }
        });
        self.update(key, |it| it.enter(life.unwrap_or(Life::Stopped), cx.now));
        self.tell_of(key, EventKind::DeleteFailed(error), cx);
        self.has_grown = true;
    }

    /// `how` is told: that davit has deleted the machine, or that it has vanished.
    pub fn mark_gone(&mut self, key: Key, how: EventKind, cx: &mut Context) {
        self.update(key, |entry| {
            entry.enter(Life::Gone { released: false }, cx.now)
        });
        self.update_record(key, |record| {
            (record.stamp, record.absence) = (cx.next_stamp(), None);
            record.settle();
        });
        self.tell_of(key, how, cx);
    }

    pub fn forget_the_gone(&mut self, current: Loop, now: Instant) {
        for key in self.unsettled().keys_where(|entry| {
            entry.stage() == Stage::Gone
                && entry.since + REMEMBER_GONE <= now
                && entry.node_in(current).is_none()
        }) {
            self.remove(key);
        }
    }
}
