//! Decides when each of the periodic calls to a cloud starts.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cloud, Clouds};
use crate::fleet::context::Timer;
use crate::fleet::{CloudCall, Leadership};
use crate::model::CloudName;

/// How often a cloud is probed while one of its pools is being resized.
pub(super) const BUSY_PROBE_EVERY: Duration = Duration::from_secs(5);
/// The pause before a listing that is to settle many machines. It doubles while they stay in question.
const RELIST_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Tasks {
    pub listing: PeriodicTask,
    pub probe: PeriodicTask,
    pub lookup: PeriodicTask,
    pub stock: PeriodicTask,
    pub tidy: PeriodicTask,
    pub survey: PeriodicTask,
    /// How many look-ups in a row have found a problem with some member.
    pub lookups_with_problems: u32,
    listing_is_urgent: bool,
    /// How many listings in a row have started with many machines in question.
    relistings: u32,
}

/// The tasks that keep the view of a cloud fresh.
#[derive(Clone, Copy)]
pub enum Task {
    Listing,
    Probe,
    Lookup,
}

impl Tasks {
    pub fn get(&mut self, task: Task) -> &mut PeriodicTask {
        match task {
            Task::Listing => &mut self.listing,
            Task::Probe => &mut self.probe,
            Task::Lookup => &mut self.lookup,
        }
    }
}

/// A recurring call, of which one runs at a time.
#[derive(Default)]
pub(super) struct PeriodicTask {
    pub next_run: Option<Instant>,
    pub running: bool,
    pub failures: u32,
}

impl PeriodicTask {
    /// Makes the task run at `at` or sooner. If it is running, it then runs once more.
    pub fn request(&mut self, at: Instant) {
        self.next_run = Some(self.next_run.map_or(at, |next_run| next_run.min(at)));
    }

    pub fn succeed(&mut self, next_run: Instant) {
        self.failures = 0;
        self.request(next_run);
    }

    /// Starts the task if its time has come, and returns whether it did.
    fn start(&mut self, timer: &mut Timer) -> bool {
        let starts = !self.running && self.next_run.is_some_and(|at| timer.reached(at));
        if starts {
            self.running = true;
            self.next_run = None;
        }
        starts
    }
}

/// What the other parts of the fleet need from a cloud just now.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// So many machines are in question that a listing is cheaper than a read of each.
    pub needs_listing: bool,
    pub is_resizing: bool,
}

/// Everything outside a cloud that decides which of its tasks start.
#[derive(Clone, Copy)]
struct Conditions<'a> {
    demand: Demand,
    is_active: bool,
    has_callers: bool,
    /// The listing that the last new caller has asked for is still missing.
    is_listing_awaited: bool,
    kubernetes_version: Option<&'a str>,
}

impl Clouds {
    /// Returns the periodic calls whose time has come, and records them as running.
    pub fn start_tasks(
        &mut self,
        demand_on: impl Fn(&CloudName) -> Demand,
        leadership: &Leadership,
        timer: &mut Timer,
    ) -> Vec<(CloudName, CloudCall)> {
        let is_active = leadership.is_active(timer.now);
        let has_callers = leadership.connected_callers() > 0;

        let mut calls = Vec::new();
        for (name, cloud) in &mut self.clouds {
            let conditions = Conditions {
                demand: demand_on(name),
                is_active,
                has_callers,
                is_listing_awaited: !cloud.is_listed_after(self.last_request.fresh_after),
                kubernetes_version: self.kubernetes_version.as_deref(),
            };
            cloud.start_tasks(conditions, timer, |call| calls.push((name.clone(), call)));
        }
        calls
    }

    pub fn request(&mut self, name: &str, task: Task, now: Instant) {
        if let Some(cloud) = self.clouds.get_mut(name) {
            cloud.tasks.get(task).request(now);
        }
    }

    /// Image references can hold the version, so a new one has every cloud look them up again.
    pub fn set_kubernetes_version(&mut self, version: Option<String>, now: Instant) {
        if self.kubernetes_version != version {
            self.kubernetes_version = version;
            for cloud in self.clouds.values_mut() {
                cloud.tasks.lookup.request(now);
            }
        }
    }
}

impl Cloud {
    /// Has a new backend look everything up again.
    pub(super) fn start_over(&mut self, now: Instant) {
        self.view.resolved = false;
        self.tasks.lookups_with_problems = 0;
        self.tasks.survey.request(now);
        self.request_fresh_view(now);
    }

    pub(super) fn request_fresh_view(&mut self, now: Instant) {
        let tasks = &mut self.tasks;
        tasks.listing.request(now);

        let lacks_lookup = !self.view.resolved && !tasks.lookup.running;
        if lacks_lookup || tasks.lookups_with_problems > 0 {
            tasks.lookup.request(now);
        }
    }

    fn start_tasks(
        &mut self,
        conditions: Conditions,
        timer: &mut Timer,
        mut send: impl FnMut(CloudCall),
    ) {
        let is_active = conditions.is_active;

        // A standby replica needs one look-up to become ready.
        if (is_active || !self.view.ever_resolved) && self.tasks.lookup.start(timer) {
            send(CloudCall::Resolve {
                urgent: !self.view.resolved,
                kubernetes_version: conditions.kubernetes_version.map(str::to_owned),
            });
        }
        if is_active && self.view.resolved && self.tasks.stock.start(timer) {
            let urgent = self.stock.is_awaited;
            send(CloudCall::ReadStock { urgent });
        }

        let urgent = conditions.is_listing_awaited || !self.is_listed_with_present_credentials();
        if self.start_listing(conditions, urgent, timer) {
            send(CloudCall::List { urgent });
        }
        if !is_active || self.tasks.listing.running {
            return;
        }

        if conditions.demand.is_resizing && self.tasks.probe.next_run.is_some() {
            self.tasks.probe.request(timer.now + BUSY_PROBE_EVERY);
        }
        if self.tasks.probe.start(timer) {
            send(CloudCall::Probe);
        }
        if !self.view.resolved || urgent || self.view.is_another_project {
            return;
        }

        if self.tasks.tidy.start(timer) {
            send(CloudCall::Tidy);
        }
        if !self.tasks.tidy.running && self.tasks.survey.start(timer) {
            send(CloudCall::Survey);
        }
    }

    /// Starts a listing if one is needed now, and returns whether it did.
    fn start_listing(&mut self, conditions: Conditions, urgent: bool, timer: &mut Timer) -> bool {
        let Self { tasks, view, .. } = self;
        let needs_relisting = conditions.demand.needs_listing;

        // A routine listing can wait a long time for the API budget, so an urgent one replaces it.
        if urgent && !tasks.listing_is_urgent && tasks.listing.next_run.is_some() {
            tasks.listing.running = false;
        }

        // A listing that has failed keeps its backoff, because a time that is counted from
        // `confirmed` may be long past.
        if !needs_relisting {
            tasks.relistings = 0;
        } else if !tasks.listing.running
            && tasks.listing.failures == 0
            && let Some(confirmed) = view.confirmed
        {
            let pause = RELIST_AFTER * (1 << tasks.relistings.min(10));
            tasks.listing.request(confirmed + pause);
        }

        // A standby replica lists once to become ready, and once for each new caller. It does not
        // retry for a caller that has left again.
        let is_for_caller =
            conditions.is_listing_awaited && (conditions.has_callers || view.error.is_none());
        let is_wanted = conditions.is_active || is_for_caller || view.last_listing.is_none();
        if !is_wanted || !tasks.listing.start(timer) {
            return false;
        }

        // The listing does the probe's job, and its answer schedules the next probe.
        tasks.probe.next_run = None;
        tasks.listing_is_urgent = urgent;
        if needs_relisting {
            tasks.relistings += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_is_requested_while_it_runs_runs_once_more() {
        let now = Instant::now();
        let later = now + Duration::from_secs(15 * 60);
        let mut timer = Timer { now, wake: None };
        let mut task = PeriodicTask::default();

        task.request(later);
        assert!(!task.start(&mut timer));
        assert_eq!(timer.wake, Some(later));

        for _ in 0..2 {
            task.request(now);
            assert!(task.start(&mut timer));
            assert!(!task.start(&mut timer));
            task.running = false;
        }
        assert!(!task.start(&mut timer));
    }
}
