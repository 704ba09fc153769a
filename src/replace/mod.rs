//! Decides which machines to replace, and the next step of each replacement. [`plan`] takes a
//! [`Snapshot`] and returns a [`Plan`].
//!
//! davit buys the new machine, called the successor, and the autoscaler drains the old Node. davit
//! writes each step to the old Node and takes it only after reading it back, so any replica can
//! continue the replacement. Nothing here does I/O, reads a clock or knows the fleet's types.

mod activity;
mod backoff;
mod candidates;
mod consolidation;
mod context;
mod forecast;
mod gates;
mod group;
mod health;
mod holds;
mod links;
mod memory;
mod node_state;
mod orders;
mod partners;
mod plan;
mod progress;
mod repair;
mod restarts;
mod snapshot;
mod spending;
mod steps;
mod successor;
mod survey;
mod template;
#[cfg(test)]
mod tests;
mod turns;
mod wait;

use context::{Context, Planner};
pub use forecast::{Outcome, forecast};
use health::Health;
pub use holds::overlay_without_nodes;
pub use memory::Memory;
pub use node_state::{NodeState, OUTDATED_TAINT, RETIRING_TAINT, ReplacementState};
pub use plan::{Need, Overlay, Plan, Row};
pub use progress::{Failure, Progress, Step};
pub use restarts::Restart;
pub use snapshot::{Group, Machine, Member, Node, OtherNode, Read, Site, Snapshot, Stage};
pub use wait::Wait;

pub fn plan(snapshot: &Snapshot) -> Plan {
    let mut memory = snapshot.memory.carried_over(snapshot);
    let health = Health::of(snapshot, &mut memory);
    let mut contexts = Context::for_each_group(snapshot, &health, &memory);

    // One plan does a limited amount of work, so the groups take turns at going first.
    let first = memory.plan_count % contexts.len().max(1);
    contexts.rotate_left(first);

    let mut planner = Planner::new(snapshot, &contexts, memory);
    survey::refresh_verdicts(&contexts, &mut planner);

    let mut decisions = Vec::new();
    for context in &contexts {
        decisions.push(group::decide(context, &mut planner));
    }

    let all_decisions = decisions.iter_mut().flatten();
    turns::release(snapshot, all_decisions, &mut planner.memory);

    let overlay = holds::overlay(&contexts, &decisions, &planner.memory);
    Plan::of(snapshot, decisions.into_iter().flatten(), overlay, planner)
}
