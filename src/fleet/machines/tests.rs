use tokio::time::Instant;

use super::*;
use crate::fleet::Caller;
use crate::fleet::nodes::Loop;
use crate::fleet::tests::fixtures::{error, machine, simple};
use crate::model::Class;

fn counts(machines: &Machines) -> (u32, u32, u32) {
    let counts = machines.counts("a");
    (counts.live, counts.failed, counts.uncertain)
}

#[test]
fn the_counts_and_indexes_follow_an_entry_through_its_life() {
    let (mut machines, now) = (Machines::default(), Instant::now());
    let cx = &mut Context::new(0, now);
    let key = machines.order(&simple(), &"a".into(), Loop::default(), cx);
    assert_eq!(
        (counts(&machines), machines.unsettled().count()),
        ((1, 0, 0), 1)
    );

    machines.apply_read(
        key,
        machine("7", "a", "c2", "x"),
        false,
        cx.next_stamp(),
        now,
    );
    assert_eq!(
        (counts(&machines), machines.unsettled().count()),
        ((1, 0, 0), 0)
    );
    assert_eq!(machines.with_name("HOST-7").keys_where(|_| true), [key]);

    machines.request_delete(key, Caller(1), true, cx);
    assert_eq!(counts(&machines), (0, 0, 0));
    machines.retry(key, "the delete", error(Class::Unknown), cx);
    assert_eq!(counts(&machines), (0, 0, 1));

    machines.mark_gone(key, EventKind::Vanished, cx);
    assert!(machines.get(key).unwrap().is_released());
    machines.remove(key);
    assert!(
        machines.by_id.is_empty() && machines.by_name.is_empty() && machines.by_member.is_empty()
    );
}

#[test]
fn a_withdrawn_order_holds_its_room_only_if_its_create_may_land() {
    let (mut machines, now) = (Machines::default(), Instant::now());
    let cx = &mut Context::new(0, now);
    let [unsent, unanswered] =
        [(); 2].map(|()| machines.order(&simple(), &"a".into(), Loop::default(), cx));
    machines.note_unknown_outcome(unanswered, now);
    machines.withdraw_some("a", 2, Loop::default(), cx);
    assert_eq!(
        [unsent, unanswered].map(|key| machines.stage(key)),
        [None, Some(Stage::Withdrawn)]
    );
    assert_eq!(counts(&machines), (0, 0, 1));
}
