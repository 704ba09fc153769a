//! The table of alerts, from the chart's rules.

use regex_lite::{Captures, Regex};
use serde_json::Value;

use super::{keep_current, table_header, table_row};
use crate::page::read;

fn row_of(rule: &Value) -> String {
    let name = rule["alert"].as_str().unwrap();
    let annotation = |key: &str| rule["annotations"][key].as_str().unwrap();

    // The test of links follows this one, so it also checks the runbook links of installed charts.
    let runbook = annotation("runbook_url").strip_prefix("docs/").unwrap();
    table_row(&[
        &format!("[{name}](../{runbook})"),
        rule["labels"]["severity"].as_str().unwrap(),
        rule["for"].as_str().unwrap_or("0m"),
        &with_placeholders(annotation("summary")),
        &with_placeholders(annotation("description")),
    ])
}

/// Writes `{{ $labels.group }}` as `GROUP`.
fn with_placeholders(template: &str) -> String {
    let label = Regex::new(r"\{\{ \$labels\.(\w+) \}\}").unwrap();
    let text = label.replace_all(template, |found: &Captures| found[1].to_uppercase());
    let text = text.replace("{{ $value | humanizeTimestamp }}", "TIME");

    assert!(!text.contains("{{"), "no placeholder for a part of: {text}");
    text
}

#[test]
fn the_page_of_alerts_is_current() {
    let file: Value = serde_saphyr::from_str(&read("charts/davit/files/alerts.yaml")).unwrap();

    let mut table = table_header(&["Alert", "Severity", "For", "Summary", "Description"]);
    for group in file["groups"].as_array().unwrap() {
        table.extend(group["rules"].as_array().unwrap().iter().map(row_of));
    }

    keep_current("docs/reference/alerts.md", &table);
}
