//! Every machine is accounted for, by an order of the autoscaler or as a try to replace another.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::checks::{Verdict, ensure};
use super::world::World;
use crate::sim::SimMachine;

/// One davit process buys at most this many like successors for one old machine in six hours.
const MOST_TRIES: usize = 3;
/// It is less than six hours, since a machine can appear long after davit has counted its try.
const WINDOW: Duration = Duration::from_mins(5 * 60 + 30);
/// An older successor may be due for its own age. It is a little below `olderThan`.
const YOUNGEST_EXPIRY: Duration = Duration::from_mins(4 * 60 + 45);
/// What changed more lately than this may have changed after davit decided on the order.
const ORDER_IN_FLIGHT: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Purchases {
    /// The machines that the autoscaler has asked for.
    pub requested: u32,
    /// By the name of each successor, whether it has ever run.
    successors: BTreeMap<String, bool>,
    /// By the name of the old machine, oldest first.
    tries: BTreeMap<String, Vec<Try>>,
}

struct Try {
    successor: String,
    at: Instant,
    /// The davit process that first sent its create.
    process: Option<u64>,
    /// The hash of its user data, its image, its type and its location.
    launch_configuration: [String; 4],
}

pub fn after_step(world: &mut World, machines: &[SimMachine]) -> Verdict {
    for machine in machines {
        let Some(old) = machine.labels.get("davit/replaces") else {
            continue;
        };

        // CloudStack reports a stock-out through a VM that never runs, which is a refusal and no purchase.
        let successors = &mut world.purchases.successors;
        let has_run = successors.entry(machine.name.clone()).or_default();
        if machine.running && !*has_run {
            *has_run = true;
            check_successor(world, machine, old)?;
        }
    }

    let purchases = &world.purchases;
    let made = world
        .cluster
        .made
        .iter()
        .filter(|name| !purchases.successors.contains_key(*name))
        .count();
    let requested = purchases.requested as usize;
    ensure!(
        made <= requested,
        "{made} machines were made for {requested} orders"
    );
    Ok(())
}

fn check_successor(world: &mut World, machine: &SimMachine, old: &str) -> Verdict {
    let name = &machine.name;
    ensure!(
        world.cluster.made.contains(old),
        "{name} replaces {old}, which davit never made"
    );

    let new = Try {
        successor: name.clone(),
        at: Instant::now(),
        process: world.clouds.creates.lock().get(name).copied(),
        launch_configuration: [
            machine
                .labels
                .get("davit/user-data")
                .cloned()
                .unwrap_or_default(),
            machine.image.clone(),
            machine.machine_type.clone(),
            machine.location.clone(),
        ],
    };
    // An idle successor is of use if the minimum needs it. A Node that is being deleted fills none.
    let group = world.scenario.group_with(old);
    let size = world
        .cluster
        .nodes_in(group.name)
        .filter(|node| node.tainted.is_none())
        .count() as u32;
    let has_spare_node = size > group.min_size + group.budget();
    let tries = world.purchases.tries.entry(old.to_owned()).or_default();

    let recent = tries.iter().filter(|earlier| {
        let has_same_user_data = earlier.launch_configuration[0] == new.launch_configuration[0];
        earlier.process == new.process && has_same_user_data && earlier.at.elapsed() < WINDOW
    });
    ensure!(
        recent.count() < MOST_TRIES,
        "one davit has bought more than {MOST_TRIES} successors for {old} in six hours"
    );

    for earlier in tries.iter() {
        let is_alike = earlier.launch_configuration == new.launch_configuration;
        let is_unused =
            world.cluster.nodes.values().any(|node| {
                node.name == earlier.successor && node.has_been_idle_for(ORDER_IN_FLIGHT)
            });
        ensure!(
            !(is_alike && is_unused && has_spare_node && earlier.at.elapsed() < YOUNGEST_EXPIRY),
            "{name} was bought for {old} while its earlier successor {} runs no pod",
            earlier.successor
        );
    }

    tries.push(new);
    Ok(())
}
