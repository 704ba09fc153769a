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

/// A budget that comes back evenly over an hour.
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

    fn interval(&self) -> Duration {
        HOUR / self.limit
    }

    pub fn remaining(&self, now: Timestamp) -> u32 {
        let debt = self.full_at.max(now).duration_since(now).unsigned_abs();
        let spent = debt.as_nanos().div_ceil(self.interval().as_nanos());
        self.limit
            .saturating_sub(u32::try_from(spent).unwrap_or(u32::MAX))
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

    /// Pays for one request. Whether a refused one costs anything is not documented; here it is free.
    pub fn admit(&mut self, now: Timestamp) -> Result<(), Error> {
        if self.spend(1, now) == 1 {
            return Ok(());
        }
        let message = format!("limit of {} requests per hour reached", self.limit);
        Err(Error::new(429, "rate_limit_exceeded", &message))
    }

    pub fn describe(&self, headers: &mut HeaderMap, now: Timestamp) {
        let full_at = self.full_at.max(now);
        let reset = full_at.as_second() + i64::from(full_at.subsec_nanosecond() > 0);
        headers.insert("ratelimit-limit", HeaderValue::from(self.limit));
        headers.insert("ratelimit-remaining", self.remaining(now).into());
        headers.insert("ratelimit-reset", reset.into());
    }
}
