//! Reads a parsed document into k8s-openapi's types, accepting more than the API server would.
//!
//! Manifests that people save have numbers where strings belong, placeholders where numbers belong,
//! and fields that are newer than these types. So the type of each field decides how its text is
//! read, and a value that does not fit its field reads as empty instead of failing the import.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Map, Value};

use crate::migrate::parse_bool;
use crate::settings::tree::{Kind, Node};

/// k8s-openapi validates the contents of these fields, and the import needs none of them.
const SKIPPED_FIELDS: [&str; 5] = [
    "apiVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "managedFields",
    "status",
];

pub fn read<T: DeserializeOwned>(node: &Node) -> Result<T, Error> {
    T::deserialize(Lenient(node))
}

/// Converts a document to JSON with its fields as they were written: in their order, with the unknown
/// ones, and without defaults for those that are absent.
///
/// A document holds only text. `typed` is the same document after [`read`], serialized again, and
/// tells which of that text is a number or a boolean.
pub fn as_written(node: &Node, typed: &Value) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Text(text) => {
            let scalar = number_or_boolean(text, node.is_plain, typed);
            scalar.unwrap_or_else(|| text.as_str().into())
        }
        Kind::List(items) => {
            let items = items.iter().enumerate();
            items
                .map(|(index, item)| as_written(item, &typed[index]))
                .collect()
        }
        Kind::Map(entries) => {
            let mut object = Map::new();
            for (key, child) in entries {
                if child.kind != Kind::Null {
                    object.insert(key.clone(), as_written(child, &typed[key]));
                } else if typed[key] == "" {
                    // Null means absent, except as the value of a label, where it means empty.
                    object.insert(key.clone(), "".into());
                }
            }
            object.into()
        }
    }
}

/// Returns `None` if the text is to stay text.
fn number_or_boolean(text: &str, is_unquoted: bool, typed: &Value) -> Option<Value> {
    match typed {
        Value::Bool(_) => boolean(text).map(Value::from),
        Value::Number(_) => integer(text).map(Value::from),
        // The field is unknown, so only the lack of quotes can tell.
        Value::Null if is_unquoted => match text.parse::<bool>() {
            Ok(flag) => Some(flag.into()),
            Err(_) => integer(text).map(Value::from),
        },
        _ => None,
    }
}

/// Accepts YAML 1.1's words as well, since kubectl reads that version.
fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "yes" | "on" => Some(true),
        "no" | "off" => Some(false),
        other => parse_bool(other),
    }
}

/// A leading zero means octal, as in the file mode `0644`.
fn integer(text: &str) -> Option<i64> {
    if text.starts_with('0') {
        return i64::from_str_radix(text.trim_start_matches("0o"), 8).ok();
    }
    text.parse().ok()
}

struct Lenient<'de>(&'de Node);

impl<'de> IntoDeserializer<'de> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Lenient<'de> {
    fn text(&self) -> &'de str {
        self.0.text().unwrap_or_default()
    }

    fn entries(&self) -> impl Iterator<Item = (&'de str, Self)> + use<'de> {
        let entries = self.0.entries().iter();
        entries.map(|(key, child)| (key.as_str(), Self(child)))
    }

    /// A Secret is named by `secretName` in a volume and by `name` everywhere else. Either key is
    /// accepted in place of the other.
    fn field_name(&self, key: &'de str, fields: &[&str]) -> &'de str {
        let other = match key {
            "name" => "secretName",
            "secretName" => "name",
            _ => return key,
        };

        let is_mixed_up = !fields.contains(&key) && self.0.get(other).is_none();
        if is_mixed_up { other } else { key }
    }
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    /// Only quantities and ports get here. As in Kubernetes, a null one is zero.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.0.text().unwrap_or("0"))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(boolean(self.text()).unwrap_or_default())
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = integer(self.text()).unwrap_or_default();
        visitor.visit_i32(number.try_into().unwrap_or_default())
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(integer(self.text()).unwrap_or_default())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.kind {
            Kind::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.0.kind {
            Kind::List(items) => items.as_slice(),
            _ => &[],
        };
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(Lenient)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.entries()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let entries = self
            .entries()
            .filter(|(key, _)| !SKIPPED_FIELDS.contains(key))
            .map(|(key, child)| (self.field_name(key, fields), child));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier ignored_any
    }
}
