//! The real API server, reached through the pod's ServiceAccount or `KUBECONFIG`.

use std::collections::BTreeMap;
use std::error::Error;

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::api::{Api, Failure, Marks, Node, Note, Page, Result, Token};
use crate::fleet::{Capacity, NodeRef};

const NODES: &str = "/api/v1/nodes";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// A Node with its list of images takes 10 kB or more.
const NODES_PER_PAGE: &str = "100";
/// kubeadm lets this group read the cluster's settings and get a kubelet's certificate.
const JOINING_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
/// Its value is the time in seconds since 1970.
const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const MAX_NOTE_BYTES: usize = 1024;

/// Reads its credentials at the first request, so that it costs nothing while no feature is on.
#[derive(Default)]
pub struct Client(OnceCell<kube::Client>);

impl Client {
    async fn connected(&self) -> Result<&kube::Client> {
        let connect = || async { connect().await.map_err(Failure::Unreachable) };
        self.0.get_or_try_init(connect).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let content_type = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .header("user-agent", concat!("davit/", env!("CARGO_PKG_VERSION")))
            .body(body.map_or_else(Vec::new, |body| body.to_string().into()))
            .map_err(|error| Failure::Rejected(error.to_string()))?;
        // kube would log every failed try, and an outage is to take one line.
        let reply = self.connected().await?.request_text(request);
        let text = reply.with_subscriber(Dispatch::none()).await;
        serde_json::from_str(&text.map_err(classify)?).map_err(|_| {
            Failure::Unreachable("the reply is not that of a Kubernetes API server".to_owned())
        })
    }

    async fn write(&self, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        self.send::<IgnoredAny>(method, path, body).await.map(drop)
    }

    async fn list(&self, query: &[(&str, &str)]) -> Result<Page> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        let path = format!("{NODES}?{query}");
        let list: NodeList = self.send(Method::GET, &path, None).await?;
        Ok(Page {
            nodes: list.items.into_iter().map(Node::from).collect(),
            next: list.metadata.r#continue.filter(|next| !next.is_empty()),
        })
    }
}

#[async_trait]
impl Api for Client {
    async fn version(&self) -> Result<String> {
        let version: Version = self.send(Method::GET, "/version", None).await?;
        Ok(version.git_version)
    }

    async fn nodes(&self, after: Option<&str>) -> Result<Page> {
        let mut query = vec![("limit", NODES_PER_PAGE)];
        query.extend(after.map(|after| ("continue", after)));
        self.list(&query).await
    }

    /// A list of one, which needs no further right.
    async fn node(&self, name: &str) -> Result<Option<Node>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let selector = format!("metadata.name={name}");
        Ok(self
            .list(&[("fieldSelector", &selector)])
            .await?
            .nodes
            .pop())
    }

    async fn mark_node(&self, name: &str, uid: &str, marks: &Marks) -> Result<()> {
        let patch = json!({"metadata": {
            "uid": uid,
            "labels": {Marks::DRIFTED_LABEL: marks.drifted, Marks::FALLBACK_LABEL: marks.fallback},
            "annotations": {Marks::REASONS_ANNOTATION: marks.reasons},
        }});
        let path = format!("{NODES}/{name}");
        match self.write(Method::PATCH, &path, Some(patch)).await {
            // To a patch, another UID is an attempt to change an immutable field.
            Err(Failure::Rejected(why)) if why.contains("metadata.uid") => Err(Failure::Conflict),
            result => result,
        }
    }

    async fn delete_node(&self, name: &str, uid: &str) -> Result<()> {
        let options = json!({"preconditions": {"uid": uid}});
        let path = format!("{NODES}/{name}");
        self.write(Method::DELETE, &path, Some(options)).await
    }

    async fn cluster_info(&self) -> Result<String> {
        let info: ConfigMap = self.send(Method::GET, CLUSTER_INFO, None).await?;
        Ok(info.data.kubeconfig)
    }

    async fn create_token(&self, token: &Token) -> Result<()> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": format!("bootstrap-token-{}", token.id),
                "labels": {"app.kubernetes.io/managed-by": "davit"},
            },
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "description": format!("Made by davit for the machine {}.", token.machine),
                "token-id": token.id,
                "token-secret": token.secret.expose_secret(),
                "expiration": format!("{:.0}", token.expires),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": JOINING_GROUP,
            },
        });
        self.write(Method::POST, SECRETS, Some(secret)).await
    }

    async fn delete_token(&self, id: &str) -> Result<()> {
        let path = format!("{SECRETS}/bootstrap-token-{id}");
        self.write(Method::DELETE, &path, None).await
    }

    async fn post_event(&self, note: &Note) -> Result<()> {
        let fallback = self.connected().await?.default_namespace();
        let namespace = variable("POD_NAMESPACE").unwrap_or_else(|| fallback.to_owned());
        let pod = variable("POD_NAME").unwrap_or_else(|| "davit".to_owned());
        let event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"generateName": "davit-"},
            "eventTime": format!("{:.6}", note.time),
            "type": "Warning",
            "reason": note.reason,
            "action": note.action,
            "note": note.text.get(..note.text.floor_char_boundary(MAX_NOTE_BYTES)),
            "reportingController": "davit",
            "reportingInstance": pod,
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": namespace,
                "name": pod,
                "uid": variable("POD_UID"),
            },
        });
        let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
        self.write(Method::POST, &path, Some(event)).await
    }
}

/// `~/.kube/config` is never read, since its current context may be any cluster.
async fn connect() -> std::result::Result<kube::Client, String> {
    let mut config = match variable("KUBECONFIG") {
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
    // HTTPS_PROXY is meant for the clouds.
    config.proxy_url = None;
    config.default_retry = false;
    kube::Client::try_from(config).map_err(|error| error.to_string())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_object_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    !name.is_empty() && name.chars().all(allowed)
}

fn classify(error: kube::Error) -> Failure {
    let kube::Error::Api(status) = error else {
        let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
        return Failure::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default());
    };
    let words = status.message.split_whitespace().take(60);
    let message = format!("{} {}", status.code, words.collect::<Vec<_>>().join(" "));
    match status.code {
        403 => Failure::Forbidden(message),
        404 => Failure::Missing,
        409 => Failure::Conflict,
        // 401 passes when the ServiceAccount's token is renewed, and 410 when a listing starts anew.
        401 | 408 | 410 | 429 | 500.. => Failure::Unreachable(message),
        _ => Failure::Rejected(message),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    git_version: String,
}

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: ClusterInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterInfo {
    kubeconfig: String,
}

#[derive(Deserialize)]
struct NodeList {
    metadata: ListMetadata,
    items: Vec<NodeObject>,
}

#[derive(Deserialize)]
struct ListMetadata {
    r#continue: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeObject {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    creation_timestamp: Timestamp,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: BTreeMap<String, String>,
}

impl From<NodeObject> for Node {
    fn from(object: NodeObject) -> Self {
        let mut metadata = object.metadata;
        let capacity = |resource: &str| {
            let text = object.status.capacity.get(resource);
            text.and_then(|text| text.parse().ok()).unwrap_or_default()
        };
        let taint = object
            .spec
            .taints
            .iter()
            .find(|it| it.key == DELETION_TAINT);
        // A taint with no time is not known to be older than any request.
        let time_of = |taint: &Taint| Timestamp::from_second(taint.value.parse().ok()?).ok();
        Self {
            tainted_for_deletion: taint.map(|it| time_of(it).unwrap_or(Timestamp::MAX)),
            reference: NodeRef {
                name: metadata.name,
                provider_id: object.spec.provider_id,
                ..NodeRef::default()
            },
            uid: metadata.uid,
            created: metadata.creation_timestamp,
            capacity: Capacity {
                memory: capacity("memory"),
                disk: capacity("ephemeral-storage"),
            },
            marks: Marks {
                drifted: metadata.labels.remove(Marks::DRIFTED_LABEL),
                reasons: metadata.annotations.remove(Marks::REASONS_ANNOTATION),
                fallback: metadata.labels.remove(Marks::FALLBACK_LABEL),
            },
        }
    }
}
