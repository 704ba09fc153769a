//! The alert rules and the dashboard.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use davit::testing::metric_labels;
use serde_json::{Value, json};

use crate::helm::{MONITORING, Release, chart_file, items, yaml};
use support::run;

fn dashboard() -> Value {
    serde_json::from_str(&chart_file("files/dashboard.json")).unwrap()
}

fn alerts() -> Value {
    yaml(&chart_file("files/alerts.yaml"))["groups"][0]["rules"].take()
}

fn queries(dashboard: &Value) -> impl Iterator<Item = &Value> {
    items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .filter(|word| word.starts_with(|first: char| first.is_ascii_alphabetic()))
}

/// Every word of a query must be a metric, a label of one of those metrics, or PromQL's own.
/// Returns the labels.
#[track_caller]
fn assert_real_names(query: &str) -> BTreeSet<String> {
    const PROMQL: &str = "absent and by count histogram_quantile increase label_values \
        last_over_time max max_over_time min offset on or rate sum time unless vector";
    let outside_quotes: Vec<&str> = query.split('"').step_by(2).collect();
    let mut unknown: BTreeSet<&str> = outside_quotes.into_iter().flat_map(words).collect();

    let mut labels = BTreeSet::from(["instance", "job", "namespace"].map(String::from));
    let before = unknown.len();
    for (metric, names) in metric_labels() {
        if unknown.remove(metric.as_str()) {
            labels.extend(names);
        }
    }
    assert!(unknown.len() < before, "no metric in {query}");

    unknown.retain(|word| !labels.contains(*word) && !words(PROMQL).any(|own| own == *word));
    assert!(unknown.is_empty(), "{unknown:?} in {query}");
    labels
}

#[test]
fn queries_name_only_real_metrics_and_labels() {
    let dashboard = dashboard();
    assert!(queries(&dashboard).count() > 20);

    for query in queries(&dashboard) {
        let labels = assert_real_names(query["expr"].as_str().unwrap());
        let legend = query["legendFormat"].as_str().unwrap_or_default();
        for placeholder in legend.split("{{").skip(1) {
            let label = words(placeholder).next().unwrap();
            assert!(labels.contains(label), "{label} in {legend}");
        }
    }

    for variable in items(&dashboard["templating"]["list"]) {
        if variable["type"] == "query" {
            assert_real_names(variable["query"].as_str().unwrap());
        }
    }

    for alert in items(&alerts()) {
        assert_real_names(alert["expr"].as_str().unwrap());
    }
}

#[test]
fn every_metric_but_the_count_of_reloads_has_a_panel_or_an_alert() {
    let text = chart_file("files/dashboard.json") + &chart_file("files/alerts.yaml");
    let used: BTreeSet<&str> = words(&text).collect();

    let mut unused = metric_labels();
    unused.retain(|metric, _| !used.contains(metric.as_str()));

    // The dashboard and the alerts watch reloads through `davit_reload_ok`, which needs no rate.
    assert_eq!(Vec::from_iter(unused.keys()), ["davit_reloads_total"]);
}

#[test]
fn panels_fit_the_grid_without_overlap() {
    let mut taken = BTreeSet::new();
    for panel in items(&dashboard()["panels"]) {
        let title = &panel["title"];
        let position = |key: &str| panel["gridPos"][key].as_u64().unwrap();
        let columns = position("x")..position("x") + position("w");
        let rows = position("y")..position("y") + position("h");

        assert!(columns.end <= 24, "{title} is wider than the grid");
        for cell in itertools::iproduct!(columns, rows) {
            assert!(taken.insert(cell), "{title} overlaps another panel");
        }
    }
}

#[test]
fn every_alert_is_tested() {
    let promtool_cases = include_str!("alerts.test.yaml");
    let recorded_cases = include_str!("../../src/telemetry/tests/alerts.rs");

    for alert in items(&alerts()) {
        let name = alert["alert"].as_str().unwrap();
        let fires = format!("alertname=\"{name}\"");
        assert!(
            promtool_cases.contains(&fires) || recorded_cases.contains(name),
            "no test makes {name} fire"
        );
    }
}

fn check_rules(rules: &Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = json!({"groups": [{"name": "davit", "rules": rules}]});
    std::fs::write(&file, groups.to_string()).unwrap();

    let args = ["check", "rules", "--lint-fatal"];
    run(Command::new("promtool").args(args).arg(file.path())).success();
}

#[test]
#[ignore = "needs promtool"]
fn alerts_fire_when_they_should_and_only_then() {
    check_rules(&alerts());
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/chart/alerts.test.yaml");
    run(Command::new("promtool").args(["test", "rules"]).arg(cases)).success();
}

#[test]
#[ignore = "needs promtool"]
fn dashboard_queries_are_valid_promql() {
    let dashboard = dashboard();
    let rules = queries(&dashboard).enumerate().map(|(index, query)| {
        let expr = query["expr"].as_str().unwrap();
        json!({"record": format!("query{index}"), "expr": expr.replace("$__rate_interval", "5m")})
    });
    check_rules(&rules.collect());
}

#[test]
#[ignore = "needs helm and promtool"]
fn the_rendered_rules_select_what_the_service_monitor_scrapes() {
    let release = Release::render(MONITORING);
    let monitor = &release.find("ServiceMonitor", "davit").unwrap()["spec"];
    let service = release.find("Service", "davit-metrics").unwrap();

    for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&service["metadata"]["labels"][label], value);
    }
    for endpoint in items(&monitor["endpoints"]) {
        assert!(items(&service["spec"]["ports"]).any(|port| port["name"] == endpoint["port"]));
    }

    let rules = &release.find("PrometheusRule", "davit").unwrap()["spec"]["groups"][0]["rules"];
    check_rules(rules);
    assert_eq!(items(rules).count(), items(&alerts()).count());
    for rule in items(rules) {
        let expr = rule["expr"].as_str().unwrap();
        let scoped = expr.matches(r#"{job="davit-metrics", namespace="scaling""#);
        assert_eq!(scoped.count(), expr.matches("davit_").count(), "{expr}");
    }

    let shipped = release.file("davit-dashboard", "davit.json");
    assert_eq!(shipped, chart_file("files/dashboard.json"));
}

#[test]
#[ignore = "needs helm"]
fn an_alert_can_be_left_out() {
    let release = Release::render(
        "monitoring:
           serviceMonitor: {enabled: true}
           prometheusRule: {enabled: true, disabledAlerts: [DavitDown]}",
    );
    let rules = &release.find("PrometheusRule", "davit").unwrap()["spec"]["groups"][0]["rules"];
    assert_eq!(items(rules).count(), items(&alerts()).count() - 1);
    assert!(items(rules).all(|rule| rule["alert"] != "DavitDown"));
}
