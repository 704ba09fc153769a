//! Decides which calls to make now. Start-up, retries and the steady state all go through here.

mod machines;
mod pools;

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::context::{Stamp, Timer};
use super::machines::{CallKind, MAX_READS};
use super::sync::Demand;
use super::{Action, CloudCall, Fleet, Key, Stage};
use crate::model::CloudName;

pub struct Plan {
    pub actions: Vec<Action>,
    /// When to plan again if nothing happens before.
    pub wake: Option<Instant>,
}

struct Planner<'a> {
    fleet: &'a mut Fleet,
    timer: Timer,
    stamp: Stamp,
    actions: Vec<Action>,
    load: BTreeMap<CloudName, Load>,
    has_growing_pool: bool,
}

/// The calls that are in flight to one cloud.
#[derive(Default)]
struct Load {
    creates: usize,
    deletes: usize,
    reads: usize,
    /// How many machines are in question that another listing could settle.
    in_question: usize,
}

impl Fleet {
    /// Returns the calls to make, and records them as in flight.
    pub fn plan(&mut self) -> Plan {
        let now = self.cx.now;
        let view = self.view();
        let has_growing_pool = view.groups.iter().any(|group| view.is_growing(group));

        let mut planner = Planner {
            has_growing_pool,
            stamp: self.cx.next_stamp(),
            fleet: self,
            timer: Timer { now, wake: None },
            actions: Vec::new(),
            load: BTreeMap::new(),
        };
        planner.run();

        Plan {
            actions: planner.actions,
            wake: planner.timer.wake,
        }
    }
}

impl Planner<'_> {
    fn run(&mut self) {
        let fleet = &mut *self.fleet;
        let now = self.timer.now;

        // After a stall, unread requests may still change what has to be done.
        if let Some(backlog_ends) = fleet.leadership.backlog_until(now) {
            self.timer.wake_at(backlog_ends);
            return;
        }
        if let Some(expiry) = fleet.leadership.next_expiry(now) {
            self.timer.wake_at(expiry);
        }

        fleet
            .machines
            .cancel_expired_deletes(&fleet.leadership, &mut fleet.cx);
        if fleet.machines.take_growth() {
            fleet.trim_to_maximum();
        }

        if fleet.leadership.is_active(now) {
            for key in self.waiting_entries() {
                self.plan_entry(key);
            }
            self.plan_pools();
        } else {
            fleet.leadership.stand_by(&mut fleet.cx);
            fleet.machines.drop_orders(&mut fleet.cx);
        }

        self.plan_periodic_tasks();
    }

    fn plan_periodic_tasks(&mut self) {
        let Fleet {
            clouds,
            groups,
            leadership,
            ..
        } = &mut *self.fleet;

        let demand_on = |cloud: &CloudName| {
            let load = self.load.get(cloud);
            Demand {
                needs_listing: load.is_some_and(|load| load.in_question > MAX_READS),
                is_resizing: groups
                    .iter()
                    .any(|group| group.is_resizing && group.spec.cloud == *cloud),
            }
        };

        for (cloud, call) in clouds.start_tasks(demand_on, leadership, &mut self.timer) {
            self.push(cloud, call);
        }
    }

    /// Counts the calls in flight, and returns the entries that may need one in the order to serve them.
    fn waiting_entries(&mut self) -> Vec<Key> {
        let mut waiting = Vec::new();

        for (key, entry) in self.fleet.machines.unsettled() {
            let load = self.load.entry(entry.cloud.clone()).or_default();
            if entry.calls.read {
                load.reads += 1;
            }
            if entry.needs_confirmation() && entry.absence().is_none() {
                load.in_question += 1;
            }

            if !entry.is_writing() {
                // Orders and first attempts go first, by key. Retries follow, longest overdue first.
                let is_retry = entry.machine().is_some() && entry.calls.failures > 0;
                let retry_at = is_retry.then_some(entry.calls.next_attempt);
                waiting.push((retry_at, key));
            } else if entry.awaits_delete() || entry.stage() == Stage::Vanishing {
                load.deletes += 1;
            } else {
                load.creates += 1;
            }
        }

        waiting.sort_unstable();
        waiting.into_iter().map(|(_, key)| key).collect()
    }

    fn push(&mut self, cloud: CloudName, call: CloudCall) {
        let stamp = self.stamp;
        self.actions.push(Action { cloud, stamp, call });
    }

    /// Plans one call for these entries, which all belong to `cloud`, and records it as in flight.
    fn send(&mut self, cloud: CloudName, keys: &[Key], call: CloudCall) {
        let kind = match call {
            CloudCall::Attach { .. } | CloudCall::Finish { .. } => CallKind::Finish,
            CloudCall::Confirm { .. } => CallKind::Read,
            _ => CallKind::Write,
        };
        let credentials = self.fleet.clouds.credentials(&cloud).unwrap_or_default();

        for &key in keys {
            self.fleet.machines.begin_call(key, kind, credentials);
        }
        self.push(cloud, call);
    }
}
