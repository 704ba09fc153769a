//! Asks the clouds for fresh listings when a caller arrives, and says how long calls wait for them.

use std::time::Duration;

use tokio::time::Instant;

use super::Clouds;
use crate::fleet::Context;
use crate::fleet::context::Stamp;
use crate::fleet::leadership::Arrival;
use crate::model::CloudName;

/// How long one cloud may hold up the groups of the others.
const GRACE: Duration = Duration::from_secs(10);
/// Callers that arrive within this share one listing, so that a script cannot spend the API budget.
const SHARE_LISTING: Duration = Duration::from_secs(2);

impl Clouds {
    /// Has every cloud listed, and returns the stamp after which a listing is fresh.
    ///
    /// No listing is needed if the leader has just called, because then no other replica can have
    /// changed anything.
    pub fn request_fresh_view(&mut self, leader_just_called: bool, cx: &mut Context) -> Stamp {
        if leader_just_called {
            return self.activated_at;
        }

        if self.last_request.at + SHARE_LISTING <= cx.now {
            self.last_request = Arrival {
                at: cx.now,
                fresh_after: cx.next_stamp(),
            };
            for cloud in self.clouds.values_mut() {
                cloud.request_fresh_view(cx.now);
            }
        }
        self.last_request.fresh_after
    }

    /// Makes orders wait for a listing that began after `stamp`.
    pub fn require_view_after(&mut self, stamp: Stamp) {
        self.activated_at = self.activated_at.max(stamp);
    }

    /// Begins the grace period in which a new leader's Refresh waits for fresh listings.
    pub fn begin_grace(&mut self, now: Instant) {
        self.grace_ends = now + GRACE;
        self.refresh_waits_until = now + GRACE;
    }

    /// If some clouds have no fresh listing during the grace period, ends the period and returns
    /// them. They therefore cost the other clouds one Refresh at most.
    pub fn spend_grace(&mut self, now: Instant) -> Option<Vec<CloudName>> {
        let behind = self.not_listed_after(self.activated_at);
        if self.grace_ends <= now || behind.is_empty() {
            return None;
        }

        self.grace_ends = now;
        Some(behind)
    }

    /// Until when a leader's Refresh should wait for listings, look-ups and stock, if at all.
    pub fn refresh_wait_deadline(&self, now: Instant) -> Option<Instant> {
        let since = self.activated_at.max(self.configured_at);
        let are_all_fresh = self
            .clouds
            .values()
            .all(|cloud| cloud.view.resolved && cloud.is_listed_after(since));

        let for_stock = self.awaited_stock(now);
        if are_all_fresh || self.refresh_waits_until <= now {
            return for_stock;
        }
        for_stock.max(Some(self.refresh_waits_until))
    }

    /// Until when a caller should wait for the listings that its arrival has started, if at all.
    pub fn awaited_since(&self, arrival: Arrival, now: Instant) -> Option<Instant> {
        let deadline = arrival.at + GRACE;
        if deadline <= now || self.not_listed_after(arrival.fresh_after).is_empty() {
            return None;
        }
        Some(deadline)
    }

    /// The clouds whose first listing davit is still waiting for. The wait ends with the grace
    /// period, so that an outage does not keep davit from becoming ready.
    pub fn unready(&self, now: Instant) -> Vec<CloudName> {
        if self.started + GRACE <= now {
            return Vec::new();
        }
        self.not_listed_after(Stamp::default())
    }

    /// The clouds that have no listing that began after `stamp`, or have never answered a look-up.
    fn not_listed_after(&self, stamp: Stamp) -> Vec<CloudName> {
        self.iter()
            .filter(|(_, cloud)| !cloud.view.ever_resolved || !cloud.is_listed_after(stamp))
            .map(|(name, _)| name.clone())
            .collect()
    }
}
