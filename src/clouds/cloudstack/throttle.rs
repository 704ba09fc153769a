//! Keeps calls within the account's rate limit, which the controller manager and CSI driver share.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::Scheduler;

/// Limits how long a server can make davit wait, or keep a record of its calls.
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// How much of an announced limit davit uses.
const SHARE_PERCENT: u64 = 80;

#[derive(Default)]
pub struct Throttle {
    scheduler: Scheduler,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    limit: Option<Limit>,
    /// When the calls of the last interval were sent.
    sent: VecDeque<Instant>,
    held_until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Limit {
    calls: usize,
    interval: Duration,
}

impl Throttle {
    /// Waits until a call may be sent. If that would take too long, returns the wait as an error.
    pub async fn admit(&self) -> Result<(), Duration> {
        let take = || self.state.lock().take_slot(Instant::now());
        self.scheduler.admit(take).await
    }

    /// Applies the limit that the cloud announces. Without both numbers there is no limit.
    pub fn set_limit(&self, calls: Option<u32>, seconds: Option<u32>) {
        self.state.lock().limit = match (calls, seconds) {
            (Some(calls @ 1..), Some(seconds)) => {
                let share = (u64::from(calls) * SHARE_PERCENT / 100).max(1);
                Some(Limit {
                    calls: share as usize,
                    interval: Duration::from_secs(seconds.into()).min(MAX_INTERVAL),
                })
            }
            _ => None,
        };
    }

    /// Holds every call back, after the cloud has refused one.
    pub fn hold(&self, wait: Duration) {
        let until = Instant::now() + wait.min(MAX_INTERVAL);
        let held_until = &mut self.state.lock().held_until;
        *held_until = (*held_until).max(Some(until));
    }
}

impl State {
    /// Counts a call and returns zero, or returns how long to wait.
    fn take_slot(&mut self, now: Instant) -> Duration {
        if let Some(until) = self.held_until.filter(|until| *until > now) {
            return until - now;
        }
        let Some(Limit { calls, interval }) = self.limit else {
            return Duration::ZERO;
        };

        while let Some(&oldest) = self.sent.front() {
            if oldest + interval <= now {
                self.sent.pop_front();
            } else if self.sent.len() >= calls {
                return oldest + interval - now;
            } else {
                break;
            }
        }

        self.sent.push_back(now);
        Duration::ZERO
    }
}
