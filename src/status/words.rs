//! Counts, times and prices as people read them.

use jiff::Timestamp;

const NAMES_SHOWN: usize = 3;

/// Such as `1 machine` or `2 machines`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>, total: usize) -> String {
    let shown: Vec<&str> = names.into_iter().take(NAMES_SHOWN).collect();
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The time from one moment to a later one, in the largest unit that leaves two of it.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn price(hourly: Option<f64>, currency: Option<&str>) -> String {
    match (hourly, currency) {
        (None, _) => "-".to_owned(),
        (Some(hourly), None) => format!("{hourly:.4}"),
        (Some(hourly), Some(currency)) => format!("{hourly:.4} {currency}"),
    }
}

/// A sum such as that of a month, to the cent.
pub fn money(amount: f64, currency: Option<&str>) -> String {
    match currency {
        Some(currency) => format!("{amount:.2} {currency}"),
        None => format!("{amount:.2}"),
    }
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}

/// What a fallback costs over the first choice.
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
