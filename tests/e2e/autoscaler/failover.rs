//! Five of a group's six members are sold out.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Pods, World, hetzner_group};

const TYPES: [&str; 2] = ["cx23", "cpx22"];
const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
const PODS: usize = 5;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_fast_api_is_tried_member_by_member_without_a_pause() {
    fail_over("failover-fast", Duration::from_millis(100), 5).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_slow_api_is_tried_member_by_member_without_a_pause() {
    fail_over("failover-slow", Duration::from_millis(1200), 10).await;
}

async fn fail_over(name: &str, latency: Duration, target_seconds: u32) {
    let world = World::start(name).await;
    let members = TYPES.map(|kind| LOCATIONS.map(|location| (kind, location)));
    let (in_stock, sold_out) = members.as_flattened().split_last().unwrap();
    for (kind, location) in sold_out {
        world.hetzner.set_sold_out(kind, location, true);
    }
    world.hetzner.set_latency(latency);
    let group = json!({"machineType": TYPES, "location": LOCATIONS, "maxSize": 10});
    let davit = world.davit(&[hetzner_group("general", group)]).await;
    world.apply_priorities();

    let pods = Pods::for_pool("general", PODS);
    world.create(&pods).await;
    world.wait_until_unschedulable(&pods).await;
    let flags = ["--scan-interval=10s"];
    let autoscaler = world.spawn_autoscaler(&davit.grpc, &flags);
    world.wait_until_scheduled(&pods).await;

    let (refused, accepted) = (
        world.hetzner.refused_creates(),
        world.hetzner.accepted_creates(),
    );
    let tried = refused.iter().map(|it| (&*it.server_type, &*it.location));
    assert_eq!(tried.collect::<Vec<_>>(), sold_out);
    let made = accepted.iter().map(|it| (&*it.server_type, &*it.location));
    assert_eq!(made.collect::<Vec<_>>(), [*in_stock; PODS]);

    // A loop that orders something is followed by the next at once. Any other costs a pause.
    let log = autoscaler.process.log();
    let loops = log.split("Starting main loop");
    // The bracket tells the line itself from its Event, which is logged later.
    let idle = |text: &&str| !text.contains("] Scale-up: setting group");
    let in_a_row = loops.skip_while(idle).take_while(|text| !idle(text));
    let in_a_row: Vec<_> = in_a_row.collect();
    assert_eq!(in_a_row.len(), 6, "loops in a row that ordered something");
    let paused = |text: &&str| text.contains("triggered by a 10s timer");
    assert!(!in_a_row[..5].iter().any(paused));

    let took = accepted[0].at.duration_since(refused[0].at).as_secs_f64();
    world.note(format!(
        "first refusal to first accepted create: {took:.1} s at {latency:?} a call \
         (target: {target_seconds} s), in 6 loops with 5 refused creates"
    ));
}
