//! The reads and writes of the on-call commands, such as `davit why` and `davit pause`. They use the
//! operator's own credentials.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::{self as core, ConfigMap};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Connection;
use super::api::ApiError;
use super::kubeconfig::env_var;
use super::link::with_timeout;
use super::records::node::{REMOVE_ANNOTATION, REPLACE_ANNOTATION};
use super::stream::{self, Watched};
use crate::fleet::{Change, ClusterView, Kind};
use crate::model::Controls;
use crate::scheduling::ObjectName;

/// This selects the chart's pods, unless its `nameOverride` is set.
pub(super) const POD_SELECTOR: &str = "app.kubernetes.io/name=davit";
const CONTAINER_PORT_NAME: &str = "http";
pub(super) const CONTAINER: &str = "davit";

/// One of davit's pods.
#[derive(Clone)]
pub struct Replica {
    pub name: ObjectName,
    port: i32,
}

/// What an operator wants done with a Node. With `force`, the data on its local volumes may be lost.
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

    /// The operator's name according to the API server, or else their login name on this computer.
    pub async fn user_name(&self) -> String {
        let name = self.authenticated_name().await;
        name.or_else(|| env_var("USER")).unwrap_or_default()
    }

    async fn authenticated_name(&self) -> Option<String> {
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let request = SelfSubjectReview::default();

        let review = with_timeout(reviews.create(&Default::default(), &request)).await;
        review.ok()?.status?.user_info?.username
    }

    /// Reads everything that the scheduling model needs, once.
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

    /// The scheduler's latest explanation of why a pod is pending.
    pub async fn scheduler_message(&self, pod: &ObjectName) -> Option<String> {
        let pods = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace);
        let pod = with_timeout(pods.get(&pod.name)).await.ok()?;

        let mut conditions = pod.status?.conditions?.into_iter();
        let scheduled = conditions.find(|condition| condition.type_ == "PodScheduled")?;
        scheduled.message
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
                let action = "list pods in all namespaces (not needed with --namespace)";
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
        let get = maps.get_opt(Controls::CONFIG_MAP);
        let map = self.call(&action, get).await?;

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
        let params = PatchParams::default();

        let mut outcome = with_timeout(maps.patch(name, &params, &patch)).await;
        if matches!(outcome, Err(ApiError::NotFound)) {
            self.create_controls(&maps, namespace).await?;
            outcome = with_timeout(maps.patch(name, &params, &patch)).await;
        }

        let action = format!("patch the ConfigMap {namespace}/{name}");
        outcome.map_err(|error| self.explain(&action, error))?;
        Ok(())
    }

    /// Annotates a Node with the request, which replaces any earlier one.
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

    /// The ConfigMap gets no label or owner, so that Helm and Argo CD leave it alone.
    async fn create_controls(&self, maps: &Api<ConfigMap>, namespace: &str) -> anyhow::Result<()> {
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(Controls::CONFIG_MAP.to_owned()),
                ..ObjectMeta::default()
            },
            ..ConfigMap::default()
        };

        match with_timeout(maps.create(&Default::default(), &map)).await {
            Ok(_) | Err(ApiError::Conflict) => Ok(()),
            Err(ApiError::NotFound) => bail!(
                "there is no namespace {namespace} in {}; set --namespace to the one that davit runs in",
                self.describe()
            ),
            Err(error) => {
                let action = format!("create ConfigMaps in the namespace {namespace}");
                Err(self.explain(&action, error))
            }
        }
    }

    async fn read<K: Watched>(&self, kind: Kind, view: &mut ClusterView) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let api = Api::<K>::all(self.client.clone());
        let listed = stream::list(&api, &mut |change| view.apply(kind, change, now)).await;

        let action = format!("list {} in the whole cluster", kind.name());
        listed.map_err(|error| self.explain(&action, error))?;

        view.apply(kind, Change::Following, now);
        Ok(())
    }

    /// Makes a request. `action` completes the words "cannot ..." in the error message.
    pub(super) async fn call<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> anyhow::Result<T> {
        let outcome = with_timeout(request).await;
        outcome.map_err(|error| self.explain(action, error))
    }

    fn explain(&self, action: &str, error: ApiError) -> anyhow::Error {
        let cluster = self.describe();
        match error {
            ApiError::Forbidden(cause) => {
                anyhow!("in {cluster} you may not {action}; ask for that RBAC permission ({cause})")
            }
            other => anyhow!("cannot {action} in {cluster}: {other}"),
        }
    }
}

/// Returns `None` unless the pod has davit's container with its HTTP port.
pub(super) fn as_replica(pod: &core::Pod) -> Option<Replica> {
    let mut containers = pod.spec.as_ref()?.containers.iter();
    let container = containers.find(|container| container.name == CONTAINER)?;

    let mut ports = container.ports.iter().flatten();
    let port = ports.find(|port| port.name.as_deref() == Some(CONTAINER_PORT_NAME))?;

    Some(Replica {
        name: ObjectName::new(pod.namespace()?, pod.name_any()),
        port: port.container_port,
    })
}
