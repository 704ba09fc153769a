//! Paces calls by the rate-limit headers of a budget that the whole project shares.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::{Budget, Priority, Result, Scheduler};
use crate::model::{Class, CloudError};

const HOUR_SECONDS: f64 = 3600.0;
const MIN_WAIT: Duration = Duration::from_millis(100);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// Keeps a reserve as large as the budget from stopping routine work for good.
const MAX_RESERVED_SHARE: f64 = 0.9;

/// Guards one of the project's hourly budgets.
pub struct Pacer {
    name: &'static str,
    /// How much of the budget routine work leaves to the project's other clients.
    reserve: u32,
    scheduler: Scheduler,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rate_limit: Option<RateLimit>,
    /// Calls that have been sent, and that `rate_limit` does not account for yet.
    in_flight: u32,
    /// Calls that have a permit and are not sent yet, such as deletes that wait at their fence.
    admitted: u32,
    /// Set from a 429 until the next other reply.
    backoff: Option<Backoff>,
}

/// The rate-limit headers of the latest reply that had them.
#[derive(Clone, Copy)]
struct RateLimit {
    limit: u32,
    remaining: u32,
    at: Instant,
}

#[derive(Clone, Copy)]
struct Backoff {
    length: Duration,
    until: Instant,
}

/// Permission to send one call.
pub struct Permit<'a> {
    pacer: &'a Pacer,
    is_sent: bool,
}

impl Pacer {
    pub fn new(name: &'static str, reserve: u32) -> Self {
        Self {
            name,
            reserve,
            scheduler: Scheduler::default(),
            state: Mutex::default(),
        }
    }

    pub async fn admit(&self) -> Result<Permit<'_>> {
        let priority = Priority::current();
        let reserve = match priority {
            Priority::Routine => self.reserve,
            _ => 0,
        };

        let take = || self.state.lock().take(priority, reserve);
        match self.scheduler.admit(take).await {
            Ok(()) => Ok(Permit {
                pacer: self,
                is_sent: false,
            }),
            Err(_) => Err(self.exhausted(reserve)),
        }
    }

    fn exhausted(&self, reserve: u32) -> CloudError {
        let name = self.name;
        let state = match reserve {
            0 => "is used up".to_owned(),
            _ => format!("is down to the `rateLimitReserve` of {reserve}"),
        };
        let message =
            format!("the project's hourly API rate limit for {name} {state}; it refills over time");
        CloudError::new(Class::Throttled, message)
    }

    pub fn budget(&self) -> Option<Budget> {
        let rate_limit = self.state.lock().rate_limit?;
        Some(Budget {
            name: self.name,
            remaining: rate_limit.remaining,
            limit: rate_limit.limit,
        })
    }
}

impl State {
    /// Admits a call and returns zero, or returns how long the call has to wait.
    fn take(&mut self, priority: Priority, reserve: u32) -> Duration {
        // An order does not wait behind admitted calls, which may stay at their fence for a while.
        let ahead = match priority {
            Priority::Order => self.in_flight,
            _ => self.in_flight + self.admitted,
        };

        let wait = self.backoff_wait().max(self.refill_wait(ahead, reserve));
        if !wait.is_zero() {
            return wait.max(MIN_WAIT);
        }

        self.admitted += 1;
        Duration::ZERO
    }

    /// After a 429, only one call at a time goes out to see whether the limit still applies.
    fn backoff_wait(&self) -> Duration {
        match self.backoff {
            None => Duration::ZERO,
            Some(_) if self.in_flight > 0 => FIRST_BACKOFF,
            Some(backoff) => backoff.until.saturating_duration_since(Instant::now()),
        }
    }

    /// How long the budget needs to cover the reserve, the calls ahead and one more call.
    ///
    /// The budget refills evenly over the hour. `RateLimit-Reset` only says when it will be full.
    fn refill_wait(&self, ahead: u32, reserve: u32) -> Duration {
        let Some(rate_limit) = self.rate_limit else {
            return Duration::ZERO;
        };

        let limit = f64::from(rate_limit.limit);
        let per_second = limit / HOUR_SECONDS;
        let refilled = rate_limit.at.elapsed().as_secs_f64() * per_second;
        let available = (f64::from(rate_limit.remaining) + refilled).min(limit);

        let reserved = f64::from(reserve).min((limit * MAX_RESERVED_SHARE).floor());
        let missing = reserved + f64::from(ahead) + 1.0 - available;
        Duration::from_secs_f64((missing / per_second).clamp(0.0, HOUR_SECONDS))
    }
}

impl Permit<'_> {
    pub fn note_sent(&mut self) {
        let mut state = self.pacer.state.lock();
        state.admitted -= 1;
        state.in_flight += 1;
        self.is_sent = true;
    }

    /// Records what the reply says about the budget.
    pub fn settle(self, status: StatusCode, headers: &HeaderMap) {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok();
        let mut state = self.pacer.state.lock();
        let now = Instant::now();

        if let Some(limit @ 1..) = number("ratelimit-limit")
            && let Some(remaining) = number("ratelimit-remaining")
        {
            state.rate_limit = Some(RateLimit {
                limit,
                remaining,
                at: now,
            });
        }

        if status != StatusCode::TOO_MANY_REQUESTS {
            state.backoff = None;
            return;
        }

        let length = match state.backoff {
            None => FIRST_BACKOFF,
            // This call was already in flight when the backoff began, so it does not extend it.
            Some(current) if current.until > now => return,
            Some(expired) => MAX_BACKOFF.min(expired.length * 2),
        };
        state.backoff = Some(Backoff {
            length,
            until: now + length,
        });
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.pacer.state.lock();
        if self.is_sent {
            state.in_flight -= 1;
        } else {
            state.admitted -= 1;
        }
    }
}
