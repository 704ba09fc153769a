//! What a caller's coming, leading and going means for the fleet.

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
    /// Notes a call of any kind, and returns whether it is the caller's first.
    pub fn hear(&mut self, caller: Caller) -> bool {
        let is_new = self.leadership.arrival_of(caller).is_none();
        if is_new {
            let (at, fresh_after) = (self.cx.now, self.request_fresh_view());
            self.leadership.arrive(caller, Arrival { at, fresh_after });
        }
        self.leadership.hear(caller, self.cx.now);
        is_new
    }

    pub fn hang_up(&mut self, caller: Caller) {
        self.leadership.hang_up(caller, self.cx.now);
    }

    /// This process did not run from `began` until now.
    pub fn note_stall(&mut self, began: Instant) {
        self.leadership.note_stall(self.cx.now);
        let length = self.cx.now - began;
        (self.cx).tell(Subject::default(), EventKind::Stalled { length });
        self.machines
            .distrust_deletes(began, length > LONG_STALL, &mut self.cx);
        if length > LONG_STALL && self.leadership.is_active(self.cx.now) {
            let fresh_after = self.request_fresh_view();
            self.clouds.require_view_after(fresh_after);
            self.nodes.start_over(self.cx.now);
        }
    }

    /// The process has stopped again before it could read the backlog of a stall.
    pub fn prolong_backlog(&mut self) {
        self.leadership.note_stall(self.cx.now);
    }

    /// Admits a request that changes a size. It takes the lead if nobody has it.
    pub(super) fn admit_change(&mut self, caller: Caller) -> Result<(), Refusal> {
        if self.leadership.backlog_until(self.cx.now).is_some() {
            return Err(Refusal::NotReady(
                "davit has just been stalled, so this request may be stale; repeat it".to_owned(),
            ));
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
        if !self.leadership.has_just_heard_leader(self.cx.now) {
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
        let just_called = self.leadership.has_just_heard_leader(self.cx.now);
        (self.clouds).request_fresh_view(just_called, &mut self.cx)
    }
}
