//! One sample of each kind of object, with placeholders for what differs between its copies.

use davit::testing::SimMachine;
use davit::testing::hetzner::Hetzner;
use serde_json::{Value, json};

use super::stencil::Placeholder;
use crate::cloud::Cloud;
use crate::watch;

pub const NODE: Placeholder = "general-nnnnnnnnnnnn";
pub const SERVER_ID: Placeholder = "ssssssssss";
/// The name of a workload.
pub const APP: Placeholder = "app-wwwww";
/// The start of the UID of a pod's controller.
pub const OWNER: Placeholder = "oooooooo";
/// A pod's number in the cluster.
pub const POD: Placeholder = "pppppp";
pub const PLACEHOLDERS: [Placeholder; 5] = [NODE, SERVER_ID, APP, OWNER, POD];

const TIME: &str = "2025-01-01T00:00:00Z";
const HOST_LABEL: &str = "kubernetes.io/hostname";
const REGION_LABEL: &str = "topology.kubernetes.io/region";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    DaemonSet,
    StatefulSet,
    Deployment,
    /// A Deployment with a hard spread over hosts.
    Spread,
    /// A Deployment with a hard anti-affinity to its own pods.
    AntiAffinity,
}

/// A pod's requests.
#[derive(Clone, Copy)]
pub struct Requests {
    pub millicores: usize,
    pub mebibytes: usize,
}

pub fn node(like: &SimMachine) -> Value {
    let machine = SimMachine {
        id: SERVER_ID.to_owned(),
        name: NODE.to_owned(),
        ..like.clone()
    };
    let mut node = json!(watch::object(&Hetzner::node(&machine)));
    node["metadata"]["labels"]["csi.hetzner.cloud/location"] = "fsn1".into();

    let resources = json!({
        "cpu": "8",
        "memory": "15600Mi",
        "ephemeral-storage": "280Gi",
        "pods": "110",
    });
    node["status"]["capacity"] = resources.clone();
    node["status"]["allocatable"] = resources;
    node["status"]["conditions"] = json!([
        condition("MemoryPressure", "False"),
        condition("DiskPressure", "False"),
        condition("PIDPressure", "False"),
        condition("Ready", "True"),
    ]);
    node
}

pub fn pod(kind: Kind, requests: Requests) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": pod_metadata(kind),
        "spec": pod_spec(requests),
        "status": pod_status(),
    });

    let spec = &mut pod["spec"];
    match kind {
        Kind::Deployment => {}
        Kind::DaemonSet => {
            let name = json!({"key": "metadata.name", "operator": "In", "values": [NODE]});
            let terms = json!({"nodeSelectorTerms": [{"matchFields": [name]}]});
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                terms;
            spec["tolerations"] = json!([{"operator": "Exists"}]);
        }
        Kind::StatefulSet => {
            let claim =
                json!({"name": "data", "persistentVolumeClaim": {"claimName": claim_name()}});
            spec["volumes"].as_array_mut().unwrap().push(claim);
        }
        Kind::Spread => {
            spec["topologySpreadConstraints"] = json!([{
                "maxSkew": 1,
                "topologyKey": HOST_LABEL,
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": "Honor",
                "labelSelector": selector(),
            }]);
        }
        Kind::AntiAffinity => {
            let terms = json!([{"topologyKey": HOST_LABEL, "labelSelector": selector()}]);
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                terms;
        }
    }
    pod
}

pub fn claim() -> Value {
    let size = json!({"storage": "10Gi"});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": claim_name(),
            "namespace": "default",
            "labels": {"app.kubernetes.io/name": APP},
            "annotations": {
                "pv.kubernetes.io/bind-completed": "yes",
                "volume.kubernetes.io/storage-provisioner": "csi.hetzner.cloud",
            },
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "hcloud-volumes",
            "volumeName": volume_name(),
            "resources": {"requests": size},
        },
        "status": {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": size},
    })
}

/// A network volume, which is tied to a location and to no Node.
pub fn volume() -> Value {
    let region = json!({"key": REGION_LABEL, "operator": "In", "values": ["fsn1"]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume_name()},
        "spec": {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "hcloud-volumes",
            "csi": {"driver": "csi.hetzner.cloud", "volumeHandle": POD, "fsType": "ext4"},
            "claimRef": {"namespace": "default", "name": claim_name()},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [region]}]}},
        },
        "status": {"phase": "Bound"},
    })
}

pub fn disruption_budget() -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": APP, "namespace": "default"},
        "spec": {"maxUnavailable": 1, "selector": selector()},
        "status": {
            "observedGeneration": 1,
            "disruptionsAllowed": 1,
            "currentHealthy": 3,
            "desiredHealthy": 2,
            "expectedPods": 3,
        },
    })
}

fn claim_name() -> String {
    format!("data-{APP}-{POD}")
}

fn volume_name() -> String {
    format!("pvc-7c1e52d4-9b0a-4c55-8d3e-5f0a21{POD}")
}

fn selector() -> Value {
    json!({"matchLabels": {"app.kubernetes.io/name": APP}})
}

fn condition(name: &str, status: &str) -> Value {
    json!({"type": name, "status": status, "lastTransitionTime": TIME})
}

fn pod_metadata(kind: Kind) -> Value {
    let (controller, owner) = match kind {
        Kind::DaemonSet => ("DaemonSet", APP.to_owned()),
        Kind::StatefulSet => ("StatefulSet", APP.to_owned()),
        _ => ("ReplicaSet", format!("{APP}-7d{OWNER}")),
    };
    let name = format!("{owner}-{POD}");

    let mut labels = json!({
        "app.kubernetes.io/name": APP,
        "app.kubernetes.io/instance": format!("{APP}-production"),
        "app.kubernetes.io/version": "1.24.3",
        "app.kubernetes.io/managed-by": "Helm",
    });
    if controller == "ReplicaSet" {
        labels["pod-template-hash"] = format!("7d{OWNER}").into();
    } else {
        labels["controller-revision-hash"] = format!("7d{OWNER}").into();
    }
    if kind == Kind::StatefulSet {
        labels["statefulset.kubernetes.io/pod-name"] = name.clone().into();
        labels["apps.kubernetes.io/pod-index"] = POD.into();
    }

    json!({
        "name": name,
        "generateName": format!("{owner}-"),
        "namespace": "default",
        "labels": labels,
        "annotations": {"checksum/config": OWNER.repeat(8), "prometheus.io/scrape": "true"},
        "ownerReferences": [{
            "apiVersion": "apps/v1",
            "kind": controller,
            "name": owner,
            "uid": format!("{OWNER}-52d4-4c55-8d3e-5f0a21c47b19"),
            "controller": true,
            "blockOwnerDeletion": true,
        }],
    })
}

fn pod_spec(requests: Requests) -> Value {
    let variable = |index| {
        let value = format!("https://service-{index}.{APP}.svc.cluster.local:8443");
        json!({"name": format!("UPSTREAM_{index}_URL"), "value": value})
    };
    let memory = format!("{}Mi", requests.mebibytes);
    let token = json!({"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}});
    let authority = json!({"configMap": {"name": "kube-root-ca.crt"}});

    json!({
        "nodeName": NODE,
        "serviceAccountName": APP,
        "containers": [{
            "name": "app",
            "image": format!("images.example/team/{APP}:1.24.3"),
            "env": (0..8).map(variable).collect::<Vec<_>>(),
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
            "resources": {
                "requests": {"cpu": format!("{}m", requests.millicores), "memory": memory},
                "limits": {"memory": memory},
            },
            "volumeMounts": [{
                "name": "kube-api-access",
                "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
                "readOnly": true,
            }],
        }],
        "volumes": [{"name": "kube-api-access", "projected": {"sources": [token, authority]}}],
    })
}

fn pod_status() -> Value {
    let stages = [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ];
    json!({
        "phase": "Running",
        "conditions": stages.map(|stage| condition(stage, "True")),
        "hostIP": "10.0.1.2",
        "podIP": "10.244.1.2",
        "startTime": TIME,
        "containerStatuses": [{
            "name": "app",
            "ready": true,
            "started": true,
            "restartCount": 0,
            "image": format!("images.example/team/{APP}:1.24.3"),
            "imageID": format!("images.example/team/{APP}@sha256:{}", OWNER.repeat(8)),
            "containerID": format!("containerd://{POD}{:058x}", 0),
            "state": {"running": {"startedAt": TIME}},
        }],
    })
}
