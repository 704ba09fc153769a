//! Takes in what became of the calls about single machines and pools.

use std::time::Duration;

use tokio::time::Instant;

use super::absence::Absence;
use super::entry::{Cause, State};
use super::fence::LONGEST_HOLD;
use super::{Answer, Fleet, Happening, Key, MAX_RETRY_PAUSE, Outcome, backoff};
use crate::backend::Result;
use crate::model::{Class, CloudError, Machine, Text};

/// How long after its reply was given up on a create may still reach the cloud.
pub const DOUBT_SETTLES: Duration = Duration::from_secs(90);
/// How soon a machine that someone else is deleting is read again.
const LEAVING_POLL: Duration = Duration::from_secs(8);
/// The longest pause between two tries of a delete or a read.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long the rest of an order waits for its canary to be attached to a network.
const ATTACH_PATIENCE: Duration = Duration::from_secs(90);
const DISOWNED: &str = "it has lost this cluster's marks, or its group no longer adopts it; \
                        restore that, or delete it by hand";

impl Fleet {
    pub fn record(&mut self, outcome: Outcome, now: Instant) {
        let Outcome {
            cloud,
            stamp,
            answer,
        } = outcome;
        let cloud = self.renamed_clouds.get(&cloud).cloned().unwrap_or(cloud);
        match answer {
            Answer::Resolved(result) => self.record_offers(&cloud, stamp, result, now),
            Answer::Listed(result) => self.record_listing(&cloud, stamp, result, now),
            Answer::Probed(result) => self.record_probe(&cloud, stamp, result, now),
            Answer::Tidied(result) => self.record_tidying(&cloud, result, now),
            Answer::Surveyed(result) => self.record_survey(&cloud, result, now),
            Answer::Created(key, result) => self.record_create(&cloud, key, result, now),
            Answer::Attached(key, Ok(())) => self.record_attachment(key, now),
            Answer::Attached(key, Err(error)) => self.record_finish(key, Err(error), now),
            Answer::Disowned(key) => self.record_disowned(key, stamp, now),
            Answer::Finished(key, result) => self.record_finish(key, result, now),
            Answer::Deleted(key, result) => self.record_delete(key, result, now),
            Answer::Confirmed(key, result) => self.record_read(key, stamp, result, now),
            Answer::Resized {
                keys,
                group,
                result,
            } => self.record_resize(&cloud, &group, &keys, result, now),
        }
    }

    /// Ends a write, and returns the state that the entry is in.
    fn end_write(&mut self, key: Key) -> Option<State> {
        self.store.update(key, |entry| {
            (entry.calls.write, entry.calls.cleared) = (false, false);
            entry.state.clone()
        })
    }

    fn record_create(&mut self, cloud: &Text, key: Key, result: Result<Machine>, now: Instant) {
        let state = self.end_write(key);
        match result {
            Ok(machine) if self.clouds.contains_key(cloud) => {
                let stamp = self.next_stamp();
                // A listing may have brought the machine first, and that is the newer word.
                if self
                    .store
                    .get(key)
                    .is_none_or(|e| e.machine.as_ref().is_none_or(|m| m.id != machine.id))
                {
                    self.observe(cloud, machine, stamp, now);
                }
                // The cloud gave back a machine that does not fulfil this order.
                if self
                    .store
                    .get(key)
                    .is_some_and(|entry| entry.state == State::Ordered)
                {
                    let error =
                        CloudError::new(Class::Failed, "its name is taken by another machine");
                    self.fail(key, &error, true, now);
                }
            }
            Err(error) if matches!(state, Some(State::Ordered | State::Withdrawn)) => {
                self.order_not_filled(key, error, now);
            }
            _ => {}
        }
    }

    fn order_not_filled(&mut self, key: Key, error: CloudError, now: Instant) {
        if error.class == Class::Unknown {
            self.store.update(key, |entry| entry.doubt = Some(now));
        }
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let member = entry.member.clone();
        if entry.state == State::Withdrawn {
            self.abandon(key, now);
        } else if error.class.is_transient() || entry.node_in(self.duty.current_loop).is_some() {
            self.retry(key, "the order", error, now);
        } else {
            self.fail(key, &error, true, now);
            member
                .into_iter()
                .for_each(|member| self.close(&member, &error, now));
        }
    }

    /// The scout has been accepted, so the rest may follow once a late refusal has had its time.
    pub(super) fn open_gate(&mut self, key: Key, now: Instant) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let cloud = self.clouds.get(&entry.cloud);
        let late_refusal = cloud.map_or(Duration::ZERO, |it| it.info.dialect.late_refusal);
        let member = entry.member.as_ref().and_then(|id| self.members.get(id));
        let attaches =
            entry.state == State::Creating && member.is_some_and(|it| it.attaches_later());
        let wait = if attaches {
            ATTACH_PATIENCE
        } else {
            late_refusal
        };
        self.open_gate_at(key, now + wait);
    }

    fn open_gate_at(&mut self, canary: Key, time: Instant) {
        let id = self
            .store
            .get(canary)
            .and_then(|entry| entry.member.as_ref());
        if let Some(member) = id.and_then(|id| self.members.get_mut(id))
            && let Some(gate) = member.gate.as_mut().filter(|gate| gate.scout == canary)
        {
            gate.opens = Some(time);
        }
    }

    fn record_attachment(&mut self, key: Key, now: Instant) {
        self.store.update(key, |entry| entry.calls.finish = false);
        self.open_gate_at(key, now);
    }

    fn record_finish(&mut self, key: Key, result: Result<Machine>, now: Instant) {
        let is_creating = self.store.update(key, |entry| {
            entry.calls.finish = false;
            entry.state == State::Creating
        });
        if is_creating != Some(true) {
            return;
        }
        match result {
            Ok(machine) => {
                let stamp = self.next_stamp();
                self.refresh_entry(key, machine, stamp, now);
                // Should it still look unfinished, it is not asked after in a tight loop.
                self.postpone(key, now);
            }
            Err(error) if error.class == Class::Gone => self.vanish(key, &error.message, now),
            Err(error) if error.class.is_transient() || error.class == Class::Denied => {
                self.retry(key, "following its creation", error, now);
            }
            Err(error) => self.condemn(key, error, now),
        }
    }

    /// A creation has failed after the cloud accepted it.
    fn condemn(&mut self, key: Key, error: CloudError, now: Instant) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let current_loop = self.duty.current_loop;
        if entry.node_in(current_loop).is_some() || entry.is_contested_in(current_loop) {
            let text = format!("kept because it has a Node, though its creation failed: {error}");
            self.store
                .update(key, |entry| entry.enter(State::Running, now));
            return self.tell_of(key, Happening::Notice(text));
        }
        let would_know_node =
            entry.ordered >= Some(self.duty.led_since) || self.has_seen_whole_loop(entry);
        if !(self.is_active(now) && self.leadership.is_led_by_autoscaler() && would_know_node) {
            self.store
                .update(key, |entry| entry.due = now + MAX_RETRY_PAUSE);
            return;
        }
        // A failure from before this process says nothing of the stock now.
        let refused = entry.member.clone().filter(|_| entry.ordered.is_some());
        self.fail(key, &error, true, now);
        refused
            .into_iter()
            .for_each(|member| self.close(&member, &error, now));
    }

    fn record_delete(&mut self, key: Key, result: Result<()>, now: Instant) {
        let Some(State::Deleting(cause @ (Cause::Asked | Cause::Broken))) = self.end_write(key)
        else {
            return;
        };
        // A wrong token is often mended within minutes, and the Node has been drained for this.
        let entry = self.store.get(key);
        let is_recent = entry.is_some_and(|entry| now < entry.since + LONGEST_HOLD);
        match result {
            Err(error)
                if error.class.is_transient() || error.class == Class::Denied && is_recent =>
            {
                self.retry(key, "the delete", error, now);
                self.spare_if_joined(key, now);
            }
            Err(error) if error.class != Class::Gone => self.undelete(key, error, now),
            _ => {
                let Some(entry) = self.store.get(key) else {
                    return;
                };
                let id = entry
                    .machine
                    .as_ref()
                    .map(|machine| machine.id.clone())
                    .unwrap_or_default();
                let (cloud, node) = (
                    entry.cloud.clone(),
                    entry.node.as_ref().map(|node| node.name.clone()),
                );
                self.reward_retry(key, now);
                self.bury(key, now);
                self.tell_of(key, Happening::Deleted { id, node });
                if cause == Cause::Asked {
                    self.reopen_limits(&cloud);
                }
            }
        }
    }

    /// Returns a machine to its group after a delete that will not happen.
    pub(super) fn undelete(&mut self, key: Key, error: CloudError, now: Instant) {
        let stamp = self.next_stamp();
        self.store.update(key, |entry| {
            let Some(machine) = &mut entry.machine else {
                return;
            };
            let runs = State::of(machine.phase) == State::Running;
            if !error.class.is_transient() {
                machine.undeletable = Some(error.message.as_str().into());
            }
            // A try with an unknown outcome may have deleted it after all.
            entry.suspect |= error.class == Class::Unknown;
            entry.stamp = stamp;
            entry.enter(if runs { State::Running } else { State::Stopped }, now);
        });
        self.tell_of(key, Happening::DeleteFailed(error));
        self.may_exceed_maximum = true;
    }

    fn reward_retry(&mut self, key: Key, now: Instant) {
        let entry = self.store.get(key).filter(|entry| entry.failures > 0);
        if let Some(cloud) = entry.and_then(|entry| self.clouds.get_mut(&entry.cloud)) {
            cloud.retries.reward(now);
        }
    }

    fn record_disowned(&mut self, key: Key, stamp: u64, now: Instant) {
        let is_news = self.store.update(key, |entry| {
            entry.calls.read = false;
            if entry.stamp < stamp && !entry.awaits_delete() && !entry.state.is_live() {
                entry.enter(State::Running, now);
            }
            entry.stamp < stamp
        });
        if is_news == Some(true) {
            self.note_absence(key, Absence::Disowned(DISOWNED.into()), now);
        }
    }

    fn record_read(&mut self, key: Key, stamp: u64, result: Result<Option<Machine>>, now: Instant) {
        self.store.update(key, |entry| entry.calls.read = false);
        let Some(entry) = self.store.get(key).filter(|entry| entry.stamp < stamp) else {
            return;
        };
        let cloud = entry.cloud.clone();
        if result.is_ok() && entry.state != State::Deleting(Cause::Outside) {
            self.reward_retry(key, now);
        }
        let Some(entry) = self.store.get(key) else {
            return;
        };
        match (result, &entry.state) {
            (Err(error), _) => self.retry(key, "reading it", error, now),
            (Ok(Some(machine)), State::Ordered | State::Withdrawn) => {
                self.observe(&cloud, machine, stamp, now);
                self.postpone(key, now);
            }
            (Ok(Some(machine)), _) => {
                self.refresh_entry(key, machine, stamp, now);
                self.store.update(key, |entry| {
                    if entry.state == State::Deleting(Cause::Outside) {
                        entry.failures += 1;
                        entry.due = now + LEAVING_POLL * entry.failures;
                    }
                });
            }
            (Ok(None), State::Ordered) if entry.node_in(self.duty.current_loop).is_some() => {
                self.postpone(key, now);
            }
            (Ok(None), State::Ordered) => self.fail(key, &overdue(), true, now),
            (Ok(None), State::Withdrawn) => {
                if entry.doubt.is_none_or(|doubt| doubt + DOUBT_SETTLES <= now) {
                    self.store.remove(key);
                }
            }
            // Our own delete is in flight, and its outcome ends the entry.
            (Ok(None), State::Deleting(Cause::Asked | Cause::Broken) | State::Gone) => {
                self.store.update(key, |entry| {
                    (entry.suspect, entry.missed, entry.absence) = (false, false, None);
                });
            }
            // So does the call that follows its creation, which may also learn the cause.
            (Ok(None), State::Creating) if entry.calls.finish => {
                self.store.update(key, |entry| entry.suspect = false);
            }
            (Ok(None), _) => self.vanish(key, "the cloud does not have it", now),
        }
    }

    fn record_resize(
        &mut self,
        cloud: &Text,
        group: &Text,
        keys: &[Key],
        result: Result<Vec<Machine>>,
        now: Instant,
    ) {
        let stamp = self.next_stamp();
        let machines = result.as_ref().map_or(&[][..], Vec::as_slice);
        if let Some(state) = self.clouds.get_mut(cloud) {
            // A failed change is not rolled back, and may leave the pool unable to take another.
            if result
                .as_ref()
                .is_err_and(|error| !error.class.is_transient())
            {
                state.listing.request(now);
                state.lookup.request(now);
            }
            for machine in machines {
                self.observe(cloud, machine.clone(), stamp, now);
            }
        }
        let undone = || {
            CloudError::new(
                Class::Failed,
                "the cloud ended the change without making it",
            )
        };
        for &key in keys {
            let machine = self.store.get(key).and_then(|entry| entry.machine.as_ref());
            let remains = machine.map(|ours| machines.iter().any(|listed| listed.id == ours.id));
            let error = result.as_ref().err().cloned();
            match self.store.get(key).map(|entry| &entry.state) {
                // An order that was filled in this change and then deleted waits for its own change.
                Some(State::Deleting(_))
                    if self.store.get(key).is_some_and(|entry| entry.calls.write) =>
                {
                    let failure = error.or(remains.unwrap_or(false).then(undone));
                    self.record_delete(key, failure.map_or(Ok(()), Err), now);
                }
                Some(State::Ordered | State::Withdrawn) => {
                    self.end_write(key);
                    let mut error = error.unwrap_or_else(undone);
                    // A change is a call and many polls, so even a throttled one may be under way.
                    if error.class.is_transient() {
                        error.class = Class::Unknown;
                    }
                    self.order_not_filled(key, error, now);
                }
                _ => drop(self.end_write(key)),
            }
        }
        if let Some(group) = self.groups.get_mut(group) {
            group.resizing = false;
        }
    }

    pub(super) fn vanish(&mut self, key: Key, cause: &str, now: Instant) {
        // An order that silently disappears looks like success, and the same member is asked again.
        let entry = self
            .store
            .get(key)
            .filter(|entry| entry.state == State::Creating);
        let order = entry.filter(|entry| entry.ordered.is_some() && entry.node.is_none());
        if let Some(member) = order.and_then(|entry| entry.member.clone()) {
            let error =
                CloudError::new(Class::Failed, format!("it vanished before it ran: {cause}"));
            self.fail(key, &error, true, now);
            self.close(&member, &error, now);
        }
        self.bury(key, now);
        self.tell_of(key, Happening::Vanished);
    }

    fn bury(&mut self, key: Key, now: Instant) {
        let stamp = self.next_stamp();
        self.store.update(key, |entry| {
            entry.enter(State::Gone, now);
            (entry.stamp, entry.absence) = (stamp, None);
            (entry.suspect, entry.missed) = (false, false);
        });
    }

    fn retry(&mut self, key: Key, step: &'static str, error: CloudError, now: Instant) {
        // The first failure tells the story; the rest would bury it.
        if self.store.get(key).is_some_and(|entry| entry.failures == 0) {
            self.tell_of(key, Happening::Retrying { step, error });
        }
        self.postpone(key, now);
    }

    fn postpone(&mut self, key: Key, now: Instant) {
        self.store.update(key, |entry| {
            if entry.is_unsettled() {
                entry.failures += 1;
                let longest = match entry.state {
                    State::Ordered | State::Creating => MAX_RETRY_PAUSE,
                    _ => LONGEST_PAUSE,
                };
                entry.due = now + backoff(entry.failures, longest, &mut self.random);
            }
        });
    }
}

pub fn overdue() -> CloudError {
    CloudError::new(
        Class::Unknown,
        "the cloud did not take the order within the provision time",
    )
}
