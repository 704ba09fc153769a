//! The replacement of machines that still work.

use std::sync::Arc;

use super::*;
use crate::model::{Class, CloudError, Effect, Strategy, Taint};
use crate::scheduling::{Budget, HOSTNAME_LABEL, ObjectName, PodSpec, Requirement, Selector};

/// Full Nodes whose user data has changed.
fn drifted(count: usize, budget: u32) -> World {
    let mut world = World::new(rolling(budget), &["fsn1"]);
    world.fill(0, count, 4);
    world.user_data = "second".into();
    world
}

fn allow_disruptions(world: &mut World, disruptions_allowed: u32) {
    let budget = Budget {
        selector: Selector::default(),
        disruptions_allowed,
    };
    world
        .cluster
        .budgets
        .insert(ObjectName::new("shop", "web"), budget);
}

fn join_successors(world: &mut World) {
    world.settle();
    for index in world.successors() {
        if world.machines[index].state.is_none() {
            world.join(index);
        }
    }
    world.settle();
}

#[test]
fn a_pod_that_no_successor_would_take_is_named_and_nothing_is_bought() {
    let selecting = |key: &str, value: &str| PodSpec {
        node_selector: Selector(vec![Requirement::one_of(key, [value])]),
        ..PodSpec::default()
    };
    let taint = Taint {
        key: "dedicated".to_owned(),
        value: "batch".to_owned(),
        effect: Effect::NoSchedule,
    };

    for (spec, taints, cause) in [
        (selecting(HOSTNAME_LABEL, "old-0"), vec![], HOSTNAME_LABEL),
        (selecting("by-hand", "yes"), vec![], "by-hand"),
        (
            PodSpec::default(),
            vec![taint],
            "dedicated=batch:NoSchedule",
        ),
    ] {
        // The second Node would take the pod, but is to go as well.
        let mut world = World::new(rolling(1), &["fsn1"]);
        world.fill(0, 2, 0);
        for (index, node) in world.cluster.nodes.values_mut().enumerate() {
            let name = format!("old-{index}");
            Arc::make_mut(node).labels = [(HOSTNAME_LABEL, &*name), ("by-hand", "yes")]
                .into_iter()
                .collect();
        }
        world.run_pod(0, spec);
        world.members[0].template.taints = taints;
        world.user_data = "second".into();
        world.settle();

        let text = world.wait(0).to_string();

        assert!(
            text.contains("pod shop/old-0-0") && text.contains(cause),
            "{text}"
        );
        assert!(world.successors().is_empty() && !world.state(0).replacement.is_retiring);
    }
}

#[test]
fn nodes_under_one_disruption_budget_are_released_in_turn() {
    let mut world = drifted(3, 3);
    allow_disruptions(&mut world, 4);
    join_successors(&mut world);
    join_successors(&mut world);
    assert_eq!(world.retiring(), [0]);
    assert_eq!(*world.wait(1), Wait::EarlierDrains);
    assert!(world.is_held(1) && world.state(1).replacement.is_retiring);
    assert!(world.state(0).replacement.is_excluded && !world.state(1).replacement.is_excluded);

    world.remove(0);
    allow_disruptions(&mut world, 0);
    world.settle();
    assert!(world.retiring().is_empty());

    allow_disruptions(&mut world, 4);
    world.settle();
    assert_eq!(world.retiring(), [1]);
}

#[test]
fn a_successor_keeps_its_capacity_until_the_last_old_node_has_used_it() {
    let mut world = drifted(2, 2);
    join_successors(&mut world);
    join_successors(&mut world);
    let [first, second] = world.successors()[..] else {
        panic!()
    };

    // The scheduler spreads the first Node's pods over both successors.
    world.remove(0);
    for index in [first, second, second, second] {
        world.run_pod(index, PodSpec::default());
    }
    world.pass(5 * MINUTE);
    assert!(world.is_held(first));
    assert_eq!(world.retiring(), [1]);

    world.remove(1);
    world.settle();
    assert!(world.plan.overlay.held.is_empty());
}

#[test]
fn a_node_that_is_not_drained_in_its_turn_returns_to_the_load_balancers() {
    let mut world = drifted(1, 1);
    join_successors(&mut world);
    assert!(world.state(0).replacement.is_excluded);

    world.pass(3 * MINUTE);
    assert!(!world.state(0).replacement.is_excluded);

    world.state(0).tainted_for_deletion = Some(world.now);
    world.settle();
    assert!(world.state(0).replacement.is_excluded);
}

#[test]
fn a_failed_look_up_neither_ends_a_backoff_nor_counts_as_no_drift() {
    let mut world = World::new(rolling(1), &["fsn1"]);
    world.fill(0, 2, 4);
    for server in &mut world.machines {
        server.facts.image = Some("earlier".into());
    }
    world.settle();
    world.pass(16 * MINUTE);
    world.remove(2);
    let given_up = world.progress(0);

    let offer = world.members[0].offer.clone();
    world.members[0].offer.image = None;
    world.members[0].offer.problem = Some(CloudError::new(Class::Throttled, "503"));
    world.restart();
    world.settle();
    assert!(world.state(1).replacement.is_outdated);

    world.members[0].offer = offer;
    world.pass(MINUTE);
    assert_eq!(world.progress(0), given_up);
    assert!(matches!(
        world.wait(1),
        Wait::Backoff {
            failure: Failure::NeverReady { .. },
            ..
        }
    ));
    assert_eq!(world.successors().len(), 1);
}

#[test]
fn an_empty_node_goes_with_no_successor_once_the_autoscaler_has_had_its_time() {
    let mut world = World::new(rolling(2), &["fsn1"]);
    world.spec.min_size = 1;
    world.fill(0, 2, 0);
    world.user_data = "second".into();
    world.machines[0].is_held = true;
    world.machines[1].is_held = true;
    world.settle();
    world.pass(30 * MINUTE);

    world.machines[0].is_held = false;
    world.pass(9 * MINUTE);
    assert_eq!(*world.wait(0), Wait::ScaleDown);

    world.pass(2 * MINUTE);
    assert_eq!(world.retiring(), [0]);
    assert!(world.successors().is_empty());
}

#[test]
fn only_a_node_with_pods_or_at_the_minimum_gets_a_cheaper_successor() {
    for (pods, min_size, expected) in [(0, 0, 0), (0, 1, 1), (2, 0, 1), (3, 0, 0)] {
        let policy = Policy {
            cheaper: true,
            ..rolling(1)
        };
        let mut world = World::new(policy, &["fsn1"]);
        world.spec.strategy = Strategy::Cheapest;
        world.spec.min_size = min_size;
        world.offer(2, "fsn1");
        world.fill(0, 1, pods);
        world.machines[0].is_held = true;
        world.settle();
        world.pass(45 * MINUTE);

        world.machines[0].is_held = false;
        world.pass(MINUTE);
        assert!(world.successors().is_empty());

        world.pass(11 * MINUTE);
        assert_eq!(
            world.successors().len(),
            expected,
            "{pods} pods, minimum {min_size}"
        );
    }
}

#[test]
fn a_large_roll_under_a_spend_cap_is_surveyed_over_several_plans() {
    let mut world = drifted(5000, 1);
    world.spec.max_hourly_cost = Some(1.0);
    let surveyed = |world: &World| {
        let rows = world.plan.rows.values();
        rows.filter(|row| matches!(row.wait, Wait::NoCapacity(_)))
            .count()
    };

    world.plan_once();
    assert!((1..2500).contains(&surveyed(&world)));

    for _ in 0..10 {
        world.plan_once();
    }
    assert_eq!(surveyed(&world), 5000);
    assert!(world.successors().is_empty());
}

#[test]
fn only_the_drains_of_earlier_nodes_put_the_drain_timeout_off() {
    for (drained, waiting, is_given_up) in [(0, 1, false), (1, 0, true)] {
        let mut world = drifted(2, 2);
        join_successors(&mut world);
        join_successors(&mut world);

        world.pass(20 * MINUTE);
        world.state(drained).tainted_for_deletion = Some(world.now);
        world.settle();
        world.remove(drained);
        world.pass(20 * MINUTE);

        let progress = world.progress(waiting).unwrap();

        assert_eq!(
            progress.failure() == Some(&Failure::NotDrained),
            is_given_up
        );
    }
}

#[test]
fn an_idle_successor_is_used_again_unless_the_minimum_needs_it() {
    for (min_size, bought) in [(1, 1), (2, 2)] {
        let mut world = drifted(1, 1);
        join_successors(&mut world);
        world.pass(31 * MINUTE);

        world.spec.min_size = min_size;
        world.pass(61 * MINUTE);

        assert_eq!(world.successors().len(), bought);
        assert!(world.progress(0).unwrap().is_under_way());
    }
}

#[test]
fn successors_that_fail_late_in_their_creation_count_as_bought() {
    for (has_failed_late, expected) in [(true, 3), (false, 6)] {
        let mut world = World::new(rolling(1), &["a"]);
        world.fill(0, 1, 1);
        world.user_data = "second".into();
        world.has_failed_order = has_failed_late;

        for _ in 0..6 {
            let count = world.machines.len();
            world.now += 11 * MINUTE;
            world.plan_once();
            world.plan_once();
            if world.machines.len() > count {
                for stage in [Stage::Unsettled, Stage::Leaving] {
                    world.machines[count].stage = stage;
                    world.settle();
                }
            }
        }

        assert_eq!(world.successors().len(), expected);
    }
}

#[test]
fn a_replacement_that_begins_anew_goes_on_with_its_newest_successor() {
    let mut world = World::new(rolling(1), &["a"]);
    world.fill(0, 1, 3);
    world.user_data = "second".into();
    world.settle();
    world.join(1);
    for _ in 0..4 {
        world.run_pod(1, Default::default());
    }
    world.settle();
    world.pass(2 * MINUTE);
    assert_eq!(world.successors(), [1, 2]);

    world.is_paused = true;
    world.settle();
    world.is_paused = false;
    world.settle();

    let successor = world.progress(0).unwrap().successor.unwrap();
    assert_eq!(successor.text(), world.name(2));
}

#[test]
fn the_forecast_buys_a_successor_for_an_empty_node_only_on_request() {
    let mut world = World::new(rolling(1), &["fsn1"]);
    world.fill(0, 2, 0);
    world.user_data = "second".into();
    world.state(1).is_requested = true;

    let outcomes = Vec::from_iter(crate::replace::forecast(&world.snapshot()).into_values());

    assert!(matches!(outcomes[..], [Ok(None), Ok(Some(_))]));
}
