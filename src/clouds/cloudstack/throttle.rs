//! Keeps calls within the account's rate limit, which the controller manager and CSI driver share.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::Scheduler;

/// Bounds what a server can make davit wait for or remember.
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
    limit: Option<(usize, Duration)>,
    /// When the calls of the last interval were sent.
    sent: VecDeque<Instant>,
    held_until: Option<Instant>,
}

impl Throttle {
    /// Waits until a call may go. `Err` holds a wait that is too long to sit out.
    pub async fn admit(&self) -> Result<(), Duration> {
        let take = || self.state.lock().take_slot(Instant::now());
        self.scheduler.admit(take).await
    }

    /// Takes the limit that the cloud announces, as calls and seconds.
    pub fn announce(&self, limit: Option<(u32, u32)>) {
        let limit = limit.filter(|(calls, _)| *calls > 0);
        self.state.lock().limit = limit.map(|(calls, seconds)| {
            let share = (u64::from(calls) * SHARE_PERCENT / 100).max(1);
            let interval = Duration::from_secs(seconds.into());
            (share as usize, interval.min(MAX_INTERVAL))
        });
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
        let Some((calls, interval)) = self.limit else {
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
