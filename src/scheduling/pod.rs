//! A pod, as far as it decides where it can run and whether it can be evicted.
//!
//! The replicas of a workload share one [`PodTemplate`], which keeps 100,000 pods small.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Labels, Node, NodeSelector, ObjectName, Requirement, Resources, Selector, is_location_key,
};
use crate::model::{Effect, Taint, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub name: Text,
    /// Empty while it is pending.
    pub node: Text,
    pub created: Timestamp,
    /// The names of its PersistentVolumeClaims, with those of its generic ephemeral volumes.
    pub claims: Box<[Text]>,
    pub template: Arc<PodTemplate>,
}

/// The namespace comes first, so that a sorted collection keeps each namespace together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodTemplate {
    pub namespace: Text,
    pub labels: Labels,
    /// The name of the ReplicaSet or StatefulSet whose replica it is.
    pub workload: Option<Text>,
    pub is_terminating: bool,
    pub is_unready: bool,
    /// The scheduler has found no Node for it.
    pub is_unschedulable: bool,
    /// The scheduler has said that it needs a claim to be bound first, which no new Node would do.
    pub awaits_binding: bool,
    pub spec: Arc<PodSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family<'a> {
    pub namespace: &'a Text,
    name: Result<&'a Text, &'a Labels>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSpec {
    /// What the scheduler sets aside, with one of the resource `pods`.
    pub requests: Resources,
    pub priority: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    pub node_selector: Selector,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    /// Only the required terms, here and in the next two.
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    pub spread: Vec<Spread>,
    /// The topology keys of its spreads with `ScheduleAnyway`, and of its preferred anti-affinities.
    pub soft_spread_keys: Vec<Text>,
    pub host_ports: Vec<HostPort>,
    /// Something else decides where it can run, in words such as "a resource claim".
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
    /// It is a static pod.
    Kubelet,
    Custom,
    Nobody,
}

/// What its annotation `safe-to-evict` says.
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
    /// `None` stands for all.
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
    /// `None` stands for all.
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
        let namespace = &self.template.namespace;
        let claims = self.claims.iter();
        claims.map(|claim| ObjectName::new(namespace.clone(), claim.clone()))
    }
}

impl PodTemplate {
    /// A Deployment names its ReplicaSets after itself and the hash that it labels their pods with.
    pub fn deployment(&self) -> Option<ObjectName> {
        let hash = self.labels.get("pod-template-hash")?;
        let replica_set = self.workload.as_ref()?;
        let name = replica_set.strip_suffix(&**hash)?.strip_suffix('-')?;
        Some(ObjectName::new(self.namespace.clone(), name))
    }

    /// The same for all replicas of one workload. Pods with no controller go by their labels.
    pub fn family(&self) -> Family<'_> {
        Family {
            namespace: &self.namespace,
            name: self.workload.as_ref().ok_or(&self.labels),
        }
    }
}

impl PodSpec {
    /// The topology keys over which it asks to be spread, strictly or not.
    pub fn spread_keys(&self) -> impl Iterator<Item = &Text> {
        let strict = self.spread.iter().map(|spread| &spread.topology_key);
        strict.chain(&self.soft_spread_keys)
    }

    /// The first of those that is a zone or a region.
    pub fn location_spread_key(&self) -> Option<&Text> {
        self.spread_keys().find(|key| is_location_key(key))
    }

    /// Whether the Node's labels and taints let it run there.
    pub fn may_run_on(&self, node: &Node) -> bool {
        self.selects(node) && self.untolerated(node).is_none()
    }

    /// Whether it ends with its Node and starts anew on the next, with no eviction.
    pub fn runs_on_every_node(&self) -> bool {
        matches!(self.owner, Owner::DaemonSet(_) | Owner::Kubelet)
    }

    pub fn selects(&self, node: &Node) -> bool {
        let affinity = self.node_affinity.as_ref();
        self.node_selector.matches(&node.labels)
            && affinity.is_none_or(|affinity| affinity.matches(node))
    }

    /// One of the requirements for which it does not select the Node.
    pub fn unmet_requirement(&self, node: &Node) -> Option<&Requirement> {
        let unmet = self.node_selector.unmet(&node.labels);
        unmet.or_else(|| self.node_affinity.as_ref()?.unmet(node))
    }

    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.hard_taints().find(|taint| !self.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            toleration.key.as_deref().is_none_or(|key| key == taint.key)
                && toleration
                    .value
                    .as_deref()
                    .is_none_or(|value| value == taint.value)
                && toleration
                    .effect
                    .is_none_or(|effect| effect == taint.effect)
        })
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
