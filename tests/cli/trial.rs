//! `davit trial` where no guest boots.

use std::time::Duration;

use anyhow::{Context, ensure};
use davit::testing::{Api, Fault};
use serde_json::{Value, json};

use crate::serving::Serving;
use crate::world::{BATCH, GENERAL, World, assert_has};
use support::{ControlPlane, Process, eventually, run_with_input};

const TRIAL: &str = "trial general --config davit.yaml";

async fn world() -> World {
    let world = World::new().await;
    world.configure(&format!("{GENERAL}\n    hetzner: {{spread: true}}{BATCH}"));
    world
}

async fn started(world: &World, command: &mut std::process::Command) -> (Process, String) {
    let trial = Process::spawn("trial", world.dir(), command);
    let name = eventually("the order", async || {
        ensure!(trial.log().contains("accepted"), "{}", trial.log());
        Ok(world.hetzner.machines().pop().context("no server")?.name)
    });
    let name = name.await;
    (trial, name)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_orders_nothing_unasked_and_shows_the_price() {
    let world = world().await;
    for answer in ["", "n\n"] {
        let said = run_with_input(&mut world.command(TRIAL), answer).failure();
        assert_has(&said, "orders one cx33 in fsn1, at 0.0");
        assert_has(&said, "nothing was ordered");
    }
    assert_eq!(world.hetzner.accepted_create_count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_cluster_it_ends_once_the_machine_runs_and_leaves_nothing() {
    let world = world().await;
    let before = world.hetzner.inventory();
    world.hetzner.inject("POST /servers", Fault::LostReply);
    let text = run_with_input(&mut world.command(TRIAL), "y\n").success();
    assert_has(&text, "Whether it joins was not checked");
    assert_eq!(world.hetzner.accepted_create_count(), 1);
    assert_eq!(world.hetzner.inventory(), before);

    let text = (world.davit("trial batch --config davit.yaml --yes -o json")).success();
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!([&report["passed"], &report["compared"]], [true, false]);
    assert_eq!(report["steps"][2]["name"], "removed");
    assert_eq!(world.cloudstack.machines(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_can_be_named_and_a_refusal_is_told() {
    let world = world().await;
    let before = world.hetzner.inventory();
    world.hetzner.set_sold_out("cpx32", "nbg1", true);
    let output = world.davit("trial general-cpx32-nbg1 --config davit.yaml --yes");
    assert_has(&output.failure(), "the order failed: ");
    assert_eq!(world.hetzner.inventory(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupt_removes_the_machine_even_with_keep() {
    let world = world().await;
    world.hetzner.set_boot_time(Duration::from_secs(4));
    let mut command = world.command(&format!("{TRIAL} --yes --keep"));
    let (mut trial, _) = started(&world, &mut command).await;
    trial.signal("INT");
    assert!(!trial.wait().await.success());
    assert_has(&trial.log(), "error: interrupted");
    assert_eq!(world.hetzner.server_count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupt_ends_a_delete_that_keeps_failing_and_names_what_is_left() {
    let world = world().await;
    let is_delete = |operation: &str| operation == "DELETE /servers/{id}";
    world
        .hetzner
        .choose_faults(move |operation| is_delete(operation).then_some(Fault::Unreachable));
    let (mut trial, name) = started(&world, &mut world.command(&format!("{TRIAL} --yes"))).await;
    eventually("a delete", async || {
        ensure!(
            world.hetzner.count("DELETE /servers/{id}") > 0,
            "there is none"
        );
        Ok(())
    })
    .await;

    trial.signal("INT");
    assert!(!trial.wait().await.success());
    assert_has(&trial.log(), "davit purge --group");
    assert!(
        trial
            .log()
            .lines()
            .any(|line| line.starts_with("still there") && line.contains(&name))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_firewalls_of_running_groups_are_left_alone() {
    let world = World::new().await;
    world.configure(&format!(
        "{GENERAL}\n    hetzner: {{managedFirewall: true}}"
    ));
    let labels = [("davit/cluster", "prod"), ("davit/node-group", "general")];
    world.hetzner.add_firewall("davit/prod/general", &labels);
    let before = world.hetzner.inventory();

    world.davit(&format!("{TRIAL} --yes")).success();
    assert_eq!(world.hetzner.count("POST /firewalls"), 1);
    assert_eq!(world.hetzner.inventory(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_it_is_a_leftover_that_no_group_counts() {
    let world = world().await;
    world.hetzner.set_boot_time(Duration::from_secs(4));
    let (mut trial, name) = started(&world, &mut world.command(&format!("{TRIAL} --yes"))).await;
    trial.kill();

    let mut davit = Serving::start(&world).await;
    davit.refresh().await;
    assert_has(&davit.wait_for("/status", &name).await, "general.trial");
    // All of the group's room is still there.
    davit.increase("general-cx33-fsn1", 10).await.unwrap();
    eventually("ten more servers", async || {
        davit.refresh().await;
        ensure!(world.hetzner.server_count() == 11);
        Ok(())
    })
    .await;
    drop(davit);
    (world.davit("purge --config davit.yaml --group general.trial --yes")).success();
    assert_eq!(world.hetzner.server_id(&name), None);
    assert_eq!(world.hetzner.server_count(), 10);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn a_node_that_is_never_ready_is_cordoned_and_can_be_kept() {
    let (world, plane) = (world().await, ControlPlane::start().await);
    let mut command = world.command(&format!("{TRIAL} --yes --keep --wait 20"));
    let (mut trial, name) = started(&world, command.env("KUBECONFIG", plane.kubeconfig())).await;
    let ready = json!({"type": "Ready", "status": "False", "message": "no CNI"});
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "status": {"conditions": [ready]},
    });
    plane.apply(&node.to_string());
    assert!(!trial.wait().await.success());
    assert_has(&trial.log(), "the Node is not Ready after 20 s: no CNI");
    assert_has(&trial.log(), "davit purge --group general.trial");
    assert_has(&plane.kubectl(&["get", "nodes"]), "SchedulingDisabled");
    assert_eq!(world.hetzner.server_count(), 1);
}
