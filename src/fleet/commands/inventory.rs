//! Takes in listings and look-ups, and the machines that any call has shown.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::backend::{Listing, Offers, Result, Stock};
use crate::fleet::context::Stamp;
use crate::fleet::machines::{Absence, Location};
use crate::fleet::sync::{Ended, Task};
use crate::fleet::{Entry, Fleet, Key, Stage};
use crate::model::{CloudName, Machine, MemberId};

/// How long the rest of an order waits for its canary to be attached to a network.
const ATTACH_PATIENCE: Duration = Duration::from_secs(90);

impl Fleet {
    pub(super) fn end_task<T>(
        &mut self,
        cloud: &CloudName,
        task: Task,
        call: Ended<T>,
    ) -> Option<T> {
        let active = self.view().is_active();
        let was_down = (self.clouds.get(cloud)).is_some_and(|it| it.view.error.is_some());
        let result = self
            .clouds
            .end_task(cloud, task, call, active, &mut self.cx);
        if was_down && result.is_some() {
            self.groups.lift_denials(cloud);
        }
        result
    }

    pub(super) fn record_offers(&mut self, cloud: &CloudName, call: Ended<Offers>) {
        let Some(mut offers) = self.end_task(cloud, Task::Lookup, call) else {
            return;
        };
        let mut has_problems = offers.members.values().any(|it| it.problem.is_some());
        let gives_hints = offers.members.values().any(|it| it.available.is_some());
        let has_choice = self.groups.members().nth(1).is_some() || !offers.selections.is_empty();
        (self.clouds).watch_stock(cloud, gives_hints && has_choice, self.cx.now);
        self.groups.limit_members(&mut offers.selections);
        for (group, selection) in offers.selections {
            has_problems |= !selection.problems().is_empty();
            let has_machines = |id: &MemberId| self.machines.counts(id).live > 0;
            has_problems |=
                (self.groups).take_selection(&group, selection, has_machines, &mut self.cx);
        }
        let has_looked_before = self.clouds.note_lookup(cloud, has_problems, self.cx.now);
        for (id, offer) in offers.members {
            // The backend goes on with the ids that it has, if a look-up merely failed.
            let has_failed = (offer.problem.as_ref()).is_some_and(|it| it.class.is_transient());
            let is_known = self.groups.member(&id).is_some_and(|it| it.offer.is_some());
            if !(has_failed && has_looked_before && is_known) {
                self.groups.take_offer(&id, offer, &mut self.cx);
            }
        }
        self.review_prices();
    }

    pub(super) fn record_stock(&mut self, cloud: &CloudName, result: Result<Stock>) {
        let stock = result.unwrap_or_default();
        (self.clouds).end_stock_reading(cloud, stock.has_other_types, self.cx.now);
        self.groups.take_stock(cloud, &stock);
        self.review_prices();
    }

    pub(super) fn record_listing(&mut self, cloud: &CloudName, call: Ended<Listing>) {
        let stamp = call.0;
        let Some(mut listing) = self.end_task(cloud, Task::Listing, call) else {
            return;
        };
        let credentials = self.clouds.credentials(cloud).unwrap_or_default();
        (self.machines).prove_credentials(cloud, &listing.machines, credentials);
        let (is_empty, mut shown) = (listing.machines.is_empty(), BTreeSet::new());
        for machine in std::mem::take(&mut listing.machines) {
            shown.extend(self.observe(cloud, machine, stamp));
        }
        for machine in std::mem::take(&mut listing.disowned) {
            shown.extend(self.observe_disowned(cloud, machine, stamp));
        }
        for row in &listing.unreadable {
            shown.extend(self.machines.find(cloud, &row.id));
        }
        let cx = &mut self.cx;
        (self.machines).judge_unlisted((cloud, credentials), &shown, stamp, cx);
        (self.clouds).note_listing(cloud, &listing, is_empty, stamp, cx);
        self.review_projects();
        self.review_prices();
    }

    pub(super) fn review_projects(&mut self) {
        (self.clouds).review_projects(|cloud| self.machines.has_hidden_by_credentials(cloud));
    }

    /// Takes in a machine from a read that began at `stamp`. Returns its entry, unless the machine
    /// is left to another cloud of the same project.
    pub(super) fn observe(
        &mut self,
        cloud: &CloudName,
        mut machine: Machine,
        stamp: Stamp,
    ) -> Option<Key> {
        // The call may have begun under a config from before the group's renaming.
        machine.group = self.groups.present_name(&machine.group);
        let (key, is_new) = self.entry_for(cloud, &machine, stamp)?;
        if is_new {
            self.assign_member(key);
        } else if self.machines.weigh_listing(key, stamp, self.cx.now) {
            self.apply_read(key, machine, stamp);
        }
        Some(key)
    }

    /// A disowned machine that is new to this process joins its group only if it has a Node.
    fn observe_disowned(
        &mut self,
        cloud: &CloudName,
        machine: Machine,
        stamp: Stamp,
    ) -> Option<Key> {
        let absence = Absence::Disowned(machine.undeletable.clone().unwrap_or_default());
        let (key, is_new) = self.entry_for(cloud, &machine, Stamp::default())?;
        if is_new {
            self.machines.mark_running(key, self.cx.now);
        }
        self.machines.fill_order(key, machine, self.cx.now);
        let is_news = |entry: &Entry| entry.predates(stamp) && entry.stage() != Stage::Gone;
        if self.machines.get(key).is_some_and(is_news) {
            (self.machines).note_absence(key, absence, &mut self.cx);
        }
        Some(key)
    }

    /// Finds or makes a machine's entry, and says whether it has made it.
    fn entry_for(
        &mut self,
        cloud: &CloudName,
        machine: &Machine,
        stamp: Stamp,
    ) -> Option<(Key, bool)> {
        let group = self.groups.get(&machine.group).map(|it| &*it.spec);
        let (key, is_new) = match self.machines.locate(cloud, machine, group)? {
            Location::Entry(key) => return Some((key, false)),
            Location::Twin(key) => {
                self.machines.set_cloud(key, cloud);
                self.assign_member(key);
                (key, false)
            }
            Location::New => {
                let (current, now) = (self.nodes.current(), self.cx.now);
                let key = (self.machines).add(cloud, machine.clone(), stamp, current, now);
                (key, true)
            }
        };
        (self.machines).set_credentials(key, self.clouds.credentials(cloud)?);
        Some((key, is_new))
    }

    pub(super) fn apply_read(&mut self, key: Key, mut machine: Machine, stamp: Stamp) {
        // Only a call that began under the old credentials can show a machine that the new ones hide.
        if let Some(entry) = self.machines.get(key)
            && entry.absence() == Some(&Absence::OtherCredentials)
            && !self.clouds.has_credentials_for(entry)
        {
            return;
        }
        machine.group = self.groups.present_name(&machine.group);
        let in_pool = self.groups.is_pool(&machine.group);
        let change = (self.machines).apply_read(key, machine, in_pool, stamp, self.cx.now);
        if change.is_accepted || change.was_absent {
            self.assign_member(key);
        }
        // If it is a canary, the rest may follow once a late refusal has had its time.
        if change.is_accepted
            && let Some(entry) = self.machines.get(key)
            && let Some(member) = self.view().member_of(entry)
            && let Some(cloud) = self.clouds.get(&entry.cloud)
        {
            let attaches = entry.stage() == Stage::Creating && member.attaches_later();
            let wait = if attaches {
                ATTACH_PATIENCE
            } else {
                cloud.info.dialect.late_refusal
            };
            self.clear_canary(key, self.cx.now + wait);
        }
        for kind in change.events {
            self.machines.tell_of(key, kind, &mut self.cx);
        }
    }

    pub(super) fn clear_canary(&mut self, key: Key, at: Instant) {
        if let Some(member) = self.machines.get(key).and_then(|it| it.member.as_ref()) {
            self.groups.clear_canary(member, key, at);
        }
    }
}
