//! The project's two rate limits.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;

use super::call::Error;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateBudget {
    /// 3600 requests an hour.
    General,
    /// 7200 requests an hour, for every route with `actions` in its path.
    Actions,
}

/// A budget of requests that refills evenly over an hour.
pub struct Bucket {
    limit: u32,
    full_at: Timestamp,
}

impl Bucket {
    pub fn full(limit: u32, now: Timestamp) -> Self {
        Self {
            limit: limit.max(1),
            full_at: now,
        }
    }

    /// The time in which the budget regains one request.
    fn interval(&self) -> Duration {
        HOUR / self.limit
    }

    pub fn remaining(&self, now: Timestamp) -> u32 {
        let until_full = self.full_at.max(now).duration_since(now).unsigned_abs();
        let spent = until_full.as_nanos().div_ceil(self.interval().as_nanos());
        let spent = u32::try_from(spent).unwrap_or(u32::MAX);
        self.limit.saturating_sub(spent)
    }

    pub fn set_remaining(&mut self, remaining: u32, now: Timestamp) {
        self.full_at = now + self.interval() * self.limit.saturating_sub(remaining);
    }

    /// Spends up to `requests` and returns how many were allowed.
    pub fn spend(&mut self, requests: u32, now: Timestamp) -> u32 {
        let allowed = requests.min(self.remaining(now));
        self.full_at = self.full_at.max(now) + self.interval() * allowed;
        allowed
    }

    /// Spends one request, or refuses it if the budget is empty. Hetzner does not document whether
    /// a refused request counts. Here it does not.
    pub fn admit(&mut self, now: Timestamp) -> Result<(), Error> {
        if self.spend(1, now) == 1 {
            return Ok(());
        }
        let message = format!("limit of {} requests per hour reached", self.limit);
        Err(Error::new(429, "rate_limit_exceeded", &message))
    }

    pub fn write_headers(&self, headers: &mut HeaderMap, now: Timestamp) {
        // The header is in whole seconds, so the time is rounded up.
        let full_at = self.full_at.max(now);
        let reset = full_at.as_second() + i64::from(full_at.subsec_nanosecond() > 0);

        headers.insert("ratelimit-limit", HeaderValue::from(self.limit));
        headers.insert("ratelimit-remaining", self.remaining(now).into());
        headers.insert("ratelimit-reset", reset.into());
    }
}
