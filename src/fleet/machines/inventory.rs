//! Brings the entries in line with the machines that listings and reads show.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Entries, Entry, Key, MachineState, Machines, Record, Stage, State, Write};
use crate::fleet::context::Stamp;
use crate::fleet::nodes::Loop;
use crate::fleet::{Clouds, Credentials, EventKind, Groups};
use crate::model::{CloudName, Group, Machine, MemberId, Phase};

/// No listing lags this far behind a delete.
const LONGEST_LAG: Duration = Duration::from_secs(2 * 60);

/// The entry that belongs to a machine that a cloud shows.
pub enum Match {
    /// The machine's own entry, or the order that it fulfils.
    Entry(Key),
    /// The machine's entry, which so far is under another configured cloud of the same project.
    InOtherCloud(Key),
    /// The machine has no entry yet.
    New,
}

/// What a read has changed about an entry.
#[derive(Default)]
pub struct ReadEffect {
    /// The entry was an order until this read.
    pub is_accepted: bool,
    pub was_absent: bool,
    pub events: Vec<EventKind>,
}

impl Machines {
    pub fn find(&self, cloud: &CloudName, id: &str) -> Option<Key> {
        let found = self.with_id(id).find(|(_, entry)| entry.cloud == *cloud);
        found.map(|(key, _)| key)
    }

    /// Finds the entry for a machine that `cloud` shows. `group` is the machine's group, if that is
    /// configured.
    ///
    /// Two configured clouds can be the same project, and then show the same machines. This returns
    /// `None` if the machine is left to the other one.
    pub fn match_machine(
        &self,
        cloud: &CloudName,
        machine: &Machine,
        group: Option<&Group>,
    ) -> Option<Match> {
        if let Some(key) = self.find(cloud, &machine.id) {
            return Some(Match::Entry(key));
        }

        let is_cloud_of_group = group.is_some_and(|group| group.cloud == *cloud);
        let has_same_machine = |entry: &Entry| {
            entry
                .machine()
                .is_some_and(|known| known.name == machine.name && known.created == machine.created)
        };
        if let Some(key) = self.with_id(&machine.id).keys_where(has_same_machine).pop() {
            return is_cloud_of_group.then_some(Match::InOtherCloud(key));
        }

        let is_open_order = |entry: &Entry| {
            entry.cloud == *cloud
                && entry.group == machine.group
                && matches!(entry.state, State::Ordered(_) | State::Withdrawn(_))
        };
        // A pool names its machines itself, so any of its orders will do.
        let orders = if group.is_some_and(|group| group.pool) {
            self.unsettled().keys_where(is_open_order)
        } else {
            self.with_name(&machine.name).keys_where(is_open_order)
        };
        if let Some(order) = orders.first() {
            return Some(Match::Entry(*order));
        }

        let has_placeholder = self
            .with_name(&machine.name)
            .any(|(_, entry)| entry.machine().is_none());
        if has_placeholder && !is_cloud_of_group {
            return None;
        }
        Some(Match::New)
    }

    /// Adds an entry, in no member yet, for a machine that this process did not order.
    pub fn add(
        &mut self,
        cloud: &CloudName,
        machine: Machine,
        stamp: Stamp,
        current: Loop,
        now: Instant,
    ) -> Key {
        let group = machine.group.clone();
        let name = machine.name.clone();
        let state = State::Created(Record::new(machine, stamp));
        self.insert(Entry::new(cloud, &group, name, state, current, now))
    }

    /// Gives an order its machine, when all that is known of the machine is that it exists.
    pub fn fill_order(&mut self, key: Key, machine: Machine, now: Instant) {
        self.update(key, |entry| {
            if entry.machine().is_none() {
                entry.name = machine.name.clone();
                let mut record = Record::new(machine, Stamp::default());
                record.state = MachineState::Running;
                entry.set_state(State::Created(record), now);
            }
        });
    }

    /// Decides whether to believe a listing that began at `stamp` and shows the entry's machine.
    ///
    /// Listings can lag, so one that shows a machine that is known to be gone only causes a read.
    pub fn accept_listing(&mut self, key: Key, stamp: Stamp, now: Instant) -> bool {
        let Some(entry) = self.get(key) else {
            return true;
        };
        let Some(record) = entry.record() else {
            return true;
        };
        if record.stamp > stamp {
            return false;
        }

        let is_back = record.contradicted && entry.since + LONGEST_LAG <= now;
        if entry.stage() != Stage::Gone || is_back {
            return true;
        }

        self.update_record(key, Record::contradict);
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
    ) -> ReadEffect {
        if let Some(old) = self.get(key).and_then(Entry::machine) {
            if old.name == machine.name {
                // This keeps the allocations that the indexes and the sighting share.
                machine.id = old.id.clone();
                machine.name = old.name.clone();
            }

            let has_moved = old.group != machine.group
                || old.machine_type != machine.machine_type
                || old.location != machine.location;
            if has_moved {
                self.moved.insert(key);
            }
        }

        self.update(key, |entry| entry.apply_read(machine, in_pool, stamp, now))
            .unwrap_or_default()
    }

    /// Moves entries over to the cloud's present credentials where a listing allows it.
    ///
    /// If the present credentials show one machine that was seen with older ones, both are for the
    /// same project. That then holds for every machine that was seen with those older ones.
    pub fn prove_credentials(
        &mut self,
        cloud: &CloudName,
        listed: &[Machine],
        present: Credentials,
    ) {
        let known = listed
            .iter()
            .filter_map(|machine| self.get(self.find(cloud, &machine.id)?));
        let mut proven: BTreeSet<Credentials> = known.map(|entry| entry.seen_with).collect();
        proven.remove(&present);

        let is_proven = |entry: &Entry| entry.cloud == *cloud && proven.contains(&entry.seen_with);
        for key in self.iter().keys_where(is_proven) {
            self.set_credentials(key, present);
        }
    }

    pub fn set_cloud(&mut self, key: Key, cloud: &CloudName) {
        self.update(key, |entry| entry.cloud = cloud.clone());
    }

    pub fn rename_cloud(&mut self, key: Key, clouds: &Clouds) {
        self.update(key, |entry| {
            entry.cloud = clouds.current_name(&entry.cloud).clone();
        });
    }

    pub fn rename_group(&mut self, key: Key, groups: &Groups) {
        self.update(key, |entry| {
            entry.group = groups.current_name(&entry.group);
            if let Some(record) = entry.record_mut() {
                record.machine.group = groups.current_name(&record.machine.group);
            }
        });
    }

    /// Moves an entry to a member. An entry with a machine also takes the group that the machine's
    /// ownership labels name.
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

impl Entry {
    fn apply_read(
        &mut self,
        machine: Machine,
        in_pool: bool,
        stamp: Stamp,
        now: Instant,
    ) -> ReadEffect {
        let is_accepted = self.machine().is_none();
        let was_absent = self.absence().is_some();
        let was_creating = self.stage() == Stage::Creating;
        let id = machine.id.clone();
        let phase = machine.phase;

        self.name = machine.name.clone();
        if let Some(record) = self.record_mut() {
            record.machine = machine;
            record.stamp = stamp;
            record.absence = None;
            record.settle();
            if self.follows_cloud_into(phase) {
                self.enter(phase.into(), now);
            }
        } else {
            self.set_state(State::Created(Record::new(machine, stamp)), now);
            // This order's part in the pool's resize is done, even if the resize goes on.
            if in_pool {
                self.calls.write = Write::None;
            }
        }

        let mut events = Vec::new();
        if let Some(ordered) = self.ordered {
            if is_accepted {
                events.push(EventKind::Accepted { id });
            }
            if self.stage() == Stage::Running && (is_accepted || was_creating) {
                let after = now - ordered;
                events.push(EventKind::Running { after });
            }
        }

        ReadEffect {
            is_accepted,
            was_absent,
            events,
        }
    }

    /// Whether the entry changes its stage when the cloud shows its machine in `phase`.
    fn follows_cloud_into(&self, phase: Phase) -> bool {
        match (self.stage(), phase) {
            (Stage::Deleting | Stage::Broken, _) => false,
            // A machine that has run and is starting again has no creation left to finish.
            (Stage::Running | Stage::Stopped, Phase::Unfinished) => false,
            // Every step of a creation is followed to its end, whatever a listing shows meanwhile.
            (Stage::Creating, Phase::Running | Phase::Stopped) => !self.calls.finish,
            _ => true,
        }
    }
}
