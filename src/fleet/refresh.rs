//! The autoscaler's loop: what a caller waits for, and the ids that change in each Refresh.

use std::time::Duration;

use tokio::time::Instant;

use super::entry::State;
use super::leadership::Arrival;
use super::store::keys_where;
use super::{Caller, Fleet, Happening, Refusal, Subject};
use crate::model::Text;

/// How long one cloud may hold up the groups of the others.
const GRACE: Duration = Duration::from_secs(10);
/// How long a Refresh waits for the look-ups of a new config.
const RELOAD_PATIENCE: Duration = Duration::from_secs(2);
/// Outlasts a stale listing and the autoscaler's memory of instances.
const REMEMBER_GONE: Duration = Duration::from_secs(10 * 60);

pub struct Duty {
    pub last_refresh: Option<Instant>,
    /// What was last announced.
    pub active: bool,
    /// The number of the leaders' Refreshes that succeeded.
    pub current_loop: u64,
    /// The first loop of the present leader.
    pub first_loop: u64,
    /// When it took the lead.
    pub led_since: Instant,
    /// A listing counts as fresh if it began after this stamp.
    pub activated_at: u64,
    /// When all clouds were last asked for a fresh listing.
    pub last_request: Arrival,
    /// The stamp at which ids were last given out.
    published_at: Option<u64>,
    started: Instant,
    /// Until then, one Refresh is refused if a listing is still missing.
    grace_ends: Instant,
    patience_ends: Instant,
}

impl Duty {
    pub fn new(now: Instant) -> Self {
        Self {
            last_refresh: None,
            active: false,
            current_loop: 0,
            first_loop: 1,
            led_since: now,
            activated_at: 0,
            last_request: Arrival {
                at: now,
                fresh_after: 0,
            },
            published_at: None,
            started: now,
            grace_ends: now,
            patience_ends: now,
        }
    }

    pub fn activate(&mut self, fresh_after: u64, now: Instant) {
        self.activated_at = self.activated_at.max(fresh_after);
        (self.grace_ends, self.patience_ends) = (now + GRACE, now + GRACE);
    }

    /// What earlier loops have shown of Nodes no longer counts as complete.
    pub fn start_over(&mut self, now: Instant) {
        (self.first_loop, self.led_since) = (self.current_loop + 1, now);
    }

    pub fn expect_news(&mut self, now: Instant) {
        self.patience_ends = self.patience_ends.max(now + RELOAD_PATIENCE);
    }
}

impl Fleet {
    /// The first half of a Refresh. Returns whether the caller leads: only then is this a loop.
    pub fn begin_refresh(&mut self, caller: Caller, now: Instant) -> bool {
        if !self.leadership.has_connected_leader() || self.leadership.outranks_leader(caller) {
            self.take_lead(caller, now);
        }
        if self.is_leader(caller) {
            self.duty.last_refresh = Some(now);
        }
        self.leadership.note_refresh(caller);
        self.is_leader(caller)
    }

    /// Until when a leader's Refresh had better wait for listings and look-ups, if at all.
    pub fn awaits_clouds(&self, now: Instant) -> Option<Instant> {
        let since = self.duty.activated_at.max(self.configured_at);
        let in_step = self
            .clouds
            .values()
            .all(|cloud| cloud.resolved && cloud.is_listed_after(since));
        Some(self.duty.patience_ends).filter(|ends| !in_step && now < *ends)
    }

    /// Until when any other call had better wait for a listing, if at all.
    pub fn awaits_view(&self, caller: Caller, now: Instant) -> Option<Instant> {
        let arrival = self.leadership.arrival_of(caller)?;
        let ends = arrival.at + GRACE;
        // A leader's loop must not stall on each of its many calls.
        let is_in_loop = self.is_leader(caller) && self.is_published();
        let waits =
            now < ends && !is_in_loop && !self.clouds_behind(arrival.fresh_after).is_empty();
        waits.then_some(ends)
    }

    /// The second half of a leader's Refresh.
    pub fn finish_refresh(&mut self, now: Instant) -> Result<(), Refusal> {
        let behind = self.clouds_behind(self.duty.activated_at);
        if now < self.duty.grace_ends && !behind.is_empty() {
            self.duty.grace_ends = now;
            return Err(not_listed(&behind));
        }
        self.release_absent(now);
        self.publish(now);
        self.duty.current_loop += 1;
        self.strangers.forget_before(self.duty.current_loop);
        self.review_members(now);
        for member in self.members.values_mut() {
            member.promised_max = 0;
        }
        self.node_groups(now);
        Ok(())
    }

    fn is_published(&self) -> bool {
        self.duty.published_at.is_some()
    }

    /// Gives out ids for the calls that come before a Refresh. From then on they change only
    /// in a leader's Refresh.
    pub fn prepare_view(&mut self, caller: Caller, now: Instant) -> Result<(), Refusal> {
        let is_current = self.duty.published_at.is_some_and(|stamp| {
            let has_news = self.clouds.values().any(|cloud| cloud.heard_at > stamp);
            !has_news || self.is_active(now) || self.leadership.has_refreshed(caller)
        });
        if !is_current {
            let behind = self.unready_clouds(now);
            if !self.is_published() && !behind.is_empty() {
                return Err(not_listed(&behind));
            }
            self.publish(now);
        }
        Ok(())
    }

    /// The clouds that the first inventory is still waiting for. An outage ends the wait too.
    pub fn unready_clouds(&self, now: Instant) -> Vec<Text> {
        if now < self.duty.started + GRACE {
            self.clouds_behind(0)
        } else {
            Vec::new()
        }
    }

    fn clouds_behind(&self, stamp: u64) -> Vec<Text> {
        let clouds = self.clouds.iter();
        let behind =
            clouds.filter(|(_, cloud)| !(cloud.ever_resolved && cloud.is_listed_after(stamp)));
        behind.map(|(name, _)| name.clone()).collect()
    }

    fn publish(&mut self, now: Instant) {
        let mut left_out = Vec::new();
        for (name, cloud) in &mut self.clouds {
            // A listing that is only slow hides nothing. Orders wait for it, and the rest goes on.
            let is_silent = cloud.error.is_some() && !cloud.is_listed_after(self.duty.activated_at);
            let is_out = is_silent || !cloud.is_listed_after(0);
            if is_out && !cloud.left_out {
                left_out.push(name.clone());
            }
            cloud.left_out = is_out;
        }
        for cloud in left_out {
            self.tell(
                Subject {
                    cloud,
                    ..Subject::default()
                },
                Happening::LeftOut,
            );
        }
        for group in self.groups.values_mut() {
            // A new group waits for a listing under its own config, which may adopt machines.
            group.published = self.clouds.get(&group.spec.cloud).is_some_and(|cloud| {
                !cloud.left_out && (group.published || cloud.is_listed_after(self.configured_at))
            });
        }
        self.forget_the_gone(now);
        let moved: Vec<_> = self
            .clouds
            .values_mut()
            .flat_map(|c| std::mem::take(&mut c.moved))
            .collect();
        moved.into_iter().for_each(|key| self.rehome(key));
        self.publish_members();
        self.duty.published_at = Some(self.next_stamp());
    }

    fn forget_the_gone(&mut self, now: Instant) {
        let current_loop = self.duty.current_loop;
        for key in keys_where(self.store.unsettled(), |entry| {
            entry.state == State::Gone
                && entry.since + REMEMBER_GONE <= now
                && entry.node_in(current_loop).is_none()
        }) {
            self.store.remove(key);
        }
    }

    /// Whether the autoscaler has had the chance to show every Node since the entry became known.
    pub(super) fn has_seen_whole_loop(&self, entry: &super::entry::Entry) -> bool {
        // A machine that was ordered here has been recognisable by name from the start.
        let known_from = if entry.ordered.is_some() {
            0
        } else {
            entry.known_in + 1
        };
        self.duty.current_loop > self.duty.first_loop.max(known_from)
    }
}

fn not_listed(clouds: &[Text]) -> Refusal {
    Refusal::NotReady(format!(
        "waiting for the first listing of: {}",
        clouds.join(", ")
    ))
}
