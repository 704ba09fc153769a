//! Tracks how fresh davit's view of each cloud is, and what that view allows davit to do.

mod answers;
mod configure;
mod retries;
mod stock;
mod tasks;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::context::Stamp;
use super::groups::Spend;
use super::leadership::Arrival;
use super::{Context, Entry, EventKind, Machines, Subject};
use crate::backend::SideResource;
use crate::model::{Claim, CloudError, CloudName, Dialect, Prices};
pub use answers::TaskResult;
use retries::RetryBudget;
use stock::StockWatch;
use tasks::Tasks;
pub use tasks::{Demand, Task};

#[derive(Clone)]
pub struct CloudInfo {
    pub dialect: &'static Dialect,
    pub prices: Prices,
    pub credentials: Credentials,
}

/// A hash of a cloud's endpoint and credentials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Credentials(pub u32);

pub struct Clouds {
    clouds: BTreeMap<CloudName, Cloud>,
    /// The present names of renamed clouds, for the calls that began under the old ones.
    renamed: BTreeMap<CloudName, CloudName>,
    /// When the backends were last replaced.
    configured_at: Stamp,
    /// A listing is fresh enough for the leader if it began after this.
    activated_at: Stamp,
    /// When all clouds were last asked for a fresh listing.
    last_request: Arrival,
    /// The cluster's own version, once it is known.
    kubernetes_version: Option<String>,
    started: Instant,
    /// Until this time, one Refresh is refused if a listing is still missing.
    grace_ends: Instant,
    /// Until this time, a Refresh waits for listings and look-ups.
    refresh_waits_until: Instant,
    /// The hourly cost of the machines that are in no member.
    leftover_spend: Spend,
}

pub struct Cloud {
    pub info: CloudInfo,
    pub view: CloudView,
    tasks: Tasks,
    retries: RetryBudget,
    stock: StockWatch,
}

/// What a cloud's answers have shown so far.
#[derive(Default)]
pub struct CloudView {
    /// When the cloud last confirmed the inventory.
    pub confirmed: Option<Instant>,
    pub error: Option<CloudError>,
    pub side_resources: Vec<SideResource>,
    /// The first listing showed no machine, so the credentials may be for another project.
    pub began_empty: bool,
    /// The credentials show none of the machines that the cloud's groups count on.
    pub is_another_project: bool,
    last_listing: Option<LastListing>,
    /// When the last listing, probe or look-up ended.
    answered_at: Stamp,
    /// The present backend has looked up the names in the groups' config.
    resolved: bool,
    /// This backend or an earlier one has done so.
    ever_resolved: bool,
    /// The cloud's groups are hidden from the autoscaler.
    left_out: bool,
}

/// What davit keeps of the last complete listing.
struct LastListing {
    stamp: Stamp,
    credentials: Credentials,
    is_empty: bool,
    /// A pool was being resized.
    is_busy: bool,
    unreadable_rows: BTreeSet<String>,
}

impl Cloud {
    /// Whether a listing that began after `stamp` has succeeded.
    pub fn is_listed_after(&self, stamp: Stamp) -> bool {
        let listing = self.view.last_listing.as_ref();
        listing.is_some_and(|listing| listing.stamp > stamp)
    }

    fn is_listed_with_present_credentials(&self) -> bool {
        let listing = self.view.last_listing.as_ref();
        listing.is_some_and(|listing| listing.credentials == self.info.credentials)
    }

    fn is_busy(&self) -> bool {
        let listing = self.view.last_listing.as_ref();
        listing.is_some_and(|listing| listing.is_busy)
    }
}

impl Clouds {
    pub fn new(now: Instant) -> Self {
        Self {
            clouds: BTreeMap::new(),
            renamed: BTreeMap::new(),
            configured_at: Stamp::default(),
            activated_at: Stamp::default(),
            last_request: Arrival::accepting_any_listing(now),
            kubernetes_version: None,
            started: now,
            grace_ends: now,
            refresh_waits_until: now,
            leftover_spend: Spend::default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Cloud> {
        self.clouds.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&CloudName, &Cloud)> {
        self.clouds.iter()
    }

    pub fn credentials(&self, name: &str) -> Option<Credentials> {
        Some(self.get(name)?.info.credentials)
    }

    pub fn current_name<'a>(&'a self, name: &'a CloudName) -> &'a CloudName {
        self.renamed.get(name).unwrap_or(name)
    }

    /// What a providerID says in the terms of each cloud.
    pub fn claims(&self, provider_id: &str) -> impl Iterator<Item = (&CloudName, Claim)> {
        self.iter()
            .map(move |(name, cloud)| (name, (cloud.info.dialect.claim)(provider_id)))
    }

    /// Whether every cloud has answered the look-up of the present config, or has failed to.
    pub fn have_all_answered(&self) -> bool {
        self.clouds
            .values()
            .all(|cloud| cloud.view.resolved || cloud.view.error.is_some())
    }

    pub fn has_answer_since(&self, stamp: Stamp) -> bool {
        self.clouds
            .values()
            .any(|cloud| cloud.view.answered_at > stamp)
    }

    pub fn leftover_spend(&self) -> Spend {
        self.leftover_spend
    }

    pub fn count_leftovers(&mut self, machines: &Machines) {
        let mut spend = Spend::default();
        for (_, entry) in machines.leftovers() {
            if entry.member.is_none()
                && let Some(machine) = entry.machine()
                && let Some(cloud) = self.get(&entry.cloud)
            {
                spend = spend + Spend::of(1, cloud.info.prices.of_machine(machine));
            }
        }
        self.leftover_spend = spend;
    }

    /// Whether the cloud has been listed since this replica became active.
    pub fn is_synced(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|cloud| cloud.is_listed_after(self.activated_at))
    }

    /// Whether the cloud's last listing showed a pool being resized.
    pub fn is_busy(&self, name: &str) -> bool {
        self.get(name).is_some_and(Cloud::is_busy)
    }

    pub fn is_failing(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|cloud| cloud.view.error.is_some())
    }

    pub fn takes_orders(&self, name: &str) -> bool {
        let is_ready =
            |cloud: &Cloud| cloud.view.resolved && cloud.is_listed_with_present_credentials();
        self.is_synced(name) && self.get(name).is_some_and(is_ready)
    }

    /// Whether the cloud's offers and its machines are both known under the present config.
    pub fn is_current(&self, name: &str) -> bool {
        let is_listed = |cloud: &Cloud| cloud.is_listed_after(self.configured_at);
        self.takes_orders(name) && self.get(name).is_some_and(is_listed)
    }

    pub fn is_another_project(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|cloud| cloud.view.is_another_project)
    }

    /// Whether the cloud's credentials are known to be for the project that has the machine. With
    /// other credentials, "not found" would mean nothing.
    pub fn has_credentials_for(&self, entry: &Entry) -> bool {
        self.credentials(&entry.cloud) == Some(entry.seen_with)
    }

    pub fn may_write_to(&self, entry: &Entry) -> bool {
        entry.absence().is_none() && self.has_credentials_for(entry)
    }

    /// Works out which clouds seem to have been given the credentials of another project.
    pub fn review_projects(&mut self, machines: &Machines) {
        for (name, cloud) in &mut self.clouds {
            let listing = cloud.view.last_listing.as_ref();
            let is_empty = listing.is_some_and(|listing| listing.is_empty);
            cloud.view.is_another_project = is_empty && machines.has_hidden_by_credentials(name);
        }
    }

    /// Hides the groups of the clouds that have never been listed, or that fail and have no fresh
    /// listing. A fresh listing that is only slow hides nothing: orders wait for it, and the rest
    /// goes on.
    pub fn leave_out_unlisted(&mut self, cx: &mut Context) {
        for (name, cloud) in &mut self.clouds {
            let is_down = cloud.view.error.is_some() && !cloud.is_listed_after(self.activated_at);
            let is_left_out = is_down || cloud.view.last_listing.is_none();

            if is_left_out && !cloud.view.left_out {
                cx.emit(Subject::of_cloud(name), EventKind::LeftOut);
            }
            cloud.view.left_out = is_left_out;
        }
    }

    /// Whether the autoscaler may be told of a group in this cloud. A new group waits for a listing
    /// under its own config, because that config may adopt machines.
    pub fn may_publish(&self, name: &str, is_new_group: bool) -> bool {
        let Some(cloud) = self.get(name) else {
            return false;
        };

        let awaits_listing = is_new_group && !cloud.is_listed_after(self.configured_at);
        !cloud.view.left_out && !awaits_listing
    }
}
