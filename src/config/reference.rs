//! Keeps the config reference true to the structs.

use std::fmt::Write;
use std::path::Path;

use serde_json::Value;

use super::file::{CloudFile, ConfigFile, GroupFile};
use crate::settings::conform::{describe, forms, schema_of};

const GENERATED_FROM_HERE: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test config::reference -->\n";

/// A table of the keys of a map, with those of nested maps under their dotted paths.
fn table(title: &str, schema: &Value, stop_at: &[&str]) -> String {
    let mut text = format!("\n## {title}\n\n| Key | Value | Meaning |\n|---|---|---|\n");
    rows(&mut text, "", schema, stop_at);
    text
}

fn rows(text: &mut String, prefix: &str, schema: &Value, stop_at: &[&str]) {
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        let meaning = schema["description"].as_str();
        let meaning = meaning.unwrap_or_else(|| panic!("{prefix}{key} needs a doc comment"));
        let mut kinds: Vec<String> = forms(schema)
            .iter()
            .map(|form| describe(form.0, form.1))
            .collect();
        kinds.dedup();
        let meaning = meaning
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .replace('|', "\\|");
        writeln!(
            text,
            "| `{prefix}{key}` | {} | {meaning} |",
            kinds.join(" or ")
        )
        .unwrap();
        if stop_at.contains(&key.as_str()) {
            continue;
        }
        for (_, form) in forms(schema) {
            rows(text, &format!("{prefix}{key}."), form, &[]);
            rows(text, &format!("{prefix}{key}[]."), &form["items"], &[]);
        }
    }
}

#[test]
fn the_reference_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/configuration.md");
    let committed = std::fs::read_to_string(&path).unwrap();
    let (prose, _) = committed.split_once(GENERATED_FROM_HERE).unwrap();
    let current = [
        prose,
        GENERATED_FROM_HERE,
        &table(
            "Top-level keys",
            &schema_of::<ConfigFile>(),
            &["clouds", "defaults", "nodeGroups"],
        ),
        &table("Keys of a cloud", &schema_of::<CloudFile>(), &[]),
        &table("Keys of a node group", &schema_of::<GroupFile>(), &[]),
    ]
    .concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(
        committed == current,
        "docs/configuration.md is stale: UPDATE_DOCS=1 cargo test config::reference"
    );
}
