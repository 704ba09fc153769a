//! Generates the manual's reference of config keys from the structs, and checks that it is current.

use std::fmt::Write;
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use super::file::{CloudFile, ConfigFile, GroupFile};
use crate::settings::conform::schema_of;
use crate::settings::form::{Form, forms};

const GENERATED_FROM_HERE: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test config::reference -->\n";

/// A table of the keys of a map, with those of nested maps under their dotted paths. The keys
/// in `stop_at` get a row, but their children do not.
fn table(title: &str, schema: &Value, stop_at: &[&str]) -> String {
    let mut text = format!("\n## {title}\n\n| Key | Value | Meaning |\n|---|---|---|\n");
    rows(&mut text, "", schema, stop_at);
    text
}

fn rows(text: &mut String, prefix: &str, schema: &Value, stop_at: &[&str]) {
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        let Some(description) = schema["description"].as_str() else {
            panic!("{prefix}{key} needs a doc comment");
        };
        let meaning = description.split_whitespace().join(" ").replace('|', "\\|");
        let forms = forms(schema);
        let value = forms.iter().map(Form::describe).dedup().join(" or ");
        writeln!(text, "| `{prefix}{key}` | {value} | {meaning} |").unwrap();

        if stop_at.contains(&key.as_str()) {
            continue;
        }
        for form in forms {
            rows(text, &format!("{prefix}{key}."), form.schema, &[]);
            rows(
                text,
                &format!("{prefix}{key}[]."),
                &form.schema["items"],
                &[],
            );
        }
    }
}

#[test]
fn the_reference_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference/configuration.md");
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
        "docs/reference/configuration.md is stale: UPDATE_DOCS=1 cargo test config::reference"
    );
}
