//! Implements [`Api`] for a real API server.

use std::convert::Infallible;
use std::error::Error;

use async_trait::async_trait;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::api::{Api, ApiError, Labels, OnChange, PodEvent, Result, Token};
use super::kubeconfig::{client_for_server, env_var, is_configured};
use super::manifests;
use super::priorities::CONFIG_MAP as PRIORITIES_CONFIG_MAP;
use super::records::deployment::{restart_patch, surges_its_only_replica};
use super::records::node::replacement_patch;
use super::stream::{self, Watched};
use crate::fleet::{Change, DriftMetadata, Kind, Node, Record};
use crate::replace::ReplacementState;
use crate::scheduling::ObjectName;

/// An error message from the API server is cut off after this many words.
const MAX_MESSAGE_WORDS: usize = 60;

/// It reads its credentials at the first request, so it costs nothing while no feature needs it.
#[derive(Default)]
pub struct Client(OnceCell<kube::Client>);

impl From<kube::Client> for Client {
    fn from(client: kube::Client) -> Self {
        Self(client.into())
    }
}

impl Client {
    /// For the cluster that a command has opened, or else for the one that the server would use.
    pub fn of(cluster: Option<&super::Connection>) -> Self {
        match cluster {
            Some(cluster) => Self::from(cluster.client.clone()),
            None => Self::default(),
        }
    }

    async fn connected(&self) -> Result<kube::Client> {
        match self.0.get_or_try_init(client_for_server).await {
            Ok(client) => Ok(client.clone()),
            Err(error) => Err(ApiError::Unreachable(error.to_string())),
        }
    }

    async fn node_api(&self) -> Result<kube::Api<core::Node>> {
        Ok(kube::Api::all(self.connected().await?))
    }

    async fn config_maps(&self, namespace: &str) -> Result<kube::Api<ConfigMap>> {
        Ok(kube::Api::namespaced(self.connected().await?, namespace))
    }

    async fn token_secrets(&self) -> Result<kube::Api<Secret>> {
        let client = self.connected().await?;
        Ok(kube::Api::namespaced(client, "kube-system"))
    }

    /// Reads one Node by listing with a field selector, so that davit needs no `get` permission.
    pub async fn node_object(&self, name: &str) -> Result<Option<core::Node>> {
        // Other characters could change the meaning of the selector.
        if !is_object_name(name) {
            return Ok(None);
        }

        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut list = self.node_api().await?.list(&by_name).await?;
        Ok(list.items.pop())
    }

    async fn follow<K: Watched>(&self, on_change: OnChange<'_>) -> Result<Infallible> {
        let api = kube::Api::<K>::all(self.connected().await?);
        stream::follow(api, on_change).await
    }

    async fn follow_controls(&self, on_change: OnChange<'_>) -> Result<Infallible> {
        let client = self.connected().await?;
        let namespace = own_namespace(&client);

        let api = kube::Api::<ConfigMap>::namespaced(client, &namespace);
        stream::follow(api, on_change).await
    }

    /// Fails with `Conflict` if the name now belongs to another Node.
    async fn patch_metadata(&self, name: &str, uid: &str, mut metadata: Value) -> Result<Node> {
        metadata["uid"] = uid.into();
        let patch = Patch::Merge(json!({"metadata": metadata}));

        let nodes = self.node_api().await?;
        let patched = nodes.patch(name, &Default::default(), &patch).await;

        match patched.map_err(ApiError::from) {
            Ok(node) => Ok(node.into()),
            // The API server treats a different UID as an attempt to change an immutable field.
            Err(ApiError::Rejected(message)) if message.contains("metadata.uid") => {
                Err(ApiError::Conflict)
            }
            Err(error) => Err(error),
        }
    }

    /// Reads one key of a ConfigMap in kube-public. A missing key reads as empty text.
    async fn public_value(&self, name: &str, key: &str) -> Result<String> {
        let map = self.config_maps("kube-public").await?.get(name).await?;
        let mut data = map.data.unwrap_or_default();
        Ok(data.remove(key).unwrap_or_default())
    }

    /// Reads one key of a ConfigMap, where neither has to exist.
    async fn optional_value(
        &self,
        namespace: &str,
        name: &str,
        key: &str,
    ) -> Result<Option<String>> {
        let map = self.config_maps(namespace).await?.get_opt(name).await?;
        Ok(map.and_then(|map| map.data?.remove(key)))
    }
}

#[async_trait]
impl Api for Client {
    fn is_configured(&self) -> bool {
        is_configured()
    }

    async fn version(&self) -> Result<String> {
        let client = self.connected().await?;
        Ok(client.apiserver_version().await?.git_version)
    }

    async fn watch(&self, kind: Kind, on_change: OnChange<'_>) -> ApiError {
        let Err(error) = match kind {
            Kind::Nodes => self.follow::<core::Node>(on_change).await,
            Kind::Pods => self.follow::<core::Pod>(on_change).await,
            Kind::PodDisruptionBudgets => self.follow::<PodDisruptionBudget>(on_change).await,
            Kind::CsiNodes => self.follow::<CSINode>(on_change).await,
            Kind::PersistentVolumes => self.follow::<core::PersistentVolume>(on_change).await,
            Kind::PersistentVolumeClaims => {
                self.follow::<core::PersistentVolumeClaim>(on_change).await
            }
            Kind::ConfigMaps => self.follow_controls(on_change).await,
        };
        error
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let mut collect = |change| {
            if let Change::Put(_, Record::Node(node)) = change {
                nodes.push(*node);
            }
        };

        stream::list(&self.node_api().await?, &mut collect).await?;
        Ok(nodes)
    }

    async fn node(&self, name: &str) -> Result<Option<Node>> {
        Ok(self.node_object(name).await?.map(Node::from))
    }

    /// A merge patch replaces the whole list of taints. The patch is therefore built from a fresh
    /// read of the Node, and applies only to that version.
    async fn set_replacement_state(
        &self,
        seen: &Node,
        replacement: &ReplacementState,
    ) -> Result<Node> {
        let name = &seen.reference.name;
        let object = self.node_object(name).await?.ok_or(ApiError::NotFound)?;
        let patch = Patch::Merge(replacement_patch(&object, replacement));

        let current = Node::from(object);
        if current.uid != seen.uid || current.state.replacement != seen.state.replacement {
            return Err(ApiError::Conflict);
        }

        let nodes = self.node_api().await?;
        let patched = nodes.patch(name, &Default::default(), &patch).await?;
        Ok(patched.into())
    }

    async fn set_drift_labels(
        &self,
        name: &str,
        uid: &str,
        labels: &DriftMetadata,
    ) -> Result<Node> {
        let metadata = json!({
            "labels": {DriftMetadata::DRIFTED_LABEL: labels.drifted, DriftMetadata::FALLBACK_LABEL: labels.fallback},
            "annotations": {DriftMetadata::REASONS_ANNOTATION: labels.reasons},
        });
        self.patch_metadata(name, uid, metadata).await
    }

    async fn label_node(&self, name: &str, uid: &str, labels: &Labels) -> Result<Node> {
        let metadata = json!({"labels": labels});
        self.patch_metadata(name, uid, metadata).await
    }

    async fn delete_node(&self, name: &str, uid: &str) -> Result<()> {
        let options = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.to_owned()),
            resource_version: None,
        });
        self.node_api().await?.delete(name, &options).await?;
        Ok(())
    }

    async fn restart_deployment(&self, name: &ObjectName, at: Timestamp) -> Result<bool> {
        let client = self.connected().await?;
        let deployments = kube::Api::<Deployment>::namespaced(client, &name.namespace);

        let deployment = deployments.get_opt(&name.name).await?;
        if !deployment.is_some_and(|deployment| surges_its_only_replica(&deployment)) {
            return Ok(false);
        }

        let patch = Patch::Merge(restart_patch(at));
        deployments
            .patch(&name.name, &Default::default(), &patch)
            .await?;
        Ok(true)
    }

    async fn cluster_info(&self) -> Result<String> {
        self.public_value("cluster-info", "kubeconfig").await
    }

    async fn root_ca(&self) -> Result<String> {
        self.public_value("kube-root-ca.crt", "ca.crt").await
    }

    async fn create_token(&self, token: &Token) -> Result<()> {
        let secret = manifests::token_secret(token);

        let secrets = self.token_secrets().await?;
        secrets.create(&Default::default(), &secret).await?;
        Ok(())
    }

    async fn delete_token(&self, id: &str) -> Result<()> {
        let name = manifests::token_secret_name(id);

        let secrets = self.token_secrets().await?;
        secrets.delete(&name, &Default::default()).await?;
        Ok(())
    }

    async fn priorities(&self, namespace: &str) -> Result<Option<String>> {
        self.optional_value(namespace, PRIORITIES_CONFIG_MAP, "priorities")
            .await
    }

    async fn set_priorities(&self, namespace: &str, text: &str) -> Result<()> {
        let patch = Patch::Apply(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": PRIORITIES_CONFIG_MAP},
            "data": {"priorities": text},
        }));
        let params = PatchParams::apply("davit").force();

        let maps = self.config_maps(namespace).await?;
        maps.patch(PRIORITIES_CONFIG_MAP, &params, &patch).await?;
        Ok(())
    }

    async fn autoscaler_status(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        self.optional_value(namespace, name, "status").await
    }

    async fn post_event(&self, event: &PodEvent) -> Result<()> {
        let client = self.connected().await?;
        let namespace = own_namespace(&client);

        let events = kube::Api::namespaced(client, &namespace);
        let event = manifests::event(event, namespace);
        events.create(&Default::default(), &event).await?;
        Ok(())
    }
}

fn own_namespace(client: &kube::Client) -> String {
    env_var(manifests::POD_NAMESPACE).unwrap_or_else(|| client.default_namespace().to_owned())
}

fn is_object_name(name: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-.".contains(character);
    !name.is_empty() && name.chars().all(is_allowed)
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(_) => {
                let message = "the reply is not that of a Kubernetes API server";
                return Self::Unreachable(message.to_owned());
            }
            error => return Self::Unreachable(root_cause(&error)),
        };

        let words = status.message.split_whitespace();
        let text = words.take(MAX_MESSAGE_WORDS).join(" ");
        let message = format!("{} {text}", status.code);

        match status.code {
            403 => Self::Forbidden(message),
            404 => Self::NotFound,
            409 => Self::Conflict,
            // These errors are temporary. A 401 ends when the ServiceAccount's token is renewed,
            // and a 410 when the listing starts again.
            401 | 408 | 410 | 429 | 500.. => Self::Unreachable(message),
            _ => Self::Rejected(message),
        }
    }
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
