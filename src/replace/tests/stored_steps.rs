//! Steps that another process, or the Node itself, has written.

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::*;
use crate::model::Window;

fn drifted(policy: Policy, count: usize) -> World {
    let mut world = World::new(policy, &["fsn1"]);
    world.fill(0, count, 2);
    world.user_data = "second".into();
    world
}

/// Writes the annotation in the form of format 1.
fn annotate(world: &mut World, index: usize, successor: &str, step: Value) {
    let mut stored = json!({
        "reason": "drifted",
        "successor": successor,
        "began": world.now,
        "since": world.now,
        "failures": 0,
        "refusals": 0,
    });
    let fields = stored.as_object_mut().unwrap();
    fields.extend(step.as_object().unwrap().clone());
    world.state(index).replacement.progress = serde_json::from_value(stored).unwrap();
}

fn ordering() -> Value {
    json!({"step": "ordering", "member": "a-4-fsn1"})
}

#[test]
fn each_inherited_step_goes_on_with_its_successor() {
    for step in [
        ordering(),
        json!({"step": "booting", "make": "second "}),
        json!({"step": "draining"}),
    ] {
        let mut world = drifted(rolling(1), 1);
        world.settle();
        world.join(1);

        let successor = world.name(1);
        annotate(&mut world, 0, &successor, step);
        world.restart();
        world.settle();

        assert_eq!((world.retiring(), world.successors()), (vec![0], vec![1]));
    }
}

#[test]
fn an_inherited_order_keeps_its_name() {
    let mut world = drifted(rolling(1), 1);
    annotate(&mut world, 0, "a-0123456789ab", ordering());
    world.settle();

    assert_eq!(world.successors(), [1]);
    assert_eq!(&*world.name(1), "a-0123456789ab");
}

#[test]
fn an_inherited_order_is_placed_elsewhere_only_once_the_first_would_have_been_listed() {
    let mut world = drifted(rolling(1), 1);
    let elsewhere = json!({"step": "ordering", "member": "a-4-hel1"});
    annotate(&mut world, 0, "a-0123456789ab", elsewhere);

    world.settle();
    assert!(world.successors().is_empty());

    world.pass(2 * MINUTE);
    assert_eq!(world.successors(), [1]);
}

#[test]
fn an_earlier_successor_is_not_taken_up_while_an_inherited_order_may_yet_be_listed() {
    let mut world = drifted(rolling(1), 1);
    world.settle();
    world.join(1);

    annotate(&mut world, 0, "a-0123456789ab", ordering());
    world.restart();
    world.settle();
    assert!(world.retiring().is_empty());

    world.pass(2 * MINUTE);
    assert_eq!((world.retiring(), world.successors()), (vec![0], vec![1]));
}

#[test]
fn several_old_machines_may_share_one_successor_which_is_held_until_the_last_has_gone() {
    let mut world = drifted(rolling(1), 2);
    world.settle();
    world.join(2);

    let successor = world.name(2);
    annotate(
        &mut world,
        1,
        &successor,
        json!({"step": "booting", "make": "second "}),
    );
    world.restart();
    world.settle();
    assert_eq!(world.retiring(), [0, 1]);

    world.remove(0);
    world.settle();
    assert!(world.is_held(2));
    assert_eq!(world.successors(), [2]);
}

#[test]
fn a_node_that_writes_its_own_orders_buys_nothing_outside_the_window() {
    let mut policy = rolling(1);
    policy.windows = vec![Window {
        days: vec![Weekday::Monday],
        from: 0,
        to: 60,
        zone: TimeZone::UTC,
    }];
    let mut world = drifted(policy, 1);

    for attempt in 0..40 {
        if attempt % 10 == 0 {
            world.restart();
        }
        annotate(&mut world, 0, &format!("a-{attempt:012x}"), ordering());
        world.pass(MINUTE / 2);
    }

    assert!(world.successors().is_empty());
    assert_eq!(world.progress(0), None);
}

#[test]
fn a_node_that_writes_its_own_backoff_stops_no_other() {
    let backoff = |until: &str| json!({"step": "given-up", "setback": {"never-ready": {"make": "second "}}, "until": until});

    // A backoff that davit cannot have written is rejected even when davit has just started.
    for (until, is_at_start) in [
        ("2099-01-01T00:00:00Z", true),
        ("2027-01-01T06:00:00Z", false),
    ] {
        let mut world = World::new(rolling(1), &["fsn1"]);
        world.fill(0, 2, 2);
        if !is_at_start {
            world.settle();
        }

        world.user_data = "second".into();
        annotate(&mut world, 0, "a-0123456789ab", backoff(until));
        world.pass(MINUTE);

        assert_eq!(*world.wait(0), Wait::ForeignStep);
        assert!(matches!(
            world.progress(1).unwrap().step,
            Step::Booting { .. }
        ));
    }
}

#[test]
fn removing_the_annotation_buys_no_second_successor_and_lifts_a_backoff_twice() {
    let mut world = drifted(rolling(1), 1);
    world.spec.min_size = 1;

    for bought in [1, 2, 3, 3] {
        for _ in 0..3 {
            world.state(0).replacement.progress = None;
            world.settle();
        }
        assert_eq!(world.successors().len(), bought);

        world.pass(16 * MINUTE);
        world.state(0).replacement.progress = None;
        world.settle();
        assert_eq!(world.successors().len(), bought);

        world.remove(bought);
    }
    assert!(matches!(world.wait(0), Wait::Purchases { .. }));

    world.pass(6 * 60 * MINUTE);
    assert_eq!(world.successors().len(), 4);
}

#[test]
fn an_inherited_step_cannot_borrow_the_successor_of_a_finished_replacement() {
    let mut world = drifted(rolling(1), 2);
    world.settle();
    world.join(2);
    world.settle();
    world.remove(0);

    world.spec.replace.as_mut().unwrap().min_age = 600 * MINUTE;
    let successor = world.name(2);
    annotate(&mut world, 1, &successor, json!({"step": "draining"}));
    world.restart();
    world.settle();
    assert!(world.retiring().is_empty());

    world.pass(3 * MINUTE);
    assert_eq!(world.progress(1), None);
}

#[test]
fn a_successor_that_is_scaled_down_before_it_is_seen_to_run_counts_as_bought() {
    let mut world = drifted(rolling(1), 1);
    world.spec.min_size = 1;

    for bought in 1..=3 {
        while world.successors().len() < bought {
            world.now += MINUTE;
            world.plan_once();
        }
        world.machines[bought].stage = Stage::Unsettled;
        world.plan_once();

        world.join(bought);
        world.machines[bought].stage = Stage::Leaving;
        world.state(0).replacement.progress = None;
        world.plan_once();
        world.remove(bought);
    }

    world.pass(10 * MINUTE);

    assert!(matches!(world.wait(0), Wait::Purchases { .. }));
}

#[test]
fn a_node_that_hides_its_step_over_a_restart_gets_no_successor_while_the_listing_may_lag() {
    let mut world = drifted(rolling(1), 1);
    world.spec.min_size = 1;
    world.settle();
    let unlisted = world.machines.pop().unwrap();
    world.state(0).replacement.progress = None;
    world.restart();

    world.settle();
    world.pass(Duration::from_secs(20));
    assert!(world.successors().is_empty());

    world.machines.push(unlisted);
    world.pass(MINUTE);
    assert_eq!(world.successors(), [1]);
    assert!(world.progress(0).is_some());
}

#[test]
fn after_another_replicas_step_nothing_is_bought_until_the_cloud_answers() {
    let mut world = drifted(rolling(1), 1);
    world.spec.min_size = 1;
    world.spec.replace.as_mut().unwrap().min_age = 600 * MINUTE;
    world.settle();
    world.pass(MINUTE);
    annotate(&mut world, 0, "a-0123456789ab", ordering());
    world.settle();

    world.spec.replace.as_mut().unwrap().min_age = Duration::ZERO;
    world.is_cloud_failing = true;
    world.pass(30 * MINUTE);
    assert!(world.successors().is_empty());

    world.is_cloud_failing = false;
    world.settle();
    assert_eq!(world.successors().len(), 1);
}

#[test]
fn an_order_that_came_and_went_between_two_plans_delays_the_next() {
    let mut world = World::new(rolling(1), &["fsn1"]);
    world.fill(0, 1, 2);
    world.settle();
    world.pass(MINUTE);

    let now = world.now;
    let without_step = world.state(0).clone();
    annotate(&mut world, 0, "a-0123456789ab", ordering());
    world.state(0).follow(Some(&without_step), now);
    let with_step = world.state(0).clone();
    world.state(0).replacement.progress = None;
    world.state(0).follow(Some(&with_step), now);

    world.user_data = "second".into();
    world.settle();
    assert_eq!(*world.wait(0), Wait::ForeignStep);
    assert!(world.successors().is_empty());

    world.pass(2 * MINUTE);
    assert_eq!(world.successors(), [1]);
}

#[test]
fn a_node_that_renames_its_successor_just_after_a_handover_gets_no_second_one() {
    let mut world = drifted(rolling(1), 1);
    world.spec.min_size = 1;
    world.settle();
    let unlisted = world.machines.pop().unwrap();

    annotate(&mut world, 0, "a-0123456789ab", ordering());
    world.settle();
    assert_eq!(*world.wait(0), Wait::ForeignStep);
    assert!(world.successors().is_empty());

    world.machines.push(unlisted);
    world.pass(2 * MINUTE);
    assert_eq!(world.successors(), [1]);
}
