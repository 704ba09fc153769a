//! What davit needs of the Kubernetes API, as plain data.

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kube::runtime::watcher;
use secrecy::SecretString;

use super::workload::DrainRules;
use crate::fleet::{Capacity, Marking, NodeRef, NodeState, Standing, Workload};

pub type Result<T, E = Failure> = std::result::Result<T, E>;
pub type NodeEvents = BoxStream<'static, Result<watcher::Event<Node>>>;

/// No method retries.
#[async_trait]
pub trait Api: Send + Sync {
    /// As the API server spells it, such as `v1.34.1+k3s1`.
    async fn version(&self) -> Result<String>;

    /// Lists all Nodes and then follows their changes. The caller drops the stream at an error.
    async fn watch_nodes(&self) -> Result<NodeEvents>;

    async fn nodes(&self) -> Result<Vec<Node>> {
        let (mut events, mut nodes) = (self.watch_nodes().await?, Vec::new());
        while let Some(event) = events.try_next().await? {
            match event {
                watcher::Event::InitApply(node) => nodes.push(node),
                watcher::Event::InitDone => break,
                _ => {}
            }
        }
        Ok(nodes)
    }

    async fn node(&self, name: &str) -> Result<Option<Node>>;

    /// Fails with `Conflict` if the name now belongs to another Node.
    async fn mark_node(&self, name: &str, uid: &str, marks: &Marks) -> Result<()>;

    /// Fails with `Conflict` unless the Node's marking is still that of `seen`. Returns the result.
    async fn set_marking(&self, seen: &Node, marking: &Marking) -> Result<Node>;

    /// What the Node's pods need, and what keeps them from being evicted.
    async fn workload(&self, node: &str, rules: DrainRules, now: Timestamp) -> Result<Workload>;

    /// Fails with `Conflict` if the name now belongs to another Node.
    async fn delete_node(&self, name: &str, uid: &str) -> Result<()>;

    /// The kubeconfig that kubeadm publishes for machines that are about to join.
    async fn cluster_info(&self) -> Result<String>;

    /// Fails with `Conflict` if a token has that id.
    async fn create_token(&self, token: &Token) -> Result<()>;

    async fn delete_token(&self, id: &str) -> Result<()>;

    /// The text in the priority expander's ConfigMap, if it has any and a davit has kept it.
    async fn priorities(&self, namespace: &str) -> Result<Option<String>>;

    /// Leaves the rest of the ConfigMap to whoever made it.
    async fn set_priorities(&self, namespace: &str, text: &str) -> Result<()>;

    async fn autoscaler_status(&self, namespace: &str, name: &str) -> Result<Option<String>>;

    async fn post_event(&self, note: &Note) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The request may or may not have been carried out.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("it does not exist")]
    Missing,
    #[error("another object has its name")]
    Conflict,
    #[error("{0}")]
    Rejected(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Without its labels.
    pub reference: NodeRef,
    pub uid: String,
    /// Its resourceVersion, which grows with each change.
    pub version: u64,
    pub state: NodeState,
    pub capacity: Capacity,
    pub marks: Marks,
}

/// The values of davit's labels and annotation on a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub drifted: Option<String>,
    pub reasons: Option<String>,
    pub fallback: Option<String>,
}

impl Marks {
    pub const DRIFTED_LABEL: &str = "davit/drifted";
    pub const REASONS_ANNOTATION: &str = "davit/drift-reasons";
    pub const FALLBACK_LABEL: &str = "davit/fallback";
}

impl From<Standing> for Marks {
    fn from(Standing { drift, fallback }: Standing) -> Self {
        let reasons: Vec<&str> = drift.iter().map(|reason| reason.name()).collect();
        let is_drifted = !reasons.is_empty();
        Self {
            drifted: is_drifted.then(|| "true".to_owned()),
            reasons: is_drifted.then(|| reasons.join(",")),
            fallback: fallback.then(|| "true".to_owned()),
        }
    }
}

/// A bootstrap token.
#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub secret: SecretString,
    pub expires: Timestamp,
    pub machine: String,
}

/// An Event on davit's pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub reason: &'static str,
    pub action: &'static str,
    pub is_warning: bool,
    pub text: String,
    pub time: Timestamp,
}
