//! The real API server, reached through the pod's ServiceAccount or `KUBECONFIG`.

use std::convert::Infallible;
use std::error::Error;

use async_trait::async_trait;
use http::HeaderValue;
use http::header::USER_AGENT;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, ObjectReference, Secret};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::CSINode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::config::{KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::api::{Api, Failure, Labels, Note, OnChange, Result, Token};
use super::priorities::CONFIG_MAP;
use super::records::deployment::{restart_patch, surges_its_only_replica};
use super::records::node::marking_patch;
use super::stream::{self, Watched};
use crate::fleet::{Change, Kind, Marks, Node, Record};
use crate::replace::Marking;
use crate::scheduling::ObjectName;

/// Tells the chart that the ranking in the ConfigMap is davit's.
const KEPT_ANNOTATION: &str = "davit/keeps-priorities";
const MAX_NOTE_BYTES: usize = 1024;

/// Reads its credentials at the first request, so that it costs nothing while no feature is on.
#[derive(Default)]
pub struct Client(OnceCell<kube::Client>);

/// Whether there is a cluster to ask. It may still be out of reach.
pub fn is_configured() -> bool {
    variable("KUBECONFIG").is_some() || kube::Config::incluster().is_ok()
}

impl From<kube::Client> for Client {
    fn from(client: kube::Client) -> Self {
        Self(client.into())
    }
}

impl Client {
    async fn connected(&self) -> Result<kube::Client> {
        let connect = || async { connect().await.map_err(Failure::Unreachable) };
        self.0.get_or_try_init(connect).await.cloned()
    }

    pub async fn node_api(&self) -> Result<kube::Api<core::Node>> {
        Ok(kube::Api::all(self.connected().await?))
    }

    /// A list of one, which needs no further right.
    pub async fn node_object(&self, name: &str) -> Result<Option<core::Node>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(self.node_api().await?.list(&named).await?.items.pop())
    }

    async fn follow<K: Watched>(&self, on_change: OnChange<'_>) -> Result<Infallible> {
        let api = kube::Api::<K>::all(self.connected().await?);
        stream::follow(api, on_change).await
    }

    async fn follow_controls(&self, on_change: OnChange<'_>) -> Result<Infallible> {
        let client = self.connected().await?;
        let namespace = own_namespace(&client);
        stream::follow(
            kube::Api::<ConfigMap>::namespaced(client, &namespace),
            on_change,
        )
        .await
    }

    /// Fails with `Conflict` if the name now belongs to another Node.
    async fn patch_metadata(&self, name: &str, uid: &str, mut metadata: Value) -> Result<Node> {
        metadata["uid"] = uid.into();
        let patch = Patch::Merge(json!({"metadata": metadata}));

        let nodes = self.node_api().await?;
        let patched = nodes.patch(name, &Default::default(), &patch).await;
        match patched.map_err(Failure::from) {
            // To a patch, another UID is an attempt to change an immutable field.
            Err(Failure::Rejected(why)) if why.contains("metadata.uid") => Err(Failure::Conflict),
            result => result.map(Node::from),
        }
    }

    /// One key of a ConfigMap in kube-public.
    async fn public_text(&self, name: &str, key: &str) -> Result<String> {
        let maps = kube::Api::<ConfigMap>::namespaced(self.connected().await?, "kube-public");
        let mut data = maps.get(name).await?.data.unwrap_or_default();
        Ok(data.remove(key).unwrap_or_default())
    }

    async fn secrets(&self) -> Result<kube::Api<Secret>> {
        let client = self.connected().await?;
        Ok(kube::Api::namespaced(client, "kube-system"))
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

    async fn watch(&self, kind: Kind, on_change: OnChange<'_>) -> Failure {
        let Err(failure) = match kind {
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
        failure
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let mut keep = |change| {
            if let Change::Put(_, Record::Node(node)) = change {
                nodes.push(*node);
            }
        };
        stream::list(&self.node_api().await?, &mut keep).await?;
        Ok(nodes)
    }

    async fn node(&self, name: &str) -> Result<Option<Node>> {
        Ok(self.node_object(name).await?.map(Node::from))
    }

    /// A patch replaces all taints, so it is made from a fresh read and bound to that version.
    async fn set_marking(&self, seen: &Node, marking: &Marking) -> Result<Node> {
        let name = &seen.reference.name;
        let object = self.node_object(name).await?.ok_or(Failure::Missing)?;
        let patch = Patch::Merge(marking_patch(&object, marking));
        let found = Node::from(object);
        if (&found.uid, &found.state.marking) != (&seen.uid, &seen.state.marking) {
            return Err(Failure::Conflict);
        }
        let nodes = self.node_api().await?;
        Ok(nodes.patch(name, &Default::default(), &patch).await?.into())
    }

    async fn mark_node(&self, name: &str, uid: &str, marks: &Marks) -> Result<Node> {
        let metadata = json!({
            "labels": {Marks::DRIFTED_LABEL: marks.drifted, Marks::FALLBACK_LABEL: marks.fallback},
            "annotations": {Marks::REASONS_ANNOTATION: marks.reasons},
        });
        self.patch_metadata(name, uid, metadata).await
    }

    async fn label_node(&self, name: &str, uid: &str, labels: &Labels) -> Result<Node> {
        self.patch_metadata(name, uid, json!({"labels": labels}))
            .await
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
        self.public_text("cluster-info", "kubeconfig").await
    }

    async fn root_ca(&self) -> Result<String> {
        self.public_text("kube-root-ca.crt", "ca.crt").await
    }

    async fn create_token(&self, token: &Token) -> Result<()> {
        let description = format!("Made by davit for the machine {}.", token.machine);
        // Each distribution lets its own group read the cluster's settings and get a certificate.
        let distribution = token.distribution.name();
        let group = format!("system:bootstrappers:{distribution}:default-node-token");
        let data = [
            ("description", &*description),
            ("token-id", &token.id),
            ("token-secret", token.secret.expose_secret()),
            ("expiration", &format!("{:.0}", token.expires)),
            ("usage-bootstrap-authentication", "true"),
            ("usage-bootstrap-signing", "true"),
            ("auth-extra-groups", &group),
        ];
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(format!("bootstrap-token-{}", token.id)),
                labels: Some([("app.kubernetes.io/managed-by".into(), "davit".into())].into()),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".to_owned()),
            string_data: Some(data.map(|(key, value)| (key.into(), value.into())).into()),
            ..Secret::default()
        };
        let secrets = self.secrets().await?;
        secrets.create(&Default::default(), &secret).await?;
        Ok(())
    }

    async fn delete_token(&self, id: &str) -> Result<()> {
        let (secrets, name) = (self.secrets().await?, format!("bootstrap-token-{id}"));
        secrets.delete(&name, &Default::default()).await?;
        Ok(())
    }

    async fn priorities(&self, namespace: &str) -> Result<Option<String>> {
        let maps = kube::Api::<ConfigMap>::namespaced(self.connected().await?, namespace);
        let map = maps.get_opt(CONFIG_MAP).await?;
        let kept = map.filter(|it| it.annotations().contains_key(KEPT_ANNOTATION));
        Ok(kept.and_then(|it| it.data?.remove("priorities")))
    }

    async fn set_priorities(&self, namespace: &str, text: &str) -> Result<()> {
        let maps = kube::Api::<ConfigMap>::namespaced(self.connected().await?, namespace);
        let patch = Patch::Apply(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CONFIG_MAP, "annotations": {KEPT_ANNOTATION: "true"}},
            "data": {"priorities": text},
        }));
        let params = PatchParams::apply("davit").force();
        maps.patch(CONFIG_MAP, &params, &patch).await?;
        Ok(())
    }

    async fn autoscaler_status(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        let maps = kube::Api::<ConfigMap>::namespaced(self.connected().await?, namespace);
        let map = maps.get_opt(name).await?;
        Ok(map.and_then(|it| it.data?.remove("status")))
    }

    async fn post_event(&self, note: &Note) -> Result<()> {
        let client = self.connected().await?;
        let namespace = own_namespace(&client);
        let events = kube::Api::namespaced(client, &namespace);
        let pod = variable("POD_NAME").unwrap_or_else(|| "davit".to_owned());
        let text = &note.text[..note.text.floor_char_boundary(MAX_NOTE_BYTES)];
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("davit-".to_owned()),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(note.time)),
            type_: Some(if note.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(note.reason.to_owned()),
            action: Some(note.action.to_owned()),
            note: Some(text.to_owned()),
            reporting_controller: Some("davit".to_owned()),
            reporting_instance: Some(pod.clone()),
            regarding: Some(ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some("Pod".to_owned()),
                namespace: Some(namespace),
                name: Some(pod),
                uid: variable("POD_UID"),
                ..ObjectReference::default()
            }),
            ..Event::default()
        };
        events.create(&Default::default(), &event).await?;
        Ok(())
    }
}

fn own_namespace(client: &kube::Client) -> String {
    variable("POD_NAMESPACE").unwrap_or_else(|| client.default_namespace().to_owned())
}

/// A server never reads `~/.kube/config`, since its current context may be any cluster.
async fn connect() -> std::result::Result<kube::Client, String> {
    let config = match variable("KUBECONFIG") {
        Some(path) => {
            // The parser's message would quote the file, and with it the credentials.
            let file = Kubeconfig::from_env().ok().flatten();
            let file = file.ok_or(format!("KUBECONFIG={path} is no readable kubeconfig"))?;
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            config.map_err(|error| format!("KUBECONFIG={path}: {error}"))?
        }
        None => kube::Config::incluster()
            .map_err(|_| "KUBECONFIG is not set, and no ServiceAccount is mounted".to_owned())?,
    };
    client_with(config)
}

pub fn client_with(mut config: kube::Config) -> std::result::Result<kube::Client, String> {
    // HTTPS_PROXY is meant for the clouds.
    config.proxy_url = None;
    config.default_retry = false;
    let agent = HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    kube::Client::try_from(config).map_err(|error| error.to_string())
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn is_object_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    !name.is_empty() && name.chars().all(allowed)
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(_) => {
                let why = "the reply is not that of a Kubernetes API server";
                return Failure::Unreachable(why.to_owned());
            }
            error => {
                let causes =
                    std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
                let root = causes.last().map(ToString::to_string);
                return Failure::Unreachable(root.unwrap_or_default());
            }
        };
        let words = status.message.split_whitespace().take(60).join(" ");
        let message = format!("{} {words}", status.code);
        match status.code {
            403 => Failure::Forbidden(message),
            404 => Failure::Missing,
            409 => Failure::Conflict,
            // 401 passes when the ServiceAccount's token is renewed, and 410 when a listing starts anew.
            401 | 408 | 410 | 429 | 500.. => Failure::Unreachable(message),
            _ => Failure::Rejected(message),
        }
    }
}
