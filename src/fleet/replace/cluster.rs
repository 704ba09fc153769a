//! What replacement needs to know of Nodes and their pods.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Progress, ReplacementStep};
use crate::model::Quantity;

/// Kubernetes and the controller manager take these off a Node that is fit for pods.
const START_UP_TAINTS: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
/// A kubelet's first word on its readiness comes within this time of its Node.
const FIRST_REPORT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    pub created: Timestamp,
    /// `None` while it is Ready.
    pub unready_since: Option<Timestamp>,
    /// The keys of the taints that keep pods off it, other than davit's.
    pub taints: Vec<String>,
    /// When the autoscaler set its deletion taint, if it has one.
    pub tainted_for_deletion: Option<Timestamp>,
    pub has_volumes: bool,
    /// An operator has asked for its replacement.
    pub is_requested: bool,
    /// That request gives up the data of its local volumes.
    pub is_forced: bool,
    pub is_scale_down_disabled: bool,
    pub marking: Marking,
}

/// All that replacement writes to a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marking {
    pub progress: Option<Box<Progress>>,
    /// It has the soft taint, so that pods prefer Nodes that will stay.
    pub is_outdated: bool,
    /// It has the hard taint.
    pub is_retiring: bool,
}

/// What a Node's pods need of a successor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// By resource, with DaemonSets and static pods.
    pub requests: BTreeMap<String, Quantity>,
    /// The Node's own values of the labels that its pods select or spread by.
    pub labels: BTreeMap<String, String>,
    pub arch: Option<String>,
    /// A drain would have a pod to move.
    pub has_pods: bool,
    /// A pod has a persistent volume, which stays in its location.
    pub has_volumes: bool,
    /// Why the autoscaler would not drain it.
    pub blocker: Option<String>,
}

impl NodeState {
    pub fn is_ready(&self) -> bool {
        self.unready_since.is_none()
    }

    pub fn was_never_ready(&self) -> bool {
        let is_first =
            |since: Timestamp| since.duration_since(self.created).unsigned_abs() < FIRST_REPORT;
        self.unready_since.is_some_and(is_first)
    }

    pub fn is_starting(&self, provision_time: Duration, now: Timestamp) -> bool {
        self.was_never_ready() && now.duration_since(self.created).unsigned_abs() < provision_time
    }

    /// Whether it is Ready, and has no taint left but those that it is known to keep.
    pub fn takes_pods(&self, keeps: impl Fn(&str) -> bool) -> bool {
        let is_start_up = |key: &str| START_UP_TAINTS.iter().any(|it| key.starts_with(it));
        self.is_ready()
            && self.tainted_for_deletion.is_none()
            && self
                .taints
                .iter()
                .all(|key| keeps(key) && !is_start_up(key))
    }
}

impl Marking {
    pub fn new(progress: Option<Progress>, is_outdated: bool) -> Self {
        Self {
            is_retiring: (progress.as_ref()).is_some_and(|it| it.step == ReplacementStep::Draining),
            progress: progress.map(Box::new),
            is_outdated,
        }
    }
}
