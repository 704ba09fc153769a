//! How long davit waits after a failure before it buys again. All of those times are in this file.

use std::time::Duration;

use jiff::Timestamp;

use super::progress::{later, whole_seconds};
use super::{Failure, Progress, Step};

/// One machine gets at most this many successors of one launch configuration within
/// [`PURCHASE_PERIOD`], whatever its Node's annotation says about earlier attempts.
pub const MAX_PURCHASES: usize = 3;
pub const PURCHASE_PERIOD: Duration = Duration::from_hours(6);

/// How long a group waits after the autoscaler has failed to drain a second or later Node.
pub const AFTER_SECOND_UNDRAINED: Duration = Duration::from_hours(1);

/// How long a group waits between two repairs of Nodes that have never been Ready.
pub const BETWEEN_NEVER_READY_REPAIRS: Duration = Duration::from_hours(6);

/// How long a Node gives its turn to others after it has shown a step that davit did not write.
pub const AFTER_FOREIGN_STEP: Duration = Duration::from_secs(60);

/// How long a location counts as failing after its last dead Node has gone.
pub const AFTER_LOCATION_FAILURE: Duration = Duration::from_mins(30);

/// A group that grows within this time of a consolidation's last drain may have bought the same
/// capacity back.
pub const BUYING_BACK: Duration = Duration::from_mins(2);

/// How far another replica's clock may be ahead.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// A delay that doubles with each repeat of a failure.
struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    fn of(failure: &Failure) -> Self {
        match failure {
            Failure::RoomTaken => Self::new(Duration::ZERO, Duration::ZERO),
            Failure::Refused => Self::new(Duration::from_secs(30), Duration::from_mins(10)),
            Failure::LocationDown => Self::new(Duration::from_secs(30), Duration::from_hours(6)),
            Failure::SuccessorLost => Self::new(Duration::from_mins(10), Duration::from_hours(24)),
            Failure::NotDrained => Self::new(Duration::from_hours(1), Duration::from_hours(24)),
            Failure::NeverReady { .. } | Failure::StillDrifted { .. } => {
                Self::new(Duration::from_hours(6), Duration::from_hours(48))
            }
        }
    }

    fn delay(&self, repeats: u8) -> Duration {
        let factor = 1 << repeats.min(10);
        self.first.saturating_mul(factor).min(self.longest)
    }
}

/// How long a group stops consolidating after it has bought capacity back. `repeats` is how many
/// times in a row it had done so before.
pub fn after_buying_back(unneeded_time: Duration, repeats: u8) -> Duration {
    let first = unneeded_time.saturating_mul(6);
    Backoff::new(first, Duration::from_hours(6)).delay(repeats)
}

impl Progress {
    /// Ends this attempt, and sets the time of the next one.
    pub fn give_up(&self, failure: Failure, now: Timestamp) -> Self {
        let mut next = self.clone();
        let repeats = match failure {
            Failure::Refused => &mut next.refusals,
            _ => &mut next.failures,
        };

        let delay = Backoff::of(&failure).delay(*repeats);
        *repeats = repeats.saturating_add(1);

        let until = whole_seconds(later(now, delay));
        next.enter(Step::GivenUp { failure, until }, now)
    }

    /// Whether a replica of davit could have written this step.
    pub fn is_plausible(&self, now: Timestamp) -> bool {
        if self.began.max(self.since) > later(now, CLOCK_SKEW) {
            return false;
        }

        match &self.step {
            Step::GivenUp { failure, until } => {
                *until <= later(self.since, Backoff::of(failure).longest)
            }
            _ => true,
        }
    }
}
