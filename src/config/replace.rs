//! Checks a group's `replace` section.

use std::time::Duration;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

use super::file::{GroupFile, ReplaceFile, WindowFile};
use super::group::read_duration;
use crate::model::{Policy, Share, Window};
use crate::settings::Place;

/// `None` if the group replaces nothing unasked. davit chose the types of a group with requirements, so by
/// default it may also change them.
pub fn read(group: &GroupFile, at: &Place<'_>) -> Option<Policy> {
    let has_requirements = group.requirements.is_some();
    match &group.replace {
        Some(file) => Some(read_section(file, has_requirements, at)),
        None if has_requirements => Some(Policy {
            is_implied: true,
            cheaper: true,
            ..Policy::default()
        }),
        None => None,
    }
}

fn read_section(file: &ReplaceFile, has_requirements: bool, at: &Place<'_>) -> Policy {
    let default = Policy::default();
    let duration = |key, text| {
        let duration = read_duration(text, &at.key(key));
        if duration == Some(Duration::ZERO) {
            (at.key(key)).fault("it is zero; write a longer time, or remove the key");
        }
        duration
    };
    let windows = file.windows.iter().enumerate();
    let windows = windows.map(|(index, it)| read_window(it, &at.key("windows").item(index)));
    if file.rebuilt_images && !file.drifted {
        (at.key("rebuiltImages")).warn("it has no effect without `drifted: true`");
    }
    Policy {
        is_implied: false,
        drifted: file.drifted,
        rebuilt_images: file.rebuilt_images,
        older_than: duration("olderThan", &file.older_than),
        unready_for: duration("unreadyFor", &file.unready_for),
        cheaper: file.cheaper.unwrap_or(has_requirements),
        min_saving: parsed(&file.min_saving, saving, &at.key("minSaving"))
            .unwrap_or(default.min_saving),
        min_age: read_duration(&file.min_age, &at.key("minAge")).unwrap_or(default.min_age),
        budget: parsed(&file.budget, share, &at.key("budget")).unwrap_or(default.budget),
        windows: windows.collect(),
        drain_timeout: duration("drainTimeout", &file.drain_timeout)
            .unwrap_or(default.drain_timeout),
        restarts_single_replicas: file.restart_single_replicas,
    }
}

pub fn read_window(file: &WindowFile, at: &Place<'_>) -> Window {
    let (days, read_day) = (file.days.to_vec(), |it: &String| {
        at.key("days").check(day(it))
    });
    Window {
        days: days.iter().filter_map(read_day).collect(),
        from: parsed(&file.from, minute, &at.key("from")).unwrap_or(0),
        to: parsed(&file.to, minute, &at.key("to")).unwrap_or(24 * 60),
        zone: parsed(&file.time_zone, zone, &at.key("timeZone")).unwrap_or(TimeZone::UTC),
    }
}

fn parsed<T>(
    text: &Option<String>,
    parse: fn(&str) -> Result<T, String>,
    at: &Place<'_>,
) -> Option<T> {
    at.check(parse(text.as_deref()?.trim()))
}

fn saving(text: &str) -> Result<f64, String> {
    let percent = (text.strip_suffix('%')).and_then(|it| it.trim_end().parse::<f64>().ok());
    let saving = percent.filter(|it| (0.0..100.0).contains(it));
    saving
        .map(|percent| percent / 100.0)
        .ok_or_else(|| format!("{text:?} is not a percentage below 100; write one such as 20%"))
}

fn share(text: &str) -> Result<Share, String> {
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

fn day(text: &str) -> Result<Weekday, String> {
    let is_named = |day: &Weekday| {
        let name = format!("{day:?}");
        name.eq_ignore_ascii_case(text) || name[..3].eq_ignore_ascii_case(text)
    };
    let day = Weekday::Monday.cycle_forward().take(7).find(is_named);
    day.ok_or_else(|| format!("{text:?} is not a day; write Mon, Tue, Wed, Thu, Fri, Sat or Sun"))
}

fn minute(text: &str) -> Result<u16, String> {
    match Time::strptime("%H:%M", text) {
        Ok(time) => Ok((i16::from(time.hour()) * 60 + i16::from(time.minute())).unsigned_abs()),
        Err(_) if text == "24:00" => Ok(24 * 60),
        Err(_) => Err(format!(
            "{text:?} is not a time of day; write one such as \"02:00\""
        )),
    }
}

fn zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text)
        .map_err(|_| format!("{text:?} is not a time zone; write one such as Europe/Berlin or UTC"))
}
