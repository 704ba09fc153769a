//! Which of the autoscaler's delete requests are accepted, and what follows when a delete fails.

use super::rig::*;

#[test]
fn a_delete_lowers_the_target_goes_out_at_once_and_ends_the_nodes_membership() {
    let mut rig = Rig::new([simple()], running(2));

    rig.delete("a", &[node_of("1")]).unwrap();
    assert_eq!(rig.states("a"), ["deleting", "running"]);
    assert_eq!(rig.group_of(&node_of("1")), None);

    rig.delete("a", &[node_of("1")]).unwrap();
    assert_eq!(rig.in_flight(), ["delete"]);

    rig.accept("delete");
    assert_eq!(rig.ids("a"), ["test://2"]);
}

#[test]
fn a_machine_of_another_group_is_refused_and_so_is_the_whole_call() {
    let cloud = [running(1), vec![machine("2", "b", "c2", "x")]].concat();
    let mut rig = Rig::new([simple(), group("b", (0, 5), "c2", "x")], cloud);

    assert!(rig.delete("a", &[node_of("1"), node_of("2")]).is_err());
    assert!(rig.calls.is_empty());
}

#[test]
fn the_minimum_binds_real_nodes_and_not_fake_ones() {
    let mut rig = Rig::new([group("a", (2, 5), "c2", "x")], running(3));

    assert!(rig.delete("a", &[node_of("1"), node_of("2")]).is_err());
    assert!(rig.calls.is_empty());

    rig.delete("a", &[node_of("1")]).unwrap();
    rig.delete("a", &[fake("test://2")]).unwrap();
    assert_eq!(rig.states("a"), ["deleting", "deleting", "running"]);
}

#[test]
fn a_refused_fake_node_does_not_hold_up_the_others() {
    let mut rig = Rig::new([simple()], running(2));

    rig.group_of(&node("host-1", "other"));

    assert!(
        rig.delete("a", &[fake("test://1"), fake("test://2")])
            .is_err()
    );
    assert_eq!(rig.states("a"), ["running", "deleting"]);
}

#[test]
fn a_placeholder_that_has_become_a_machine_is_left_alone() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    let placeholder = fake(&rig.ids("a")[0]);
    rig.accept("create");
    rig.delete("a", &[placeholder]).unwrap();

    assert_eq!(rig.in_flight(), ["finish"]);
}

#[test]
fn a_delete_that_fails_for_good_returns_the_machine_and_one_that_may_work_is_retried() {
    let mut rig = Rig::new([simple()], running(1));

    rig.delete("a", &[node_of("1")]).unwrap();
    rig.refuse("delete", error(Class::Unknown));
    rig.idle(1);
    rig.refuse("delete", error(Class::Invalid));

    assert_eq!(rig.states("a"), ["running"]);
    assert_eq!(rig.group_of(&node_of("1")).as_deref(), Some("a"));
    assert_eq!(
        rig.count_events(|event| matches!(event, EventKind::DeleteFailed(_))),
        1
    );
}

#[test]
fn a_protected_machine_is_refused_and_read_again() {
    let mut cloud = running(1);
    cloud[0].undeletable = Some("protected".into());
    let mut rig = Rig::new([simple()], cloud);

    rig.cloud[0].undeletable = None;

    let result = rig.delete("a", &[node_of("1")]);
    assert!(matches!(result, Err(Refusal::Unsafe(text)) if text.contains("protected")));
    assert!(rig.calls.is_empty());

    rig.delete("a", &[node_of("1")]).unwrap();
}

#[test]
fn after_a_start_fake_nodes_delete_no_machine_until_a_whole_loop_has_passed() {
    let mut rig = Rig::standby([simple()], running(1));

    rig.refresh().unwrap();
    assert!(rig.delete("a", &[fake("test://1")]).is_err());

    rig.refresh().unwrap();
    rig.delete("a", &[fake("test://1")]).unwrap();
}

#[test]
fn a_node_that_joins_while_its_machines_delete_is_being_retried_saves_it() {
    let mut rig = Rig::new([simple()], running(2));

    rig.delete("a", &[fake("test://1"), node_of("2")]).unwrap();
    rig.group_of(&node_of("1"));
    rig.refuse("delete", error(Class::Throttled));
    rig.refuse("delete", error(Class::Throttled));
    rig.group_of(&node_of("2"));

    assert_eq!(rig.states("a"), ["running", "deleting"]);
    assert_eq!(rig.group_of(&node_of("1")).as_deref(), Some("a"));
}

#[test]
fn a_delete_that_may_not_happen_cannot_take_the_group_past_its_maximum() {
    let mut rig = Rig::new([simple()], running(5));

    rig.delete("a", &[node_of("1"), node_of("2")]).unwrap();
    rig.refuse("delete", error(Class::Throttled));
    assert_eq!(rig.bounds(), ["a 0..4"]);

    rig.increase("a", 2).unwrap();
    assert_eq!(rig.view().target_size("a"), 4);
}

#[test]
fn loops_more_than_a_minute_apart_still_count() {
    let mut rig = Rig::standby([simple()], running(1));

    for _ in 0..2 {
        rig.idle(70);
        rig.refresh().unwrap();
    }
    rig.delete("a", &[fake("test://1")]).unwrap();
}
