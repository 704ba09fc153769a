//! When a saving may begin: once it has lasted, the group has stopped growing, and the last one has
//! not been bought back.

use std::time::Duration;

use jiff::Timestamp;

use crate::replace::group::Context;
use crate::replace::progress::later;
use crate::replace::snapshot::Host;
use crate::replace::{Memory, Wait, backoff};

/// After so many unneeded times, a saving no longer waits for the group to stop growing.
const PATIENCE: u32 = 6;
const LONGEST_BETWEEN_SEARCHES: Duration = Duration::from_secs(30);
/// The autoscaler's timer may have begun up to one search before davit's, and needs a loop to see a hold.
const HEAD_START: Duration = Duration::from_secs(60);
/// Until evicted pods have been created and scheduled again, the room that they will take looks free.
const PODS_RETURN: Duration = Duration::from_secs(15);

/// Whether the group's last savings have held.
#[derive(Clone, Default)]
pub struct Pace {
    /// When a Node was first and last seen to be drained for the recent savings.
    drains: Option<(Timestamp, Timestamp)>,
    times_bought_back: u8,
    paused_until: Timestamp,
}

impl Pace {
    pub fn follow(&mut self, cx: &Context, is_draining: bool, is_making_room: bool) {
        if is_draining {
            let first = self.drains.map_or(cx.now, |(first, _)| first);
            self.drains = Some((first, cx.now));
        }
        let Some((first, last)) = self.drains else {
            return;
        };

        if is_making_room || last_growth(cx).is_some_and(|bought| bought > first) {
            let pause = backoff::after_buying_back(cx.group.unneeded_time, self.times_bought_back);
            self.paused_until = later(cx.now, pause);
            if !is_draining {
                self.times_bought_back = self.times_bought_back.saturating_add(1);
                self.drains = None;
            }
        } else if later(last, backoff::BUYING_BACK) < cx.now {
            self.times_bought_back = 0;
            self.drains = None;
        }
    }

    /// `may_borrow` says that a move may count on the room of machines that stay.
    pub fn check(&self, cx: &Context, may_borrow: bool) -> Result<(), Wait> {
        if cx.now < self.paused_until {
            let until = self.paused_until;
            return Err(Wait::BoughtBack { until });
        }

        let is_recent = |(_, last)| cx.now < later(last, PODS_RETURN);
        if may_borrow && self.drains.is_some_and(is_recent) {
            return Err(Wait::Settling);
        }
        Ok(())
    }
}

/// A large group takes many windows, so it gets one in each plan.
pub fn next_search(cx: &Context, is_whole_group: bool) -> Timestamp {
    if !is_whole_group {
        return cx.now;
    }
    later(
        cx.now,
        LONGEST_BETWEEN_SEARCHES.min(cx.group.unneeded_time / 10),
    )
}

pub fn ripe_at(cx: &Context, sources: &[Host], memory: &mut Memory) -> Timestamp {
    let unneeded_time = cx.group.unneeded_time;
    let since = sources
        .iter()
        .map(|source| memory.notes(source.key()).saving_since.unwrap_or(cx.now));
    let since = since.max().unwrap_or(cx.now);

    let quiet_since = since.max(last_growth(cx).unwrap_or(since));
    let overdue_at = later(since, unneeded_time.saturating_mul(PATIENCE));
    later(quiet_since, unneeded_time)
        .min(overdue_at)
        .max(of_age_at(cx, sources))
}

/// When the youngest of them reaches `minAge`.
pub fn of_age_at(cx: &Context, sources: &[Host]) -> Timestamp {
    let created = sources.iter().map(|source| source.facts.created).max();
    later(created.unwrap_or_default(), cx.policy.min_age)
}

pub fn is_overdue(cx: &Context, host: &Host, memory: &Memory) -> bool {
    let patience = cx.group.unneeded_time.saturating_mul(PATIENCE);
    let since = memory
        .machines
        .get(&host.key())
        .and_then(|notes| notes.saving_since);
    since.is_some_and(|since| later(since, patience) <= cx.now) && of_age_at(cx, &[*host]) <= cx.now
}

/// Whether the move is about to begin, so that the autoscaler should leave its machines alone. An
/// earlier hold would keep restarting its timer for a move that may never come.
pub fn is_imminent(cx: &Context, ripe_at: Timestamp) -> bool {
    ripe_at <= later(cx.now, HEAD_START)
}

pub fn check_ripe(cx: &Context, sources: &[Host], ripe_at: Timestamp) -> Result<(), Wait> {
    if cx.now < of_age_at(cx, sources) {
        return Err(Wait::MinAge);
    }
    if cx.now < ripe_at {
        return Err(Wait::Settling);
    }
    Ok(())
}

/// When the group last got a machine that is no successor.
fn last_growth(cx: &Context) -> Option<Timestamp> {
    let bought = cx
        .group
        .machines
        .iter()
        .filter(|machine| machine.replaces.is_none());
    bought
        .filter_map(|machine| Some(machine.facts?.created))
        .max()
}
