//! What the Kubernetes watches deliver: the kinds of object, and what davit keeps of each.

use std::net::IpAddr;
use std::sync::Arc;

use crate::fleet::{DriftStatus, NodeRef};
use crate::model::Controls;
use crate::replace::NodeState;
use crate::scheduling::{self, Budget, Claim, ObjectName, Pod, Resources, Volume, VolumeLimits};

/// A kind of object that davit watches. Its name is the resource's name in RBAC rules.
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
    /// davit watches only the ConfigMap that holds the controls.
    ConfigMaps,
}

/// The kinds that each feature needs to watch.
impl Kind {
    pub const FOR_PURCHASES: [Self; 2] = [Self::Nodes, Self::Pods];
    pub const FOR_PENDING_PODS: [Self; 4] = [
        Self::Pods,
        Self::Nodes,
        Self::PersistentVolumes,
        Self::PersistentVolumeClaims,
    ];
    pub const FOR_LOCAL_VOLUMES: [Self; 3] = [
        Self::PersistentVolumes,
        Self::PersistentVolumeClaims,
        Self::Nodes,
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
    /// Any object that the listing has not shown is gone.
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
    /// A listing of the objects is on its way.
    Awaited,
    Current,
    /// The watch has failed, and the records are the last ones that it delivered.
    Failed {
        problem: String,
        is_denied: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The Node's name and providerID. Its labels are left out here, because `spec` has them.
    pub reference: NodeRef,
    pub uid: String,
    /// Its resourceVersion, which grows with each change.
    pub version: u64,
    pub spec: Arc<scheduling::Node>,
    pub state: NodeState,
    pub capacity: Resources,
    /// The public addresses among those that the Node uses for traffic within the cluster.
    pub public_addresses: Box<[IpAddr]>,
    /// The Node's CNI sends IP-in-IP traffic from one of those addresses.
    pub has_public_ip_in_ip: bool,
    pub drift_metadata: DriftMetadata,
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
pub struct DriftMetadata {
    pub drifted: Option<String>,
    pub reasons: Option<String>,
    pub fallback: Option<String>,
}

impl DriftMetadata {
    pub const DRIFTED_LABEL: &str = "davit/drifted";
    pub const REASONS_ANNOTATION: &str = "davit/drift-reasons";
    pub const FALLBACK_LABEL: &str = "davit/fallback";
}

impl From<DriftStatus> for DriftMetadata {
    fn from(DriftStatus { drift, fallback }: DriftStatus) -> Self {
        let reasons: Vec<&str> = drift.iter().map(|reason| reason.name()).collect();

        let mut labels = Self::default();
        if !reasons.is_empty() {
            labels.drifted = Some("true".to_owned());
            labels.reasons = Some(reasons.join(","));
        }
        if fallback {
            labels.fallback = Some("true".to_owned());
        }
        labels
    }
}
