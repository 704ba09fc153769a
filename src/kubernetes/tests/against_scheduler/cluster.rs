//! Puts cases into a real control plane, and gets the scheduler's verdict on each.

use std::collections::BTreeMap;

use anyhow::Context;
use http::Method;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::CSINode;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};
use support::{ControlPlane, Options, Process, eventually};

use super::case::{
    Case, Claim, DRAINED, EXPENDABLE_CLASS, NAMESPACES, NON_PREEMPTING_CLASS, RUNTIME_CLASS,
    TARGET, name_of, push,
};
use crate::fleet::{Change, ClusterView, Kind};
use crate::kubernetes::stream::{self, Watched};
use crate::scheduling::DELETION_TAINT;

const NODES: &str = "/api/v1/nodes";
const CLAIMS: &str = "persistentvolumeclaims";
/// This label is on the pods that the scheduler is asked about. No generated selector has this key.
const ASKED_LABEL: &str = "asked";

/// The scheduler bound the pod, or gave this reason why not.
pub type Verdict = Result<(), String>;

pub struct Cluster {
    client: kube::Client,
    plane: ControlPlane,
}

impl Cluster {
    pub async fn start() -> Self {
        let options = Options {
            scheduler: false,
            ..Options::default()
        };
        let plane = ControlPlane::start_with(options).await;
        let cluster = Self {
            client: plane.client(),
            plane,
        };

        cluster.create_shared_objects().await;
        cluster
    }

    pub async fn create(&self, case: &Case) {
        for node in &case.nodes {
            self.post(NODES, node).await;
        }
        if let Some(csi_node) = &case.csi_node {
            self.post("/apis/storage.k8s.io/v1/csinodes", csi_node)
                .await;
        }
        for claim in &case.claims {
            self.create_claim(claim).await;
        }

        for neighbor in &case.neighbors {
            let path = self.create_pod(&neighbor.pod, case).await;
            if let Some(status) = &neighbor.status {
                self.patch(&format!("{path}/status"), &json!({"status": status}))
                    .await;
            }
            // With no kubelet to confirm the delete, the pod stays.
            if neighbor.is_terminating {
                self.delete(&path, 3600).await;
            }
        }

        let mut pod = asked_pod(case);
        if case.is_drain {
            pod["spec"]["nodeName"] = json!(case.node_name(DRAINED));
        }
        self.create_pod(&pod, case).await;
    }

    /// Does what the autoscaler and the pod's controller would do.
    pub async fn drain(&self, case: &Case) {
        let node = &case.nodes[DRAINED];
        let mut taints = node["spec"]["taints"].clone();
        push(
            &mut taints,
            json!({"key": DELETION_TAINT, "value": "1798718400", "effect": "NoSchedule"}),
        );
        let path = format!("{NODES}/{}", name_of(node));
        self.patch(&path, &json!({"spec": {"taints": taints}}))
            .await;

        self.delete(&path_of("pods", &case.pod), 0).await;
        self.create_pod(&asked_pod(case), case).await;
    }

    /// The cluster as davit reads it.
    pub async fn view(&self) -> ClusterView {
        let mut view = ClusterView::default();
        self.list::<core::Node>(Kind::Nodes, &mut view).await;
        self.list::<core::Pod>(Kind::Pods, &mut view).await;
        self.list::<core::PersistentVolume>(Kind::PersistentVolumes, &mut view)
            .await;
        self.list::<core::PersistentVolumeClaim>(Kind::PersistentVolumeClaims, &mut view)
            .await;
        self.list::<CSINode>(Kind::CsiNodes, &mut view).await;
        view
    }

    /// The scheduler starts only now, so it cannot judge a pod before it has seen every object.
    pub async fn schedule(&self, cases: &[Case]) -> Vec<Verdict> {
        let mut command = self.plane.command("kube-scheduler");
        command.arg("--kubeconfig").arg(self.plane.kubeconfig());
        command.args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
        ]);
        let mut scheduler = Process::spawn("kube-scheduler", self.plane.dir(), &mut command);

        let api = kube::Api::<core::Pod>::all(self.client.clone());
        let asked = ListParams::default().labels(ASKED_LABEL);
        eventually("the scheduler's verdicts", async || {
            scheduler.assert_running();
            let mut pods = BTreeMap::new();
            for pod in api.list(&asked).await?.items {
                pods.insert(pod.name_any(), pod);
            }

            let mut verdicts = Vec::new();
            for case in cases {
                let pod = &pods[&case.name];
                let verdict = verdict_on(pod, case);
                verdicts.push(verdict.with_context(|| format!("{}: {:?}", case.name, pod.status))?);
            }
            Ok(verdicts)
        })
        .await
    }

    async fn create_shared_objects(&self) {
        for (name, team) in NAMESPACES {
            let namespace = json!({"metadata": {"name": name, "labels": {"team": team}}});
            self.post("/api/v1/namespaces", &namespace).await;
        }

        let runtime = json!({
            "metadata": {"name": RUNTIME_CLASS},
            "handler": "sandbox",
            "overhead": {"podFixed": {"cpu": "500m", "memory": "256Mi"}},
        });
        self.post("/apis/node.k8s.io/v1/runtimeclasses", &runtime)
            .await;

        for (name, priority) in [(EXPENDABLE_CLASS, -100), (NON_PREEMPTING_CLASS, 0)] {
            let class =
                json!({"metadata": {"name": name}, "value": priority, "preemptionPolicy": "Never"});
            self.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class)
                .await;
        }

        // Admission finds a class in a cache, which learns of it a moment later.
        let container = json!({"name": "main", "image": "none"});
        let probe = json!({
            "metadata": {"name": "probe"},
            "spec": {"containers": [container], "priorityClassName": NON_PREEMPTING_CLASS},
        });
        let dry_run = "/api/v1/namespaces/shop/pods?dryRun=All";
        eventually("the classes", async || {
            self.send(Method::POST, dry_run, &probe).await
        })
        .await;
    }

    async fn create_claim(&self, claim: &Claim) {
        self.post("/api/v1/persistentvolumes", &claim.volume).await;
        self.post(&collection_of(CLAIMS, &claim.claim), &claim.claim)
            .await;

        // Its finalizer keeps it, as it does for as long as a pod uses it.
        if claim.is_terminating {
            self.delete(&path_of(CLAIMS, &claim.claim), 0).await;
        }
    }

    /// Also makes the pod the owner of its ephemeral claims. Returns the pod's path.
    async fn create_pod(&self, pod: &Value, case: &Case) -> String {
        let created = self.post(&collection_of("pods", pod), pod).await;

        let owner = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "name": name_of(pod),
            "uid": created["metadata"]["uid"],
            "controller": true,
        });
        let ownership = json!({"metadata": {"ownerReferences": [owner]}});
        for claim in &case.claims {
            if claim.owner.as_deref() == Some(name_of(pod)) {
                self.patch(&path_of(CLAIMS, &claim.claim), &ownership).await;
            }
        }
        path_of("pods", pod)
    }

    async fn list<K: Watched>(&self, kind: Kind, view: &mut ClusterView) {
        let api = kube::Api::<K>::all(self.client.clone());
        let mut apply = |change: Change| view.apply(kind, change, Default::default());
        stream::list(&api, &mut apply).await.unwrap();
    }

    async fn post(&self, collection: &str, object: &Value) -> Value {
        // Otherwise, the API server would drop a misspelled constraint in silence.
        let path = format!("{collection}?fieldValidation=Strict");
        self.send(Method::POST, &path, object).await.unwrap()
    }

    async fn patch(&self, path: &str, patch: &Value) {
        let path = format!("{path}?fieldValidation=Strict");
        self.send(Method::PATCH, &path, patch).await.unwrap();
    }

    async fn delete(&self, path: &str, grace_seconds: u32) {
        let options = json!({"gracePeriodSeconds": grace_seconds});
        self.send(Method::DELETE, path, &options).await.unwrap();
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> anyhow::Result<Value> {
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(serde_json::to_vec(body)?)?;

        let reply = self.client.request_text(request).await;
        let reply = reply.with_context(|| format!("{path}: {body}"))?;
        Ok(serde_json::from_str(&reply)?)
    }
}

fn asked_pod(case: &Case) -> Value {
    let mut pod = case.pod.clone();
    pod["metadata"]["labels"][ASKED_LABEL] = json!("true");
    pod
}

/// `None` until the scheduler has judged the pod.
fn verdict_on(pod: &core::Pod, case: &Case) -> Option<Verdict> {
    if let Some(node) = &pod.spec.as_ref()?.node_name {
        assert_eq!(*node, case.node_name(TARGET));
        return Some(Ok(()));
    }

    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let refusal =
        conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
    Some(Err(refusal.message.clone().unwrap_or_default()))
}

fn collection_of(resource: &str, object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str().unwrap();
    format!("/api/v1/namespaces/{namespace}/{resource}")
}

fn path_of(resource: &str, object: &Value) -> String {
    format!("{}/{}", collection_of(resource, object), name_of(object))
}
