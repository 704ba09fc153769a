//! The result of planning. It is complete, so the code that carries it out makes no decisions.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Planner;
use super::group::Decision;
use super::{Memory, Node, Progress, ReplacementState, Restart, Snapshot, Step, Wait};
use crate::model::{Key, MachineName, MemberId, Reason, Text};

#[derive(Default)]
pub struct Plan {
    /// The status of each replacement, by the key of the old machine.
    pub rows: BTreeMap<Key, Row>,
    /// The calls to make to the clouds, each with the key of the old machine.
    pub needs: Vec<(Key, Need)>,
    pub restarts: Vec<Restart>,
    /// What to write to each Node that has to change, by the Node's name.
    pub replacement_states: BTreeMap<Text, ReplacementState>,
    pub overlay: Overlay,
    /// The memory to put in the next snapshot.
    pub memory: Memory,
}

/// The status of a machine that is a replacement candidate or is being replaced.
#[derive(Clone, Debug)]
pub struct Row {
    pub reason: Reason,
    /// The step that is stored on its Node.
    pub progress: Option<Progress>,
    pub wait: Wait,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// An order for a successor of this member, with this name.
    Order(MemberId, MachineName),
    /// A read of the old machine, to learn whether someone has stopped it.
    Read,
}

/// How davit's answers to the autoscaler differ from the ordinary ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overlay {
    /// The machines that are held from scale-down.
    pub held: BTreeSet<Key>,
    /// The machines that the autoscaler should drain, however full they are.
    pub retiring: BTreeSet<Key>,
    /// The successors that have not taken over from a machine yet. They must not let the autoscaler
    /// scale down another machine.
    pub surplus: BTreeSet<Key>,
    /// The members in a location whose Nodes cannot reach the control plane.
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
        plan.clean_unplanned_nodes(snapshot);
        plan
    }

    fn add(&mut self, decision: Decision) {
        let key = decision.machine.key;
        let remembered = self.memory.of_machine(key);
        remembered.was_held = self.overlay.held.contains(&key);

        if let Some(node) = decision.machine.node {
            let next = decision.next.as_ref();
            remembered.propose(next);

            let replacement = ReplacementState {
                is_outdated: decision.is_outdated,
                is_retiring: next.is_some_and(|next| next.step == Step::Draining),
                is_excluded: decision.is_drain_imminent && !node.state.is_excluded_by_others,
                progress: decision.next.map(Box::new),
            };
            self.update_node(node, replacement);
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

    /// Removes davit's step, taints and label from its Nodes that no replacement policy covers.
    fn clean_unplanned_nodes(&mut self, snapshot: &Snapshot) {
        for group in &snapshot.groups {
            if group.spec.policy().is_some() {
                continue;
            }
            for node in group.live_machines().filter_map(|machine| machine.node) {
                self.update_node(node, ReplacementState::default());
            }
        }

        for other in &snapshot.other_nodes {
            if other.may_be_ours {
                self.update_node(other.node, ReplacementState::default());
            }
        }
    }

    fn update_node(&mut self, node: Node, replacement: ReplacementState) {
        if node.state.replacement != replacement {
            self.replacement_states
                .insert(node.spec.name.clone(), replacement);
        }
    }
}

impl Row {
    /// The stored step, unless that attempt was given up.
    pub fn under_way(&self) -> Option<&Progress> {
        self.progress
            .as_ref()
            .filter(|progress| progress.is_under_way())
    }

    pub fn successor(&self) -> Option<&MachineName> {
        self.under_way()?.successor.as_ref()
    }

    /// Whether the replacement may need an operator. A missed saving never does.
    pub fn is_stuck(&self) -> bool {
        if self.reason == Reason::Cheaper {
            return false;
        }

        let is_retry = self
            .under_way()
            .is_some_and(|progress| progress.failures > 0 || progress.refusals > 0);
        is_retry || self.wait.needs_attention()
    }
}
