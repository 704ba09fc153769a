//! Paces calls by the rate-limit headers of a budget that the whole project shares.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::{Budget, Priority, Result, Scheduler};
use crate::model::{Class, CloudError};

const HOUR_SECONDS: f64 = 3600.0;
const MIN_WAIT: Duration = Duration::from_millis(100);
const FIRST_HOLD: Duration = Duration::from_secs(1);
const MAX_HOLD: Duration = Duration::from_secs(8);
/// Keeps a reserve as large as the budget from stopping routine work for good.
const MAX_RESERVED_SHARE: f64 = 0.9;

pub struct Pacer {
    name: &'static str,
    reserve: u32,
    scheduler: Scheduler,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    report: Option<Report>,
    /// Calls that are sent and that no report accounts for yet.
    in_flight: u32,
    /// Calls that have a permit and are not sent yet, such as deletes that wait at their fence.
    admitted: u32,
    /// Set from a 429 until the next other reply.
    hold: Option<Hold>,
}

#[derive(Clone, Copy)]
struct Report {
    limit: u32,
    remaining: u32,
    at: Instant,
}

#[derive(Clone, Copy)]
struct Hold {
    length: Duration,
    until: Instant,
}

/// Leave for one call.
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
            _ => format!("is down to its `rateLimitReserve` of {reserve}"),
        };
        let message =
            format!("the project's hourly budget of {name} {state}; it refills by itself");
        CloudError::new(Class::Throttled, message)
    }

    pub fn budget(&self) -> Option<Budget> {
        self.state.lock().report.map(|report| Budget {
            name: self.name,
            remaining: report.remaining,
            limit: report.limit,
        })
    }
}

impl State {
    /// Counts a call in and returns zero, or returns how long it has to wait.
    fn take(&mut self, priority: Priority, reserve: u32) -> Duration {
        let ahead = match priority {
            Priority::Order => self.in_flight,
            _ => self.in_flight + self.admitted,
        };
        let wait = self.held().max(self.shortfall(ahead, reserve));
        if wait.is_zero() {
            self.admitted += 1;
            return wait;
        }
        wait.max(MIN_WAIT)
    }

    /// After a 429, one call finds out for all whether it is over.
    fn held(&self) -> Duration {
        match self.hold {
            None => Duration::ZERO,
            Some(_) if self.in_flight > 0 => FIRST_HOLD,
            Some(hold) => hold.until.saturating_duration_since(Instant::now()),
        }
    }

    /// The budget refills evenly. `RateLimit-Reset` only tells when it will be full.
    fn shortfall(&self, ahead: u32, reserve: u32) -> Duration {
        let Some(report) = self.report else {
            return Duration::ZERO;
        };
        let limit = f64::from(report.limit);
        let per_second = limit / HOUR_SECONDS;
        let refilled = report.at.elapsed().as_secs_f64() * per_second;
        let left = (f64::from(report.remaining) + refilled).min(limit);
        let kept = f64::from(reserve).min((limit * MAX_RESERVED_SHARE).floor());
        let lacking = kept + f64::from(ahead) + 1.0 - left;
        Duration::from_secs_f64((lacking / per_second).clamp(0.0, HOUR_SECONDS))
    }
}

impl Permit<'_> {
    pub fn note_sent(&mut self) {
        let mut state = self.pacer.state.lock();
        state.admitted -= 1;
        state.in_flight += 1;
        self.is_sent = true;
    }

    pub fn settle(self, status: StatusCode, headers: &HeaderMap) {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok();
        let (state, now) = (&mut *self.pacer.state.lock(), Instant::now());
        if let (Some(limit @ 1..), Some(remaining)) =
            (number("ratelimit-limit"), number("ratelimit-remaining"))
        {
            state.report = Some(Report {
                limit,
                remaining,
                at: now,
            });
        }
        let hold = |length| Hold {
            length,
            until: now + length,
        };
        state.hold = match state.hold {
            _ if status != StatusCode::TOO_MANY_REQUESTS => None,
            None => Some(hold(FIRST_HOLD)),
            // This call was on its way when the hold began.
            Some(current) if current.until > now => Some(current),
            Some(over) => Some(hold(MAX_HOLD.min(over.length * 2))),
        };
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.pacer.state.lock();
        match self.is_sent {
            true => state.in_flight -= 1,
            false => state.admitted -= 1,
        }
    }
}
