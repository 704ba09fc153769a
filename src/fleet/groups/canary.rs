//! The first order of a batch goes alone, so that a refusal costs one call and not one for each.

use tokio::time::Instant;

use super::{Groups, Member};
use crate::fleet::context::Timer;
use crate::fleet::{Key, Machines, Stage};

#[derive(Clone, Copy)]
pub struct Canary {
    key: Key,
    /// When the later orders may follow. It is known once the cloud has accepted this one.
    clears_at: Option<Instant>,
}

impl Member {
    /// Until when the later orders wait, if the cloud has accepted the canary.
    pub fn canary_clears_at(&self) -> Option<Instant> {
        self.canary?.clears_at
    }

    pub fn is_waiting_for(&self, key: Key, now: Instant) -> bool {
        (self.canary).is_some_and(|it| it.key == key && Some(now) < it.clears_at)
    }
}

impl Groups {
    /// Makes the first order of a batch the canary, unless the member has one out already.
    pub fn note_batch(&mut self, id: &str, batch: &[Key], machines: &Machines, now: Instant) {
        let (Some(member), Some(&key)) = (self.members.get_mut(id), batch.first()) else {
            return;
        };
        if let Some(group) = self.groups.get_mut(&member.spec.name) {
            group.join_failures.latest_order = batch.last().copied();
        }
        let is_out = |canary: Canary| match canary.clears_at {
            None => machines.stage(canary.key) == Some(Stage::Ordered),
            Some(at) => now < at && machines.stage(canary.key) == Some(Stage::Creating),
        };
        if !member.canary.is_some_and(is_out) {
            member.canary = Some(Canary {
                key,
                clears_at: None,
            });
        }
    }

    /// Lets the later orders follow at that time, if this order is the member's canary.
    pub fn clear_canary(&mut self, id: &str, key: Key, at: Instant) {
        if let Some(canary) = self.canary_mut(id).filter(|it| it.key == key) {
            canary.clears_at = Some(at);
        }
    }

    /// Whether an order may be sent. The canary needs no turn, and if it is gone this order is the next.
    pub fn let_order_pass(
        &mut self,
        id: &str,
        key: Key,
        has_turn: bool,
        machines: &Machines,
        timer: &mut Timer,
    ) -> bool {
        let Some(canary) = self.canary_mut(id) else {
            return has_turn;
        };
        if canary.clears_at.is_none() && machines.stage(canary.key) != Some(Stage::Ordered) {
            canary.key = key;
        }
        key == canary.key
            || has_turn
                && (key < canary.key || canary.clears_at.is_some_and(|at| timer.reached(at)))
    }

    fn canary_mut(&mut self, id: &str) -> Option<&mut Canary> {
        self.members.get_mut(id)?.canary.as_mut()
    }
}
