//! Names the RBAC permission behind each call, so that an error can say what to grant.

use super::api::ApiError;
use crate::fleet::Kind;
use crate::model::{Class, CloudError};

/// A verb, and the objects that it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{_0} {_1}")]
pub struct Permission(&'static str, &'static str);

impl Permission {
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

    /// Describes why a call that needs this permission has failed, and what to do about it.
    pub fn explain(self, error: &ApiError) -> CloudError {
        match error {
            ApiError::Unreachable(cause) => CloudError::new(
                Class::Throttled,
                format!(
                    "cannot reach the Kubernetes API ({cause}); check the API server, and davit's \
                     ServiceAccount or KUBECONFIG"
                ),
            ),
            ApiError::Forbidden(cause) => CloudError::new(
                Class::Denied,
                format!(
                    "davit may not {self}; grant it that RBAC permission, which `helm upgrade` with \
                     the current config does, or turn off the feature that needs it ({cause})"
                ),
            ),
            other => CloudError::new(
                Class::Failed,
                format!(
                    "the API server rejected the request to {self} ({other}); check the cluster's \
                     admission policies"
                ),
            ),
        }
    }
}

fn objects_of(kind: Kind) -> &'static str {
    match kind {
        Kind::ConfigMaps => "the ConfigMap davit-controls in its namespace",
        _ => kind.name(),
    }
}
