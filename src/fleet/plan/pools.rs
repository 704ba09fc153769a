//! A pool takes one change at a time: all waiting deletes, or else all waiting orders.

use std::sync::Arc;
use std::time::Duration;

use super::Planner;
use crate::backend::Resize;
use crate::fleet::context::Timer;
use crate::fleet::{Entry, GroupState, Key, Stage, Step, View};

/// The autoscaler deletes drained nodes one call each, and a pool should get them as one change.
const GATHER_DELETES: Duration = Duration::from_secs(1);

impl Planner<'_> {
    pub(super) fn plan_pools(&mut self) {
        let view = self.fleet.view();
        let pools = view
            .groups
            .iter()
            .filter(|it| it.spec.pool && !it.is_resizing);
        let changes = pools
            .filter_map(|it| Some((Arc::clone(&it.spec), change_of(it, view, &mut self.timer)?)));
        for (group, (keys, change)) in changes.collect::<Vec<_>>() {
            self.fleet.groups.set_resizing(&group.name, true);
            self.send(
                group.cloud.clone(),
                &keys.clone(),
                Step::Resize {
                    keys,
                    group,
                    change,
                },
            );
        }
    }
}

fn change_of(group: &GroupState, view: View, timer: &mut Timer) -> Option<(Vec<Key>, Resize)> {
    let waiting = |stage| -> Vec<(Key, &Entry)> {
        let is_ours = |it: &Entry| it.group == group.spec.name && it.member.is_some();
        let entries = view.machines.unsettled();
        entries
            .filter(|(_, it)| is_ours(it) && it.stage() == stage)
            .collect()
    };
    let id_of = |(_, entry): (Key, &Entry)| Some(entry.machine()?.id.clone());
    let deletes = waiting(Stage::Deleting);
    let (batch, change, pause, is_allowed) = if deletes.is_empty() {
        let orders = waiting(Stage::Ordered);
        let entries = group
            .members
            .iter()
            .flat_map(|id| view.machines.of_member(id));
        let (by, known) = (orders.len(), entries.filter_map(id_of).collect());
        let is_allowed = view.clouds.takes_orders(&group.spec.cloud);
        (
            orders,
            Resize::Grow { by, known },
            Duration::ZERO,
            is_allowed,
        )
    } else {
        let ids = deletes.iter().copied().filter_map(id_of).collect();
        let is_allowed = deletes
            .iter()
            .all(|(_, it)| view.clouds.has_credentials_for(it));
        (deletes, Resize::Remove(ids), GATHER_DELETES, is_allowed)
    };
    let due = batch
        .iter()
        .map(|(_, it)| it.calls.due.max(it.since + pause))
        .min()?;
    (is_allowed && timer.reached(due))
        .then(|| (batch.iter().map(|(key, _)| *key).collect(), change))
}
