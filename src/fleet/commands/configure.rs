//! Takes in a config, and the settings that come from the cluster and the autoscaler.

use std::collections::BTreeMap;

use crate::fleet::machines::Entries;
use crate::fleet::{Caller, Entry, Fleet, Key, Layout, ObservedCapacity, Stage};
use crate::model::{MemberId, Options};

impl Fleet {
    /// Takes a new config, with new backends. This changes ids, so while an autoscaler is calling it
    /// belongs inside a Refresh.
    pub fn configure(&mut self, layout: Layout) {
        self.clouds.configure(&layout, &self.groups, &mut self.cx);
        let new_ids = self.groups.configure(layout, &self.clouds);

        for key in self.machines.iter().keys_where(|_| true) {
            self.reconfigure_entry(key, &new_ids);
        }

        self.groups
            .raise_minimums(self.cluster.controls(), self.cx.calendar);
        self.trim_to_maximum();
        self.publish_members();
    }

    /// Moves an entry to its cloud, group and member under the new config.
    fn reconfigure_entry(&mut self, key: Key, new_ids: &BTreeMap<MemberId, MemberId>) {
        self.machines.rename_cloud(key, &self.clouds);
        self.machines.rename_group(key, &self.groups);
        let Some(entry) = self.machines.get(key) else {
            return;
        };

        if self.clouds.get(&entry.cloud).is_none() {
            self.machines.remove(key);
            return;
        }

        if entry.machine().is_some() {
            // An absent machine that has given up its place does not get it back.
            let has_left_group = entry.absence().is_some() && entry.member.is_none();
            if !has_left_group {
                self.assign_member(key);
            }
            return;
        }

        if let Some(member) = entry.member.as_ref().and_then(|id| new_ids.get(id)) {
            self.machines.set_member(key, Some(member.clone()));
            return;
        }

        // The order's member is gone. If its create may still succeed, it has to keep counting
        // toward the group's maximum, and any member will do for that.
        let group = self.groups.get(&entry.group);
        let any_member = group.and_then(|group| group.members.first()).cloned();
        self.machines.withdraw(key, &mut self.cx);
        self.machines.set_member(key, any_member);
    }

    pub fn set_kubernetes_version(&mut self, version: Option<String>) {
        self.clouds.set_kubernetes_version(version, self.cx.now);
    }

    pub fn apply_observed_capacity(&mut self, observed: &ObservedCapacity) {
        self.groups.apply_observed_capacity(observed);
    }

    /// Takes the autoscaler's flags from the leader, which sends them when it asks for a group's own.
    pub fn note_default_options(&mut self, caller: Caller, options: Options) {
        if self.leadership.is_leader(caller) {
            self.groups.set_default_options(options);
        }
    }

    /// Updates the spend and the ranking, which follow from prices, stock and the current machines.
    pub(super) fn review_prices(&mut self) {
        self.clouds.count_leftovers(&self.machines);
        self.groups.count_surcharges(&self.machines);

        if self.clouds.have_all_answered() {
            let groups = self.groups.in_configured_order();
            let bills: Vec<f64> = groups.map(|group| self.view().spend_of(group)).collect();
            self.groups.rank(&bills, &mut self.cx);
        }
    }

    /// Puts an entry into the member for its machine's type and location.
    pub(super) fn assign_member(&mut self, key: Key) {
        if let Some(entry) = self.machines.get(key)
            && let Some(machine) = entry.machine()
        {
            let member = self.groups.assign(&entry.cloud, machine);
            self.machines.set_member(key, member);
        }
    }

    pub(super) fn publish_members(&mut self) {
        let is_empty = |id: &MemberId| self.machines.of_member(id).next().is_none();
        self.groups.publish_members(is_empty);
    }

    /// Cancels the newest orders of any group that is above its maximum.
    pub(in crate::fleet) fn trim_to_maximum(&mut self) {
        let can_be_cancelled =
            |entry: &Entry| entry.stage() == Stage::Ordered && !entry.is_successor_order();

        for group in self.groups.iter() {
            let view = self.view();
            let above_maximum = view.live_in(group).saturating_sub(group.spec.max_size);
            if above_maximum == 0 {
                continue;
            }

            // A successor may take the group above its maximum until the old machine is gone.
            let excess = above_maximum.saturating_sub(view.successors_in(group));
            if excess == 0 {
                continue;
            }

            let orders = view.entries_in(group).keys_where(can_be_cancelled);
            for key in orders.into_iter().rev().take(excess as usize) {
                self.machines.withdraw(key, &mut self.cx);
            }
        }
    }
}
