//! davit's one view of the cluster: the records that the watches deliver, and how fresh they are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::{NodeRef, Standing};
use crate::model::{Controls, Text};
use crate::replace::{Marking, NodeState};
use crate::scheduling::{
    self, Budget, Claim, Cluster, DrainRules, Interner, ObjectName, Pod, Resources, Volume,
    VolumeLimits,
};

/// A kind of object that davit watches. It is shown as RBAC spells it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Nodes,
    PersistentVolumes,
    PersistentVolumeClaims,
    Pods,
    PodDisruptionBudgets,
    CsiNodes,
    /// Only the one with the controls.
    ConfigMaps,
}

/// What davit keeps of one object.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Node(Box<Node>),
    Volume(Volume),
    Claim(Claim),
    Pod(Pod),
    Budget(Budget),
    VolumeLimits(VolumeLimits),
    Controls(Box<Controls>),
}

/// What a watch reports, in this order: a listing, and then single changes.
#[derive(Debug)]
pub enum Change {
    ListingBegins,
    Put(ObjectName, Record),
    /// What the listing has not shown is gone.
    ListingEnds,
    /// From here on, no change is missed.
    Following,
    Removed(ObjectName),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Freshness {
    /// Nothing will read the objects, as when davit runs outside a cluster.
    #[default]
    Unwatched,
    /// The objects are about to be known.
    Awaited,
    Current,
    /// The records are the last that were known.
    Failed {
        problem: String,
        is_denied: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Without its labels.
    pub reference: NodeRef,
    pub uid: String,
    /// Its resourceVersion, which grows with each change.
    pub version: u64,
    pub spec: Arc<scheduling::Node>,
    pub state: NodeState,
    pub capacity: Resources,
    /// Those of its addresses for traffic within the cluster that are public.
    pub public_addresses: Box<[IpAddr]>,
    /// Its CNI sends IP-in-IP from one of those.
    pub has_public_ip_in_ip: bool,
    pub marks: Marks,
}

impl<'a> FromIterator<&'a Node> for crate::model::Peers {
    fn from_iter<Nodes: IntoIterator<Item = &'a Node>>(nodes: Nodes) -> Self {
        let mut peers = Self::default();
        for node in nodes {
            peers.addresses.extend(&node.public_addresses);
            peers.use_ip_in_ip |= node.has_public_ip_in_ip;
        }
        peers
    }
}

/// The values of davit's labels and annotation on a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub drifted: Option<String>,
    pub reasons: Option<String>,
    pub fallback: Option<String>,
}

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
    /// `None` until they have been read.
    controls: Option<Controls>,
    /// The ConfigMap that they come from, while there is one.
    controls_name: Option<ObjectName>,
    watches: BTreeMap<Kind, Watch>,
    texts: Interner<str>,
}

/// Its labels still tell which volumes are on its machine.
pub struct DeletedNode {
    pub node: Box<Node>,
    pub noticed: Timestamp,
}

#[derive(Default)]
struct Watch {
    freshness: Freshness,
    /// The objects that the listing under way has yet to show. They count until it ends.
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

    pub fn has_markings(&self) -> bool {
        self.nodes()
            .any(|node| node.state.marking != Marking::default())
    }

    /// Whether an operator has asked for a Node to be replaced or removed.
    pub fn has_requests(&self) -> bool {
        self.nodes()
            .any(|node| node.state.is_requested || node.state.is_unwanted)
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

    /// Why one of these kinds cannot be watched.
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

    /// Takes the reply to a patch, unless the Node has gone meanwhile.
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
            Record::Budget(budget) => drop(self.model.budgets.insert(name, budget)),
            Record::VolumeLimits(limits) => {
                drop(self.model.volume_limits.insert(name.name, limits))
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
        // The reply to a patch can overtake the watch, and the newer word stands.
        let known = self
            .node(&node.reference.name)
            .filter(|known| known.uid == node.uid);
        if known.is_some_and(|known| known.version > node.version) {
            return;
        }

        // Between two listings, a Node may have been Ready and failed again.
        let has_missed_nothing = self.is_current(&[Kind::Nodes]);
        let earlier = known.filter(|_| has_missed_nothing);
        node.state.follow(earlier.map(|known| &known.state), now);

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
            Kind::PodDisruptionBudgets => drop(self.model.budgets.remove(name)),
            Kind::CsiNodes => drop(self.model.volume_limits.remove(&name.name)),
            Kind::ConfigMaps => {
                self.controls = Some(Controls::default());
                self.controls_name = None;
            }
        }
    }
}

impl Kind {
    pub const FOR_PURCHASES: [Self; 2] = [Self::Nodes, Self::Pods];
    pub const FOR_PENDING_PODS: [Self; 4] = [
        Self::Pods,
        Self::Nodes,
        Self::PersistentVolumes,
        Self::PersistentVolumeClaims,
    ];
    pub const FOR_REPLACEMENT: [Self; 6] = [
        Self::Nodes,
        Self::PersistentVolumes,
        Self::PersistentVolumeClaims,
        Self::Pods,
        Self::PodDisruptionBudgets,
        Self::CsiNodes,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Marks {
    pub const DRIFTED_LABEL: &str = "davit/drifted";
    pub const REASONS_ANNOTATION: &str = "davit/drift-reasons";
    pub const FALLBACK_LABEL: &str = "davit/fallback";
}

impl From<Standing> for Marks {
    fn from(Standing { drift, fallback }: Standing) -> Self {
        let reasons: Vec<&str> = drift.iter().map(|reason| reason.name()).collect();
        let is_drifted = !reasons.is_empty();
        Self {
            drifted: is_drifted.then(|| "true".to_owned()),
            reasons: is_drifted.then(|| reasons.join(",")),
            fallback: fallback.then(|| "true".to_owned()),
        }
    }
}
