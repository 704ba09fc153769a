//! Between Kubernetes' Node object and what davit keeps of it.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::addresses;
use super::requests::resources;
use crate::backend::ClusterNode;
use crate::fleet::{Marks, Node, NodeRef, Record};
use crate::kubernetes::stream::Watched;
use crate::model::{Effect, Taint};
use crate::replace::{Marking, NodeState, OUTDATED_TAINT, RETIRING_TAINT};
use crate::scheduling::{self, DELETION_TAINT};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
pub const REPLACE_ANNOTATION: &str = "davit/replace";
pub const REMOVE_ANNOTATION: &str = "davit/remove";
const PROGRESS_ANNOTATION: &str = "davit/replacement";
const NO_SCALE_DOWN_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Any value excludes the Node. This one tells davit that the label is its own to remove.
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
        let marks = Marks {
            drifted: labels.get(Marks::DRIFTED_LABEL).cloned(),
            reasons: node.annotations().get(Marks::REASONS_ANNOTATION).cloned(),
            fallback: labels.get(Marks::FALLBACK_LABEL).cloned(),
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
            marks,
        }
    }
}

impl From<Node> for ClusterNode {
    fn from(node: Node) -> Self {
        Self {
            name: node.reference.name,
            is_ready: node.state.is_ready(),
            is_cordoned: node
                .spec
                .taints
                .iter()
                .any(|taint| taint.key == CORDON_TAINT),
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

    if node
        .spec
        .as_ref()
        .is_some_and(|spec| spec.unschedulable == Some(true))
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
    let status = node.status.as_ref();
    let annotation = |key: &str| node.annotations().get(key).map(String::as_str);
    let taint = |key: &str| raw_taints(node).find(|taint| taint.key == key);
    let created = node
        .creation_timestamp()
        .map(|time| time.0)
        .unwrap_or_default();

    let mut conditions = status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let readiness = conditions.find(|condition| condition.type_ == "Ready");
    let is_ready = readiness.is_some_and(|condition| condition.status == "True");
    let changed = readiness.and_then(|condition| condition.last_transition_time.as_ref());
    let changed = changed.map_or(created, |time| time.0);

    let replace = annotation(REPLACE_ANNOTATION);
    let remove = annotation(REMOVE_ANNOTATION);
    let exclusion = node.labels().get(EXCLUSION_LABEL);
    let attached = status.and_then(|status| status.volumes_attached.as_ref());
    NodeState {
        created,
        unready_since: (!is_ready).then_some(changed),
        ready_since: is_ready.then_some(changed),
        // A taint with no time is not known to be older than any request.
        tainted_for_deletion: taint(DELETION_TAINT)
            .map(|taint| time_of(taint).unwrap_or(Timestamp::MAX)),
        has_volumes: attached.is_some_and(|volumes| !volumes.is_empty()),
        is_requested: matches!(replace, Some("true" | "force")),
        is_unwanted: matches!(remove, Some("true" | "force")),
        is_forced: replace == Some("force") || remove == Some("force"),
        is_scale_down_disabled: annotation(NO_SCALE_DOWN_ANNOTATION) == Some("true"),
        is_excluded_by_others: exclusion.is_some_and(|value| value != EXCLUDED_BY_DAVIT),
        marking: Marking {
            progress: annotation(PROGRESS_ANNOTATION)
                .and_then(|json| serde_json::from_str(json).ok()),
            is_outdated: taint(OUTDATED_TAINT).is_some(),
            is_retiring: taint(RETIRING_TAINT).is_some(),
            is_excluded: exclusion.is_some_and(|value| value == EXCLUDED_BY_DAVIT),
        },
        ..NodeState::default()
    }
}

/// The value of the autoscaler's taint is the time in seconds since 1970.
fn time_of(taint: &core::Taint) -> Option<Timestamp> {
    Timestamp::from_second(taint.value.as_ref()?.parse().ok()?).ok()
}

/// A merge patch that applies only to this version of the Node.
pub fn marking_patch(node: &core::Node, marking: &Marking) -> Value {
    let is_ours = |taint: &core::Taint| [OUTDATED_TAINT, RETIRING_TAINT].contains(&&*taint.key);
    let others = raw_taints(node).filter(|taint| !is_ours(taint));
    let mut taints = Vec::from_iter(others.map(|taint| json!(taint)));
    for taint in marking.taints() {
        taints.push(json!({"key": taint.key, "effect": taint.effect.name()}));
    }

    let exclusion = match node.labels().get(EXCLUSION_LABEL) {
        Some(value) if value != EXCLUDED_BY_DAVIT => Some(value.as_str()),
        _ => marking.is_excluded.then_some(EXCLUDED_BY_DAVIT),
    };
    let progress = marking
        .progress
        .as_ref()
        .map(|progress| json!(progress).to_string());
    json!({
        "metadata": {
            "resourceVersion": node.metadata.resource_version,
            "labels": {EXCLUSION_LABEL: exclusion},
            "annotations": {PROGRESS_ANNOTATION: progress},
        },
        "spec": {"taints": taints},
    })
}
