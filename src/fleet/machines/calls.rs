//! Tracks the calls that are in flight for each entry, and the backoff between their attempts.

use std::time::Duration;

use tokio::time::Instant;

use super::{Key, Machines, Stage, State, Write};
use crate::fleet::context::MAX_RETRY_PAUSE;
use crate::fleet::{Context, Credentials, EventKind, Operation};
use crate::model::CloudError;

/// How soon a machine that someone else is deleting is read again.
const VANISHING_POLL: Duration = Duration::from_secs(8);
/// The longest pause between two attempts at a delete or a read.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum CallKind {
    Write,
    Finish,
    Read,
}

impl Machines {
    pub fn begin_call(&mut self, key: Key, kind: CallKind, credentials: Credentials) {
        self.update(key, |entry| {
            match kind {
                CallKind::Write => entry.calls.write = Write::Started,
                CallKind::Finish => entry.calls.finish = true,
                CallKind::Read => entry.calls.read = true,
            }

            if entry.machine().is_none() {
                entry.seen_with = credentials;
            }
        });
    }

    /// Records that a call has ended, and returns the stage that the entry is in.
    pub fn end_call(&mut self, key: Key, kind: CallKind) -> Option<Stage> {
        self.update(key, |entry| match kind {
            CallKind::Write => entry.calls.write = Write::None,
            CallKind::Finish => entry.calls.finish = false,
            CallKind::Read => entry.calls.read = false,
        });
        self.stage(key)
    }

    pub fn set_credentials(&mut self, key: Key, credentials: Credentials) {
        self.update(key, |entry| entry.seen_with = credentials);
    }

    pub fn note_unknown_outcome(&mut self, key: Key, now: Instant) {
        self.update(key, |entry| {
            if let State::Ordered(since) | State::Withdrawn(since) = &mut entry.state {
                *since = Some(now);
            }
        });
    }

    /// Schedules another attempt after a failed call.
    pub fn retry(&mut self, key: Key, operation: Operation, error: CloudError, cx: &mut Context) {
        // Only the first failure is reported, since the repeats would flood the log.
        if self.get(key).is_some_and(|entry| entry.calls.failures == 0) {
            self.emit_for(key, EventKind::Retrying { operation, error }, cx);
        }
        self.back_off(key, cx);
    }

    pub fn back_off(&mut self, key: Key, cx: &mut Context) {
        self.update(key, |entry| {
            if !entry.is_unsettled() {
                return;
            }

            let longest = match entry.stage() {
                Stage::Ordered | Stage::Creating => MAX_RETRY_PAUSE,
                _ => LONGEST_PAUSE,
            };
            entry.calls.failures += 1;
            entry.calls.next_attempt = cx.now + cx.backoff(entry.calls.failures, longest);
        });
    }

    pub fn postpone(&mut self, key: Key, until: Instant) {
        self.update(key, |entry| entry.calls.next_attempt = until);
    }

    /// Spaces out the reads of a machine that someone else is still deleting.
    pub fn pace_vanishing(&mut self, key: Key, now: Instant) {
        self.update(key, |entry| {
            if entry.stage() == Stage::Vanishing {
                entry.calls.failures += 1;
                entry.calls.next_attempt = now + VANISHING_POLL * entry.calls.failures;
            }
        });
    }
}
