//! What davit needs of the Kubernetes API, as plain data.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::Timestamp;
use secrecy::SecretString;

use crate::fleet::{Change, Kind, Marks, Node};
use crate::model::Distribution;
use crate::replace::Marking;
use crate::scheduling::ObjectName;

pub type Result<T, E = Failure> = std::result::Result<T, E>;
pub type Labels = BTreeMap<String, String>;
pub type OnChange<'a> = &'a mut (dyn FnMut(Change) + Send);

/// No method retries.
#[async_trait]
pub trait Api: Send + Sync {
    /// Whether there is a cluster to ask. It may still be out of reach.
    fn is_configured(&self) -> bool;

    /// As the API server spells it, such as `v1.34.1+k3s1`.
    async fn version(&self) -> Result<String>;

    /// Lists all objects of a kind and then follows their changes, until that fails.
    async fn watch(&self, kind: Kind, on_change: OnChange<'_>) -> Failure;

    async fn nodes(&self) -> Result<Vec<Node>>;

    async fn node(&self, name: &str) -> Result<Option<Node>>;

    /// Fails with `Conflict` if the name now belongs to another Node. Returns the result.
    async fn mark_node(&self, name: &str, uid: &str, marks: &Marks) -> Result<Node>;

    /// Adds labels, with the same condition and result.
    async fn label_node(&self, name: &str, uid: &str, labels: &Labels) -> Result<Node>;

    /// Fails with `Conflict` unless the Node's marking is still that of `seen`. Returns the result.
    async fn set_marking(&self, seen: &Node, marking: &Marking) -> Result<Node>;

    /// Fails with `Conflict` if the name now belongs to another Node.
    async fn delete_node(&self, name: &str, uid: &str) -> Result<()>;

    /// Returns false, and changes nothing, if a restart would not keep a replica Ready.
    async fn restart_deployment(&self, name: &ObjectName, at: Timestamp) -> Result<bool>;

    /// The kubeconfig that kubeadm publishes for machines that are about to join.
    async fn cluster_info(&self) -> Result<String>;

    /// The certificates that the API server's own chains to, as the cluster's file has them.
    async fn root_ca(&self) -> Result<String>;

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

/// A bootstrap token.
#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub secret: SecretString,
    pub distribution: Distribution,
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
