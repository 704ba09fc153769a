//! Replacements that are given up, and what they cost.

use std::time::Duration;

use serde_json::json;

use super::PATIENCE;
use super::scene::Scene;
use crate::harness::{Pods, SHORT_TIMERS, hetzner_group, names};

/// Before 1.35 the autoscaler takes a younger unready Node to be starting, and leaves it alone.
const START_UP_TIME: Duration = Duration::from_secs(15 * 60);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn user_data_that_never_joins_costs_one_machine_and_no_old_node() {
    roll_in_vain("never-joins", support::PATIENCE, |scene| {
        scene.world.kubelets.set_joining("web", false)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_successor_that_stays_uninitialised_costs_one_machine_and_no_old_node() {
    roll_in_vain(
        "stays-uninitialised",
        START_UP_TIME + PATIENCE,
        keep_uninitialised,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn an_uninitialised_successor_of_another_type_costs_no_old_node_either() {
    roll_in_vain("other-type", START_UP_TIME + PATIENCE, |scene| {
        keep_uninitialised(scene);
        scene.group["machineType"] = "cpx32".into();
    })
    .await;
}

fn keep_uninitialised(scene: &mut Scene) {
    scene.world.kubelets.edit_new_nodes(|_, node| {
        let key = "node.cloudprovider.kubernetes.io/uninitialized";
        node["spec"]["taints"] = json!([{"key": key, "effect": "NoSchedule"}]);
    });
}

async fn roll_in_vain(name: &str, removal_time: Duration, spoil_new_machines: fn(&mut Scene)) {
    // The autoscaler counts a Node with a start-up taint as unready.
    let timers = [
        "--max-node-provision-time=30s",
        "--scale-down-unready-time=5s",
    ];
    let flags = [SHORT_TIMERS, &timers].concat();
    let replace = json!({"drifted": true, "budget": 3});
    let mut scene = Scene::start(name, hetzner_group, replace, &flags).await;
    // Idle Nodes would be the first to go, if the successor counted towards the minimum.
    scene.world.plane.kubectl(&["delete", "deployment", "web"]);
    scene.world.delete(&scene.pods).await;
    spoil_new_machines(&mut scene);
    scene.change_user_data("broken");
    scene.wait_for_failure("never became Ready").await;
    let deleted = scene.world.wait_for_a_deletion_within(removal_time).await;
    assert!(deleted[0].labels.contains_key("davit/replaces"));
    scene.davit.restart(&scene.world).await;
    scene.wait_for_failure("never became Ready").await;
    scene.autoscaler.wait_for_loops(15).await;
    assert_eq!(names(&scene.world.machines("web")), scene.old);
    assert_eq!(scene.world.hetzner.accepted_create_count(), 4);
    scene.assert_no_taint("davit-retiring");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_blocked_node_buys_nothing_and_a_drain_that_does_not_happen_is_put_back() {
    let replace = json!({"drainTimeout": "15s"});
    // Only the autoscaler knows this flag, by which it evicts no pod of a Deployment of one.
    let flags = [SHORT_TIMERS, &["--min-replica-count=2"]].concat();
    let scene = Scene::start("blocked", hetzner_group, replace, &flags).await;
    let world = &scene.world;
    let single = Pods::new("single", 1).request("cpu", "10m");
    world.deploy(&single);
    let node = &world.wait_until_scheduled(&single).await[0];

    let annotate = |text| {
        world
            .plane
            .kubectl(&["annotate", "pods", "--selector=app=single", text])
    };
    annotate("cluster-autoscaler.kubernetes.io/safe-to-evict=false");
    world
        .plane
        .kubectl(&["annotate", "node", node, "davit/replace=true"]);
    scene
        .wait_for_failure("is annotated as not safe to evict")
        .await;
    assert_eq!(world.hetzner.accepted_create_count(), 3);

    annotate("cluster-autoscaler.kubernetes.io/safe-to-evict-");
    scene.wait_for_failure("did not drain it").await;
    scene.assert_no_taint("davit-retiring");
    world.wait_for_size("web", 3).await;
    assert!(names(&world.machines("web")).contains(node));
    assert_eq!(world.hetzner.accepted_create_count(), 4);
}
