//! Gives each call to the API server a timeout, and logs each problem only when it begins and ends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::api::{Api, ApiError, Result};
use super::permission::Permission;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The controllers' shared link to the API server.
pub struct Link {
    pub api: Arc<dyn Api>,
    problems: Mutex<Problems>,
}

/// The problems that have been logged and have not ended.
#[derive(Default)]
struct Problems {
    is_unreachable: bool,
    refused: BTreeSet<Permission>,
}

impl Link {
    pub fn new(api: Arc<dyn Api>) -> Self {
        Self {
            api,
            problems: Mutex::default(),
        }
    }

    /// Makes a call that needs `permission`.
    pub async fn call<'a, T>(
        &'a self,
        permission: Permission,
        request: impl FnOnce(&'a dyn Api) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let result = with_timeout(request(&*self.api)).await;
        self.log_outcome(permission, result.as_ref().err());
        result
    }

    /// Logs the outcome of a call if it begins or ends a problem.
    pub fn log_outcome(&self, permission: Permission, error: Option<&ApiError>) {
        let mut problems = self.problems.lock();

        let was_unreachable = problems.is_unreachable;
        problems.is_unreachable = error.is_some_and(ApiError::is_unreachable);
        if was_unreachable && !problems.is_unreachable {
            tracing::info!("the Kubernetes API answers again");
        }

        match error {
            None | Some(ApiError::NotFound | ApiError::Conflict) => {
                if problems.refused.remove(&permission) {
                    tracing::info!("davit can now {permission}");
                }
            }
            Some(error @ ApiError::Unreachable(_)) => {
                if !was_unreachable {
                    tracing::warn!("{}", permission.explain(error));
                }
            }
            Some(error @ (ApiError::Forbidden(_) | ApiError::Rejected(_))) => {
                if problems.refused.insert(permission) {
                    tracing::warn!("{}", permission.explain(error));
                }
            }
        }
    }
}

/// Gives a request, of either [`Api`] or the `kube` crate, the usual time to be answered.
pub async fn with_timeout<T, E>(request: impl Future<Output = Result<T, E>>) -> Result<T>
where
    ApiError: From<E>,
{
    with_timeout_of(TIMEOUT, request).await
}

pub async fn with_timeout_of<T, E>(
    limit: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T>
where
    ApiError: From<E>,
{
    match timeout(limit, request).await {
        Ok(result) => result.map_err(ApiError::from),
        Err(_) => {
            let message = format!("no answer in {} s", limit.as_secs());
            Err(ApiError::Unreachable(message))
        }
    }
}

/// If the object of a write is gone or has been replaced, there is nothing left to do.
pub fn ignore_if_gone(result: Result<()>) -> Result<()> {
    match result {
        Err(ApiError::NotFound | ApiError::Conflict) => Ok(()),
        other => other,
    }
}
