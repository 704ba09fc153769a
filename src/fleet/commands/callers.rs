//! Handles a caller's arrival, its taking of the lead and its leaving, and stalls of this process.

use std::time::Duration;

use tokio::time::Instant;

use crate::fleet::context::Stamp;
use crate::fleet::leadership::Arrival;
use crate::fleet::{Caller, EventKind, Fleet, Refusal, Subject};

/// An autoscaler's first Refresh follows its first call within this, and needs no second listing.
const START_UP: Duration = Duration::from_secs(60);
/// After a longer stall, the autoscaler may have lost its lease to one that calls another replica.
const LONG_STALL: Duration = Duration::from_secs(8);

impl Fleet {
    /// Records a call of any kind, and returns whether it is the caller's first.
    pub fn note_call(&mut self, caller: Caller) -> bool {
        let is_new = self.leadership.arrival_of(caller).is_none();
        if is_new {
            let arrival = Arrival {
                at: self.cx.now,
                fresh_after: self.request_fresh_view(),
            };
            self.leadership.arrive(caller, arrival);
        }

        self.leadership.note_call(caller, self.cx.now);
        is_new
    }

    pub fn hang_up(&mut self, caller: Caller) {
        self.leadership.hang_up(caller, self.cx.now);
    }

    /// Records that this process did not run from `began` until now.
    pub fn note_stall(&mut self, began: Instant) {
        let length = self.cx.now - began;
        let is_long = length > LONG_STALL;

        self.leadership.note_stall(self.cx.now);
        self.cx
            .emit(Subject::default(), EventKind::Stalled { length });
        self.machines.distrust_deletes(began, is_long, &mut self.cx);

        if is_long && self.leadership.is_active(self.cx.now) {
            let fresh_after = self.request_fresh_view();
            self.clouds.require_view_after(fresh_after);
            self.nodes.start_over(self.cx.now);
        }
    }

    /// Records that the process has stalled again before it could read the backlog of the last stall.
    pub fn prolong_backlog(&mut self) {
        self.leadership.note_stall(self.cx.now);
    }

    /// Admits a request that changes a size. Its caller takes the lead if no leader is connected.
    pub(super) fn admit_change(&mut self, caller: Caller) -> Result<(), Refusal> {
        if self.leadership.backlog_until(self.cx.now).is_some() {
            let message = "davit has just been stalled, so this request may be stale; repeat it";
            return Err(Refusal::NotReady(message.to_owned()));
        }

        if !self.leadership.has_connected_leader() {
            self.take_lead(caller);
        }
        self.leadership.note_scaling(caller);
        Ok(())
    }

    pub(super) fn take_lead(&mut self, caller: Caller) {
        if self.leadership.is_leader(caller) {
            return;
        }

        // Unless the previous leader has just called, another replica may have been active since.
        if !self.leadership.has_leader_just_called(self.cx.now) {
            let fresh_after = match self.leadership.arrival_of(caller) {
                Some(arrival) if self.cx.now < arrival.at + START_UP => arrival.fresh_after,
                _ => self.request_fresh_view(),
            };
            self.clouds.require_view_after(fresh_after);
            self.clouds.begin_grace(self.cx.now);
            self.ledger.skip_to(self.cx.calendar);
        }

        self.leadership.lead(caller, &mut self.cx);
        // The Nodes that another caller has or has not shown say nothing of what this one sees.
        self.nodes.start_over(self.cx.now);
    }

    fn request_fresh_view(&mut self) -> Stamp {
        let just_called = self.leadership.has_leader_just_called(self.cx.now);
        self.clouds.request_fresh_view(just_called, &mut self.cx)
    }
}
