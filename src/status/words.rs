//! Formats counts, times and prices for people to read.

use jiff::Timestamp;

const NAMES_SHOWN: usize = 3;

/// Such as `1 machine` or `2 machines`.
pub fn count(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// The first few names, and how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>, total: usize) -> String {
    let shown: Vec<&str> = names.into_iter().take(NAMES_SHOWN).collect();
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The time from one moment to a later one, in the largest unit of which there are at least two.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// Adds up costs. `Iterator::sum` gives minus zero for no items, which would be shown as `-0.00`.
pub(super) fn total(costs: impl Iterator<Item = f64>) -> f64 {
    costs.fold(0.0, |sum, cost| sum + cost)
}

/// An hourly price, or a dash if it is unknown.
pub fn price(hourly: Option<f64>, currency: Option<&str>) -> String {
    match (hourly, currency) {
        (None, _) => "-".to_owned(),
        (Some(hourly), None) => format!("{hourly:.4}"),
        (Some(hourly), Some(currency)) => format!("{hourly:.4} {currency}"),
    }
}

/// A larger amount, such as a monthly cost, rounded to the cent.
pub fn money(amount: f64, currency: Option<&str>) -> String {
    match currency {
        Some(currency) => format!("{amount:.2} {currency}"),
        None => format!("{amount:.2}"),
    }
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}

/// How much more a fallback costs than the first choice.
pub fn premium(hourly: f64) -> String {
    match format!("{:.4}", hourly.abs()).as_str() {
        "0.0000" => "no extra cost".to_owned(),
        amount if hourly < 0.0 => format!("{amount} less an hour"),
        amount => format!("{amount} more an hour"),
    }
}

pub fn or_dash(text: &str) -> &str {
    if text.is_empty() { "-" } else { text }
}
