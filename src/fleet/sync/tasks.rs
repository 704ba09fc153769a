//! The periodic calls to each cloud: when they are due, and what their answers change.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Cloud, Clouds, Listed};
use crate::backend::{Listing, Result, SideResource};
use crate::fleet::context::{MAX_RETRY_PAUSE, Stamp, Timer};
use crate::fleet::{Context, EventKind, Leadership, Step, Subject};
use crate::model::CloudName;

const LIST_EVERY: Duration = Duration::from_secs(15 * 60);
/// With the listing that follows, a change made by hand shows within 90 s.
const PROBE_EVERY: Duration = Duration::from_secs(75);
const BUSY_PROBE_EVERY: Duration = Duration::from_secs(5);
const LOOK_UP_EVERY: Duration = Duration::from_secs(30 * 60);
/// While a member cannot grow, look-ups come sooner: from the first of these, doubling to the second.
const LOOK_UP_AGAIN: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(10 * 60));
/// Doubles with each failure of the housekeeping in a row.
const TIDY_AGAIN: Duration = Duration::from_secs(10);
const SURVEY_EVERY: Duration = Duration::from_secs(3600);
/// The pause before a listing that is to settle many machines. It doubles while they stay in question.
const RELIST_AFTER: Duration = Duration::from_secs(1);
/// The longest pause between tries of a listing that only keeps the inventory fresh.
const ROUTINE_RETRY_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Tasks {
    listing: PeriodicTask,
    probe: PeriodicTask,
    lookup: PeriodicTask,
    pub(super) stock: PeriodicTask,
    tidy: PeriodicTask,
    survey: PeriodicTask,
    listing_is_urgent: bool,
    /// Listings in a row that left many machines in question.
    relistings: u32,
    lookups_with_problems: u32,
}

/// When a call began, and what came of it.
pub type Ended<T> = (Stamp, Result<T>);

/// The tasks that keep the view of a cloud fresh.
#[derive(Clone, Copy)]
pub enum Task {
    Listing,
    Probe,
    Lookup,
}

impl Tasks {
    fn get(&mut self, task: Task) -> &mut PeriodicTask {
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
    pub(super) due: Option<Instant>,
    pub(super) running: bool,
    failures: u32,
}

/// What the other parts need of a cloud just now.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// So many machines are in question that a listing is cheaper than a read of each.
    pub needs_listing: bool,
    pub is_resizing: bool,
}

impl PeriodicTask {
    /// Makes it run at `at` or sooner. If it is running, it then runs once more.
    pub(super) fn request(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    fn succeed(&mut self, next: Instant) {
        self.failures = 0;
        self.request(next);
    }

    fn start(&mut self, timer: &mut Timer) -> bool {
        let starts = !self.running && self.due.is_some_and(|due| timer.reached(due));
        if starts {
            (self.running, self.due) = (true, None);
        }
        starts
    }
}

impl Cloud {
    pub(super) fn start_over(&mut self, now: Instant) {
        (self.view.resolved, self.tasks.lookups_with_problems) = (false, 0);
        self.tasks.survey.request(now);
        self.request_fresh_view(now);
    }

    pub(super) fn request_fresh_view(&mut self, now: Instant) {
        let tasks = &mut self.tasks;
        tasks.listing.request(now);
        if !self.view.resolved && !tasks.lookup.running || tasks.lookups_with_problems > 0 {
            tasks.lookup.request(now);
        }
    }

    fn confirm(&mut self, now: Instant) {
        let pause = match &self.view.listed {
            Some(listed) if listed.is_busy => BUSY_PROBE_EVERY,
            _ => PROBE_EVERY,
        };
        (self.view.confirmed, self.tasks.probe.due) = (Some(now), None);
        self.tasks.probe.succeed(now + pause);
    }
}

impl Clouds {
    /// Returns the periodic calls that are due, and notes them as running.
    pub fn start_tasks(
        &mut self,
        demand: impl Fn(&CloudName) -> Demand,
        leadership: &Leadership,
        timer: &mut Timer,
    ) -> Vec<(CloudName, Step)> {
        let (active, mut steps) = (leadership.is_active(timer.now), Vec::new());
        for (name, cloud) in &mut self.clouds {
            let (demand, mut push) = (demand(name), |step| steps.push((name.clone(), step)));
            let is_awaited = !cloud.is_listed_after(self.last_request.fresh_after);
            let urgent = is_awaited || !cloud.is_listed_with_present_credentials();
            let Cloud {
                tasks, view, stock, ..
            } = cloud;
            // A standby takes one inventory for its readiness, and one for each new caller.
            if (active || !view.ever_resolved) && tasks.lookup.start(timer) {
                push(Step::Resolve {
                    urgent: !view.resolved,
                    kubernetes_version: self.kubernetes_version.clone(),
                });
            }
            if active && view.resolved && tasks.stock.start(timer) {
                let urgent = stock.is_awaited;
                push(Step::ReadStock { urgent });
            }
            // A routine listing can wait a long time for the API budget, so an urgent one replaces it.
            if urgent && !tasks.listing_is_urgent && tasks.listing.due.is_some() {
                tasks.listing.running = false;
            }
            // A listing that has failed keeps its backoff: the time after `confirmed` may be long past.
            if !demand.needs_listing {
                tasks.relistings = 0;
            } else if !tasks.listing.running
                && tasks.listing.failures == 0
                && let Some(confirmed) = view.confirmed
            {
                (tasks.listing).request(confirmed + RELIST_AFTER * (1 << tasks.relistings.min(10)));
            }
            // A caller that has left again is not worth the retries.
            let is_wanted =
                is_awaited && (leadership.connected_callers() > 0 || view.error.is_none());
            if (active || is_wanted || view.listed.is_none()) && tasks.listing.start(timer) {
                // The listing does the probe's job, and sets its next time.
                (tasks.probe.due, tasks.listing_is_urgent) = (None, urgent);
                tasks.relistings += u32::from(demand.needs_listing);
                push(Step::List { urgent });
            }
            if !active || tasks.listing.running {
                continue;
            }
            if demand.is_resizing && tasks.probe.due.is_some() {
                tasks.probe.request(timer.now + BUSY_PROBE_EVERY);
            }
            if tasks.probe.start(timer) {
                push(Step::Probe);
            }
            if !view.resolved || urgent || view.is_another_project {
                continue;
            }
            if tasks.tidy.start(timer) {
                push(Step::Tidy);
            }
            if !tasks.tidy.running && tasks.survey.start(timer) {
                push(Step::Survey);
            }
        }
        steps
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

    /// Ends a task that began at `stamp`, and hands on a success of the present backend.
    pub fn end_task<T>(
        &mut self,
        name: &CloudName,
        task: Task,
        (stamp, result): Ended<T>,
        active: bool,
        cx: &mut Context,
    ) -> Option<T> {
        let cloud = self.clouds.get_mut(name)?;
        let blocks_orders = !cloud.view.resolved || !cloud.is_listed_after(self.activated_at);
        let (task, view) = (cloud.tasks.get(task), &mut cloud.view);
        (task.running, view.heard_at) = (false, cx.next_stamp());
        if stamp < self.configured_at {
            task.request(cx.now);
            return None;
        }
        let before = std::mem::replace(&mut view.error, result.as_ref().err().cloned());
        match &result {
            Ok(_) if before.is_some() => cx.tell(Subject::of_cloud(name), EventKind::CloudUp),
            Ok(_) => {}
            Err(error) => {
                task.failures += 1;
                let longest = if active && blocks_orders {
                    MAX_RETRY_PAUSE
                } else {
                    ROUTINE_RETRY_PAUSE
                };
                task.request(cx.now + cx.backoff(task.failures, longest));
                if before.is_none_or(|before| before.class != error.class) {
                    cx.tell(Subject::of_cloud(name), EventKind::CloudDown(error.clone()));
                }
            }
        }
        result.ok()
    }

    /// `listing` has been taken in, and `is_empty` says that it showed no machine.
    pub fn note_listing(
        &mut self,
        name: &CloudName,
        listing: &Listing,
        is_empty: bool,
        stamp: Stamp,
        cx: &mut Context,
    ) {
        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };
        let before = cloud.view.listed.take();
        // A pool that has stopped changing may have left or entered a state that blocks orders.
        if before.as_ref().is_some_and(|it| it.is_busy) && !listing.busy {
            cloud.tasks.lookup.request(cx.now);
        }
        cloud.view.began_empty |= is_empty && before.is_none();
        let unreadable_rows =
            BTreeSet::from_iter(listing.unreadable.iter().map(|it| it.to_string()));
        let known_rows = before.map(|it| it.unreadable_rows).unwrap_or_default();
        for row in unreadable_rows.difference(&known_rows) {
            cx.tell(Subject::of_cloud(name), EventKind::Notice(row.clone()));
        }
        cloud.view.listed = Some(Listed {
            stamp,
            credentials: cloud.info.credentials,
            is_empty,
            is_busy: listing.busy,
            unreadable_rows,
        });
        cloud.tasks.listing.succeed(cx.now + LIST_EVERY);
        cloud.tasks.tidy.request(cx.now);
        cloud.confirm(cx.now);
    }

    pub fn note_probe(&mut self, name: &str, has_changed: Option<bool>, now: Instant) {
        match self.clouds.get_mut(name).zip(has_changed) {
            Some((cloud, true)) => cloud.tasks.listing.request(now),
            Some((cloud, false)) => cloud.confirm(now),
            None => {}
        }
    }

    /// Returns whether the present backend had made a look-up before.
    pub fn note_lookup(&mut self, name: &str, has_problems: bool, now: Instant) -> bool {
        let Some(Cloud { tasks, view, .. }) = self.clouds.get_mut(name) else {
            return false;
        };
        if has_problems {
            let (first, longest) = LOOK_UP_AGAIN;
            let pause = longest.min(first * (1 << tasks.lookups_with_problems.min(10)));
            tasks.lookup.succeed(now + pause);
            tasks.lookups_with_problems += 1;
        } else {
            tasks.lookup.succeed(now + LOOK_UP_EVERY);
            tasks.lookups_with_problems = 0;
        }
        view.ever_resolved = true;
        std::mem::replace(&mut view.resolved, true)
    }

    pub fn end_tidying(&mut self, name: &CloudName, result: Result<()>, cx: &mut Context) {
        let Some(Cloud { tasks, .. }) = self.clouds.get_mut(name) else {
            return;
        };
        tasks.tidy.running = false;
        let Err(error) = result else {
            tasks.tidy.failures = 0;
            return;
        };
        tasks.tidy.failures += 1;
        // It works from a listing, and each listing asks for it again.
        if error.class.is_transient() {
            (tasks.listing).request(cx.now + TIDY_AGAIN * (1 << tasks.tidy.failures.min(10)));
        }
        let step = "housekeeping";
        cx.tell(Subject::of_cloud(name), EventKind::Retrying { step, error });
    }

    pub fn end_survey(
        &mut self,
        name: &CloudName,
        result: Result<Vec<SideResource>>,
        cx: &mut Context,
    ) {
        let Some(Cloud { tasks, view, .. }) = self.clouds.get_mut(name) else {
            return;
        };
        tasks.survey.running = false;
        match result {
            Ok(resources) => {
                view.side_resources = resources;
                tasks.survey.request(cx.now + SURVEY_EVERY);
            }
            Err(error) => {
                tasks.survey.request(cx.now + LIST_EVERY);
                let step = "the search for leftovers";
                cx.tell(Subject::of_cloud(name), EventKind::Retrying { step, error });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_is_requested_while_it_runs_runs_once_more() {
        let (now, mut task) = (Instant::now(), PeriodicTask::default());
        let mut timer = Timer { now, wake: None };
        task.request(now + LIST_EVERY);
        assert!(!task.start(&mut timer));
        assert_eq!(timer.wake, Some(now + LIST_EVERY));
        for _ in 0..2 {
            task.request(now);
            assert!(task.start(&mut timer) && !task.start(&mut timer));
            task.running = false;
        }
        assert!(!task.start(&mut timer));
    }
}
