//! The table of chart values, from the comments in `values.yaml`.
//!
//! A key with a comment directly above it gets a row. A key without one has to be a map, whose keys are
//! treated in the same way. So no value can be left out.

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{keep_current, table_header, table_row};
use crate::page::read;

struct Key {
    /// Such as `["image", "tag"]`.
    path: Vec<String>,
    /// Counted from 1.
    line: usize,
}

/// Every key that is not inside a list, in the order of the file.
fn keys_in(yaml: &str) -> Vec<Key> {
    let mut keys = Vec::new();
    // The keys whose values are being read, from the outermost.
    let mut path = Vec::new();
    let mut open_maps = 0;
    let mut open_lists = 0;

    for parsed in Parser::new_from_str(yaml) {
        let (event, span) = parsed.unwrap();
        let expects_key = path.len() < open_maps;
        match event {
            Event::SequenceStart(..) => open_lists += 1,
            Event::SequenceEnd => {
                open_lists -= 1;
                if open_lists == 0 {
                    path.pop();
                }
            }
            _ if open_lists > 0 => {}
            Event::MappingStart(..) => open_maps += 1,
            Event::MappingEnd => {
                open_maps -= 1;
                path.pop();
            }
            Event::Scalar(name, ..) if expects_key => {
                path.push(name.into_owned());
                keys.push(Key {
                    path: path.clone(),
                    line: span.start.line(),
                });
            }
            Event::Scalar(..) => {
                path.pop();
            }
            _ => {}
        }
    }
    keys
}

/// The comment that ends on the line above, as one paragraph.
fn comment_above(yaml: &str, line: usize) -> String {
    let mut comment = Vec::new();
    for earlier_line in yaml.lines().take(line - 1) {
        match earlier_line.trim_start().strip_prefix('#') {
            Some(text) => comment.push(text.trim()),
            None => comment.clear(),
        }
    }
    comment.join(" ")
}

fn table_of(yaml: &str) -> String {
    let defaults: Value = serde_saphyr::from_str(yaml).unwrap();

    let mut table = table_header(&["Value", "Default", "Description"]);
    let mut described: Vec<Vec<String>> = Vec::new();
    for key in keys_in(yaml) {
        if described.iter().any(|parent| key.path.starts_with(parent)) {
            continue;
        }

        let name = key.path.join(".");
        let default = key.path.iter().fold(&defaults, |map, step| &map[step]);
        let comment = comment_above(yaml, key.line);
        if comment.is_empty() {
            let has_keys = default.as_object().is_some_and(|map| !map.is_empty());
            assert!(has_keys, "{name} needs a comment above it");
            continue;
        }

        table += &table_row(&[&format!("`{name}`"), &format!("`{default}`"), &comment]);
        described.push(key.path);
    }
    table
}

#[test]
fn the_page_of_chart_values_is_current() {
    let table = table_of(&read("charts/davit/values.yaml"));

    keep_current("docs/reference/chart-values.md", &table);
}

#[test]
#[should_panic(expected = "image.tag needs a comment")]
fn a_value_without_a_comment_is_refused() {
    table_of("image:\n  # The name.\n  repository: davit\n  tag: latest\n");
}
