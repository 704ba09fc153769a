//! Keeps the table in `docs/reference/metrics.md` true to the metrics' own help texts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use prometheus::proto::MetricType;

use crate::telemetry::each_metric;

const PAGE: &str = "docs/reference/metrics.md";
const GENERATED_FROM_HERE: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib metrics_page -->\n";

/// One row for each metric, sorted by name.
fn table() -> String {
    let rows = RefCell::new(BTreeSet::new());
    each_metric(&|metric| {
        for (description, family) in metric.desc().into_iter().zip(metric.collect()) {
            let name = &description.fq_name;
            let kind = match family.get_field_type() {
                MetricType::COUNTER => "counter",
                MetricType::GAUGE => "gauge",
                MetricType::HISTOGRAM => "histogram",
                other => panic!("{name} has the unexpected type {other:?}"),
            };
            let labels = description.variable_labels.iter();
            let labels = labels.map(|label| format!("`{label}`")).join(", ");
            let help = description.help.replace('|', "\\|");

            let row = format!("| `{name}` | {kind} | {labels} | {help} |\n");
            rows.borrow_mut().insert((name.clone(), row));
        }
    });

    let mut table = String::from("| Metric | Type | Labels | Description |\n|---|---|---|---|\n");
    for (_, row) in rows.into_inner() {
        table.push_str(&row);
    }
    table
}

#[test]
fn the_page_of_metrics_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(PAGE);
    let committed = std::fs::read_to_string(&path).unwrap();
    let (introduction, _) = committed.split_once(GENERATED_FROM_HERE).unwrap();

    let current = format!("{introduction}{GENERATED_FROM_HERE}\n{}", table());
    if current == committed {
        return;
    }

    assert!(
        std::env::var_os("UPDATE_DOCS").is_some(),
        "{PAGE} is stale; run `UPDATE_DOCS=1 cargo test --lib metrics_page`"
    );
    std::fs::write(path, current).unwrap();
}
