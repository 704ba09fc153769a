//! Pods whose data is on their Node's disk, and the check that none of it is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::checks::{Verdict, ensure};
use super::situations::Situation;
use super::world::World;

/// davit has heard of a volume after this long, even if it was frozen meanwhile.
const TIME_TO_LEARN: Duration = Duration::from_mins(3);

#[derive(Default)]
pub struct Volumes {
    /// By the id of the machine: its Node's name, and since when the volume is claimed.
    claimed: BTreeMap<String, (String, Instant)>,
    /// Without the API server davit cannot know of volumes, and groups shrink all the same.
    last_outage: Option<Instant>,
}

pub fn disturb(world: &mut World) {
    if world.random.u8(..12) != 0 {
        return;
    }
    let Some((machine, node)) = world.choose_node() else {
        return;
    };
    // No pod is scheduled to a Node that the autoscaler is draining.
    if node.tainted.is_some() || world.volumes.claimed.contains_key(&machine) {
        return;
    }

    world
        .trace
        .note(format_args!("a pod claims a volume on {}", node.name));
    world.clouds.api_server.set_local_volume(&node.name, true);
    world
        .volumes
        .claimed
        .insert(machine, (node.name, Instant::now()));
}

pub fn release_all(world: &mut World) {
    for (node, _) in std::mem::take(&mut world.volumes.claimed).into_values() {
        world.clouds.api_server.set_local_volume(&node, false);
    }
}

pub fn after_step(world: &mut World) -> Verdict {
    if world.volumes.claimed.is_empty() {
        return Ok(());
    }
    if world.clouds.kubernetes.world().down {
        world.volumes.last_outage = Some(Instant::now());
    }

    let pods = world.clouds.pods.lock();
    for (machine, (node, claimed)) in &world.volumes.claimed {
        let known_from =
            world.volumes.last_outage.unwrap_or(*claimed).max(*claimed) + TIME_TO_LEARN;
        let is_deleted = pods
            .deletes
            .get(machine)
            .is_some_and(|sent| *sent > known_from);
        ensure!(
            !is_deleted,
            "{node} was deleted with the data of its volume"
        );

        let is_idle = world
            .cluster
            .nodes
            .get(machine)
            .is_some_and(|node| !node.has_pods);
        if is_idle && known_from < Instant::now() {
            world.trace.record(Situation::KeepsAnEmptyNodeForItsVolume);
        }
    }
    Ok(())
}
