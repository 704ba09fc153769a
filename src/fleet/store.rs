//! The entries, and the indexes that keep each RPC's cost apart from the size of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Cause, Entry, State};
use crate::model::Text;

/// Identifies an entry within this process. Later entries have higher keys.
pub type Key = u64;

#[derive(Default)]
pub struct Store {
    entries: BTreeMap<Key, Box<Entry>>,
    last_key: Key,
    /// Ids and names are sets of pairs because neither is unique across clouds.
    by_id: BTreeSet<(Text, Key)>,
    by_name: BTreeSet<(Text, Key)>,
    by_member: BTreeMap<Text, Roll>,
    unsettled: BTreeSet<Key>,
}

#[derive(Default)]
struct Roll {
    keys: BTreeSet<Key>,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub live: u32,
    pub failed: u32,
    /// Off the list, but they may yet become or stay machines of the group.
    pub uncertain: u32,
}

impl Counts {
    fn of(&mut self, entry: &Entry) -> Option<&mut u32> {
        match &entry.state {
            State::Failed(_) => Some(&mut self.failed),
            State::Withdrawn => Some(&mut self.uncertain),
            State::Gone if entry.suspect => Some(&mut self.uncertain),
            State::Deleting(Cause::Asked) if entry.failures > 0 => Some(&mut self.uncertain),
            state => state.is_live().then_some(&mut self.live),
        }
    }
}

impl Store {
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.get(&key).map(Box::as_ref)
    }

    pub fn insert(&mut self, entry: Entry) -> Key {
        self.last_key += 1;
        self.index(self.last_key, Box::new(entry));
        self.last_key
    }

    pub fn remove(&mut self, key: Key) {
        self.unindex(key);
    }

    /// The only way to change anything that an index depends on.
    pub fn update<T>(&mut self, key: Key, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut entry = self.unindex(key)?;
        let result = change(&mut entry);
        self.index(key, entry);
        Some(result)
    }

    /// Changes what is known of an entry's Node, on which no index depends.
    pub fn node_mut(&mut self, key: Key) -> Option<&mut Option<super::entry::Sighting>> {
        self.entries.get_mut(&key).map(|entry| &mut entry.node)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Entry)> {
        self.entries
            .iter()
            .map(|(key, entry)| (*key, entry.as_ref()))
    }

    pub fn with_id(&self, id: &str) -> impl Iterator<Item = (Key, &Entry)> {
        self.lookup(&self.by_id, id.into())
    }

    /// Ignores case.
    pub fn with_name(&self, name: &str) -> impl Iterator<Item = (Key, &Entry)> {
        self.lookup(&self.by_name, name.to_ascii_lowercase().into())
    }

    pub fn of_member(&self, member: &str) -> impl Iterator<Item = (Key, &Entry)> {
        let keys = self
            .by_member
            .get(member)
            .into_iter()
            .flat_map(|roll| &roll.keys);
        keys.filter_map(|key| Some((*key, self.get(*key)?)))
    }

    pub fn counts(&self, member: &str) -> Counts {
        self.by_member
            .get(member)
            .map(|roll| roll.counts)
            .unwrap_or_default()
    }

    pub fn unsettled(&self) -> impl Iterator<Item = (Key, &Entry)> {
        self.unsettled
            .iter()
            .filter_map(|key| Some((*key, self.get(*key)?)))
    }

    fn lookup<'a>(
        &'a self,
        index: &'a BTreeSet<(Text, Key)>,
        text: Text,
    ) -> impl Iterator<Item = (Key, &'a Entry)> {
        let matches = index.range((text.clone(), Key::MIN)..=(text, Key::MAX));
        matches.filter_map(|(_, key)| Some((*key, self.get(*key)?)))
    }

    fn index(&mut self, key: Key, entry: Box<Entry>) {
        self.by_name.insert((folded(&entry.name), key));
        if let Some(machine) = &entry.machine {
            self.by_id.insert((machine.id.clone(), key));
        }
        if let Some(member) = &entry.member {
            let roll = self.by_member.entry(member.clone()).or_default();
            roll.keys.insert(key);
            if let Some(count) = roll.counts.of(&entry) {
                *count += 1;
            }
        }
        if entry.is_unsettled() {
            self.unsettled.insert(key);
        }
        self.entries.insert(key, entry);
    }

    fn unindex(&mut self, key: Key) -> Option<Box<Entry>> {
        let entry = self.entries.remove(&key)?;
        self.by_name.remove(&(folded(&entry.name), key));
        if let Some(machine) = &entry.machine {
            self.by_id.remove(&(machine.id.clone(), key));
        }
        if let Some(member) = &entry.member
            && let Some(roll) = self.by_member.get_mut(member)
        {
            roll.keys.remove(&key);
            if let Some(count) = roll.counts.of(&entry) {
                *count -= 1;
            }
            if roll.keys.is_empty() {
                self.by_member.remove(member);
            }
        }
        self.unsettled.remove(&key);
        Some(entry)
    }
}

fn folded(name: &Text) -> Text {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.clone()
    }
}

/// The keys of the entries that pass `test`, gathered so that the store can then be changed.
pub fn keys_where<'a>(
    entries: impl Iterator<Item = (Key, &'a Entry)>,
    test: impl Fn(&Entry) -> bool,
) -> Vec<Key> {
    entries
        .filter(|(_, entry)| test(entry))
        .map(|(key, _)| key)
        .collect()
}
