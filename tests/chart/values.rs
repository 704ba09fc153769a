//! The defaults and the schema describe the same values.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::helm::{chart_file, yaml};

/// Asserts that an object's schema is closed and has exactly the keys of its defaults, and does the
/// same for each object below it. Returns the paths of the values at which that ends.
fn compare(root: &Value, schema: &Value, defaults: &Value, path: &str) -> Vec<String> {
    let schema = match schema["$ref"].as_str() {
        Some("#/definitions/image") => &root["definitions"]["image"],
        _ => schema,
    };

    // The keys of `affinity` are Kubernetes' own, so they have no defaults.
    let properties = match schema["properties"].as_object() {
        Some(properties) if path != ".affinity" => properties,
        _ => return vec![path.to_owned()],
    };
    assert_eq!(schema["additionalProperties"], false, "`{path}` is open");

    // Helm hands `global` to every subchart.
    let in_schema: BTreeSet<_> = properties.keys().filter(|name| *name != "global").collect();
    let in_defaults: BTreeSet<_> = defaults.as_object().unwrap().keys().collect();
    assert_eq!(in_schema, in_defaults, "the keys of `{path}`");

    let mut leaves = Vec::new();
    for name in in_schema {
        let path = format!("{path}.{name}");
        leaves.extend(compare(root, &properties[name], &defaults[name], &path));
    }
    leaves
}

#[test]
fn every_value_has_a_default_and_a_closed_schema() {
    let schema: Value = serde_json::from_str(&chart_file("values.schema.json")).unwrap();
    let defaults = yaml(&chart_file("values.yaml"));

    let compared = compare(&schema, &schema, &defaults, "");

    assert!(compared.contains(&".autoscaler.image.tag".to_owned()));
}

#[test]
fn the_chart_has_the_crates_version() {
    let chart = yaml(&chart_file("Chart.yaml"));
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}
