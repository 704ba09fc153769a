//! What an operator asks for: a replacement, a removal, and a pause.

use super::*;
use crate::scheduling::{Eviction, PodSpec};

/// A group with no `replace` section, whose machines have these many pods of one CPU out of four.
fn with_pods(counts: &[usize]) -> World {
    let mut world = World::new(Policy::default(), &["a"]);
    world.spec.replace = None;
    for count in counts {
        world.fill(0, 1, *count);
    }
    world.settle();
    world
}

#[test]
fn a_request_needs_no_section_and_only_that_of_a_successor_waits_for_its_age() {
    let mut world = with_pods(&[3]);

    world.state(0).is_requested = true;
    world.settle();
    assert_eq!(world.successors(), [1]);

    world.join(1);
    world.settle();
    assert_eq!(world.retiring(), [0]);

    world.drain(0, 1);

    world.state(1).is_requested = true;
    world.settle();
    assert_eq!(*world.wait(1), Wait::MinAge);
    assert_eq!(world.successors(), [1]);
}

#[test]
fn a_removal_buys_nothing_and_holds_the_capacity_that_its_pods_need() {
    let mut world = with_pods(&[3, 1]);

    world.state(0).is_removal_requested = true;
    world.settle();

    assert_eq!(world.retiring(), [0]);
    assert!(world.is_held(1));
    assert!(world.successors().is_empty());

    world.restart();
    world.settle();
    assert_eq!(world.retiring(), [0]);

    world.state(0).is_removal_requested = false;
    world.settle();
    assert_eq!(world.state(0).replacement, Default::default());
    assert!(!world.is_held(1));
}

#[test]
fn a_removal_says_what_blocks_it() {
    let wait_in = |mut world: World| {
        world.state(0).is_removal_requested = true;
        world.settle();
        assert!(world.retiring().is_empty() && world.successors().is_empty());

        world.wait(0).clone()
    };

    assert!(matches!(
        wait_in(with_pods(&[3, 2])),
        Wait::CapacityElsewhere(_)
    ));

    let mut at_minimum = with_pods(&[1, 1]);
    at_minimum.spec.min_size = 2;
    assert_eq!(wait_in(at_minimum), Wait::Minimum(2));

    let mut pinned = with_pods(&[0, 0]);
    let spec = PodSpec {
        eviction: Eviction::Unsafe,
        ..PodSpec::default()
    };
    pinned.run_pod(0, spec);
    assert!(matches!(wait_in(pinned), Wait::Blocked(_)));
}

#[test]
fn a_dead_node_is_removed_while_others_are_dead_too() {
    let mut world = with_pods(&[0, 0, 1]);
    world.report(0, false);
    world.report(1, false);

    world.state(0).is_removal_requested = true;
    world.settle();

    assert_eq!(world.retiring(), [0]);
}

#[test]
fn a_pause_puts_a_replacement_back_and_its_successor_is_used_afterwards() {
    for has_joined in [false, true] {
        let mut world = with_pods(&[3]);
        world.state(0).is_requested = true;
        world.settle();
        if has_joined {
            world.join(1);
            world.settle();
        }

        world.is_paused = true;
        world.settle();
        assert_eq!(*world.wait(0), Wait::Resume);
        assert!(world.retiring().is_empty() && !world.state(0).replacement.is_retiring);

        if !has_joined {
            world.join(1);
        }
        world.pass(120 * MINUTE);
        world.is_paused = false;
        world.settle();
        assert_eq!(world.retiring(), [0]);
        assert_eq!(world.successors(), [1]);
    }
}

#[test]
fn a_removal_that_the_minimum_blocks_does_not_keep_a_node_from_its_repair() {
    let mut world = with_pods(&[1, 1, 1, 1]);
    world.spec.min_size = 4;
    world.spec.replace = Some(Policy {
        unready_for: Some(5 * MINUTE),
        ..Policy::default()
    });
    world.state(0).is_removal_requested = true;

    world.report(0, false);
    world.pass(6 * MINUTE);

    assert_eq!(world.successors(), [4]);
}
