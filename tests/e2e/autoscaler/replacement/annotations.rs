//! The step in `davit/replacement`, when a kubelet or an earlier release of davit has written it.

use std::time::Duration;

use anyhow::ensure;
use davit::testing::SimMachine;
use davit::testing::hetzner::{NETWORK_ID, NewServer};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::scene::Scene;
use super::{
    QUIET_LOOPS, REPLACES_LABEL, RETIRING_TAINT, assert_nothing_replaced, reconfigure, row_of,
    waits_for,
};
use crate::harness::{SHORT_TIMERS, World, hetzner_group, names};
use support::eventually;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_node_that_writes_its_own_orders_buys_nothing_outside_the_window() {
    let scene = start_outside_the_window("forged-orders").await;

    let mut forged = 0;
    let forge_and_check = async || {
        forged += 1;
        let successor = format!("web-{forged:012x}");
        let step = json!({"step": "ordering", "member": "web"});
        write_step(&scene.world, &scene.old[0], step, "drifted", &successor);

        // davit takes a step only once it has read it back, so each has to stand for a moment.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_nothing_replaced(&scene.world, 3).await;
    };
    scene
        .autoscaler
        .check_during_loops(QUIET_LOOPS, forge_and_check)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_pause_that_one_node_forges_does_not_stop_the_roll_of_the_others() {
    let mut scene = start_outside_the_window("forged-pause").await;
    let world = &scene.world;
    let forger = &scene.old[0];
    let others = &scene.old[1..];

    let pause = json!({"step": "given-up", "setback": "refused", "until": "2099-01-01T00:00:00Z"});
    write_step(world, forger, pause, "drifted", "web-0123456789ab");
    scene.group["replace"]["windows"] = json!([]);
    reconfigure(world, std::slice::from_ref(&scene.group));

    eventually("the other machines to be replaced", async || {
        let status = scene.davit.status().await;
        let machines = names(&world.machines("web"));
        for other in others {
            let text = waits_for(row_of(&status, other));
            assert!(!text.contains("2099-"), "{other} waits for {text}");
            ensure!(!machines.contains(other), "{other} waits for {text}");
        }
        Ok(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn each_step_that_an_earlier_release_wrote_goes_on_with_its_successor() {
    let replace = json!({"budget": 3});
    let mut scene = Scene::start("upgrade", hetzner_group, replace, SHORT_TIMERS).await;
    scene.davit.process.kill();
    let world = &scene.world;

    // A server that is added by hand has no user data for the stand-in to read the label from.
    world.kubelets.edit_new_nodes(|_, node| {
        node["metadata"]["labels"]["pool"] = "web".into();
    });
    let old = world.machines("web");
    let steps = [
        json!({"step": "ordering", "member": "web"}),
        json!({"step": "booting", "make": launch_fingerprint(world, &old[1])}),
        json!({"step": "draining"}),
    ];
    let mut successors = Vec::new();
    for (index, step) in steps.into_iter().enumerate() {
        let node = &old[index].name;
        let successor = format!("web-{index:012x}");
        add_successor(world, &old[index], &successor);
        world
            .plane
            .kubectl(&["annotate", "node", node, "davit/replace=true"]);
        write_step(world, node, step, "requested", &successor);
        successors.push(successor);
    }
    let hard_taint = format!("{RETIRING_TAINT}:NoSchedule");
    world
        .plane
        .kubectl(&["taint", "node", &old[2].name, &hard_taint]);
    world.wait_for_size("web", 6).await;

    scene.davit.restart(world).await;
    eventually("the old machines to go", async || {
        assert_eq!(
            world.hetzner.accepted_create_count(),
            3,
            "a second successor was bought"
        );

        let machines = names(&world.machines("web"));
        let status = scene.davit.status().await;
        ensure!(
            machines == successors,
            "{machines:?}: {}",
            status["replacements"]
        );
        Ok(())
    })
    .await;
    world.wait_until_running(&scene.pods).await;
}

/// Three Nodes have drifted, and wait for a window that opens in three days.
async fn start_outside_the_window(name: &str) -> Scene {
    let day = (Timestamp::now() + Duration::from_hours(72)).strftime("%a");
    let replace = json!({"drifted": true, "budget": 3, "windows": [{"days": [day.to_string()]}]});
    let mut scene = Scene::start(name, hetzner_group, replace, SHORT_TIMERS).await;

    scene.change_user_data("new");
    eventually("the roll to wait for its window", async || {
        let status = scene.davit.status().await;
        for node in &scene.old {
            let row = row_of(&status, node);
            ensure!(waits_for(row).contains("window"), "{row}");
        }
        Ok(())
    })
    .await;
    scene
}

/// Annotates a Node with a step that begins now, in the format of davit 0.2.
fn write_step(world: &World, node: &str, mut step: Value, reason: &str, successor: &str) {
    let now = format!("{:.0}", Timestamp::now());
    step["reason"] = reason.into();
    step["successor"] = successor.into();
    step["began"] = now.clone().into();
    step["since"] = now.into();
    step["failures"] = 0.into();
    step["refusals"] = 0.into();

    let annotation = format!("davit/replacement={step}");
    world
        .plane
        .kubectl(&["annotate", "--overwrite", "node", node, &annotation]);
}

/// Adds the server that davit 0.2 would have bought to replace `old`.
fn add_successor(world: &World, old: &SimMachine, name: &str) {
    let mut labels = vec![(REPLACES_LABEL, old.name.as_str())];
    for (key, value) in &old.labels {
        labels.push((key, value));
    }

    world.hetzner.add_server(NewServer {
        server_type: &old.machine_type,
        labels: &labels,
        networks: &[NETWORK_ID],
        age: Duration::ZERO,
        ..NewServer::named(name)
    });
}

/// How davit 0.2 records the user data, the image and the network that a machine is made with.
fn launch_fingerprint(world: &World, machine: &SimMachine) -> String {
    let server = world
        .hetzner
        .server_json(machine.id.parse().unwrap())
        .unwrap();
    let user_data = &machine.labels["davit/user-data"];
    format!("{user_data} {} {NETWORK_ID}", server["image"]["id"])
}
