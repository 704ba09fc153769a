//! What every part of the fleet shares: the time, the queue of events, the order of reads and
//! writes, and randomness.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Event, EventKind, Subject};
use crate::model::{MachineName, names};

/// The longest pause between two attempts at any call that an order waits for.
pub const MAX_RETRY_PAUSE: Duration = Duration::from_secs(15);

/// A position in the sequence of calls and outcomes. Comparing stamps shows whether a read began
/// before a write, in which case the read must not overrule it. The default is the earliest stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

pub struct Context {
    pub now: Instant,
    /// The same moment as wall-clock time, to compare with the times that a cloud reports.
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

    pub fn emit(&mut self, subject: Subject, kind: EventKind) {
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

    /// The pause after `failures` failures in a row. It doubles from about one second up to
    /// `longest`, with jitter so that retries spread out.
    pub fn backoff(&mut self, failures: u32, longest: Duration) -> Duration {
        let doublings = failures.saturating_sub(1).min(20);
        let pause = Duration::from_secs(1 << doublings).min(longest);
        let jitter = 1.0 - self.random.f64() / 4.0;
        pause.mul_f64(jitter)
    }
}

/// Checks the planner's deadlines, and remembers the earliest one that is still to come.
pub struct Timer {
    pub now: Instant,
    pub wake: Option<Instant>,
}

impl Timer {
    /// Whether `time` has come. If it has not, the planner runs again by then.
    pub fn reached(&mut self, time: Instant) -> bool {
        self.wake_at(time);
        time <= self.now
    }

    /// Has the planner run again by `time`, if that is still to come.
    pub fn wake_at(&mut self, time: Instant) {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
    }
}
