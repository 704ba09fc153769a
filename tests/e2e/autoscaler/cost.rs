//! The ranking, the hints on stock, the spend cap and the holds.

use std::time::{Duration, Instant};

use anyhow::ensure;
use davit::testing::hetzner::NewServer;
use itertools::iproduct;
use serde_json::json;

use super::bill::{TYPES, twelve_types};
use crate::harness::{Pods, World, cloudstack_group, hetzner_group, names};
use support::eventually;

const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];

fn small_pods(count: usize) -> Pods {
    Pods::new("small", count).request("cpu", "500m")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_groups_own_fallback_is_bought_before_another_groups_dear_first_choice() {
    let world = World::start("two-groups").await;
    world.hetzner.set_sold_out("cx33", "fsn1", true);
    let groups = [
        hetzner_group(
            "general",
            json!({"machineType": "cx33", "location": ["fsn1", "nbg1"]}),
        ),
        hetzner_group("highmem", json!({"machineType": "ccx33"})),
    ];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    let _autoscaler = world.autoscaler(&davit, &[]).await;
    world.create(&small_pods(3)).await;
    world.wait_until_scheduled(&small_pods(3)).await;
    let bought = world.hetzner.accepted_creates();
    let bought = bought.iter().map(|it| (&*it.server_type, &*it.location));
    assert_eq!(Vec::from_iter(bought), [("cx33", "nbg1")]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn what_the_catalogue_calls_sold_out_is_tried_last() {
    let world = World::start("hints").await;
    let group = twelve_types(&world, json!({"location": LOCATIONS}));
    let davit = world.davit_in_cluster(&world.config(&[group])).await;
    let _autoscaler = world.autoscaler(&davit, &["--scan-interval=10s"]).await;
    // davit learns of it only through the first refusal.
    let cloud = &world.hetzner;
    cloud.set_latency(Duration::from_millis(100));
    for ((name, ..), location) in iproduct!(&TYPES[..9], LOCATIONS) {
        cloud.set_sold_out(name, location, true);
        cloud.set_available(name, location, false);
    }
    world.create(&small_pods(3)).await;
    world.wait_until_scheduled(&small_pods(3)).await;
    let (refused, accepted) = (cloud.refused_creates(), cloud.accepted_creates());
    let took = accepted[0].at.duration_since(refused[0].at).as_secs_f64();
    world.note(format!(
        "RESULT {} refused creates, and {took:.1} s to the first server",
        refused.len()
    ));
    assert!(refused.len() <= 2, "{refused:?}");

    // The hint is wrong, and nothing else will do.
    cloud.set_sold_out("cpx22", "hel1", false);
    let pinned = Pods::new("pinned", 1).select("node.kubernetes.io/instance-type", "cpx22");
    let pinned = pinned.select("topology.kubernetes.io/region", "hel1");
    world.create(&pinned).await;
    world.wait_until_scheduled(&pinned).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_spend_cap_is_used_up_and_named_as_the_cause() {
    let world = World::start("cap").await;
    let mut config = world.config(&[twelve_types(&world, json!({"location": LOCATIONS}))]);
    config["maxHourlyCost"] = 0.06.into();
    let davit = world.davit_in_cluster(&config).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;
    world.create(&small_pods(60)).await;
    eventually("the cap to be reached", async || {
        let metrics = davit.get("/metrics").await?;
        let series = r#"davit_group_capped{group="general",members="all"} 1"#;
        ensure!(metrics.contains(series), "it is not");
        Ok(())
    })
    .await;
    autoscaler.wait_for_loops(8).await;

    let status = davit.status().await;
    let bill = status["hourlyCost"].as_f64().unwrap();
    let machines = world.machines("general");
    let types = Vec::from_iter(machines.iter().map(|it| &it.machine_type));
    world.note(format!("RESULT a bill of {bill:.4} with {types:?}"));
    assert!((0.04..=0.06).contains(&bill));
    assert_eq!(world.hetzner.accepted_creates().len(), machines.len());
    let headline = status["verdict"]["headline"].as_str().unwrap();
    assert!(
        headline.contains("The spend cap blocks scale-up of group general"),
        "{headline}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn cloudstacks_offerings_are_bought_by_their_configured_prices() {
    let world = World::start("offerings").await;
    let prices = json!({"Small Instance": 0.05, "Medium Instance": 0.02});
    let changes = json!({"machineType": null, "requirements": {}, "price": prices});
    let config = world.config(&[cloudstack_group("general", changes)]);
    let davit = world.davit_in_cluster(&config).await;
    let _autoscaler = world.autoscaler(&davit, &[]).await;
    world.create(&small_pods(1)).await;
    let machines = world.wait_for_size("general", 1).await;
    assert_eq!(machines[0].machine_type, "Medium Instance");
}

/// The minimum in the answer about one Node is undocumented, so each release has to show it.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn an_idle_machine_stays_for_its_paid_hour_and_its_minimum_lifetime() {
    let world = World::start("holds").await;
    let add = |name: &str, minutes: u64| {
        let group = name.split('-').next().unwrap();
        world.hetzner.add_server(NewServer {
            server_type: "cpx22",
            labels: &[("davit/cluster", "e2e"), ("davit/node-group", group)],
            age: Duration::from_secs(minutes * 60),
            ..NewServer::named(name)
        });
    };
    // With an unneeded time of 3 s, the hold ends just before minute 55 of each hour.
    for (name, minutes) in [("paid-early", 50), ("paid-late", 56), ("paid-again", 61)] {
        add(name, minutes);
    }
    let groups = [
        hetzner_group("paid", json!({"holdPaidHour": true})),
        hetzner_group("young", json!({"minLifetime": "40s"})),
    ];
    let davit = world.davit(&groups).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;
    let (pods, before_creation) = (Pods::for_pool("young", 1), Instant::now());
    world.create(&pods).await;
    world.wait_until_scheduled(&pods).await;
    world.delete(&pods).await;

    world.wait_for_size("young", 0).await;
    assert!(before_creation.elapsed() > Duration::from_secs(40));
    world.wait_for_size("paid", 2).await;
    autoscaler.wait_for_loops(10).await;
    assert_eq!(names(&world.machines("paid")), ["paid-again", "paid-early"]);
    assert_eq!(world.hetzner.accepted_create_count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_loop_takes_in_75_members() {
    const LOOPS: usize = 20;
    let world = World::start("members").await;
    let changes = json!({"machineType": null, "hetzner": null, "maxSize": 50});
    let mut group = hetzner_group("general", changes);
    group["location"] = json!(["fsn1", "nbg1", "hel1", "ash"]);
    group["requirements"] = json!({"arch": ["amd64", "arm64"]});
    let other = hetzner_group("other", json!({}));
    let davit = world.davit_in_cluster(&world.config(&[group, other])).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;
    autoscaler.wait_for_loops(LOOPS).await;
    let idle = autoscaler.mean_loop_time().await;
    world.create(&small_pods(60)).await;
    world.wait_until_scheduled(&small_pods(60)).await;
    let log = autoscaler.process.log();
    let (before, _) = log.split_once("] Scale-up: setting group").unwrap();
    let (start, _) = before.rsplit_once("] Starting main loop").unwrap();
    let [start, end] = [start, before].map(|text| {
        let time = text.lines().last().unwrap().split(' ').nth(1).unwrap();
        time.parse::<jiff::civil::Time>().unwrap()
    });
    let choice = end.duration_since(start).as_secs_f64();

    let metrics = davit.get("/metrics").await.unwrap();
    let members = metrics
        .lines()
        .filter(|it| it.starts_with("davit_member_room{"));
    assert_eq!(members.count(), 75);
    world.note(format!(
        "RESULT an idle loop takes {idle:.3} s, and one that orders {choice:.3} s"
    ));
}
