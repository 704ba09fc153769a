//! Builds JSON text from pieces that are already rendered, so that a server type is rendered once
//! and not again for each server.

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone)]
pub struct Json(pub Vec<u8>);

pub trait WriteJson {
    fn write_json(&self, text: &mut Vec<u8>);
}

impl<T: Serialize + ?Sized> WriteJson for T {
    fn write_json(&self, text: &mut Vec<u8>) {
        serde_json::to_writer(text, self).expect("plain data has a JSON form");
    }
}

impl WriteJson for Json {
    fn write_json(&self, text: &mut Vec<u8>) {
        text.extend_from_slice(&self.0);
    }
}

/// An object whose values are serializable or already [`Json`]. `()` stands for null.
macro_rules! object {
    ($($key:tt: $value:expr),+ $(,)?) => {{
        use $crate::sim::hetzner::json::{Json, WriteJson as _};
        let mut text = vec![b'{'];
        $(
            $key.write_json(&mut text);
            text.push(b':');
            $value.write_json(&mut text);
            text.push(b',');
        )+
        text.pop();
        text.push(b'}');
        Json(text)
    }};
}
pub(super) use object;

/// Renders as `[]`.
pub const EMPTY_LIST: [(); 0] = [];

impl Json {
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let mut text = vec![b'['];
        for item in items {
            if text.len() > 1 {
                text.push(b',');
            }
            item.write_json(&mut text);
        }
        text.push(b']');
        Self(text)
    }

    pub fn null() -> Self {
        Self(b"null".to_vec())
    }

    pub fn or_null(json: Option<Self>) -> Self {
        json.unwrap_or_else(Self::null)
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.0).expect("the simulator writes valid JSON")
    }

    pub fn patched(&self, patch: &Value) -> Self {
        let mut value = self.value();
        merge(&mut value, patch);
        Self(value.to_string().into_bytes())
    }
}

impl From<Json> for Bytes {
    fn from(json: Json) -> Self {
        json.0.into()
    }
}

/// Applies `patch` to `target`. Objects are merged key by key, and any other value is replaced.
pub fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, patch) => target.clone_from(patch),
    }
}

/// The API gives times in whole seconds.
pub fn time(time: jiff::Timestamp) -> String {
    format!("{time:.0}")
}
