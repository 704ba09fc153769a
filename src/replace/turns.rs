//! Lets the autoscaler at the retiring Nodes in an order that their disruption budgets allow.
//!
//! In its simulation, each Node that it could drain uses up the budgets of its pods. It then shelves
//! the next such Node for the recheck timeout. So that one is held until its turn has come.

use std::collections::BTreeMap;
use std::time::Duration;

use super::group::Decision;
use super::progress::later;
use super::steps::LONGEST_DRAIN;
use super::{Memory, Snapshot, Step, Wait};
use crate::model::Reason;
use crate::scheduling::ObjectName;

/// A Node that is not drained within this time stops holding up the others, and serves traffic again.
const TURN: Duration = Duration::from_mins(2);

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

    let mut queue = Vec::new();
    let mut draining_since = Vec::new();
    for decision in decisions {
        let Some(node) = decision.machine.node else {
            continue;
        };
        let is_tainted = node.state.tainted_for_deletion.is_some();
        decision.is_drain_imminent = is_tainted;

        let next = decision.next.as_ref();
        if let Some(since) = next
            .filter(|next| next.step == Step::Draining)
            .map(|next| next.since)
        {
            let taint = node.state.tainted_for_deletion;
            if taint.is_some_and(|began| began <= now && now < later(began, LONGEST_DRAIN)) {
                draining_since.push(since);
            }
            let released_since = memory.notes(decision.machine.key).released_since;
            let order = (!is_tainted, released_since.is_none(), released_since, since);
            queue.push((order, node, decision));
        }
    }
    queue.sort_by_key(|(order, ..)| *order);

    let mut claimed = BTreeMap::<&ObjectName, u32>::new();
    for ((.., since), node, decision) in queue {
        let notes = memory.notes(decision.machine.key);
        if !decision.is_drain_imminent && draining_since.iter().any(|other| *other <= since) {
            notes.last_queued = Some(now);
        }

        let disruptions = rules.disruptions(cluster, &node.spec.name);
        let has_to_wait = disruptions.iter().any(|(budget, needed)| {
            let allowed = cluster
                .budgets
                .get(budget)
                .map_or(0, |budget| budget.disruptions_allowed);
            claimed
                .get(budget)
                .is_some_and(|taken| taken + needed > allowed)
        });

        // Which machine of a merge is first is known only once all have their step.
        let is_drainable = match decision.wait {
            Wait::Record => decision.reason != Some(Reason::Cheaper),
            Wait::Drain | Wait::Delete => true,
            _ => false,
        };
        if !decision.is_drain_imminent && (has_to_wait || !is_drainable) {
            notes.released_since = None;
            if matches!(decision.wait, Wait::Drain | Wait::Disruptions(_)) && has_to_wait {
                decision.wait = Wait::EarlierDrains;
            }
            continue;
        }

        // The step has to be on the Node before the autoscaler hears of it.
        decision.is_released = decision.stored == decision.next;
        let released_since = *notes.released_since.get_or_insert(now);
        decision.is_drain_imminent |= now < later(released_since, TURN);
        if decision.is_drain_imminent {
            for (budget, needed) in disruptions {
                *claimed.entry(budget).or_insert(0) += needed;
            }
        }
    }
}
