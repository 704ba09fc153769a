//! Predicts what would happen to each replacement candidate if it did not have to wait for a
//! window, the budget or a backoff. `davit plan` prints the result.

use std::collections::BTreeMap;

use super::candidates::Outdated;
use super::context::{Context, Planner};
use super::snapshot::Worker;
use super::{Health, Memory, Snapshot, Wait, gates, successor, survey};
use crate::model::{Key, MemberId, Reason};

/// The member that the successor would come from, if one is needed, or what blocks the replacement.
pub type Outcome = Result<Option<MemberId>, Wait>;

pub fn forecast(snapshot: &Snapshot) -> BTreeMap<Key, Outcome> {
    let mut memory = Memory::default().carried_over(snapshot);
    let health = Health::of(snapshot, &mut memory);
    let contexts = Context::for_each_group(snapshot, &health, &memory);
    let mut planner = Planner::new(snapshot, &contexts, memory);

    let mut outcomes = BTreeMap::new();
    for context in &contexts {
        let mut above_minimum = context.group.live.saturating_sub(context.group.min_size);
        for (old, outdated) in &context.workers {
            if let Outdated::Yes(reason) = *outdated {
                let outcome = outcome_of(context, old, reason, &mut above_minimum, &mut planner);
                outcomes.insert(old.key(), outcome);
            }
        }
    }
    outcomes
}

fn outcome_of<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    above_minimum: &mut u32,
    planner: &mut Planner,
) -> Outcome {
    gates::check_machine(context, old, &mut planner.memory)?;
    if gates::needs_no_successor(context, old, reason, *above_minimum) {
        *above_minimum -= 1;
        return Ok(None);
    }

    let (objection, _effort) = survey::objection_to_drain(context, old);
    if let Some(objection) = objection {
        return Err(objection);
    }

    let (member, _effort) = successor::choose(context, old, reason, planner);
    Ok(Some(member?.id.clone()))
}
