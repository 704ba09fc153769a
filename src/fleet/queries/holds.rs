//! Which machines are kept from scale-down for now.
//!
//! The autoscaler takes a Node's minimum from the answer about that Node, so a hold is a very high
//! minimum there. A hold for its age needs no right and no memory.

use std::time::Duration;

use jiff::Timestamp;

use super::{GroupView, View};
use crate::fleet::{Entry, GroupState, Key, NodeRef, Stage};
use crate::model::Options;

/// More machines than any group can have.
const HELD_MINIMUM: u32 = 1_000_000;
const HOUR: u64 = 3600;
/// Each hold restarts the autoscaler's timer, so a Node that is not ready would never last its longer
/// time. One hour in so many leaves that time too.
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

    /// Whether the cloud may be adding to a pool. It then counts Ready Nodes, so none may be
    /// cordoned and no other may join.
    pub fn is_growing(self, group: &GroupState) -> bool {
        let is_removed = |(_, it): (Key, &Entry)| it.awaits_delete() && it.is_writing();
        group.spec.pool
            && (group.is_resizing || self.clouds.is_busy(&group.spec.cloud))
            && !self.entries_in(group).any(is_removed)
    }

    /// When the machine's hold ends, if it has one.
    pub fn held_until(self, entry: &Entry) -> Option<Timestamp> {
        let (group, machine) = (&self.member_of(entry)?.spec, entry.machine()?);
        if entry.shown_stage() != Stage::Running {
            return None;
        }
        let age = machine.age(self.calendar).as_secs();
        let mut until = group.holds.min_lifetime.as_secs();
        if let Some(margin) = group.holds.paid_hour_margin {
            let (own, flags) = (group.options, self.groups.default_options());
            let unneeded = own.unneeded_time.or(flags.unneeded_time);
            let mut wait = unneeded.unwrap_or(Options::UNNEEDED_TIME);
            let hours = age / HOUR + 1;
            if hours.is_multiple_of(UNREADY_EVERY_HOURS) {
                let unready = own.unready_time.or(flags.unready_time);
                wait = wait.max(unready.unwrap_or(Options::UNREADY_TIME));
            }
            until = until.max((hours * HOUR).saturating_sub(wait.saturating_add(margin).as_secs()));
        }
        let ends = machine.created.checked_add(Duration::from_secs(until));
        ends.ok().filter(|_| age < until)
    }
}
