//! Sends the first order of a batch alone, as a canary, so that a refusal costs one call and not one
//! for each order.

use tokio::time::Instant;

use super::{Groups, Member};
use crate::fleet::context::Timer;
use crate::fleet::{Key, Machines, Stage};

#[derive(Clone, Copy)]
pub struct Canary {
    key: Key,
    /// When the later orders may follow. This is known once the cloud has accepted the canary.
    clears_at: Option<Instant>,
}

impl Canary {
    /// Whether the cloud may still refuse the canary.
    fn is_pending(self, machines: &Machines, now: Instant) -> bool {
        let stage = machines.stage(self.key);
        match self.clears_at {
            None => stage == Some(Stage::Ordered),
            Some(clears_at) => now < clears_at && stage == Some(Stage::Creating),
        }
    }
}

impl Member {
    /// Until when the later orders wait, if the cloud has accepted the canary.
    pub fn canary_clears_at(&self) -> Option<Instant> {
        self.canary?.clears_at
    }

    /// Whether this entry is an accepted canary that the later orders are still waiting for.
    pub fn is_waiting_for(&self, key: Key, now: Instant) -> bool {
        let Some(canary) = self.canary else {
            return false;
        };
        canary.key == key && canary.clears_at.is_some_and(|clears_at| now < clears_at)
    }
}

impl Groups {
    /// Makes the first order of a batch the canary, unless the member has a pending one already.
    pub fn note_batch(&mut self, id: &str, batch: &[Key], machines: &Machines, now: Instant) {
        let (Some(member), Some(&first)) = (self.members.get_mut(id), batch.first()) else {
            return;
        };

        if let Some(group) = self.groups.get_mut(&member.spec.name) {
            group.join_failures.latest_order = batch.last().copied();
        }

        let is_pending = |canary: Canary| canary.is_pending(machines, now);
        if !member.canary.is_some_and(is_pending) {
            member.canary = Some(Canary {
                key: first,
                clears_at: None,
            });
        }
    }

    /// Lets the later orders follow at that time, if this order is the member's canary.
    pub fn clear_canary(&mut self, id: &str, key: Key, at: Instant) {
        if let Some(canary) = self.canary_mut(id)
            && canary.key == key
        {
            canary.clears_at = Some(at);
        }
    }

    /// Whether an order may be sent. `has_slot` says that the limit on creates in flight allows
    /// another one, which the canary itself does not need.
    pub fn let_order_pass(
        &mut self,
        id: &str,
        key: Key,
        has_slot: bool,
        machines: &Machines,
        timer: &mut Timer,
    ) -> bool {
        let Some(canary) = self.canary_mut(id) else {
            return has_slot;
        };

        // If the canary has ended before the cloud accepted it, this order takes its place.
        if canary.clears_at.is_none() && machines.stage(canary.key) != Some(Stage::Ordered) {
            canary.key = key;
        }

        if key == canary.key {
            return true;
        }
        if !has_slot {
            return false;
        }

        let is_of_earlier_batch = key < canary.key;
        is_of_earlier_batch || canary.clears_at.is_some_and(|at| timer.reached(at))
    }

    fn canary_mut(&mut self, id: &str) -> Option<&mut Canary> {
        self.members.get_mut(id)?.canary.as_mut()
    }
}
