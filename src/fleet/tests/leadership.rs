//! Which caller leads, and what a replica does on standby and when it becomes active.

use super::rig::*;

#[test]
fn a_standby_takes_one_inventory_and_then_neither_polls_nor_repairs() {
    let mut cloud = running(1);
    cloud[0].phase = Phase::Unfinished;
    let mut rig = Rig::standby([simple()], cloud);

    rig.idle(60 * MINUTE);

    assert_eq!(rig.reads, ["resolve", "list"]);
    assert!(rig.calls.is_empty());
}

#[test]
fn becoming_active_lists_afresh_before_refresh_succeeds() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.hang_up();
    rig.idle(2 * MINUTE);
    rig.cloud = running(2);
    rig.down = true;
    assert!(matches!(rig.refresh(), Err(Refusal::NotReady(_))));

    rig.down = false;
    rig.idle(1);
    rig.refresh().unwrap();
    assert_eq!(rig.states("a").len(), 2);
}

#[test]
fn after_the_grace_a_failing_clouds_groups_are_left_out_until_it_answers() {
    let mut rig = Rig::standby([simple()], running(1));

    rig.down = true;
    assert!(rig.refresh().is_err());

    rig.run(10, &[]);
    assert!(rig.bounds().is_empty());
    assert!(rig.delete("a", &[node_of("1")]).is_err());

    rig.down = false;
    rig.idle(15);
    assert!(rig.bounds().is_empty());

    rig.refresh().unwrap();
    assert_eq!(rig.bounds(), ["a 0..5"]);
}

#[test]
fn on_standby_unsent_orders_are_dropped_and_sent_ones_are_followed() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 3).unwrap();
    rig.hang_up();
    rig.idle(10);
    rig.accept("create");

    assert_eq!(rig.ids("a"), ["test://101"]);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_standby_gives_up_a_delete_because_the_new_leader_may_reuse_the_node() {
    let mut rig = Rig::new([simple()], running(1));

    rig.delete("a", &[node_of("1")]).unwrap();
    rig.hang_up();
    rig.idle(MINUTE);
    rig.refuse("delete", error(Class::Throttled));
    rig.idle(MINUTE);

    assert!(rig.calls.is_empty());
    assert_eq!(rig.states("a"), ["running"]);
}

#[test]
fn an_order_that_comes_before_the_first_refresh_goes_out_at_once() {
    let mut rig = Rig::standby([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    assert_eq!(rig.in_flight(), ["create"]);
}

#[test]
fn a_delete_is_not_repeated_after_the_autoscaler_has_restarted() {
    let mut rig = Rig::new([simple()], running(1));

    rig.delete("a", &[node_of("1")]).unwrap();
    rig.idle(1);
    rig.hang_up();
    rig.idle(1);
    rig.refuse("delete", error(Class::Throttled));
    rig.run(MINUTE, &[]);

    assert!(rig.calls.is_empty());
    assert_eq!(rig.states("a"), ["running"]);
}

#[test]
fn with_any_scan_interval_a_cloud_that_is_down_costs_one_refresh() {
    for interval in [1, 10, MINUTE, 5 * MINUTE, 30 * MINUTE] {
        let mut rig = Rig::standby([simple()], running(1));

        rig.down = true;
        assert!(rig.refresh().is_err());

        for _ in 0..3 {
            rig.idle(interval);
            rig.refresh().unwrap();
        }
        assert_eq!(rig.count_events(|event| *event == EventKind::Standby), 0);
    }
}

#[test]
fn a_new_leader_is_told_the_group_of_a_machine_that_the_old_one_made() {
    let made = Machine {
        name: "a-0123456789ab".into(),
        ..machine("7", "a", "c2", "x")
    };
    for down in [false, true] {
        let mut rig = Rig::standby([simple()], vec![]);

        rig.idle(MINUTE);
        rig.cloud = vec![made.clone()];
        rig.down = down;

        let group = rig.group_of(&node(&made.name, "test://7"));
        assert_eq!(group.as_deref(), Some("a"), "down: {down}");
    }
}

#[test]
fn a_new_leader_is_not_invited_to_reopen_the_node_of_a_machine_that_is_being_deleted() {
    let mut rig = Rig::standby([simple()], running(1));

    rig.idle(MINUTE);
    rig.cloud[0].phase = Phase::Deleting;

    assert_eq!(rig.group_of(&node_of("1")), None);
}

#[test]
fn a_second_clients_refreshes_are_no_loops() {
    let mut rig = Rig::new([simple()], running(1));

    rig.group_of(&node("host-1", "other"));
    rig.caller = Caller(9);
    for _ in 0..5 {
        rig.refresh().unwrap();
    }
    assert!(rig.delete("a", &[fake("test://1")]).is_err());

    rig.caller = Caller(1);
    assert!(rig.delete("a", &[fake("test://1")]).is_err());
    assert!(rig.calls.is_empty());
}

#[test]
fn the_autoscaler_takes_the_lead_from_a_client_that_only_refreshes() {
    let mut rig = Rig::new([simple()], running(1));

    rig.caller = Caller(9);
    rig.run(10, &[node_of("1")]);
    assert!(!rig.fleet.leadership.is_leader(Caller(9)));

    rig.refresh().unwrap();
    assert!(rig.fleet.leadership.is_leader(Caller(9)));
}
