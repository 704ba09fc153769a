//! Nodes that edit their own annotation `davit/replacement`, as any kubelet may.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::situations::Situation;
use super::world::World;
use crate::model::names;

const FAR_FUTURE: &str = "2099-01-01T00:00:00Z";
/// The least time between two edits, which lets davit act on the first.
const PAUSE: Duration = Duration::from_secs(5);

pub struct Forger {
    node: String,
    edit: Edit,
    next: Instant,
    left: u32,
}

#[derive(Clone, Copy, Debug)]
enum Edit {
    /// An ordering step, with a new name for the successor each time.
    Order,
    Pause,
    Removal,
}

pub fn disturb(world: &mut World) {
    let (edit, left) = match world.random.u8(..50) {
        0 => (Edit::Order, world.random.u32(1..30)),
        1 => (Edit::Pause, 1),
        2 => (Edit::Removal, world.random.u32(1..30)),
        _ => return,
    };
    let Some((_, node)) = world.choose_node() else {
        return;
    };

    // davit drops the step of a Node that it has no reason to replace.
    world.clouds.api_server.set_requested(&node.name, true);
    world.forgers.push(Forger {
        node: node.name,
        edit,
        next: Instant::now(),
        left,
    });
}

pub fn advance(world: &mut World) {
    let mut forgers = std::mem::take(&mut world.forgers);
    for forger in &mut forgers {
        if forger.next <= Instant::now() {
            forge(world, &forger.node, forger.edit);
            forger.next = Instant::now() + PAUSE + PAUSE * world.random.u32(..6);
            forger.left -= 1;
        }
    }

    forgers.retain(|forger| forger.left > 0);
    world.forgers = forgers;
}

fn forge(world: &mut World, node: &str, edit: Edit) {
    if world.clouds.api_server.reference(node).is_none() {
        return;
    }

    let step = match edit {
        Edit::Order => Some(order(world, node)),
        Edit::Pause => Some(pause(world, node)),
        Edit::Removal => None,
    };
    world
        .trace
        .note(format_args!("{node} edits its annotation: {edit:?}"));

    let api_server = &world.clouds.api_server;
    let before = api_server.view(node).step;
    api_server.annotate(node, step);
    let after = api_server.view(node).step;
    world
        .replacements
        .note_change(before.as_ref(), after.as_ref());
}

fn order(world: &mut World, node: &str) -> Value {
    let group = world.scenario.group_with(node).name;
    let (member, _) = first_member(world, group);
    let now = world.clouds.clock.now();
    world.trace.record(Situation::ForgesAnOrder);

    json!({
        "step": "ordering",
        "member": member,
        "reason": "requested",
        "successor": names::machine_name(group, world.random.u64(..)),
        "began": now,
        "since": now,
        "failures": 0,
        "refusals": 0,
    })
}

fn pause(world: &mut World, node: &str) -> Value {
    let (_, fingerprint) = first_member(world, world.scenario.group_with(node).name);
    let cause = match world.random.u8(..3) {
        0 => json!("refused"),
        1 => json!("not-drained"),
        _ => json!({"never-ready": {"make": fingerprint}}),
    };
    // A cap that counted from the step's own start would not hold against this.
    let since = if world.random.bool() {
        json!(FAR_FUTURE)
    } else {
        json!(world.clouds.clock.now())
    };
    world.trace.record(Situation::ForgesAPause);

    json!({
        "step": "given-up",
        "setback": cause,
        "until": FAR_FUTURE,
        "reason": "requested",
        "successor": null,
        "began": since,
        "since": since,
        "failures": 1,
        "refusals": 0,
    })
}

/// Returns its id and the fingerprint of its launch configuration, which real steps give away.
fn first_member(world: &World, group: &str) -> (String, String) {
    let member = world.leader().service.0.inspect(|fleet| {
        let member = fleet.groups.members_of(fleet.groups.get(group)?).next()?;
        Some((member.id.to_string(), member.launch_config().fingerprint()))
    });
    member.unwrap_or((group.to_owned(), String::new()))
}
