//! `davit pause`, `resume` and `reserve`, and a group's `schedule`.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::harness::{Pods, SHORT_TIMERS, hetzner_group, names};

/// More than twice the unneeded time.
const QUIET_LOOPS: usize = 8;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_pause_outlasts_an_upgrade_a_change_of_leader_and_a_restart() {
    let world = start_world("pause").await;
    let groups = ["idle", "wanted", "asked"].map(|name| hetzner_group(name, json!({})));
    let release = install(&world, world.config(&groups), 2, SHORT_TIMERS);
    let [second, first] = release.replicas().await;
    let mut standby = second.start_davit().await;
    second.connect();
    let (_old_davit, leader) = start_leader(&first).await;

    let leaving = Pods::for_pool("idle", 1);
    for pods in [&leaving, &Pods::for_pool("asked", 1)] {
        world.create(pods).await;
        world.wait_until_scheduled(pods).await;
    }
    assert_has(
        &laptop(&world, "pause idel").failure(),
        "the nearest: \"idle\"",
    );
    assert_eq!(laptop_json(&world, "pause").0["confirmed"], true);

    let wanted = Pods::for_pool("wanted", 1);
    world.create(&wanted).await;
    world.delete(&leaving).await;
    let asked = names(&world.machines("asked")).remove(0);
    laptop(&world, &format!("replace {asked} --no-wait")).success();
    let nothing_changes = async || {
        assert_eq!(world.hetzner.accepted_create_count(), 2);
        assert_eq!(world.hetzner.count("DELETE /servers/{id}"), 0);
    };
    leader
        .check_during_loops(QUIET_LOOPS, nothing_changes)
        .await;

    release.upgrade();
    drop(leader);
    release.set_lease_holder(&first);
    let successor = second.start_autoscaler();
    standby.wait_for_log("now active").await;
    successor
        .check_during_loops(QUIET_LOOPS, nothing_changes)
        .await;
    standby.restart(&world).await;
    successor
        .check_during_loops(2 * QUIET_LOOPS, nothing_changes)
        .await;

    wait_for_words(&world, "status", "Active: the autoscaler called").await;
    wait_for_words(&world, "status", "All groups are paused by admin since").await;
    wait_for_words(
        &world,
        &format!("why node {asked}"),
        "waits for `davit resume`",
    )
    .await;
    let metrics = standby.get("/metrics").await.unwrap();
    assert_has(
        &metrics,
        r#"davit_paused_since_timestamp_seconds{by="admin",group="idle"}"#,
    );

    assert_eq!(laptop_json(&world, "resume").0["confirmed"], true);
    world.wait_until_scheduled(&wanted).await;
    world.wait_for_size("idle", 0).await;
    eventually("the replacement", async || {
        ensure!(!names(&world.machines("asked")).contains(&asked));
        Ok(())
    })
    .await;
    assert!(!standby.process.log().contains("may not"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_reservation_and_a_schedule_buy_in_every_location_and_let_go_again() {
    let world = start_world("reserve").await;
    let minute = |offset| {
        let time = Timestamp::now() + SignedDuration::from_mins(offset);
        time.in_tz("Asia/Kolkata")
            .unwrap()
            .strftime("%R")
            .to_string()
    };
    let window =
        json!({"from": minute(-1), "to": minute(2), "timeZone": "Asia/Kolkata", "minSize": 2});
    let config = world.config(&[
        hetzner_group("launch", json!({"location": ["fsn1", "nbg1", "hel1"]})),
        hetzner_group(
            "office",
            json!({"location": ["fsn1", "nbg1"], "schedule": [window]}),
        ),
    ]);
    let release = install(&world, config, 1, SHORT_TIMERS);
    let [replica] = release.replicas().await;
    let (_davit, autoscaler) = start_leader(&replica).await;
    let locations = |machines: Vec<davit::testing::SimMachine>| {
        let locations = machines.into_iter().map(|machine| machine.location);
        std::collections::BTreeSet::from_iter(locations).len()
    };

    assert_eq!(locations(world.wait_for_size("office", 2).await), 2);
    let too_many = laptop(&world, "reserve launch --min-size 6 --for 1h").failure();
    assert_has(&too_many, "above the maximum of 5");

    laptop(&world, "reserve launch --min-size 3 --for 45s").success();
    let reserved = world.wait_for_size("launch", 3).await;
    let why = format!("why node {}", reserved[0].name);
    assert_eq!(locations(reserved), 3);
    wait_for_words(&world, &why, "admin has reserved that").await;
    let stay = async || assert_eq!(world.machines("launch").len(), 3);
    autoscaler.check_during_loops(QUIET_LOOPS, stay).await;

    world.wait_for_size("launch", 0).await;
    world.wait_for_size("office", 0).await;
    assert_eq!(world.hetzner.accepted_create_count(), 5);
}
