//! Takes in a config, and what the cluster adds to it.

use crate::fleet::machines::Entries;
use crate::fleet::{Caller, Fleet, Key, Layout, ObservedCapacity, Stage};
use crate::model::Options;

impl Fleet {
    /// Takes a new config, with new backends. It changes ids, so while an autoscaler is calling it
    /// belongs inside a Refresh.
    pub fn configure(&mut self, layout: Layout) {
        (self.clouds).configure(&layout, &self.groups, &mut self.cx);
        let new_ids = self.groups.configure(layout, &self.clouds);
        for key in self.machines.iter().keys_where(|_| true) {
            self.machines.rename_cloud(key, &self.clouds);
            self.machines.rename_group(key, &self.groups);
            let Some(entry) = self.machines.get(key) else {
                continue;
            };
            if self.clouds.get(&entry.cloud).is_none() {
                self.machines.remove(key);
            } else if entry.machine().is_none() {
                let member = entry.member.as_ref().and_then(|id| new_ids.get(id));
                // A create that may still land holds its room, in whichever member.
                let group = self.groups.get(&entry.group);
                let first = group.and_then(|it| it.members.first());
                if member.is_none() {
                    self.machines.withdraw(key, &mut self.cx);
                }
                self.machines.set_member(key, member.or(first).cloned());
            } else if entry.absence().is_none() || entry.member.is_some() {
                // An absent machine that has given up its place does not get it back.
                self.assign_member(key);
            }
        }
        self.groups
            .raise_minimums(self.cluster.controls(), self.cx.calendar);
        self.trim_to_maximum();
        self.publish_members();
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

    /// Brings up to date what follows from prices, stock and the machines that there are.
    pub(super) fn review_prices(&mut self) {
        self.clouds.count_leftovers(&self.machines);
        self.groups.count_surcharges(&self.machines);
        if self.clouds.have_been_asked() {
            let groups = self.groups.in_configured_order();
            let bills = Vec::from_iter(groups.map(|it| self.view().spend_of(it)));
            self.groups.rank(&bills, &mut self.cx);
        }
    }

    /// Puts an entry into the member that its machine is of.
    pub(super) fn assign_member(&mut self, key: Key) {
        if let Some(entry) = self.machines.get(key)
            && let Some(machine) = entry.machine()
        {
            let member = self.groups.assign(&entry.cloud, machine);
            self.machines.set_member(key, member);
        }
    }

    pub(super) fn publish_members(&mut self) {
        (self.groups).publish_members(|id| self.machines.of_member(id).next().is_none());
    }

    /// Cancels the newest orders of any group that is above its maximum.
    pub(in crate::fleet) fn trim_to_maximum(&mut self) {
        for group in self.groups.iter() {
            let mut excess = (self.view().live_in(group)).saturating_sub(group.spec.max_size);
            if excess > 0 {
                excess = excess.saturating_sub(self.view().successors_in(group));
            }
            if excess == 0 {
                continue;
            }
            let entries = self.view().entries_in(group);
            let orders =
                entries.keys_where(|it| it.stage() == Stage::Ordered && !it.is_successor_order());
            for key in orders.into_iter().rev().take(excess as usize) {
                self.machines.withdraw(key, &mut self.cx);
            }
        }
    }
}
