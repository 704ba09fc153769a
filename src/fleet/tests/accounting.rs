//! No machine is lost or bought twice when listings, credentials or labels go wrong.

use super::rig::*;

fn leftovers(rig: &Rig) -> usize {
    rig.view().machines.leftovers().count()
}

fn reads(rig: &Rig, kind: &str) -> usize {
    rig.reads.iter().filter(|read| **read == kind).count()
}

#[test]
fn one_empty_listing_is_settled_by_a_second_and_by_no_read() {
    let mut rig = Rig::new([group("a", (0, 5000), "c2", "x")], running(5000));

    let machines = std::mem::take(&mut rig.cloud);
    rig.reads.clear();
    while reads(&rig, "list") == 0 {
        rig.idle(1);
    }
    rig.cloud = machines;
    rig.idle(MINUTE);

    assert_eq!(reads(&rig, "list"), 2);
    assert_eq!(reads(&rig, "confirm"), 0);
    assert_eq!(rig.view().target_size("a"), 5000);
}

#[test]
fn a_listing_that_fails_with_many_machines_in_question_keeps_its_backoff() {
    let mut rig = Rig::new([group("a", (0, 300), "c2", "x")], running(300));

    let machines = std::mem::take(&mut rig.cloud);
    rig.reads.clear();
    while reads(&rig, "list") == 0 {
        rig.idle(1);
    }
    rig.down = true;
    rig.idle(30 * MINUTE);
    let tries = reads(&rig, "list");
    assert!((20..80).contains(&tries), "{tries}");

    rig.cloud = machines;
    rig.down = false;
    rig.idle(2 * MINUTE);
    assert_eq!(rig.view().target_size("a"), 300);
    assert_eq!(leftovers(&rig), 0);
}

#[test]
fn many_machines_that_are_deleted_by_hand_are_gone_once_their_nodes_are() {
    let mut rig = Rig::new([group("a", (0, 300), "c2", "x")], running(300));

    rig.run(20, &nodes(300));
    rig.cloud.clear();
    rig.run(2 * MINUTE, &[]);

    assert_eq!(rig.view().target_size("a"), 0);
    assert_eq!(leftovers(&rig), 0);
}

#[test]
fn another_projects_token_buys_nothing_and_loses_nothing() {
    let mut rig = Rig::new([group("a", (3, 5), "c2", "x")], running(4));

    rig.run(20, &nodes(4));
    rig.delete("a", &[node_of("4")]).unwrap();
    rig.refuse("delete", error(Class::Throttled));
    let machines = std::mem::take(&mut rig.cloud);
    rig.change_credentials(2);
    rig.run(10 * MINUTE, &nodes(4));
    assert_eq!(rig.bounds(), ["a 3..3"]);
    assert_eq!(leftovers(&rig), 3);
    assert!(rig.increase("a", 1).is_err());
    assert_eq!(rig.calls.len(), 0);
    assert_eq!(reads(&rig, "confirm"), 0);

    rig.cloud = machines;
    rig.change_credentials(1);
    rig.accept("delete");
    assert_eq!(rig.bounds(), ["a 3..5"]);
    assert_eq!(leftovers(&rig), 0);
    assert_eq!(rig.count_events(|event| *event == EventKind::Vanished), 0);
}

#[test]
fn a_late_answer_under_the_old_token_does_not_vouch_for_another_project() {
    let mut rig = Rig::new([group("a", (0, 5), "c2", "x")], vec![]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.run(20, &[node_of("101")]);
    let finish = rig.take("finish");
    let CloudCall::Finish { key, .. } = finish.call else {
        unreachable!()
    };
    let machine = rig.cloud.remove(0);
    rig.change_credentials(2);
    assert_eq!(leftovers(&rig), 1);

    let stamp = rig.fleet.cx.next_stamp();
    let read = Action { stamp, ..finish };
    rig.record(&read, Answer::Confirmed(key, Ok(Some(machine.clone()))));
    assert_eq!(leftovers(&rig), 1);

    rig.record(&read, Answer::Finished(key, Ok(machine)));
    assert_eq!(leftovers(&rig), 1);
    assert!(rig.increase("a", 1).is_err());
}

#[test]
fn a_new_token_for_the_same_project_changes_nothing() {
    let mut rig = Rig::new([simple()], running(2));

    rig.cloud.pop();
    rig.change_credentials(2);

    assert_eq!(rig.ids("a"), ["test://1"]);
    assert_eq!(leftovers(&rig), 0);
}

#[test]
fn a_start_with_another_projects_token_does_not_buy_the_minimum_again() {
    let mut rig = Rig::standby([group("a", (2, 3), "c2", "x")], vec![]);
    let nodes = [
        node("a-00000000000a", "test://1"),
        node("a-00000000000b", "test://2"),
    ];

    rig.run(10, &nodes);
    assert!(rig.increase("a", 2).is_err());

    rig.run(10 * MINUTE, &nodes);
    assert_eq!(rig.bounds(), ["a 0..1"]);

    rig.run(40, &[]);
    assert_eq!(rig.bounds(), ["a 2..3"]);
}

#[test]
fn a_machine_that_loses_its_ownership_labels_is_reported_and_holds_its_place_while_its_node_is_there()
 {
    let mut rig = Rig::new([group("a", (1, 1), "c2", "x")], running(1));

    rig.cloud.clear();
    rig.foreign = vec!["1".into()];
    rig.run(30 * MINUTE, &nodes(1));
    assert_eq!(rig.states("a"), ["running"]);
    assert_eq!(leftovers(&rig), 1);
    assert!(rig.delete("a", &[fake("test://1")]).is_err());

    rig.run(MINUTE, &[]);
    assert_eq!(rig.states("a"), [""; 0]);
    assert_eq!(leftovers(&rig), 1);
    assert_eq!(rig.count_events(|event| *event == EventKind::Vanished), 0);
    assert_eq!(
        rig.count_events(|event| matches!(event, EventKind::Absent(_))),
        1
    );

    rig.foreign.clear();
    rig.run(2 * MINUTE, &[]);
    assert_eq!(leftovers(&rig), 0);
    assert_eq!(rig.calls.len(), 0);
}

#[test]
fn a_renamed_cloud_keeps_the_creates_that_are_under_way() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 5).unwrap();
    rig.accept("create");
    rig.reload([Group {
        cloud: "renamed".into(),
        ..simple()
    }]);
    assert_eq!(rig.bounds(), ["a 0..5"]);
    assert!(rig.increase("a", 1).is_err());

    for _ in 0..4 {
        rig.accept("create");
    }
    assert_eq!(rig.cloud.len(), 5);
    assert_eq!(rig.states("a").len(), 5);
    assert!(!rig.in_flight().contains(&"create"));
}

#[test]
fn two_clouds_may_be_one_project() {
    let second = Group {
        cloud: "second".into(),
        ..group("b", (0, 5), "c2", "x")
    };
    let cloud = [running(1), vec![machine("2", "b", "c2", "x")]].concat();
    let mut rig = Rig::new([simple(), second], cloud);

    rig.increase("b", 1).unwrap();
    rig.accept("create");
    rig.run(20 * MINUTE, &nodes(2));

    assert_eq!(rig.group_of(&node_of("1")).as_deref(), Some("a"));
    assert_eq!(rig.group_of(&node_of("2")).as_deref(), Some("b"));
    assert_eq!(rig.states("b").len(), 2);
    assert_eq!(leftovers(&rig), 0);
}

#[test]
fn the_minimum_does_not_shield_a_machine_that_never_joined() {
    let at = |id, location| machine(id, "a", "c2", location);
    let cloud = vec![at("1", "x"), at("4", "x"), at("2", "y"), at("3", "y")];
    let mut rig = Rig::new([group("a", (2, 4), "c2", "x y")], cloud);

    rig.run(20, &nodes(3));

    assert_eq!(rig.bounds(), ["a-c2-x 1..2", "a-c2-y 1..2"]);
}

#[test]
fn orders_that_are_refused_beside_accepted_ones_are_withdrawn_and_leave_no_capacity() {
    for locations in ["x", "x y"] {
        let mut rig = Rig::new([group("a", (6, 10), "c2", locations)], vec![]);

        let id = if locations == "x" { "a" } else { "a-c2-x" };
        rig.increase(id, 6).unwrap();
        for _ in 0..4 {
            rig.accept("create");
        }
        for _ in 0..2 {
            rig.refuse("create", error(Class::OutOfStock));
        }
        rig.run(10, &[]);

        assert_eq!(rig.states(id), ["creating"; 4]);
        assert_eq!(rig.bounds()[0], format!("{id} 4..4"));
        assert_eq!(
            rig.count_events(|event| matches!(event, EventKind::Failed { .. })),
            2
        );
    }
}

#[test]
fn a_machine_runs_as_soon_as_its_node_appears() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.group_of(&node(&rig.cloud[0].name, "test://101"));

    assert_eq!(rig.states("a"), ["running"]);
    assert_eq!(rig.in_flight(), ["finish"]);
}
