//! How a cloud bills for the time that a machine exists.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

const HOUR: i64 = 3600;
const HOURS_A_MONTH: f64 = 730.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tariff {
    pub hourly: f64,
    /// If set, each started hour is billed in full, up to this many hours in a calendar month.
    /// Otherwise time is billed by the second.
    pub capped_hours: Option<f64>,
}

impl Tariff {
    /// What a whole month costs.
    pub fn monthly(self) -> f64 {
        self.hourly * self.capped_hours.unwrap_or(HOURS_A_MONTH)
    }

    /// The monthly price, spread evenly over the month.
    pub fn mean_hourly(self) -> f64 {
        self.monthly() / HOURS_A_MONTH
    }

    /// What a machine that was `created` at that time is billed from `from` until just before `to`.
    pub fn billed(self, created: Timestamp, from: Timestamp, to: Timestamp) -> f64 {
        let mut from = from.max(created);
        let Some(cap) = self.capped_hours else {
            let seconds = to.duration_since(from).as_secs_f64().max(0.0);
            return self.hourly * seconds / HOUR as f64;
        };

        let mut hours = 0.0;
        while from < to
            && let Some((month_begins, month_ends)) = month_of(from)
        {
            let in_earlier_months = started_hours(created, month_begins);
            let billed_before = |time| (started_hours(created, time) - in_earlier_months).min(cap);

            let until = to.min(month_ends);
            hours += billed_before(until) - billed_before(from);
            from = until;
        }
        self.hourly * hours
    }
}

/// How many of a machine's hours have started before `time`.
fn started_hours(created: Timestamp, time: Timestamp) -> f64 {
    let seconds = time.duration_since(created).as_secs_f64();
    (seconds / HOUR as f64).ceil().max(0.0)
}

/// When the calendar month begins and ends, in UTC.
fn month_of(time: Timestamp) -> Option<(Timestamp, Timestamp)> {
    let first_day = time.to_zoned(TimeZone::UTC).first_of_month().ok()?;
    let begins = first_day.start_of_day().ok()?;
    let ends = begins.checked_add(1.month()).ok()?;
    Some((begins.timestamp(), ends.timestamp()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HETZNER: Tariff = Tariff {
        hourly: 1.0,
        capped_hours: Some(624.0),
    };

    fn billed(tariff: Tariff, [created, from, to]: [&str; 3]) -> f64 {
        let time = |text: &str| format!("2027-{text}:00Z").parse().unwrap();
        tariff.billed(time(created), time(from), time(to))
    }

    #[test]
    fn started_hours_are_billed_up_to_each_months_cap() {
        for (times, hours) in [
            (["01-01T10:00", "01-01T09:00", "01-01T10:05"], 1.0),
            (["01-01T10:00", "01-01T10:05", "01-01T11:00"], 0.0),
            (["01-01T10:00", "01-01T11:00", "01-01T11:01"], 1.0),
            (["01-01T00:00", "01-01T00:00", "02-01T00:00"], 624.0),
            (["01-01T00:00", "01-28T00:00", "02-01T00:00"], 0.0),
            (["01-01T00:30", "01-31T00:00", "02-01T01:00"], 1.0),
            (["01-20T00:00", "01-20T00:00", "03-01T00:00"], 288.0 + 624.0),
        ] {
            assert_eq!(billed(HETZNER, times), hours, "{times:?}");
        }
    }

    #[test]
    fn without_a_cap_time_is_billed_by_the_second() {
        let by_the_second = Tariff {
            capped_hours: None,
            ..HETZNER
        };
        let times = ["01-01T10:00", "01-01T09:00", "01-01T10:30"];

        assert_eq!(billed(by_the_second, times), 0.5);
        assert_eq!(by_the_second.monthly(), 730.0);
        assert_eq!(HETZNER.monthly(), 624.0);
    }
}
