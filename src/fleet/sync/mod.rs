//! How fresh the view of each cloud is, and who is waiting for a fresher one.

mod retries;
mod stock;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::context::Stamp;
use super::groups::Spend;
use super::leadership::Arrival;
use super::{Context, Entry, EventKind, Groups, Layout, Machines, Subject};
use crate::backend::SideResource;
use crate::model::{Claim, CloudError, CloudName, Dialect, Prices};
use retries::RetryBudget;
use stock::StockWatch;
use tasks::Tasks;
pub use tasks::{Demand, Ended, Task};

/// How long one cloud may hold up the groups of the others.
const GRACE: Duration = Duration::from_secs(10);
/// How long a Refresh waits for the look-ups of a new config.
const RELOAD_PATIENCE: Duration = Duration::from_secs(2);
/// Callers that arrive within this share one listing, so that a script cannot spend the API budget.
const SHARE_LISTING: Duration = Duration::from_secs(2);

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
    /// Until then, one Refresh is refused if a listing is still missing.
    grace_ends: Instant,
    /// Until then, a Refresh waits for listings and look-ups.
    patience_ends: Instant,
    /// What the machines that are in no member cost an hour.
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
    /// The first listing showed no machine, so the credentials may be another project's.
    pub began_empty: bool,
    /// The credentials show none of the machines that the cloud's groups count on.
    pub is_another_project: bool,
    listed: Option<Listed>,
    /// When the last listing, probe or look-up came in.
    heard_at: Stamp,
    /// The present backend has looked up the groups' names.
    resolved: bool,
    ever_resolved: bool,
    /// Its groups are hidden from the autoscaler.
    left_out: bool,
}

/// The last whole listing.
struct Listed {
    stamp: Stamp,
    credentials: Credentials,
    is_empty: bool,
    /// A pool was being changed.
    is_busy: bool,
    unreadable_rows: BTreeSet<String>,
}

impl Cloud {
    pub fn is_listed_after(&self, stamp: Stamp) -> bool {
        self.view.listed.as_ref().is_some_and(|it| it.stamp > stamp)
    }

    fn is_listed_with_present_credentials(&self) -> bool {
        (self.view.listed.as_ref()).is_some_and(|it| it.credentials == self.info.credentials)
    }
}

impl Clouds {
    pub fn new(now: Instant) -> Self {
        Self {
            clouds: BTreeMap::new(),
            renamed: BTreeMap::new(),
            configured_at: Stamp::default(),
            activated_at: Stamp::default(),
            last_request: Arrival::early(now),
            kubernetes_version: None,
            started: now,
            grace_ends: now,
            patience_ends: now,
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

    pub fn present_name<'a>(&'a self, name: &'a CloudName) -> &'a CloudName {
        self.renamed.get(name).unwrap_or(name)
    }

    /// What a providerID says in the terms of each cloud.
    pub fn claims(&self, provider_id: &str) -> impl Iterator<Item = (&CloudName, Claim)> {
        (self.iter()).map(move |(name, cloud)| (name, (cloud.info.dialect.claim)(provider_id)))
    }

    /// Takes a config's clouds, whose new backends have everything to look up again.
    pub fn configure(&mut self, layout: &Layout, old_groups: &Groups, cx: &mut Context) {
        self.configured_at = cx.next_stamp();
        self.patience_ends = self.patience_ends.max(cx.now + RELOAD_PATIENCE);
        self.follow_renames(layout, old_groups);
        let mut old_clouds = std::mem::take(&mut self.clouds);
        for (name, info) in &layout.clouds {
            let old = old_clouds.remove(name).map(|old| (old.view, old.tasks));
            let (view, tasks) = old.unwrap_or_default();
            let mut cloud = Cloud {
                info: info.clone(),
                view,
                tasks,
                retries: RetryBudget::full(cx.now),
                stock: StockWatch::default(),
            };
            cloud.start_over(cx.now);
            self.clouds.insert(name.clone(), cloud);
        }
    }

    /// A cloud that goes is one that comes if they have the same credentials, or a group in common.
    fn follow_renames(&mut self, layout: &Layout, old_groups: &Groups) {
        (self.renamed).retain(|old, _| !layout.clouds.contains_key(old));
        for (new, info) in &layout.clouds {
            let had_group_of_new = |name: &CloudName| {
                let specs = layout.groups.iter().filter(|spec| spec.cloud == *new);
                let mut groups = specs.filter_map(|spec| old_groups.get(&spec.name));
                groups.any(|group| group.spec.cloud == *name)
            };
            let old = self.clouds.iter().find(|(name, cloud)| {
                !self.clouds.contains_key(new)
                    && !layout.clouds.contains_key(*name)
                    && cloud.info.dialect.kind == info.dialect.kind
                    && (cloud.info.credentials == info.credentials || had_group_of_new(name))
            });
            let old = old.map(|(name, _)| name.clone());
            if let Some((old, cloud)) = old.and_then(|name| self.clouds.remove_entry(&name)) {
                self.clouds.insert(new.clone(), cloud);
                for name in self.renamed.values_mut().filter(|name| **name == old) {
                    name.clone_from(new);
                }
                self.renamed.insert(old, new.clone());
            }
        }
    }

    /// Has every cloud listed, unless the leader has `just_called` and so no other replica can have
    /// changed them. Returns the stamp after which a listing is fresh.
    pub fn request_fresh_view(&mut self, just_called: bool, cx: &mut Context) -> Stamp {
        if just_called {
            return self.activated_at;
        }
        if self.last_request.at + SHARE_LISTING <= cx.now {
            let fresh_after = cx.next_stamp();
            self.last_request = Arrival {
                at: cx.now,
                fresh_after,
            };
            for cloud in self.clouds.values_mut() {
                cloud.request_fresh_view(cx.now);
            }
        }
        self.last_request.fresh_after
    }

    /// From now on, orders wait for a listing that began after `stamp`.
    pub fn require_view_after(&mut self, stamp: Stamp) {
        self.activated_at = self.activated_at.max(stamp);
    }

    /// A new leader's Refresh waits a while for that listing too.
    pub fn begin_grace(&mut self, now: Instant) {
        (self.grace_ends, self.patience_ends) = (now + GRACE, now + GRACE);
    }

    /// Ends the grace if a cloud is still behind within it, and returns those clouds.
    pub fn spend_grace(&mut self, now: Instant) -> Option<Vec<CloudName>> {
        let behind = self.behind(self.activated_at);
        if self.grace_ends <= now || behind.is_empty() {
            return None;
        }
        self.grace_ends = now;
        Some(behind)
    }

    /// Until when a leader's Refresh had better wait for listings and look-ups, if at all.
    pub fn awaited_by_refresh(&self, now: Instant) -> Option<Instant> {
        let since = self.activated_at.max(self.configured_at);
        let in_step =
            (self.clouds.values()).all(|it| it.view.resolved && it.is_listed_after(since));
        let inventory = (!in_step && now < self.patience_ends).then_some(self.patience_ends);
        inventory.max(self.awaited_stock(now))
    }

    /// Whether every cloud has answered the look-up of the present config, or has failed to.
    pub fn have_been_asked(&self) -> bool {
        (self.clouds.values()).all(|it| it.view.resolved || it.view.error.is_some())
    }

    pub fn leftover_spend(&self) -> Spend {
        self.leftover_spend
    }

    pub fn count_leftovers(&mut self, machines: &Machines) {
        let price = |(_, entry): (_, &Entry)| {
            let prices = &self.get(&entry.cloud)?.info.prices;
            let machine = entry.machine().filter(|_| entry.member.is_none())?;
            Some(Spend::of(1, prices.of_machine(machine)))
        };
        self.leftover_spend = machines.leftovers().filter_map(price).sum();
    }

    /// Until when a caller had better wait for the listings that its arrival has set off, if at all.
    pub fn awaited_since(&self, arrival: Arrival, now: Instant) -> Option<Instant> {
        let ends = arrival.at + GRACE;
        (now < ends && !self.behind(arrival.fresh_after).is_empty()).then_some(ends)
    }

    /// The clouds that the first inventory is still waiting for. An outage ends the wait too.
    pub fn unready(&self, now: Instant) -> Vec<CloudName> {
        if self.started + GRACE <= now {
            return Vec::new();
        }
        self.behind(Stamp::default())
    }

    fn behind(&self, stamp: Stamp) -> Vec<CloudName> {
        let behind =
            (self.iter()).filter(|(_, it)| !(it.view.ever_resolved && it.is_listed_after(stamp)));
        behind.map(|(name, _)| name.clone()).collect()
    }

    pub fn has_news_since(&self, stamp: Stamp) -> bool {
        self.clouds.values().any(|it| it.view.heard_at > stamp)
    }

    /// Whether the cloud has been listed since this davit became active.
    pub fn is_in_step(&self, name: &str) -> bool {
        (self.get(name)).is_some_and(|it| it.is_listed_after(self.activated_at))
    }

    /// Whether its last listing showed a pool being changed.
    pub fn is_busy(&self, name: &str) -> bool {
        let listed = self.get(name).and_then(|it| it.view.listed.as_ref());
        listed.is_some_and(|it| it.is_busy)
    }

    pub fn takes_orders(&self, name: &str) -> bool {
        let is_ready = |it: &Cloud| it.view.resolved && it.is_listed_with_present_credentials();
        self.is_in_step(name) && self.get(name).is_some_and(is_ready)
    }

    /// Whether its offers and its machines are both known under the present config.
    pub fn is_current(&self, name: &str) -> bool {
        let is_listed = |it: &Cloud| it.is_listed_after(self.configured_at);
        self.takes_orders(name) && self.get(name).is_some_and(is_listed)
    }

    pub fn is_another_project(&self, name: &str) -> bool {
        self.get(name).is_some_and(|it| it.view.is_another_project)
    }

    /// Whether the cloud's credentials are known to be those of the project that has the machine.
    /// With others, "not found" would mean nothing.
    pub fn has_credentials_for(&self, entry: &Entry) -> bool {
        (self.get(&entry.cloud)).is_some_and(|it| it.info.credentials == entry.seen_with)
    }

    pub fn may_write_to(&self, entry: &Entry) -> bool {
        entry.absence().is_none() && self.has_credentials_for(entry)
    }

    /// `has_hidden` tells whether a cloud's credentials hide a machine that a group counts on.
    pub fn review_projects(&mut self, has_hidden: impl Fn(&CloudName) -> bool) {
        for (name, cloud) in &mut self.clouds {
            let is_empty = cloud.view.listed.as_ref().is_some_and(|it| it.is_empty);
            cloud.view.is_another_project = is_empty && has_hidden(name);
        }
    }

    /// Hides the groups of the clouds that fail and have no fresh listing. A listing that is only slow
    /// hides nothing: orders wait for it, and the rest goes on.
    pub fn leave_out_the_silent(&mut self, cx: &mut Context) {
        for (name, cloud) in &mut self.clouds {
            let is_silent = cloud.view.error.is_some() && !cloud.is_listed_after(self.activated_at);
            let is_out = is_silent || cloud.view.listed.is_none();
            if !std::mem::replace(&mut cloud.view.left_out, is_out) && is_out {
                cx.tell(Subject::of_cloud(name), EventKind::LeftOut);
            }
        }
    }

    /// A new group waits for a listing under its own config, which may adopt machines.
    pub fn may_publish(&self, name: &str, is_new_group: bool) -> bool {
        self.get(name).is_some_and(|cloud| {
            !cloud.view.left_out && (!is_new_group || cloud.is_listed_after(self.configured_at))
        })
    }
}
