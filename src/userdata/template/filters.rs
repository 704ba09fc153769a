//! The filters that quote values for JSON, YAML and the shell.
//!
//! Each consumes fuel for what it writes, as the engine's own filters do.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

use crate::userdata::quote;

const MAX_DEPTH: usize = 32;
const BYTES_PER_FUEL: usize = 64;

/// Any value on one line, which is both JSON and YAML.
pub fn json(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    nested_json(state, value, 0)
}

fn nested_json(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<String, Error> {
    if depth > MAX_DEPTH {
        return Err(invalid_operation("the value is nested too deeply"));
    }

    let inner = |value: &Value| nested_json(state, value, depth + 1);
    let text = match value.kind() {
        ValueKind::None => "null".to_owned(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number => value.to_string(),
        ValueKind::Seq | ValueKind::Iterable => format!("[{}]", join_items(value, ", ", inner)?),
        ValueKind::Map => {
            let entry = |key: &Value| {
                let item = inner(&value.get_item(key)?)?;
                Ok(format!("{}: {item}", quote::string(&scalar(key)?)))
            };
            format!("{{{}}}", join_items(value, ", ", entry)?)
        }
        _ => quote::string(&scalar(value)?),
    };

    charge(state, text)
}

/// Text as one word, or a list as a word for each item.
pub fn shell(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    let word = |value: &Value| charge(state, quote::shell(&scalar(value)?));
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => join_items(value, " ", word),
        _ => word(value),
    }
}

fn join_items(
    items: &Value,
    separator: &str,
    write: impl Fn(&Value) -> Result<String, Error>,
) -> Result<String, Error> {
    let mut written = Vec::new();
    for item in items.try_iter()? {
        written.push(write(&item)?);
    }
    Ok(written.join(separator))
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::String | ValueKind::Number => Ok(value.to_string()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        kind => Err(invalid_operation(format!(
            "a value of type {kind} cannot be quoted here"
        ))),
    }
}

fn charge(state: &State<'_, '_>, text: String) -> Result<String, Error> {
    state.consume_fuel((1 + text.len() / BYTES_PER_FUEL) as u64)?;
    Ok(text)
}

fn invalid_operation(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}
