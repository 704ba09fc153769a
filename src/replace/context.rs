//! The state that planning works with: a read-only [`Context`] for each group, and one mutable
//! [`Planner`] for all of them.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::candidates::{self, Outdated};
use super::links::Links;
use super::snapshot::Worker;
use super::spending::Spending;
use super::survey::{self, Destinations};
use super::{
    Group, Health, Machine, Member, Memory, Need, RETIRING_TAINT, Restart, Site, Snapshot,
    consolidation,
};
use crate::model::{Key, Policy};
use crate::scheduling::Pod;

/// Kubernetes and the cloud controller manager remove taints with these prefixes once a Node is
/// ready for pods.
const STARTUP_TAINT_PREFIXES: [&str; 2] =
    ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

/// What is known about one group. Planning does not change it.
pub struct Context<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub now: Timestamp,
    pub group: &'a Group<'a>,
    pub policy: &'a Policy,
    pub health: &'a Health<'a>,
    pub links: Links<'a>,
    pub workers: Vec<(Worker<'a>, Outdated)>,
    /// How many machines the group replaces at a time.
    pub budget: u32,
    /// By how many machines the group is above its maximum, not counting the active successors.
    pub excess: u32,
    /// The successors of the replacements that are under way, once the cloud has created them.
    active_successors: BTreeSet<Key>,
    /// The fingerprints of the launch configurations that the group would order now.
    fingerprints: BTreeSet<String>,
    /// A look-up in the cloud has failed, so `fingerprints` may be incomplete.
    has_unknown_fingerprint: bool,
}

/// What planning changes, across all groups.
pub struct Planner<'a> {
    pub destinations: Destinations<'a>,
    pub memory: Memory,
    pub spending: Spending,
    /// How many more objects this plan may look at to advance replacements.
    pub effort_for_steps: usize,
    /// How many more objects this plan may look at to find savings.
    pub effort_for_savings: usize,
    /// Each need with the old machine that has it.
    pub needs: Vec<(Key, Need)>,
    pub restarts: Vec<Restart>,
}

impl<'a> Context<'a> {
    /// Skips the groups that have no replacement policy.
    pub fn for_each_group(
        snapshot: &'a Snapshot<'a>,
        health: &'a Health,
        memory: &Memory,
    ) -> Vec<Self> {
        snapshot
            .groups
            .iter()
            .filter_map(|group| Self::new(snapshot, group, health, memory))
            .collect()
    }

    fn new(
        snapshot: &'a Snapshot<'a>,
        group: &'a Group<'a>,
        health: &'a Health,
        memory: &Memory,
    ) -> Option<Self> {
        let policy = group.spec.policy()?;
        let now = snapshot.now;
        let links = Links::of(group);

        let mut workers = Vec::new();
        let mut active_successors = BTreeSet::new();
        for worker in group.workers() {
            let outdated = candidates::why_outdated(&worker, group, policy, now);
            workers.push((worker, outdated));

            if let Some(progress) = memory.stored(worker.key())
                && progress.is_under_way()
                && let Some(successor) = links.live_successor_in(progress)
                && successor.facts.is_some()
            {
                active_successors.insert(successor.key);
            }
        }

        // A budget in percent applies to the group's size without its successors, and at most to
        // its maximum.
        let size = group.live.saturating_sub(active_successors.len() as u32);
        let budget = policy.budget.of(size.min(group.spec.max_size));

        let mut fingerprints = BTreeSet::new();
        let mut has_unknown_fingerprint = false;
        for member in group.offered_members() {
            if let Some(offer) = member.launch_config.offer
                && offer.problem.is_none()
            {
                fingerprints.insert(member.launch_config.fingerprint());
            }
            has_unknown_fingerprint |= member.awaits_lookup();
        }

        Some(Self {
            snapshot,
            now,
            group,
            policy,
            health,
            links,
            workers,
            budget,
            excess: size.saturating_sub(group.spec.max_size),
            active_successors,
            fingerprints,
            has_unknown_fingerprint,
        })
    }

    pub fn is_active_successor(&self, worker: &Worker) -> bool {
        self.active_successors.contains(&worker.key())
    }

    /// Whether the group would order this launch configuration now. In doubt, the answer is yes.
    pub fn may_still_order(&self, fingerprint: &str) -> bool {
        self.has_unknown_fingerprint
            || self.fingerprints.is_empty()
            || self.fingerprints.contains(fingerprint)
    }

    pub fn site_of(&self, worker: &Worker) -> Site {
        self.group.site(&worker.facts.location.id)
    }

    pub fn is_in_failing_location(&self, member: &Member) -> bool {
        member
            .location()
            .is_some_and(|location| self.health.is_failing(&self.group.site(location)))
    }

    /// The pods that a drain of the worker would have to move.
    pub fn pods_to_evict(&self, worker: &Worker) -> impl Iterator<Item = &'a Pod> {
        let Snapshot { rules, cluster, .. } = *self.snapshot;
        rules.evicted_from(cluster, &worker.node.spec.name)
    }

    pub fn is_empty(&self, worker: &Worker) -> bool {
        self.pods_to_evict(worker).next().is_none()
    }

    /// Whether `new` is Ready, and has only taints that the group or `old` has too.
    pub fn accepts_pods(&self, new: &Worker, old: Option<&Machine>) -> bool {
        let state = new.node.state;
        if !state.is_ready() || state.tainted_for_deletion.is_some() {
            return false;
        }

        new.node
            .spec
            .hard_taints()
            .all(|taint| taint.key == RETIRING_TAINT || self.is_permanent_taint(&taint.key, old))
    }

    fn is_permanent_taint(&self, key: &str, old: Option<&Machine>) -> bool {
        let config = &self.group.spec.node;
        let has_startup_prefix = STARTUP_TAINT_PREFIXES
            .iter()
            .any(|prefix| key.starts_with(prefix));
        if has_startup_prefix || config.is_startup_taint(key) {
            return false;
        }

        let old_node = old.and_then(|old| old.node);
        let of_old_node = old_node.iter().flat_map(|node| node.spec.hard_taints());
        let of_group = config.inherited.taints.iter().chain(&config.taints);
        of_group.chain(of_old_node).any(|taint| taint.key == key)
    }
}

impl<'a> Planner<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, contexts: &[Context<'a>], memory: Memory) -> Self {
        Self {
            destinations: Destinations::of(snapshot, contexts),
            memory,
            spending: Spending::new(snapshot),
            effort_for_steps: survey::EFFORT_FOR_STEPS,
            effort_for_savings: consolidation::EFFORT,
            needs: Vec::new(),
            restarts: Vec::new(),
        }
    }

    pub fn use_effort_for_steps(&mut self, effort: usize) {
        self.effort_for_steps = self.effort_for_steps.saturating_sub(effort);
    }

    pub fn use_effort_for_savings(&mut self, effort: usize) {
        self.effort_for_savings = self.effort_for_savings.saturating_sub(effort);
    }
}
