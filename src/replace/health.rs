//! Distinguishes a dead machine from an outage that new machines would not fix.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::node_state::Recovery;
use super::progress::later;
use super::{Group, Machine, Memory, NodeState, Site, Snapshot, Stage, Wait, backoff};
use crate::model::{GroupName, Options};

/// After a network partition, the kubelets come back over a minute or so.
const SHORTEST_RECOVERY: Duration = Duration::from_mins(2);

/// Counts of Nodes by health, for the cluster, each group and each location.
#[derive(Default)]
pub struct Health<'a> {
    cluster: Count,
    groups: BTreeMap<&'a GroupName, Count>,
    sites: BTreeMap<Site, Count>,
    failing: BTreeSet<Site>,
}

/// Machines that someone has stopped, and Nodes that are still starting, are not counted.
#[derive(Clone, Copy, Default)]
struct Count {
    healthy: u32,
    unready: u32,
    /// Nodes that have only just recovered, so the others may be about to.
    recovering: u32,
    /// Nodes that have only just joined. When a partition ends, the machines that it kept from
    /// joining do so.
    newcomers: u32,
    /// Machines that have no Node after the provision time.
    unjoined: u32,
}

impl<'a> Health<'a> {
    pub fn of(snapshot: &Snapshot<'a>, memory: &mut Memory) -> Self {
        let now = snapshot.now;
        let mut health = Self::default();

        for other in &snapshot.other_nodes {
            let state = other.node.state;
            let count = Count::of_node(state, Options::PROVISION_TIME, Duration::ZERO, now);
            health.cluster.add(count);
        }

        for group in &snapshot.groups {
            for machine in &group.machines {
                let Some(facts) = machine.facts else {
                    continue;
                };
                let count = Count::of_machine(machine, group, now);
                let name = &group.spec.name;
                let site = group.site(&facts.location.id);

                health.cluster.add(count);
                health.groups.entry(name).or_default().add(count);
                health.sites.entry(site).or_default().add(count);
            }
        }

        health.find_failing_sites(&mut memory.failing_sites, now);
        health
    }

    /// A location stays failing while its machines are replaced, until one of its Nodes is healthy.
    fn find_failing_sites(&mut self, remembered: &mut BTreeMap<Site, Timestamp>, now: Timestamp) {
        remembered.retain(|site, last_seen| {
            let count = self.count(site);
            if count.unready > 0 {
                *last_seen = now;
            }
            count.healthy == 0 && now < later(*last_seen, backoff::AFTER_LOCATION_FAILURE)
        });

        for (site, count) in &self.sites {
            let lost = count.unready + count.recovering;
            let affected = lost + count.unjoined;

            // A bad image also keeps machines from joining, so at least one Node must have been
            // lost.
            if lost > 0 && affected >= 2 && affected > count.healthy {
                remembered.insert(site.clone(), now);
            }
        }
        self.failing = remembered.keys().cloned().collect();
    }

    /// Stops repair while more than a third of the group or of the cluster is NotReady, rounded up.
    pub fn check_breakers(&self, group: &Group) -> Result<(), Wait> {
        let of_group = self.groups.get(&group.spec.name);
        let of_group = of_group.copied().unwrap_or_default();

        for (scope, count) in [("group", of_group), ("cluster", self.cluster)] {
            let unready = count.unready + count.recovering;
            let total = unready + count.healthy;
            if unready > total.div_ceil(3) {
                return Err(Wait::Breaker {
                    scope,
                    unready,
                    total,
                });
            }
        }
        Ok(())
    }

    /// Whether most Nodes of the location have been lost together.
    pub fn is_failing(&self, site: &Site) -> bool {
        self.failing.contains(site)
    }

    /// Whether Nodes have just recovered or joined in a failing location.
    pub fn is_recovering(&self, site: &Site) -> bool {
        let count = self.count(site);
        self.is_failing(site) && count.recovering + count.newcomers > 0
    }

    pub fn has_ready_node(&self, site: &Site) -> bool {
        let count = self.count(site);
        count.healthy + count.recovering + count.newcomers > 0
    }

    fn count(&self, site: &Site) -> Count {
        self.sites.get(site).copied().unwrap_or_default()
    }
}

impl Count {
    fn of_machine(machine: &Machine, group: &Group, now: Timestamp) -> Self {
        if !machine.is_live() || machine.stage == Stage::Stopped {
            return Self::default();
        }

        let Some(node) = machine.node else {
            let is_overdue = machine
                .facts
                .is_some_and(|facts| facts.age(now) >= group.provision_time);
            return Self {
                unjoined: is_overdue.into(),
                ..Self::default()
            };
        };

        let policy = group.spec.replace.as_ref();
        let unready_for = policy
            .and_then(|policy| policy.unready_for)
            .unwrap_or_default();
        Self::of_node(node.state, group.provision_time, unready_for, now)
    }

    fn of_node(
        node: &NodeState,
        provision_time: Duration,
        unready_for: Duration,
        now: Timestamp,
    ) -> Self {
        let mut count = Self::default();
        if node.is_starting(provision_time, now) {
            return count;
        }

        // A short outage does not count, because the Nodes that shared it are not candidates for
        // repair yet.
        let is_recovering = |recovery: Recovery| {
            recovery.outage.saturating_add(SHORTEST_RECOVERY) >= unready_for
                && now < later(recovery.at, unready_for.max(SHORTEST_RECOVERY))
        };

        // A Node that was cut off in its first minute counts as never Ready, and so has no
        // recovery. It is a newcomer from the time at which it becomes Ready.
        let arrival = match node.ready_since {
            Some(since) if node.recovered.is_none() && since <= now => since.max(node.created),
            _ => node.created,
        };

        if !node.is_ready() {
            count.unready = 1;
        } else if node.recovered.is_some_and(is_recovering) {
            count.recovering = 1;
        } else if now < later(arrival, SHORTEST_RECOVERY) {
            count.newcomers = 1;
        } else {
            count.healthy = 1;
        }
        count
    }

    fn add(&mut self, other: Self) {
        self.healthy += other.healthy;
        self.unready += other.unready;
        self.recovering += other.recovering;
        self.newcomers += other.newcomers;
        self.unjoined += other.unjoined;
    }
}
