//! Dead Nodes, and outages that only look like them.

use super::*;

const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];

/// So many Nodes in each location. The first ones are in fsn1.
fn spread_over_locations(count: usize) -> World {
    let policy = Policy {
        unready_for: Some(MINUTE),
        ..rolling(3)
    };
    let mut world = World::new(policy, &LOCATIONS);
    for member in 0..LOCATIONS.len() {
        world.fill(member, count, 4);
    }
    world.settle();
    world
}

fn location_of(world: &World, index: usize) -> &str {
    &world.machines[index].facts.location.name
}

#[test]
fn one_dead_node_among_healthy_ones_retires_at_once_and_is_replaced_in_place() {
    let mut world = spread_over_locations(3);
    world.report(0, false);
    world.pass(MINUTE);

    assert_eq!(world.retiring(), [0]);
    assert_eq!(location_of(&world, world.successors()[0]), "fsn1");
    assert!(world.plan.overlay.cut_off.is_empty());
}

#[test]
fn a_location_that_is_cut_off_is_replaced_elsewhere_and_loses_no_machine_before() {
    let mut world = spread_over_locations(3);
    for index in 0..3 {
        world.report(index, false);
    }
    world.pass(MINUTE);

    let successors = world.successors();
    assert_eq!(successors.len(), 3);
    assert!(
        successors
            .iter()
            .all(|index| location_of(&world, *index) != "fsn1")
    );
    assert!(world.retiring().is_empty());
    assert_eq!(world.plan.overlay.cut_off, ["a-4-fsn1".into()].into());

    for (old, new) in successors.into_iter().enumerate() {
        world.join(new);
        world.settle();
        assert_eq!(world.retiring(), [old]);

        world.remove(old);
    }
    world.pass(31 * MINUTE);
    assert!(world.plan.overlay.cut_off.is_empty());
}

#[test]
fn the_last_node_of_a_location_is_replaced_elsewhere_if_its_successor_does_not_join() {
    let mut world = spread_over_locations(1);
    world.report(0, false);
    world.pass(MINUTE);
    assert!(world.retiring().is_empty());

    world.pass(16 * MINUTE);
    world.pass(MINUTE);
    let [there, elsewhere] = world.successors()[..] else {
        panic!()
    };
    assert_eq!(
        [there, elsewhere].map(|index| location_of(&world, index)),
        ["fsn1", "nbg1"]
    );

    world.join(elsewhere);
    world.settle();
    assert_eq!(world.retiring(), [0]);
}

#[test]
fn the_last_nodes_to_return_from_an_outage_get_time_and_a_dead_one_is_repaired_after_it() {
    let mut world = spread_over_locations(3);
    for index in 0..9 {
        world.report(index, false);
    }
    world.pass(30 * MINUTE);

    for index in 0..8 {
        world.report(index, true);
        world.pass(Duration::from_secs(7));
        assert!(world.successors().is_empty() && world.retiring().is_empty());
    }
    world.pass(2 * MINUTE);
    assert_eq!(world.retiring(), [8]);
}

#[test]
fn a_change_from_false_to_unknown_does_not_restart_the_clock() {
    let mut world = spread_over_locations(3);
    for _ in 0..2 {
        assert!(world.retiring().is_empty());

        world.report(0, false);
        world.pass(Duration::from_secs(40));
    }
    assert_eq!(world.retiring(), [0]);
}

#[test]
fn a_neighbour_that_blips_does_not_put_a_repair_off() {
    let policy = Policy {
        unready_for: Some(10 * MINUTE),
        ..rolling(1)
    };
    let mut world = World::new(policy, &["fsn1"]);
    world.fill(0, 3, 4);
    world.report(0, false);
    world.pass(9 * MINUTE);

    world.report(1, false);
    world.pass(MINUTE / 2);
    world.report(1, true);
    world.pass(MINUTE);

    assert_eq!(world.retiring(), [0]);
}

#[test]
fn at_a_spend_cap_the_machines_of_a_failed_location_free_capacity_after_half_an_hour() {
    let mut world = spread_over_locations(2);
    world.spec.max_hourly_cost = Some(0.0);
    world.report(0, false);
    world.report(1, false);
    world.pass(29 * MINUTE);
    assert!(matches!(world.wait(0), Wait::NoCapacity(_)));

    world.pass(2 * MINUTE);
    assert_eq!(world.retiring(), [0, 1]);
}

#[test]
fn machines_that_join_as_a_partition_ends_do_not_hide_it() {
    let mut world = World::new(
        Policy {
            unready_for: Some(MINUTE),
            ..rolling(3)
        },
        &["fsn1"],
    );
    world.fill(0, 2, 4);
    world.report(0, false);
    world.report(1, false);
    world.pass(10 * MINUTE);

    let healed = world.now;
    world.fill(0, 6, 0);
    world.now = healed;
    world.pass(MINUTE);

    assert!(world.retiring().is_empty() && world.successors().is_empty());
}

fn one_dead_node_left_in_a_failing_location() -> World {
    let policy = Policy {
        unready_for: Some(MINUTE),
        ..rolling(1)
    };
    let mut world = World::new(policy, &["fsn1"]);
    world.fill(0, 2, 4);
    world.report(0, false);
    world.report(1, false);
    world.pass(MINUTE);
    world.remove(1);
    world.settle();
    world
}

#[test]
fn a_successor_that_joins_in_the_failing_location_is_kept_and_ends_the_repair() {
    let mut world = one_dead_node_left_in_a_failing_location();

    world.join(2);
    world.pass(MINUTE);
    assert!(world.is_held(2) && world.retiring().is_empty());

    world.pass(2 * MINUTE);
    assert_eq!((world.retiring(), world.successors()), (vec![0], vec![2]));
}

#[test]
fn a_repair_that_starts_again_in_a_failing_location_keeps_the_successor_that_is_on_its_way() {
    let mut world = one_dead_node_left_in_a_failing_location();
    assert_eq!(world.successors(), [2]);

    world.state(0).replacement = Default::default();
    for _ in 0..10 {
        world.pass(MINUTE);
    }
    assert!(world.progress(0).is_some());
    assert_eq!(world.successors(), [2]);
}

#[test]
fn nodes_that_were_cut_off_in_their_first_minute_do_not_hide_a_partition_as_they_return() {
    let mut world = spread_over_locations(1);
    world.fill(0, 6, 0);
    for index in 3..9 {
        world.state(index).created = world.now;
    }
    for index in 0..9 {
        world.report(index, false);
    }
    world.pass(30 * MINUTE);

    for index in 3..9 {
        world.report(index, true);
    }
    world.pass(MINUTE);

    assert!(world.retiring().is_empty() && world.successors().is_empty());
}

#[test]
fn at_a_spend_cap_dead_machines_beside_a_ready_one_free_capacity_in_the_only_location() {
    let policy = Policy {
        unready_for: Some(MINUTE),
        drifted: false,
        ..rolling(3)
    };
    let mut world = World::new(policy, &LOCATIONS[..2]);
    world.fill(0, 3, 4);
    world.fill(1, 3, 4);
    world.members[1].is_configured = false;
    world.spec.max_hourly_cost = Some(0.0);
    world.report(0, false);
    world.report(1, false);
    world.pass(29 * MINUTE);
    assert!(world.retiring().is_empty());

    world.pass(3 * MINUTE);
    assert_eq!(world.retiring(), [0, 1]);
}
