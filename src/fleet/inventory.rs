//! Brings the entries in line with what listings and reads show of the machines.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::absence::Absence;
use super::chores::{LIST_EVERY, of_cloud};
use super::entry::{Cause, Entry, State};
use super::store::keys_where;
use super::{Fleet, Happening, Key, Subject};
use crate::backend::{Listing, Result};
use crate::model::{Machine, Text};

/// No listing lags this far behind a delete.
const LONGEST_LAG: Duration = Duration::from_secs(2 * 60);

impl Fleet {
    pub(super) fn record_listing(
        &mut self,
        name: &Text,
        stamp: u64,
        result: Result<Listing>,
        now: Instant,
    ) {
        let Some(listing) = self.end_chore(name, |cloud| &mut cloud.listing, stamp, result, now)
        else {
            return;
        };
        self.prove_credentials(name, &listing);
        let listed_nothing = listing.machines.is_empty();
        let mut accounted = BTreeSet::new();
        for machine in listing.machines {
            accounted.extend(self.observe(name, machine, stamp, now));
        }
        for machine in listing.disowned {
            accounted.extend(self.observe_disowned(name, machine, stamp, now));
        }
        for row in &listing.unreadable {
            accounted.extend(self.entry_with_id(name, &row.id));
        }
        self.judge_unlisted(name, &accounted, stamp, now);
        self.may_exceed_maximum = true;

        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };
        // A pool that has stopped changing may have left or entered a state that blocks orders.
        if cloud.busy && !listing.busy {
            cloud.lookup.request(now);
        }
        cloud.began_empty |= listed_nothing && cloud.listed_at.is_none();
        (cloud.listed_at, cloud.listed_with) = (Some(stamp), cloud.info.credentials);
        (cloud.listed_nothing, cloud.busy) = (listed_nothing, listing.busy);
        cloud.listing.succeed(now + LIST_EVERY);
        cloud.tidy.request(now);
        cloud.confirm(now);
        let rows: BTreeSet<String> = listing.unreadable.iter().map(ToString::to_string).collect();
        let known = std::mem::replace(&mut cloud.unreadable, rows.clone());
        for row in rows.difference(&known) {
            self.tell(of_cloud(name), Happening::Notice(row.clone()));
        }
        self.review_project(name);
    }

    /// One machine that new credentials show proves that they are for the project of the old ones.
    fn prove_credentials(&mut self, cloud: &Text, listing: &Listing) {
        let Some(present) = self.clouds.get(cloud).map(|it| it.info.credentials) else {
            return;
        };
        let known = listing.machines.iter().filter_map(|machine| {
            let entry = self.store.get(self.entry_with_id(cloud, &machine.id)?)?;
            Some(entry.seen_with).filter(|it| *it != present)
        });
        let proven: BTreeSet<u32> = known.collect();
        for key in keys_where(self.store.iter(), |entry| {
            entry.cloud == *cloud && proven.contains(&entry.seen_with)
        }) {
            self.store.update(key, |entry| entry.seen_with = present);
        }
    }

    pub(super) fn review_project(&mut self, name: &Text) {
        let is_another = self.seems_another_project(name);
        if let Some(cloud) = self.clouds.get_mut(name) {
            cloud.is_another_project = is_another;
        }
    }

    fn entry_with_id(&self, cloud: &Text, id: &str) -> Option<Key> {
        let mut entries = self.store.with_id(id);
        let found = entries.find(|(_, entry)| entry.cloud == *cloud);
        found.map(|(key, _)| key)
    }

    /// Takes in a machine from a read that began at `stamp`. Returns its entry, unless the machine
    /// is left to another cloud of the same project.
    pub(super) fn observe(
        &mut self,
        cloud: &Text,
        machine: Machine,
        stamp: u64,
        now: Instant,
    ) -> Option<Key> {
        let key = match self.entry_with_id(cloud, &machine.id) {
            Some(key) => key,
            None => self.entry_for(cloud, &machine, now)?,
        };
        let entry = self.store.get(key)?;
        let is_back = entry.missed && entry.since + LONGEST_LAG <= now;
        if entry.stamp > stamp {
            return Some(key);
        }
        if entry.state == State::Gone && !is_back {
            // Listings can lag, so one alone does not bring back a machine that is known to be gone.
            self.store.update(key, |entry| {
                (entry.suspect, entry.missed) = (true, true);
            });
        } else {
            self.refresh_entry(key, machine, stamp, now);
        }
        Some(key)
    }

    /// Finds or makes the entry for a machine that is new to this cloud.
    fn entry_for(&mut self, cloud: &Text, machine: &Machine, now: Instant) -> Option<Key> {
        let credentials = self.clouds.get(cloud)?.info.credentials;
        let group = self.groups.get(&machine.group);
        let is_home = group.is_some_and(|group| group.spec.cloud == *cloud);
        // Two clouds of the config may be one project, and each then lists the other's machines.
        let is_same = |it: &Machine| (&it.name, it.created) == (&machine.name, machine.created);
        let twins = self.store.with_id(&machine.id);
        let twin = keys_where(twins, |entry| entry.machine.as_ref().is_some_and(is_same)).pop();
        match twin {
            Some(_) if !is_home => return None,
            Some(twin) => self.store.update(twin, |entry| {
                (entry.cloud, entry.seen_with) = (cloud.clone(), credentials);
            }),
            None => None,
        };
        if let Some(twin) = twin {
            self.rehome(twin);
            return Some(twin);
        }
        if let Some(order) = self.order_behind(cloud, machine) {
            return Some(order);
        }
        let is_ordered = |(_, entry): (Key, &Entry)| entry.machine.is_none();
        if !is_home && self.store.with_name(&machine.name).any(is_ordered) {
            return None;
        }
        let subject = Subject {
            group: machine.group.clone(),
            ..of_cloud(cloud)
        };
        let state = State::of(machine.phase);
        Some(self.store.insert(Entry {
            seen_with: credentials,
            ..Entry::new(subject, state, self.duty.current_loop, now)
        }))
    }

    /// A disowned machine that is new to this process joins its group only if it has a Node.
    fn observe_disowned(
        &mut self,
        cloud: &Text,
        machine: Machine,
        stamp: u64,
        now: Instant,
    ) -> Option<Key> {
        let reason = machine.undeletable.clone().unwrap_or_default();
        let key = match self.entry_with_id(cloud, &machine.id) {
            Some(key) => key,
            None => self.entry_for(cloud, &machine, now)?,
        };
        let is_newer = self.store.update(key, |entry| {
            if entry.machine.is_none() {
                entry.enter(State::Running, now);
                (entry.name, entry.machine) = (machine.name.clone(), Some(machine));
            }
            entry.stamp < stamp && entry.state != State::Gone
        });
        if is_newer == Some(true) {
            self.note_absence(key, Absence::Disowned(reason), now);
        }
        Some(key)
    }

    /// The order that a machine fulfils. A pool names its machines itself, so any order will do.
    fn order_behind(&self, cloud: &Text, machine: &Machine) -> Option<Key> {
        let waits = |entry: &Entry| {
            (&entry.cloud, &entry.group) == (cloud, &machine.group)
                && matches!(entry.state, State::Ordered | State::Withdrawn)
        };
        let orders = match self.groups.get(&machine.group) {
            Some(group) if group.spec.pool => keys_where(self.store.unsettled(), waits),
            _ => keys_where(self.store.with_name(&machine.name), waits),
        };
        orders.first().copied()
    }

    /// Brings an entry in line with a read of its machine.
    pub(super) fn refresh_entry(
        &mut self,
        key: Key,
        mut machine: Machine,
        stamp: u64,
        now: Instant,
    ) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let state = match (&entry.state, State::of(machine.phase)) {
            (ours @ State::Deleting(Cause::Asked | Cause::Broken), _) => ours.clone(),
            // Once it has run, being started again is no creation to finish.
            (had_run @ (State::Running | State::Stopped), State::Creating) => had_run.clone(),
            // Every step of a creation is followed to its end, whatever a listing shows meanwhile.
            (State::Creating, State::Running | State::Stopped) if entry.calls.finish => {
                State::Creating
            }
            (_, state) => state,
        };
        let old = entry.machine.as_ref();
        let (is_new, was_absent) = (old.is_none(), entry.absence.is_some());
        let has_moved = old.is_some_and(|old| {
            (&old.group, &old.machine_type, &old.location)
                != (&machine.group, &machine.machine_type, &machine.location)
        });
        if let Some(old) = old.filter(|old| old.name == machine.name) {
            // Keeps the allocations that the indexes and the sighting share.
            (machine.id, machine.name) = (old.id.clone(), old.name.clone());
        }
        let mut news = Vec::new();
        if let Some(ordered) = entry.ordered {
            news.extend(is_new.then(|| Happening::Accepted {
                id: machine.id.clone(),
            }));
            let starts = state == State::Running && (is_new || entry.state == State::Creating);
            news.extend(starts.then(|| Happening::Running {
                after: now - ordered,
            }));
        }
        if let Some(cloud) = self.clouds.get_mut(&entry.cloud).filter(|_| has_moved) {
            cloud.moved.insert(key);
        }
        let in_pool = self
            .groups
            .get(&machine.group)
            .is_some_and(|group| group.spec.pool);
        self.store.update(key, |entry| {
            // Its part in the pool's change is done, even if the change goes on.
            entry.calls.write &= !(is_new && in_pool);
            entry.enter(state, now);
            (entry.name, entry.doubt, entry.suspect) = (machine.name.clone(), None, false);
            (entry.missed, entry.absence) = (false, None);
            (entry.machine, entry.stamp) = (Some(machine), stamp);
        });
        if is_new || was_absent {
            self.rehome(key);
        }
        if is_new {
            self.open_gate(key, now);
        }
        news.into_iter()
            .for_each(|happening| self.tell_of(key, happening));
    }
}
