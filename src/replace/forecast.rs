//! What would become of each machine that is due, were there no window, budget or pause to wait for.

use std::collections::BTreeMap;

use super::candidates::Outdated;
use super::group::{Context, Planner};
use super::snapshot::Host;
use super::{Health, Memory, Snapshot, Wait, gates, successor, survey};
use crate::model::{Key, MemberId, Reason};

/// The member that its successor would come from, if it needs one, or what blocks it.
pub type Outcome = Result<Option<MemberId>, Wait>;

pub fn forecast(snapshot: &Snapshot) -> BTreeMap<Key, Outcome> {
    let mut memory = Memory::default().carried_over(snapshot);
    let health = Health::of(snapshot, &mut memory);

    let mut contexts = Vec::new();
    for group in &snapshot.groups {
        contexts.extend(Context::new(snapshot, group, &health, &memory));
    }
    let mut planner = Planner::new(snapshot, &contexts, memory);

    let mut outcomes = BTreeMap::new();
    for cx in &contexts {
        let mut spare = cx.group.live.saturating_sub(cx.group.min_size);
        for (old, outdated) in &cx.hosts {
            if let Outdated::Yes(reason) = *outdated {
                let outcome = outcome_of(cx, old, reason, &mut spare, &mut planner);
                outcomes.insert(old.key(), outcome);
            }
        }
    }
    outcomes
}

fn outcome_of<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    reason: Reason,
    spare: &mut u32,
    planner: &mut Planner,
) -> Outcome {
    gates::check_machine(cx, old, &mut planner.memory)?;
    if cx.is_empty(old) && *spare > 0 {
        *spare -= 1;
        return Ok(None);
    }

    if let (Some(objection), _) = survey::objection_to_drain(cx, old) {
        return Err(objection);
    }
    let (member, _) = successor::choose(cx, old, reason, planner);
    Ok(Some(member?.id.clone()))
}
