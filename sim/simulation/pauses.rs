//! How a replacement's pause ends once the faults have stopped: an operator lifts it, or it runs out.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, advance};

use super::api_server::Phase;
use super::checks;
use super::situations::Situation;
use super::world::World;

/// An operator who is alerted lifts a pause after this long.
const OPERATORS_PATIENCE: Duration = Duration::from_mins(10);
/// An operator who lifted every pause would hide that davit buys in vain, or never goes on.
const LIFTS_FOR_EACH_NODE: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_hours(48);
/// It is longer than any wait before a replacement begins, so only a pause can be the cause.
const IDLE_TIME: Duration = Duration::from_mins(15);
/// Pauses that go on after this many jumps count as endless.
const MOST_JUMPS: u32 = 12;

#[derive(Default)]
pub struct Pauses {
    /// By the Node's name.
    lifts: BTreeMap<String, u32>,
    jumps: u32,
    /// Since when there has been a pause, and no replacement under way.
    idle_since: Option<Instant>,
}

pub fn lift(world: &mut World) {
    if !world.conditions.has_operator {
        return;
    }

    let now = world.clouds.clock.now();
    for node in world.cluster.nodes.values() {
        let Some(step) = world.clouds.api_server.view(&node.name).step else {
            continue;
        };
        let Phase::Paused { until, .. } = step.phase else {
            continue;
        };

        // The pauses of a group with pending pods stay, since their cause does.
        let group = world.scenario.group_with(node.group);
        let cause_stays = step.is_paused_as("not-drained") && group.demand > group.max_size;
        // davit has to get over a forged pause by itself.
        let is_forged = until > now + LONGEST_PAUSE;
        if cause_stays || is_forged || now < step.since + OPERATORS_PATIENCE {
            continue;
        }

        let lifts = world.pauses.lifts.entry(node.name.clone()).or_default();
        if *lifts < LIFTS_FOR_EACH_NODE {
            *lifts += 1;
            world.clouds.api_server.annotate(&node.name, None);
            world.trace.note(format_args!(
                "by hand: the pause of {} is lifted",
                node.name
            ));
            world.trace.record(Situation::LiftsAPause);
        }
    }
}

/// Moves the clock to the end of the next pause if nothing else is going on, and tells whether it did.
pub async fn skip(world: &mut World) -> bool {
    if !world.conditions.replaces || world.pauses.jumps == MOST_JUMPS {
        return false;
    }

    let now = world.clouds.clock.now();
    let Some(until) = end_of_next_pause(world, now) else {
        world.pauses.idle_since = None;
        return false;
    };
    let idle_since = world.pauses.idle_since.get_or_insert_with(Instant::now);
    if idle_since.elapsed() < IDLE_TIME {
        return false;
    }

    world.pauses.idle_since = None;
    // A jump must not rescue ordinary scaling.
    if checks::meets_demand(world).is_err() {
        return false;
    }

    let length = until.duration_since(now).unsigned_abs().min(LONGEST_PAUSE);
    world
        .trace
        .note(format_args!("the clock jumps by {length:?}"));
    world.trace.record(Situation::WaitsOutAPause);
    world.pauses.jumps += 1;
    advance(length).await;
    true
}

/// Returns `None` if there is no pause, or if a replacement is under way.
fn end_of_next_pause(world: &World, now: Timestamp) -> Option<Timestamp> {
    let mut ends = Vec::new();
    for node in world.cluster.nodes.values() {
        let step = world.clouds.api_server.view(&node.name).step;
        match step.map(|step| step.phase) {
            Some(Phase::Paused { until, .. }) if until > now => ends.push(until),
            Some(Phase::Paused { .. }) | None => {}
            Some(_) => return None,
        }
    }
    ends.into_iter().min()
}
