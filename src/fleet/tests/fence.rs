//! The last check before a delete goes out, and the retries of deletes.

use std::time::Duration;

use super::rig::*;

/// A drained Node whose delete is in flight and has yet to pass the fence.
fn deleting(with_api: bool) -> Rig {
    let mut rig = Rig::new([simple()], running(1));
    if with_api {
        rig.api.push((node_of("1"), Some(rig.now)));
    }
    rig.delete("a", &[node_of("1")]).unwrap();
    rig
}

fn stall(rig: &mut Rig, seconds: u64) {
    let began = rig.now;
    rig.now += Duration::from_secs(seconds);
    rig.fleet.advance(rig.now, rig.view().calendar);
    rig.fleet.note_stall(began);
}

#[test]
fn the_taint_clears_a_delete_however_long_the_autoscaler_is_silent() {
    let mut rig = deleting(true);

    rig.idle(5 * MINUTE);
    assert_eq!(rig.fence(), Clearance::Go);
}

#[test]
fn a_node_that_has_lost_its_taint_keeps_its_machine_whatever_the_autoscaler_says() {
    let mut rig = deleting(true);

    rig.api[0].1 = None;

    assert_eq!(rig.fence(), Clearance::Cancelled);
    assert_eq!(rig.group_of(&node_of("1")).as_deref(), Some("a"));
}

#[test]
fn another_autoscalers_taint_does_not_clear_a_delete() {
    let mut rig = deleting(true);

    rig.idle(MINUTE);
    rig.api[0].1 = Some(rig.now);

    assert_eq!(rig.fence(), Clearance::Wait);
}

#[test]
fn without_the_api_a_delete_waits_for_the_next_call_of_the_one_that_asked() {
    let mut rig = deleting(false);

    rig.idle(4);
    assert_eq!(rig.fence(), Clearance::Wait);

    rig.caller = Caller(9);
    rig.refresh().unwrap();
    assert_eq!(rig.fence(), Clearance::Wait);

    rig.caller = Caller(1);
    rig.call();
    assert_eq!(rig.fence(), Clearance::Go);
}

#[test]
fn without_the_api_a_delete_ends_with_its_callers_connection() {
    let mut rig = deleting(false);

    rig.hang_up();
    rig.idle(1);

    assert_eq!(rig.group_of(&node_of("1")).as_deref(), Some("a"));
    assert_eq!(rig.fence(), Clearance::Cancelled);
}

#[test]
fn a_delete_that_has_passed_the_fence_is_not_taken_back() {
    let mut rig = deleting(false);

    assert_eq!(rig.fence(), Clearance::Go);

    rig.hang_up();
    rig.idle(MINUTE);
    assert_eq!(rig.group_of(&node_of("1")), None);
}

#[test]
fn after_a_stall_only_the_taint_clears_a_delete_that_may_have_timed_out() {
    for (with_api, clearance) in [(false, Clearance::Cancelled), (true, Clearance::Go)] {
        let mut rig = deleting(with_api);

        stall(&mut rig, 6);
        assert_eq!(rig.fence(), Clearance::Wait);

        rig.idle(1);
        rig.call();
        assert_eq!(rig.fence(), clearance);
    }
}

#[test]
fn a_short_stall_spares_an_answered_delete_and_a_long_one_does_not() {
    for (seconds, clearance) in [(6, Clearance::Go), (120, Clearance::Cancelled)] {
        let mut rig = deleting(false);

        rig.idle(2);
        stall(&mut rig, seconds);
        rig.idle(1);
        rig.call();

        assert_eq!(rig.fence(), clearance);
    }
}

#[test]
fn a_long_stall_ends_the_delete_of_a_half_made_machine_that_another_replica_may_have_finished() {
    for (seconds, clearance) in [(6, Clearance::Go), (47, Clearance::Cancelled)] {
        let mut rig = Rig::new([simple()], vec![]);
        rig.increase("a", 1).unwrap();
        rig.accept("create");
        rig.refuse("finish", error(Class::Failed));

        stall(&mut rig, seconds);
        rig.idle(1);
        rig.call();

        assert_eq!(rig.fence(), clearance);
    }
}

#[test]
fn requests_that_are_read_right_after_a_stall_change_nothing() {
    let mut rig = Rig::new([simple()], running(1));

    stall(&mut rig, 8);
    assert!(rig.delete("a", &[node_of("1")]).is_err());
    assert!(rig.increase("a", 1).is_err());

    rig.idle(MINUTE);
    assert_eq!(rig.states("a"), ["running"]);
    assert!(rig.calls.is_empty());
}

#[test]
fn an_unregistered_machine_whose_node_has_just_appeared_is_kept() {
    let mut rig = Rig::new([simple()], running(1));

    rig.delete("a", &[fake("test://1")]).unwrap();
    rig.api.push((node_of("1"), None));

    assert_eq!(rig.fence(), Clearance::Cancelled);
}

#[test]
fn no_delete_is_dropped_for_a_second_client_or_for_the_first_refresh_after_a_restart() {
    let mut rig = Rig::standby([group("a", (0, 300), "c2", "x")], running(300));

    for id in 1..=300 {
        rig.delete("a", &[node_of(&id.to_string())]).unwrap();
    }
    rig.idle(1);
    rig.fleet.note_call(Caller(9));
    rig.fleet.hang_up(Caller(9));
    rig.run(10, &[]);

    for _ in 0..300 {
        assert_eq!(rig.fence(), Clearance::Go);
        rig.accept("delete");
    }
    assert!(rig.cloud.is_empty());
}

#[test]
fn deletes_outlast_a_token_that_is_wrong_for_a_while() {
    let mut rig = Rig::new([group("a", (0, 100), "c2", "x")], running(100));

    rig.delete("a", &nodes(100)).unwrap();

    for second in 0..60 {
        while !rig.calls.is_empty() {
            if second < 15 {
                rig.refuse("delete", error(Class::Denied));
            } else {
                rig.accept("delete");
            }
        }
        rig.idle(1);
    }

    assert!(rig.cloud.is_empty());
}

#[test]
fn locked_servers_cost_a_bounded_number_of_tries() {
    let mut rig = Rig::new([group("a", (0, 20), "c2", "x")], running(20));

    rig.delete("a", &nodes(20)).unwrap();

    let mut tries = 0;
    for _ in 0..60 * MINUTE {
        while !rig.calls.is_empty() {
            rig.refuse("delete", error(Class::Throttled));
            tries += 1;
        }
        rig.idle(1);
    }

    assert!((200..=280).contains(&tries), "{tries}");
}
