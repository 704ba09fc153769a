//! Rolls that reach their end, under a disruption budget of one.

use std::time::Duration;

use serde_json::json;

use super::scene::Scene;
use crate::harness::{SHORT_TIMERS, cloudstack_group, hetzner_group};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn new_user_data_rolls_three_full_nodes_with_the_charts_own_flags() {
    let mut scene = Scene::start("roll", hetzner_group, json!({"drifted": true}), &[]).await;
    scene.change_user_data("new");
    scene.follow_roll(Vec::new()).await;
    assert_eq!(scene.world.hetzner.accepted_create_count(), 6);
    let events = ["get", "events", "-A", "--output=jsonpath={..reason}"];
    let events = scene.world.plane.kubectl(&events);
    for reason in ["Replacing", "Retiring", "Replaced"] {
        assert_eq!(
            events.split(' ').filter(|it| *it == reason).count(),
            3,
            "{events}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_roll_outlasts_davits_death_in_any_step() {
    let replace = json!({"drifted": true});
    let mut scene = Scene::start("roll-killed", hetzner_group, replace, SHORT_TIMERS).await;
    scene.world.hetzner.set_latency(Duration::from_millis(300));
    scene.change_user_data("new");
    scene
        .follow_roll(vec!["ordering", "draining", "booting", "draining"])
        .await;
    assert_eq!(scene.world.hetzner.accepted_create_count(), 6);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn cloudstack_rolls_too() {
    let replace = json!({"drifted": true});
    let mut scene = Scene::start("roll-vms", cloudstack_group, replace, SHORT_TIMERS).await;
    scene.change_user_data("new");
    scene.follow_roll(vec!["booting"]).await;
}
