//! Reads a listing row by row, so that one malformed row does not hide the others.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Enough of an id or a name to find the row by.
const MAX_CHARS: usize = 100;

/// A row of a listing, or its id and name if it cannot be parsed.
pub struct Row<T>(pub Result<T, Unreadable>);

#[derive(Clone, Debug, derive_more::Display)]
#[display(
    "the entry {name:?} (id {}) cannot be read and is ignored: {problem}; check it in the \
     cloud's console, and report a davit bug if it looks normal there",
    id.escape_debug()
)]
pub struct Unreadable {
    pub id: String,
    name: String,
    problem: String,
}

impl Unreadable {
    fn new(json: &str, error: &serde_json::Error) -> Self {
        let row: Value = serde_json::from_str(json).unwrap_or_default();

        // serde's errors quote the values that it rejects, and those could be secrets. Only its
        // message about a missing field is safe to show.
        let message = error.to_string();
        let cause = message.split(" at line").next().unwrap_or_default();
        let problem = if cause.starts_with("missing field") {
            cause
        } else {
            "a value has an unexpected format"
        };

        Self {
            id: abbreviate(&row["id"]),
            name: abbreviate(&row["name"]),
            problem: problem.to_owned(),
        }
    }
}

fn abbreviate(value: &Value) -> String {
    let text = match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.chars().take(MAX_CHARS).collect()
}

impl<T> Row<T> {
    /// Logs and drops an unreadable row.
    ///
    /// This suits rows that matter only when the config names them, because that name is then
    /// reported as missing.
    pub fn or_warn(self, call: &str) -> Option<T> {
        match self.0 {
            Ok(row) => Some(row),
            Err(unreadable) => {
                tracing::warn!("in the reply to {call}, {unreadable}");
                None
            }
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Row<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let row = serde_json::from_str(json).map_err(|error| Unreadable::new(json, &error));
        Ok(Self(row))
    }
}
