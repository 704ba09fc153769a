//! Which type, location and cloud the autoscaler picks from what davit tells it.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::json;

use crate::harness::{Pods, World, cloudstack_group, hetzner_group, user_data};
use support::eventually;

const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];

/// The type and location of each server that has been asked for, refused or not, in order.
fn orders(world: &World) -> Vec<String> {
    let cloud = &world.hetzner;
    let mut creates = [cloud.accepted_creates(), cloud.refused_creates()].concat();
    creates.sort_by_key(|create| create.at);
    let creates = creates.into_iter();
    creates
        .map(|create| format!("{} {}", create.server_type, create.location))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_pod_pinned_to_a_location_causes_no_order_elsewhere() {
    let world = World::start("pinned").await;
    let group = hetzner_group("general", json!({"location": LOCATIONS}));
    let davit = world.davit(&[group]).await;
    world.apply_priorities();
    let mut autoscaler = world.autoscaler(&davit, &["--expander=priority"]).await;

    let in_hel1 = Pods::new("in-hel1", 1).select("topology.kubernetes.io/region", "hel1");
    world.create(&in_hel1).await;
    world.wait_until_scheduled(&in_hel1).await;
    assert_eq!(orders(&world), ["cpx22 hel1"]);

    world.hetzner.set_sold_out("cpx22", "nbg1", true);
    let in_nbg1 = Pods::new("in-nbg1", 1).select("csi.hetzner.cloud/location", "nbg1");
    world.create(&in_nbg1).await;
    eventually("a refusal", async || {
        ensure!(world.hetzner.refused_create_count() > 0, "none yet");
        Ok(())
    })
    .await;
    autoscaler.wait_for_loops(8).await;
    assert_eq!(orders(&world), ["cpx22 hel1", "cpx22 nbg1"]);
    world.note("8 loops later in-nbg1 still waits, and nothing else has been ordered");

    let anywhere = Pods::new("anywhere", 1);
    world.create(&anywhere).await;
    world.wait_until_scheduled(&anywhere).await;
    assert_eq!(orders(&world), ["cpx22 hel1", "cpx22 nbg1", "cpx22 fsn1"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_pod_slightly_too_large_for_a_type_causes_no_order_of_it() {
    let world = World::start("fit").await;
    let groups = [
        hetzner_group("small", json!({})),
        hetzner_group("mixed", json!({"machineType": ["cpx22", "cpx32"]})),
    ];
    let davit = world.davit(&groups).await;
    world.apply_priorities();
    let mut autoscaler = world.autoscaler(&davit, &["--expander=priority"]).await;

    // A cpx22 is sold as 4096 Mi, and has 3714 Mi for pods.
    let too_large = Pods::new("needs-3715mi", 1).request("memory", "3715Mi");
    world.create(&too_large.select("pool", "small")).await;
    autoscaler.wait_for_log("No expansion options").await;
    autoscaler.wait_for_loops(3).await;
    assert_eq!(orders(&world), [""; 0]);
    world.note("the autoscaler finds no group for it");

    // All that the template promises: 7.5 % and 100 Mi less than the nominal size.
    let just_fits = Pods::new("needs-3688mi", 1).request("memory", "3688Mi");
    let just_fits = just_fits.select("pool", "small");
    world.create(&just_fits).await;
    world.wait_until_scheduled(&just_fits).await;
    assert_eq!(orders(&world), ["cpx22 fsn1"]);

    let with_choice = Pods::for_pool("mixed", 1).request("memory", "3715Mi");
    world.create(&with_choice).await;
    world.wait_until_scheduled(&with_choice).await;
    assert_eq!(orders(&world), ["cpx22 fsn1", "cpx32 fsn1"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn the_price_expander_picks_the_cheaper_cloud() {
    let world = World::start("prices").await;
    // Both types have 2 CPUs and 4 GiB. Hetzner's own price is about 0.017 an hour.
    let pool = |pool: &str, price: Option<f64>| {
        let labels = json!({"pool": pool});
        json!({"labels": labels, "userData": user_data(pool), "price": price})
    };
    let groups = [
        hetzner_group("hetzner1", pool("one", None)),
        cloudstack_group("cheap", pool("one", Some(0.012))),
        hetzner_group("hetzner2", pool("two", None)),
        cloudstack_group("dear", pool("two", Some(0.024))),
    ];
    let davit = world.davit(&groups).await;
    let _autoscaler = world.autoscaler(&davit, &["--expander=price"]).await;

    // Three choices each, so that chance is unlikely to pass for a price.
    for round in 1..=3 {
        let pods = ["one", "two"];
        let pods = pods.map(|pool| Pods::new(&format!("{pool}{round}"), 1).select("pool", pool));
        for pod in &pods {
            world.create(pod).await;
        }
        for pod in &pods {
            world.wait_until_scheduled(pod).await;
        }
    }
    let sizes = ["hetzner1", "cheap", "hetzner2", "dear"].map(|it| world.machines(it).len());
    assert_eq!(sizes, [0, 3, 3, 0]);
    world.note("CloudStack won 3 of 3 at 0.012 an hour, and Hetzner 3 of 3 against 0.024");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn balancing_spreads_one_type_over_locations_within_the_shared_maximum() {
    let world = World::start("balance").await;
    let group = json!({"machineType": ["cx23", "cpx22"], "location": LOCATIONS, "maxSize": 7});
    let davit = world.davit(&[hetzner_group("general", group)]).await;
    world.apply_priorities();
    let flags = [
        "--expander=priority",
        "--balance-similar-node-groups",
        "--balancing-label=node.kubernetes.io/instance-type",
    ];
    let mut autoscaler = world.autoscaler(&davit, &flags).await;
    let spread = || {
        let mut counts = BTreeMap::<String, usize>::new();
        for order in orders(&world) {
            *counts.entry(order).or_default() += 1;
        }
        world.note(format!("ordered so far: {counts:?}"));
        assert!(counts.keys().all(|order| order.starts_with("cx23 ")));
        let mut counts: Vec<_> = counts.into_values().collect();
        counts.sort();
        counts
    };

    let first = Pods::new("first", 6);
    world.create(&first).await;
    world.wait_until_scheduled(&first).await;
    assert_eq!(spread(), [2, 2, 2]);

    // Each member has room for the last server, so the autoscaler plans one in each location.
    let second = Pods::new("second", 3);
    world.create(&second).await;
    world.wait_for_size("general", 7).await;
    autoscaler.wait_for_loops(5).await;
    assert_eq!(spread(), [2, 2, 3]);
    assert_eq!(world.nodes_of(&second).await.unwrap().len(), 1);
}
