//! Converts pods and their disruption budgets into the records of the scheduling model.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::constraints::{add_affinity, host_ports, soft_spread_keys, spreads, tolerations};
use super::requests::requests_of;
use super::selectors::{equalities, label_selector};
use crate::fleet::Record;
use crate::kubernetes::stream::Watched;
use crate::model::Text;
use crate::scheduling::{Budget, Eviction, Owner, Pod, PodSpec, PodTemplate};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const DAEMON_SET_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";
const DEFAULT_SCHEDULER: &str = "default-scheduler";
/// The scheduler's message for a pod whose claims have to be bound before it can be placed.
const UNBOUND_CLAIMS: &str = "unbound immediate PersistentVolumeClaims";

impl Watched for core::Pod {
    /// A pod that has ended holds no resources. With this selector, the watch reports it as removed.
    const FIELDS: &str = "status.phase!=Succeeded,status.phase!=Failed";

    fn into_record(self) -> Record {
        Record::Pod(self.into())
    }
}

impl Watched for PodDisruptionBudget {
    fn into_record(self) -> Record {
        let allowed = self.status.map_or(0, |status| status.disruptions_allowed);
        Record::Budget(Budget {
            selector: label_selector(self.spec.and_then(|spec| spec.selector)),
            disruptions_allowed: allowed.try_into().unwrap_or(0),
        })
    }
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let name = pod.name_any();
        let created = pod.creation_timestamp().map(|time| time.0);
        let mut metadata = pod.metadata;
        let mut spec = pod.spec.unwrap_or_default();

        let ready = condition(pod.status.as_ref(), "Ready");
        let scheduled = condition(pod.status.as_ref(), "PodScheduled");
        let scheduler_reason = scheduled.and_then(|condition| condition.reason.as_deref());
        let scheduler_message = scheduled.and_then(|condition| condition.message.as_deref());

        let mut template = PodTemplate {
            namespace: metadata.namespace.take().unwrap_or_default().into(),
            labels: metadata.labels.take().into_iter().flatten().collect(),
            workload: workload_of(&metadata),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_unready: ready.is_none_or(|ready| ready.status != "True"),
            is_unschedulable: scheduler_reason == Some("Unschedulable"),
            awaits_binding: scheduler_message.is_some_and(|text| text.contains(UNBOUND_CLAIMS)),
            spec: Arc::default(),
        };

        let mut record = PodSpec {
            requests: requests_of(&spec, pod.status.as_ref()),
            priority: spec.priority.unwrap_or(0),
            never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
            soft_spread_keys: soft_spread_keys(&spec),
            host_ports: host_ports(&spec),
            unknown_constraint: unknown_constraint(&spec),
            owner: owner_of(&metadata),
            eviction: eviction_of(&metadata),
            has_local_storage: has_local_storage(&metadata, &spec),
            node_selector: equalities(spec.node_selector.take()),
            tolerations: tolerations(spec.tolerations.take()),
            spread: spreads(spec.topology_spread_constraints.take(), &template),
            ..PodSpec::default()
        };
        let affinity = spec.affinity.take().unwrap_or_default();
        add_affinity(&mut record, affinity, &template);
        template.spec = Arc::new(record);

        Self {
            claims: claims_of(&name, &spec),
            name: name.into(),
            node: spec.node_name.unwrap_or_default().into(),
            created: created.unwrap_or_default(),
            template: Arc::new(template),
        }
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

fn controller_of(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true))
}

/// The name of the controller, if its pods are replicas of each other. Those of a Job are not,
/// because each does work of its own.
fn workload_of(metadata: &ObjectMeta) -> Option<Text> {
    let controller = controller_of(metadata)?;
    match controller.kind.as_str() {
        "Job" | "DaemonSet" | "Node" => None,
        _ => Some(controller.name.as_str().into()),
    }
}

fn condition<'a>(
    status: Option<&'a core::PodStatus>,
    kind: &str,
) -> Option<&'a core::PodCondition> {
    let mut conditions = status?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == kind)
}

fn owner_of(metadata: &ObjectMeta) -> Owner {
    if annotation(metadata, MIRROR_POD).is_some() {
        return Owner::Kubelet;
    }

    let controller = controller_of(metadata);
    let kind = controller.map(|controller| controller.kind.as_str());
    if kind == Some("DaemonSet") || annotation(metadata, DAEMON_SET_POD) == Some("true") {
        let name = controller.map_or("", |controller| &controller.name);
        return Owner::DaemonSet(name.into());
    }

    match kind {
        Some("ReplicaSet" | "StatefulSet" | "Job" | "ReplicationController") => Owner::Replicated,
        Some(_) => Owner::Custom,
        None => Owner::Nobody,
    }
}

fn eviction_of(metadata: &ObjectMeta) -> Eviction {
    match annotation(metadata, SAFE_TO_EVICT) {
        Some("true") => Eviction::Safe,
        Some("false") => Eviction::Unsafe,
        Some("on-completion") => Eviction::OnCompletion,
        _ => Eviction::Unstated,
    }
}

fn has_local_storage(metadata: &ObjectMeta, spec: &core::PodSpec) -> bool {
    let safe_names = annotation(metadata, SAFE_VOLUMES).unwrap_or_default();
    spec.volumes.iter().flatten().any(|volume| {
        let empty_dir = volume.empty_dir.as_ref();
        let is_on_disk = empty_dir.is_some_and(|dir| dir.medium.as_deref() != Some("Memory"));
        let is_safe = safe_names.split(',').any(|name| name == volume.name);
        (is_on_disk || volume.host_path.is_some()) && !is_safe
    })
}

fn claims_of(pod_name: &str, spec: &core::PodSpec) -> Box<[Text]> {
    let mut claims = Vec::new();
    for volume in spec.volumes.iter().flatten() {
        if let Some(source) = &volume.persistent_volume_claim {
            claims.push(source.claim_name.as_str().into());
        } else if volume.ephemeral.is_some() {
            claims.push(format!("{pod_name}-{}", volume.name).into());
        }
    }
    claims.into()
}

/// Describes something that restricts where the pod can run, and that the scheduling model lacks.
fn unknown_constraint(spec: &core::PodSpec) -> Option<Text> {
    if let Some(scheduler) = &spec.scheduler_name
        && scheduler != DEFAULT_SCHEDULER
    {
        return Some(format!("the scheduler {scheduler}").into());
    }

    if let Some(claims) = &spec.resource_claims
        && !claims.is_empty()
    {
        return Some("a resource claim".into());
    }

    let mut volumes = spec.volumes.iter().flatten();
    let disk = volumes.find(|volume| is_in_tree_disk(volume))?;
    Some(format!("the in-tree disk {}", disk.name).into())
}

/// The scheduler has special rules for these disks, which predate CSI.
fn is_in_tree_disk(volume: &core::Volume) -> bool {
    volume.aws_elastic_block_store.is_some()
        || volume.azure_disk.is_some()
        || volume.cinder.is_some()
        || volume.gce_persistent_disk.is_some()
        || volume.iscsi.is_some()
        || volume.portworx_volume.is_some()
        || volume.rbd.is_some()
        || volume.vsphere_volume.is_some()
}
