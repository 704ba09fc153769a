//! Steers the autoscaler into ordering the basket that davit has chosen for the pending pods.
//!
//! The autoscaler orders from one member per loop, and counts only the machines that it has asked
//! for. davit therefore cuts its first order to that member's share of the basket. In the next loop,
//! which begins at once, the basket's other members report a minimum above their size, and every
//! other member reports that it is full.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::GroupView;
use crate::model::MemberId;
use crate::purchase::{Advice, Basket};

/// A burst is over when no pod has become unschedulable for this long.
pub const QUIET: Duration = Duration::from_secs(1);
/// How many orders in a row may wait for a burst to end. Each waits for a few seconds.
const MAX_DEFERRALS: u8 = 3;
/// After this long the pods may have changed, so the remainder of a basket is dropped.
const BASKET_LASTS: Duration = Duration::from_secs(30);
/// A machine that takes longer than this to join no longer holds up other orders.
const LONGEST_WAIT: Duration = Duration::from_mins(3);
/// This equals the autoscaler's backoff, which is its usual reason for skipping a member.
const PASSED_OVER_FOR: Duration = Duration::from_mins(3);

#[derive(Default)]
pub struct Purchases {
    /// What the expander has chosen in this loop. It counts only once the autoscaler orders.
    advice: Option<Advice>,
    /// What the first order has left of the advised basket, and when that order came.
    remainder: Option<(Basket, Instant)>,
    /// What the autoscaler still has to order in this loop.
    to_order: Option<Basket>,
    /// Set while a basket's machines have to join before anything else is ordered. It holds the
    /// time at which that basket was chosen.
    awaited_since: Option<Timestamp>,
    /// The members that the autoscaler was steered to but skipped, each with when that is forgotten.
    passed_over: BTreeMap<MemberId, Instant>,
    loop_began: Timestamp,
    deferrals: u8,
    has_ordered: bool,
    has_ordered_in_last_loop: bool,
}

impl Purchases {
    pub fn begin_loop(&mut self, now: Instant, calendar: Timestamp) {
        self.passed_over.retain(|_, until| now < *until);
        let skipped = self.to_order.take().unwrap_or_default();
        for member in skipped.into_keys() {
            self.passed_over.insert(member, now + PASSED_OVER_FOR);
            self.awaited_since = None;
        }

        if let Some((remainder, chosen_at)) = self.remainder.take()
            && !remainder.is_empty()
            && now < chosen_at + BASKET_LASTS
        {
            self.to_order = Some(remainder);
        }
        // An empty basket makes every member report that it is full.
        if self.awaited_since.is_some() {
            self.to_order.get_or_insert_default();
        }

        self.advice = None;
        self.loop_began = calendar;
        self.has_ordered_in_last_loop = std::mem::take(&mut self.has_ordered);
    }

    /// Ends the wait for a basket's machines once they have joined or are overdue, or once other
    /// pods have become unschedulable.
    pub fn review_wait(
        &mut self,
        last_unschedulable: Option<Timestamp>,
        is_joining: bool,
        calendar: Timestamp,
    ) {
        let Some(since) = self.awaited_since else {
            return;
        };

        let is_overdue = calendar.duration_since(since).unsigned_abs() > LONGEST_WAIT;
        let has_new_pods = last_unschedulable.is_some_and(|at| at > since);
        if is_overdue || has_new_pods || !is_joining {
            self.awaited_since = None;
        }
    }

    pub fn is_awaiting(&self) -> bool {
        self.awaited_since.is_some()
    }

    /// What the autoscaler still has to order in this loop.
    pub fn due(&self) -> Option<&Basket> {
        self.to_order.as_ref()
    }

    pub fn has_basket(&self) -> bool {
        self.to_order.is_some() || self.advice.is_some()
    }

    pub fn is_passed_over(&self, member: &MemberId) -> bool {
        self.passed_over.contains_key(member)
    }

    pub fn advise(&mut self, advice: Advice) {
        self.advice = Some(advice);
    }

    /// Raises the minimum of a member that is in this loop's basket, and makes any other member
    /// report that it is full. `size` is the member's target size.
    pub fn steer(&self, bounds: &mut GroupView, size: u32) {
        let Some(basket) = &self.to_order else {
            return;
        };
        let count = basket.get(&bounds.id).copied().unwrap_or(0);

        let target = (size + count).min(bounds.max_size);
        if count > 0 {
            bounds.min_size = bounds.min_size.max(target);
        }
        bounds.max_size = bounds.min_size.max(target);
    }

    /// Whether an order now would cover only a part of a burst of pods. An order that follows
    /// another one, as after a refusal, never waits.
    pub fn is_too_early(&self, last_unschedulable: Option<Timestamp>) -> bool {
        let Some(last_unschedulable) = last_unschedulable else {
            return false;
        };
        let quiet_for = self.loop_began.duration_since(last_unschedulable);

        quiet_for.as_secs_f64() < QUIET.as_secs_f64()
            && self.to_order.is_none()
            && self.deferrals < MAX_DEFERRALS
            && !self.has_ordered
            && !self.has_ordered_in_last_loop
    }

    pub fn defer(&mut self) {
        self.deferrals += 1;
        self.advice = None;
    }

    /// Takes up to `asked` of the member's machines out of the basket, and returns how many it took.
    /// Returns `None` if there is no basket.
    pub fn take(&mut self, member: &str, asked: u32, now: Instant) -> Option<u32> {
        self.deferrals = 0;
        self.has_ordered = true;

        if let Some(basket) = &mut self.to_order {
            return Some(take_from(basket, member, asked));
        }

        let mut advice = self.advice.take()?;
        let count = take_from(&mut advice.basket, member, asked);
        self.awaited_since = advice.is_worth_awaiting.then_some(self.loop_began);
        self.remainder = Some((advice.basket, now));
        Some(count)
    }

    /// Drops the basket's remainder after a failed order. The pods need a new plan, in which the
    /// other machines may differ too.
    pub fn drop_remainder(&mut self) {
        self.remainder = None;
        self.awaited_since = None;
    }
}

fn take_from(basket: &mut Basket, member: &str, asked: u32) -> u32 {
    let Some(count) = basket.get_mut(member) else {
        return 0;
    };

    let taken = asked.min(*count);
    *count -= taken;
    basket.retain(|_, count| *count > 0);
    taken
}
