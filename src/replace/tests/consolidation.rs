//! Removals, merges and capacity for pending pods. Machines of 2, 4, 8 and 16 CPUs cost 6, 9, 16
//! and 30.

use itertools::Itertools;

use super::world::ZONE;
use super::*;
use crate::model::{Reason, Strategy};
use crate::scheduling::{Budget, Eviction, ObjectName, PodSpec};

const C2: usize = 0;
const C4: usize = 1;
const C8: usize = 2;
const C16: usize = 3;

/// A group with those four members in each location, in the same order.
fn consolidating(locations: &[&str]) -> World {
    let policy = Policy {
        cheaper: true,
        ..rolling(1)
    };
    let mut world = World::new(policy, &[]);
    world.spec.strategy = Strategy::Cheapest;

    for location in locations {
        for (cpus, price) in [(2, 6.0), (4, 9.0), (8, 16.0), (16, 30.0)] {
            world.offer(cpus, location);
            world.members.last_mut().unwrap().offer.hourly = Some(price);
        }
    }
    world
}

impl World {
    fn let_saving_settle(&mut self) {
        self.pass(MINUTE);
        self.pass(11 * MINUTE);
    }

    /// Adds a machine with so many replicas of one workload.
    fn fill_with_replicas(&mut self, member: usize, count: usize, spec: &PodSpec) {
        self.fill(member, 1, 0);
        for _ in 0..count {
            self.add_pod(
                self.name(self.machines.len() - 1),
                spec.clone(),
                Some("web"),
            );
        }
    }

    /// Describes the successors, for example as `8 in a`.
    fn bought(&self) -> String {
        self.successors()
            .into_iter()
            .map(|index| &self.machines[index].facts)
            .map(|facts| format!("{} in {}", facts.machine_type.name, facts.location.name))
            .join(", ")
    }

    fn tainted(&self) -> Vec<usize> {
        self.machines
            .iter()
            .map(|server| server.state.as_ref())
            .positions(|state| state.is_some_and(|state| state.replacement.is_retiring))
            .collect()
    }
}

/// Four full small machines, whose successor has joined.
fn merging() -> World {
    let mut world = consolidating(&["a"]);
    world.fill(C2, 4, 2);
    world.let_saving_settle();
    assert_eq!(world.bought(), "8 in a");
    assert_eq!(world.tainted(), [0; 0]);

    world.join(4);
    world.settle();
    world
}

#[test]
fn a_merge_fits_a_budget_of_one_and_drains_one_node_at_a_time() {
    let mut world = merging();
    assert_eq!(world.tainted(), [0, 1, 2, 3]);

    for _ in 0..4 {
        let [next] = world.retiring().try_into().unwrap();
        assert!(world.is_held(4));

        world.drain(next, 4);
        world.settle();
    }
    world.let_saving_settle();
    assert_eq!(world.bought(), "8 in a");
    assert!(world.plan.overlay.held.is_empty());
}

#[test]
fn a_merge_goes_on_after_a_restart_at_any_step() {
    let mut world = merging();
    for _ in 0..4 {
        world.restart();
        world.pass(MINUTE);
        world.pass(2 * MINUTE);
        world.let_saving_settle();
        let [next] = world.retiring().try_into().unwrap();
        world.drain(next, 4);
    }

    assert_eq!(world.bought(), "8 in a");
}

#[test]
fn a_merge_that_a_disruption_budget_stops_leaves_no_taint_or_hold() {
    let mut world = merging();
    world.drain(world.retiring()[0], 4);
    world
        .cluster
        .budgets
        .insert(ObjectName::new("shop", "web"), Budget::default());

    world.settle();
    assert_eq!(world.retiring(), [0; 0]);

    world.pass(31 * MINUTE);
    world.pass(MINUTE);
    assert_eq!(world.tainted(), [0; 0]);
    assert!(world.plan.overlay.held.is_empty());
}

#[test]
fn a_machine_whose_pods_fit_elsewhere_goes_however_full_it_is() {
    let mut world = consolidating(&["a"]);
    world.fill(C16, 1, 12);
    world.fill(C4, 1, 4);

    world.pass(MINUTE);
    assert_eq!(*world.wait(1), Wait::Settling);
    assert!(!world.is_held(1));

    world.pass(9 * MINUTE + MINUTE / 2);
    assert!(world.is_held(0) && world.is_held(1));

    world.pass(MINUTE);
    assert_eq!((world.retiring(), &*world.bought()), (vec![1], ""));
}

#[test]
fn a_saving_has_to_be_worth_its_pods() {
    let mut world = consolidating(&["a"]);
    world.fill(C8, 2, 8);
    world.let_saving_settle();
    assert_eq!(world.bought(), "");

    world.spec.replace.as_mut().unwrap().min_saving = 0.05;
    world.let_saving_settle();
    assert_eq!(world.bought(), "16 in a");
}

#[test]
fn the_replicas_of_a_workload_are_never_gathered_on_one_machine() {
    let mut world = consolidating(&["a"]);
    for _ in 0..2 {
        world.fill_with_replicas(C2, 1, &PodSpec::default());
    }
    world.let_saving_settle();

    assert!(world.plan.rows.is_empty());
}

#[test]
fn a_spread_over_locations_stays_and_is_held_from_scale_down() {
    let spread = PodSpec {
        soft_spread_keys: vec![ZONE.into()],
        ..PodSpec::default()
    };
    let mut world = consolidating(&["a", "b", "c"]);
    for member in [C2, 4 + C2, 8 + C16] {
        world.fill_with_replicas(member, 1, &spread);
    }

    world.let_saving_settle();

    assert_eq!(world.bought(), "2 in c");
    assert!(world.is_held(0) && world.is_held(1));
}

#[test]
fn the_minimum_stays_in_its_locations() {
    let mut world = consolidating(&["a", "b"]);
    world.spec.min_size = 2;
    world.fill(C16, 1, 14);
    world.fill(C16, 1, 16);
    world.fill(4 + C2, 1, 2);

    world.let_saving_settle();
    assert!(world.plan.rows.is_empty());

    world.spec.min_size = 1;
    world.let_saving_settle();
    assert_eq!(world.retiring(), [2]);
}

#[test]
fn a_group_that_has_to_grow_after_a_saving_makes_no_other_for_a_while() {
    let mut world = merging();
    for _ in 0..4 {
        world.drain(world.retiring()[0], 4);
        world.settle();
    }
    world.fill(C16, 1, 1);
    world.now -= 60 * MINUTE;

    world.let_saving_settle();
    assert!(matches!(world.wait(5), Wait::BoughtBack { .. }));

    world.pass(60 * MINUTE);
    assert_eq!(world.successors().len(), 2);
}

#[test]
fn a_pod_that_cannot_be_evicted_is_named_and_the_others_are_merged() {
    let mut world = consolidating(&["a"]);
    world.fill(C2, 4, 2);
    let unsafe_pod = PodSpec {
        eviction: Eviction::Unsafe,
        ..PodSpec::default()
    };
    world.fill_with_replicas(C4, 1, &unsafe_pod);

    world.let_saving_settle();

    assert!(world.wait(4).to_string().contains("not safe to evict"));
    assert!(world.progress(4).is_none() && world.progress(0).is_some());
}

#[test]
fn a_full_group_replaces_small_machines_if_all_pending_pods_then_fit() {
    for (pending, expected) in [
        (2, "4 in a"),
        (10, "16 in a"),
        (20, "16 in a, 16 in a"),
        (50, ""),
    ] {
        let mut world = consolidating(&["a"]);
        world.spec.max_size = 3;
        world.fill(C2, 3, 2);
        for _ in 0..pending {
            world.add_pod("".into(), PodSpec::default(), None);
        }

        world.let_saving_settle();
        assert_eq!(world.bought(), expected, "{pending} pods");

        for row in world.plan.rows.values() {
            assert!(row.reason == Reason::Full || expected.is_empty());
        }
    }
}

#[test]
fn a_group_that_is_still_above_its_maximum_adds_capacity_for_that_machine_too() {
    let mut world = consolidating(&["a"]);
    world.spec.max_size = 3;
    world.fill(C2, 4, 2);
    for _ in 0..4 {
        world.add_pod("".into(), PodSpec::default(), None);
    }

    world.pass(MINUTE);

    assert_eq!(world.bought(), "8 in a");
}

#[test]
fn a_group_above_its_maximum_merges_for_any_saving_at_all() {
    for (max_size, expected) in [(3, ""), (2, "16 in a")] {
        let mut world = consolidating(&["a"]);
        world.spec.max_size = max_size;
        world.fill(C8, 3, 8);

        world.let_saving_settle();

        assert_eq!(world.bought(), expected, "at most {max_size}");
    }
}

#[test]
fn an_empty_node_that_the_autoscaler_keeps_for_the_minimum_is_removed() {
    let mut world = consolidating(&["a"]);
    world.spec.min_size = 1;
    world.fill(C2, 1, 0);
    world.fill(C16, 1, 16);

    world.let_saving_settle();
    assert_eq!(world.tainted(), [0; 0]);

    world.let_saving_settle();
    world.let_saving_settle();
    assert_eq!(world.tainted(), [0]);
    assert_eq!(world.bought(), "");
}

#[test]
fn the_empty_machines_of_a_minimum_do_not_count_against_a_saving() {
    let mut world = consolidating(&["a"]);
    world.spec.min_size = 5;
    world.fill(C4, 1, 1);
    world.fill(C2, 4, 0);

    world.let_saving_settle();

    assert_eq!(world.bought(), "2 in a");
}

#[test]
fn a_removal_counts_on_a_static_node_and_not_on_one_of_a_cloud_that_is_not_listed() {
    for (name, retiring) in [("static-1", vec![0]), ("b-0123456789ab", vec![])] {
        let mut world = consolidating(&["a"]);
        world.fill(C2, 1, 1);
        let mut node = (*world.cluster.nodes[&world.name(0)]).clone();
        node.name = name.into();
        world.other_nodes.push((node, Default::default()));

        world.let_saving_settle();

        assert_eq!(world.retiring(), retiring, "{name}");
    }
}

#[test]
fn empty_nodes_are_not_merged() {
    let mut world = consolidating(&["a"]);
    world.spec.min_size = 3;
    world.fill(C2, 4, 0);

    for _ in 0..3 {
        world.let_saving_settle();
    }

    assert_eq!(world.tainted().len(), 1);
    assert_eq!(world.bought(), "");
}

#[test]
fn a_merge_that_was_not_drained_keeps_no_pod_pending() {
    let mut world = merging();
    for _ in 0..10 {
        world.pass(10 * MINUTE);
        if world.tainted().is_empty() {
            break;
        }
    }
    assert!(world.progress(0).is_some() || world.progress(3).is_some());

    world.spec.max_size = 5;
    for _ in 0..8 {
        world.run_pod(4, PodSpec::default());
    }
    for _ in 0..2 {
        world.add_pod("".into(), PodSpec::default(), None);
    }
    world.pass(MINUTE);
    assert_eq!(world.bought(), "8 in a, 4 in a");
}

#[test]
fn a_single_merge_in_a_large_group_begins_though_most_windows_miss_it() {
    let mut world = consolidating(&["a"]);
    world.fill(C2, 2, 2);
    world.fill(C16, 15, 16);

    for _ in 0..25 {
        world.pass(MINUTE / 2);
    }

    assert_eq!(world.bought(), "4 in a");
}
