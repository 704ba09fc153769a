//! Decides when a saving may begin: once it has been possible for a while, the group has stopped
//! growing, and the group has not bought back the capacity of the last saving.

use std::time::Duration;

use jiff::Timestamp;

use crate::replace::context::Context;
use crate::replace::progress::later;
use crate::replace::snapshot::Worker;
use crate::replace::{Memory, Wait, backoff};

/// After this many unneeded times, a saving no longer waits for the group to stop growing.
const OVERDUE_AFTER: u32 = 6;

const LONGEST_BETWEEN_SEARCHES: Duration = Duration::from_secs(30);

/// How long before a move its machines are held. The autoscaler's timer may have started up to one
/// search before davit's, and the autoscaler needs a loop to see a hold.
const HOLD_AHEAD: Duration = Duration::from_secs(60);

/// Until evicted pods have been recreated and scheduled, the capacity that they will take looks
/// free.
const RESCHEDULING_TIME: Duration = Duration::from_secs(15);

/// Tracks whether the group's recent savings have lasted.
#[derive(Clone, Default)]
pub struct Pace {
    recent_drains: Option<Drains>,
    times_bought_back: u8,
    backoff_until: Timestamp,
}

/// When a Node was first and last seen in the step `draining` for a saving.
#[derive(Clone, Copy)]
struct Drains {
    first: Timestamp,
    last: Timestamp,
}

impl Pace {
    /// Starts a backoff if the group has had to grow since the recent drains began. An upgrade of a
    /// full group counts as growth.
    pub fn update(&mut self, context: &Context, is_draining: bool, is_upgrading: bool) {
        let now = context.now;

        if is_draining {
            let first = self.recent_drains.map_or(now, |drains| drains.first);
            self.recent_drains = Some(Drains { first, last: now });
        }
        let Some(drains) = self.recent_drains else {
            return;
        };

        let has_grown =
            is_upgrading || last_growth(context).is_some_and(|growth| growth > drains.first);
        if has_grown {
            let unneeded_time = context.group.unneeded_time;
            let delay = backoff::after_buying_back(unneeded_time, self.times_bought_back);
            self.backoff_until = later(now, delay);

            if !is_draining {
                self.times_bought_back = self.times_bought_back.saturating_add(1);
                self.recent_drains = None;
            }
        } else if later(drains.last, backoff::BUYING_BACK) < now {
            self.times_bought_back = 0;
            self.recent_drains = None;
        }
    }

    /// `may_borrow` means that the move may use the capacity of machines that stay.
    pub fn check(&self, context: &Context, may_borrow: bool) -> Result<(), Wait> {
        if context.now < self.backoff_until {
            let until = self.backoff_until;
            return Err(Wait::BoughtBack { until });
        }

        if may_borrow
            && let Some(drains) = self.recent_drains
            && context.now < later(drains.last, RESCHEDULING_TIME)
        {
            return Err(Wait::Settling);
        }
        Ok(())
    }
}

/// A large group needs many windows, so it gets one in every plan.
pub fn next_search(context: &Context, is_whole_group: bool) -> Timestamp {
    if !is_whole_group {
        return context.now;
    }

    let interval = LONGEST_BETWEEN_SEARCHES.min(context.group.unneeded_time / 10);
    later(context.now, interval)
}

/// When a move of these sources may begin, if it stays possible and the group does not grow.
pub fn earliest_start(context: &Context, sources: &[Worker], memory: &mut Memory) -> Timestamp {
    let possible_since = sources
        .iter()
        .map(|source| {
            memory
                .of_machine(source.key())
                .saving_since
                .unwrap_or(context.now)
        })
        .max()
        .unwrap_or(context.now);

    let quiet_since = match last_growth(context) {
        Some(growth) => growth.max(possible_since),
        None => possible_since,
    };
    let settled_at = later(quiet_since, context.group.unneeded_time);

    settled_at
        .min(overdue_at(context, possible_since))
        .max(min_age_reached_at(context, sources))
}

/// When the youngest of the sources reaches `minAge`.
pub fn min_age_reached_at(context: &Context, sources: &[Worker]) -> Timestamp {
    let newest = sources.iter().map(|source| source.facts.created).max();
    later(newest.unwrap_or_default(), context.policy.min_age)
}

/// Whether the machine has waited so long for a saving that growth no longer delays it.
pub fn is_overdue(context: &Context, worker: &Worker, memory: &Memory) -> bool {
    let remembered = memory.machines.get(&worker.key());
    let Some(possible_since) = remembered.and_then(|remembered| remembered.saving_since) else {
        return false;
    };

    overdue_at(context, possible_since) <= context.now
        && min_age_reached_at(context, &[*worker]) <= context.now
}

/// Whether the move is about to begin, so that the autoscaler should leave its machines alone. An
/// earlier hold would keep restarting the autoscaler's timer for a move that may never happen.
pub fn is_imminent(context: &Context, earliest_start: Timestamp) -> bool {
    earliest_start <= later(context.now, HOLD_AHEAD)
}

pub fn check_start(
    context: &Context,
    sources: &[Worker],
    earliest_start: Timestamp,
) -> Result<(), Wait> {
    if context.now < min_age_reached_at(context, sources) {
        return Err(Wait::MinAge);
    }
    if context.now < earliest_start {
        return Err(Wait::Settling);
    }
    Ok(())
}

fn overdue_at(context: &Context, possible_since: Timestamp) -> Timestamp {
    let longest_wait = context.group.unneeded_time.saturating_mul(OVERDUE_AFTER);
    later(possible_since, longest_wait)
}

/// When the group last got a machine that is not a successor.
fn last_growth(context: &Context) -> Option<Timestamp> {
    context
        .group
        .machines
        .iter()
        .filter(|machine| machine.replaces.is_none())
        .filter_map(|machine| machine.facts)
        .map(|facts| facts.created)
        .max()
}
