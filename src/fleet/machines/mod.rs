//! Every machine and order, with the indexes that keep an RPC's cost apart from the size of the fleet.

mod absence;
mod calls;
mod entry;
mod fence;
mod inventory;
mod lifecycle;
mod sightings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, EventKind};
pub use crate::model::Key;
use crate::model::{MachineId, MemberId, Text};
pub use absence::{Absence, MAX_READS};
pub use calls::CallKind;
use entry::{DeleteRequest, Life, Record, Sighting, Write};
pub use entry::{Entry, Stage, State};
pub use fence::{Clearance, Evidence, LONGEST_HOLD};
pub use inventory::Location;

#[derive(Default)]
pub struct Machines {
    entries: BTreeMap<Key, Box<Entry>>,
    last_key: Key,
    /// Ids and names are sets of pairs because neither is unique across clouds.
    by_id: BTreeSet<(MachineId, Key)>,
    /// By the name in lower case.
    by_name: BTreeSet<(Text, Key)>,
    by_member: BTreeMap<MemberId, (BTreeSet<Key>, Counts)>,
    unsettled: BTreeSet<Key>,
    /// Entries whose machine now belongs to another member. They move in the next Refresh.
    moved: BTreeSet<Key>,
    retiring: BTreeSet<Key>,
    /// A machine has joined a group, which may have taken it above its maximum.
    has_grown: bool,
    /// The last delete of a drained machine that came to the fence found its Node's taint.
    reads_taints: bool,
    /// Rises whenever a member's count of billed machines may have changed.
    billing_revision: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub live: u32,
    pub failed: u32,
    /// These are off the autoscaler's list, but may yet become or stay machines of the group.
    pub uncertain: u32,
    /// These are being deleted, and are billed until they are gone.
    pub leaving: u32,
    /// Those of the live ones that are retiring.
    pub retiring: u32,
    /// Those of the uncertain ones that are orders for successors.
    pub successor_orders: u32,
}

impl Counts {
    /// The size of the member as the autoscaler sees it, failed orders aside.
    pub fn size(self) -> u32 {
        self.live - self.retiring
    }

    /// Orders count, and so do machines until they are gone.
    pub fn billed(self) -> u32 {
        self.live + self.uncertain + self.leaving
    }

    fn change(&mut self, entry: &Entry, change: fn(&mut u32)) {
        match entry.stage() {
            Stage::Failed => change(&mut self.failed),
            Stage::Withdrawn => change(&mut self.uncertain),
            Stage::Gone if entry.is_in_question() => change(&mut self.uncertain),
            Stage::Gone => {}
            Stage::Deleting if entry.calls.failures > 0 => change(&mut self.uncertain),
            Stage::Deleting | Stage::Broken | Stage::Vanishing => change(&mut self.leaving),
            Stage::Ordered if entry.is_successor_order() => {
                change(&mut self.uncertain);
                change(&mut self.successor_orders);
            }
            Stage::Ordered | Stage::Creating | Stage::Running | Stage::Stopped => {
                change(&mut self.live);
                if entry.is_retiring {
                    change(&mut self.retiring);
                }
            }
        }
    }
}

/// Entries with their keys, in the order of the keys.
pub trait Entries<'a>: Iterator<Item = (Key, &'a Entry)> + Sized {
    /// Gathers keys, so that their entries can then be changed.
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

    /// Ignores case.
    pub fn with_name(&self, name: &str) -> impl Entries<'_> + use<'_> {
        self.look_up(range(&self.by_name, name.to_ascii_lowercase().into()))
    }

    pub fn of_member(&self, member: &str) -> impl Entries<'_> + use<'_> {
        self.look_up(self.by_member.get(member).into_iter().flat_map(|it| &it.0))
    }

    pub fn unsettled(&self) -> impl Entries<'_> {
        self.look_up(self.unsettled.iter())
    }

    pub fn counts(&self, member: &str) -> Counts {
        (self.by_member.get(member)).map_or_else(Counts::default, |it| it.1)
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

    pub fn tell_of(&self, key: Key, kind: EventKind, cx: &mut Context) {
        if let Some(entry) = self.get(key) {
            cx.tell(entry.subject(), kind);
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

    /// The only way to change anything that an index depends on.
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
        self.by_name.insert((folded_name(&entry), key));
        if let Some(machine) = entry.machine() {
            self.by_id.insert((machine.id.clone(), key));
        }
        if let Some(member) = &entry.member {
            let (keys, counts) = self.by_member.entry(member.clone()).or_default();
            keys.insert(key);
            counts.change(&entry, |count| *count += 1);
        }
        if entry.is_unsettled() {
            self.unsettled.insert(key);
        }
        self.entries.insert(key, entry);
    }

    fn unindex(&mut self, key: Key) -> Option<Box<Entry>> {
        let entry = self.entries.remove(&key)?;
        self.by_name.remove(&(folded_name(&entry), key));
        if let Some(machine) = entry.machine() {
            self.by_id.remove(&(machine.id.clone(), key));
        }
        if let Some(member) = &entry.member
            && let Some((keys, counts)) = self.by_member.get_mut(member)
        {
            keys.remove(&key);
            counts.change(&entry, |count| *count -= 1);
            if keys.is_empty() {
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
    counts.change(entry, |count| *count += 1);
    entry.member.clone().filter(|_| counts.billed() > 0)
}

fn range<T: Ord + Clone>(index: &BTreeSet<(T, Key)>, wanted: T) -> impl Iterator<Item = &Key> {
    let found = index.range((wanted.clone(), Key(u64::MIN))..=(wanted, Key(u64::MAX)));
    found.map(|(_, key)| key)
}

/// Shares the entry's own name where it can, since there is one for every machine.
fn folded_name(entry: &Entry) -> Text {
    if entry.name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        entry.name.to_ascii_lowercase().into()
    } else {
        entry.name.text()
    }
}
