//! The config's published JSON Schema, for editors and for the chart.
//!
//! The schema that is derived from the structs is stricter than davit. This one also allows what
//! davit accepts in practice, such as a number for a string, or null to cancel a default.

use serde_json::{Map, Value, json};

use super::SCHEMA;
use crate::settings::form::{Form, forms, free_form_schema};

/// Where a value stands. `defaults` is merged into maps and not into lists, so the rules differ.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    MapValue,
    ListItem,
}

pub fn json_schema() -> Value {
    let root = Form {
        json_type: "object",
        schema: &SCHEMA,
    };

    let mut schema = Map::new();
    schema.insert("$schema".to_owned(), SCHEMA["$schema"].clone());
    schema.insert("title".to_owned(), "davit config".into());
    if let Value::Object(keys) = publish_form(root, Position::MapValue) {
        schema.extend(keys);
    }
    schema.insert("patternProperties".to_owned(), json!({"^x-": {}}));
    schema.into()
}

fn publish(schema: &Value, position: Position) -> Value {
    let mut alternatives: Vec<Value> = forms(schema)
        .into_iter()
        .map(|form| publish_form(form, position))
        .collect();
    let mut published = if alternatives.len() == 1 {
        alternatives.remove(0)
    } else {
        json!({"anyOf": alternatives})
    };

    if let Some(description) = schema["description"].as_str() {
        published["description"] = description.replace('\n', " ").into();
    }
    published
}

fn publish_form(form: Form<'_>, position: Position) -> Value {
    let schema = form.schema;
    let is_nullable = position == Position::MapValue;

    // The chart takes the first type as the real one. The others are accepted in its place.
    let mut types = vec![form.json_type];
    if form.json_type == "string" && schema.get("enum").is_none() {
        types.extend(["number", "boolean"]);
    }
    if is_nullable {
        types.push("null");
    }
    let mut published = json!({"type": types});

    match form.json_type {
        "object" => add_keys(&mut published, schema, position),
        "array" => published["items"] = publish(&schema["items"], Position::ListItem),
        "integer" | "number" => {
            published["minimum"] = schema.get("minimum").cloned().unwrap_or(0.into());
            published["maximum"] = schema.get("maximum").cloned().unwrap_or(i32::MAX.into());
        }
        _ => {}
    }

    if let Some(choices) = schema["enum"].as_array() {
        let mut choices = choices.clone();
        choices.retain(Value::is_string);
        if is_nullable {
            choices.push(Value::Null);
        }
        published["enum"] = choices.into();
    }
    published
}

fn add_keys(published: &mut Value, schema: &Value, position: Position) {
    if let Some(known) = schema["properties"].as_object() {
        let mut properties = Map::new();
        for (key, property) in known {
            properties.insert(key.clone(), publish(property, Position::MapValue));
        }
        published["properties"] = properties.into();
    }

    published["additionalProperties"] = match free_form_schema(schema) {
        Some(values) => publish(values, Position::MapValue),
        None => false.into(),
    };

    // Outside a list, `defaults` may supply a required key.
    if position == Position::ListItem
        && let Some(required) = schema.get("required")
    {
        published["required"] = required.clone();
    }
}

#[test]
fn the_charts_copy_is_current() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/charts/davit/files/config.schema.json"
    );
    let current = format!("{:#}\n", json_schema());

    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "the chart's schema is stale; run UPDATE_DOCS=1 cargo test config::schema"
    );
}
