//! No capacity is bought twice.

use std::time::Duration;

use davit::testing::hetzner::Hetzner;
use serde_json::json;

use crate::harness::{Pods, World, hetzner_group};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn six_pods_get_six_servers_when_the_cloud_has_four_of_the_first_type() {
    let world = World::start("once-partial").await;
    world.hetzner.set_boot_time(Duration::from_secs(20));
    let mut creates = 0;
    world.hetzner.choose_faults(move |operation| {
        if operation != "POST /servers" {
            return None;
        }
        creates += 1;
        matches!(creates, 5 | 6).then(|| Hetzner::refusal(412, "resource_unavailable"))
    });
    let group = json!({"machineType": ["cx23", "cpx22"], "maxSize": 20});
    let davit = world.davit(&[hetzner_group("general", group)]).await;
    world.apply_priorities();
    let pods = Pods::for_pool("general", 6);
    world.create(&pods).await;
    world.wait_until_unschedulable(&pods).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;

    world.wait_until_scheduled(&pods).await;
    autoscaler.wait_for_loops(3).await;
    let creates = world.hetzner.accepted_creates();
    let types: Vec<&str> = creates.iter().map(|it| &*it.server_type).collect();
    assert_eq!(types, ["cx23", "cx23", "cx23", "cx23", "cpx22", "cpx22"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_node_that_waits_for_the_controller_manager_causes_no_second_order() {
    const TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
    let world = World::start("once-uninitialized").await;
    world.kubelets.edit_new_nodes(|_, node| {
        node["spec"]["taints"] = json!([{"key": TAINT, "value": "true", "effect": "NoSchedule"}]);
    });
    let davit = world.davit(&[hetzner_group("general", json!({}))]).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;
    let pods = Pods::for_pool("general", 1);
    world.create(&pods).await;
    let node = world.wait_for_size("general", 1).await.remove(0).name;
    autoscaler.wait_for_loops(10).await;

    world
        .plane
        .kubectl(&["taint", "node", &node, &format!("{TAINT}-")]);
    assert_eq!(world.wait_until_scheduled(&pods).await, [node]);
    assert_eq!(world.hetzner.accepted_create_count(), 1);
}
