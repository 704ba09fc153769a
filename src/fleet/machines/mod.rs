//! Every machine and order, with the indexes that keep the cost of an RPC independent of the size of
//! the fleet.

mod absence;
mod calls;
mod counts;
mod entry;
mod fence;
mod inventory;
mod lifecycle;
mod sightings;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, EventKind};
pub use crate::model::Key;
use crate::model::{MachineId, MemberId, Text};
pub use absence::{Absence, MAX_READS};
pub use calls::CallKind;
pub use counts::Counts;
pub use entry::Entry;
use entry::{Sighting, Write};
pub use fence::{CancelReason, Clearance, Evidence, LONGEST_DELETE_WAIT};
pub use inventory::Match;
use state::{DeleteRequest, MachineState, Record};
pub use state::{Stage, State};

#[derive(Default)]
pub struct Machines {
    entries: BTreeMap<Key, Box<Entry>>,
    last_key: Key,
    /// Ids and names are sets of pairs because neither is unique across clouds.
    by_id: BTreeSet<(MachineId, Key)>,
    /// The names in this index are in lower case.
    by_name: BTreeSet<(Text, Key)>,
    by_member: BTreeMap<MemberId, MemberIndex>,
    /// The entries that the planner has to look at.
    unsettled: BTreeSet<Key>,
    /// Entries whose machine now belongs to another member. They move in the next Refresh.
    moved: BTreeSet<Key>,
    retiring: BTreeSet<Key>,
    /// A machine may have been added to a group, which may now be above its maximum.
    has_grown: bool,
    /// The fence found the deletion taint on the last drained Node that it checked, so it can be
    /// expected to read the next one's too.
    reads_taints: bool,
    /// Rises whenever a member's count of billed machines may have changed.
    billing_revision: u64,
}

#[derive(Default)]
struct MemberIndex {
    keys: BTreeSet<Key>,
    counts: Counts,
}

/// Entries with their keys, in the order of the keys.
pub trait Entries<'a>: Iterator<Item = (Key, &'a Entry)> + Sized {
    /// Collects the keys of the matching entries, so that the caller can then change those entries.
    fn keys_where(self, test: impl Fn(&Entry) -> bool) -> Vec<Key> {
        let found = self.filter(|(_, entry)| test(entry));
        found.map(|(key, _)| key).collect()
    }
}

impl<'a, I: Iterator<Item = (Key, &'a Entry)>> Entries<'a> for I {}

impl Machines {
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.get(&key).map(Box::as_ref)
    }

    pub fn stage(&self, key: Key) -> Option<Stage> {
        self.get(key).map(Entry::stage)
    }

    pub fn iter(&self) -> impl Entries<'_> {
        self.entries.iter().map(|(key, entry)| (*key, &**entry))
    }

    pub fn with_id(&self, id: &str) -> impl Entries<'_> + use<'_> {
        self.look_up(range(&self.by_id, id.into()))
    }

    /// The entries with this name, ignoring case.
    pub fn with_name(&self, name: &str) -> impl Entries<'_> + use<'_> {
        self.look_up(range(&self.by_name, name.to_ascii_lowercase().into()))
    }

    pub fn of_member(&self, member: &str) -> impl Entries<'_> + use<'_> {
        let index = self.by_member.get(member);
        self.look_up(index.into_iter().flat_map(|index| &index.keys))
    }

    pub fn unsettled(&self) -> impl Entries<'_> {
        self.look_up(self.unsettled.iter())
    }

    pub fn counts(&self, member: &str) -> Counts {
        let index = self.by_member.get(member);
        index.map_or_else(Counts::default, |index| index.counts)
    }

    pub fn billing_revision(&self) -> u64 {
        self.billing_revision
    }

    pub fn retiring(&self) -> impl Entries<'_> {
        self.look_up(self.retiring.iter())
    }

    /// Makes these the retiring machines, and no others.
    pub fn set_retiring(&mut self, keys: BTreeSet<Key>) {
        for key in &keys ^ &self.retiring {
            self.update(key, |entry| entry.is_retiring = keys.contains(&key));
        }
        self.retiring = keys;
    }

    /// Emits an event about an entry, if the entry exists.
    pub fn emit_for(&self, key: Key, kind: EventKind, cx: &mut Context) {
        if let Some(entry) = self.get(key) {
            cx.emit(entry.subject(), kind);
        }
    }

    pub fn insert(&mut self, entry: Entry) -> Key {
        self.last_key.0 += 1;
        self.billing_revision += 1;
        self.index(self.last_key, Box::new(entry));
        self.last_key
    }

    pub fn remove(&mut self, key: Key) {
        self.billing_revision += 1;
        self.unindex(key);
    }

    /// Changes an entry and keeps the indexes in step. Anything that an index depends on must be
    /// changed through this.
    fn update<T>(&mut self, key: Key, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut entry = self.unindex(key)?;
        let billed_before = billed_member(&entry);

        let result = change(&mut entry);

        if billed_member(&entry) != billed_before {
            self.billing_revision += 1;
        }
        self.index(key, entry);
        Some(result)
    }

    fn update_record<T>(&mut self, key: Key, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.update(key, |entry| entry.record_mut().map(change))?
    }

    fn look_up<'a>(&'a self, keys: impl Iterator<Item = &'a Key>) -> impl Entries<'a> {
        keys.filter_map(|key| Some((*key, self.get(*key)?)))
    }

    fn index(&mut self, key: Key, entry: Box<Entry>) {
        self.by_name.insert((lowercase_name(&entry), key));
        if let Some(machine) = entry.machine() {
            self.by_id.insert((machine.id.clone(), key));
        }

        if let Some(member) = &entry.member {
            let index = self.by_member.entry(member.clone()).or_default();
            index.keys.insert(key);
            index.counts.add(&entry);
        }

        if entry.is_unsettled() {
            self.unsettled.insert(key);
        }
        self.entries.insert(key, entry);
    }

    fn unindex(&mut self, key: Key) -> Option<Box<Entry>> {
        let entry = self.entries.remove(&key)?;

        self.by_name.remove(&(lowercase_name(&entry), key));
        if let Some(machine) = entry.machine() {
            self.by_id.remove(&(machine.id.clone(), key));
        }

        if let Some(member) = &entry.member
            && let Some(index) = self.by_member.get_mut(member)
        {
            index.keys.remove(&key);
            index.counts.subtract(&entry);
            if index.keys.is_empty() {
                self.by_member.remove(member);
            }
        }

        self.unsettled.remove(&key);
        Some(entry)
    }
}

/// The member whose spend includes the entry, if there is one.
fn billed_member(entry: &Entry) -> Option<MemberId> {
    let mut counts = Counts::default();
    counts.add(entry);

    if counts.billed() == 0 {
        return None;
    }
    entry.member.clone()
}

/// The keys that an index holds for `wanted`.
fn range<T: Ord + Clone>(index: &BTreeSet<(T, Key)>, wanted: T) -> impl Iterator<Item = &Key> {
    let first = (wanted.clone(), Key(u64::MIN));
    let last = (wanted, Key(u64::MAX));
    index.range(first..=last).map(|(_, key)| key)
}

/// A name that is already in lower case is shared with the entry, which saves an allocation for
/// nearly every machine.
fn lowercase_name(entry: &Entry) -> Text {
    if entry.name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        entry.name.to_ascii_lowercase().into()
    } else {
        entry.name.text()
    }
}
