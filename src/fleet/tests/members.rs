//! How the members of a group share its bounds, become unavailable and follow a reload.

use proptest::prelude::*;

use super::rig::*;

fn spread(bounds: (u32, u32)) -> Group {
    group("a", bounds, "c2 c4", "x y")
}

#[test]
fn members_share_the_remaining_capacity_and_the_minimum_goes_where_the_machines_are() {
    let cloud = vec![
        machine("1", "a", "c2", "y"),
        machine("2", "a", "c4", "y"),
        machine("3", "a", "c4", "y"),
    ];
    let mut rig = Rig::new([spread((2, 5))], cloud);

    assert_eq!(
        rig.bounds(),
        ["a-c2-x 0..2", "a-c2-y 1..3", "a-c4-x 0..2", "a-c4-y 1..4"]
    );
}

#[test]
fn a_refused_member_has_no_capacity_and_the_shortfall_goes_to_the_first_available_one() {
    let mut rig = Rig::new([spread((2, 5))], vec![]);

    assert_eq!(rig.bounds()[..2], ["a-c2-x 2..5", "a-c2-y 0..5"]);

    rig.increase("a-c2-x", 2).unwrap();
    rig.refuse("create", error(Class::OutOfStock));
    assert_eq!(rig.bounds()[..2], ["a-c2-x 0..0", "a-c2-y 2..5"]);

    rig.run(3 * MINUTE, &[]);
    assert_eq!(rig.bounds()[..2], ["a-c2-x 2..5", "a-c2-y 0..5"]);
}

#[test]
fn a_delta_within_the_reported_maximum_is_cut_to_the_remaining_capacity() {
    let mut rig = Rig::new([spread((0, 5))], vec![]);

    rig.increase("a-c2-x", 3).unwrap();
    rig.increase("a-c2-y", 3).unwrap();
    rig.increase("a-c4-x", 3).unwrap();
    assert_eq!(
        ["a-c2-x", "a-c2-y", "a-c4-x"].map(|id| rig.states(id).len()),
        [3, 2, 0]
    );

    rig.refresh().unwrap();
    assert!(matches!(
        rig.increase("a-c4-x", 1),
        Err(Refusal::BadRequest(_))
    ));
}

#[test]
fn a_stock_out_makes_that_pair_unavailable_in_every_group() {
    let mut rig = Rig::new([simple(), group("b", (0, 5), "c2", "x y")], vec![]);

    rig.increase("a", 1).unwrap();
    rig.refuse("create", error(Class::OutOfStock));
    assert_eq!(rig.bounds(), ["a 0..5", "b-c2-x 0..0", "b-c2-y 0..5"]);

    // The autoscaler still holds the maximum from the start of its loop.
    rig.increase("b-c2-x", 2).unwrap();
    assert_eq!(rig.states("b-c2-x"), ["out-of-stock"; 2]);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_quota_makes_the_members_that_it_binds_unavailable_until_a_machine_goes() {
    let mut rig = Rig::new([spread((0, 5))], running(1));

    rig.increase("a-c4-x", 1).unwrap();
    rig.refuse("create", error(Class::Quota).on_limit("cores"));
    assert_eq!(
        rig.bounds(),
        ["a-c2-x 0..5", "a-c2-y 0..4", "a-c4-x 0..0", "a-c4-y 0..0"]
    );

    rig.increase("a-c2-y", 1).unwrap();
    rig.refuse("create", error(Class::Quota).on_limit("cores"));
    assert_eq!(
        rig.bounds(),
        ["a-c2-x 0..1", "a-c2-y 0..4", "a-c4-x 0..0", "a-c4-y 0..0"]
    );
    assert!(matches!(
        rig.increase("a-c2-y", 1),
        Err(Refusal::Unavailable(_))
    ));

    rig.delete("a-c2-x", &[node_of("1")]).unwrap();
    rig.accept("delete");
    assert!(rig.bounds().iter().all(|bounds| bounds.ends_with("0..5")));
}

#[test]
fn throttling_makes_no_member_unavailable() {
    let mut rig = Rig::new([spread((0, 5))], vec![]);

    rig.increase("a-c2-x", 1).unwrap();
    rig.refuse("create", error(Class::Throttled));

    assert_eq!(rig.bounds()[0], "a-c2-x 0..5");
}

#[test]
fn an_unresolved_group_keeps_its_machines_and_cannot_grow() {
    let groups = [
        group("a", (0, 5), "typo", "x"),
        group("b", (0, 5), "c2", "x"),
    ];
    let mut rig = Rig::new(groups, vec![machine("1", "a", "typo", "x")]);

    assert_eq!(rig.bounds(), ["a 0..1", "b 0..5"]);
    assert!(rig.increase("a", 1).is_err());

    rig.delete("a", &[node_of("1")]).unwrap();
    assert_eq!(rig.in_flight(), ["delete"]);

    rig.run(30 * MINUTE, &[]);
    assert_eq!(
        rig.count_events(|event| matches!(event, EventKind::Unresolved(_))),
        1
    );
}

#[test]
fn machines_of_a_dropped_pair_form_a_member_that_only_shrinks() {
    let mut rig = Rig::new([simple()], running(2));

    rig.reload([group("a", (0, 5), "c4", "x")]);
    assert_eq!(rig.bounds(), ["a 0..3", "a-c2-x 0..2"]);
    assert!(rig.increase("a-c2-x", 1).is_err());

    rig.delete("a-c2-x", &[node_of("1"), node_of("2")]).unwrap();
    rig.accept("delete");
    rig.accept("delete");
    rig.run(11 * MINUTE, &[]);
    assert_eq!(rig.bounds(), ["a 0..5"]);
    assert!(rig.states("a-c2-x").is_empty());
}

#[test]
fn a_new_id_appears_only_inside_refresh_and_never_takes_a_configured_one() {
    let mut rig = Rig::new([simple(), group("a-c4-x", (0, 1), "c2", "x")], vec![]);

    rig.cloud.push(machine("1", "a", "c4", "x"));
    rig.run(70, &[]);
    rig.idle(9);
    assert_eq!(rig.bounds(), ["a 0..4", "a-c4-x 0..1"]);

    rig.refresh().unwrap();
    assert_eq!(rig.bounds(), ["a 0..4", "a-c4-x-old 0..1", "a-c4-x 0..1"]);
}

#[test]
fn orders_follow_their_pair_through_a_reload_and_obey_a_lowered_maximum() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 4).unwrap();
    rig.reload([group("a", (0, 2), "c2", "x y")]);
    assert_eq!(rig.states("a-c2-x"), ["creating"; 2]);
    assert!(rig.states("a").is_empty());

    rig.accept("create");
    assert_eq!(rig.in_flight(), ["finish", "create"]);
}

proptest! {
    #[test]
    fn the_total_stays_within_bounds_whatever_is_asked(
        steps in prop::collection::vec((0..7u8, 0..4usize, 1..5u32), 1..60),
    ) {
        let ids = ["a-c2-x", "a-c2-y", "a-c4-x", "a-c4-y"];
        let mut rig = Rig::new([spread((2, 6))], running(3));
        for (step, member, count) in steps {
            let live = |rig: &Rig| {
                let states = ids.iter().flat_map(|id| rig.states(id));
                states.filter(|state| matches!(*state, "creating" | "running")).count()
            };
            let before = live(&rig);
            let has = |rig: &Rig, kind| rig.in_flight().contains(&kind);

            match step {
                0 | 1 => drop(rig.increase(ids[member], count)),
                2 if has(&rig, "create") => rig.accept("create"),
                3 if has(&rig, "create") => rig.refuse("create", error(Class::OutOfStock)),
                4 => {
                    let listed = rig.ids(ids[member]).into_iter().take(count as usize);
                    let nodes: Vec<_> = listed.filter_map(|id| Some(node_of(id.strip_prefix("test://")?))).collect();
                    let _ = rig.delete(ids[member], &nodes);
                    prop_assert!(live(&rig) >= before.min(2));
                }
                5 => rig.decrease(ids[member], count),
                _ => rig.run(10, &[]),
            }

            let views = rig.fleet.advertise_all();
            prop_assert!(live(&rig) <= 6);
            prop_assert_eq!(views.iter().map(|view| view.min_size).sum::<u32>(), 2);
            prop_assert!(views.iter().all(|view| view.min_size <= view.max_size));
        }
    }
}

#[test]
fn a_create_in_flight_for_a_dropped_pair_still_counts_toward_the_maximum() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 2).unwrap();
    rig.reload([group("a", (0, 5), "c4", "x")]);
    assert_eq!(rig.bounds(), ["a 0..4"]);

    rig.accept("create");
    rig.refresh().unwrap();
    assert_eq!(rig.bounds(), ["a 0..4", "a-c2-x 0..1"]);
}
