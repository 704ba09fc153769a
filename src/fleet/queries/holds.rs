//! Decides which machines are kept from scale-down for now.
//!
//! The autoscaler takes a Node's minimum from the answer about that Node, so a hold is a very high
//! minimum in that answer. A hold that depends on a machine's age therefore needs no RBAC
//! permissions and no stored state.

use std::time::Duration;

use jiff::Timestamp;

use super::{GroupView, View};
use crate::fleet::{Entry, GroupState, Key, NodeRef, Stage};
use crate::model::{Group, Options};

/// More machines than any group can have.
const HELD_MINIMUM: u32 = 1_000_000;
const HOUR: u64 = 3600;
/// Each hold restarts the autoscaler's timer, and a NotReady Node needs a longer time on that timer
/// than an unneeded one. Once in this many hours, the hold ends early enough for that too.
const UNREADY_EVERY_HOURS: u64 = 3;

impl View<'_> {
    /// The answer about one machine's Node, given the bounds of its member.
    pub fn bounds_for(self, key: Key, node: &NodeRef, mut bounds: GroupView) -> GroupView {
        let Some(entry) = self.machines.get(key) else {
            return bounds;
        };
        if entry.is_retiring {
            bounds = self.retiring_bounds(&bounds.id);
        }

        // A pause also keeps a machine that never joined, so that someone can look at it.
        let is_paused = entry.machine().is_some() && self.may_be_paused(&entry.group);
        if node.fake && !is_paused {
            return bounds;
        }

        if is_paused || self.is_held(key, entry) {
            bounds.min_size = HELD_MINIMUM;
        } else if !entry.is_retiring {
            bounds.min_size += self.replacements.surplus_beside(key, &bounds.id);
        }
        bounds.max_size = bounds.max_size.max(bounds.min_size);
        bounds
    }

    fn is_held(self, key: Key, entry: &Entry) -> bool {
        if self.local_volume_of(entry).is_some() {
            return true;
        }
        if entry.is_retiring {
            return false;
        }

        let group = self.groups.get(&entry.group);
        group.is_some_and(|group| self.is_growing(group))
            || self.replacements.holds(key)
            || self.held_until(entry).is_some()
    }

    /// Whether the cloud may be adding machines to a pool. The cloud then counts the cluster's Ready
    /// Nodes, so none may be cordoned and no other machine may join.
    pub fn is_growing(self, group: &GroupState) -> bool {
        let is_removed = |(_, entry): (Key, &Entry)| entry.awaits_delete() && entry.is_writing();
        group.spec.pool
            && (group.is_resizing || self.clouds.is_busy(&group.spec.cloud))
            && !self.entries_in(group).any(is_removed)
    }

    /// When the hold for the machine's minimum lifetime or its paid hour ends, if it has one.
    pub fn held_until(self, entry: &Entry) -> Option<Timestamp> {
        let group = &self.member_of(entry)?.spec;
        let machine = entry.machine()?;
        if entry.shown_stage() != Stage::Running {
            return None;
        }

        let age = machine.age(self.calendar).as_secs();
        let mut release_age = group.holds.min_lifetime.as_secs();
        if let Some(margin) = group.holds.paid_hour_margin {
            release_age = release_age.max(self.paid_hour_release_age(group, age, margin));
        }
        if age >= release_age {
            return None;
        }

        machine
            .created
            .checked_add(Duration::from_secs(release_age))
            .ok()
    }

    /// The age in seconds at which a machine has to be released so that the autoscaler can delete it
    /// `margin` before its current paid hour ends.
    fn paid_hour_release_age(self, group: &Group, age: u64, margin: Duration) -> u64 {
        let flags = self.groups.default_options();
        let paid_hours = age / HOUR + 1;

        let unneeded_time = group.options.unneeded_time.or(flags.unneeded_time);
        let mut wait = unneeded_time.unwrap_or(Options::UNNEEDED_TIME);
        if paid_hours.is_multiple_of(UNREADY_EVERY_HOURS) {
            let unready_time = group.options.unready_time.or(flags.unready_time);
            wait = wait.max(unready_time.unwrap_or(Options::UNREADY_TIME));
        }

        let lead_time = wait.saturating_add(margin).as_secs();
        (paid_hours * HOUR).saturating_sub(lead_time)
    }
}
