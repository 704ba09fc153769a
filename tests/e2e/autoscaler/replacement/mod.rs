//! Rolls and repairs, with real Deployments and disruption budgets.

mod annotations;
mod failures;
mod full_roll;
mod local_volumes;
mod repairs;
mod rolls;
mod scene;
mod scheduling;

use std::time::Duration;

use serde_json::Value;

use crate::harness::{Autoscaler, Davit, World, user_data};
use support::Options;

/// A roll takes about a minute for each machine, and stock is read every few minutes.
const PATIENCE: Duration = Duration::from_secs(12 * 60);
/// davit looks at its Nodes every five seconds, so it does twice in so many loops of a second.
const QUIET_LOOPS: usize = 12;
/// The hard taint.
const RETIRING_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-retiring";
/// A successor's label, which names the old machine.
const REPLACES_LABEL: &str = "davit/replaces";

async fn start_world(name: &str) -> World {
    let options = Options {
        controllers: &[
            "deployment",
            "replicaset",
            "statefulset",
            "disruption",
            "persistentvolume-binder",
            "pv-protection",
            "pvc-protection",
        ],
        ..Options::default()
    };
    World::start_with(name, options).await
}

/// Starts the autoscaler with the chart's flags for these groups, and waits for its first loop.
async fn start_autoscaler(
    world: &World,
    davit: &Davit,
    groups: &[Value],
    flags: &[&str],
) -> Autoscaler {
    let mut autoscaler = world.spawn_autoscaler_for(&davit.grpc, &world.config(groups), flags);
    autoscaler.wait_for_loops(1).await;
    world.note("the autoscaler is running");
    autoscaler
}

fn reconfigure(world: &World, groups: &[Value]) {
    world.write("davit.yaml", format!("{:#}", world.config(groups)));
    world.note("the config changes");
}

/// Makes the group's machines drift.
fn change_user_data(group: &mut Value) {
    let name = group["name"].as_str().unwrap();
    group["userData"] = format!("{}# new\n", user_data(name)).into();
}

/// The machine's row among the replacements in a status, or null.
fn row_of<'a>(status: &'a Value, machine: &str) -> &'a Value {
    let mut rows = status["replacements"].as_array().into_iter().flatten();
    let row = rows.find(|row| row["machine"] == machine);
    row.unwrap_or(&Value::Null)
}

fn waits_for(row: &Value) -> &str {
    row["waitsFor"].as_str().unwrap_or_default()
}

/// Fails if any Node has the hard taint, or if the cloud has made more than `machines` in all.
async fn assert_nothing_replaced(world: &World, machines: u64) {
    let bought = world.hetzner.accepted_create_count();
    assert_eq!(bought, machines, "a successor was bought");

    for node in world.kubelets.nodes().await {
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let is_retiring = taints.iter().any(|taint| taint.key == RETIRING_TAINT);
        assert!(!is_retiring, "{:?} is retiring", node.metadata.name);
    }
}
