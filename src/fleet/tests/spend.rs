//! Spend caps and limits. A c2, c4 and c8 cost 3, 4 and 6 an hour.

use super::rig::*;

fn capped(cap: f64) -> Group {
    Group {
        max_hourly_cost: Some(cap),
        ..by_requirements(2..=8)
    }
}

#[test]
fn orders_in_flight_count_and_the_remainder_goes_to_a_smaller_type() {
    let mut rig = Rig::new([capped(15.0)], Vec::new());

    assert_eq!(rig.bounds(), ["a-c2-x 0..5", "a-c4-x 0..3", "a-c8-x 0..2"]);

    rig.increase("a-c8-x", 2).unwrap();
    // Both were promised in this loop.
    rig.increase("a-c4-x", 3).unwrap();
    rig.increase("a-c2-x", 5).unwrap();
    let sizes = ["a-c2-x", "a-c4-x", "a-c8-x"].map(|id| rig.states(id).len());
    assert_eq!(sizes, [1, 0, 2]);
    assert_eq!(rig.bounds(), ["a-c2-x 0..1", "a-c4-x 0..0", "a-c8-x 0..2"]);
}

#[test]
fn a_refused_order_gives_its_money_back_and_a_delete_only_when_it_is_done() {
    let mut rig = Rig::new([capped(7.0)], running(1));

    rig.increase("a-c4-x", 1).unwrap();
    rig.refuse("create", error(Class::OutOfStock));
    assert_eq!(rig.bounds(), ["a-c2-x 0..2", "a-c4-x 0..0", "a-c8-x 0..0"]);

    rig.delete("a-c2-x", &[node_of("1")]).unwrap();
    assert_eq!(rig.bounds()[2], "a-c8-x 0..0");

    rig.accept("delete");
    assert_eq!(rig.bounds()[2], "a-c8-x 0..1");
}

#[test]
fn a_cap_below_the_bill_deletes_nothing_and_holds_back_the_minimum() {
    let group = |cap| Group {
        min_size: 5,
        ..capped(cap)
    };
    let mut rig = Rig::new([group(9.0)], running(2));

    assert_eq!(rig.bounds()[0], "a-c2-x 3..3");

    rig.reload([group(1.0)]);
    rig.run(10 * MINUTE, &[node_of("1"), node_of("2")]);
    assert_eq!(rig.bounds()[0], "a-c2-x 2..2");
    assert_eq!(rig.in_flight(), [""; 0]);
}

#[test]
fn the_clusters_cap_counts_every_group_and_stops_a_member_with_no_price() {
    let other = Group {
        name: "b".into(),
        ..by_requirements(4..=4)
    };
    let unpriced = group("c", (0, 5), "c2", "x");
    let groups = [by_requirements(2..=2), other, unpriced];
    let mut rig = Rig::new(groups.clone(), running(2));

    rig.max_hourly_cost = Some(14.0);
    rig.reload(groups);
    assert_eq!(rig.bounds(), ["a-c2-x 0..4", "b-c4-x 0..2", "c 0..0"]);

    rig.increase("b-c4-x", 2).unwrap();
    assert_eq!(rig.bounds(), ["a-c2-x 0..2", "b-c4-x 0..2", "c 0..0"]);
}

#[test]
fn a_cap_of_exactly_three_machines_buys_three() {
    let mut group = capped(0.3);
    group.prices.hourly = [("*".to_owned(), 0.1)].into();
    assert_eq!(Rig::new([group], Vec::new()).bounds()[0], "a-c8-x 0..3");
}

#[test]
fn the_clusters_cap_follows_new_prices_and_deletes() {
    let mut group = by_requirements(2..=2);
    let mut rig = Rig::new([group.clone()], running(2));

    rig.max_hourly_cost = Some(12.0);
    rig.reload([group.clone()]);
    assert_eq!(rig.bounds(), ["a-c2-x 0..4"]);

    group.prices.hourly = [("*".to_owned(), 4.0)].into();
    rig.reload([group]);
    assert_eq!(rig.bounds(), ["a-c2-x 0..3"]);

    rig.delete("a-c2-x", &[node_of("1")]).unwrap();
    assert_eq!(rig.bounds(), ["a-c2-x 0..2"]);

    rig.accept("delete");
    assert_eq!(rig.bounds(), ["a-c2-x 0..3"]);
}

#[test]
fn a_machine_without_a_price_counts_as_the_most_expensive_type() {
    let retired = machine("1", "a", "c64", "x");
    let mut rig = Rig::new([capped(10.0)], vec![retired]);

    assert_eq!(
        rig.bounds()[..3],
        ["a-c2-x 0..1", "a-c4-x 0..1", "a-c8-x 0..0"]
    );
}

#[test]
fn limits_cut_each_member_to_what_is_left_of_them() {
    let limited = |cpus, gib: f64| Group {
        limits: Limits {
            cpus: Some(cpus),
            memory_bytes: Some(gib * f64::from(1 << 30)),
        },
        ..by_requirements(2..=8)
    };
    let mut rig = Rig::new([limited(12.0, 100.0)], running(1));

    assert_eq!(rig.bounds(), ["a-c2-x 0..6", "a-c4-x 0..2", "a-c8-x 0..1"]);

    rig.increase("a-c8-x", 1).unwrap();
    rig.increase("a-c4-x", 2).unwrap();
    assert_eq!(rig.bounds(), ["a-c2-x 0..2", "a-c4-x 0..0", "a-c8-x 0..1"]);

    rig.reload([limited(100.0, 12.0)]);
    assert_eq!(rig.bounds(), ["a-c2-x 0..2", "a-c4-x 0..1", "a-c8-x 0..2"]);
}
