//! What planning comes to. Whoever carries it out has nothing left to choose.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{Decision, Planner};
use super::{Marking, Memory, Node, Progress, Restart, Snapshot, Step, Wait};
use crate::model::{Key, MachineName, MemberId, Reason, Text};

#[derive(Default)]
pub struct Plan {
    /// By the old machine, like `needs`.
    pub rows: BTreeMap<Key, Row>,
    pub needs: Vec<(Key, Need)>,
    pub restarts: Vec<Restart>,
    /// By the Node's name. It has only the Nodes that have to change.
    pub markings: BTreeMap<Text, Marking>,
    pub overlay: Overlay,
    /// For the next snapshot.
    pub memory: Memory,
}

/// A machine that is due, or being replaced.
#[derive(Clone, Debug)]
pub struct Row {
    pub reason: Reason,
    /// As its Node has it.
    pub progress: Option<Progress>,
    pub wait: Wait,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Order(MemberId, MachineName),
    /// A read of the old machine, to learn whether someone has stopped it.
    Read,
}

/// How the answers to the autoscaler differ from the ordinary ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overlay {
    /// These are kept from scale-down.
    pub held: BTreeSet<Key>,
    /// These are to be drained, however full they are.
    pub retiring: BTreeSet<Key>,
    /// These successors stand in for no machine yet, and so must not let another be scaled down.
    pub surplus: BTreeSet<Key>,
    /// These members are in a location whose Nodes have lost the control plane.
    pub cut_off: BTreeSet<MemberId>,
}

impl Plan {
    pub(super) fn of<'a>(
        snapshot: &Snapshot,
        decisions: impl Iterator<Item = Decision<'a>>,
        overlay: Overlay,
        planner: Planner,
    ) -> Self {
        let mut plan = Self {
            needs: planner.needs,
            restarts: planner.restarts,
            memory: planner.memory,
            overlay,
            ..Self::default()
        };
        for decision in decisions {
            plan.add(decision);
        }

        for group in snapshot
            .groups
            .iter()
            .filter(|group| group.spec.policy().is_none())
        {
            let live = group.machines.iter().filter(|machine| machine.is_live());
            for node in live.filter_map(|machine| machine.node) {
                plan.mark(node, Marking::default());
            }
        }
        for other in snapshot
            .other_nodes
            .iter()
            .filter(|other| other.may_be_ours)
        {
            plan.mark(other.node, Marking::default());
        }
        plan
    }

    fn add(&mut self, decision: Decision) {
        let key = decision.machine.key;
        self.memory.notes(key).was_held = self.overlay.held.contains(&key);

        if let Some(node) = decision.machine.node {
            self.memory.notes(key).propose(decision.next.as_ref());
            let marking = Marking {
                is_outdated: decision.is_outdated,
                is_retiring: decision
                    .next
                    .as_ref()
                    .is_some_and(|next| next.step == Step::Draining),
                is_excluded: decision.is_drain_imminent && !node.state.is_excluded_by_others,
                progress: decision.next.map(Box::new),
            };
            self.mark(node, marking);
        }

        if let Some(reason) = decision.reason {
            let row = Row {
                reason,
                progress: decision.stored,
                wait: decision.wait,
            };
            self.rows.insert(key, row);
        }
    }

    fn mark(&mut self, node: Node, marking: Marking) {
        if node.state.marking != marking {
            self.markings.insert(node.spec.name.clone(), marking);
        }
    }
}

impl Row {
    pub fn under_way(&self) -> Option<&Progress> {
        self.progress
            .as_ref()
            .filter(|progress| progress.is_under_way())
    }

    pub fn successor(&self) -> Option<&MachineName> {
        self.under_way()?.successor.as_ref()
    }

    /// Whether it may need a person. A saving that is not made needs none.
    pub fn is_stuck(&self) -> bool {
        let is_repeat = |progress: &Progress| progress.failures > 0 || progress.refusals > 0;
        let has_trouble = self.wait.is_trouble() || self.under_way().is_some_and(is_repeat);
        self.reason != Reason::Cheaper && has_trouble
    }
}
