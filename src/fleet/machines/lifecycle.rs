//! The changes of stage that davit makes itself: ordering, withdrawing, failing and deleting.

use std::time::Duration;

use itertools::Itertools;
use tokio::time::Instant;

use super::{DeleteRequest, Entries, Entry, Key, MachineState, Machines, Stage, State};
use crate::fleet::nodes::Loop;
use crate::fleet::{Caller, Context, EventKind};
use crate::model::{Class, CloudError, Group, MemberId, Phase};

/// A machine that is gone is remembered for longer than a stale listing or the autoscaler's cache
/// of instances can show it.
const REMEMBER_GONE: Duration = Duration::from_secs(10 * 60);

/// The kinds of placeholder that can be withdrawn. The greatest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Withdrawable {
    Sent,
    Unsent,
    Failed,
}

impl Withdrawable {
    fn of(entry: &Entry, current: Loop) -> Option<Self> {
        match entry.stage() {
            Stage::Failed => Some(Self::Failed),
            Stage::Ordered if entry.node_in(current).is_some() => None,
            Stage::Ordered if entry.is_successor_order() => None,
            Stage::Ordered if entry.is_unsent() => Some(Self::Unsent),
            Stage::Ordered => Some(Self::Sent),
            _ => None,
        }
    }
}

impl Machines {
    /// Adds a placeholder under a new machine name.
    pub fn order(
        &mut self,
        group: &Group,
        member: &MemberId,
        current: Loop,
        cx: &mut Context,
    ) -> Key {
        let name = cx.new_machine_name(&group.name);
        let state = State::Ordered(None);
        self.insert(Entry {
            member: Some(member.clone()),
            ordered: Some(cx.now),
            ..Entry::new(&group.cloud, &group.name, name, state, current, cx.now)
        })
    }

    /// Takes a placeholder off the autoscaler's list.
    pub fn withdraw(&mut self, key: Key, cx: &mut Context) {
        if self.stage(key) == Some(Stage::Ordered) {
            self.emit_for(key, EventKind::Cancelled, cx);
        }
        self.abandon(key, cx.now);
    }

    /// Forgets a placeholder. If a create for it may still succeed, it is kept as withdrawn.
    pub fn abandon(&mut self, key: Key, now: Instant) {
        let may_still_succeed = self.update(key, |entry| {
            if let State::Ordered(unknown_outcome) = entry.state {
                entry.set_state(State::Withdrawn(unknown_outcome), now);
            }
            entry.is_writing() || entry.unknown_outcome().is_some()
        });

        if may_still_succeed == Some(false) {
            self.remove(key);
        }
    }

    /// Withdraws up to `count` placeholders, the failed and the unsent first. It touches no machine.
    pub fn withdraw_some(&mut self, member: &str, count: usize, current: Loop, cx: &mut Context) {
        let placeholders = self
            .of_member(member)
            .filter_map(|(key, entry)| Some((Withdrawable::of(entry, current)?, key)));

        for (_, key) in placeholders.k_largest(count) {
            self.withdraw(key, cx);
        }
    }

    /// Withdraws the orders that are not being sent, since another replica may be active by now.
    ///
    /// An order whose create may have succeeded keeps counting toward the maximum, in case this
    /// replica becomes active again.
    pub fn drop_orders(&mut self, cx: &mut Context) {
        let is_idle_order = |entry: &Entry| entry.machine().is_none() && !entry.is_writing();
        for key in self.unsettled().keys_where(is_idle_order) {
            self.withdraw(key, cx);
        }
    }

    /// Ends an order, or has a broken machine deleted. Returns a failed placeholder that can be
    /// listed in its place.
    pub fn fail(
        &mut self,
        key: Key,
        error: &CloudError,
        current: Loop,
        now: Instant,
    ) -> Option<Entry> {
        let entry = self.get(key)?;
        let name = entry.name.clone();
        let state = State::Failed(Box::new(error.clone()));
        let placeholder = Entry {
            member: entry.member.clone(),
            ordered_for: entry.replaces().cloned(),
            ..Entry::new(&entry.cloud, &entry.group, name, state, current, now)
        };

        if entry.machine().is_some() {
            self.update(key, |entry| entry.enter(MachineState::Broken(None), now));
        } else {
            self.abandon(key, now);
        }
        Some(placeholder)
    }

    pub fn mark_running(&mut self, key: Key, now: Instant) {
        self.update(key, |entry| entry.enter(MachineState::Running, now));
    }

    /// Forgets that this process ordered the machine. If its delete fails and the autoscaler asks
    /// again, that then does not count as a second failure to join.
    pub fn forget_order(&mut self, key: Key) {
        self.update(key, |entry| entry.ordered = None);
    }

    /// Records the autoscaler's request to delete a machine. `drained` says that it named a real Node.
    pub fn request_delete(&mut self, key: Key, caller: Caller, drained: bool, cx: &mut Context) {
        let request = Box::new(DeleteRequest {
            caller,
            at: cx.now,
            drained,
            needs_taint: false,
            is_detaching: false,
        });

        self.update(key, |entry| {
            // A caller that has not drained the Node cannot vouch for another caller's drain, so
            // the earlier request stays.
            let was_drained = entry
                .delete_request()
                .is_some_and(|earlier| earlier.drained);
            if was_drained && !drained {
                return;
            }

            match entry.record_mut().map(|record| &mut record.state) {
                Some(MachineState::Deleting(earlier)) => *earlier = request,
                Some(MachineState::Broken(earlier)) => *earlier = Some(request),
                Some(MachineState::Vanishing { released } | MachineState::Gone { released }) => {
                    *released = true;
                }
                _ => {
                    entry.enter(MachineState::Deleting(request), cx.now);
                    cx.emit(entry.subject(), EventKind::Deleting);
                }
            }
        });
    }

    /// Returns a machine to its group after a delete that will not happen.
    pub fn undelete(&mut self, key: Key, error: CloudError, cx: &mut Context) {
        self.update(key, |entry| {
            let Some(record) = entry.record_mut() else {
                return;
            };

            if !error.class.is_transient() {
                record.machine.undeletable = Some(error.message.as_str().into());
            }
            // An attempt with an unknown outcome may have deleted the machine after all.
            record.needs_read |= error.class == Class::Unknown;
            record.stamp = cx.next_stamp();

            let state = match record.machine.phase {
                Phase::Running => MachineState::Running,
                _ => MachineState::Stopped,
            };
            entry.enter(state, cx.now);
        });

        self.emit_for(key, EventKind::DeleteFailed(error), cx);
        self.has_grown = true;
    }

    /// Records that a machine is gone. `event` says whether davit deleted it or it has vanished.
    pub fn mark_gone(&mut self, key: Key, event: EventKind, cx: &mut Context) {
        self.update(key, |entry| {
            entry.enter(MachineState::Gone { released: false }, cx.now);
        });
        self.update_record(key, |record| {
            record.stamp = cx.next_stamp();
            record.absence = None;
            record.settle();
        });

        self.emit_for(key, event, cx);
    }

    /// Removes the entries of the machines that have been gone for a while and have no Node.
    pub fn forget_gone_machines(&mut self, current: Loop, now: Instant) {
        let expired = self.unsettled().keys_where(|entry| {
            entry.stage() == Stage::Gone
                && entry.since + REMEMBER_GONE <= now
                && entry.node_in(current).is_none()
        });

        for key in expired {
            self.remove(key);
        }
    }
}
