//! What one plan leaves for the next. Losing it costs time, and never a machine.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::consolidation::GroupNotes;
use super::progress::later;
use super::survey::Verdict;
use super::{Node, Progress, Site, Snapshot, Stage, Wait, backoff};
use crate::model::{GroupName, Key, MachineName, MemberId, Reason};

/// After a restart, a listing that lags may not show the successor yet.
const LISTING_LAG: Duration = Duration::from_mins(2);
/// The last steps of the replica that was in charge before arrive within this time.
const HANDOVER: Duration = Duration::from_secs(30);
/// While the watch lags, each plan may propose another step, and any of them may land.
const MOST_PROPOSALS: usize = 64;

#[derive(Clone, Default)]
pub struct Memory {
    /// When this replica took charge. `None` while another may be writing steps.
    in_charge_since: Option<Timestamp>,
    pub(super) rounds: usize,
    pub(super) machines: BTreeMap<Key, Notes>,
    pub(super) groups: BTreeMap<GroupName, GroupNotes>,
    /// When each location was last seen to fail.
    pub(super) failing_sites: BTreeMap<Site, Timestamp>,
    /// When each group last began the repair of a Node that had never been Ready.
    pub(super) never_ready_repairs: BTreeMap<GroupName, Timestamp>,
}

#[derive(Clone, Default)]
pub struct Notes {
    /// Its Node has been seen since this replica took charge.
    is_met: bool,
    /// The step on its Node, if davit wrote that.
    pub stored: Option<Box<Progress>>,
    /// The Node's count of changes to its step, at the last plan.
    step_changes: u32,
    /// The steps that have been sent to its Node since that one.
    proposed: Vec<Progress>,
    /// Its removal has been sent too.
    has_proposed_removal: bool,
    /// When the stored step was found, if it was there before this replica took charge.
    inherited: Option<Timestamp>,
    pub distrusted_until: Option<Timestamp>,
    /// Until then the cloud may not list a successor that the replica in charge before has ordered.
    pub awaits_listing_until: Option<Timestamp>,
    /// This process has ordered the successor of the stored step.
    pub has_ordered: bool,
    pub due: Option<Due>,
    pub purchases: Vec<Purchase>,
    pub verdict: Option<Box<Verdict>>,
    /// The last plan asked for a verdict on its pods, for this reason.
    pub wants_verdict: Option<Reason>,
    /// Since when its pods have been unable to leave, though its successor takes pods.
    pub obstructed_since: Option<Timestamp>,
    /// Since when the cause of that has been a lack of room.
    pub misfit_since: Option<Timestamp>,
    /// When the autoscaler was last busy with a Node that had retired before it.
    pub last_queued: Option<Timestamp>,
    /// The last plan kept it from scale-down.
    pub was_held: bool,
    /// Since when the autoscaler has been free to drain it.
    pub released_since: Option<Timestamp>,
    /// Since when a saving has been possible among the machines that it is searched with.
    pub saving_since: Option<Timestamp>,
    /// Since when it has been empty in a group that is above its minimum.
    pub unneeded_since: Option<Timestamp>,
    /// In how many searches in a row there has been none.
    pub searches_in_vain: u8,
    /// What keeps it from a saving, by the last search.
    pub saving_wait: Option<Box<Wait>>,
    /// A cheaper member that would hold its pods, and saves too little for a move.
    pub small_saving: Option<Box<SmallSaving>>,
    /// The machines that it is to be merged with. The first of them orders the successor.
    pub partners: Box<[Key]>,
}

#[derive(Clone)]
pub struct SmallSaving {
    pub member: MemberId,
    /// Of the machine's own price.
    pub share: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Due {
    pub reason: Reason,
    pub is_empty: bool,
    /// Since when the autoscaler could have removed it at no cost.
    pub since: Timestamp,
}

/// A successor that the cloud has accepted.
#[derive(Clone)]
pub struct Purchase {
    pub name: MachineName,
    pub created: Timestamp,
    /// The fingerprint of its launch configuration.
    pub make: String,
    pub has_run: bool,
}

impl Memory {
    /// Another replica may write steps from now on, so the next plan inherits what it finds.
    pub fn leave_charge(&mut self) {
        if self.in_charge_since.take().is_some() {
            for notes in self.machines.values_mut() {
                notes.is_met = false;
            }
        }
    }

    /// Keeps the notes on the machines that still exist, and reads the steps on their Nodes.
    pub(super) fn carried_over(&self, snapshot: &Snapshot) -> Self {
        let now = snapshot.now;
        let in_charge_since = self.in_charge_since.unwrap_or(now);

        let mut machines = BTreeMap::new();
        for group in snapshot
            .groups
            .iter()
            .filter(|group| group.spec.policy().is_some())
        {
            for machine in group
                .machines
                .iter()
                .filter(|machine| machine.stage != Stage::Gone)
            {
                let mut notes = self.machines.get(&machine.key).cloned().unwrap_or_default();
                if let Some(node) = machine.node {
                    notes.read_step(node, in_charge_since, now);
                }
                machines.insert(machine.key, notes);
            }
        }

        let mut groups = self.groups.clone();
        groups.retain(|name, _| {
            let mut specs = snapshot.groups.iter().map(|group| group.spec);
            specs.any(|spec| spec.name == *name && spec.consolidates())
        });

        Self {
            groups,
            in_charge_since: Some(in_charge_since),
            rounds: self.rounds.wrapping_add(1),
            machines,
            failing_sites: self.failing_sites.clone(),
            never_ready_repairs: self.never_ready_repairs.clone(),
        }
    }

    pub fn small_saving_of(&self, key: Key) -> Option<&SmallSaving> {
        self.machines.get(&key)?.small_saving.as_deref()
    }

    pub(super) fn notes(&mut self, key: Key) -> &mut Notes {
        self.machines.entry(key).or_default()
    }

    pub(super) fn stored(&self, key: Key) -> Option<&Progress> {
        self.machines.get(&key)?.stored.as_deref()
    }
}

impl Notes {
    /// A kubelet can edit its own annotations. A step therefore counts only if this process has
    /// written it, or if it was there when this process took charge.
    fn read_step(&mut self, node: Node, in_charge_since: Timestamp, now: Timestamp) {
        let shown = &node.state.marking.progress;
        let is_first_sight = !std::mem::replace(&mut self.is_met, true);

        // A Node can remove its step, but not the taint which shows that it was due already.
        if is_first_sight && shown.is_none() && node.state.marking.is_outdated {
            self.awaits_listing_until = Some(later(in_charge_since, HANDOVER));
        }

        let changes = node.state.step_changes.saturating_sub(self.step_changes);
        self.step_changes = node.state.step_changes;
        if *shown == self.stored {
            // A step that came and went between two plans may have been another replica's order.
            if changes > 1 && !is_first_sight {
                self.distrusted_until = Some(later(now, backoff::AFTER_FOREIGN_STEP));
            }
            return;
        }

        let proposed = std::mem::take(&mut self.proposed);
        let has_proposed_removal = std::mem::take(&mut self.has_proposed_removal);
        let under_way = self.stored.take().filter(|step| step.is_under_way());
        self.inherited = None;
        self.has_ordered = false;
        self.released_since = None;
        self.clear_obstacle();

        // An operator may remove a pause. Removing a step under way would restart its deadlines.
        let Some(step) = shown else {
            if under_way.is_some() && !has_proposed_removal {
                self.distrusted_until = Some(later(now, backoff::AFTER_FOREIGN_STEP));
            }
            return;
        };

        // No replica orders another successor in the middle of a replacement.
        let changes_successor = step.is_under_way()
            && under_way.is_some_and(|earlier| earlier.successor != step.successor);
        let may_be_inherited = node.state.created <= in_charge_since
            && !changes_successor
            && (is_first_sight || now < later(in_charge_since, HANDOVER));
        if proposed.contains(step) {
            self.stored = Some(step.clone());
        } else if may_be_inherited && step.is_plausible(now) {
            self.stored = Some(step.clone());
            self.inherited = Some(now);
        } else {
            self.distrusted_until = Some(later(now, backoff::AFTER_FOREIGN_STEP));
        }
    }

    pub fn clear_obstacle(&mut self) {
        self.obstructed_since = None;
        self.misfit_since = None;
    }

    /// Takes an inherited step as its own.
    pub fn vouch(&mut self) {
        self.inherited = None;
    }

    pub fn propose(&mut self, step: Option<&Progress>) {
        let Some(step) = step else {
            self.has_proposed_removal |= self.stored.is_some();
            return;
        };
        if self.stored.as_deref() == Some(step) || self.proposed.contains(step) {
            return;
        }
        if self.proposed.len() == MOST_PROPOSALS {
            self.proposed.remove(0);
        }
        self.proposed.push(step.clone());
    }

    /// Whether another process has begun the replacement, and so has done the waiting.
    pub fn is_resuming(&self) -> bool {
        self.is_inherited() && self.stored.as_ref().is_some_and(|step| step.is_under_way())
    }

    pub fn is_inherited(&self) -> bool {
        self.inherited.is_some()
    }

    /// Whether another process may have bought a successor that the cloud does not list yet.
    pub fn listing_may_lag(&self, now: Timestamp) -> bool {
        self.inherited
            .is_some_and(|found| now < later(found, LISTING_LAG))
    }
}
