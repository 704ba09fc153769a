//! Holds a tree against the JSON Schema of a struct, and keeps the parts that fit.
//!
//! serde alone stops at the first fault and cannot read `8` as text. Here the schema decides what
//! a scalar means, and a value that does not fit is reported and left out.

use itertools::Itertools;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::helm;
use super::place::{Lines, Place, Reader};
use super::tree::{Kind, Node};

/// How alike two keys must be for one to be offered in place of the other.
const LIKELY: f64 = 0.8;
/// The most items of a list or keys of a map.
pub const MAX_ENTRIES: usize = 1000;
/// About what a value takes in memory beside its text.
pub const ENTRY_BYTES: usize = 100;

pub struct Checked<T> {
    pub value: T,
    root: String,
    lines: Lines,
}

impl<T> Checked<T> {
    pub fn place<'a>(&'a self, reader: &'a Reader<'a>) -> Place<'a> {
        Place::root(reader, &self.lines, &self.root)
    }
}

pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// `schema` is that of `T`.
pub fn check<T>(node: &Node, schema: &Value, root: &str, reader: &Reader<'_>) -> Option<Checked<T>>
where
    T: DeserializeOwned,
{
    let mut walk = Walk {
        reader,
        lines: Lines::default(),
        key: String::new(),
    };
    let value = walk.value(node, schema, root)?;
    match serde_json::from_value(value) {
        Ok(value) => Some(Checked {
            value,
            root: root.to_owned(),
            lines: walk.lines,
        }),
        Err(error) => walk.refuse(node, root, error.to_string()),
    }
}

struct Walk<'a> {
    reader: &'a Reader<'a>,
    lines: Lines,
    /// The last key on the way here that the schema names.
    key: String,
}

impl Walk<'_> {
    fn value(&mut self, node: &Node, schema: &Value, path: &str) -> Option<Value> {
        self.reader.charge(node.line, ENTRY_BYTES + path.len())?;
        self.lines.record(path, node.line);
        if node.len() > MAX_ENTRIES {
            return self.refuse(node, path, too_many(node.len()));
        }
        let forms = forms(schema);
        let fitting = |wanted: &str| forms.iter().find(|(form, _)| *form == wanted).map(|f| f.1);
        let found = match (&node.kind, fitting("object"), fitting("array")) {
            (Kind::Map(entries), Some(schema), _) => return self.map(node, entries, schema, path),
            (Kind::Null, Some(schema), _) => return self.map(node, &[], schema, path),
            (Kind::List(items), _, Some(schema)) => return Some(self.list(items, schema, path)),
            (Kind::Text(text), _, _) => match forms.iter().find_map(|f| scalar(text, f.0, f.1)) {
                Some(value) if self.is_changed_by_helm(node, &value) => {
                    let message = "Helm reads this as a number or a boolean, and loses its \
                                   spelling; quote it";
                    return self.refuse(node, path, message.to_owned());
                }
                Some(value) => return Some(value),
                // The value is not quoted back, as it could be a secret under the wrong key.
                None => "",
            },
            (Kind::Map(_), ..) => ", not a map",
            (Kind::List(_), ..) => ", not a list",
            (Kind::Null, ..) => ", not an empty value",
        };
        let wanted = forms.iter().map(|f| describe(f.0, f.1)).join(", or ");
        self.refuse(node, path, format!("write {wanted}{found}"))
    }

    fn is_changed_by_helm(&self, node: &Node, value: &Value) -> bool {
        let is_changed = |text| !helm::survives(text, &self.key);
        self.reader.is_helm_map && node.is_plain && value.as_str().is_some_and(is_changed)
    }

    fn list(&mut self, items: &[Node], schema: &Value, path: &str) -> Value {
        let mut kept = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let written = format!("{path}[{index}]");
            if let Some(value) = self.value(item, &schema["items"], &written) {
                self.lines
                    .renumber(format!("{path}[{}]", kept.len()), written);
                kept.push(value);
            }
        }
        Value::Array(kept)
    }

    fn map(
        &mut self,
        node: &Node,
        entries: &[(String, Node)],
        schema: &Value,
        path: &str,
    ) -> Option<Value> {
        let mut kept = Map::new();
        for (key, child) in entries {
            let here = Lines::join(path, key);
            if schema["properties"].get(key).is_some() {
                self.key.clone_from(key);
            }
            let any_key = schema.get("additionalProperties").filter(|s| s.is_object());
            match schema["properties"].get(key).or(any_key) {
                // Null takes back a default, so it counts as absent.
                Some(_) if child.kind == Kind::Null && !self.reader.bare_keys.contains(&&**key) => {
                }
                Some(schema) => {
                    kept.extend(self.value(child, schema, &here).map(|v| (key.clone(), v)))
                }
                // Such keys exist to hold anchors.
                None if path.is_empty() && key.starts_with("x-") => {}
                None => self.unknown_key(key, child, schema, path),
            }
        }
        let required = schema["required"].as_array().into_iter().flatten();
        let required = required.filter_map(Value::as_str);
        let mut whole = true;
        for key in required.filter(|key| !kept.contains_key(*key)) {
            whole = false;
            let here = Lines::join(path, key);
            if !self.lines.is_explained(&here) {
                self.refuse::<()>(node, &here, format!("missing; add `{key}`"));
            }
        }
        whole.then_some(Value::Object(kept))
    }

    fn unknown_key(&mut self, key: &str, node: &Node, schema: &Value, path: &str) {
        let properties = schema["properties"].as_object();
        let known = || properties.into_iter().flat_map(Map::keys);
        let likeness = |name: &str| strsim::jaro_winkler(&key.to_lowercase(), &name.to_lowercase());
        let likely = known().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let remedy = match likely.filter(|name| likeness(name) >= LIKELY) {
            Some(name) => {
                self.lines.explain(&Lines::join(path, name));
                format!("did you mean `{name}`?")
            }
            None => format!("remove it, or use one of: {}", known().join(", ")),
        };
        let here = Lines::join(path, key);
        self.refuse::<()>(node, &here, format!("unknown key; {remedy}"));
    }

    fn refuse<T>(&mut self, node: &Node, path: &str, message: String) -> Option<T> {
        self.lines.explain(path);
        self.reader.fault(node.line, path, message);
        None
    }
}

pub fn too_many(entries: usize) -> String {
    format!("this has {entries} entries, and the limit is {MAX_ENTRIES}; use fewer")
}

/// The JSON types that a schema allows, less null, each with the schema that holds for it.
pub fn forms(schema: &Value) -> Vec<(&str, &Value)> {
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().flat_map(forms).collect();
    }
    let types = match &schema["type"] {
        Value::Array(types) => types,
        one => std::slice::from_ref(one),
    };
    let named = types.iter().filter_map(Value::as_str);
    let named = named.filter(|form| *form != "null");
    named.map(|form| (form, schema)).collect()
}

fn scalar(text: &str, form: &str, schema: &Value) -> Option<Value> {
    let (low, high) = range(schema);
    match form {
        "string" => match schema["enum"].as_array() {
            Some(choices) => {
                let mut choices = choices.iter().filter_map(Value::as_str);
                Some(choices.find(|it| it.eq_ignore_ascii_case(text))?.into())
            }
            None => Some(text.into()),
        },
        "boolean" => match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true.into()),
            "false" | "no" | "off" => Some(false.into()),
            _ => None,
        },
        "integer" | "number" => {
            let number: f64 = text.trim().parse().ok()?;
            match form {
                _ if !(low..=high).contains(&number) => None,
                "number" => Some(number.into()),
                _ => (number.fract() == 0.0).then(|| (number as i64).into()),
            }
        }
        _ => None,
    }
}

fn range(schema: &Value) -> (f64, f64) {
    let high = schema["maximum"].as_f64().unwrap_or(f64::from(i32::MAX));
    (schema["minimum"].as_f64().unwrap_or(0.0), high)
}

pub fn describe(form: &str, schema: &Value) -> String {
    let (low, high) = range(schema);
    let span = match schema.get("maximum") {
        Some(_) => format!("from {low} to {high}"),
        None => format!("of {low} or more"),
    };
    match (form, schema["enum"].as_array()) {
        ("string", Some(choices)) => {
            let names = choices.iter().filter_map(Value::as_str).join(", ");
            format!("one of {names}")
        }
        ("string", None) => "text".to_owned(),
        ("boolean", _) => "true or false".to_owned(),
        ("integer", _) => format!("a whole number {span}"),
        ("number", _) => format!("a number {span}"),
        ("array", _) => "a list".to_owned(),
        _ => "a map".to_owned(),
    }
}
