//! Deployments whose only replica is on a retiring Node.

use std::sync::Arc;

use super::*;
use crate::scheduling::{Budget, Claim, ObjectName, Pod, PodTemplate};

fn replica(name: &str, node: &str) -> Pod {
    let template = PodTemplate {
        namespace: "shop".into(),
        labels: [("pod-template-hash", "5d8f")].into_iter().collect(),
        workload: Some("cart-5d8f".into()),
        ..PodTemplate::default()
    };
    Pod {
        name: name.into(),
        node: node.into(),
        template: Arc::new(template),
        ..Pod::default()
    }
}

/// Rolls one machine with one replica, until its successor has joined.
fn roll(prepare: impl FnOnce(&mut World, &mut Pod)) -> World {
    let policy = Policy {
        restarts_single_replicas: true,
        ..rolling(1)
    };
    let mut world = World::new(policy, &["a"]);
    world.fill(0, 1, 0);
    let mut pod = replica("only", &world.name(0));
    prepare(&mut world, &mut pod);
    world.cluster.pods.put(pod);

    world.user_data = "second".into();
    world.settle();
    world.join(1);
    world.settle();
    world
}

fn only() -> ObjectName {
    ObjectName::new("shop", "only")
}

#[test]
fn the_drain_waits_until_the_restart_has_moved_the_replica_even_under_a_budget_of_none() {
    let mut world = roll(|world, _| {
        let name = ObjectName::new("shop", "cart");
        world.cluster.budgets.insert(name, Budget::default());
    });
    assert!(world.state(0).replacement.is_retiring);
    assert_eq!(world.plan.restarts[0].deployment.to_string(), "shop/cart");

    world.restarts.insert(only(), true);
    world.pass(5 * MINUTE);
    assert!(world.plan.restarts.is_empty() && world.retiring().is_empty());
    assert_eq!(*world.wait(0), Wait::Restart("shop/cart".into()));

    world.cluster.pods.remove(&only());
    world.settle();
    assert_eq!(world.retiring(), [0]);
}

#[test]
fn the_drain_goes_on_if_the_restart_is_declined_or_does_not_end() {
    for (is_restarted, time) in [(false, Duration::ZERO), (true, 10 * MINUTE)] {
        let mut world = roll(|_, _| {});
        assert!(world.retiring().is_empty());

        world.restarts.insert(only(), is_restarted);
        world.pass(time);

        assert_eq!(world.retiring(), [0]);
    }
}

#[test]
fn nothing_is_restarted_where_that_cannot_help_or_is_off() {
    fn give_volume(world: &mut World, pod: &mut Pod, is_shareable: bool) {
        let claim = Claim {
            volume: Some("disk".into()),
            is_shareable,
            ..Claim::default()
        };
        let volumes = &mut world.cluster.volumes;
        volumes.put_claim(ObjectName::new("shop", "data"), claim);
        volumes.put_volume(crate::scheduling::Volume {
            name: "disk".into(),
            ..Default::default()
        });
        pod.claims = ["data".into()].into();
    }

    for world in [
        roll(|world, pod| give_volume(world, pod, false)),
        roll(|world, pod| world.cluster.pods.put(replica("second", &pod.node))),
        roll(|world, _| world.spec.replace = Some(rolling(1))),
    ] {
        assert!(world.plan.restarts.is_empty());
        assert_eq!(world.retiring(), [0]);
    }

    let shared = roll(|world, pod| give_volume(world, pod, true));
    assert_eq!(shared.plan.restarts.len(), 1);
}

#[test]
fn after_a_restart_that_never_ends_the_budget_blocks_the_next_try() {
    let mut world = roll(|world, _| {
        let name = ObjectName::new("shop", "cart");
        world.cluster.budgets.insert(name, Budget::default());
    });
    world.restarts.insert(only(), true);

    world.pass(60 * MINUTE);
    world.remove(1);
    world.pass(300 * MINUTE);

    assert!(matches!(world.wait(0), Wait::Disruptions(_)));
    assert_eq!(world.successors(), [1]);
}
