//! Reads a listing row by row, so that one odd row does not hide the others.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Enough of an id or a name to find the row by.
const MAX_CHARS: usize = 100;

/// A row of a listing, or what could be made out of it.
pub struct Row<T>(pub Result<T, Unreadable>);

#[derive(Clone, Debug, derive_more::Display)]
#[display(
    "the row {name:?} (id {}) cannot be read and is left out: {problem}; look at it in the \
     cloud's console, and report this if it is sound",
    id.escape_debug()
)]
pub struct Unreadable {
    pub id: String,
    name: String,
    problem: String,
}

impl<T> Row<T> {
    /// For rows that only a name in the config refers to. Such a name is then reported as missing.
    pub fn or_warn(self, call: &str) -> Option<T> {
        let warn = |row| tracing::warn!("in the reply to {call}, {row}");
        self.0.map_err(warn).ok()
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Row<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        Ok(Self(serde_json::from_str(text).map_err(|error| {
            let row: Value = serde_json::from_str(text).unwrap_or_default();
            let field = |key: &str| {
                let text = row[key].as_str().map_or(row[key].to_string(), Into::into);
                text.chars().take(MAX_CHARS).collect()
            };
            // serde quotes the values that it cannot take, so only a missing key is told.
            let words = error.to_string();
            let missing = words.split(" at line").next();
            let missing = missing.filter(|words| words.starts_with("missing field"));
            Unreadable {
                id: field("id"),
                name: field("name"),
                problem: missing.unwrap_or("a value has an unknown form").to_owned(),
            }
        })))
    }
}
