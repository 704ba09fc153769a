//! Records the answers to a cloud's periodic calls, and schedules the next ones.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::tasks::BUSY_PROBE_EVERY;
use super::{Cloud, Clouds, LastListing, Task};
use crate::backend::{Listing, Result, SideResource};
use crate::fleet::context::{MAX_RETRY_PAUSE, Stamp};
use crate::fleet::{Context, EventKind, Notice, Operation, Subject};
use crate::model::CloudName;

const LIST_EVERY: Duration = Duration::from_secs(15 * 60);
/// Together with the listing that follows a probe, this shows a change made by hand within 90 s.
const PROBE_EVERY: Duration = Duration::from_secs(75);
const LOOK_UP_EVERY: Duration = Duration::from_secs(30 * 60);
/// While a member cannot scale up, look-ups come sooner. The pause starts at this and doubles.
const FIRST_LOOKUP_RETRY: Duration = Duration::from_secs(30);
const LONGEST_LOOKUP_RETRY: Duration = Duration::from_secs(10 * 60);
/// The pause after housekeeping has failed. It doubles with each failure in a row.
const TIDY_RETRY: Duration = Duration::from_secs(10);
const SURVEY_EVERY: Duration = Duration::from_secs(3600);
/// The longest pause between attempts at a call that no order is waiting for.
const ROUTINE_RETRY_PAUSE: Duration = Duration::from_secs(60);

/// What came of a periodic call.
pub struct TaskResult<T> {
    pub began: Stamp,
    pub result: Result<T>,
}

impl Cloud {
    /// Records that the inventory is up to date, and schedules the next probe.
    fn confirm(&mut self, now: Instant) {
        let pause = if self.is_busy() {
            BUSY_PROBE_EVERY
        } else {
            PROBE_EVERY
        };

        self.view.confirmed = Some(now);
        self.tasks.probe.next_run = None;
        self.tasks.probe.succeed(now + pause);
    }
}

impl Clouds {
    /// Ends a task. Returns its answer if it succeeded and came from the present backend.
    pub fn end_task<T>(
        &mut self,
        name: &CloudName,
        task: Task,
        call: TaskResult<T>,
        is_active: bool,
        cx: &mut Context,
    ) -> Option<T> {
        let cloud = self.clouds.get_mut(name)?;
        let blocks_orders = !cloud.view.resolved || !cloud.is_listed_after(self.activated_at);

        let task = cloud.tasks.get(task);
        task.running = false;
        cloud.view.answered_at = cx.next_stamp();

        // A reload has replaced the backend that answered, so the new one is asked again.
        if call.began < self.configured_at {
            task.request(cx.now);
            return None;
        }

        let previous_error = cloud.view.error.take();
        let error = match call.result {
            Ok(answer) => {
                if previous_error.is_some() {
                    cx.emit(Subject::of_cloud(name), EventKind::CloudUp);
                }
                return Some(answer);
            }
            Err(error) => error,
        };

        let longest = if is_active && blocks_orders {
            MAX_RETRY_PAUSE
        } else {
            ROUTINE_RETRY_PAUSE
        };
        task.failures += 1;
        task.request(cx.now + cx.backoff(task.failures, longest));

        if previous_error.is_none_or(|previous| previous.class != error.class) {
            cx.emit(Subject::of_cloud(name), EventKind::CloudDown(error.clone()));
        }
        cloud.view.error = Some(error);
        None
    }

    /// Records a listing whose machines have already been taken out of it. `is_empty` says that it
    /// had none.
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

        // A pool whose resize has ended may have left or entered a state that blocks orders.
        if cloud.is_busy() && !listing.busy {
            cloud.tasks.lookup.request(cx.now);
        }

        let previous = cloud.view.last_listing.take();
        if previous.is_none() && is_empty {
            cloud.view.began_empty = true;
        }

        let unreadable_rows: BTreeSet<String> =
            listing.unreadable.iter().map(ToString::to_string).collect();
        let reported_rows = previous
            .map(|previous| previous.unreadable_rows)
            .unwrap_or_default();
        for row in unreadable_rows.difference(&reported_rows) {
            let notice = Notice::UnreadableMachine(row.clone());
            cx.emit(Subject::of_cloud(name), EventKind::Notice(notice));
        }

        cloud.view.last_listing = Some(LastListing {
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

    pub fn note_probe(&mut self, name: &str, has_changed: bool, now: Instant) {
        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };

        if has_changed {
            cloud.tasks.listing.request(now);
        } else {
            cloud.confirm(now);
        }
    }

    /// Records a look-up, and returns whether the present backend had made one before.
    pub fn note_lookup(&mut self, name: &str, has_problems: bool, now: Instant) -> bool {
        let Some(Cloud { tasks, view, .. }) = self.clouds.get_mut(name) else {
            return false;
        };

        if has_problems {
            let pause = FIRST_LOOKUP_RETRY * (1 << tasks.lookups_with_problems.min(10));
            tasks.lookup.succeed(now + pause.min(LONGEST_LOOKUP_RETRY));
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

        // Housekeeping works from a listing and follows each one, so another listing retries it.
        if error.class.is_transient() {
            let pause = TIDY_RETRY * (1 << tasks.tidy.failures.min(10));
            tasks.listing.request(cx.now + pause);
        }

        let operation = Operation::Tidy;
        cx.emit(
            Subject::of_cloud(name),
            EventKind::Retrying { operation, error },
        );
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
                let operation = Operation::Survey;
                cx.emit(
                    Subject::of_cloud(name),
                    EventKind::Retrying { operation, error },
                );
            }
        }
    }
}
