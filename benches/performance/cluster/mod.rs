//! What davit's view of a large cluster costs, against a real API server and etcd.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `DAVIT_BIN` | The program to measure | |
//! | `BENCH_NODES` | Nodes, all in one group | 5,000 |
//! | `BENCH_PODS` | Bound pods | 100,000 |
//! | `BENCH_SECONDS` | The length of each steady phase, at least 25 | 120 |

mod objects;
mod probe;
mod program;
mod stencil;
mod workloads;

use std::time::{Duration, Instant};

use anyhow::ensure;
use davit::testing::hetzner::{Hetzner, NewServer};
use davit::testing::{Api as _, Clock, Simulator};
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use support::{ControlPlane, Options, eventually};
use tokio::time::sleep;

use crate::cloud::LATENCY;
use crate::process;
use program::{Davit, GROUP, MACHINE_TYPE, UNREADY_FOR};
use workloads::Loader;

/// Go collects garbage at least every two minutes, so each phase of this length has its share.
const PHASE_SECONDS: usize = 120;
/// Below this share of a core, the control plane has finished what it was asked to do.
const QUIET_PERCENT: f64 = 20.0;
const QUIET_SPAN: Duration = Duration::from_secs(10);
/// A control plane that is still busy after this long is measured as it is.
const LONGEST_SETTLING: Duration = Duration::from_secs(300);

pub async fn measure() {
    let nodes = setting("BENCH_NODES", 5000);
    let pods = setting("BENCH_PODS", 100_000);
    let phase = Duration::from_secs(setting("BENCH_SECONDS", PHASE_SECONDS) as u64);
    println!("\n| {nodes} Nodes and {pods} pods | Measured | Target |\n|---|---|---|");

    let options = Options {
        scheduler: false,
        ..Options::default()
    };
    let mut plane = ControlPlane::start_with(options).await;
    let cloud = fleet(nodes);
    let served = cloud.serve().await.unwrap();
    let loader = Loader::new(&plane, &cloud.machines(), pods).await;
    load(&mut plane, &loader, &cloud).await;

    settle(&plane).await;
    let without_davit = cpu_percent(&plane, phase).await;
    row(
        "API server and etcd without davit",
        format!("{without_davit:.1} % of a core"),
        "",
    );

    let davit = Davit::start(&plane, &served.endpoint, &cloud.machines()).await;
    let settling = settle(&plane).await;
    row(
        "From davit's first loop until they are quiet",
        format!("{} s", settling.as_secs()),
        "",
    );
    report_phase(&davit, "from the start through the first lists");

    let with_davit = cpu_percent(&plane, phase).await;
    let added = with_davit - without_davit;
    row(
        "API server and etcd at rest",
        format!("{with_davit:.1} %, {added:+.1}"),
        "Under +5",
    );
    report_phase(&davit, "at rest");
    assert_eq!(cloud.accepted_create_count(), 0, "davit was not at rest");

    let delay = match repair(&plane, &loader, &cloud, phase).await {
        Some(delay) => format!("{delay:.1?}"),
        None => format!("None in {phase:?}"),
    };
    row("From a dead Node to its repair order", delay, "");
    report_phase(&davit, "during the repair");

    roll_under_spend_cap(&davit, &cloud, phase).await;
}

fn setting(name: &str, default: usize) -> usize {
    match std::env::var(name) {
        Ok(text) => text
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a number")),
        Err(_) => default,
    }
}

fn row(figure: &str, measured: String, target: &str) {
    println!("| {figure} | {measured} | {target} |");
}

/// Reports the slowest answer since the last report, and the peak memory since the start.
fn report_phase(davit: &Davit, phase: &str) {
    let answers = davit.probe.take();
    let slowest = format!("{:.1?} of {}", answers.slowest, answers.count);
    row(&format!("Slowest answer {phase}"), slowest, "Under 100 ms");

    let peak = process::memory(davit.pid(), "VmHWM");
    row("Peak RSS so far", format!("{peak:.1} MiB"), "Under 100 MiB");
}

fn fleet(size: usize) -> Simulator<Hetzner> {
    let cloud = Simulator::new(Hetzner::new(Clock::System));
    for index in 0..size {
        cloud.add_server(NewServer {
            server_type: MACHINE_TYPE,
            labels: &[
                ("davit/cluster", "bench"),
                ("davit/node-group", GROUP),
                ("hcloud/node-group", GROUP),
            ],
            ..NewServer::named(&format!("{GROUP}-{index:012x}"))
        });
    }
    cloud.set_latency(LATENCY);
    cloud
}

/// Fills etcd while the API server is down, which then reads each object once, in its first list.
async fn load(plane: &mut ControlPlane, loader: &Loader, cloud: &Simulator<Hetzner>) {
    let began = Instant::now();
    plane.stop_api_server();
    let machines = cloud.machines();
    loader.store_nodes(&machines).await;
    let stored = loader.store_workloads(&machines).await;
    row("Filling etcd", format!("{:.1?}", began.elapsed()), "");

    let began = Instant::now();
    plane.restart_api_server().await;
    for (resource, expected) in stored {
        eventually(
            &format!("the API server to serve the {resource}"),
            async || {
                let served = workloads::count(plane, resource).await?;
                ensure!(served == expected, "it has {served} of {expected}");
                Ok(())
            },
        )
        .await;
    }
    row(
        "Starting the API server on it",
        format!("{:.1?}", began.elapsed()),
        "",
    );
}

/// The share of a core that the API server and etcd use over the next `span`.
async fn cpu_percent(plane: &ControlPlane, span: Duration) -> f64 {
    let used = || -> Duration { plane.server_ids().into_iter().map(process::cpu_time).sum() };
    let before = used();
    let began = Instant::now();

    sleep(span).await;
    100.0
        * used()
            .saturating_sub(before)
            .div_duration_f64(began.elapsed())
}

/// Waits until the control plane is quiet, and returns how long that took.
async fn settle(plane: &ControlPlane) -> Duration {
    let began = Instant::now();
    loop {
        let waited = began.elapsed();
        if waited > LONGEST_SETTLING || cpu_percent(plane, QUIET_SPAN).await < QUIET_PERCENT {
            return waited;
        }
    }
}

/// Reports a Node as unready for all of `unreadyFor`, and times the order of its successor.
async fn repair(
    plane: &ControlPlane,
    loader: &Loader,
    cloud: &Simulator<Hetzner>,
    limit: Duration,
) -> Option<Duration> {
    let dead = cloud.machines().remove(0).name;
    set_readiness(plane, &dead, "Unknown", Timestamp::now() - UNREADY_FOR).await;

    let began = Instant::now();
    while cloud.accepted_create_count() == 0 && began.elapsed() < limit {
        sleep(Duration::from_millis(50)).await;
    }
    let delay = began.elapsed();

    // The roll is to wait on the spend cap alone, so no Node may stay unready or unregistered.
    set_readiness(plane, &dead, "True", Timestamp::now()).await;
    let order = cloud.accepted_creates().pop()?;
    let mut successor = cloud.machines();
    successor.retain(|machine| machine.name == order.name);
    loader.store_nodes(&successor).await;
    Some(delay)
}

async fn set_readiness(plane: &ControlPlane, node: &str, status: &str, since: Timestamp) {
    let since = format!("{since:.0}");
    let condition = json!({"type": "Ready", "status": status, "lastTransitionTime": since});
    let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));

    let nodes = Api::<Node>::all(plane.client());
    let params = PatchParams::default();
    nodes.patch_status(node, &params, &patch).await.unwrap();
}

async fn roll_under_spend_cap(davit: &Davit, cloud: &Simulator<Hetzner>, phase: Duration) {
    let bought = cloud.accepted_create_count();
    davit.change_image_under_spend_cap();
    sleep(phase).await;
    report_phase(davit, "during a roll that waits on the spend cap");

    let status = davit.status().await;
    let rows = status["replacements"].as_array().unwrap();
    let drifted = rows.iter().filter(|row| row["reason"] == "drifted");
    let waits = drifted
        .map(|row| row["waitsFor"].as_str().unwrap())
        .counts();
    let total: usize = waits.values().sum();
    assert_eq!(
        total,
        cloud.server_count(),
        "not every machine is in the roll"
    );
    assert_eq!(
        cloud.accepted_create_count(),
        bought,
        "the spend cap did not hold"
    );

    for (wait, count) in waits
        .into_iter()
        .sorted_by_key(|(_, count)| *count)
        .rev()
        .take(3)
    {
        row(
            &format!("Machines that wait for {wait}"),
            count.to_string(),
            "",
        );
    }
}
