//! How the autoscaler learns that an order has failed.
//!
//! A failed placeholder makes it back off from the member and try another. From 1.36 it then also
//! stops counting on the member's other machines, and orders those again elsewhere. While any are on
//! their way, a failed order is therefore withdrawn, and the member reports no room.

use tokio::time::Instant;

use super::entry::{Cause, Entry, State};
use super::{Fleet, Happening, Key};
use crate::model::{CloudError, Text};

impl Fleet {
    /// Ends an order or a broken machine. With `tried` false, the cloud was not asked for it.
    pub(super) fn fail(&mut self, key: Key, error: &CloudError, tried: bool, now: Instant) {
        self.fail_all(&[key], error, tried, now);
    }

    /// The same for several of one member.
    pub(super) fn fail_all(&mut self, keys: &[Key], error: &CloudError, tried: bool, now: Instant) {
        let mut subjects = Vec::new();
        for &key in keys {
            let Some(entry) = self.store.get(key) else {
                continue;
            };
            subjects.push(entry.subject());
            if entry.machine.is_some() {
                let broken = State::Deleting(Cause::Broken);
                self.store.update(key, |entry| entry.enter(broken, now));
            } else {
                self.abandon(key, now);
            }
        }
        let Some(id) = subjects.first().map(|subject| subject.member.clone()) else {
            return;
        };
        let withholds = self.awaits_machines(&id, now);
        if let Some(member) = self.members.get_mut(&id) {
            member.withholds_failures = withholds;
        }
        for subject in subjects {
            if !withholds {
                let state = State::Failed(Box::new(error.clone()));
                let placeholder = Entry::new(subject.clone(), state, self.duty.current_loop, now);
                self.store.insert(placeholder);
            }
            let error = error.clone();
            self.tell(subject, Happening::Failed { error, tried });
        }
    }

    pub(super) fn awaits_machines(&self, member: &Text, now: Instant) -> bool {
        let mut entries = self.store.of_member(member);
        entries.any(|(_, entry)| self.is_on_its_way(entry, now))
    }

    /// Whether it is a machine that was ordered here and may yet get a Node.
    pub(super) fn is_on_its_way(&self, entry: &Entry, now: Instant) -> bool {
        let Some(ordered) = entry.ordered.filter(|_| entry.node.is_none()) else {
            return false;
        };
        let group = self.groups.get(&entry.group);
        matches!(entry.state, State::Creating | State::Running)
            && group.is_some_and(|group| now < ordered + group.spec.provision_time())
    }
}
