//! The config's JSON Schema, for editors and for the chart.

use serde_json::{Map, Value, json};

use super::SCHEMA;
use crate::settings::conform::forms;

pub fn json_schema() -> Value {
    let mut schema = json!({"$schema": SCHEMA["$schema"], "title": "davit config"});
    if let (Value::Object(keys), Value::Object(root)) =
        (&mut schema, form("object", &SCHEMA, false))
    {
        keys.extend(root);
    }
    schema["patternProperties"] = json!({"^x-": {}});
    schema
}

/// The first entry of each `type` is davit's own. The others are what it takes in its place.
fn publish(schema: &Value, is_item: bool) -> Value {
    let all = forms(schema)
        .into_iter()
        .map(|(name, it)| form(name, it, is_item));
    let mut published = match <[Value; 1]>::try_from(Vec::from_iter(all)) {
        Ok([only]) => only,
        Err(several) => json!({"anyOf": several}),
    };
    if let Some(text) = schema["description"].as_str() {
        published["description"] = text.replace('\n', " ").into();
    }
    published
}

fn form(name: &str, schema: &Value, is_item: bool) -> Value {
    let mut types = vec![name];
    if name == "string" && schema.get("enum").is_none() {
        types.extend(["number", "boolean"]);
    }
    // Null takes a default back.
    types.extend((!is_item).then_some("null"));
    let mut form = json!({"type": types});
    match name {
        "object" => {
            if let Some(known) = schema["properties"].as_object() {
                let known = known
                    .iter()
                    .map(|(key, it)| (key.clone(), publish(it, false)));
                form["properties"] = Map::from_iter(known).into();
            }
            let others = schema
                .get("additionalProperties")
                .filter(|it| it.is_object());
            form["additionalProperties"] = others.map_or(false.into(), |it| publish(it, false));
            // Outside a list, `defaults` may supply the key.
            if let (true, Some(required)) = (is_item, schema.get("required")) {
                form["required"] = required.clone();
            }
        }
        "array" => form["items"] = publish(&schema["items"], true),
        "integer" | "number" => {
            form["minimum"] = schema.get("minimum").cloned().unwrap_or(0.into());
            form["maximum"] = schema.get("maximum").cloned().unwrap_or(i32::MAX.into());
        }
        _ => {}
    }
    if let Some(choices) = schema["enum"].as_array() {
        let words = choices.iter().filter(|it| it.is_string()).cloned();
        form["enum"] = words.chain((!is_item).then_some(Value::Null)).collect();
    }
    form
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
        "it is stale: UPDATE_DOCS=1 cargo test config::schema"
    );
}
