//! How long a failure makes the next purchase wait. Every such time is in this file.

use std::time::Duration;

use jiff::Timestamp;

use super::progress::{later, whole_seconds};
use super::{Progress, Setback, Step};

/// One machine gets so many successors of one launch configuration within [`PURCHASE_PERIOD`],
/// whatever its Node says of earlier tries.
pub const MOST_PURCHASES: usize = 3;
pub const PURCHASE_PERIOD: Duration = Duration::from_hours(6);
/// How long a group waits after a drain that did not happen, if that was not its first.
pub const AFTER_SECOND_UNDRAINED: Duration = Duration::from_hours(1);
/// How long a group waits between two repairs of Nodes that have never been Ready.
pub const BETWEEN_NEVER_READY_REPAIRS: Duration = Duration::from_hours(6);
/// How long a Node gives its turn to others after it has shown a step that davit did not write.
pub const AFTER_FOREIGN_STEP: Duration = Duration::from_secs(60);
/// How long a location counts as failing after its last dead Node has gone.
pub const AFTER_LOCATION_FAILURE: Duration = Duration::from_mins(30);
/// A group that grows within this time of a saving's last drain may have bought the capacity back.
pub const BUYING_BACK: Duration = Duration::from_mins(2);
/// How far another replica's clock may be ahead.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// The pause after the first such setback, and the longest that doubling leads to.
fn pauses(setback: &Setback) -> (Duration, Duration) {
    let (minutes, hours) = (Duration::from_mins, Duration::from_hours);
    match setback {
        Setback::RoomTaken => (Duration::ZERO, Duration::ZERO),
        Setback::Refused => (Duration::from_secs(30), minutes(10)),
        Setback::LocationDown => (Duration::from_secs(30), hours(6)),
        Setback::SuccessorLost => (minutes(10), hours(24)),
        Setback::NotDrained => (hours(1), hours(24)),
        Setback::NeverReady { .. } | Setback::StillDrifted { .. } => (hours(6), hours(48)),
    }
}

/// How long a group makes no saving after it has bought capacity back so many times before in a row.
pub fn after_buying_back(unneeded_time: Duration, repeats: u8) -> Duration {
    let first = unneeded_time.saturating_mul(6);
    first
        .saturating_mul(1 << repeats.min(10))
        .min(Duration::from_hours(6))
}

impl Progress {
    /// Each repeat doubles the pause before the next try.
    pub fn give_up(&self, setback: Setback, now: Timestamp) -> Self {
        let mut next = self.clone();
        let repeats = match setback {
            Setback::Refused => &mut next.refusals,
            _ => &mut next.failures,
        };

        let (first, longest) = pauses(&setback);
        let pause = longest.min(first * (1 << (*repeats).min(10)));
        *repeats = repeats.saturating_add(1);

        let until = whole_seconds(later(now, pause));
        next.enter(Step::GivenUp { setback, until }, now)
    }

    /// Whether any davit can have written it.
    pub fn is_plausible(&self, now: Timestamp) -> bool {
        let has_begun = self.began.max(self.since) <= later(now, CLOCK_SKEW);
        match &self.step {
            Step::GivenUp { setback, until } => {
                let (_, longest) = pauses(setback);
                has_begun && *until <= later(self.since, longest)
            }
            _ => has_begun,
        }
    }
}
