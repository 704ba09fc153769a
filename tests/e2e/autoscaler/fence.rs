//! The autoscaler asks for a delete and then reopens the Node, and a pod is bound to it.

use std::time::Duration;

use anyhow::ensure;
use davit::testing::SimMachine;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::harness::{
    Autoscaler, Pods, Release, SHORT_TIMERS, Tripwire, World, extra_args, hetzner_group,
};
use support::{Options, eventually};

const DELETE: &str = "DELETE /servers/{id}";
const STALL: Duration = Duration::from_secs(8);

/// With room for one machine, a pod can only go to the Node in question.
fn only_one(changes: Value) -> Value {
    let mut group = hetzner_group("general", changes);
    group["maxSize"] = 1.into();
    group
}

/// Returns the machine of a Node that has had a pod and is now empty.
async fn idle_machine(world: &World, prepare: impl FnOnce(&SimMachine)) -> SimMachine {
    let pods = Pods::new("first", 1);
    world.create(&pods).await;
    world.wait_until_scheduled(&pods).await;
    let machine = world.wait_for_size("general", 1).await.remove(0);
    prepare(&machine);
    world.delete(&pods).await;
    machine
}

/// The machine outlasts the loops, and goes once its pod has.
async fn assert_kept(world: &World, autoscaler: &mut Autoscaler, pods: &Pods, loops: usize) {
    autoscaler.wait_for_loops(loops).await;
    assert_eq!(world.kubelets.deleted_machines(), []);
    world.note(format!("{loops} loops later the machine is still there"));
    world.delete(pods).await;
    world.wait_for_size("general", 0).await;
    assert_eq!(world.hetzner.accepted_create_count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_former_leader_drops_the_delete_of_a_locked_server() {
    lose_the_lead_during_a_delete("fence-leader", json!({}), false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_former_leader_drops_it_without_reading_taints() {
    lose_the_lead_during_a_delete("fence-leader-blind", json!({"readTaints": false}), true).await;
}

async fn lose_the_lead_during_a_delete(name: &str, kubernetes: Value, is_standby_early: bool) {
    let options = Options {
        controllers: Release::CONTROLLERS,
        ..Options::default()
    };
    let world = World::start_with(name, options).await;
    let mut config = world.config(&[only_one(json!({}))]);
    config["clouds"]["hetzner"] = json!({"hetzner": {"endpoint": world.hetzner_api.endpoint}});
    config["kubernetes"] = kubernetes;
    let autoscaler = json!({"extraArgs": extra_args(SHORT_TIMERS)});
    let values = json!({"replicas": 2, "config": config, "autoscaler": autoscaler});
    let release = Release::install(&world, values, json!({}));
    let [first, second] = release.replicas().await;
    let _old_davit = first.start_davit().await;
    // The standby knows the machine from its start, or else only once a caller has come.
    let early_standby = match is_standby_early {
        true => Some(second.start_davit().await),
        false => None,
    };
    let leader = first.start_autoscaler();

    let lock = |machine: &SimMachine, locked| {
        assert!(
            world
                .hetzner
                .lock_server(machine.id.parse().unwrap(), locked)
        );
    };
    let machine = idle_machine(&world, |machine| lock(machine, true)).await;
    let _new_davit = match early_standby {
        Some(davit) => davit,
        None => second.start_davit().await,
    };
    eventually("a delete", async || {
        ensure!(world.hetzner.count(DELETE) > 0, "none yet");
        Ok(())
    })
    .await;
    drop(leader);
    release.set_lease_holder(&first);
    world.note("the server is locked against its delete, and the leading autoscaler is killed");

    let pods = Pods::new("second", 1);
    world.create(&pods).await;
    let mut successor = second.start_autoscaler();
    assert_eq!(world.wait_until_scheduled(&pods).await, [&*machine.name]);
    lock(&machine, false);
    world.note("the lock ends");
    assert_kept(&world, &mut successor, &pods, 40).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_delete_that_lay_unread_past_its_deadline_does_nothing() {
    let world = World::start("fence-stall").await;
    let group = only_one(json!({"labels": null, "userData": "#!/bin/sh"}));
    let mut davit = world.davit(&[group]).await;
    // DeleteNodes has the group's id in field 2, as otherwise only a change of size does.
    let wire = Tripwire::start(&davit.grpc, b"\x12\x07general".to_vec()).await;
    let mut autoscaler = world.spawn_autoscaler(&wire.address, &[]);
    let machine = idle_machine(&world, |_| ()).await;

    wire.before_the_request(|| davit.process.signal("STOP"))
        .await;
    let stopped = Instant::now();
    world.note("davit stops just before DeleteNodes reaches it");
    let pods = Pods::new("second", 1);
    world.create(&pods).await;
    assert_eq!(world.wait_until_scheduled(&pods).await, [machine.name]);
    sleep_until(stopped + STALL).await;
    davit.process.signal("CONT");
    world.note(format!("davit wakes after {:.1?}", stopped.elapsed()));
    assert_kept(&world, &mut autoscaler, &pods, 10).await;
}
