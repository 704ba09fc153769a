//! Checks that the counts and indexes stay in step with the entries.

use tokio::time::Instant;

use super::*;
use crate::fleet::nodes::Loop;
use crate::fleet::tests::fixtures::{error, machine, simple};
use crate::fleet::{Caller, Operation};
use crate::model::Class;

/// The live, failed and uncertain entries of member `a`.
fn counts(machines: &Machines) -> (u32, u32, u32) {
    let counts = machines.counts("a");
    (counts.live, counts.failed, counts.uncertain)
}

fn order(machines: &mut Machines, cx: &mut Context) -> Key {
    machines.order(&simple(), &"a".into(), Loop::default(), cx)
}

#[test]
fn the_counts_and_indexes_follow_an_entry_through_its_life() {
    let now = Instant::now();
    let cx = &mut Context::new(0, now);
    let mut machines = Machines::default();

    let key = order(&mut machines, cx);
    assert_eq!(counts(&machines), (1, 0, 0));
    assert_eq!(machines.unsettled().count(), 1);

    let created = machine("7", "a", "c2", "x");
    machines.apply_read(key, created, false, cx.next_stamp(), now);
    assert_eq!(counts(&machines), (1, 0, 0));
    assert_eq!(machines.unsettled().count(), 0);
    assert_eq!(machines.with_name("HOST-7").keys_where(|_| true), [key]);

    machines.request_delete(key, Caller(1), true, cx);
    assert_eq!(counts(&machines), (0, 0, 0));

    machines.retry(key, Operation::Delete, error(Class::Unknown), cx);
    assert_eq!(counts(&machines), (0, 0, 1));

    machines.mark_gone(key, EventKind::Vanished, cx);
    assert!(machines.get(key).unwrap().is_released());

    machines.remove(key);
    assert!(machines.by_id.is_empty());
    assert!(machines.by_name.is_empty());
    assert!(machines.by_member.is_empty());
}

#[test]
fn a_withdrawn_order_keeps_counting_only_if_its_create_may_still_succeed() {
    let now = Instant::now();
    let cx = &mut Context::new(0, now);
    let mut machines = Machines::default();
    let unsent = order(&mut machines, cx);
    let unanswered = order(&mut machines, cx);
    machines.note_unknown_outcome(unanswered, now);

    machines.withdraw_some("a", 2, Loop::default(), cx);

    assert_eq!(machines.stage(unsent), None);
    assert_eq!(machines.stage(unanswered), Some(Stage::Withdrawn));
    assert_eq!(counts(&machines), (0, 0, 1));
}
