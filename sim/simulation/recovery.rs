//! What davit is excused from after an interruption, and when it has caught up again.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::checks::{Verdict, ensure, size_of};
use super::scenario::{CKS_CLUSTER, Kind};
use super::situations::Situation;
use super::world::World;
use crate::fleet::{Entry, Stage};
use crate::sim::hetzner::TOKEN;

/// By then the last request of the davit that acted before has arrived, and shows in listings.
const REQUESTS_IN_FLIGHT: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Recovery {
    /// How often the acting davit has been killed, or the autoscaler has restarted.
    pub interruptions: u32,
    /// Until the leader has caught up: when another process could last have sent a request.
    interrupted_at: Option<Instant>,
    /// The leader knew every machine at the end of the last loop.
    knew_all_machines: bool,
    /// By group, its size at the last check.
    sizes: BTreeMap<&'static str, u32>,
}

impl Recovery {
    pub fn interrupt(&mut self) {
        self.interruptions += 1;
        self.interrupted_at = Some(Instant::now());
        self.knew_all_machines = false;
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted_at.is_some()
    }
}

/// The autoscaler has just shown every Node to the leader. That has caught up if it knew every
/// machine before and after, since it then knows the machines' Nodes too.
pub fn after_showing_nodes(world: &mut World) {
    let Some(interrupted_at) = world.recovery.interrupted_at else {
        return;
    };

    let knew_all_machines = world.recovery.knew_all_machines;
    let knows_all_machines = knows_all_machines(world);
    world.recovery.knew_all_machines = knows_all_machines;
    if !knew_all_machines || !knows_all_machines || interrupted_at.elapsed() < REQUESTS_IN_FLIGHT {
        return;
    }

    world.trace.note(format_args!("davit has caught up"));
    if world.calm_since.is_none() {
        world.trace.record(Situation::CatchesUpDuringTheFaults);
    }
    world.recovery.interrupted_at = None;
    for plan in &world.scenario.groups {
        let known = known_size(world, plan.name);
        world.recovery.sizes.insert(plan.name, known);
    }
}

/// A group that is left out shows the autoscaler no machine, and has not shrunk for that.
fn known_size(world: &World, group: &str) -> u32 {
    world.leader().service.0.inspect(|fleet| {
        let entries = fleet.machines.iter().map(|(_, entry)| entry);
        // The create of a cancelled order may still land, after a failed delete has taken its place.
        let holds_room = |entry: &Entry| entry.is_live() || entry.stage() == Stage::Withdrawn;
        let counted = entries.filter(|entry| *entry.group == *group && holds_room(entry));
        counted.filter(|entry| !entry.is_successor_order()).count() as u32
    })
}

fn knows_all_machines(world: &World) -> bool {
    if !world.caller_leads() || world.scenario.token != TOKEN {
        return false;
    }
    // A CKS job goes on making workers long after its request.
    if world.scenario.has(Kind::Cks)
        && world.clouds.cloudstack.cluster(CKS_CLUSTER)["state"] == "Scaling"
    {
        return false;
    }

    world.leader().service.0.inspect(|fleet| {
        world.cluster.machines.values().all(|known| {
            let mut entries = fleet.machines.with_name(&known.name);
            entries.any(|(_, entry)| entry.machine().is_some())
        })
    })
}

/// Creates in flight at an interruption are unknown to the next leader, and a machine whose delete
/// has failed returns after its place may have gone to another. Such an excess may only shrink.
pub fn groups_keep_their_maximum(world: &mut World) -> Verdict {
    let mut failed_deletes = 0;
    let mut another_may_act = false;
    for (number, replica) in world.replicas.iter().enumerate() {
        let failed = replica.log.take_failed_deletes();
        if number == world.leader {
            failed_deletes = failed;
        } else if world.recovery.is_interrupted() {
            another_may_act |= replica.thaws_at().is_some() || replica.service.0.is_active();
        }
    }

    if another_may_act {
        world.recovery.interrupted_at = Some(Instant::now());
    }
    if world.recovery.is_interrupted() {
        return Ok(());
    }

    for plan in &world.scenario.groups {
        let size = size_of(&world.leader().service, plan);
        let known = known_size(world, plan.name);
        let earlier = world.recovery.sizes.insert(plan.name, known).unwrap_or(0);
        let allowed = earlier.max(plan.max_size + plan.budget()) + failed_deletes;
        ensure!(
            size <= allowed,
            "group {} has {size} machines, above its maximum",
            plan.name
        );
    }
    Ok(())
}
