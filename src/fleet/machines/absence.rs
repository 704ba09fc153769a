//! Accounts for the machines that a listing should have shown and did not.
//!
//! A machine is gone only when the cloud says so. One that has left the view in another way keeps
//! its place in its group while its Node is there, and is reported as a leftover.

use std::collections::BTreeSet;

use super::{Entries, Entry, Key, Machines, Record, Stage};
use crate::fleet::context::Stamp;
use crate::fleet::{Context, Credentials, EventKind};
use crate::model::{CloudName, Text};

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

impl Machines {
    /// Judges the entries that a listing has missed. `shown` are those that it showed in any way.
    pub fn judge_unlisted(
        &mut self,
        (cloud, credentials): (&CloudName, Credentials),
        shown: &BTreeSet<Key>,
        stamp: Stamp,
        cx: &mut Context,
    ) {
        self.has_grown = true;
        let others = self.iter().filter(|(key, _)| !shown.contains(key));
        let missing = others.keys_where(|it| it.cloud == *cloud && it.predates(stamp));
        let mut missed_before = Vec::new();
        for key in missing {
            let Some((entry, record)) = self.get(key).and_then(|it| Some((it, it.record()?)))
            else {
                continue;
            };
            let is_followed =
                entry.awaits_delete() || entry.stage() == Stage::Creating && entry.calls.finish;
            match entry.stage() {
                Stage::Gone => drop(self.update_record(key, Record::settle)),
                Stage::Vanishing => self.mark_gone(key, EventKind::Vanished, cx),
                _ if entry.seen_with != credentials => {
                    self.note_absence(key, Absence::OtherCredentials, cx);
                }
                // The call that is under way will tell what has become of it.
                _ if is_followed && record.absence.is_none() => {
                    self.update_record(key, Record::settle);
                }
                _ => {
                    if record.contradicted && record.needs_read && record.absence.is_none() {
                        missed_before.push(key);
                    }
                    self.update_record(key, |it| (it.needs_read, it.contradicted) = (true, true));
                }
            }
        }
        if missed_before.len() > MAX_READS {
            for key in missed_before {
                self.note_absence(key, Absence::Unlisted, cx);
            }
        }
    }

    pub fn note_absence(&mut self, key: Key, absence: Absence, cx: &mut Context) {
        let reason = absence.explain().to_owned();
        if matches!(absence, Absence::Disowned(_)) {
            self.cancel_delete(key, &reason, cx);
        }
        let is_news = self.get(key).and_then(Entry::absence) != Some(&absence);
        self.update_record(key, |record| {
            record.needs_read = absence == Absence::Unlisted;
            record.absence = Some(Box::new(absence));
        });
        if is_news {
            self.tell_of(key, EventKind::Absent(reason), cx);
        }
    }

    pub fn set_needs_read(&mut self, key: Key, needs_read: bool) {
        self.update_record(key, |record| record.needs_read = needs_read);
    }

    /// The cloud has said that it lacks a machine that davit is deleting or has deleted.
    pub fn confirm_deletion(&mut self, key: Key) {
        self.update_record(key, |record| {
            record.absence = None;
            record.settle();
        });
    }

    /// Whether a group counts on a machine that the cloud's present credentials do not show.
    pub fn has_hidden_by_credentials(&self, cloud: &CloudName) -> bool {
        self.unsettled().any(|(_, entry)| {
            entry.cloud == *cloud
                && entry.member.is_some()
                && entry.absence() == Some(&Absence::OtherCredentials)
        })
    }

    /// The machines that may be billed although no group manages them.
    pub fn leftovers(&self) -> impl Entries<'_> {
        self.iter().filter(|(_, entry)| {
            entry.is_live() && (entry.member.is_none() || entry.absence().is_some())
        })
    }
}
