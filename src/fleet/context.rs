//! What all parts draw on: the time, the queue of events, the order of reads and writes, and randomness.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Event, EventKind, Subject};
use crate::model::{MachineName, names};

/// The longest pause between two tries of anything that an order waits for.
pub const MAX_RETRY_PAUSE: Duration = Duration::from_secs(15);

/// Puts calls and their outcomes in order, so that a read can be told from a write that came after
/// its start. The default comes before all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

pub struct Context {
    pub now: Instant,
    /// The same moment, to compare with the times that a cloud gives.
    pub calendar: Timestamp,
    events: Vec<Event>,
    last_stamp: Stamp,
    random: fastrand::Rng,
}

impl Context {
    pub fn new(seed: u64, now: Instant) -> Self {
        Self {
            now,
            calendar: Timestamp::default(),
            events: Vec::new(),
            last_stamp: Stamp::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn tell(&mut self, subject: Subject, kind: EventKind) {
        self.events.push(Event { subject, kind });
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn next_stamp(&mut self) -> Stamp {
        self.last_stamp.0 += 1;
        self.last_stamp
    }

    pub fn new_machine_name(&mut self, group: &str) -> MachineName {
        names::machine_name(group, self.random.u64(..)).into()
    }

    /// Doubles from about one second up to `longest`, with jitter so that retries spread out.
    pub fn backoff(&mut self, failures: u32, longest: Duration) -> Duration {
        let doubled = Duration::from_secs(1 << failures.saturating_sub(1).min(20));
        doubled.min(longest).mul_f64(1.0 - self.random.f64() / 4.0)
    }
}

/// Remembers the earliest time that the planner has asked about and that is still to come.
pub struct Timer {
    pub now: Instant,
    pub wake: Option<Instant>,
}

impl Timer {
    pub fn reached(&mut self, time: Instant) -> bool {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }
}
