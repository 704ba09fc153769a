//! Nodes that go unready while their machines run: partitions, and kubelets that flap.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::checks::{Verdict, ensure};
use super::cluster::Node;
use super::scenario::Kind;
use super::situations::Situation;
use super::world::World;

/// A Node that returns this soon after the first ones has to be waited for.
const GRACE: Duration = Duration::from_secs(60);
/// It is shorter than `unreadyFor`.
const CONDITION_CHANGES_EVERY: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Outages {
    partition: Option<Partition>,
    flaps: Vec<Flap>,
    /// Dead Nodes whose Ready condition alternates between False and Unknown, with its last change.
    alternating: BTreeMap<String, Instant>,
}

struct Partition {
    /// `None` stands for the whole cluster.
    location: Option<String>,
    /// The first Node returns then.
    heals_at: Instant,
    ends_at: Instant,
    /// The Nodes that had been Ready for a while, by name, with the time of their return.
    healthy: BTreeMap<String, Instant>,
}

/// A Node that is unready and Ready in turn.
struct Flap {
    machine: String,
    length: Duration,
    next: Instant,
    left: u32,
}

impl Outages {
    pub fn is_cut_off(&self, location: &str) -> bool {
        self.partition.as_ref().is_some_and(|partition| {
            let is_inside = partition
                .location
                .as_ref()
                .is_none_or(|cut| cut == location);
            is_inside && Instant::now() < partition.heals_at
        })
    }

    pub fn are_over(&self) -> bool {
        self.partition.is_none() && self.flaps.is_empty()
    }
}

pub fn disturb(world: &mut World) {
    match world.random.u8(..40) {
        0 | 1 => partition(world),
        2 => flap(world),
        3 => alternate(world),
        _ => {}
    }
}

/// Many histories are too short for their Nodes to be established before the last fault.
pub fn last_fault(world: &mut World) {
    match world.random.u8(..6) {
        0..=2 => partition(world),
        3 => alternate(world),
        _ => {}
    }
}

fn partition(world: &mut World) {
    // A CKS cluster with an unready Node takes no change at all.
    if world.outages.partition.is_some() || world.scenario.has(Kind::Cks) {
        return;
    }
    let Some((_, chosen)) = world.choose_node() else {
        return;
    };

    let is_whole_cluster = world.random.u8(..3) == 0;
    let location = (!is_whole_cluster).then_some(chosen.location);
    let length = Duration::from_secs(world.random.u64(30..20 * 60));
    let heals_at = Instant::now() + length;
    world.trace.note(format_args!(
        "a partition cuts off {location:?} for {length:?}"
    ));

    let mut nodes = Vec::from_iter(world.cluster.nodes.values_mut());
    nodes.retain(|node| location.as_ref().is_none_or(|cut| *cut == node.location));
    world.random.shuffle(&mut nodes);

    let mut healthy = BTreeMap::new();
    let mut returns_at = heals_at;
    for node in nodes {
        if node.ready && node.was_established {
            healthy.insert(node.name.clone(), returns_at);
        }
        node.silent_until = Some(returns_at);
        returns_at += Duration::from_secs(world.random.u64(1..=8));
    }

    if healthy.len() >= 2 {
        world.trace.record(Situation::PartitionsSeveralNodes);
    }
    world.outages.partition = Some(Partition {
        location,
        heals_at,
        ends_at: returns_at + GRACE,
        healthy,
    });
}

fn flap(world: &mut World) {
    let Some((machine, node)) = world.choose_node() else {
        return;
    };

    let length = Duration::from_secs(world.random.u64(10..200));
    world
        .trace
        .note(format_args!("{} flaps every {length:?}", node.name));
    world.outages.flaps.push(Flap {
        machine,
        length,
        next: Instant::now(),
        left: world.random.u32(2..8),
    });
}

fn alternate(world: &mut World) {
    let Some((machine, node)) = world.choose_node() else {
        return;
    };

    world.trace.note(format_args!(
        "{} alternates between False and Unknown",
        node.name
    ));
    world
        .cluster
        .change_node(&machine, |node| node.is_dead = true);
    world.outages.alternating.insert(machine, Instant::now());
}

pub fn advance(world: &mut World) {
    let now = Instant::now();
    let outages = &mut world.outages;
    outages
        .partition
        .take_if(|partition| partition.ends_at < now);

    for flap in outages.flaps.iter_mut().filter(|flap| flap.next <= now) {
        if let Some(node) = world.cluster.nodes.get_mut(&flap.machine) {
            node.silent_until = node.silent_until.max(Some(now + flap.length));
        }
        flap.next = now + flap.length * 2;
        flap.left -= 1;
    }
    outages.flaps.retain(|flap| flap.left > 0);

    for (machine, changed) in &mut outages.alternating {
        if let Some(node) = world.cluster.nodes.get(machine)
            && changed.elapsed() >= CONDITION_CHANGES_EVERY
        {
            *changed = now;
            let calendar = world.clouds.clock.now();
            world
                .clouds
                .api_server
                .renew_unready_condition(&node.name, calendar);
        }
    }
}

/// Repair has just retired this Node, and no successor has been Ready.
pub fn check_early_retirement(world: &World, node: &Node) -> Verdict {
    let name = &node.name;
    let Some(partition) = &world.outages.partition else {
        return Ok(());
    };
    let Some(&returns_at) = partition.healthy.get(name) else {
        return Ok(());
    };

    // Nodes that have gone or stopped since then show davit nothing of the partition.
    let mut cut_off = Vec::from_iter(world.cluster.nodes.values());
    cut_off.retain(|other| {
        partition.healthy.contains_key(&other.name) && other.runs && other.tainted.is_none()
    });

    if Instant::now() <= partition.heals_at {
        let has_neighbour = cut_off
            .iter()
            .any(|other| other.name != *name && other.location == node.location);
        ensure!(
            !has_neighbour,
            "{name} is retired in a partition before a successor is Ready"
        );
    } else {
        let returns_soon = !node.is_dead && returns_at <= partition.heals_at + GRACE;
        let is_alone = cut_off.iter().all(|other| other.name == *name);
        ensure!(
            !returns_soon || is_alone,
            "{name} is retired as a partition heals"
        );
    }
    Ok(())
}
