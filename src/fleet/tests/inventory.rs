//! How listings and reads keep the fleet in line with the cloud.

use super::rig::*;
use crate::backend::Listing;

#[test]
fn a_machine_that_a_listing_skips_is_confirmed_by_id_and_kept() {
    let mut rig = Rig::new([simple()], running(2));

    rig.unlisted.push("1".into());
    rig.run(80, &[]);

    assert!(rig.reads.contains(&"confirm"));
    assert_eq!(rig.states("a"), ["running"; 2]);
}

#[test]
fn an_outage_loses_nothing() {
    let mut rig = Rig::new([simple()], running(2));

    rig.down = true;
    rig.run(40 * MINUTE, &[]);

    assert_eq!(rig.states("a"), ["running"; 2]);
    assert_eq!(rig.bounds(), ["a 0..5"]);
    assert_eq!(
        rig.count_events(|event| matches!(event, EventKind::CloudDown(_))),
        1
    );
}

#[test]
fn the_node_of_a_vanished_machine_keeps_its_group_until_it_is_deleted() {
    let mut rig = Rig::new([simple()], running(1));

    rig.cloud.clear();
    rig.run(20 * MINUTE, &[node_of("1")]);
    assert!(rig.states("a").is_empty());
    assert_eq!(rig.group_of(&node_of("1")).as_deref(), Some("a"));

    rig.delete("a", &[node_of("1")]).unwrap();
    assert_eq!(rig.group_of(&node_of("1")), None);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_listing_cannot_overrule_a_write_that_came_after_its_start() {
    let mut rig = Rig::new([simple()], running(1));

    let old = Action {
        cloud: "main".into(),
        stamp: rig.fleet.cx.next_stamp(),
        call: CloudCall::List { urgent: false },
    };
    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.delete("a", &[node_of("1")]).unwrap();
    rig.accept("delete");
    rig.reads.clear();

    let stale = Listing {
        machines: running(1),
        ..Listing::default()
    };
    rig.record(&old, Answer::Listed(Ok(stale)));
    rig.settle();

    assert_eq!(rig.ids("a"), ["test://101"]);
    assert!(!rig.reads.contains(&"confirm"));
}

#[test]
fn a_restart_finishes_half_made_machines_and_leaves_stopped_ones() {
    let mut cloud = running(2);
    cloud[0].phase = Phase::Unfinished;
    cloud[1].phase = Phase::Stopped;
    let mut rig = Rig::new([simple()], cloud);

    assert_eq!(rig.states("a"), ["creating", "running"]);

    rig.accept("finish");
    assert!(rig.calls.is_empty());
}

#[test]
fn a_machine_that_someone_else_is_deleting_is_followed_to_its_end() {
    let mut cloud = running(1);
    cloud[0].phase = Phase::Deleting;
    let mut rig = Rig::new([simple()], cloud);

    assert_eq!(rig.states("a"), ["deleting"]);

    rig.cloud.clear();
    rig.idle(10);
    assert!(rig.states("a").is_empty());
    assert!(rig.calls.is_empty());
}

#[test]
fn a_settled_fleet_plans_nothing_until_its_next_probe() {
    let mut rig = Rig::new([simple()], running(3));

    rig.reads.clear();
    rig.run(70, &[]);
    assert!(rig.reads.is_empty());

    rig.run(10, &[]);
    assert_eq!(rig.reads[0], "probe");
}

#[test]
fn a_probes_refreshes_do_not_open_a_cloud_that_may_be_another_project() {
    let mut rig = Rig::new([simple()], running(1));

    rig.run(MINUTE, &[node_of("1")]);
    rig.cloud.clear();
    rig.change_credentials(2);
    rig.run(20 * MINUTE, &[node_of("1")]);

    rig.hang_up();
    rig.idle(MINUTE);
    rig.run(MINUTE, &[]);

    assert!(rig.increase("a", 1).is_err());
}
