//! The parts of a pod that decide where it can run and whether it can be evicted.
//!
//! The replicas of a workload share one [`PodTemplate`], which keeps the memory for 100,000 pods
//! low.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Labels, Node, NodeSelector, ObjectName, Requirement, Resources, Selector, is_location_key,
};
use crate::model::{Effect, Taint, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub name: Text,
    /// The name of its Node. Empty while the pod is pending.
    pub node: Text,
    pub created: Timestamp,
    /// The names of its PersistentVolumeClaims, including those of its generic ephemeral volumes.
    pub claims: Box<[Text]>,
    pub template: Arc<PodTemplate>,
}

/// What the replicas of a workload have in common.
///
/// The namespace is the first field, so that a sorted collection keeps each namespace together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodTemplate {
    pub namespace: Text,
    pub labels: Labels,
    /// The name of the ReplicaSet or StatefulSet that owns the pod.
    pub workload: Option<Text>,
    pub is_terminating: bool,
    pub is_unready: bool,
    /// The scheduler has found no Node for it.
    pub is_unschedulable: bool,
    /// The scheduler reports that a claim has to be bound first, which no new Node would bring
    /// about.
    pub awaits_binding: bool,
    pub spec: Arc<PodSpec>,
}

/// Identifies the replicas of one workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId<'a> {
    pub namespace: &'a Text,
    identity: Identity<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'a> {
    Controller(&'a Text),
    /// Pods with no such controller belong together if their labels are equal.
    Labels(&'a Labels),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSpec {
    /// What the scheduler reserves for the pod, including one unit of the resource `pods`.
    pub requests: Resources,
    pub priority: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    pub node_selector: Selector,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    /// The required pod affinity terms.
    pub affinity: Vec<AffinityTerm>,
    /// The required pod anti-affinity terms.
    pub anti_affinity: Vec<AffinityTerm>,
    /// The topology spread constraints with `DoNotSchedule`.
    pub spread: Vec<Spread>,
    /// The topology keys of its spreads with `ScheduleAnyway`, and of its preferred
    /// anti-affinities.
    pub soft_spread_keys: Vec<Text>,
    pub host_ports: Vec<HostPort>,
    /// Describes a constraint that this model cannot evaluate, such as "a resource claim".
    pub unknown_constraint: Option<Text>,
    pub owner: Owner,
    pub eviction: Eviction,
    /// It has an `emptyDir` on disk or a `hostPath`, which is not annotated as safe to lose.
    pub has_local_storage: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// A ReplicaSet, StatefulSet, Job or ReplicationController.
    #[default]
    Replicated,
    DaemonSet(Text),
    /// The pod is a static pod.
    Kubelet,
    /// A controller that the autoscaler does not know.
    Custom,
    Nobody,
}

/// The value of a pod's annotation `cluster-autoscaler.kubernetes.io/safe-to-evict`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    #[default]
    Unstated,
    Safe,
    Unsafe,
    OnCompletion,
}

/// `None` matches any key, value or effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    pub key: Option<Text>,
    pub value: Option<Text>,
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AffinityTerm {
    pub topology_key: Text,
    pub selector: Selector,
    /// `None` matches every namespace.
    pub namespaces: Option<Vec<Text>>,
}

/// A topology spread constraint with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    pub topology_key: Text,
    pub selector: Selector,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Text,
    /// `None` means every address of the Node.
    pub address: Option<Text>,
}

impl Pod {
    pub fn spec(&self) -> &PodSpec {
        &self.template.spec
    }

    pub fn full_name(&self) -> ObjectName {
        ObjectName::new(self.template.namespace.clone(), self.name.clone())
    }

    pub fn is_named(&self, name: &ObjectName) -> bool {
        self.name == name.name && self.template.namespace == name.namespace
    }

    pub fn claim_names(&self) -> impl Iterator<Item = ObjectName> {
        self.claims
            .iter()
            .map(|claim| ObjectName::new(self.template.namespace.clone(), claim.clone()))
    }
}

impl PodTemplate {
    /// The pod's Deployment. A Deployment names each ReplicaSet `NAME-HASH`, and gives its pods
    /// that hash as a label.
    pub fn deployment(&self) -> Option<ObjectName> {
        let hash = self.labels.get("pod-template-hash")?;
        let replica_set = self.workload.as_ref()?;
        let name = replica_set.strip_suffix(&**hash)?.strip_suffix('-')?;
        Some(ObjectName::new(self.namespace.clone(), name))
    }

    /// A value that is equal for all replicas of one workload.
    pub fn workload_id(&self) -> WorkloadId<'_> {
        let identity = match &self.workload {
            Some(controller) => Identity::Controller(controller),
            None => Identity::Labels(&self.labels),
        };

        WorkloadId {
            namespace: &self.namespace,
            identity,
        }
    }
}

impl PodSpec {
    /// The topology keys over which the pod asks to be spread, strictly or not.
    pub fn spread_keys(&self) -> impl Iterator<Item = &Text> {
        let strict = self.spread.iter().map(|spread| &spread.topology_key);
        strict.chain(&self.soft_spread_keys)
    }

    /// The first spread key that is a zone or a region.
    pub fn location_spread_key(&self) -> Option<&Text> {
        self.spread_keys().find(|key| is_location_key(key))
    }

    /// Whether the Node's labels and taints allow the pod.
    pub fn may_run_on(&self, node: &Node) -> bool {
        self.selects(node) && self.untolerated(node).is_none()
    }

    /// Whether the pod ends with its Node and has a copy on the next one, so that it is never
    /// evicted.
    pub fn runs_on_every_node(&self) -> bool {
        matches!(self.owner, Owner::DaemonSet(_) | Owner::Kubelet)
    }

    /// Whether the pod's node selector and required node affinity match the Node.
    pub fn selects(&self, node: &Node) -> bool {
        let affinity = self.node_affinity.as_ref();
        self.node_selector.matches(&node.labels)
            && affinity.is_none_or(|affinity| affinity.matches(node))
    }

    /// A requirement of the node selector or the node affinity that the Node does not meet.
    pub fn unmet_requirement(&self, node: &Node) -> Option<&Requirement> {
        if let Some(unmet) = self.node_selector.unmet(&node.labels) {
            return Some(unmet);
        }
        self.node_affinity.as_ref()?.unmet(node)
    }

    /// The first taint that keeps the pod off the Node.
    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.hard_taints().find(|taint| !self.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations
            .iter()
            .any(|toleration| toleration.matches(taint))
    }
}

impl Toleration {
    fn matches(&self, taint: &Taint) -> bool {
        self.key.as_deref().is_none_or(|key| key == taint.key)
            && self
                .value
                .as_deref()
                .is_none_or(|value| value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

impl AffinityTerm {
    pub fn matches(&self, pod: &PodTemplate) -> bool {
        let namespaces = self.namespaces.as_ref();
        namespaces.is_none_or(|namespaces| namespaces.contains(&pod.namespace))
            && self.selector.matches(&pod.labels)
    }
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let shares_address =
            self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.port == other.port && self.protocol == other.protocol && shares_address
    }
}
