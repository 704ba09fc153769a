//! Takes in listings and look-ups, and the machines that any call has shown.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::backend::{Listing, Offers, Result, Stock};
use crate::fleet::context::Stamp;
use crate::fleet::machines::{Absence, Match};
use crate::fleet::sync::{Task, TaskResult};
use crate::fleet::{Entry, Fleet, Key, Stage};
use crate::model::{CloudName, Machine, MemberId};

/// How long the rest of a batch waits for its canary to be attached to a network.
const LONGEST_ATTACH_WAIT: Duration = Duration::from_secs(90);

/// The entry of a machine that a cloud has shown.
struct Found {
    key: Key,
    /// The entry has only just been added.
    is_new: bool,
}

impl Fleet {
    fn end_task<T>(&mut self, cloud: &CloudName, task: Task, call: TaskResult<T>) -> Option<T> {
        let is_active = self.view().is_active();
        let was_failing = self.clouds.is_failing(cloud);

        let answer = self
            .clouds
            .end_task(cloud, task, call, is_active, &mut self.cx)?;

        if was_failing {
            self.groups.lift_denials(cloud);
        }
        Some(answer)
    }

    pub(super) fn record_probe(&mut self, cloud: &CloudName, call: TaskResult<bool>) {
        if let Some(has_changed) = self.end_task(cloud, Task::Probe, call) {
            self.clouds.note_probe(cloud, has_changed, self.cx.now);
        }
    }

    pub(super) fn record_offers(&mut self, cloud: &CloudName, call: TaskResult<Offers>) {
        let Some(mut offers) = self.end_task(cloud, Task::Lookup, call) else {
            return;
        };

        let gives_hints = offers
            .members
            .values()
            .any(|offer| offer.available.is_some());
        let has_choice = self.groups.members().nth(1).is_some() || !offers.selections.is_empty();
        self.clouds
            .watch_stock(cloud, gives_hints && has_choice, self.cx.now);

        let mut has_problems = offers.members.values().any(|offer| offer.problem.is_some());
        self.groups.limit_members(&mut offers.selections);
        for (group, selection) in offers.selections {
            has_problems |= !selection.problems().is_empty();

            let has_machines = |id: &MemberId| self.machines.counts(id).live > 0;
            let has_lost_member =
                self.groups
                    .apply_selection(&group, selection, has_machines, &mut self.cx);
            has_problems |= has_lost_member;
        }

        let has_looked_before = self.clouds.note_lookup(cloud, has_problems, self.cx.now);
        for (id, offer) in offers.members {
            // After a transient failure the backend goes on with the ids that it has, so the member
            // keeps its offer too.
            let problem = offer.problem.as_ref();
            let has_failed = problem.is_some_and(|problem| problem.class.is_transient());
            let member = self.groups.member(&id);
            let has_offer = member.is_some_and(|member| member.offer.is_some());
            if has_failed && has_looked_before && has_offer {
                continue;
            }

            self.groups.apply_offer(&id, offer, &mut self.cx);
        }

        self.review_prices();
    }

    pub(super) fn record_stock(&mut self, cloud: &CloudName, result: Result<Stock>) {
        let stock = result.unwrap_or_default();
        self.clouds
            .end_stock_reading(cloud, stock.has_other_types, self.cx.now);
        self.groups.apply_stock(cloud, &stock);
        self.review_prices();
    }

    pub(super) fn record_listing(&mut self, cloud: &CloudName, call: TaskResult<Listing>) {
        let stamp = call.began;
        let Some(mut listing) = self.end_task(cloud, Task::Listing, call) else {
            return;
        };
        let is_empty = listing.machines.is_empty();

        let credentials = self.clouds.credentials(cloud).unwrap_or_default();
        self.machines
            .prove_credentials(cloud, &listing.machines, credentials);

        let mut shown = BTreeSet::new();
        for machine in std::mem::take(&mut listing.machines) {
            shown.extend(self.observe(cloud, machine, stamp));
        }
        for machine in std::mem::take(&mut listing.disowned) {
            shown.extend(self.observe_disowned(cloud, machine, stamp));
        }
        for row in &listing.unreadable {
            shown.extend(self.machines.find(cloud, &row.id));
        }

        self.machines
            .handle_unlisted(cloud, credentials, &shown, stamp, &mut self.cx);
        self.clouds
            .note_listing(cloud, &listing, is_empty, stamp, &mut self.cx);

        self.clouds.review_projects(&self.machines);
        self.review_prices();
    }

    /// Takes in a machine from a read that began at `stamp`. Returns its entry, unless the machine
    /// is left to another cloud of the same project.
    pub(super) fn observe(
        &mut self,
        cloud: &CloudName,
        mut machine: Machine,
        stamp: Stamp,
    ) -> Option<Key> {
        // The call may have begun under a config from before the group was renamed.
        machine.group = self.groups.current_name(&machine.group);

        let Found { key, is_new } = self.find_or_add(cloud, &machine, stamp)?;
        if is_new {
            self.assign_member(key);
        } else if self.machines.accept_listing(key, stamp, self.cx.now) {
            self.apply_read(key, machine, stamp);
        }
        Some(key)
    }

    /// Takes in a machine that davit no longer owns. If it is new to this process, it gets no member
    /// here, and joins its group only when its Node is seen.
    fn observe_disowned(
        &mut self,
        cloud: &CloudName,
        machine: Machine,
        stamp: Stamp,
    ) -> Option<Key> {
        let absence = Absence::Disowned(machine.undeletable.clone().unwrap_or_default());

        let Found { key, is_new } = self.find_or_add(cloud, &machine, Stamp::default())?;
        if is_new {
            self.machines.mark_running(key, self.cx.now);
        }
        self.machines.fill_order(key, machine, self.cx.now);

        let applies = |entry: &Entry| entry.predates(stamp) && entry.stage() != Stage::Gone;
        if self.machines.get(key).is_some_and(applies) {
            self.machines.note_absence(key, absence, &mut self.cx);
        }
        Some(key)
    }

    fn find_or_add(&mut self, cloud: &CloudName, machine: &Machine, stamp: Stamp) -> Option<Found> {
        let group = self.groups.get(&machine.group).map(|group| &*group.spec);

        let found = match self.machines.match_machine(cloud, machine, group)? {
            Match::Entry(key) => return Some(Found { key, is_new: false }),
            Match::InOtherCloud(key) => {
                self.machines.set_cloud(key, cloud);
                self.assign_member(key);
                Found { key, is_new: false }
            }
            Match::New => {
                let current = self.nodes.current();
                let key = self
                    .machines
                    .add(cloud, machine.clone(), stamp, current, self.cx.now);
                Found { key, is_new: true }
            }
        };

        let credentials = self.clouds.credentials(cloud)?;
        self.machines.set_credentials(found.key, credentials);
        Some(found)
    }

    pub(super) fn apply_read(&mut self, key: Key, mut machine: Machine, stamp: Stamp) {
        // Only a call that began under the old credentials can show a machine that the new ones
        // hide, so such a read says nothing about the present.
        if let Some(entry) = self.machines.get(key)
            && entry.absence() == Some(&Absence::OtherCredentials)
            && !self.clouds.has_credentials_for(entry)
        {
            return;
        }

        machine.group = self.groups.current_name(&machine.group);
        let in_pool = self.groups.is_pool(&machine.group);
        let effect = self
            .machines
            .apply_read(key, machine, in_pool, stamp, self.cx.now);

        if effect.is_accepted || effect.was_absent {
            self.assign_member(key);
        }
        if effect.is_accepted
            && let Some(wait) = self.late_refusal_wait(key)
        {
            self.clear_canary(key, self.cx.now + wait);
        }
        for kind in effect.events {
            self.machines.emit_for(key, kind, &mut self.cx);
        }
    }

    /// For how long the cloud may still refuse an order that it has just accepted. If the order is a
    /// canary, the rest of its batch waits that long.
    fn late_refusal_wait(&self, key: Key) -> Option<Duration> {
        let entry = self.machines.get(key)?;
        let member = self.view().member_of(entry)?;
        let cloud = self.clouds.get(&entry.cloud)?;

        if entry.stage() == Stage::Creating && member.attaches_later() {
            return Some(LONGEST_ATTACH_WAIT);
        }
        Some(cloud.info.dialect.late_refusal)
    }

    pub(super) fn clear_canary(&mut self, key: Key, at: Instant) {
        if let Some(entry) = self.machines.get(key)
            && let Some(member) = &entry.member
        {
            self.groups.clear_canary(member, key, at);
        }
    }
}
