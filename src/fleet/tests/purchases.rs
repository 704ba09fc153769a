//! How the autoscaler is brought to order a basket, and a minimum in several locations.

use super::rig::*;
use crate::purchase::{Advice, Proposals};

fn advised(basket: [(&str, u32); 2], is_worth_awaiting: bool) -> Rig {
    let mut rig = Rig::new([by_requirements(2..=8)], Vec::new());
    let basket = basket.map(|(member, count)| (member.into(), count));
    let advice = Advice {
        basket: basket.into(),
        is_worth_awaiting,
    };
    rig.fleet.advise(advice, &Proposals::default());
    rig
}

#[test]
fn the_first_order_is_cut_and_the_rest_of_the_basket_is_ordered_in_the_next_loop() {
    let mut rig = advised([("a-c8-x", 2), ("a-c2-x", 1)], false);

    rig.increase("a-c8-x", 3).unwrap();
    assert_eq!(rig.states("a-c8-x").len(), 2);

    rig.refresh().unwrap();
    assert_eq!(rig.bounds(), ["a-c2-x 1..1", "a-c4-x 0..0", "a-c8-x 0..2"]);

    rig.increase("a-c2-x", 1).unwrap();
    rig.refresh().unwrap();
    assert_eq!(
        rig.bounds(),
        ["a-c2-x 0..18", "a-c4-x 0..17", "a-c8-x 0..19"]
    );
}

#[test]
fn advice_that_no_order_follows_changes_nothing() {
    let mut rig = advised([("a-c8-x", 2), ("a-c2-x", 1)], false);

    rig.refresh().unwrap();
    assert_eq!(
        rig.bounds(),
        ["a-c2-x 0..20", "a-c4-x 0..20", "a-c8-x 0..20"]
    );

    rig.increase("a-c4-x", 3).unwrap();
    assert_eq!(rig.states("a-c4-x").len(), 3);
}

#[test]
fn a_refusal_drops_the_rest_of_the_basket() {
    let mut rig = advised([("a-c8-x", 1), ("a-c2-x", 1)], false);

    rig.increase("a-c8-x", 1).unwrap();
    rig.refuse("create", error(Class::OutOfStock));
    rig.refresh().unwrap();

    assert_eq!(rig.bounds()[0], "a-c2-x 0..20");
}

#[test]
fn nothing_more_is_ordered_while_a_basket_is_worth_awaiting_but_not_for_long() {
    let mut rig = advised([("a-c8-x", 1), ("a-c2-x", 1)], true);

    for member in ["a-c2-x", "a-c8-x"] {
        rig.increase(member, 1).unwrap();
        rig.refresh().unwrap();
    }

    rig.run(MINUTE, &[]);
    assert_eq!(rig.bounds()[1], "a-c4-x 0..0");

    rig.run(3 * MINUTE, &[]);
    assert_eq!(rig.bounds()[1], "a-c4-x 0..18");
}

#[test]
fn the_minimum_is_spread_over_the_locations_unless_the_group_is_ordered() {
    let spread = |strategy| Group {
        strategy,
        ..group("a", (4, 9), "c2", "x y z")
    };

    let mut rig = Rig::new([spread(Strategy::Cheapest)], Vec::new());

    assert_eq!(rig.bounds(), ["a-c2-x 2..9", "a-c2-y 1..9", "a-c2-z 1..9"]);

    let mut rig = Rig::new([spread(Strategy::Cheapest)], running(2));
    assert_eq!(rig.bounds(), ["a-c2-x 2..9", "a-c2-y 1..7", "a-c2-z 1..7"]);

    let mut rig = Rig::new([spread(Strategy::Ordered)], Vec::new());
    assert_eq!(rig.bounds(), ["a-c2-x 4..9", "a-c2-y 0..9", "a-c2-z 0..9"]);
}

#[test]
fn what_the_autoscaler_has_not_asked_for_stays_in_the_basket() {
    let mut rig = advised([("a-c8-x", 4), ("a-c2-x", 1)], false);

    rig.increase("a-c8-x", 1).unwrap();
    rig.refresh().unwrap();
    assert_eq!(rig.bounds()[2], "a-c8-x 4..4");

    rig.increase("a-c8-x", 1).unwrap();
    rig.increase("a-c8-x", 2).unwrap();
    assert_eq!(rig.states("a-c8-x").len(), 4);
}
