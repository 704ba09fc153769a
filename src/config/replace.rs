//! Validates a group's `replace` section, and the time windows that `schedule` also uses.

use std::time::Duration;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

use super::file::{GroupFile, ReplaceFile, WindowFile};
use super::values::read_duration;
use crate::model::{Policy, Share, Window};
use crate::settings::Place;

const END_OF_DAY: u16 = 24 * 60;

/// The group's policy, or `None` if it replaces nothing automatically.
pub fn read(group: &GroupFile, at: &Place<'_>) -> Option<Policy> {
    // davit chooses the types of a group with requirements, so by default it may also change them.
    let consolidates_by_default = group.requirements.is_some();

    match &group.replace {
        Some(file) => Some(read_section(file, consolidates_by_default, at)),
        None if consolidates_by_default => Some(Policy {
            is_implied: true,
            cheaper: true,
            ..Policy::default()
        }),
        None => None,
    }
}

fn read_section(file: &ReplaceFile, consolidates_by_default: bool, at: &Place<'_>) -> Policy {
    if file.rebuilt_images && !file.drifted {
        at.key("rebuiltImages")
            .warn("this has no effect without `drifted: true`");
    }

    let older_than = read_positive_duration(&file.older_than, &at.key("olderThan"));
    let unready_for = read_positive_duration(&file.unready_for, &at.key("unreadyFor"));
    let min_saving = read_with(parse_saving, &file.min_saving, &at.key("minSaving"));
    let min_age = read_duration(&file.min_age, &at.key("minAge"));
    let budget = read_with(parse_budget, &file.budget, &at.key("budget"));

    let mut windows = Vec::new();
    for (index, window) in file.windows.iter().enumerate() {
        windows.push(read_window(window, &at.key("windows").item(index)));
    }
    let drain_timeout = read_positive_duration(&file.drain_timeout, &at.key("drainTimeout"));

    let default = Policy::default();
    Policy {
        is_implied: false,
        drifted: file.drifted,
        rebuilt_images: file.rebuilt_images,
        older_than,
        unready_for,
        cheaper: file.cheaper.unwrap_or(consolidates_by_default),
        min_saving: min_saving.unwrap_or(default.min_saving),
        min_age: min_age.unwrap_or(default.min_age),
        budget: budget.unwrap_or(default.budget),
        windows,
        drain_timeout: drain_timeout.unwrap_or(default.drain_timeout),
        restarts_single_replicas: file.restart_single_replicas,
    }
}

fn read_positive_duration(text: &Option<String>, at: &Place<'_>) -> Option<Duration> {
    let duration = read_duration(text, at)?;
    if duration.is_zero() {
        at.error("the duration is zero; write a longer one, or remove the key");
    }
    Some(duration)
}

pub fn read_window(file: &WindowFile, at: &Place<'_>) -> Window {
    let mut days = Vec::new();
    for text in file.days.to_vec() {
        if let Some(day) = at.key("days").check(parse_day(&text)) {
            days.push(day);
        }
    }

    let from = read_with(parse_time_of_day, &file.from, &at.key("from"));
    let to = read_with(parse_time_of_day, &file.to, &at.key("to"));
    let zone = read_with(parse_time_zone, &file.time_zone, &at.key("timeZone"));
    Window {
        days,
        from: from.unwrap_or(0),
        to: to.unwrap_or(END_OF_DAY),
        zone: zone.unwrap_or(TimeZone::UTC),
    }
}

/// Parses an optional key. Returns `None` if it is absent, or if it is invalid and has been reported.
fn read_with<T>(
    parse: fn(&str) -> Result<T, String>,
    text: &Option<String>,
    at: &Place<'_>,
) -> Option<T> {
    let text = text.as_deref()?.trim();
    at.check(parse(text))
}

/// Returns a fraction from 0 to 1.
fn parse_saving(text: &str) -> Result<f64, String> {
    if let Some(number) = text.strip_suffix('%')
        && let Ok(percent) = number.trim_end().parse::<f64>()
        && (0.0..100.0).contains(&percent)
    {
        return Ok(percent / 100.0);
    }
    Err(format!(
        "{text:?} is not a percentage below 100; write one such as 20%"
    ))
}

fn parse_budget(text: &str) -> Result<Share, String> {
    let share = match text.strip_suffix('%') {
        Some(number) => number.trim_end().parse().map(Share::Percent),
        None => text.parse().map(Share::Machines),
    };

    match share {
        Ok(share @ (Share::Percent(1..=100) | Share::Machines(1..=100_000))) => Ok(share),
        _ => Err(format!(
            "{text:?} is not a budget; write a number from 1, or a percentage from 1% to 100%"
        )),
    }
}

/// Accepts a day's full name or its first three letters, in any case.
fn parse_day(text: &str) -> Result<Weekday, String> {
    for day in Weekday::Monday.cycle_forward().take(7) {
        let name = format!("{day:?}");
        if name.eq_ignore_ascii_case(text) || name[..3].eq_ignore_ascii_case(text) {
            return Ok(day);
        }
    }
    Err(format!(
        "{text:?} is not a day; write Mon, Tue, Wed, Thu, Fri, Sat or Sun"
    ))
}

/// Returns the minutes since midnight.
fn parse_time_of_day(text: &str) -> Result<u16, String> {
    if text == "24:00" {
        return Ok(END_OF_DAY);
    }

    let time = Time::strptime("%H:%M", text)
        .map_err(|_| format!("{text:?} is not a time of day; write one such as \"02:00\""))?;
    let minutes = i16::from(time.hour()) * 60 + i16::from(time.minute());
    Ok(minutes.unsigned_abs())
}

fn parse_time_zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text)
        .map_err(|_| format!("{text:?} is not a time zone; write one such as Europe/Berlin or UTC"))
}
