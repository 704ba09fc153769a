//! Reads the kinds of value that several keys share: durations, memory sizes and required names.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::model::Quantity;
use crate::settings::{Place, Texts};

const MAX_DURATION: Duration = Duration::from_hours(365 * 24);
/// No machine has less memory, so a smaller figure must be missing its unit.
const MIN_MEMORY_MEBIBYTES: u64 = 16;

pub fn read_duration(text: &Option<String>, at: &Place<'_>) -> Option<Duration> {
    at.check(parse_duration(text.as_deref()?))
}

/// Parses a duration such as `90s`, `1h30m` or `30d`. Only `0` needs no unit.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match parse_any_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        _ => Err(format!(
            "{text:?} is not a duration of up to a year; write one such as 90s, 1h30m or 30d"
        )),
    }
}

fn parse_any_duration(text: &str) -> Result<Duration, jiff::Error> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }

    let span: Span = text.parse()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours())?;
    Duration::try_from(signed)
}

pub fn read_memory(text: &Option<String>, at: &Place<'_>) -> Option<Quantity> {
    let text = text.as_deref()?;
    let memory: Quantity = at.parse(text)?;

    if memory > Quantity::ZERO && memory < Quantity::mebibytes(MIN_MEMORY_MEBIBYTES) {
        at.error(format!(
            "{text:?} is less memory than any machine has; give it a unit, as in 4Gi"
        ));
        return None;
    }
    Some(memory)
}

/// Reads one or more names. `what` completes the message "missing; name ...".
pub fn read_required(texts: &Texts, what: &str, at: &Place<'_>) -> Vec<String> {
    let names = texts.to_vec();
    if names.is_empty() || names.iter().any(String::is_empty) {
        at.missing(format!("missing; name {what}"));
    }
    names
}
