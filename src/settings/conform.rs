//! Checks a tree against the JSON Schema of a struct, and deserializes the parts that are valid.
//!
//! serde alone stops at the first error, and cannot read `8` as a string. Here the schema decides
//! what a scalar means. An invalid value is reported and dropped, and the check carries on.

use itertools::Itertools;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::form::{Form, forms, free_form_schema};
use super::helm;
use super::lines::{Lines, key_path};
use super::tree::{Kind, Node};
use super::{Place, Reader};

/// How similar a known key must be to an unknown one to be suggested in its place, from 0 to 1.
const MIN_SIMILARITY: f64 = 0.8;
/// The most items in a list or keys in a map.
pub const MAX_ENTRIES: usize = 1000;
/// Roughly how much memory a value takes, not counting its text.
pub const ENTRY_BYTES: usize = 100;

/// A deserialized value, with the lines that its parts came from.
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

/// Deserializes the node at the path `root`, and reports its errors to `reader`. `schema` must be the
/// schema of `T`.
pub fn check<T>(node: &Node, schema: &Value, root: &str, reader: &Reader<'_>) -> Option<Checked<T>>
where
    T: DeserializeOwned,
{
    let mut checker = Checker {
        reader,
        lines: Lines::default(),
        nearest_known_key: String::new(),
    };
    let json = checker.value(node, schema, root)?;

    match serde_json::from_value(json) {
        Ok(value) => Some(Checked {
            value,
            root: root.to_owned(),
            lines: checker.lines,
        }),
        Err(error) => {
            checker.reject(node, root, error.to_string());
            None
        }
    }
}

/// Walks a tree and converts its valid parts to JSON.
struct Checker<'a> {
    reader: &'a Reader<'a>,
    lines: Lines,
    /// The last key visited that the schema names, as opposed to a free-form key such as a label.
    nearest_known_key: String,
}

impl Checker<'_> {
    /// Returns `None` for an invalid value, after reporting it.
    fn value(&mut self, node: &Node, schema: &Value, path: &str) -> Option<Value> {
        self.reader.charge(node.line, ENTRY_BYTES + path.len())?;
        self.lines.record(path, node.line);
        if node.len() > MAX_ENTRIES {
            self.reject(node, path, too_many(node.len()));
            return None;
        }

        let forms = forms(schema);
        let form_of_type = |json_type: &str| forms.iter().find(|form| form.json_type == json_type);
        match &node.kind {
            Kind::Map(_) | Kind::Null => {
                if let Some(form) = form_of_type("object") {
                    return self.map(node, form.schema, path);
                }
            }
            Kind::List(items) => {
                if let Some(form) = form_of_type("array") {
                    return Some(self.list(items, form.schema, path));
                }
            }
            Kind::Text(text) => {
                if let Some(value) = forms.iter().find_map(|form| form.parse_scalar(text)) {
                    return self.unless_changed_by_helm(node, value, path);
                }
            }
        }

        self.reject(node, path, wrong_type(node, &forms));
        None
    }

    fn unless_changed_by_helm(&mut self, node: &Node, value: Value, path: &str) -> Option<Value> {
        if self.reader.is_helm_map
            && node.is_plain
            && let Some(text) = value.as_str()
            && !helm::survives(text, &self.nearest_known_key)
        {
            let message =
                "Helm reads this as a number or a boolean, and loses its spelling; quote it";
            self.reject(node, path, message.to_owned());
            return None;
        }
        Some(value)
    }

    fn list(&mut self, items: &[Node], schema: &Value, path: &str) -> Value {
        let mut kept = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let written_path = format!("{path}[{index}]");
            if let Some(value) = self.value(item, &schema["items"], &written_path) {
                let kept_path = format!("{path}[{}]", kept.len());
                self.lines.renumber(kept_path, written_path);
                kept.push(value);
            }
        }
        Value::Array(kept)
    }

    /// Returns `None` if a required key is missing or invalid.
    fn map(&mut self, node: &Node, schema: &Value, path: &str) -> Option<Value> {
        let mut kept = Map::new();
        for (key, child) in node.entries() {
            if let Some(value) = self.entry(key, child, schema, path) {
                kept.insert(key.clone(), value);
            }
        }

        let required = schema["required"].as_array().into_iter().flatten();
        let mut is_complete = true;
        for key in required.filter_map(Value::as_str) {
            if kept.contains_key(key) {
                continue;
            }

            is_complete = false;
            let missing_path = key_path(path, key);
            if !self.lines.is_explained(&missing_path) {
                self.reject(node, &missing_path, format!("missing; add `{key}`"));
            }
        }
        is_complete.then_some(Value::Object(kept))
    }

    /// Checks one entry of a map. `map_schema` and `map_path` are those of the map.
    fn entry(
        &mut self,
        key: &str,
        node: &Node,
        map_schema: &Value,
        map_path: &str,
    ) -> Option<Value> {
        let known = map_schema["properties"].get(key);
        if known.is_some() {
            key.clone_into(&mut self.nearest_known_key);
        }

        let Some(schema) = known.or(free_form_schema(map_schema)) else {
            // Top-level keys that start with `x-` exist to hold anchors.
            let is_extension = map_path.is_empty() && key.starts_with("x-");
            if !is_extension {
                self.unknown_key(key, node, map_schema, map_path);
            }
            return None;
        };

        // Null cancels a default, so it counts as absent.
        if node.kind == Kind::Null && !self.reader.bare_keys.contains(&key) {
            return None;
        }
        self.value(node, schema, &key_path(map_path, key))
    }

    fn unknown_key(&mut self, key: &str, node: &Node, map_schema: &Value, map_path: &str) {
        let properties = map_schema["properties"].as_object();
        let known_keys = || properties.into_iter().flat_map(Map::keys);
        let similarity =
            |known: &str| strsim::jaro_winkler(&key.to_lowercase(), &known.to_lowercase());
        let closest =
            known_keys().max_by(|left, right| similarity(left).total_cmp(&similarity(right)));

        let remedy = match closest {
            Some(known) if similarity(known) >= MIN_SIMILARITY => {
                // One typo should give one error, so the intended key is not also reported as missing.
                self.lines.explain(&key_path(map_path, known));
                format!("did you mean `{known}`?")
            }
            _ => format!("remove it, or use one of: {}", known_keys().join(", ")),
        };
        self.reject(
            node,
            &key_path(map_path, key),
            format!("unknown key; {remedy}"),
        );
    }

    fn reject(&mut self, node: &Node, path: &str, message: String) {
        self.lines.explain(path);
        self.reader.error(node.line, path, message);
    }
}

/// The message for a value that fits none of the allowed forms.
fn wrong_type(node: &Node, allowed: &[Form<'_>]) -> String {
    let wanted = allowed.iter().map(Form::describe).join(", or ");
    let found = match node.kind {
        // The text is not quoted, because it could be a secret under the wrong key.
        Kind::Text(_) => "",
        Kind::Map(_) => ", not a map",
        Kind::List(_) => ", not a list",
        Kind::Null => ", not an empty value",
    };
    format!("write {wanted}{found}")
}

/// The message for a list or map with more than [`MAX_ENTRIES`].
pub fn too_many(entries: usize) -> String {
    format!("this has {entries} entries, and the limit is {MAX_ENTRIES}; use fewer")
}
