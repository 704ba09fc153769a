//! A group's minimum, and its own timers and thresholds.

use serde_json::{Value, json};

use crate::harness::{Pods, World, hetzner_group};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_shortfall_below_the_minimum_is_filled_where_there_is_stock() {
    let world = World::start("minimum").await;
    world.hetzner.set_sold_out("cpx22", "fsn1", true);
    let group = json!({"minSize": 2, "location": ["fsn1", "nbg1", "hel1"]});
    let davit = world.davit(&[hetzner_group("general", group)]).await;
    let flags = ["--enforce-node-group-min-size"];
    let mut autoscaler = world.autoscaler(&davit, &flags).await;

    let servers = world.wait_for_size("general", 2).await;
    assert!(servers.iter().all(|server| server.location == "nbg1"));
    assert_eq!(world.hetzner.refused_create_count(), 1);

    let pods = Pods::for_pool("general", 4);
    world.create(&pods).await;
    world.wait_until_scheduled(&pods).await;
    world.delete(&pods).await;
    world.wait_for_size("general", 2).await;
    autoscaler.wait_for_loops(8).await;
    assert_eq!(world.machines("general").len(), 2);
    assert_eq!(world.hetzner.accepted_create_count(), 4);
    world.note("8 loops later it is still at its minimum");
}

fn with_options(name: &str, options: Value) -> Value {
    hetzner_group(name, json!({"autoscaler": options}))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_group_has_its_own_unneeded_time_and_utilisation_threshold() {
    let world = World::start("scale-down-options").await;
    let groups = [
        with_options("patient", json!({"scaleDownUnneededTime": "1h"})),
        with_options("tight", json!({"scaleDownUtilizationThreshold": 0.1})),
        // Its other options must stay those of the flags.
        with_options("merged", json!({"scaleDownUnreadyTime": "1h"})),
    ];
    let names = ["patient", "tight", "merged"];
    let davit = world.davit(&groups).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;

    for group in names {
        world.create(&Pods::for_pool(group, 2)).await;
    }
    for group in names {
        for node in world.wait_until_scheduled(&Pods::for_pool(group, 2)).await {
            let tenant = Pods::new(&format!("on-{node}"), 1).select("pool", group);
            let tenant = tenant.request("cpu", "400m").on_node(&node);
            world.create(&tenant).await;
        }
    }
    // Each group is left with two nodes under a third full, whose pods would fit on one.
    for group in names {
        world.delete(&Pods::for_pool(group, 2)).await;
    }
    world.wait_for_size("merged", 1).await;
    autoscaler.wait_for_loops(10).await;
    assert_eq!(names.map(|group| world.machines(group).len()), [2, 2, 1]);
    world.note("10 loops later patient and tight still have size 2");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_group_has_its_own_provision_time() {
    let world = World::start("provision-time").await;
    let groups = [
        hetzner_group("plain", json!({})),
        with_options("hasty", json!({"maxNodeProvisionTime": "10s"})),
    ];
    let davit = world.davit(&groups).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;

    for group in ["plain", "hasty"] {
        world.kubelets.set_joining(group, false);
        world.create(&Pods::for_pool(group, 1)).await;
    }
    world.wait_for_a_deletion().await;
    autoscaler.wait_for_loops(5).await;
    let deleted = world.kubelets.deleted_machines();
    assert!(deleted.iter().all(|it| it.name.starts_with("hasty-")));

    world.note("plain's server, which is as old, has been given more time");
    world.kubelets.set_joining("plain", true);
    world
        .wait_until_scheduled(&Pods::for_pool("plain", 1))
        .await;
}
