//! Takes in what became of each call.

use std::time::Duration;

use crate::backend::{Result, unknown};
use crate::fleet::context::{MAX_RETRY_PAUSE, Stamp};
use crate::fleet::machines::{Absence, CallKind, LONGEST_HOLD};
use crate::fleet::sync::Task;
use crate::fleet::{Answer, Entry, EventKind, Fleet, Key, Outcome, Stage};
use crate::model::{Class, CloudError, CloudName, Machine};

/// How long after its reply was given up on a create may still reach the cloud.
pub const UNKNOWN_OUTCOME_SETTLES: Duration = Duration::from_secs(90);
const UNDONE: &str = "the cloud ended the change without making it";
const DISOWNED: &str = "it has lost this cluster's marks, or its group no longer adopts it; \
                        restore that, or delete it by hand";

impl Fleet {
    pub fn record(&mut self, outcome: Outcome) {
        let cloud = &self.clouds.present_name(&outcome.cloud).clone();
        let stamp = outcome.stamp;
        match outcome.answer {
            Answer::Resolved(result) => self.record_offers(cloud, (stamp, result)),
            Answer::StockRead(result) => self.record_stock(cloud, result),
            Answer::Listed(result) => self.record_listing(cloud, (stamp, result)),
            Answer::Probed(result) => {
                let has_changed = self.end_task(cloud, Task::Probe, (stamp, result));
                self.clouds.note_probe(cloud, has_changed, self.cx.now);
            }
            Answer::Tidied(result) => self.clouds.end_tidying(cloud, result, &mut self.cx),
            Answer::Surveyed(result) => self.clouds.end_survey(cloud, result, &mut self.cx),
            Answer::Created(key, result) => self.record_create(cloud, key, result),
            Answer::Attached(key, Ok(())) => {
                self.machines.end_call(key, CallKind::Finish);
                self.clear_canary(key, self.cx.now);
            }
            Answer::Attached(key, Err(error)) => self.record_finish(key, Err(error)),
            Answer::Finished(key, result) => self.record_finish(key, result),
            Answer::Deleted(key, result) => self.record_delete(key, result),
            Answer::Confirmed(key, result) => self.record_read(key, stamp, result),
            Answer::Disowned(key) => self.record_disowned(key, stamp),
            Answer::Resized(group, keys, result) => {
                self.record_resize(cloud, &keys, result);
                self.groups.set_resizing(&group, false);
            }
        }
    }

    fn record_create(&mut self, cloud: &CloudName, key: Key, result: Result<Machine>) {
        match (result, self.machines.end_call(key, CallKind::Write)) {
            (Ok(machine), _) if self.clouds.get(cloud).is_some() => {
                let stamp = self.cx.next_stamp();
                // A listing may have brought the machine first, and that is the newer word.
                let known = self.machines.get(key).and_then(Entry::machine);
                if known.is_none_or(|known| known.id != machine.id) {
                    self.observe(cloud, machine, stamp);
                }
                // The cloud gave back a machine that does not fulfil this order.
                if self.machines.stage(key) == Some(Stage::Ordered) {
                    let error =
                        CloudError::new(Class::Failed, "its name is taken by another machine");
                    self.fail(&[key], &error, true);
                }
            }
            (Err(error), Some(Stage::Ordered | Stage::Withdrawn)) => {
                self.record_unfilled(key, error)
            }
            _ => {}
        }
    }

    fn record_unfilled(&mut self, key: Key, error: CloudError) {
        if error.class == Class::Unknown {
            self.machines.note_unknown_outcome(key, self.cx.now);
        }
        let Some(entry) = self.machines.get(key) else {
            return;
        };
        if entry.stage() == Stage::Withdrawn {
            self.machines.abandon(key, self.cx.now);
        } else if error.class.is_transient() || entry.node_in(self.nodes.current()).is_some() {
            (self.machines).retry(key, "the order", error, &mut self.cx);
        } else {
            self.refuse(key, entry.member.clone(), &error);
        }
    }

    fn record_finish(&mut self, key: Key, result: Result<Machine>) {
        if self.machines.end_call(key, CallKind::Finish) != Some(Stage::Creating) {
            return;
        }
        match result {
            Ok(machine) => {
                let stamp = self.cx.next_stamp();
                self.apply_read(key, machine, stamp);
                // Should it still look unfinished, it is not asked after in a tight loop.
                self.machines.back_off(key, &mut self.cx);
            }
            Err(error) if error.class == Class::Gone => self.vanish(key, &error.message),
            Err(error) if error.class.is_transient() || error.class == Class::Denied => {
                (self.machines).retry(key, "following its creation", error, &mut self.cx);
            }
            Err(error) => self.fail_creation(key, &error),
        }
    }

    /// A creation has failed after the cloud accepted it.
    fn fail_creation(&mut self, key: Key, error: &CloudError) {
        let (Some(entry), current) = (self.machines.get(key), self.nodes.current()) else {
            return;
        };
        let is_watched =
            self.leadership.is_active(self.cx.now) && self.leadership.is_led_by_autoscaler();
        if entry.node_in(current).is_some() || entry.is_contested_in(current) {
            let text = format!("kept because it has a Node, though its creation failed: {error}");
            self.cx.tell(entry.subject(), EventKind::Notice(text));
            self.machines.mark_running(key, self.cx.now);
        } else if !(is_watched && self.nodes.would_know_node_of(entry)) {
            self.machines.postpone(key, self.cx.now + MAX_RETRY_PAUSE);
        } else if entry.ordered.is_some() {
            self.refuse(key, entry.member.clone(), error);
        } else {
            // A failure from before this process says nothing of the stock now.
            self.fail(&[key], error, true);
        }
    }

    fn record_delete(&mut self, key: Key, result: Result<()>) {
        self.machines.end_call(key, CallKind::Write);
        let entry = self.machines.get(key).filter(|it| it.awaits_delete());
        let Some((entry, machine)) = entry.and_then(|it| Some((it, it.machine()?))) else {
            return;
        };
        // A wrong token is often mended within minutes, and the Node has been drained for this.
        let is_recent = self.cx.now < entry.since + LONGEST_HOLD;
        let cx = &mut self.cx;
        match result {
            Err(error)
                if error.class.is_transient() || error.class == Class::Denied && is_recent =>
            {
                self.machines.retry(key, "the delete", error, cx);
                (self.machines).spare_if_joined(key, self.nodes.current(), cx);
            }
            Err(error) if error.class != Class::Gone => self.machines.undelete(key, error, cx),
            _ => {
                self.clouds.reward_retry(entry, cx.now);
                if entry.stage() == Stage::Deleting {
                    self.groups.lift_limits(&entry.cloud);
                }
                let node = entry.node.sighting.as_ref().map(|it| it.name.clone());
                let id = machine.id.clone();
                (self.machines).mark_gone(key, EventKind::Deleted { id, node }, cx);
            }
        }
    }

    fn record_disowned(&mut self, key: Key, stamp: Stamp) {
        self.machines.end_call(key, CallKind::Read);
        if let Some(entry) = self.machines.get(key).filter(|it| it.predates(stamp)) {
            if !entry.awaits_delete() && !entry.is_live() {
                self.machines.mark_running(key, self.cx.now);
            }
            let absence = Absence::Disowned(DISOWNED.into());
            (self.machines).note_absence(key, absence, &mut self.cx);
        }
    }

    fn record_read(&mut self, key: Key, stamp: Stamp, result: Result<Option<Machine>>) {
        self.machines.end_call(key, CallKind::Read);
        let Some(entry) = self.machines.get(key).filter(|it| it.predates(stamp)) else {
            return;
        };
        if result.is_ok() && entry.stage() != Stage::Vanishing {
            self.clouds.reward_retry(entry, self.cx.now);
        }
        match (result, entry.stage()) {
            (Err(error), _) => (self.machines).retry(key, "reading it", error, &mut self.cx),
            (Ok(Some(machine)), Stage::Ordered | Stage::Withdrawn) => {
                self.observe(&entry.cloud.clone(), machine, stamp);
                self.machines.back_off(key, &mut self.cx);
            }
            (Ok(Some(machine)), _) => {
                self.apply_read(key, machine, stamp);
                self.machines.pace_vanishing(key, self.cx.now);
            }
            (Ok(None), Stage::Ordered) if entry.node_in(self.nodes.current()).is_some() => {
                self.machines.back_off(key, &mut self.cx);
            }
            (Ok(None), Stage::Ordered) => self.fail(&[key], &overdue(), true),
            (Ok(None), Stage::Withdrawn) => {
                if (entry.unknown_outcome())
                    .is_none_or(|at| at + UNKNOWN_OUTCOME_SETTLES <= self.cx.now)
                {
                    self.machines.remove(key);
                }
            }
            // Our own delete is in flight, and its outcome ends the entry.
            (Ok(None), Stage::Deleting | Stage::Broken | Stage::Gone) => {
                self.machines.confirm_deletion(key)
            }
            // So does the call that follows its creation, which may also learn the cause.
            (Ok(None), Stage::Creating) if entry.calls.finish => {
                self.machines.set_needs_read(key, false)
            }
            (Ok(None), _) => self.vanish(key, "the cloud does not have it"),
        }
    }

    fn record_resize(&mut self, cloud: &CloudName, keys: &[Key], result: Result<Vec<Machine>>) {
        let stamp = self.cx.next_stamp();
        // A failed change is not rolled back, and may leave the pool unable to take another.
        if result.as_ref().is_err_and(|it| !it.class.is_transient()) {
            self.clouds.request(cloud, Task::Listing, self.cx.now);
            self.clouds.request(cloud, Task::Lookup, self.cx.now);
        }
        let machines = result.as_deref().unwrap_or_default();
        if self.clouds.get(cloud).is_some() {
            for machine in machines {
                self.observe(cloud, machine.clone(), stamp);
            }
        }
        let undone = || CloudError::new(Class::Failed, UNDONE);
        for &key in keys {
            let Some(entry) = self.machines.get(key) else {
                continue;
            };
            let error = result.as_ref().err().cloned();
            // An order that was filled in this change and then deleted waits for its own change.
            if entry.awaits_delete() && entry.is_writing() {
                let remains = (entry.machine())
                    .is_some_and(|ours| machines.iter().any(|it| it.id == ours.id));
                let failure = error.or(remains.then(undone));
                self.record_delete(key, failure.map_or(Ok(()), Err));
            } else if let Some(Stage::Ordered | Stage::Withdrawn) =
                self.machines.end_call(key, CallKind::Write)
            {
                let mut error = error.unwrap_or_else(undone);
                // A change is a call and many polls, so even a throttled one may be under way.
                if error.class.is_transient() {
                    error.class = Class::Unknown;
                }
                self.record_unfilled(key, error);
            }
        }
    }

    pub(super) fn vanish(&mut self, key: Key, cause: &str) {
        // An order that silently disappears looks like success, and the same member is asked again.
        if let Some(entry) = self.machines.get(key)
            && entry.stage() == Stage::Creating
            && entry.ordered.is_some()
            && entry.node.sighting.is_none()
            && entry.member.is_some()
        {
            let error =
                CloudError::new(Class::Failed, format!("it vanished before it ran: {cause}"));
            self.refuse(key, entry.member.clone(), &error);
        }
        (self.machines).mark_gone(key, EventKind::Vanished, &mut self.cx);
    }
}

pub fn overdue() -> CloudError {
    unknown("the cloud did not take the order within the provision time")
}
