//! A group's policy for replacing machines, and the reasons for which a machine is replaced.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// A group's `replace` section, with its defaults filled in.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The group has no `replace` section. This is the default policy of a group with requirements.
    pub is_implied: bool,
    pub drifted: bool,
    /// A new build of an image under its old name counts as drift.
    pub rebuilt_images: bool,
    pub older_than: Option<Duration>,
    pub unready_for: Option<Duration>,
    pub cheaper: bool,
    /// A fraction from 0 to 1.
    pub min_saving: f64,
    pub min_age: Duration,
    pub budget: Share,
    /// When a replacement may begin. An empty list allows any time.
    pub windows: Vec<Window>,
    pub drain_timeout: Duration,
    pub restarts_single_replicas: bool,
}

/// Why a machine is replaced. The variants are ordered from the most urgent to the least.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    Unready,
    /// An operator has asked to remove the machine without a successor.
    Removal,
    #[default]
    Requested,
    Drifted,
    Age,
    /// The group is at its maximum, and pending pods need a larger machine in this one's place.
    Full,
    Cheaper,
}

/// A number of machines, or a percentage of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Machines(u32),
    Percent(u32),
}

/// A span of local time. One that ends no later than it begins runs into the next day.
#[derive(Clone, Debug)]
pub struct Window {
    /// The days on which the window begins. An empty list means every day.
    pub days: Vec<Weekday>,
    /// In minutes since midnight, like `to`.
    pub from: u16,
    pub to: u16,
    pub zone: TimeZone,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            is_implied: false,
            drifted: false,
            rebuilt_images: false,
            older_than: None,
            unready_for: None,
            cheaper: false,
            min_saving: 0.2,
            min_age: Duration::from_mins(15),
            budget: Share::Percent(10),
            windows: Vec::new(),
            drain_timeout: Duration::from_mins(30),
            restarts_single_replicas: false,
        }
    }
}

impl Policy {
    pub fn allows(&self, time: Timestamp) -> bool {
        self.windows.is_empty() || self.windows.iter().any(|window| window.contains(time))
    }
}

impl Reason {
    /// Whether the reason concerns the group as a whole, while nothing is wrong with the machine.
    pub fn is_consolidation(self) -> bool {
        matches!(self, Self::Full | Self::Cheaper)
    }

    /// The name in metrics, in the status and on Nodes.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Share {
    /// The number of machines in a group of this size, rounded up and at least one.
    pub fn of(self, size: u32) -> u32 {
        let machines = match self {
            Self::Machines(count) => count,
            Self::Percent(percent) => size.saturating_mul(percent).div_ceil(100),
        };
        machines.max(1)
    }
}

impl Window {
    pub fn contains(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let hour = u16::from(local.hour().unsigned_abs());
        let minute_of_day = hour * 60 + u16::from(local.minute().unsigned_abs());

        let began_today = self.begins_on(local.weekday()) && self.from <= minute_of_day;
        let is_before_end = minute_of_day < self.to;
        if self.from < self.to {
            return began_today && is_before_end;
        }

        // The window runs past midnight, so yesterday's may still be going.
        let began_yesterday = self.begins_on(local.weekday().previous());
        began_today || (began_yesterday && is_before_end)
    }

    fn begins_on(&self, day: Weekday) -> bool {
        self.days.is_empty() || self.days.contains(&day)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_follows_its_zone_through_summer_time_and_over_midnight() {
        let window = Window {
            days: vec![Weekday::Saturday],
            from: 22 * 60,
            to: 2 * 60,
            zone: TimeZone::get("Europe/Berlin").unwrap(),
        };

        for (time, is_inside) in [
            ("2027-01-02T20:59:59Z", false),
            ("2027-01-02T21:00:00Z", true),
            ("2027-01-03T00:59:59Z", true),
            ("2027-01-03T01:00:00Z", false),
            ("2027-01-02T00:30:00Z", false),
            ("2027-01-03T21:30:00Z", false),
            ("2027-07-03T20:00:00Z", true),
            ("2027-07-04T00:00:00Z", false),
            // In these two nights the clocks skip 02:00, and reach 03:00 only to show 02:00 again.
            ("2027-03-28T00:59:59Z", true),
            ("2027-03-28T01:00:00Z", false),
            ("2027-10-30T23:59:59Z", true),
            ("2027-10-31T00:00:00Z", false),
            ("2027-10-31T01:00:00Z", false),
        ] {
            assert_eq!(window.contains(time.parse().unwrap()), is_inside, "{time}");
        }
    }

    #[test]
    fn a_share_is_rounded_up_to_at_least_one_machine() {
        let shares = [0, 3, 10, 11, 50].map(|size| Share::Percent(10).of(size));
        assert_eq!(shares, [1, 1, 1, 2, 5]);
    }
}
