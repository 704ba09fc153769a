//! Replacement in a history: what sets it off, what gets in its way, and what has to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::checks::{Verdict, ensure};
use super::scenario::Kind;
use super::world::World;
use crate::fleet::{Marking, ReplacementStep, Setback, Workload};
use crate::model::Reason;
use crate::sim::SimMachine;

/// The seeds from here on have replacement.
pub const FIRST_SEED: u64 = 1_000_000;
/// Those from here on have start-up taints too.
pub const FIRST_TAINTED_SEED: u64 = 2_000_000;
/// An operator who is alerted lifts a pause after this long.
const OPERATORS_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// A tenth of the autoscaler's default.
const UNNEEDED_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Plan {
    pub budget: u32,
    section: Value,
    /// Goes into the user data.
    pub version: u32,
    /// Machines of this version never join.
    pub is_broken: bool,
}

/// What the checks remember.
#[derive(Default)]
pub struct Memory {
    /// By the name of each successor that a Node has told of.
    is_awaited: BTreeMap<String, bool>,
    /// The successors that have been made, and those that have been Ready.
    pub made: BTreeSet<String>,
    been_ready: BTreeSet<String>,
    /// Since when, and for how many loops, a group has had a Node to spare.
    spare: BTreeMap<&'static str, (Instant, u32)>,
}

impl Memory {
    /// Is asked once in each loop.
    pub fn has_long_been_spare(&mut self, group: &'static str, is_spare: bool) -> bool {
        let (since, loops) = self.spare.remove(group).unwrap_or((Instant::now(), 0));
        self.spare
            .extend(is_spare.then_some((group, (since, loops + 1))));
        is_spare && loops >= 2 && since.elapsed() >= UNNEEDED_TIME
    }
}

impl Plan {
    pub fn new(random: &mut Rng) -> Self {
        let budget = [1, 1, 2, 5][random.usize(..4)];
        let section = json!({
            "drifted": true,
            "olderThan": (random.u8(..4) == 0).then_some("5h"),
            "unreadyFor": (random.u8(..4) > 0).then_some("2m"),
            "cheaper": random.bool(),
            "minAge": (["0", "3m"][random.usize(..2)]),
            "budget": budget,
            "drainTimeout": "20m",
        });
        Self {
            budget,
            section,
            version: 0,
            is_broken: false,
        }
    }

    pub fn section(&self) -> Value {
        self.section.clone()
    }
}

pub fn disturb(world: &mut World) {
    let group = world.random.usize(..world.scenario.groups.len());
    let machine = world
        .random
        .choice(Vec::from_iter(world.cluster.nodes.keys().cloned()));
    let node = machine.as_ref().map(|it| world.cluster.nodes[it].clone());
    let node = node.filter(|it| world.scenario.group_with(it.group).kind != Kind::Cks);
    let deed = match (world.random.u8(..24), machine.zip(node)) {
        (choice @ 0..=2, _) => {
            if let Some(plan) = &mut world.scenario.groups[group].replace {
                (plan.version, plan.is_broken) =
                    (plan.version + 1, choice == 0 && world.random.bool());
                world.reload();
            }
            return;
        }
        (3, Some((machine, node))) => {
            world
                .cluster
                .change_node(&machine, |it| it.is_dead = !it.is_dead);
            (node.name, "changes between dead and alive")
        }
        (4, Some((_, node))) => {
            let api = &mut world.clouds.kubernetes.world();
            api.put_node(&node.name, &node.provider_id).is_requested ^= true;
            (node.name, "gains or loses the request for its replacement")
        }
        (5, Some((machine, node))) => {
            // davit sees only some of what keeps the autoscaler from a drain.
            let blocker = world.random.bool().then(|| "a budget".to_owned());
            world
                .cluster
                .change_node(&machine, |it| it.is_blocked = true);
            let workload = Workload {
                blocker,
                has_pods: true,
                ..Workload::default()
            };
            (world.clouds.kubernetes.world().workloads).insert(node.name.clone(), workload);
            (node.name, "cannot be drained")
        }
        (6, Some((_, node))) => {
            let api = &mut world.clouds.kubernetes.world();
            api.put_node(&node.name, &node.provider_id).has_volumes = true;
            (node.name, "has a volume that never detaches")
        }
        (7, _) => {
            world
                .clouds
                .kubernetes
                .world()
                .lose_reply
                .insert("set_marking");
            return;
        }
        _ => return,
    };
    world
        .trace
        .note(format_args!("by hand: {} {}", deed.0, deed.1));
}

/// Mends the user data, and frees the Nodes to be drained.
pub fn end_faults(world: &mut World) {
    for plan in world
        .scenario
        .groups
        .iter_mut()
        .filter_map(|it| it.replace.as_mut())
    {
        (plan.version, plan.is_broken) = (plan.version + u32::from(plan.is_broken), false);
    }
    world.reload();
    world.clouds.kubernetes.world().workloads.clear();
    for node in world.cluster.nodes.values_mut() {
        node.is_blocked = false;
    }
}

/// The pauses of a group with pending pods stay, since their cause does.
pub fn lift_pauses(world: &World) {
    let now = world.clouds.clock.now();
    let api = &mut world.clouds.kubernetes.world();
    for node in world.cluster.nodes.values() {
        let group = world.scenario.group_with(node.group);
        let Some(node) = api.nodes.get_mut(&node.name) else {
            continue;
        };
        let progress = &mut node.state.marking.progress;
        let setback = progress.as_ref().and_then(|it| it.setback());
        if setback == Some(&Setback::NotDrained) && group.demand > group.max_size {
            continue;
        }
        let lifted =
            progress.take_if(|it| !it.is_under_way() && it.has_lasted(OPERATORS_PATIENCE, now));
        node.version += u64::from(lifted.is_some());
    }
}

pub fn after_step(world: &mut World, machines: &[SimMachine]) -> Verdict {
    let markings = std::mem::take(&mut world.clouds.kubernetes.world().markings);
    let memory = &mut world.replacements;
    let ready = world.cluster.nodes.values().filter(|it| it.ready);
    memory.been_ready.extend(ready.map(|it| it.name.clone()));
    for [before, after] in markings {
        let successor_in = |marking: &Marking| {
            let progress = marking.progress.as_ref().filter(|it| it.is_under_way());
            progress.and_then(|it| Some(it.successor.as_ref()?.to_string()))
        };
        memory
            .is_awaited
            .extend(successor_in(&before).map(|it| (it, false)));
        memory
            .is_awaited
            .extend(successor_in(&after).map(|it| (it, true)));
        let Some(progress) = after.progress else {
            continue;
        };
        let successor = progress.successor.as_deref().unwrap_or_default();
        ensure!(
            progress.step != ReplacementStep::Draining
                || progress.reason == Reason::Unready
                || memory.been_ready.contains(successor),
            "a healthy machine retires before its successor {successor} takes pods"
        );
    }
    let mut booting = BTreeMap::new();
    for machine in machines {
        let Some(old) = machine.marks.get("davit/replaces") else {
            continue;
        };
        let name = &machine.name;
        let is_awaited = memory.is_awaited.get(name);
        ensure!(
            is_awaited.is_some(),
            "no Node has told of the successor {name}"
        );
        memory.made.insert(name.clone());
        let will_join =
            (world.cluster.machines.get(&machine.id)).is_some_and(|it| it.is_on_its_way());
        // One that is given up on does not count if its creation has failed.
        if is_awaited == Some(&true) || will_join && machine.running {
            let other = booting.insert((old, machine.marks.get("davit/user-data")), name);
            ensure!(other.is_none(), "{old} has two successors on their way");
        }
    }
    let api = world.clouds.kubernetes.world();
    for group in &world.scenario.groups {
        let nodes = world
            .cluster
            .nodes
            .values()
            .filter(|it| it.group == group.name && it.ready);
        let progress =
            nodes.filter_map(|it| api.nodes.get(&it.name)?.state.marking.progress.as_ref());
        let healthy = progress.filter(|it| it.is_under_way() && it.reason != Reason::Unready);
        let exists = |name: &str| machines.iter().any(|it| it.name == name);
        let count = healthy
            .filter(|it| it.successor.as_deref().is_some_and(exists))
            .count() as u32;
        ensure!(
            count <= group.budget(),
            "group {} replaces {count} machines at once",
            group.name
        );
    }
    Ok(())
}

/// All that can be replaced has been, and no taint or hold is left.
pub fn is_done(world: &World) -> Verdict {
    let engine = &world.replicas[world.leader].service.0;
    let is_held = engine.inspect(|fleet| {
        fleet
            .machines
            .iter()
            .any(|(key, it)| it.is_live() && (it.is_retiring || fleet.replacements.holds(key)))
    });
    ensure!(!is_held, "a machine is held or retiring");
    let api = world.clouds.kubernetes.world();
    for group in world
        .scenario
        .groups
        .iter()
        .filter(|it| it.replace.is_some())
    {
        let nodes = || {
            world
                .cluster
                .nodes
                .values()
                .filter(|it| it.group == group.name)
        };
        // Unready Nodes use up the budget, and pending pods take every successor's room.
        let can_roll = nodes().all(|it| it.ready) && group.demand <= group.max_size;
        for node in nodes().filter_map(|it| api.nodes.get(&it.name)) {
            let (name, marking) = (&node.reference.name, &node.state.marking);
            ensure!(!marking.is_retiring, "{name} is still retiring");
            let standing = engine.inspect(|fleet| fleet.standing_of(&node.reference));
            let standing = standing.unwrap_or_default();
            let is_due =
                marking.is_outdated || node.state.is_requested || !standing.drift.is_empty();
            ensure!(
                !can_roll || !is_due || is_boxed_in(world, name),
                "{name} is still due"
            );
        }
    }
    Ok(())
}

/// A group with a few addresses of its own may have none left for a successor.
fn is_boxed_in(world: &World, node: &str) -> bool {
    let group = world.scenario.group_with(node);
    let size = world
        .cluster
        .nodes
        .values()
        .filter(|it| it.group == group.name)
        .count();
    group.has_primary_ips() && size >= super::scenario::PRIMARY_IPS.len()
}
