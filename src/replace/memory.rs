//! What one plan leaves for the next. It is only a cache: losing it delays replacements, and never
//! costs a machine.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use jiff::Timestamp;

use super::consolidation::GroupMemory;
use super::progress::later;
use super::survey::Verdict;
use super::{Node, Progress, Site, Snapshot, Stage, Wait, backoff};
use crate::model::{GroupName, Key, MachineName, MemberId, Reason};

/// For this long after a step is inherited, the cloud's listing may not show its successor yet.
const LISTING_LAG: Duration = Duration::from_mins(2);

/// The last steps that the previous leader wrote arrive within this time.
const HANDOVER: Duration = Duration::from_secs(30);

/// While the watch lags, each plan may propose another step, and any of them may reach the Node.
const MAX_PROPOSALS: usize = 64;

#[derive(Clone, Default)]
pub struct Memory {
    /// When this replica became the leader. `None` while another may be writing steps.
    leading_since: Option<Timestamp>,
    pub(super) plan_count: usize,
    pub(super) machines: BTreeMap<Key, MachineMemory>,
    pub(super) groups: BTreeMap<GroupName, GroupMemory>,
    /// When each location was last seen to fail.
    pub(super) failing_sites: BTreeMap<Site, Timestamp>,
    /// When each group last began to repair a Node that had never been Ready.
    pub(super) never_ready_repairs: BTreeMap<GroupName, Timestamp>,
}

/// What is remembered about one machine.
#[derive(Clone, Default)]
pub struct MachineMemory {
    /// The step on its Node, if davit trusts it.
    pub stored: Option<Box<Progress>>,
    /// This replica has seen its Node since it became the leader.
    has_seen_node: bool,
    /// How often the Node's step had changed at the time of the last plan.
    step_changes: u32,
    /// The steps that this process has sent to the Node since the stored one.
    proposed: Vec<Progress>,
    /// This process has also asked to remove the stored step.
    has_proposed_removal: bool,
    /// When this process found the stored step, if a previous leader wrote it.
    inherited_at: Option<Timestamp>,
    /// The Node has shown a step that davit did not write, and begins nothing until this time.
    pub distrusted_until: Option<Timestamp>,
    /// Until this time, the cloud may not list a successor that the previous leader ordered.
    pub awaits_listing_until: Option<Timestamp>,

    pub candidacy: Option<Candidacy>,
    pub verdict: Option<Box<Verdict>>,
    /// The last plan asked for a verdict on its pods, for a replacement with this reason.
    pub wants_verdict: Option<Reason>,
    /// This process has ordered the successor that the stored step names.
    pub has_ordered: bool,
    pub purchases: Vec<Purchase>,

    /// Since when its pods have been unable to leave, although its successor accepts pods.
    pub obstructed_since: Option<Timestamp>,
    /// Since when the obstacle has been a pod that fits nowhere.
    pub misfit_since: Option<Timestamp>,
    /// When it last had to wait for the drain of an earlier Node.
    pub last_queued: Option<Timestamp>,
    /// The last plan held it from scale-down.
    pub was_held: bool,
    /// Since when the autoscaler has been free to drain it.
    pub released_since: Option<Timestamp>,

    /// Since when the searches that include it have found a saving.
    pub saving_since: Option<Timestamp>,
    /// How many searches in a row have included it and found no saving.
    pub failed_searches: u8,
    /// Since when it has been empty in a group that is above its minimum.
    pub unneeded_since: Option<Timestamp>,
    /// What kept it from a saving in the last search.
    pub saving_wait: Option<Box<Wait>>,
    pub small_saving: Option<Box<SmallSaving>>,
    /// The machines of its merge, itself included. The first of them orders the successor.
    pub partners: Box<[Key]>,
}

/// A cheaper member that could run a machine's pods, but saves too little to be worth the move.
#[derive(Clone)]
pub struct SmallSaving {
    pub member: MemberId,
    /// The saving as a share of the machine's own price.
    pub share: f64,
}

/// Why a machine is a replacement candidate, and since when.
#[derive(Clone, Copy, PartialEq)]
pub struct Candidacy {
    pub reason: Reason,
    pub is_empty: bool,
    /// Since when the other two fields have been unchanged, with no hold on the machine.
    pub since: Timestamp,
}

/// A successor that the cloud has accepted.
#[derive(Clone)]
pub struct Purchase {
    pub name: MachineName,
    pub created: Timestamp,
    /// The fingerprint of its launch configuration.
    pub fingerprint: String,
    pub has_run: bool,
}

impl Memory {
    /// Another replica may write steps from now on, so the next plan inherits the steps it finds.
    pub fn stop_leading(&mut self) {
        if self.leading_since.take().is_none() {
            return;
        }

        for remembered in self.machines.values_mut() {
            remembered.has_seen_node = false;
        }
    }

    /// The memory with which a new plan starts. It drops the machines and groups that are gone, and
    /// reads the step on each Node.
    pub(super) fn carried_over(&self, snapshot: &Snapshot) -> Self {
        let now = snapshot.now;
        let leading_since = self.leading_since.unwrap_or(now);

        let mut machines = BTreeMap::new();
        for group in &snapshot.groups {
            if group.spec.policy().is_none() {
                continue;
            }

            for machine in &group.machines {
                if machine.stage == Stage::Gone {
                    continue;
                }

                let mut remembered = self.machines.get(&machine.key).cloned().unwrap_or_default();
                if let Some(node) = machine.node {
                    remembered.read_step(node, leading_since, now);
                }
                machines.insert(machine.key, remembered);
            }
        }

        let mut groups = self.groups.clone();
        groups.retain(|name, _| {
            snapshot
                .groups
                .iter()
                .any(|group| group.spec.name == *name && group.spec.consolidates())
        });

        Self {
            leading_since: Some(leading_since),
            plan_count: self.plan_count.wrapping_add(1),
            machines,
            groups,
            failing_sites: self.failing_sites.clone(),
            never_ready_repairs: self.never_ready_repairs.clone(),
        }
    }

    pub fn small_saving_of(&self, key: Key) -> Option<&SmallSaving> {
        self.machines.get(&key)?.small_saving.as_deref()
    }

    pub(super) fn of_machine(&mut self, key: Key) -> &mut MachineMemory {
        self.machines.entry(key).or_default()
    }

    /// The step on the machine's Node, if davit trusts it.
    pub(super) fn stored(&self, key: Key) -> Option<&Progress> {
        self.machines.get(&key)?.stored.as_deref()
    }
}

impl MachineMemory {
    /// Decides whether to trust the step on the Node.
    ///
    /// A kubelet can edit its own Node's annotations. A step therefore counts only if this process
    /// wrote it, or if it was there when this process became the leader.
    fn read_step(&mut self, node: Node, leading_since: Timestamp, now: Timestamp) {
        let on_node = &node.state.replacement.progress;
        let handover_ends = later(leading_since, HANDOVER);

        let is_first_sight = !self.has_seen_node;
        self.has_seen_node = true;

        // A kubelet can remove its step, but not the taint that shows it was already a candidate.
        if is_first_sight && on_node.is_none() && node.state.replacement.is_outdated {
            self.awaits_listing_until = Some(handover_ends);
        }

        let changes = node.state.step_changes.saturating_sub(self.step_changes);
        self.step_changes = node.state.step_changes;

        if *on_node == self.stored {
            // A step that came and went between two plans may have been another replica's order.
            if changes > 1 && !is_first_sight {
                self.distrust(now);
            }
            return;
        }

        let proposed = mem::take(&mut self.proposed);
        let has_proposed_removal = mem::take(&mut self.has_proposed_removal);
        let under_way = self.stored.take().filter(|step| step.is_under_way());
        self.forget_step();

        // An operator may remove a backoff. Removing a step that is under way would restart its
        // deadlines, so only davit may do that.
        let Some(step) = on_node else {
            if under_way.is_some() && !has_proposed_removal {
                self.distrust(now);
            }
            return;
        };

        // No replica orders another successor in the middle of a replacement.
        let changes_successor = step.is_under_way()
            && under_way.is_some_and(|earlier| earlier.successor != step.successor);
        let may_be_inherited = !changes_successor
            && node.state.created <= leading_since
            && (is_first_sight || now < handover_ends);

        if proposed.contains(step) {
            self.stored = Some(step.clone());
        } else if may_be_inherited && step.is_plausible(now) {
            self.stored = Some(step.clone());
            self.inherited_at = Some(now);
        } else {
            self.distrust(now);
        }
    }

    fn forget_step(&mut self) {
        self.stored = None;
        self.inherited_at = None;
        self.has_ordered = false;
        self.released_since = None;
        self.clear_obstacle();
    }

    fn distrust(&mut self, now: Timestamp) {
        self.distrusted_until = Some(later(now, backoff::AFTER_FOREIGN_STEP));
    }

    pub fn clear_obstacle(&mut self) {
        self.obstructed_since = None;
        self.misfit_since = None;
    }

    /// Treats an inherited step from now on as one that this process wrote.
    pub fn adopt_step(&mut self) {
        self.inherited_at = None;
    }

    /// Remembers what the plan writes to the Node, so that it is trusted when it is read back.
    pub fn propose(&mut self, step: Option<&Progress>) {
        let Some(step) = step else {
            self.has_proposed_removal |= self.stored.is_some();
            return;
        };
        if self.stored.as_deref() == Some(step) || self.proposed.contains(step) {
            return;
        }

        if self.proposed.len() == MAX_PROPOSALS {
            self.proposed.remove(0);
        }
        self.proposed.push(step.clone());
    }

    /// Whether another process began the replacement, and so has already done the waiting.
    pub fn is_resuming(&self) -> bool {
        self.is_inherited() && self.stored.as_ref().is_some_and(|step| step.is_under_way())
    }

    pub fn is_inherited(&self) -> bool {
        self.inherited_at.is_some()
    }

    /// Whether another process may have bought a successor that the cloud does not list yet.
    pub fn listing_may_lag(&self, now: Timestamp) -> bool {
        self.inherited_at
            .is_some_and(|inherited_at| now < later(inherited_at, LISTING_LAG))
    }

    /// When a wait that began at `since` starts to count towards a timeout. The autoscaler drains
    /// one Node at a time, so time spent behind earlier Nodes does not count.
    pub fn first_in_queue_since(&self, since: Timestamp) -> Timestamp {
        since.max(self.last_queued.unwrap_or_default())
    }
}
