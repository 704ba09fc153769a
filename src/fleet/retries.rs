//! Bounds what repeated deletes and reads may take of a cloud's API budget.

use std::time::Duration;

use tokio::time::Instant;

const BURST: u32 = 20;
/// With a read before each delete, this is 480 calls an hour, however many machines are stuck.
const REFILL_EVERY: Duration = Duration::from_secs(15);

/// A token bucket.
#[derive(Clone, Copy, Debug)]
pub struct RetryBudget {
    full_at: Instant,
}

impl RetryBudget {
    pub fn full(now: Instant) -> Self {
        Self { full_at: now }
    }

    /// When the next retry may go. One that `can_wait` leaves half of the budget to the others.
    pub fn next(&self, can_wait: bool, now: Instant) -> Instant {
        let burst = if can_wait { BURST / 2 } else { BURST };
        let debt = self.full_at.saturating_duration_since(now);
        now + debt.saturating_sub(REFILL_EVERY * (burst - 1))
    }

    pub fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + REFILL_EVERY;
    }

    /// A retry that works pays for two more, so a queue drains quickly once an outage has ended.
    pub fn reward(&mut self, now: Instant) {
        let debt = self.full_at.saturating_duration_since(now);
        self.full_at = now + debt.saturating_sub(REFILL_EVERY * 2);
    }
}
