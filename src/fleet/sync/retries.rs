//! Limits how much of a cloud's API budget repeated deletes and reads may take.

use std::time::Duration;

use tokio::time::Instant;

use super::Clouds;
use crate::fleet::Entry;
use crate::fleet::context::Timer;

const BURST: u32 = 20;
/// With a read before each delete, this is 480 calls an hour, however many machines are stuck.
const REFILL_EVERY: Duration = Duration::from_secs(15);

/// A token bucket.
pub struct RetryBudget {
    full_at: Instant,
}

impl RetryBudget {
    pub fn full(now: Instant) -> Self {
        Self { full_at: now }
    }

    /// How long the bucket needs to fill up again.
    fn debt(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now)
    }
}

impl Clouds {
    /// Charges a retry to the budget, and returns whether it may go out now. A retry that `can_wait`
    /// leaves half of the budget to the others.
    pub fn take_retry(&mut self, name: &str, can_wait: bool, timer: &mut Timer) -> bool {
        let Some(cloud) = self.clouds.get_mut(name) else {
            return true;
        };

        let burst = if can_wait { BURST / 2 } else { BURST };
        let debt = cloud.retries.debt(timer.now);
        let wait = debt.saturating_sub(REFILL_EVERY * (burst - 1));
        if !timer.reached(timer.now + wait) {
            return false;
        }

        cloud.retries.full_at = timer.now + debt + REFILL_EVERY;
        true
    }

    /// A retry that works pays for two more, so a queue drains quickly once an outage has ended.
    pub fn reward_retry(&mut self, entry: &Entry, now: Instant) {
        if entry.calls.failures > 0
            && let Some(cloud) = self.clouds.get_mut(&entry.cloud)
        {
            let debt = cloud.retries.debt(now);
            cloud.retries.full_at = now + debt.saturating_sub(REFILL_EVERY * 2);
        }
    }
}
