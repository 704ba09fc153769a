//! davit's one view of the cluster: the records that the watches have delivered, and how fresh they are.

mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{Controls, Text};
use crate::replace::ReplacementState;
use crate::scheduling::{Cluster, DrainRules, Interner, ObjectName, Pod};
pub use records::{Change, DriftMetadata, Freshness, Kind, Node, Record};

#[derive(Default)]
pub struct ClusterView {
    /// How the autoscaler treats this cluster's pods.
    pub rules: DrainRules,
    /// Whether davit runs in a cluster or has a kubeconfig.
    pub is_configured: bool,
    /// When a pod last became unschedulable.
    last_unschedulable: Option<Timestamp>,
    nodes: BTreeMap<Text, Box<Node>>,
    /// The Nodes that have been deleted, and have not registered again.
    deleted_nodes: BTreeMap<Text, DeletedNode>,
    model: Cluster,
    /// This is `None` until the controls have been read.
    controls: Option<Controls>,
    /// The ConfigMap that holds the controls, while it exists.
    controls_name: Option<ObjectName>,
    watches: BTreeMap<Kind, Watch>,
    texts: Interner<str>,
}

/// A deleted Node is remembered because its labels still show which volumes are on its machine.
pub struct DeletedNode {
    pub node: Box<Node>,
    pub noticed: Timestamp,
}

#[derive(Default)]
struct Watch {
    freshness: Freshness,
    /// The objects that the current listing has not shown yet. They are kept until it ends.
    unlisted: BTreeSet<ObjectName>,
}

impl ClusterView {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Box::as_ref)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(Box::as_ref)
    }

    pub fn model(&self) -> &Cluster {
        &self.model
    }

    pub fn last_unschedulable(&self) -> Option<Timestamp> {
        self.last_unschedulable
    }

    pub fn has_replacement_states(&self) -> bool {
        self.nodes()
            .any(|node| node.state.replacement != ReplacementState::default())
    }

    /// Whether an operator has asked for a Node to be replaced or removed.
    pub fn has_requests(&self) -> bool {
        self.nodes()
            .any(|node| node.state.is_requested || node.state.is_removal_requested)
    }

    pub fn deleted_nodes(&self) -> &BTreeMap<Text, DeletedNode> {
        &self.deleted_nodes
    }

    pub fn forget_deleted_node(&mut self, name: &str) {
        self.deleted_nodes.remove(name);
    }

    /// The Node, or what it was before its deletion.
    pub fn last_known_node(&self, name: &str) -> Option<&Node> {
        let deleted = || self.deleted_nodes.get(name).map(|deleted| &*deleted.node);
        self.node(name).or_else(deleted)
    }

    pub fn controls(&self) -> Option<&Controls> {
        self.controls.as_ref()
    }

    /// Whether the first reading of the controls is on its way. Until then, any group may be paused.
    pub fn awaits_controls(&self) -> bool {
        self.controls.is_none() && *self.freshness(Kind::ConfigMaps) == Freshness::Awaited
    }

    pub fn freshness(&self, kind: Kind) -> &Freshness {
        let watch = self.watches.get(&kind);
        watch.map_or(&Freshness::Unwatched, |watch| &watch.freshness)
    }

    pub fn is_current(&self, kinds: &[Kind]) -> bool {
        kinds
            .iter()
            .all(|kind| *self.freshness(*kind) == Freshness::Current)
    }

    /// Why one of these kinds cannot be watched, if any cannot.
    pub fn problem(&self, kinds: &[Kind]) -> Option<&str> {
        kinds.iter().find_map(|kind| match self.freshness(*kind) {
            Freshness::Failed { problem, .. } => Some(problem.as_str()),
            _ => None,
        })
    }

    pub fn set_freshness(&mut self, kind: Kind, freshness: Freshness) {
        self.watch(kind).freshness = freshness;
    }

    /// Drops the records of a kind that is no longer watched.
    pub fn forget(&mut self, kind: Kind) {
        for name in self.names(kind) {
            self.remove(kind, &name);
        }
    }

    pub fn apply(&mut self, kind: Kind, change: Change, now: Timestamp) {
        match change {
            Change::ListingBegins => {
                *self.watch(kind) = Watch {
                    freshness: Freshness::Awaited,
                    unlisted: self.names(kind),
                };
            }
            Change::Put(name, record) => {
                self.watch(kind).unlisted.remove(&name);
                self.put(name, record, now);
            }
            Change::ListingEnds => {
                for name in std::mem::take(&mut self.watch(kind).unlisted) {
                    self.note_deletion(kind, &name, now);
                }
                if kind == Kind::ConfigMaps {
                    self.controls.get_or_insert_default();
                }
            }
            Change::Following => self.set_freshness(kind, Freshness::Current),
            Change::Removed(name) => self.note_deletion(kind, &name, now),
        }
    }

    /// Stores the Node from the reply to a patch, unless it has been deleted meanwhile.
    pub fn update_node(&mut self, node: Node, now: Timestamp) {
        let known = self.node(&node.reference.name);
        if known.is_some_and(|known| known.uid == node.uid) {
            self.put_node(Box::new(node), now);
        }
    }

    fn note_deletion(&mut self, kind: Kind, name: &ObjectName, noticed: Timestamp) {
        if kind == Kind::Nodes
            && let Some((name, node)) = self.nodes.remove_entry(&name.name)
        {
            self.deleted_nodes
                .insert(name, DeletedNode { node, noticed });
        }
        self.remove(kind, name);
    }

    fn watch(&mut self, kind: Kind) -> &mut Watch {
        self.watches.entry(kind).or_default()
    }

    fn names(&self, kind: Kind) -> BTreeSet<ObjectName> {
        let cluster_wide = |name: &Text| ObjectName::cluster_wide(name.clone());
        let model = &self.model;
        match kind {
            Kind::Nodes => self.nodes.keys().map(cluster_wide).collect(),
            Kind::PersistentVolumes => model.volumes.volume_names().map(cluster_wide).collect(),
            Kind::PersistentVolumeClaims => model.volumes.claim_names().cloned().collect(),
            Kind::Pods => model.pods.names().cloned().collect(),
            Kind::PodDisruptionBudgets => model.budgets.keys().cloned().collect(),
            Kind::CsiNodes => model.volume_limits.keys().map(cluster_wide).collect(),
            Kind::ConfigMaps => self.controls_name.iter().cloned().collect(),
        }
    }

    fn put(&mut self, name: ObjectName, record: Record, now: Timestamp) {
        match record {
            Record::Node(node) => self.put_node(node, now),
            Record::Volume(volume) => self.model.volumes.put_volume(volume),
            Record::Claim(claim) => self.model.volumes.put_claim(name, claim),
            Record::Pod(pod) => self.put_pod(&name, pod, now),
            Record::Budget(budget) => {
                self.model.budgets.insert(name, budget);
            }
            Record::VolumeLimits(limits) => {
                self.model.volume_limits.insert(name.name, limits);
            }
            Record::Controls(controls) => {
                self.controls = Some(*controls);
                self.controls_name = Some(name);
            }
        }
    }

    fn put_pod(&mut self, name: &ObjectName, pod: Pod, now: Timestamp) {
        let is_unschedulable = |pod: &Pod| pod.template.is_unschedulable;
        if is_unschedulable(&pod)
            && self.is_current(&[Kind::Pods])
            && !self.model.pods.get(name).is_some_and(is_unschedulable)
        {
            self.last_unschedulable = Some(now);
        }
        self.model.pods.put(pod);
    }

    fn put_node(&mut self, mut node: Box<Node>, now: Timestamp) {
        // The reply to a patch can overtake the watch, so the newer version wins.
        let known = self
            .node(&node.reference.name)
            .filter(|known| known.uid == node.uid);
        if known.is_some_and(|known| known.version > node.version) {
            return;
        }

        // The previous state counts only if the watch has missed nothing. Between two listings, a
        // Node may have become Ready and failed again.
        let previous_state = match known {
            Some(known) if self.is_current(&[Kind::Nodes]) => Some(&known.state),
            _ => None,
        };
        node.state.follow(previous_state, now);

        let spec = Arc::make_mut(&mut node.spec);
        spec.labels.share(&mut self.texts);
        spec.allocatable.share(&mut self.texts);
        node.capacity.share(&mut self.texts);

        let name = node.spec.name.clone();
        self.deleted_nodes.remove(&name);
        self.model
            .nodes
            .insert(name.clone(), Arc::clone(&node.spec));
        self.nodes.insert(name, node);
    }

    fn remove(&mut self, kind: Kind, name: &ObjectName) {
        match kind {
            Kind::Nodes => {
                self.nodes.remove(&name.name);
                self.model.nodes.remove(&name.name);
            }
            Kind::PersistentVolumes => self.model.volumes.remove_volume(&name.name),
            Kind::PersistentVolumeClaims => self.model.volumes.remove_claim(name),
            Kind::Pods => self.model.pods.remove(name),
            Kind::PodDisruptionBudgets => {
                self.model.budgets.remove(name);
            }
            Kind::CsiNodes => {
                self.model.volume_limits.remove(&name.name);
            }
            Kind::ConfigMaps => {
                self.controls = Some(Controls::default());
                self.controls_name = None;
            }
        }
    }
}
