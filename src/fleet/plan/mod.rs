//! Decides which calls to make now. Start-up, retries and the steady state all go through here.

mod machines;
mod pools;

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::context::{Stamp, Timer};
use super::machines::{CallKind, MAX_READS};
use super::sync::Demand;
use super::{Action, Fleet, Key, Stage, Step};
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
    /// The machines that a listing could settle.
    in_question: usize,
}

impl Fleet {
    /// Returns the calls to make, and notes them as in flight.
    pub fn plan(&mut self) -> Plan {
        let now = self.cx.now;
        let view = self.view();
        let has_growing_pool = view.groups.iter().any(|it| view.is_growing(it));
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
        let (fleet, now) = (&mut *self.fleet, self.timer.now);
        if let Some(ends) = fleet.leadership.backlog_until(now) {
            self.timer.reached(ends);
            return;
        }
        if let Some(lapse) = fleet.leadership.next_lapse(now) {
            self.timer.reached(lapse);
        }
        (fleet.machines).cancel_lapsed_deletes(&fleet.leadership, &mut fleet.cx);
        if fleet.machines.take_growth() {
            fleet.trim_to_maximum();
        }
        if fleet.leadership.is_active(now) {
            for key in self.waiting() {
                self.plan_entry(key);
            }
            self.plan_pools();
        } else {
            fleet.leadership.stand_by(&mut fleet.cx);
            fleet.machines.drop_orders(&mut fleet.cx);
        }
        let (fleet, load) = (&mut *self.fleet, &self.load);
        let resizing = || fleet.groups.iter().filter(|group| group.is_resizing);
        let demand = |name: &CloudName| Demand {
            needs_listing: load.get(name).is_some_and(|it| it.in_question > MAX_READS),
            is_resizing: resizing().any(|group| group.spec.cloud == *name),
        };
        for (cloud, step) in (fleet.clouds).start_tasks(demand, &fleet.leadership, &mut self.timer)
        {
            self.push(cloud, step);
        }
    }

    /// Counts the calls in flight, and returns the entries that may need one, in their turn.
    fn waiting(&mut self) -> Vec<Key> {
        let mut waiting = Vec::new();
        for (key, entry) in self.fleet.machines.unsettled() {
            let load = self.load.entry(entry.cloud.clone()).or_default();
            load.reads += usize::from(entry.calls.read);
            load.in_question += usize::from(entry.is_in_question() && entry.absence().is_none());
            if !entry.is_writing() {
                // Orders go in the order of their keys, and retries take turns.
                let is_retry = entry.machine().is_some() && entry.calls.failures > 0;
                waiting.push((is_retry.then_some(entry.calls.due), key));
            } else if entry.awaits_delete() || entry.stage() == Stage::Vanishing {
                load.deletes += 1;
            } else {
                load.creates += 1;
            }
        }
        waiting.sort_unstable();
        waiting.into_iter().map(|(_, key)| key).collect()
    }

    fn push(&mut self, cloud: CloudName, step: Step) {
        let stamp = self.stamp;
        self.actions.push(Action { cloud, stamp, step });
    }

    /// Makes one call for these entries, which are of one cloud.
    fn send(&mut self, cloud: CloudName, keys: &[Key], step: Step) {
        let kind = match step {
            Step::Attach { .. } | Step::Finish { .. } => CallKind::Finish,
            Step::Confirm { .. } => CallKind::Read,
            _ => CallKind::Write,
        };
        let credentials = self.fleet.clouds.credentials(&cloud).unwrap_or_default();
        for &key in keys {
            self.fleet.machines.begin_call(key, kind, credentials);
        }
        self.push(cloud, step);
    }
}
