//! Decides which machines are replaced, and the next step of each: a [`Snapshot`] in, a [`Plan`] out.
//!
//! davit buys the successor, and the autoscaler drains the old Node. Each step is written to the old
//! Node before it is taken, and taken only once it has been read back, so any replica can continue
//! it. Nothing here does I/O, reads a clock or knows the fleet's types.

mod backoff;
mod candidates;
mod consolidation;
mod forecast;
mod gates;
mod group;
mod health;
mod holds;
mod links;
mod load;
mod memory;
mod node_state;
mod partners;
mod plan;
mod progress;
mod repair;
mod restarts;
mod snapshot;
mod steps;
mod successor;
mod survey;
mod template;
#[cfg(test)]
mod tests;
mod turns;
mod wait;

pub use forecast::{Outcome, forecast};
use group::{Context, Planner};
use health::Health;
pub use holds::overlay_without_nodes;
pub use memory::Memory;
pub use node_state::{Marking, NodeState, OUTDATED_TAINT, RETIRING_TAINT};
pub use plan::{Need, Overlay, Plan, Row};
pub use progress::{Progress, Setback, Step};
pub use restarts::Restart;
pub use snapshot::{Group, Machine, Member, Node, OtherNode, Read, Site, Snapshot, Stage};
use survey::Surroundings;
pub use wait::Wait;

pub fn plan(snapshot: &Snapshot) -> Plan {
    let mut memory = snapshot.memory.carried_over(snapshot);
    let health = Health::of(snapshot, &mut memory);

    let mut contexts = Vec::new();
    for group in &snapshot.groups {
        contexts.extend(Context::new(snapshot, group, &health, &memory));
    }
    // The work of one plan is limited, so no group may always be the last.
    let first = memory.rounds % contexts.len().max(1);
    contexts.rotate_left(first);

    let mut planner = Planner::new(snapshot, &contexts, memory);
    survey::refresh_verdicts(&contexts, &mut planner);

    let mut decisions = Vec::new();
    for context in &contexts {
        decisions.push(group::decide(context, &mut planner));
    }
    turns::release(
        snapshot,
        decisions.iter_mut().flatten(),
        &mut planner.memory,
    );

    let overlay = holds::overlay(&contexts, &decisions, &planner.memory);
    Plan::of(snapshot, decisions.into_iter().flatten(), overlay, planner)
}
