//! What replacement has to get done once the faults have stopped.

use super::checks::{Verdict, ensure};
use super::cluster::Node;
use super::scenario::{GroupPlan, PRIMARY_IPS};
use super::world::World;
use crate::model::Reason;
use crate::status::FleetReport;

/// All that can be replaced or repaired has been, and no taint or hold is left.
pub fn replacement_is_done(world: &World) -> Verdict {
    let is_held = world.leader().service.0.inspect(|fleet| {
        fleet.machines.iter().any(|(key, entry)| {
            entry.is_live() && (entry.is_retiring || fleet.replacements.holds(key))
        })
    });
    ensure!(!is_held, "a machine is held or retiring");

    for group in &world.scenario.groups {
        if group.replace.is_some() {
            group_is_done(world, group)?;
        }
    }
    Ok(())
}

/// A roll that takes longer than `olderThan` never ends, so a person removes that key.
pub fn end_endless_roll(world: &mut World) -> bool {
    let rows = FleetReport::of(&world.leader().service.0).replacements;
    let is_rolling = rows.iter().any(|row| row.reason == Reason::Age);
    // A saving gets the budget last, so it waits behind such a roll.
    let has_other_cause = rows.iter().any(|row| {
        let is_queued_saving = row.reason == Reason::Cheaper && row.step == "waiting";
        row.stuck || !(row.reason == Reason::Age || is_queued_saving)
    });
    if !is_rolling || has_other_cause {
        return false;
    }

    let plans = world.scenario.groups.iter_mut();
    for plan in plans.filter_map(|group| group.replace.as_mut()) {
        plan.section["olderThan"].take();
    }
    world.reload();
    true
}

fn group_is_done(world: &World, group: &GroupPlan) -> Verdict {
    let nodes = Vec::from_iter(world.cluster.nodes_in(group.name));
    // Unready Nodes use up the budget, and pending pods take every successor's room.
    let can_roll = nodes.iter().all(|node| node.ready) && group.demand <= group.max_size;
    // A group with a few addresses of its own may have none left for a successor.
    let has_no_address = group.has_primary_ips() && nodes.len() >= PRIMARY_IPS.len();

    for node in nodes {
        let name = &node.name;
        let Some(reference) = world.clouds.api_server.reference(name) else {
            continue;
        };
        let view = world.clouds.api_server.view(name);
        ensure!(!view.is_retiring, "{name} is still retiring");
        ensure!(!must_be_repaired(world, node), "{name} is not repaired");
        if !can_roll || has_no_address {
            continue;
        }

        let engine = &world.leader().service.0;
        let standing = engine.inspect(|fleet| fleet.drift_status_of(&reference));
        let has_drifted = !standing.unwrap_or_default().drift.is_empty();
        ensure!(
            !(view.is_outdated || view.is_requested || has_drifted),
            "{name} is still due"
        );
        ensure!(
            !could_be_cheaper(node, group),
            "{name} is still on the expensive type"
        );
    }
    Ok(())
}

/// Every pod fits on the first type, which costs half as much as the second.
fn could_be_cheaper(node: &Node, group: &GroupPlan) -> bool {
    let cheap_type = group.kind.types()[0];
    let saves = group.replace.as_ref().is_some_and(|plan| plan.saves);
    saves && group.types.contains(&cheap_type) && node.machine_type != cheap_type
}

/// Whether the Node is dead, and no documented limit stops its repair. The model of the autoscaler
/// leaves such a Node alone until davit retires it.
pub fn must_be_repaired(world: &World, node: &Node) -> bool {
    let group = world.scenario.group_with(node.group);
    let repairs = group.replace.as_ref().is_some_and(|plan| plan.repairs);
    if !repairs
        || world.calm_since.is_none()
        || !node.is_dead
        || !node.runs
        || !node.was_established
    {
        return false;
    }

    let nodes = || world.cluster.nodes.values();
    let neighbours = Vec::from_iter(nodes().filter(|other| other.location == node.location));
    let is_location_down = neighbours.len() >= 2 && neighbours.iter().all(|other| !other.ready);

    !is_location_down
        && !has_too_many_unready(world.cluster.nodes_in(group.name))
        && !has_too_many_unready(nodes())
}

/// Repair stops above a third. In doubt a Node counts as unready, and not towards the total.
fn has_too_many_unready<'a>(nodes: impl Iterator<Item = &'a Node>) -> bool {
    let mut unready = 0;
    let mut total = 0_u32;
    for node in nodes {
        unready += u32::from(!node.ready);
        total += u32::from(node.ready || node.runs && node.was_established);
    }
    unready > total.div_ceil(3)
}
