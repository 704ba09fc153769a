//! Between Kubernetes' Node object and what davit keeps of it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Taint};
use serde_json::{Value, json};

use crate::backend::ClusterNode;
use crate::fleet::{Capacity, Marking, Marks, Node, NodeRef, NodeState, Record};
use crate::kubernetes::stream::Watched;
use crate::scheduling;

/// Its value is the time in seconds since 1970.
const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// The autoscaler leaves taints with this prefix out of its templates, and their Nodes stay ready.
const OUTDATED_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-outdated";
const RETIRING_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-retiring";
const SOFT: &str = "PreferNoSchedule";
const REQUEST_ANNOTATION: &str = "davit/replace";
const PROGRESS_ANNOTATION: &str = "davit/replacement";
const NO_SCALE_DOWN_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

impl Watched for core::Node {
    fn into_record(self) -> Record {
        Record::Node(Box::new(self.into()))
    }
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let state = state_of(&node);
        let (metadata, spec) = (node.metadata, node.spec.unwrap_or_default());
        let capacity = node.status.and_then(|it| it.capacity).unwrap_or_default();
        let capacity = |resource: &str| capacity.get(resource)?.0.parse().ok();
        let mut labels = metadata.labels.unwrap_or_default();
        let mut annotations = metadata.annotations.unwrap_or_default();
        let name = metadata.name.unwrap_or_default();
        Self {
            spec: scheduling::Node {
                name: name.as_str().into(),
                labels: labels.clone().into_iter().collect(),
            },
            reference: NodeRef {
                name,
                provider_id: spec.provider_id.unwrap_or_default(),
                ..NodeRef::default()
            },
            uid: metadata.uid.unwrap_or_default(),
            version: (metadata.resource_version.and_then(|it| it.parse().ok())).unwrap_or(0),
            state,
            capacity: Capacity {
                memory: capacity("memory").unwrap_or_default(),
                disk: capacity("ephemeral-storage").unwrap_or_default(),
            },
            marks: Marks {
                drifted: labels.remove(Marks::DRIFTED_LABEL),
                reasons: annotations.remove(Marks::REASONS_ANNOTATION),
                fallback: labels.remove(Marks::FALLBACK_LABEL),
            },
        }
    }
}

impl From<Node> for ClusterNode {
    fn from(
        Node {
            reference, state, ..
        }: Node,
    ) -> Self {
        Self {
            name: reference.name,
            is_ready: state.is_ready(),
            is_cordoned: state.taints.iter().any(|it| it == CORDON_TAINT),
            is_leaving: state.tainted_for_deletion.is_some(),
        }
    }
}

fn taints_of(node: &core::Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|it| it.taints.iter().flatten())
}

fn state_of(node: &core::Node) -> NodeState {
    let (metadata, status) = (&node.metadata, node.status.as_ref());
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key);
    let is_set = |key| annotation(key).is_some_and(|it| it == "true");
    let taint = |key: &str| taints_of(node).find(|it| it.key == key);
    let time_of = |it: &Taint| Timestamp::from_second(it.value.as_ref()?.parse().ok()?).ok();
    let created = (metadata.creation_timestamp.as_ref()).map_or_else(Timestamp::default, |it| it.0);
    let mut conditions = status.iter().flat_map(|it| it.conditions.iter().flatten());
    let readiness = conditions.find(|it| it.type_ == "Ready");
    let changed = readiness.and_then(|it| Some(it.last_transition_time.as_ref()?.0));
    let hard = taints_of(node).filter(|it| it.effect != SOFT && it.key != RETIRING_TAINT);
    let is_cordoned = (node.spec.as_ref()).is_some_and(|it| it.unschedulable == Some(true));
    let hard = hard
        .map(|it| &*it.key)
        .chain(is_cordoned.then_some(CORDON_TAINT));
    let is_forced = annotation(REQUEST_ANNOTATION).is_some_and(|value| value == "force");
    NodeState {
        created,
        unready_since: (readiness.is_none_or(|it| it.status != "True"))
            .then(|| changed.unwrap_or(created)),
        taints: hard.map(str::to_owned).collect(),
        // A taint with no time is not known to be older than any request.
        tainted_for_deletion: taint(DELETION_TAINT).map(|it| time_of(it).unwrap_or(Timestamp::MAX)),
        has_volumes: status.is_some_and(|it| it.volumes_attached.iter().flatten().next().is_some()),
        is_requested: is_set(REQUEST_ANNOTATION) || is_forced,
        is_forced,
        is_scale_down_disabled: is_set(NO_SCALE_DOWN_ANNOTATION),
        marking: Marking {
            progress: annotation(PROGRESS_ANNOTATION).and_then(|it| serde_json::from_str(it).ok()),
            is_outdated: taint(OUTDATED_TAINT).is_some(),
            is_retiring: taint(RETIRING_TAINT).is_some(),
        },
    }
}

/// A merge patch that applies only to this version of the Node.
pub fn marking_patch(node: &core::Node, marking: &Marking) -> Value {
    let others = taints_of(node).filter(|it| ![OUTDATED_TAINT, RETIRING_TAINT].contains(&&*it.key));
    let mut taints = Vec::from_iter(others.map(|it| json!(it)));
    taints.extend((marking.is_outdated).then(|| json!({"key": OUTDATED_TAINT, "effect": SOFT})));
    taints.extend(
        (marking.is_retiring).then(|| json!({"key": RETIRING_TAINT, "effect": "NoSchedule"})),
    );
    let progress = marking.progress.as_ref().map(|it| json!(it).to_string());
    json!({
        "metadata": {
            "resourceVersion": node.metadata.resource_version,
            "annotations": {PROGRESS_ANNOTATION: progress},
        },
        "spec": {"taints": taints},
    })
}
