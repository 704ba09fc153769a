//! Repairs of dead Nodes, and outages that a repair must not make worse.

use std::time::{Duration, Instant};

use anyhow::ensure;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use super::scene::Scene;
use super::{
    QUIET_LOOPS, REPLACES_LABEL, assert_nothing_replaced, row_of, start_autoscaler, start_world,
};
use crate::harness::{Pods, Readiness, SHORT_TIMERS, World, hetzner_group, names};
use support::eventually;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_dead_node_at_the_minimum_is_replaced() {
    let replace = json!({"unreadyFor": "5s"});
    let scene = Scene::start("repair", hetzner_group, replace, SHORT_TIMERS).await;
    let world = &scene.world;
    let dead = &scene.old[0];

    world.kubelets.set_readiness(dead, Readiness::Unknown).await;
    // The taint manager does this after five minutes.
    world.delete_on_node(&scene.pods, dead).await;

    assert_eq!(names(&world.wait_for_a_deletion().await), [dead.as_str()]);
    world.wait_for_size("web", 3).await;
    world.wait_until_running(&scene.pods).await;
    assert_eq!(world.hetzner.accepted_create_count(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_location_that_is_cut_off_is_replaced_in_the_others() {
    const CUT_OFF: &str = "fsn1";

    let world = start_world("partition").await;
    // With no remaining capacity in the group, every new machine is a successor.
    let group = json!({
        "location": [CUT_OFF, "nbg1", "hel1"],
        "minSize": 9,
        "maxSize": 9,
        "replace": {"unreadyFor": "3s", "budget": 3},
    });
    let groups = [hetzner_group("web", group)];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    let members = ["web-cpx22-fsn1", "web-cpx22-nbg1", "web-cpx22-hel1"];
    davit.order(&members.map(|member| (member, 3))).await;
    let mut lost = world.wait_for_size("web", 9).await;
    lost.retain(|machine| machine.location == CUT_OFF);
    world.age_nodes("web").await;

    let pods = Pods::for_pool("web", 9);
    world.deploy(&pods);
    world.wait_until_running(&pods).await;
    let flags = [SHORT_TIMERS, &["--scale-down-unready-time=1s"]].concat();
    let _autoscaler = start_autoscaler(&world, &davit, &groups, &flags).await;

    // The autoscaler needs less time than this to remove a Node that retires too early.
    world.hetzner.set_boot_time(Duration::from_secs(10));
    world.kubelets.bar_location(CUT_OFF);
    for machine in &lost {
        world
            .kubelets
            .set_readiness(&machine.name, Readiness::Unknown)
            .await;
    }
    for machine in &lost {
        world.delete_on_node(&pods, &machine.name).await;
    }

    eventually("the pods to run again", async || {
        for create in &world.hetzner.accepted_creates()[9..] {
            assert_ne!(create.location, CUT_OFF, "{} cannot join", create.name);
        }
        assert_each_deleted_machine_has_a_successor(&world).await;

        let running = world.ready_count(&pods).await?;
        ensure!(
            running == 9,
            "{running} do: {}",
            davit.status().await["replacements"]
        );
        Ok(())
    })
    .await;
    assert_eq!(world.hetzner.accepted_create_count(), 12);
}

/// The stand-in for the kubelets registers a Node as Ready.
async fn assert_each_deleted_machine_has_a_successor(world: &World) {
    let deleted = world.kubelets.deleted_machines();
    let nodes = world.kubelets.nodes().await;
    let mut joined = world.machines("web");
    joined.retain(|machine| nodes.iter().any(|node| node.name_any() == machine.name));

    for old in deleted {
        let mut replaced = joined
            .iter()
            .filter_map(|new| new.labels.get(REPLACES_LABEL));
        let has_successor = replaced.any(|name| *name == old.name);
        assert!(
            has_successor,
            "{} was deleted with no Ready successor",
            old.name
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn the_last_nodes_to_return_from_an_outage_are_not_repaired() {
    const UNREADY_FOR: Duration = Duration::from_secs(20);

    let world = start_world("healing").await;
    let replace = json!({"unreadyFor": format!("{}s", UNREADY_FOR.as_secs()), "budget": 3});
    let groups = [hetzner_group(
        "web",
        json!({"minSize": 6, "maxSize": 6, "replace": replace}),
    )];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&[("web", 6)]).await;
    let nodes = names(&world.wait_for_size("web", 6).await);
    world.age_nodes("web").await;
    let autoscaler = start_autoscaler(&world, &davit, &groups, SHORT_TIMERS).await;

    let cut_off = &nodes[..5];
    for node in cut_off {
        world.kubelets.set_readiness(node, Readiness::Unknown).await;
    }
    world.note("five of six Nodes are unready");
    assert_nothing_replaced_for(&world, 6, UNREADY_FOR + Duration::from_secs(2)).await;

    // After the third, so few are unready that they no longer look like an outage.
    for (node, pause) in cut_off.iter().zip([0, 1, 1, 13, 1]) {
        assert_nothing_replaced_for(&world, 6, Duration::from_secs(pause)).await;
        world.kubelets.set_readiness(node, Readiness::True).await;
        world.note(format!("{node} is Ready again"));
    }

    let check = async || assert_nothing_replaced(&world, 6).await;
    autoscaler.check_during_loops(QUIET_LOOPS / 2, check).await;
    assert_eq!(names(&world.machines("web")), nodes);
}

async fn assert_nothing_replaced_for(world: &World, machines: u64, time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        assert_nothing_replaced(world, machines).await;
        sleep(POLL_INTERVAL).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_node_that_alternates_between_false_and_unknown_is_repaired() {
    const UNREADY_FOR: Duration = Duration::from_secs(12);
    const SWITCH_EVERY: Duration = Duration::from_secs(3);
    /// This covers davit's next look at its Nodes, and its read of the machine.
    const LAG: Duration = Duration::from_secs(18);

    let replace = json!({"unreadyFor": format!("{}s", UNREADY_FOR.as_secs())});
    let scene = Scene::start("flapping", hetzner_group, replace, SHORT_TIMERS).await;
    let world = &scene.world;
    let node = &scene.old[0];

    let last_ready = Instant::now();
    let mut next_switch = last_ready;
    let mut states = [Readiness::False, Readiness::Unknown].into_iter().cycle();
    while world.hetzner.accepted_create_count() == 3 {
        if Instant::now() >= next_switch {
            world
                .kubelets
                .set_readiness(node, states.next().unwrap())
                .await;
            next_switch += SWITCH_EVERY;
        }
        if last_ready.elapsed() > UNREADY_FOR + LAG {
            panic!(
                "no repair began: {}",
                scene.davit.status().await["replacements"]
            );
        }
        sleep(POLL_INTERVAL).await;
    }

    // A condition's time is cut to whole seconds.
    let waited = last_ready.elapsed();
    assert!(
        waited + Duration::from_secs(1) >= UNREADY_FOR,
        "it began after {waited:?}"
    );
    let status = scene.davit.status().await;
    assert_eq!(row_of(&status, node)["reason"], "unready");
}
