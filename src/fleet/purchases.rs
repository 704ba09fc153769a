//! Has the autoscaler order the basket that davit has chosen for the pending pods.
//!
//! The autoscaler orders from one member in a loop, and counts only the machines that it has asked
//! for. So its first order is cut to that member's share of the basket. In the next loop, which begins
//! at once, the basket's other members are below their minimum, and no other has room.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::GroupView;
use crate::model::MemberId;
use crate::purchase::{Advice, Basket};

/// A burst is over when no pod has become unschedulable for this long.
pub const QUIET: Duration = Duration::from_secs(1);
/// So many orders in a row may wait for a burst, each for a few seconds.
const MOST_DEFERRALS: u8 = 3;
/// After this the pods may have changed, so the rest of a basket is chosen anew.
const BASKET_LASTS: Duration = Duration::from_secs(30);
/// A machine that takes longer than this to join holds up no other order.
const LONGEST_WAIT: Duration = Duration::from_mins(3);
/// As long as the autoscaler's backoff, which is the usual reason for it not to order from a member.
const PASSED_OVER_FOR: Duration = Duration::from_mins(3);

#[derive(Default)]
pub struct Purchases {
    /// What the expander has chosen in this loop. It counts only once the autoscaler orders.
    advice: Option<Advice>,
    /// What is left of that after the order, and when that was.
    rest: Option<(Basket, Instant)>,
    /// What the autoscaler is to order in this loop, and has not yet.
    due: Option<Basket>,
    /// When the basket was chosen whose machines have to join before anything else is ordered.
    awaited_since: Option<Timestamp>,
    /// The members that it has not ordered from in their turn, and until when that counts.
    passed_over: BTreeMap<MemberId, Instant>,
    loop_began: Timestamp,
    deferrals: u8,
    has_ordered: bool,
    has_ordered_in_last_loop: bool,
}

impl Purchases {
    pub fn begin_loop(&mut self, now: Instant, calendar: Timestamp) {
        self.passed_over.retain(|_, until| now < *until);
        for member in self.due.take().unwrap_or_default().into_keys() {
            self.passed_over.insert(member, now + PASSED_OVER_FOR);
            self.awaited_since = None;
        }

        if let Some((rest, chosen_at)) = self.rest.take()
            && !rest.is_empty()
            && now < chosen_at + BASKET_LASTS
        {
            self.due = Some(rest);
        }
        if self.awaited_since.is_some() {
            self.due.get_or_insert_default();
        }

        self.advice = None;
        self.loop_began = calendar;
        self.has_ordered_in_last_loop = std::mem::take(&mut self.has_ordered);
    }

    /// Ends the wait for a basket's machines once they have joined, or other pods have come.
    pub fn review_wait(
        &mut self,
        last_arrival: Option<Timestamp>,
        is_joining: bool,
        calendar: Timestamp,
    ) {
        self.awaited_since = self.awaited_since.filter(|since| {
            let is_overdue = calendar.duration_since(*since).unsigned_abs() > LONGEST_WAIT;
            !is_overdue && last_arrival <= Some(*since) && is_joining
        });
    }

    pub fn is_awaiting(&self) -> bool {
        self.awaited_since.is_some()
    }

    pub fn due(&self) -> Option<&Basket> {
        self.due.as_ref()
    }

    pub fn has_basket(&self) -> bool {
        self.due.is_some() || self.advice.is_some()
    }

    pub fn is_passed_over(&self, member: &MemberId) -> bool {
        self.passed_over.contains_key(member)
    }

    pub fn advise(&mut self, advice: Advice) {
        self.advice = Some(advice);
    }

    /// Raises the minimum of a member that is due, and closes any other. `size` is its target size.
    pub fn steer(&self, bounds: &mut GroupView, size: u32) {
        let Some(due) = &self.due else {
            return;
        };
        let count = due.get(&bounds.id).copied().unwrap_or(0);

        let target = (size + count).min(bounds.max_size);
        if count > 0 {
            bounds.min_size = bounds.min_size.max(target);
        }
        bounds.max_size = bounds.min_size.max(target);
    }

    /// Whether an order would be for a part of a burst. One that follows another, as after a refusal,
    /// never waits.
    pub fn is_too_early(&self, last_arrival: Option<Timestamp>) -> bool {
        let is_recent = |arrival: Timestamp| {
            self.loop_began.duration_since(arrival).as_secs_f64() < QUIET.as_secs_f64()
        };
        last_arrival.is_some_and(is_recent)
            && self.due.is_none()
            && self.deferrals < MOST_DEFERRALS
            && !self.has_ordered
            && !self.has_ordered_in_last_loop
    }

    pub fn defer(&mut self) {
        self.deferrals += 1;
        self.advice = None;
    }

    /// Takes up to `most` machines of the member out of the basket. `None` if there is no basket.
    pub fn take(&mut self, member: &str, most: u32, now: Instant) -> Option<u32> {
        self.deferrals = 0;
        self.has_ordered = true;

        if let Some(due) = &mut self.due {
            return Some(take_from(due, member, most));
        }
        let Advice {
            mut basket,
            is_worth_awaiting,
        } = self.advice.take()?;
        let count = take_from(&mut basket, member, most);
        self.awaited_since = is_worth_awaiting.then_some(self.loop_began);
        self.rest = Some((basket, now));
        Some(count)
    }

    /// The pods of a failed order need another plan, in which the rest may be different too.
    pub fn drop_rest(&mut self) {
        self.rest = None;
        self.awaited_since = None;
    }
}

fn take_from(basket: &mut Basket, member: &str, most: u32) -> u32 {
    let Some(count) = basket.get_mut(member) else {
        return 0;
    };

    let taken = most.min(*count);
    *count -= taken;
    basket.retain(|_, count| *count > 0);
    taken
}
