//! Accounts for the machines that a listing should have shown and did not.
//!
//! A machine is gone only when the cloud says so. One that davit stops seeing in any other way is
//! absent: it keeps its place in its group while its Node is there, and is reported as a leftover.

use std::collections::BTreeSet;

use super::{CancelReason, Entries, Entry, Key, Machines, Record, Stage};
use crate::fleet::context::Stamp;
use crate::fleet::{Context, Credentials, EventKind};
use crate::model::{CloudName, Text};

/// When more machines than this are in question, another listing is cheaper than a read of each.
pub const MAX_READS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Two listings in a row have missed the machine, along with too many others to read each by id.
    Unlisted,
    /// The cloud has the machine, but davit no longer owns it. The text says why.
    Disowned(Text),
    /// The machine was last seen with other credentials, which may be for another project.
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
    /// Handles the entries that a listing has missed. `shown` are those that it showed in any way.
    pub fn handle_unlisted(
        &mut self,
        cloud: &CloudName,
        credentials: Credentials,
        shown: &BTreeSet<Key>,
        stamp: Stamp,
        cx: &mut Context,
    ) {
        self.has_grown = true;

        let unlisted = self
            .iter()
            .filter(|(key, _)| !shown.contains(key))
            .keys_where(|entry| entry.cloud == *cloud && entry.predates(stamp));

        let mut missed_twice = Vec::new();
        for key in unlisted {
            let Some(entry) = self.get(key) else {
                continue;
            };
            let Some(record) = entry.record() else {
                continue;
            };
            let is_finishing = entry.stage() == Stage::Creating && entry.calls.finish;
            let has_own_call = entry.awaits_delete() || is_finishing;

            if entry.stage() == Stage::Gone {
                self.update_record(key, Record::settle);
            } else if entry.stage() == Stage::Vanishing {
                self.mark_gone(key, EventKind::Vanished, cx);
            } else if entry.seen_with != credentials {
                self.note_absence(key, Absence::OtherCredentials, cx);
            } else if has_own_call && record.absence.is_none() {
                // The outcome of that call will show what has become of the machine.
                self.update_record(key, Record::settle);
            } else {
                if record.contradicted && record.needs_read && record.absence.is_none() {
                    missed_twice.push(key);
                }
                self.update_record(key, Record::contradict);
            }
        }

        if missed_twice.len() > MAX_READS {
            for key in missed_twice {
                self.note_absence(key, Absence::Unlisted, cx);
            }
        }
    }

    pub fn note_absence(&mut self, key: Key, absence: Absence, cx: &mut Context) {
        if let Absence::Disowned(reason) = &absence {
            self.cancel_delete(key, CancelReason::Disowned(reason.clone()), cx);
        }

        let is_new = self.get(key).and_then(Entry::absence) != Some(&absence);
        self.update_record(key, |record| {
            record.needs_read = absence == Absence::Unlisted;
            record.absence = Some(Box::new(absence.clone()));
        });

        if is_new {
            self.emit_for(key, EventKind::Absent(absence), cx);
        }
    }

    pub fn set_needs_read(&mut self, key: Key, needs_read: bool) {
        self.update_record(key, |record| record.needs_read = needs_read);
    }

    /// Records that the cloud no longer has a machine that davit is deleting or has deleted.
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
