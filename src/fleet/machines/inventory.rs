//! Brings the entries in line with the machines that listings and reads show.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Entries, Entry, Key, Life, Machines, Record, Stage, State, Write};
use crate::fleet::context::Stamp;
use crate::fleet::nodes::Loop;
use crate::fleet::{Clouds, Credentials, EventKind, Groups};
use crate::model::{CloudName, Group, Machine, MemberId, Phase};

/// No listing lags this far behind a delete.
const LONGEST_LAG: Duration = Duration::from_secs(2 * 60);

/// Where a machine that a cloud shows belongs.
pub enum Location {
    /// Its own entry, or the order that it fulfils.
    Entry(Key),
    /// The entry under which another cloud of the same project has had it so far.
    Twin(Key),
    New,
}

/// What a read has changed about an entry.
#[derive(Default)]
pub struct Change {
    /// It was an order until now.
    pub is_accepted: bool,
    pub was_absent: bool,
    pub events: Vec<EventKind>,
}

impl Machines {
    pub fn find(&self, cloud: &CloudName, id: &str) -> Option<Key> {
        let found = self.with_id(id).find(|(_, entry)| entry.cloud == *cloud);
        found.map(|(key, _)| key)
    }

    /// `None` if the machine is left to another cloud of the config that is the same project.
    pub fn locate(
        &self,
        cloud: &CloudName,
        machine: &Machine,
        group: Option<&Group>,
    ) -> Option<Location> {
        if let Some(key) = self.find(cloud, &machine.id) {
            return Some(Location::Entry(key));
        }
        let is_home = group.is_some_and(|group| group.cloud == *cloud);
        let is_same = |it: &Machine| (&it.name, it.created) == (&machine.name, machine.created);
        let is_twin = |entry: &Entry| entry.machine().is_some_and(is_same);
        if let Some(twin) = self.with_id(&machine.id).keys_where(is_twin).pop() {
            return is_home.then_some(Location::Twin(twin));
        }
        let waits = |entry: &Entry| {
            (&entry.cloud, &entry.group) == (cloud, &machine.group)
                && matches!(entry.state, State::Ordered(_) | State::Withdrawn(_))
        };
        // A pool names its machines itself, so any of its orders will do.
        let orders = match group {
            Some(group) if group.pool => self.unsettled().keys_where(waits),
            _ => self.with_name(&machine.name).keys_where(waits),
        };
        if let Some(order) = orders.first() {
            return Some(Location::Entry(*order));
        }
        let is_ordered = (self.with_name(&machine.name)).any(|(_, it)| it.machine().is_none());
        (is_home || !is_ordered).then_some(Location::New)
    }

    /// Makes an entry, in no member yet, for a machine that this process did not order.
    pub fn add(
        &mut self,
        cloud: &CloudName,
        machine: Machine,
        stamp: Stamp,
        current: Loop,
        now: Instant,
    ) -> Key {
        let (group, name) = (machine.group.clone(), machine.name.clone());
        let state = State::Made(Record::new(machine, stamp));
        self.insert(Entry::new((cloud, &group, name), state, current, now))
    }

    /// Gives an order its machine, of which nothing is known but that it is there.
    pub fn fill_order(&mut self, key: Key, machine: Machine, now: Instant) {
        self.update(key, |entry| {
            if entry.machine().is_none() {
                entry.name = machine.name.clone();
                let mut record = Record::new(machine, Stamp::default());
                record.life = Life::Running;
                entry.set_state(State::Made(record), now);
            }
        });
    }

    /// Whether to believe a listing that began at `stamp` and shows the entry's machine. Listings
    /// can lag, so one that shows a machine that is known to be gone only causes a read.
    pub fn weigh_listing(&mut self, key: Key, stamp: Stamp, now: Instant) -> bool {
        let Some((entry, record)) = self.get(key).and_then(|it| Some((it, it.record()?))) else {
            return true;
        };
        if record.stamp > stamp {
            return false;
        }
        let is_back = record.contradicted && entry.since + LONGEST_LAG <= now;
        if entry.stage() != Stage::Gone || is_back {
            return true;
        }
        self.update_record(key, |it| (it.needs_read, it.contradicted) = (true, true));
        false
    }

    /// Brings an entry in line with a read of its machine.
    pub fn apply_read(
        &mut self,
        key: Key,
        mut machine: Machine,
        in_pool: bool,
        stamp: Stamp,
        now: Instant,
    ) -> Change {
        if let Some(old) = self.get(key).and_then(Entry::machine) {
            if old.name == machine.name {
                // This keeps the allocations that the indexes and the sighting share.
                (machine.id, machine.name) = (old.id.clone(), old.name.clone());
            }
            if (&old.group, &old.machine_type, &old.location)
                != (&machine.group, &machine.machine_type, &machine.location)
            {
                self.moved.insert(key);
            }
        }
        let change = self.update(key, |entry| {
            let (before, id, phase) = (entry.stage(), machine.id.clone(), machine.phase);
            let mut change = Change {
                is_accepted: entry.machine().is_none(),
                was_absent: entry.absence().is_some(),
                events: Vec::new(),
            };
            entry.name = machine.name.clone();
            if let Some(record) = entry.record_mut() {
                (record.machine, record.stamp, record.absence) = (machine, stamp, None);
                record.settle();
                if follows_cloud(entry, phase) {
                    entry.enter(phase.into(), now);
                }
            } else {
                entry.set_state(State::Made(Record::new(machine, stamp)), now);
                // Its part in the pool's change is done, even if the change goes on.
                if in_pool {
                    entry.calls.write = Write::None;
                }
            }
            if let Some(ordered) = entry.ordered {
                if change.is_accepted {
                    change.events.push(EventKind::Accepted { id });
                }
                if entry.stage() == Stage::Running
                    && (change.is_accepted || before == Stage::Creating)
                {
                    let after = now - ordered;
                    change.events.push(EventKind::Running { after });
                }
            }
            change
        });
        change.unwrap_or_default()
    }

    /// One machine that new credentials show proves that they are for the project of the old ones.
    pub fn prove_credentials(
        &mut self,
        cloud: &CloudName,
        listed: &[Machine],
        present: Credentials,
    ) {
        let known = (listed.iter()).filter_map(|it| self.get(self.find(cloud, &it.id)?));
        let mut proven: BTreeSet<Credentials> = known.map(|entry| entry.seen_with).collect();
        proven.remove(&present);
        let is_proven = |it: &Entry| it.cloud == *cloud && proven.contains(&it.seen_with);
        for key in self.iter().keys_where(is_proven) {
            self.set_credentials(key, present);
        }
    }

    pub fn set_cloud(&mut self, key: Key, cloud: &CloudName) {
        self.update(key, |entry| entry.cloud = cloud.clone());
    }

    pub fn rename_cloud(&mut self, key: Key, clouds: &Clouds) {
        self.update(key, |entry| {
            entry.cloud = clouds.present_name(&entry.cloud).clone()
        });
    }

    pub fn rename_group(&mut self, key: Key, groups: &Groups) {
        self.update(key, |entry| {
            let group = groups.present_name(&entry.group);
            if let Some(record) = entry.record_mut() {
                record.machine.group = groups.present_name(&record.machine.group);
            }
            entry.group = group;
        });
    }

    /// A machine's entry also takes the group that the machine is marked for.
    pub fn set_member(&mut self, key: Key, member: Option<MemberId>) {
        self.update(key, |entry| {
            entry.member = member;
            if let Some(machine) = entry.machine() {
                entry.group = machine.group.clone();
            }
        });
    }

    pub fn take_moved(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.moved)
    }

    /// Whether a group may have passed its maximum since this was last asked.
    pub fn take_growth(&mut self) -> bool {
        std::mem::take(&mut self.has_grown)
    }
}

fn follows_cloud(entry: &Entry, phase: Phase) -> bool {
    match (entry.stage(), phase) {
        (Stage::Deleting | Stage::Broken, _) => false,
        // Once it has run, being started again is no creation to finish.
        (Stage::Running | Stage::Stopped, Phase::Unfinished) => false,
        // Every step of a creation is followed to its end, whatever a listing shows meanwhile.
        (Stage::Creating, Phase::Running | Phase::Stopped) => !entry.calls.finish,
        _ => true,
    }
}
