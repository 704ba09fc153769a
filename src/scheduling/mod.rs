//! A model of the Kubernetes scheduler and of the autoscaler's drain, over plain records. It
//! answers whether a pod can run on a Node, whether a Node can be drained, and where its pods would
//! go. Each "no" is a typed reason: a [`Misfit`] or an [`Objection`].
//!
//! Nothing here knows Kubernetes' API types, a cloud or the clock.

mod bin;
mod cluster;
mod drain;
mod interner;
mod labels;
mod misfit;
mod node;
mod packing;
mod pending;
mod pod;
mod pod_requests;
mod pods;
mod resources;
mod scene;
mod spreading;
#[cfg(test)]
mod tests;
mod topology;
mod volumes;

use crate::model::Text;
pub use cluster::{Budget, Cluster, VolumeLimits};
pub use drain::{DrainRules, Objection};
pub use interner::Interner;
pub use labels::{Labels, NodeSelector, NodeTerm, Operator, Requirement, Selector};
pub use misfit::Misfit;
pub use node::{HOSTNAME_LABEL, Node, is_location_key};
pub use packing::{Packing, Stranded};
pub use pending::for_new_node;
pub use pod::{
    AffinityTerm, Eviction, HostPort, Owner, Pod, PodSpec, PodTemplate, Spread, Toleration,
    WorkloadId,
};
pub use pod_requests::PodRequests;
pub use pods::Pods;
pub use resources::Resources;
pub use scene::{DELETION_TAINT, Scene};
pub use spreading::{keeps_spreads, nodes_of_replicas};
pub use volumes::{Claim, Volume, Volumes};

/// The name of a Kubernetes object. The namespace is empty if the object is cluster-wide.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    pub namespace: Text,
    pub name: Text,
}

impl ObjectName {
    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn cluster_wide(name: impl Into<Text>) -> Self {
        Self::new(Text::default(), name)
    }
}

impl std::fmt::Display for ObjectName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.namespace.is_empty() {
            return write!(f, "{}", self.name);
        }
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
