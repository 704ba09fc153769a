//! Replacement in a history: what sets it off, what gets in its way, and what has to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api_server::{Patch, Phase, Step};
use super::checks::{Verdict, ensure};
use super::cluster::Node;
use super::outages;
use super::situations::Situation;
use super::world::World;
use crate::fleet::{Entry, Stage};
use crate::sim::SimMachine;

/// davit may act on what it saw of a Node's pods before a freeze.
const OLDEST_VIEW: Duration = Duration::from_mins(3);
/// A tenth of the autoscaler's default.
const UNNEEDED_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Plan {
    pub budget: u32,
    pub repairs: bool,
    pub saves: bool,
    pub section: Value,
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
    /// The Nodes that were retiring at the last tick.
    retiring: BTreeSet<String>,
    been_ready: BTreeSet<String>,
    /// Since when, and for how many loops, a group has had a Node to spare.
    spare: BTreeMap<&'static str, (Instant, u32)>,
}

impl Memory {
    /// Notes which successor a Node's annotation has stopped naming, and which it names now.
    pub fn note_change(&mut self, before: Option<&Step>, after: Option<&Step>) {
        for (step, is_awaited) in [(before, false), (after, true)] {
            if let Some(step) = step.filter(|step| step.is_under_way())
                && let Some(successor) = &step.successor
            {
                self.is_awaited.insert(successor.clone(), is_awaited);
            }
        }
    }

    fn has_had_ready_successor(&self, step: &Step) -> bool {
        let successor = step.successor.as_ref();
        successor.is_some_and(|name| self.been_ready.contains(name))
    }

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
        let expires = random.u8(..4) == 0;
        let repairs = random.u8(..4) > 0;
        let saves = random.bool();
        let section = json!({
            "drifted": true,
            "olderThan": expires.then_some("5h"),
            "unreadyFor": repairs.then_some("2m"),
            "cheaper": saves,
            "minAge": (["0", "3m"][random.usize(..2)]),
            "budget": budget,
            "drainTimeout": "20m",
        });
        Self {
            budget,
            repairs,
            saves,
            section,
            version: 0,
            is_broken: false,
        }
    }
}

pub fn disturb(world: &mut World) {
    let group = world.random.usize(..world.scenario.groups.len());
    let chosen = world.choose_node();
    let deed = match (world.random.u8(..24), chosen) {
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
            let api_server = &world.clouds.api_server;
            let is_requested = api_server.view(&node.name).is_requested;
            api_server.set_requested(&node.name, !is_requested);
            (node.name, "gains or loses the request for its replacement")
        }
        (5, Some((machine, node))) => {
            // davit sees only some of what keeps the autoscaler from a drain.
            let is_visible = world.random.bool();
            world
                .cluster
                .change_node(&machine, |node| node.is_blocked = true);
            world
                .clouds
                .api_server
                .set_budget_used_up(&node.name, is_visible);
            (node.name, "cannot be drained")
        }
        (6, Some((_, node))) => {
            world.clouds.api_server.attach_volume_for_good(&node.name);
            (node.name, "has a volume that never detaches")
        }
        (7, _) => {
            world
                .clouds
                .kubernetes
                .world()
                .lose_reply
                .insert("set_replacement_state");
            return;
        }
        _ => return,
    };
    world
        .trace
        .note(format_args!("by hand: {} {}", deed.0, deed.1));
}

/// Fixes the user data, frees the Nodes to be drained, and perhaps leaves one to be repaired.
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
    for node in world.cluster.nodes.values_mut() {
        node.is_blocked = false;
        world
            .clouds
            .api_server
            .set_budget_used_up(&node.name, false);
    }

    if world.random.u8(..3) == 0
        && let Some((machine, node)) = world.choose_node()
    {
        world
            .trace
            .note(format_args!("by hand: {} dies", node.name));
        world
            .cluster
            .change_node(&machine, |node| node.is_dead = true);
    }
}

pub fn after_step(world: &mut World, machines: &[SimMachine]) -> Verdict {
    if !world.conditions.replaces {
        let patches = world.clouds.api_server.take_patches();
        ensure!(patches.is_empty(), "a Node is patched with replacement off");
        return Ok(());
    }

    for node in world.cluster.nodes.values() {
        if node.ready && !world.replacements.been_ready.contains(&node.name) {
            world.replacements.been_ready.insert(node.name.clone());
        }
    }
    for patch in world.clouds.api_server.take_patches() {
        check_patch(world, &patch)?;
    }
    check_successors(world, machines)?;
    check_nodes(world, machines)
}

fn check_patch(world: &mut World, Patch { before, after }: &Patch) -> Verdict {
    world
        .replacements
        .note_change(before.as_ref(), after.as_ref());
    let Some(step) = after else {
        return Ok(());
    };
    record_situations(world, before.as_ref(), step);

    if let Some(successor) = &step.successor {
        ensure!(
            step.phase != Phase::Draining
                || step.is_repair
                || world.replacements.has_had_ready_successor(step),
            "a healthy machine retires before its successor {successor} takes pods"
        );
    }
    Ok(())
}

fn record_situations(world: &mut World, before: Option<&Step>, step: &Step) {
    let ordering = before.filter(|before| before.phase == Phase::Ordering);
    let earlier_name = ordering.and_then(|before| before.successor.as_ref());
    if earlier_name.is_none() {
        return;
    }

    // Only a process that has inherited an order writes it a second time.
    if step.phase == Phase::Ordering && step.successor.as_ref() == earlier_name {
        world.trace.record(Situation::ContinuesAnotherReplicasOrder);
    }
    if step.is_paused_as("refused") && step.successor.is_none() {
        world.trace.record(Situation::HasASuccessorsNameRefused);
    }
}

/// Whether several Nodes of a location are not Ready, and they are at least half of its Nodes.
fn has_lost_most_nodes(world: &World, machines: &[SimMachine], location: &str) -> bool {
    let nodes: Vec<_> = machines
        .iter()
        .filter(|machine| machine.location == location)
        .filter_map(|machine| world.cluster.nodes.get(&machine.id))
        .collect();
    let lost = nodes
        .iter()
        .filter(|node| !node.has_ready_condition())
        .count();

    lost >= 2 && 2 * lost >= nodes.len()
}

fn check_successors(world: &World, machines: &[SimMachine]) -> Verdict {
    let mut booting = BTreeSet::new();
    let mut booting_by_pair = BTreeSet::new();
    for machine in machines {
        let Some(old) = machine.labels.get("davit/replaces") else {
            continue;
        };
        let name = &machine.name;
        let Some(&is_awaited) = world.replacements.is_awaited.get(name) else {
            return Err(format!("no Node has told of the successor {name}"));
        };

        // One that is given up on does not count if its creation has failed.
        let known = world.cluster.machines.get(&machine.id);
        let has_failed = || {
            let is_broken = |(_, entry): (_, &Entry)| entry.stage() == Stage::Broken;
            let engine = &world.leader().service.0;
            engine.inspect(|fleet| fleet.machines.with_name(name).any(is_broken))
        };
        let will_join =
            machine.running && known.is_some_and(|known| known.is_on_its_way()) && !has_failed();
        let user_data = machine.labels.get("davit/user-data");

        // After a partition or a forged step, an abandoned successor may be in a location or of a
        // type that davit no longer buys. Nodes that die together look like a partition.
        let may_be_abandoned =
            world.conditions.has_outages || has_lost_most_nodes(world, machines, &machine.location);
        let is_abandoned = may_be_abandoned && !is_awaited;
        let is_deleted = world.clouds.pods.lock().deletes.contains_key(&machine.id);
        if is_awaited || will_join && !is_deleted {
            let pair = (&machine.machine_type, &machine.location);
            let is_first_of_pair = booting_by_pair.insert((old, user_data, pair));
            let is_first = is_abandoned || booting.insert((old, user_data));
            ensure!(
                is_first && is_first_of_pair,
                "{old} has two successors on their way"
            );
        }
    }
    Ok(())
}

/// Checks each new retirement, and the groups' budgets.
fn check_nodes(world: &mut World, machines: &[SimMachine]) -> Verdict {
    let mut retiring = BTreeSet::new();
    for group in &world.scenario.groups {
        let mut under_way = 0;
        for node in world.cluster.nodes_in(group.name) {
            let view = world.clouds.api_server.view(&node.name);
            let Some(step) = view.step else {
                continue;
            };

            if view.is_retiring && step.phase == Phase::Draining {
                retiring.insert(node.name.clone());
                if !world.replacements.retiring.contains(&node.name) {
                    check_retirement(world, node, &step)?;
                }
            }

            let has_successor = machines
                .iter()
                .any(|machine| step.successor.as_ref() == Some(&machine.name));
            if node.ready && step.is_under_way() && !step.is_repair && has_successor {
                under_way += 1;
            }

            let is_stuck = step.is_paused_as("not-drained") && group.demand > group.max_size;
            if is_stuck {
                world.trace.record(Situation::CannotDrainAFullGroup);
            }
            if step.is_saving && view.is_retiring {
                world.trace.record(Situation::MovesToTheCheaperType);
            }
        }

        ensure!(
            under_way <= group.budget(),
            "group {} replaces {under_way} machines at once",
            group.name
        );
    }

    world.replacements.retiring = retiring;
    Ok(())
}

fn check_retirement(world: &World, node: &Node, step: &Step) -> Verdict {
    if world.replacements.has_had_ready_successor(step) {
        return Ok(());
    }
    if step.is_repair {
        return outages::check_early_retirement(world, node);
    }

    let was_empty = !node.has_pods || node.pods_changed_at.elapsed() < OLDEST_VIEW;
    ensure!(
        was_empty,
        "{} retires with pods and no successor",
        node.name
    );
    Ok(())
}
