//! The step `draining`: the old Node has the hard taint, and davit waits for the autoscaler to
//! drain it. Until the drain begins, davit keeps checking that it is safe.

use std::time::Duration;

use super::{Advance, Replacement};
use crate::model::Reason;
use crate::replace::context::Planner;
use crate::replace::progress::later;
use crate::replace::snapshot::Worker;
use crate::replace::survey::{self, Obstacle};
use crate::replace::{Failure, Step, Wait, partners, restarts};

/// While other Nodes are drained, a successor's free capacity can vanish for up to this long.
const CAPACITY_SETTLE_TIME: Duration = Duration::from_secs(60);

impl Replacement<'_, '_> {
    pub(super) fn advance_draining(&self, planner: &mut Planner) -> Advance {
        let context = self.context;
        let new = self.ready_successor();
        let names_successor = self.progress.successor.is_some();
        let is_at_minimum = context.group.live <= context.group.min_size;
        let may_shrink_group = matches!(self.progress.reason, Reason::Cheaper | Reason::Removal);

        if self.is_repair() {
            if new.is_none() && !self.may_retire_at_once() {
                return Advance::Cancel;
            }
            return self.stay_until_drain_timeout(Wait::Drain, planner);
        }

        // The Node got no successor because it was empty. A pod may have arrived just before the
        // taint, and the group may have shrunk since.
        if !names_successor && !may_shrink_group {
            if !context.is_empty(self.old) || is_at_minimum {
                return Advance::Cancel;
            }
            return self.stay_until_drain_timeout(Wait::Drain, planner);
        }

        if names_successor && new.is_none() {
            let remembered = planner.memory.of_machine(self.old.key());
            if self.successor.is_none() && remembered.listing_may_lag(context.now) {
                return Advance::Stay(Wait::Successor);
            }
            return self.give_up(Failure::SuccessorLost);
        }

        if may_shrink_group && is_at_minimum {
            return Advance::Cancel;
        }

        match self.await_capacity(new.as_ref(), planner) {
            Advance::Stay(wait) => self.stay_until_drain_timeout(wait, planner),
            given_up => given_up,
        }
    }

    fn stay_until_drain_timeout(&self, wait: Wait, planner: &mut Planner) -> Advance {
        let remembered = planner.memory.of_machine(self.old.key());
        let waiting_since = remembered.first_in_queue_since(self.progress.since);

        if later(waiting_since, self.context.policy.drain_timeout) <= self.context.now {
            return self.give_up(Failure::NotDrained);
        }
        Advance::Stay(wait)
    }

    /// Checks that the pods can move now. If they can, the wait is [`Wait::Drain`].
    fn await_capacity(&self, new: Option<&Worker>, planner: &mut Planner) -> Advance {
        let Self {
            context,
            old,
            progress,
            ..
        } = *self;

        if progress.reason == Reason::Cheaper
            && let Err(wait) = partners::check_turn(context, old, progress, &mut planner.memory)
        {
            return Advance::Stay(wait);
        }
        if let Err(wait) = restarts::restart_single_replicas(context, old, progress, planner) {
            return Advance::Stay(wait);
        }

        let obstacle = survey::obstacle_to_drain(context, &[*old], new, planner);
        let remembered = planner.memory.of_machine(old.key());

        match obstacle {
            Ok(Some(obstacle)) => self.wait_out(obstacle, new, planner),
            Ok(None) => {
                remembered.clear_obstacle();
                Advance::Stay(Wait::Drain)
            }
            // This plan has no effort left to look at the pods, so the last answer stands.
            Err(wait) if remembered.obstructed_since.is_some() => Advance::Stay(wait),
            Err(_) => Advance::Stay(Wait::Drain),
        }
    }

    /// Waits for an obstacle to the drain to pass, and gives up if it lasts too long.
    pub(super) fn wait_out(
        &self,
        obstacle: Obstacle,
        new: Option<&Worker>,
        planner: &mut Planner,
    ) -> Advance {
        let Self {
            context, progress, ..
        } = *self;
        let now = context.now;
        let drain_timeout = context.policy.drain_timeout;

        let remembered = planner.memory.of_machine(self.old.key());
        let obstructed_since = *remembered.obstructed_since.get_or_insert(now);

        if matches!(obstacle, Obstacle::Misfit(_)) {
            let misfit_since = *remembered.misfit_since.get_or_insert(now);
            let settle_time = CAPACITY_SETTLE_TIME.min(drain_timeout / 2);
            let has_settled = later(misfit_since, settle_time) <= now;
            let is_used_by_others = new.is_none_or(|new| !context.is_empty(new));

            // In a full group, the pods fit only once all of the successors have joined.
            if has_settled && is_used_by_others && progress.reason != Reason::Full {
                if progress.failures == 0 {
                    return self.give_up(Failure::RoomTaken);
                }
                if new.is_none() {
                    return self.give_up(Failure::NotDrained);
                }
            }
        } else {
            remembered.misfit_since = None;
        }

        let waiting_since = remembered.first_in_queue_since(obstructed_since);
        if later(waiting_since, drain_timeout) <= now {
            return self.give_up(Failure::NotDrained);
        }

        // This limit counts from the stored step, so it also holds across restarts of davit.
        let longest_boot = context.group.provision_time.saturating_add(drain_timeout);
        if progress.step != Step::Draining && progress.has_lasted(longest_boot, now) {
            return self.give_up(Failure::NotDrained);
        }

        Advance::Stay(obstacle.into_wait())
    }
}
