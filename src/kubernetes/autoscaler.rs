//! Reads the ConfigMap in which the autoscaler tells of its backoff and health.

use async_trait::async_trait;
use tokio::time::sleep;

use super::api::Result;
use super::link::{Right, bounded};
use super::{Context, Job, TURN_EVERY};

/// Until its first call the autoscaler may be stuck in its start, which only its status tells. It
/// is then read once in so many turns.
const TURNS_BEFORE_FIRST_CALL: u32 = 12;

/// A ConfigMap.
#[derive(Clone)]
pub struct StatusMap {
    pub namespace: String,
    pub name: String,
}

impl StatusMap {
    /// Where the autoscaler writes unless it is told otherwise.
    pub fn usual(namespace: Option<&str>) -> Self {
        Self {
            namespace: namespace.unwrap_or("kube-system").to_owned(),
            name: "cluster-autoscaler-status".to_owned(),
        }
    }
}

pub struct StatusReader<F> {
    pub map: StatusMap,
    /// Is given the text, or why there is none.
    pub report: F,
}

#[async_trait]
impl<F: Fn(Result<String, String>) + Send + Sync> Job for StatusReader<F> {
    /// Nothing depends on it, so a failure goes to the status and not to the log.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let has_called =
            (context.engine).inspect(|fleet| fleet.leadership.last_refresh().is_some());
        if has_called && !context.is_active() {
            return Ok(());
        }

        let StatusMap { namespace, name } = &self.map;
        let read = bounded(context.link.api.autoscaler_status(namespace, name)).await;
        (self.report)(match &read {
            Ok(text) => text.clone().ok_or_else(|| {
                format!("there is no ConfigMap {namespace}/{name}; check --autoscaler-status")
            }),
            Err(failure) => Err(Right::READ_AUTOSCALER_STATUS.explain(failure).message),
        });

        // The first call ends the wait, so that the status is known soon after it.
        for _ in 0..TURNS_BEFORE_FIRST_CALL {
            if !context.is_active() {
                sleep(TURN_EVERY).await;
            }
        }
        read.map(drop)
    }
}
