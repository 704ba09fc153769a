//! What the commands for the person on call read and write, with that person's own credentials.

use std::collections::BTreeMap;

use anyhow::anyhow;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::{self as core, ConfigMap};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{ListParams, ObjectMeta, Patch};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Connection;
use super::api::Failure;
use super::client::variable;
use super::link::bounded;
use super::records::node::{REMOVE_ANNOTATION, REPLACE_ANNOTATION};
use super::stream::{self, Watched};
use crate::fleet::{Change, ClusterView, Kind};
use crate::model::Controls;
use crate::scheduling::ObjectName;

/// The chart's, unless its `nameOverride` is set.
const POD_SELECTOR: &str = "app.kubernetes.io/name=davit";
pub(super) const CONTAINER: &str = "davit";
const HTTP_PORT: &str = "http";

/// One of davit's pods.
#[derive(Clone)]
pub struct Replica {
    pub name: ObjectName,
    port: i32,
}

/// What an operator asks for a Node. `force` gives up its local volumes.
#[derive(Clone, Copy)]
pub enum Request {
    Replace { force: bool },
    Remove { force: bool },
    Nothing,
}

impl Connection {
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// As the API server knows the person, or else as this computer does.
    pub async fn user_name(&self) -> String {
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let (params, review) = Default::default();
        let answer = bounded(async { Ok(reviews.create(&params, &review).await?) })
            .await
            .ok();
        let name = answer.and_then(|review| review.status?.user_info?.username);
        name.or_else(|| variable("USER")).unwrap_or_default()
    }

    /// Reads all that the scheduling model needs, once.
    pub async fn read_cluster(&self) -> anyhow::Result<ClusterView> {
        let mut view = ClusterView::default();
        self.read::<core::Node>(Kind::Nodes, &mut view).await?;
        self.read::<core::Pod>(Kind::Pods, &mut view).await?;
        self.read::<core::PersistentVolume>(Kind::PersistentVolumes, &mut view)
            .await?;
        self.read::<core::PersistentVolumeClaim>(Kind::PersistentVolumeClaims, &mut view)
            .await?;
        self.read::<PodDisruptionBudget>(Kind::PodDisruptionBudgets, &mut view)
            .await?;
        self.read::<CSINode>(Kind::CsiNodes, &mut view).await?;
        Ok(view)
    }

    /// What the scheduler has last said of a pod that it has not placed.
    pub async fn scheduler_message(&self, pod: &ObjectName) -> Option<String> {
        let pods = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace);
        let pod = bounded(async { Ok(pods.get(&pod.name).await?) })
            .await
            .ok()?;
        let mut conditions = pod.status?.conditions?.into_iter();
        conditions
            .find(|condition| condition.type_ == "PodScheduled")?
            .message
    }

    /// The running pods of davit, in one namespace or in all.
    pub async fn replicas(&self, namespace: Option<&str>) -> anyhow::Result<Vec<Replica>> {
        let client = self.client.clone();
        let running = ListParams::default().fields("status.phase=Running");
        let pods = match namespace {
            Some(namespace) => {
                let action = format!("list pods in the namespace {namespace}");
                let api = Api::<core::Pod>::namespaced(client, namespace);
                self.call(&action, api.list(&running)).await?
            }
            None => {
                let action = "list pods in all namespaces, which --namespace would spare";
                let params = running.labels(POD_SELECTOR);
                self.call(action, Api::all(client).list(&params)).await?
            }
        };
        Ok(pods.iter().filter_map(as_replica).collect())
    }

    /// Asks a replica's HTTP port through the API server.
    pub async fn get_from(&self, replica: &Replica, path: &str) -> anyhow::Result<String> {
        let ObjectName { namespace, name } = &replica.name;
        let port = replica.port;
        let url = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/{path}");
        let request = http::Request::get(url).body(Vec::new())?;

        let action = format!("get pods/proxy of {}", replica.name);
        self.call(&action, self.client.request_text(request)).await
    }

    /// The keys of the ConfigMap with the controls.
    pub async fn control_keys(&self, namespace: &str) -> anyhow::Result<Vec<String>> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let action = format!("get the ConfigMap {namespace}/{}", Controls::CONFIG_MAP);
        let map = self
            .call(&action, maps.get_opt(Controls::CONFIG_MAP))
            .await?;
        let data = map.and_then(|map| map.data).unwrap_or_default();
        Ok(data.into_keys().collect())
    }

    /// Sets the keys that have a value, removes those that have none, and leaves the others alone.
    pub async fn set_controls(
        &self,
        namespace: &str,
        changes: &BTreeMap<String, Option<String>>,
    ) -> anyhow::Result<()> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let name = Controls::CONFIG_MAP;
        let patch = Patch::Merge(json!({"data": changes}));
        let patch_map = async || Ok(maps.patch(name, &Default::default(), &patch).await?);

        let mut outcome = bounded(patch_map()).await;
        if matches!(outcome, Err(Failure::Missing)) {
            self.create_controls(&maps, namespace).await?;
            outcome = bounded(patch_map()).await;
        }

        let action = format!("patch the ConfigMap {namespace}/{name}");
        outcome.map_err(|failure| self.explain(&action, failure))?;
        Ok(())
    }

    pub async fn request(&self, node: &str, request: Request) -> anyhow::Result<()> {
        let value = |force| Value::from(if force { "force" } else { "true" });
        let (replace, remove) = match request {
            Request::Replace { force } => (value(force), Value::Null),
            Request::Remove { force } => (Value::Null, value(force)),
            Request::Nothing => (Value::Null, Value::Null),
        };
        let annotations = json!({REPLACE_ANNOTATION: replace, REMOVE_ANNOTATION: remove});
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));

        let nodes = Api::<core::Node>::all(self.client.clone());
        let action = format!("patch the Node {node}");
        self.call(&action, nodes.patch(node, &Default::default(), &patch))
            .await?;
        Ok(())
    }

    /// It has no label or owner, so Helm and Argo CD take it for none of theirs.
    async fn create_controls(&self, maps: &Api<ConfigMap>, namespace: &str) -> anyhow::Result<()> {
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(Controls::CONFIG_MAP.to_owned()),
                ..ObjectMeta::default()
            },
            ..ConfigMap::default()
        };

        match bounded(async { Ok(maps.create(&Default::default(), &map).await?) }).await {
            Ok(_) | Err(Failure::Conflict) => Ok(()),
            Err(Failure::Missing) => Err(anyhow!(
                "there is no namespace {namespace} in {}; give --namespace the one that davit runs in",
                self.describe()
            )),
            Err(failure) => {
                let action = format!("create ConfigMaps in the namespace {namespace}");
                Err(self.explain(&action, failure))
            }
        }
    }

    async fn read<K: Watched>(&self, kind: Kind, view: &mut ClusterView) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let api = Api::<K>::all(self.client.clone());
        let listed = stream::list(&api, &mut |change| view.apply(kind, change, now)).await;

        let action = format!("list {} in the whole cluster", kind.name());
        listed.map_err(|failure| self.explain(&action, failure))?;
        view.apply(kind, Change::Following, now);
        Ok(())
    }

    pub(super) async fn call<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> anyhow::Result<T> {
        let outcome = bounded(async { Ok(request.await?) }).await;
        outcome.map_err(|failure| self.explain(action, failure))
    }

    fn explain(&self, action: &str, failure: Failure) -> anyhow::Error {
        let cluster = self.describe();
        match failure {
            Failure::Forbidden(why) => {
                anyhow!("in {cluster} you may not {action}; ask for that RBAC permission ({why})")
            }
            other => anyhow!("cannot {action} in {cluster}: {other}"),
        }
    }
}

fn as_replica(pod: &core::Pod) -> Option<Replica> {
    let mut containers = pod.spec.as_ref()?.containers.iter();
    let container = containers.find(|container| container.name == CONTAINER)?;
    let mut ports = container.ports.iter().flatten();
    let port = ports.find(|port| port.name.as_deref() == Some(HTTP_PORT))?;

    Some(Replica {
        name: ObjectName::new(pod.namespace()?, pod.name_any()),
        port: port.container_port,
    })
}
