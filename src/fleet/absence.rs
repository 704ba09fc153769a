//! Accounts for the machines that a listing should have shown and did not.
//!
//! A machine is gone only when the cloud says so. One that has left the view in another way keeps
//! its place in its group while its Node is there, and is reported as a leftover.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::entry::{Cause, Entry, State};
use super::store::keys_where;
use super::{Fleet, Happening, Key};
use crate::model::Text;

/// With more machines in question than this, another listing is cheaper than a read of each.
pub const MAX_READS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Two listings in a row have missed it, and many others too.
    Unlisted,
    /// The cloud has it, but not as davit's. The text says why.
    Disowned(Text),
    /// It was last seen with other credentials, which may be those of another project.
    OtherCredentials,
}

impl Absence {
    pub fn explain(&self) -> &str {
        match self {
            Self::Unlisted => "the cloud's listings no longer show it",
            Self::Disowned(reason) => reason,
            Self::OtherCredentials => {
                "the cloud's new credentials do not show it; check that they are for the same \
                 project"
            }
        }
    }
}

impl Fleet {
    /// Judges the entries that a listing has missed. `accounted` are those that it showed in any way.
    pub(super) fn judge_unlisted(
        &mut self,
        cloud: &Text,
        accounted: &BTreeSet<Key>,
        stamp: u64,
        now: Instant,
    ) {
        let others = self
            .store
            .iter()
            .filter(|(key, _)| !accounted.contains(key));
        let missing = keys_where(others, |entry| {
            entry.cloud == *cloud && entry.stamp < stamp && entry.machine.is_some()
        });
        let mut missed_before = Vec::new();
        for key in missing {
            let Some(entry) = self.store.get(key) else {
                continue;
            };
            match entry.state {
                State::Gone => self.settle(key),
                State::Deleting(Cause::Outside) => self.vanish(key, "it was deleted", now),
                _ if !self.has_credentials_for(entry) => {
                    self.note_absence(key, Absence::OtherCredentials, now);
                }
                // The call that is under way will tell what has become of it.
                State::Deleting(_) | State::Creating
                    if entry.absence.is_none() && (entry.awaits_delete() || entry.calls.finish) =>
                {
                    self.settle(key);
                }
                _ => {
                    if entry.missed && entry.suspect && entry.absence.is_none() {
                        missed_before.push(key);
                    }
                    self.store.update(key, |entry| {
                        (entry.suspect, entry.missed) = (true, true);
                    });
                }
            }
        }
        if missed_before.len() > MAX_READS {
            for key in missed_before {
                self.note_absence(key, Absence::Unlisted, now);
            }
        }
    }

    /// Whether the cloud's credentials are known to be those of the project that has the machine.
    /// With others, "not found" would mean nothing.
    pub(super) fn has_credentials_for(&self, entry: &Entry) -> bool {
        let cloud = self.clouds.get(&entry.cloud);
        cloud.is_some_and(|cloud| cloud.info.credentials == entry.seen_with)
    }

    pub(super) fn note_absence(&mut self, key: Key, absence: Absence, now: Instant) {
        let reason = absence.explain().to_owned();
        if matches!(absence, Absence::Disowned(_)) {
            self.cancel_delete(key, &reason, now);
        }
        let is_news = self.store.update(key, |entry| {
            entry.suspect = absence == Absence::Unlisted;
            let is_news = entry.absence.as_deref() != Some(&absence);
            entry.absence = Some(Box::new(absence));
            is_news
        });
        if is_news == Some(true) {
            self.tell_of(key, Happening::Absent(reason));
        }
    }

    fn settle(&mut self, key: Key) {
        self.store.update(key, |entry| {
            (entry.suspect, entry.missed) = (false, false);
        });
    }

    /// Gives up the places of the absent machines that have no Node.
    pub(super) fn release_absent(&mut self, now: Instant) {
        let current_loop = self.duty.current_loop;
        for key in keys_where(self.store.unsettled(), |entry| {
            entry.absence.is_some()
                && entry.state.is_live()
                && entry.member.is_some()
                && entry.node_in(current_loop).is_none()
                && !self.is_on_its_way(entry, now)
                && self.has_seen_whole_loop(entry)
        }) {
            let is_gone = self.store.get(key).is_some_and(|entry| {
                // An adopted machine also leaves the listings when its group stops adopting it.
                entry.absence.as_deref() == Some(&Absence::Unlisted)
                    && entry.machine.as_ref().is_some_and(|it| !it.adopted)
            });
            if is_gone {
                self.vanish(key, "the cloud does not list it", now);
            } else {
                self.store.update(key, |entry| entry.member = None);
            }
        }
    }

    /// Whether the cloud's credentials show none of the machines that its groups count on.
    pub(super) fn seems_another_project(&self, cloud: &Text) -> bool {
        let is_empty = self.clouds.get(cloud).is_some_and(|it| it.listed_nothing);
        is_empty
            && self.store.unsettled().any(|(_, entry)| {
                entry.cloud == *cloud
                    && entry.member.is_some()
                    && entry.absence.as_deref() == Some(&Absence::OtherCredentials)
            })
    }
}
