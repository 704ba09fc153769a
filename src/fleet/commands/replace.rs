//! Runs the replacement planner, carries out its plan, and shows the result to the autoscaler.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::machines::Entries;
use crate::fleet::{Entry, Fleet, Key, Node, Stage};
use crate::model::{MachineName, MemberId, Reason, Text};
use crate::replace::{self, Need, Overlay, ReplacementState, Restart};
use crate::scheduling::ObjectName;

/// The most Nodes that are patched after one plan.
const PATCHES_PER_PLAN: usize = 10;

/// What a plan asks of the Kubernetes API.
#[derive(Debug, Default)]
pub struct Review {
    /// The Nodes to patch, each as the plan saw it and with the marking that it should have.
    pub patches: Vec<(Node, ReplacementState)>,
    pub restarts: Vec<Restart>,
    pub is_under_way: bool,
    /// There is something new to ask of a cloud.
    pub has_calls: bool,
}

impl Fleet {
    /// Plans replacements. The caller must make sure that the view of the cluster is current.
    pub fn review_nodes(&mut self) -> Review {
        let view = self.view();
        if !view.is_active() || view.has_backlog() || !self.leadership.is_led_by_autoscaler() {
            return Review::default();
        }
        if self.cluster.awaits_controls() {
            return Review::default();
        }

        let leader = self.leadership.leader();
        self.replacements.note_leader(leader);
        let plan = replace::plan(&self.view().snapshot());
        let is_under_way = plan.rows.values().any(|row| row.under_way().is_some());

        self.book_savings();
        self.replacements.forget_restarts(self.cluster.model());
        self.replacements
            .set_plan(plan.memory, plan.overlay, leader, self.cx.now);
        self.replacements
            .set_rows(plan.rows, &self.machines, &mut self.cx);

        let has_needs = !plan.needs.is_empty();
        for (old, need) in plan.needs {
            match need {
                Need::Order(member, name) => self.order_successor(old, &member, name),
                Need::Read => {
                    self.replacements.note_read(old, &mut self.cx);
                    self.machines.set_needs_read(old, true);
                }
            }
        }
        let has_withdrawn = self.withdraw_unwanted_successors();

        Review {
            patches: self.most_urgent(plan.replacement_states),
            restarts: plan.restarts,
            is_under_way,
            has_calls: has_needs || has_withdrawn,
        }
    }

    pub fn note_refused_patch(&mut self, node: Text) {
        self.replacements.note_refused_patch(node, self.cx.now);
    }

    pub fn note_restart(&mut self, pod: ObjectName, is_restarted: bool) {
        self.replacements.note_restart(pod, is_restarted);
    }

    pub fn note_review_problem(&mut self, problem: Option<String>) {
        self.replacements.set_problem(problem);
    }

    pub fn end_reviews(&mut self) {
        self.replacements.stop();
    }

    /// Records the savings of the last plan's consolidations whose old machine is now gone.
    fn book_savings(&mut self) {
        for (key, row) in self.replacements.iter() {
            if row.under_way().is_some()
                && row.reason == Reason::Cheaper
                && let Some(old) = self.machines.get(key)
                && old.stage() == Stage::Gone
            {
                self.ledger.note_saving(old, row.successor(), &self.groups);
            }
        }
    }

    fn order_successor(&mut self, old: Key, id: &MemberId, name: MachineName) {
        let machine = self.machines.get(old).and_then(Entry::machine);
        let (Some(member), Some(machine)) = (self.groups.member(id), machine) else {
            return;
        };

        let now = self.cx.now;
        let order = Entry::successor(member, name, machine.reference(), self.nodes.current(), now);
        let key = self.machines.insert(order);
        self.groups.note_batch(id, &[key], &self.machines, now);
        self.replacements.note_order(key);
    }

    /// Withdraws the orders for successors that the plan no longer names. Returns whether there
    /// were any.
    fn withdraw_unwanted_successors(&mut self) -> bool {
        let rows = self.replacements.iter();
        let wanted: BTreeSet<_> = rows.filter_map(|(_, row)| row.successor()).collect();
        let is_unwanted =
            |entry: &Entry| entry.is_successor_order() && !wanted.contains(&entry.name);

        let unwanted = self.machines.unsettled().keys_where(is_unwanted);
        for key in &unwanted {
            self.machines.withdraw(*key, &mut self.cx);
        }
        !unwanted.is_empty()
    }

    /// Picks the patches to send after this plan.
    ///
    /// A Node whose patch was refused goes last, so that an admission policy on one Node holds up no
    /// other. Among the rest, a replacement step goes before a change of taints alone.
    fn most_urgent(
        &mut self,
        replacement_states: BTreeMap<Text, ReplacementState>,
    ) -> Vec<(Node, ReplacementState)> {
        self.replacements
            .forget_refusals(|node| replacement_states.contains_key(node), self.cx.now);

        let mut patches = Vec::new();
        for (name, replacement) in replacement_states {
            let Some(node) = self.cluster.node(&name) else {
                continue;
            };

            let shown = &node.state.replacement;
            let can_wait = shown.progress == replacement.progress
                && shown.is_excluded == replacement.is_excluded;
            let turn = (self.replacements.last_refusal(&name), can_wait);
            patches.push((turn, node, replacement));
        }

        patches.sort_by_key(|(turn, ..)| *turn);
        patches
            .into_iter()
            .take(PATCHES_PER_PLAN)
            .map(|(_, node, replacement)| (node.clone(), replacement))
            .collect()
    }

    /// Shows the last plan to the autoscaler. Sizes and bounds have to change together, so this
    /// belongs inside a Refresh.
    pub(super) fn publish_replacements(&mut self) {
        let mut overlay = match self.replacements.current_overlay(self.cx.now) {
            Some(overlay) => overlay.clone(),
            None => self.overlay_without_nodes(),
        };

        for name in self.view().nodes_to_forget() {
            self.cluster.forget_deleted_node(&name);
        }
        overlay.retiring.extend(self.view().abandoned_machines());

        self.machines
            .set_retiring(std::mem::take(&mut overlay.retiring));
        self.groups
            .set_cut_off(std::mem::take(&mut overlay.cut_off));
        self.replacements.begin_loop(overlay, &self.machines);
    }

    /// The overlay to use while there is no current plan, worked out from the machines alone.
    fn overlay_without_nodes(&self) -> Overlay {
        let mut groups = Vec::new();
        for group in self.groups.iter() {
            let mut entries = self.view().entries_in(group);
            if entries.any(|(_, entry)| entry.replaces().is_some()) {
                groups.push(self.view().group_snapshot(group, &BTreeMap::new()));
            }
        }
        replace::overlay_without_nodes(&groups, self.cx.calendar)
    }
}
