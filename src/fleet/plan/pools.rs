//! Plans the resizes of pools. A pool takes one at a time: all waiting deletes, or else all waiting
//! orders.

use std::sync::Arc;
use std::time::Duration;

use super::Planner;
use crate::backend::Resize;
use crate::fleet::context::Timer;
use crate::fleet::machines::Entries;
use crate::fleet::{CloudCall, GroupState, Key, Stage, View};
use crate::model::MachineId;

/// The autoscaler deletes each drained Node in a call of its own. Waiting this long lets a pool get
/// them all in one resize.
const GATHER_DELETES: Duration = Duration::from_secs(1);

impl Planner<'_> {
    pub(super) fn plan_pools(&mut self) {
        let view = self.fleet.view();
        let mut resizes = Vec::new();
        for group in view.groups.iter() {
            if group.spec.pool
                && !group.is_resizing
                && let Some((keys, change)) = next_resize(group, view, &mut self.timer)
            {
                resizes.push((Arc::clone(&group.spec), keys, change));
            }
        }

        for (group, keys, change) in resizes {
            self.fleet.groups.set_resizing(&group.name, true);

            let cloud = group.cloud.clone();
            let call = CloudCall::Resize {
                keys: keys.clone(),
                group,
                change,
            };
            self.send(cloud, &keys, call);
        }
    }
}

/// The resize that a pool should get now, with the entries that it is for.
fn next_resize(group: &GroupState, view: View, timer: &mut Timer) -> Option<(Vec<Key>, Resize)> {
    let deletes = || waiting(group, Stage::Deleting, view);
    if deletes().next().is_some() {
        if !deletes().all(|(_, entry)| view.clouds.has_credentials_for(entry)) {
            return None;
        }
        let keys = keys_when_ready(deletes(), GATHER_DELETES, timer)?;
        return Some((keys, Resize::Remove(machine_ids(deletes()))));
    }

    if !view.clouds.takes_orders(&group.spec.cloud) {
        return None;
    }
    let keys = keys_when_ready(waiting(group, Stage::Ordered, view), Duration::ZERO, timer)?;
    let change = Resize::Grow {
        by: keys.len(),
        known: machine_ids(view.entries_in(group)),
    };
    Some((keys, change))
}

fn waiting<'a>(group: &'a GroupState, stage: Stage, view: View<'a>) -> impl Entries<'a> {
    view.machines.unsettled().filter(move |(_, entry)| {
        entry.group == group.spec.name && entry.member.is_some() && entry.stage() == stage
    })
}

/// Returns the keys of all the entries, once any one has waited for `pause` and for its backoff.
fn keys_when_ready<'a>(
    entries: impl Entries<'a>,
    pause: Duration,
    timer: &mut Timer,
) -> Option<Vec<Key>> {
    let mut keys = Vec::new();
    let mut earliest = None;
    for (key, entry) in entries {
        let ready_at = entry.calls.next_attempt.max(entry.since + pause);
        earliest = Some(earliest.map_or(ready_at, |earliest| ready_at.min(earliest)));
        keys.push(key);
    }

    timer.reached(earliest?).then_some(keys)
}

fn machine_ids<'a>(entries: impl Entries<'a>) -> Vec<MachineId> {
    entries
        .filter_map(|(_, entry)| entry.machine())
        .map(|machine| machine.id.clone())
        .collect()
}
