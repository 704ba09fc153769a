//! Converts a Node object into davit's record of it, and a replacement's step into a patch.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::addresses;
use super::requests::resources;
use crate::backend::ClusterNode;
use crate::fleet::{DriftMetadata, Node, NodeRef, Record};
use crate::kubernetes::stream::Watched;
use crate::model::{Effect, Taint};
use crate::replace::{NodeState, OUTDATED_TAINT, RETIRING_TAINT, ReplacementState};
use crate::scheduling::{self, DELETION_TAINT};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
pub const REPLACE_ANNOTATION: &str = "davit/replace";
pub const REMOVE_ANNOTATION: &str = "davit/remove";
const PROGRESS_ANNOTATION: &str = "davit/replacement";
const NO_SCALE_DOWN_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Any value of that label excludes the Node. This value shows that davit set it and may remove it.
const EXCLUDED_BY_DAVIT: &str = "davit";

impl Watched for core::Node {
    fn into_record(self) -> Record {
        Record::Node(Box::new(self.into()))
    }
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let status = node.status.as_ref();
        let labels = node.labels();

        let spec = scheduling::Node {
            name: node.name_any().into(),
            labels: labels
                .iter()
                .map(|(key, value)| (&**key, &**value))
                .collect(),
            taints: taints_of(&node),
            allocatable: resources(status.and_then(|status| status.allocatable.as_ref())),
        };
        let drift_labels = DriftMetadata {
            drifted: labels.get(DriftMetadata::DRIFTED_LABEL).cloned(),
            reasons: node
                .annotations()
                .get(DriftMetadata::REASONS_ANNOTATION)
                .cloned(),
            fallback: labels.get(DriftMetadata::FALLBACK_LABEL).cloned(),
        };

        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.clone());
        let version = node
            .resource_version()
            .and_then(|version| version.parse().ok());

        Self {
            reference: NodeRef {
                name: node.name_any(),
                provider_id: provider_id.unwrap_or_default(),
                ..NodeRef::default()
            },
            uid: node.uid().unwrap_or_default(),
            version: version.unwrap_or(0),
            spec: Arc::new(spec),
            state: state_of(&node),
            capacity: resources(status.and_then(|status| status.capacity.as_ref())),
            public_addresses: addresses::public_in_cluster(&node),
            has_public_ip_in_ip: addresses::has_public_ip_in_ip(&node),
            drift_metadata: drift_labels,
        }
    }
}

impl From<Node> for ClusterNode {
    fn from(node: Node) -> Self {
        let mut taints = node.spec.taints.iter();
        let is_cordoned = taints.any(|taint| taint.key == CORDON_TAINT);

        Self {
            name: node.reference.name,
            is_ready: node.state.is_ready(),
            is_cordoned,
            is_leaving: node.state.tainted_for_deletion.is_some(),
        }
    }
}

fn raw_taints(node: &core::Node) -> impl Iterator<Item = &core::Taint> {
    node.spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten())
}

fn taints_of(node: &core::Node) -> Vec<Taint> {
    let mut taints = Vec::new();
    for taint in raw_taints(node) {
        taints.push(Taint {
            key: taint.key.clone(),
            value: taint.value.clone().unwrap_or_default(),
            effect: taint.effect.parse().unwrap_or(Effect::NoSchedule),
        });
    }

    // The scheduler treats a cordon like this taint, even before a controller has added it.
    if let Some(spec) = &node.spec
        && spec.unschedulable == Some(true)
    {
        taints.push(Taint {
            key: CORDON_TAINT.to_owned(),
            value: String::new(),
            effect: Effect::NoSchedule,
        });
    }
    taints
}

fn state_of(node: &core::Node) -> NodeState {
    let created = node.creation_timestamp().map(|time| time.0);
    let created = created.unwrap_or_default();

    let readiness = ready_condition(node);
    let is_ready = readiness.is_some_and(|condition| condition.status == "True");
    let transition = readiness.and_then(|condition| condition.last_transition_time.as_ref());
    let since = transition.map_or(created, |time| time.0);

    // A taint without a time must not seem older than any request to delete the machine.
    let tainted_for_deletion =
        taint(node, DELETION_TAINT).map(|taint| time_of(taint).unwrap_or(Timestamp::MAX));

    let status = node.status.as_ref();
    let attached = status.and_then(|status| status.volumes_attached.as_ref());
    let replace = annotation(node, REPLACE_ANNOTATION);
    let remove = annotation(node, REMOVE_ANNOTATION);

    NodeState {
        created,
        unready_since: (!is_ready).then_some(since),
        ready_since: is_ready.then_some(since),
        tainted_for_deletion,
        has_volumes: attached.is_some_and(|volumes| !volumes.is_empty()),
        is_requested: matches!(replace, Some("true" | "force")),
        is_removal_requested: matches!(remove, Some("true" | "force")),
        is_forced: replace == Some("force") || remove == Some("force"),
        is_scale_down_disabled: annotation(node, NO_SCALE_DOWN_ANNOTATION) == Some("true"),
        is_excluded_by_others: exclusion(node).is_some_and(|value| value != EXCLUDED_BY_DAVIT),
        replacement: replacement_state_of(node),
        ..NodeState::default()
    }
}

fn replacement_state_of(node: &core::Node) -> ReplacementState {
    let progress = annotation(node, PROGRESS_ANNOTATION);

    ReplacementState {
        progress: progress.and_then(|json| serde_json::from_str(json).ok()),
        is_outdated: taint(node, OUTDATED_TAINT).is_some(),
        is_retiring: taint(node, RETIRING_TAINT).is_some(),
        is_excluded: exclusion(node) == Some(EXCLUDED_BY_DAVIT),
    }
}

pub fn ready_condition(node: &core::Node) -> Option<&core::NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions
        .iter()
        .find(|condition| condition.type_ == "Ready")
}

fn annotation<'a>(node: &'a core::Node, key: &str) -> Option<&'a str> {
    node.annotations().get(key).map(String::as_str)
}

fn taint<'a>(node: &'a core::Node, key: &str) -> Option<&'a core::Taint> {
    raw_taints(node).find(|taint| taint.key == key)
}

/// The value of the label that takes the Node out of load balancers.
fn exclusion(node: &core::Node) -> Option<&str> {
    node.labels().get(EXCLUSION_LABEL).map(String::as_str)
}

/// The value of the autoscaler's taint is the time in seconds since 1970.
fn time_of(taint: &core::Taint) -> Option<Timestamp> {
    let seconds = taint.value.as_ref()?.parse().ok()?;
    Timestamp::from_second(seconds).ok()
}

/// A merge patch that applies only to this version of the Node.
pub fn replacement_patch(node: &core::Node, replacement: &ReplacementState) -> Value {
    let mut taints = Vec::new();
    for taint in raw_taints(node) {
        if taint.key != OUTDATED_TAINT && taint.key != RETIRING_TAINT {
            taints.push(json!(taint));
        }
    }
    for taint in replacement.taints() {
        taints.push(json!({"key": taint.key, "effect": taint.effect.name()}));
    }

    let exclusion = match exclusion(node) {
        // Someone else has set the label, so it stays as it is.
        Some(value) if value != EXCLUDED_BY_DAVIT => Some(value),
        _ if replacement.is_excluded => Some(EXCLUDED_BY_DAVIT),
        _ => None,
    };
    let progress = replacement.progress.as_ref();
    let progress = progress.map(|progress| json!(progress).to_string());

    json!({
        "metadata": {
            "resourceVersion": node.metadata.resource_version,
            "labels": {EXCLUSION_LABEL: exclusion},
            "annotations": {PROGRESS_ANNOTATION: progress},
        },
        "spec": {"taints": taints},
    })
}
