//! The part of the Kubernetes API that davit's controllers use, in terms of davit's own records.
//!
//! `client` implements it for a real API server, and `fake` for tests.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::Timestamp;
use secrecy::SecretString;

use crate::fleet::{Change, DriftMetadata, Kind, Node};
use crate::model::Distribution;
use crate::replace::ReplacementState;
use crate::scheduling::ObjectName;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;
pub type Labels = BTreeMap<String, String>;
pub type OnChange<'a> = &'a mut (dyn FnMut(Change) + Send);

/// No method retries.
#[async_trait]
pub trait Api: Send + Sync {
    /// Whether davit has credentials for a cluster. That cluster may still be unreachable.
    fn is_configured(&self) -> bool;

    /// The version as the API server spells it, such as `v1.34.1+k3s1`.
    async fn version(&self) -> Result<String>;

    /// Lists all objects of a kind and then follows their changes, until that fails.
    async fn watch(&self, kind: Kind, on_change: OnChange<'_>) -> ApiError;

    async fn nodes(&self) -> Result<Vec<Node>>;

    async fn node(&self, name: &str) -> Result<Option<Node>>;

    /// Sets the drift and fallback labels, and returns the patched Node. Fails with `Conflict` if
    /// the name now belongs to another Node.
    async fn set_drift_labels(&self, name: &str, uid: &str, labels: &DriftMetadata)
    -> Result<Node>;

    /// Adds labels, and returns the patched Node. Fails with `Conflict` if the name now belongs to
    /// another Node.
    async fn label_node(&self, name: &str, uid: &str, labels: &Labels) -> Result<Node>;

    /// Writes a step of a replacement, and returns the patched Node. Fails with `Conflict` unless
    /// the Node still shows the step that it had in `seen`.
    async fn set_replacement_state(
        &self,
        seen: &Node,
        replacement: &ReplacementState,
    ) -> Result<Node>;

    /// Fails with `Conflict` if the name now belongs to another Node.
    async fn delete_node(&self, name: &str, uid: &str) -> Result<()>;

    /// Returns false, and changes nothing, if a restart would not keep a replica Ready.
    async fn restart_deployment(&self, name: &ObjectName, at: Timestamp) -> Result<bool>;

    /// The kubeconfig that kubeadm publishes for machines that are about to join.
    async fn cluster_info(&self) -> Result<String>;

    /// The cluster's CA bundle, byte for byte as it is in the cluster's own file.
    async fn root_ca(&self) -> Result<String>;

    /// Fails with `Conflict` if a token with that id exists.
    async fn create_token(&self, token: &Token) -> Result<()>;

    async fn delete_token(&self, id: &str) -> Result<()>;

    /// The ranking in the priority expander's ConfigMap, if it has one.
    async fn priorities(&self, namespace: &str) -> Result<Option<String>>;

    /// Writes the ranking, and leaves the rest of the ConfigMap to whoever created it.
    async fn set_priorities(&self, namespace: &str, text: &str) -> Result<()>;

    /// The text in the autoscaler's status ConfigMap, if it has any.
    async fn autoscaler_status(&self, namespace: &str, name: &str) -> Result<Option<String>>;

    async fn post_event(&self, event: &PodEvent) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The request may or may not have been carried out.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("the object does not exist")]
    NotFound,
    #[error("the object already exists, or has changed in the meantime")]
    Conflict,
    #[error("{0}")]
    Rejected(String),
}

impl ApiError {
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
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

/// A Kubernetes Event on davit's pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodEvent {
    pub reason: EventReason,
    pub is_warning: bool,
    pub text: String,
    pub time: Timestamp,
}

/// An Event's `reason`. The names of the variants are documented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum EventReason {
    OutOfStock,
    NeverJoined,
    GroupPaused,
    Replacing,
    Retiring,
    Replaced,
    ReplacementGivenUp,
}

/// An Event's `action`, which Kubernetes stores under the name of the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum EventAction {
    Order,
    Join,
    Replace,
}

impl EventReason {
    pub fn action(self) -> EventAction {
        match self {
            Self::OutOfStock | Self::GroupPaused => EventAction::Order,
            Self::NeverJoined => EventAction::Join,
            Self::Replacing | Self::Retiring | Self::Replaced | Self::ReplacementGivenUp => {
                EventAction::Replace
            }
        }
    }

    pub fn is_about_replacement(self) -> bool {
        self.action() == EventAction::Replace
    }
}
