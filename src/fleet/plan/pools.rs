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
        let pools = (view.groups.iter()).filter(|it| it.spec.pool && !it.is_resizing);
        let changes = pools
            .filter_map(|it| Some((Arc::clone(&it.spec), change_of(it, view, &mut self.timer)?)));
        for (group, (keys, change)) in changes.collect::<Vec<_>>() {
            self.fleet.groups.set_resizing(&group.name, true);
            let (cloud, batch) = (group.cloud.clone(), keys.clone());
            let step = Step::Resize {
                keys,
                group,
                change,
            };
            self.send(cloud, &batch, step);
        }
    }
}

fn change_of(group: &GroupState, view: View, timer: &mut Timer) -> Option<(Vec<Key>, Resize)> {
    let is_ours = |it: &Entry| it.group == group.spec.name && it.member.is_some();
    let waiting = |stage| {
        let entries = view.machines.unsettled();
        entries.filter(move |(_, it)| is_ours(it) && it.stage() == stage)
    };
    let id_of = |(_, entry): (Key, &Entry)| Some(entry.machine()?.id.clone());
    let deletes = || waiting(Stage::Deleting);
    let (stage, pause, change) = if deletes().next().is_some() {
        if !deletes().all(|(_, it)| view.clouds.has_credentials_for(it)) {
            return None;
        }
        let ids = deletes().filter_map(id_of).collect();
        (Stage::Deleting, GATHER_DELETES, Resize::Remove(ids))
    } else if view.clouds.takes_orders(&group.spec.cloud) {
        let by = waiting(Stage::Ordered).count();
        let known = view.entries_in(group).filter_map(id_of).collect();
        (Stage::Ordered, Duration::ZERO, Resize::Grow { by, known })
    } else {
        return None;
    };
    let due = waiting(stage).map(|(_, it)| it.calls.due.max(it.since + pause));
    let keys = waiting(stage).map(|(key, _)| key).collect();
    timer.reached(due.min()?).then_some((keys, change))
}
