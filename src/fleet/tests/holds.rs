//! `minLifetime` and `holdPaidHour`. The rig's machines are made at the start of its calendar.

use std::time::Duration;

use super::rig::*;

fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * MINUTE)
}

fn holding(min_lifetime: u64, paid_hour_margin: Option<u64>) -> Rig {
    let holds = Holds {
        local_volumes: true,
        min_lifetime: minutes(min_lifetime),
        paid_hour_margin: paid_hour_margin.map(minutes),
    };
    Rig::new([Group { holds, ..simple() }], running(1))
}

fn is_held(rig: &mut Rig, node: &NodeRef) -> bool {
    rig.fleet.observe_node(rig.caller, node).unwrap().min_size > 0
}

/// The minutes at which the machine is released or held again.
fn changes(rig: &mut Rig, until: u64) -> Vec<u64> {
    let mut changes = Vec::new();
    for minute in 0..until {
        if is_held(rig, &node_of("1")) != changes.len().is_multiple_of(2) {
            changes.push(minute);
        }
        rig.run(MINUTE, &[]);
    }
    changes
}

#[test]
fn a_paid_hour_is_held_until_the_unneeded_time_and_the_margin_are_left() {
    // The third hour leaves the longer time that a Node that is not ready needs.
    let expected = [45, 60, 105, 120, 155, 180, 225];
    assert_eq!(changes(&mut holding(0, Some(5)), 230), expected);
}

#[test]
fn the_leaders_flags_set_the_unneeded_time() {
    let mut rig = holding(0, Some(2));

    for (caller, time) in [(rig.caller, 1), (Caller(99), 30)] {
        let options = Options {
            unneeded_time: Some(minutes(time)),
            ..Options::default()
        };
        rig.fleet.note_default_options(caller, options);
    }
    assert_eq!(changes(&mut rig, 61), [57, 60]);
}

#[test]
fn a_minimum_lifetime_ends_once_and_outlasts_a_paid_hour() {
    assert_eq!(changes(&mut holding(5, None), 70), [5]);
    assert_eq!(changes(&mut holding(50, Some(5)), 70), [50, 60]);
}

#[test]
fn a_hold_orders_nothing_shields_no_unregistered_machine_and_refuses_no_delete() {
    let mut rig = holding(30, Some(5));

    assert!(is_held(&mut rig, &node_of("1")));
    assert!(!is_held(&mut rig, &fake("test://1")));
    assert_eq!(rig.bounds(), ["a 0..5"]);
    assert!(rig.increase("a", 5).is_err());

    rig.delete("a", &[node_of("1")]).unwrap();
    assert_eq!(rig.in_flight(), ["delete"]);
}
