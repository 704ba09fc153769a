//! Tests the chart's alert rules on series that are recorded from a simulated run.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::Request;

use super::super::*;
use crate::config::Config;
use crate::fleet::Caller;
use crate::grpc::Service;
use crate::grpc::wire::cloud_provider_server::CloudProvider;
use crate::grpc::wire::*;
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::Simulator;
use crate::sim::hetzner::{self, Hetzner};

const MINUTES: usize = 120;

fn call<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(Caller(1));
    request
}

/// Simulates pods that wait for one machine, whose type is sold out for the first `sold_out_for`
/// minutes. `backoffs` has the autoscaler's first and longest backoff, in minutes. Returns each series
/// with one value a minute.
async fn record(
    min_size: u32,
    sold_out_for: usize,
    backoffs: [u64; 2],
) -> BTreeMap<String, Vec<String>> {
    let clock = Clock::simulated();
    let cloud = Simulator::new(Hetzner::new(clock));
    let mut wiring = Wiring::simulated(clock, cloud.clone());
    let text = format!(
        "{{version: 1, cluster: test, clouds: {{main: {{hetzner: {{endpoint: 'http://127.0.0.1:1/v1'}}}}}}, \
         nodeGroups: [{{name: g, minSize: {min_size}, maxSize: 5, machineType: cx23, location: fsn1, \
         image: ubuntu-24.04, userData: x}}]}}"
    );
    let surroundings = ConfigEnvironment {
        variables: [("HCLOUD_TOKEN".into(), hetzner::TOKEN.into())].into(),
        ..ConfigEnvironment::default()
    };
    let config = Config::parse(&text, &surroundings, &Inputs::default()).unwrap();

    let telemetry = Telemetry::new();
    telemetry.attach(&mut wiring);
    let engine = Engine::new(config, wiring).unwrap();
    let _running =
        AbortOnDropHandle::new(tokio::spawn(Arc::clone(&engine).run(Default::default())));
    let davit = Service(Arc::clone(&engine));

    let [mut backoff, longest] = backoffs.map(Duration::from_mins);
    let mut next_try = Instant::now();
    let mut series = BTreeMap::new();
    for minute in 0..=MINUTES {
        cloud.set_sold_out("cx23", "fsn1", minute < sold_out_for);
        for _ in 0..6 {
            sleep(Duration::from_secs(10)).await;
            if autoscale(&davit, next_try <= Instant::now()).await {
                next_try = Instant::now() + backoff;
                backoff = longest.min(backoff * 2);
            }
        }

        let metrics = telemetry.metrics(&engine).unwrap();
        for line in metrics.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let values = series
                .entry(name.to_owned())
                .or_insert_with(|| vec!["stale".to_owned(); MINUTES + 1]);
            values[minute] = value.to_owned();
        }
    }
    series
}

/// One loop of an autoscaler that wants one machine. Returns whether it has seen an order fail.
async fn autoscale(davit: &Service, may_order: bool) -> bool {
    let id = || "g".to_owned();
    davit.refresh(call(RefreshRequest {})).await.unwrap();
    let groups = davit
        .node_groups(call(NodeGroupsRequest {}))
        .await
        .unwrap()
        .into_inner();
    let listed = davit
        .node_group_nodes(call(NodeGroupNodesRequest { id: id() }))
        .await;

    match listed.unwrap().into_inner().instances.pop() {
        None if may_order && groups.node_groups[0].max_size > 0 => {
            let request = NodeGroupIncreaseSizeRequest { id: id(), delta: 1 };
            davit.node_group_increase_size(call(request)).await.is_err()
        }
        Some(instance) if has_failed(&instance) => {
            let node = ExternalGrpcNode {
                provider_id: instance.id.clone(),
                name: instance.id,
                ..Default::default()
            };
            let request = NodeGroupDeleteNodesRequest {
                id: id(),
                nodes: vec![node],
            };
            davit.node_group_delete_nodes(call(request)).await.unwrap();
            true
        }
        _ => false,
    }
}

fn has_failed(instance: &Instance) -> bool {
    instance
        .status
        .as_ref()
        .is_some_and(|status| status.error_info.is_some())
}

/// Each expectation is a minute, and all the alerts that fire in it.
fn assert_fires(series: &BTreeMap<String, Vec<String>>, expected: &[(usize, &[&str])]) {
    let input = series.iter().map(|(name, values)| {
        let (metric, labels) = name.split_once('{').unwrap_or((name, "}"));
        let series = format!("{metric}{{job=\"davit\",instance=\"a\",{labels}");
        json!({"series": series, "values": values.join(" ")})
    });
    let tests = expected.iter().map(|(minute, alerts)| {
        let sample = |name| json!({"labels": format!("{{alertname=\"{name}\"}}"), "value": 1});
        json!({
            "expr": "count by (alertname) (ALERTS{alertstate=\"firing\"})",
            "eval_time": format!("{minute}m"),
            "exp_samples": Vec::from_iter(alerts.iter().map(sample)),
        })
    });
    let cases = json!({
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit/files/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": Vec::from_iter(input), "promql_expr_test": Vec::from_iter(tests)}],
    });

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cases.to_string()).unwrap();
    let output = Command::new("promtool")
        .args(["test", "rules"])
        .arg(file.path())
        .output()
        .unwrap();

    let printed = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&printed)
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn a_lasting_stock_out_fires_under_any_backoff() {
    let firing: &[&str] = &["DavitGroupCannotGrow"];
    for backoffs in [[3, 3], [5, 30]] {
        let series = record(0, usize::MAX, backoffs).await;
        assert_fires(
            &series,
            &[(10, &[]), (35, firing), (64, firing), (120, firing)],
        );
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn a_short_stock_out_fires_nothing() {
    assert_fires(
        &record(1, 8, [3, 3]).await,
        &[(15, &[]), (30, &[]), (120, &[])],
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn a_group_below_its_minimum_fires_until_it_has_a_machine() {
    let both: &[&str] = &["DavitGroupBelowMinimum", "DavitGroupCannotGrow"];
    assert_fires(
        &record(1, 60, [3, 3]).await,
        &[(10, &[]), (17, both), (59, both), (70, &[])],
    );
}
