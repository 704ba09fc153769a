//! Moves to cheaper types.

use anyhow::ensure;
use serde_json::json;

use super::{PATIENCE, start_world};
use crate::autoscaler::bill::{TYPES, twelve_types};
use crate::harness::{Pods, SHORT_TIMERS};
use support::eventually_within;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn pods_leave_a_dear_family_and_the_last_ends_on_the_smallest_type() {
    let world = start_world("cheaper").await;
    let group = twelve_types(&world, json!({"replace": {"cheaper": true, "minAge": 0}}));
    let is_cheap = |name: &str| name.starts_with("cx");
    let set_sold_out = |sold_out: bool| {
        for (name, ..) in TYPES.iter().filter(|it| is_cheap(it.0)) {
            world.hetzner.set_sold_out(name, "fsn1", sold_out);
            world.hetzner.set_available(name, "fsn1", !sold_out);
        }
    };
    let wait_for_types = async |pods: &Pods, count, goal: &dyn Fn(&[String]) -> bool| {
        let types = eventually_within(PATIENCE, "the pods to move", async || {
            let machines = world.machines("general").into_iter();
            let types = Vec::from_iter(machines.map(|it| it.machine_type));
            ensure!(goal(&types), "there are {types:?}");
            ensure!(world.ready_count(pods).await? == count, "not all run");
            Ok(types)
        });
        let types = types.await;
        world.note(format!("RESULT {count} pods are on {types:?}"));
    };
    set_sold_out(true);
    let config = world.config(&[group]);
    let davit = world.davit_in_cluster(&config).await;
    let _autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, SHORT_TIMERS);
    let pods = Pods::new("web", 7);
    world.deploy(&pods);
    wait_for_types(&pods, 7, &|types| !types.iter().any(|it| is_cheap(it))).await;

    set_sold_out(false);
    wait_for_types(&pods, 7, &|types| types.iter().all(|it| is_cheap(it))).await;

    world.deploy(&Pods::new("web", 1));
    wait_for_types(&pods, 1, &|types| types == ["cx23"]).await;
}
