//! Takes in the outcome of each call to a cloud.

use std::time::Duration;

use crate::backend::{Result, unknown};
use crate::fleet::context::{MAX_RETRY_PAUSE, Stamp};
use crate::fleet::machines::{Absence, CallKind, LONGEST_DELETE_WAIT};
use crate::fleet::sync::{Task, TaskResult};
use crate::fleet::{Answer, Entry, EventKind, Fleet, Key, Notice, Operation, Outcome, Stage};
use crate::model::{Class, CloudError, CloudName, Machine};

/// A create may still reach the cloud for this long after davit has stopped waiting for its reply.
pub const UNKNOWN_OUTCOME_SETTLES: Duration = Duration::from_secs(90);

const DISOWNED: &str = "it has lost this cluster's ownership labels, or its group no longer adopts \
                        it; restore the labels or the adoption, or delete the machine by hand";

impl Fleet {
    pub fn record(&mut self, outcome: Outcome) {
        let cloud = &self.clouds.current_name(&outcome.cloud).clone();
        let began = outcome.stamp;

        match outcome.answer {
            Answer::Resolved(result) => self.record_offers(cloud, TaskResult { began, result }),
            Answer::StockRead(result) => self.record_stock(cloud, result),
            Answer::Listed(result) => self.record_listing(cloud, TaskResult { began, result }),
            Answer::Probed(result) => self.record_probe(cloud, TaskResult { began, result }),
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
            Answer::Confirmed(key, result) => self.record_read(key, began, result),
            Answer::Disowned(key) => self.record_disowned(key, began),
            Answer::Resized(group, keys, result) => {
                self.record_resize(cloud, &keys, result);
                self.groups.set_resizing(&group, false);
            }
        }
    }

    fn record_create(&mut self, cloud: &CloudName, key: Key, result: Result<Machine>) {
        let stage = self.machines.end_call(key, CallKind::Write);

        let machine = match result {
            Ok(machine) => machine,
            Err(error) => {
                if matches!(stage, Some(Stage::Ordered | Stage::Withdrawn)) {
                    self.record_unfilled(key, error);
                }
                return;
            }
        };
        if self.clouds.get(cloud).is_none() {
            return;
        }

        // A listing may have shown the machine first, and what it showed is newer than this reply.
        let stamp = self.cx.next_stamp();
        let known = self.machines.get(key).and_then(Entry::machine);
        if known.is_none_or(|known| known.id != machine.id) {
            self.observe(cloud, machine, stamp);
        }

        // If the order is still open, the cloud has returned a machine that does not fulfil it.
        if self.machines.stage(key) == Some(Stage::Ordered) {
            let error = CloudError::new(Class::Failed, "its name is taken by another machine");
            self.fail(&[key], &error, true);
        }
    }

    /// Handles an order whose create or resize has ended without giving it a machine.
    fn record_unfilled(&mut self, key: Key, error: CloudError) {
        if error.class == Class::Unknown {
            self.machines.note_unknown_outcome(key, self.cx.now);
        }
        let Some(entry) = self.machines.get(key) else {
            return;
        };

        let has_node = entry.node_in(self.nodes.current()).is_some();
        if entry.stage() == Stage::Withdrawn {
            self.machines.abandon(key, self.cx.now);
        } else if error.class.is_transient() || has_node {
            self.machines
                .retry(key, Operation::Create, error, &mut self.cx);
        } else {
            self.refuse(key, entry.member.clone(), &error);
        }
    }

    fn record_finish(&mut self, key: Key, result: Result<Machine>) {
        let stage = self.machines.end_call(key, CallKind::Finish);
        if stage != Some(Stage::Creating) {
            return;
        }

        match result {
            Ok(machine) => {
                let stamp = self.cx.next_stamp();
                self.apply_read(key, machine, stamp);
                // If the machine still looks unfinished, this keeps davit from asking in a tight loop.
                self.machines.back_off(key, &mut self.cx);
            }
            Err(error) if error.class == Class::Gone => self.vanish(key, &error.message),
            Err(error) if error.class.is_transient() || error.class == Class::Denied => {
                self.machines
                    .retry(key, Operation::Finish, error, &mut self.cx);
            }
            Err(error) => self.fail_creation(key, &error),
        }
    }

    /// Handles a creation that has failed after the cloud accepted it.
    fn fail_creation(&mut self, key: Key, error: &CloudError) {
        let Some(entry) = self.machines.get(key) else {
            return;
        };

        let current = self.nodes.current();
        if entry.node_in(current).is_some() || entry.is_contested_in(current) {
            let notice = Notice::KeptDespiteFailure(error.clone());
            self.cx.emit(entry.subject(), EventKind::Notice(notice));
            self.machines.mark_running(key, self.cx.now);
            return;
        }

        // Failing the machine deletes it, so that waits until davit is sure that it has no Node.
        let would_know_node = self.leadership.is_active(self.cx.now)
            && self.leadership.is_led_by_autoscaler()
            && self.nodes.would_know_node_of(entry);
        if !would_know_node {
            self.machines.postpone(key, self.cx.now + MAX_RETRY_PAUSE);
            return;
        }

        if entry.ordered.is_some() {
            self.refuse(key, entry.member.clone(), error);
        } else {
            // The failure of another process's order says nothing about the stock now, so the
            // member stays available.
            self.fail(&[key], error, true);
        }
    }

    fn record_delete(&mut self, key: Key, result: Result<()>) {
        self.machines.end_call(key, CallKind::Write);
        let Some(entry) = self.machines.get(key).filter(|entry| entry.awaits_delete()) else {
            return;
        };
        let Some(machine) = entry.machine() else {
            return;
        };

        if let Err(error) = result
            && error.class != Class::Gone
        {
            // Wrong credentials are often fixed within minutes, and the Node is already drained.
            let awaits_credentials =
                error.class == Class::Denied && self.cx.now < entry.since + LONGEST_DELETE_WAIT;

            let cx = &mut self.cx;
            if error.class.is_transient() || awaits_credentials {
                self.machines.retry(key, Operation::Delete, error, cx);
                self.machines.spare_if_joined(key, self.nodes.current(), cx);
            } else {
                self.machines.undelete(key, error, cx);
            }
            return;
        }

        self.clouds.reward_retry(entry, self.cx.now);
        if entry.stage() == Stage::Deleting {
            self.groups.lift_limits(&entry.cloud);
        }

        let deleted = EventKind::Deleted {
            id: machine.id.clone(),
            node: entry.node.sighting.as_ref().map(|node| node.name.clone()),
        };
        self.machines.mark_gone(key, deleted, &mut self.cx);
    }

    fn record_disowned(&mut self, key: Key, stamp: Stamp) {
        self.machines.end_call(key, CallKind::Read);
        let Some(entry) = self.machines.get(key).filter(|entry| entry.predates(stamp)) else {
            return;
        };

        if !entry.awaits_delete() && !entry.is_live() {
            self.machines.mark_running(key, self.cx.now);
        }

        let absence = Absence::Disowned(DISOWNED.into());
        self.machines.note_absence(key, absence, &mut self.cx);
    }

    fn record_read(&mut self, key: Key, stamp: Stamp, result: Result<Option<Machine>>) {
        self.machines.end_call(key, CallKind::Read);
        let Some(entry) = self.machines.get(key).filter(|entry| entry.predates(stamp)) else {
            return;
        };

        if result.is_ok() && entry.stage() != Stage::Vanishing {
            self.clouds.reward_retry(entry, self.cx.now);
        }

        let is_order = matches!(entry.stage(), Stage::Ordered | Stage::Withdrawn);
        match result {
            Ok(Some(machine)) if is_order => {
                let cloud = entry.cloud.clone();
                self.observe(&cloud, machine, stamp);
                self.machines.back_off(key, &mut self.cx);
            }
            Ok(Some(machine)) => {
                self.apply_read(key, machine, stamp);
                self.machines.pace_vanishing(key, self.cx.now);
            }
            Ok(None) => self.record_not_found(key),
            Err(error) => {
                self.machines
                    .retry(key, Operation::Read, error, &mut self.cx);
            }
        }
    }

    /// Handles a read that has found no machine for an entry.
    fn record_not_found(&mut self, key: Key) {
        let Some(entry) = self.machines.get(key) else {
            return;
        };

        match entry.stage() {
            Stage::Ordered if entry.node_in(self.nodes.current()).is_some() => {
                self.machines.back_off(key, &mut self.cx);
            }
            Stage::Ordered => self.fail(&[key], &overdue(), true),
            Stage::Withdrawn => {
                let may_still_succeed = entry
                    .unknown_outcome()
                    .is_some_and(|at| self.cx.now < at + UNKNOWN_OUTCOME_SETTLES);
                if !may_still_succeed {
                    self.machines.remove(key);
                }
            }
            // The outcome of davit's own delete ends the entry, or has done so already.
            Stage::Deleting | Stage::Broken | Stage::Gone => self.machines.confirm_deletion(key),
            // The call that follows the creation will end the entry, and may also learn the cause.
            Stage::Creating if entry.calls.finish => self.machines.set_needs_read(key, false),
            _ => self.vanish(key, "the cloud does not have it"),
        }
    }

    fn record_resize(&mut self, cloud: &CloudName, keys: &[Key], result: Result<Vec<Machine>>) {
        let stamp = self.cx.next_stamp();

        // A failed resize is not rolled back, and may leave the pool unable to take another.
        if let Err(error) = &result
            && !error.class.is_transient()
        {
            self.clouds.request(cloud, Task::Listing, self.cx.now);
            self.clouds.request(cloud, Task::Lookup, self.cx.now);
        }

        if let Ok(machines) = &result
            && self.clouds.get(cloud).is_some()
        {
            for machine in machines {
                self.observe(cloud, machine.clone(), stamp);
            }
        }

        for &key in keys {
            self.record_resized_entry(key, &result);
        }
    }

    /// Ends the order or the delete that one entry had in a resize.
    fn record_resized_entry(&mut self, key: Key, result: &Result<Vec<Machine>>) {
        let Some(entry) = self.machines.get(key) else {
            return;
        };

        // An order that was filled in this resize and then deleted is no longer writing. Its delete
        // waits for a resize of its own.
        if entry.awaits_delete() && entry.is_writing() {
            let id = entry.machine().map(|machine| &machine.id);
            let is_this_one = |machine: &Machine| Some(&machine.id) == id;
            let outcome = match result {
                Err(error) => Err(error.clone()),
                Ok(machines) if machines.iter().any(is_this_one) => Err(resize_had_no_effect()),
                Ok(_) => Ok(()),
            };
            self.record_delete(key, outcome);
            return;
        }

        let stage = self.machines.end_call(key, CallKind::Write);
        if !matches!(stage, Some(Stage::Ordered | Stage::Withdrawn)) {
            return;
        }

        let mut error = match result {
            Err(error) => error.clone(),
            Ok(_) => resize_had_no_effect(),
        };
        // A resize is one call and many polls, so even a throttled one may be under way.
        if error.class.is_transient() {
            error.class = Class::Unknown;
        }
        self.record_unfilled(key, error);
    }

    /// Records that a machine is gone although davit did not delete it.
    pub(super) fn vanish(&mut self, key: Key, cause: &str) {
        // An order that silently disappears looks like a success to the autoscaler, which would then
        // ask the same member again.
        if let Some(entry) = self.machines.get(key)
            && entry.stage() == Stage::Creating
            && entry.ordered.is_some()
            && entry.node.sighting.is_none()
            && entry.member.is_some()
        {
            let message = format!("the machine disappeared before it was running: {cause}");
            let error = CloudError::new(Class::Failed, message);
            self.refuse(key, entry.member.clone(), &error);
        }

        self.machines
            .mark_gone(key, EventKind::Vanished, &mut self.cx);
    }
}

/// The error of an order that has had no machine for its whole provision time.
pub fn overdue() -> CloudError {
    unknown("the cloud did not accept the order within the provision time")
}

fn resize_had_no_effect() -> CloudError {
    let message = "the cloud finished resizing the pool without making the requested change";
    CloudError::new(Class::Failed, message)
}
