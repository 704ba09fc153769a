//! What a caller's coming, leading and going means for the fleet.

use std::time::Duration;

use tokio::time::Instant;

use super::leadership::Arrival;
use super::{Caller, Fleet, Happening, Refusal, Subject};

/// Callers that arrive within this share one listing, so that a script cannot spend the API budget.
const SHARE_LISTING: Duration = Duration::from_secs(2);
/// An autoscaler's first Refresh follows its first call within this, and needs no second listing.
const START_UP: Duration = Duration::from_secs(60);
/// After a longer stall, the autoscaler may have lost its lease to one that calls another replica.
const LONG_STALL: Duration = Duration::from_secs(8);

impl Fleet {
    pub fn is_active(&self, now: Instant) -> bool {
        self.leadership.is_active(now)
    }

    pub fn is_leader(&self, caller: Caller) -> bool {
        self.leadership.leader() == Some(caller)
    }

    /// Notes a call of any kind, and returns whether it is the caller's first.
    pub fn hear(&mut self, caller: Caller, now: Instant) -> bool {
        let is_new = self.leadership.arrival_of(caller).is_none();
        if is_new {
            let fresh_after = self.request_fresh_view(now);
            let at = now;
            self.leadership.arrive(caller, Arrival { at, fresh_after });
        }
        self.leadership.hear(caller, now);
        is_new
    }

    pub fn hang_up(&mut self, caller: Caller, now: Instant) {
        self.leadership.hang_up(caller, now);
    }

    /// This process did not run from `began` until now.
    pub fn note_stall(&mut self, began: Instant, now: Instant) {
        self.leadership.note_stall(now);
        let length = now - began;
        self.tell(Subject::default(), Happening::Stalled { length });
        self.distrust_deletes(began, length > LONG_STALL);
        if length > LONG_STALL && self.is_active(now) {
            self.duty.activated_at = self.request_fresh_view(now);
            self.duty.start_over(now);
        }
    }

    /// Whether requests that were sent before the last stall may still be unread.
    pub fn has_backlog(&self, now: Instant) -> bool {
        self.leadership.backlog_until(now).is_some()
    }

    /// The process has stopped again before it could read the backlog of a stall.
    pub fn prolong_backlog(&mut self, now: Instant) {
        self.leadership.note_stall(now);
    }

    /// Admits a request that changes a size. It takes the lead if nobody has it.
    pub(super) fn admit_change(&mut self, caller: Caller, now: Instant) -> Result<(), Refusal> {
        if self.leadership.backlog_until(now).is_some() {
            return Err(Refusal::NotReady(
                "davit has just been stalled, so this request may be stale; repeat it".to_owned(),
            ));
        }
        if !self.leadership.has_connected_leader() {
            self.take_lead(caller, now);
        }
        self.leadership.note_scaling(caller);
        Ok(())
    }

    pub(super) fn take_lead(&mut self, caller: Caller, now: Instant) {
        if self.is_leader(caller) {
            return;
        }
        if !self.leadership.has_just_heard_leader(now) {
            let arrival = self.leadership.arrival_of(caller);
            let fresh_after = match arrival.filter(|it| now < it.at + START_UP) {
                Some(arrival) => arrival.fresh_after,
                None => self.request_fresh_view(now),
            };
            self.duty.activate(fresh_after, now);
        }
        self.leadership.lead(caller);
        // The Nodes that another caller has or has not shown say nothing of what this one sees.
        self.duty.start_over(now);
        if !std::mem::replace(&mut self.duty.active, true) {
            self.tell(Subject::default(), Happening::Active);
        }
    }

    /// Has every cloud listed if another replica may have changed it. Returns the stamp after which
    /// a listing is fresh.
    fn request_fresh_view(&mut self, now: Instant) -> u64 {
        let last = self.duty.last_request;
        if self.leadership.has_just_heard_leader(now) {
            return self.duty.activated_at;
        }
        if now < last.at + SHARE_LISTING {
            return last.fresh_after;
        }
        let fresh_after = self.next_stamp();
        self.duty.last_request = Arrival {
            at: now,
            fresh_after,
        };
        for cloud in self.clouds.values_mut() {
            cloud.activate(now);
        }
        fresh_after
    }
}
