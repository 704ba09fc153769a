//! Bounds each call to the API server, and tells of each trouble once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::api::{Api, Failure, Result};
use crate::fleet::Kind;
use crate::model::{Class, CloudError};

const TIMEOUT: Duration = Duration::from_secs(10);

/// What a call asks for, in the words of RBAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{_0} {_1}")]
pub struct Right(&'static str, &'static str);

impl Right {
    pub const READ_VERSION: Self = Self("get", "/version");
    pub const LIST_NODES: Self = Self("list", "nodes");
    pub const WATCH_NODES: Self = Self("watch", "nodes");
    pub const PATCH_NODES: Self = Self("patch", "nodes");
    pub const DELETE_NODES: Self = Self("delete", "nodes");
    pub const RESTART_DEPLOYMENTS: Self = Self("get and patch", "deployments");
    pub const READ_PODS: Self = Self("get", "pods");
    pub const READ_LOGS: Self = Self("get", "pods/log");
    pub const DELETE_PODS: Self = Self("delete", "pods");
    pub const READ_CLUSTER_INFO: Self = Self("get", "the ConfigMap cluster-info in kube-public");
    pub const READ_ROOT_CA: Self = Self("get", "the ConfigMap kube-root-ca.crt in kube-public");
    pub const READ_PRIORITIES: Self = Self("get", "the priority expander's ConfigMap");
    pub const WRITE_PRIORITIES: Self = Self("patch", "the priority expander's ConfigMap");
    pub const READ_AUTOSCALER_STATUS: Self = Self("get", "the autoscaler's status ConfigMap");
    pub const CREATE_SECRETS: Self = Self("create", "secrets in kube-system");
    pub const DELETE_SECRETS: Self = Self("delete", "secrets in kube-system");
    pub const CREATE_EVENTS: Self = Self("create", "events.k8s.io events in its namespace");

    pub fn list(kind: Kind) -> Self {
        Self("list", objects_of(kind))
    }

    pub fn watch(kind: Kind) -> Self {
        Self("watch", objects_of(kind))
    }

    /// The cause and the remedy.
    pub fn explain(self, failure: &Failure) -> CloudError {
        let (class, message) = match failure {
            Failure::Unreachable(why) => (
                Class::Throttled,
                format!(
                    "cannot reach the Kubernetes API ({why}); check the API server, and davit's \
                     ServiceAccount or KUBECONFIG"
                ),
            ),
            Failure::Forbidden(why) => (
                Class::Denied,
                format!(
                    "davit may not {self}; grant that, as `helm upgrade` with the same config \
                     does, or switch off what needs it ({why})"
                ),
            ),
            other => (
                Class::Failed,
                format!("Kubernetes refuses to {self} ({other}); check its admission policies"),
            ),
        };
        CloudError::new(class, message)
    }
}

fn objects_of(kind: Kind) -> &'static str {
    match kind {
        Kind::ConfigMaps => "the ConfigMap davit-controls in its namespace",
        _ => kind.name(),
    }
}

pub struct Link {
    pub api: Arc<dyn Api>,
    /// The troubles that have been logged and have not passed. `None` is an outage.
    troubles: Mutex<BTreeSet<Option<Right>>>,
}

impl Link {
    pub fn new(api: Arc<dyn Api>) -> Self {
        Self {
            api,
            troubles: Mutex::default(),
        }
    }

    pub async fn call<'a, T>(
        &'a self,
        right: Right,
        request: impl FnOnce(&'a dyn Api) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let result = bounded(request(&*self.api)).await;
        self.note(right, result.as_ref().err());
        result
    }

    pub fn note(&self, right: Right, failure: Option<&Failure>) {
        let mut troubles = self.troubles.lock();
        let is_outage = matches!(failure, Some(Failure::Unreachable(_)));
        if !is_outage && troubles.remove(&None) {
            tracing::info!("the Kubernetes API answers again");
        }
        match failure {
            None | Some(Failure::Missing | Failure::Conflict) => {
                if troubles.remove(&Some(right)) {
                    tracing::info!("davit can now {right}");
                }
            }
            Some(failure) => {
                if troubles.insert((!is_outage).then_some(right)) {
                    tracing::warn!("{}", right.explain(failure));
                }
            }
        }
    }
}

pub async fn bounded<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    bounded_by(TIMEOUT, request).await
}

pub async fn bounded_by<T>(limit: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        Err(Failure::Unreachable(format!(
            "no answer in {} s",
            limit.as_secs()
        )))
    };
    timeout(limit, request).await.unwrap_or_else(late)
}

/// A write to an object that is gone, or has been replaced, leaves nothing to do.
pub fn unless_gone(result: Result<()>) -> Result<()> {
    match result {
        Err(Failure::Missing | Failure::Conflict) => Ok(()),
        other => other,
    }
}
