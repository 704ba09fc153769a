//! Releases retiring Nodes to the autoscaler in an order that their PodDisruptionBudgets allow.
//!
//! In the autoscaler's simulation, each Node that it could drain uses up the budgets of its pods.
//! It then marks the next such Node as unremovable for its whole recheck timeout. davit therefore
//! holds that Node until its turn has come.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::group::Decision;
use super::progress::later;
use super::steps::LONGEST_DRAIN;
use super::{Memory, Node, Snapshot, Step, Wait};
use crate::model::Reason;
use crate::scheduling::{Cluster, ObjectName};

/// A Node that is not drained within this time stops holding up the others, and returns to the load
/// balancers.
const TURN: Duration = Duration::from_mins(2);

/// A number of evictions for each PodDisruptionBudget.
type Disruptions<'a> = BTreeMap<&'a ObjectName, u32>;

/// A Node whose next step is `draining`.
struct Retiring<'d, 'a> {
    decision: &'d mut Decision<'a>,
    node: Node<'a>,
    /// When it entered that step.
    since: Timestamp,
    released_since: Option<Timestamp>,
}

/// Sets `is_released` and `is_drain_imminent` in the decisions of all groups.
pub fn release<'d, 'a: 'd>(
    snapshot: &Snapshot,
    decisions: impl Iterator<Item = &'d mut Decision<'a>>,
    memory: &mut Memory,
) {
    let Snapshot {
        now,
        cluster,
        rules,
        ..
    } = *snapshot;

    let queue = queue_of(decisions, memory);
    let earliest_being_drained = queue
        .iter()
        .filter(|retiring| is_being_drained(retiring.node, now))
        .map(|retiring| retiring.since)
        .min();

    let mut claimed = Disruptions::new();
    for retiring in queue {
        let decision = retiring.decision;
        let remembered = memory.of_machine(decision.machine.key);
        let is_tainted = retiring.node.state.tainted_for_deletion.is_some();

        if !is_tainted && earliest_being_drained.is_some_and(|since| since <= retiring.since) {
            remembered.last_queued = Some(now);
        }

        let needed = rules.disruptions(cluster, &retiring.node.spec.name);
        let must_wait = competes_for_budget(&needed, &claimed, cluster);
        if !is_tainted && (must_wait || !is_drainable(decision)) {
            remembered.released_since = None;
            if must_wait && matches!(decision.wait, Wait::Drain | Wait::Disruptions(_)) {
                decision.wait = Wait::EarlierDrains;
            }
            continue;
        }

        // The step has to be on the Node before the autoscaler may drain it.
        decision.is_released = decision.stored == decision.next;

        let released_since = *remembered.released_since.get_or_insert(now);
        decision.is_drain_imminent = is_tainted || now < later(released_since, TURN);
        if decision.is_drain_imminent {
            for (budget, evictions) in needed {
                *claimed.entry(budget).or_default() += evictions;
            }
        }
    }
}

/// Returns the retiring Nodes in the order of their turns. Also sets `is_drain_imminent` for every
/// Node that has the autoscaler's deletion taint, retiring or not.
fn queue_of<'d, 'a: 'd>(
    decisions: impl Iterator<Item = &'d mut Decision<'a>>,
    memory: &mut Memory,
) -> Vec<Retiring<'d, 'a>> {
    let mut queue = Vec::new();
    for decision in decisions {
        let Some(node) = decision.machine.node else {
            continue;
        };
        decision.is_drain_imminent = node.state.tainted_for_deletion.is_some();

        let since = match &decision.next {
            Some(next) if next.step == Step::Draining => next.since,
            _ => continue,
        };
        let released_since = memory.of_machine(decision.machine.key).released_since;
        queue.push(Retiring {
            decision,
            node,
            since,
            released_since,
        });
    }

    // Nodes with the deletion taint come first, then those already released, and then the rest.
    queue.sort_by_key(|retiring| {
        (
            retiring.node.state.tainted_for_deletion.is_none(),
            retiring.released_since.is_none(),
            retiring.released_since,
            retiring.since,
        )
    });
    queue
}

fn is_being_drained(node: Node, now: Timestamp) -> bool {
    let tainted_at = node.state.tainted_for_deletion;
    tainted_at.is_some_and(|tainted_at| tainted_at <= now && now < later(tainted_at, LONGEST_DRAIN))
}

/// Whether earlier Nodes have claimed part of a budget, and left too little of it for this Node.
fn competes_for_budget(needed: &Disruptions, claimed: &Disruptions, cluster: &Cluster) -> bool {
    needed.iter().any(|(name, evictions)| {
        let Some(claimed) = claimed.get(*name) else {
            return false;
        };

        let budget = cluster.budgets.get(*name);
        let allowed = budget.map_or(0, |budget| budget.disruptions_allowed);
        claimed + evictions > allowed
    })
}

fn is_drainable(decision: &Decision) -> bool {
    match decision.wait {
        // Which machine of a merge goes first is known only once all of them have their step.
        Wait::Record => decision.reason != Some(Reason::Cheaper),
        Wait::Drain | Wait::Delete => true,
        _ => false,
    }
}
