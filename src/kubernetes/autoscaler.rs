//! Reads the ConfigMap in which the autoscaler reports its backoffs and health.

use async_trait::async_trait;
use tokio::time::sleep;

use super::api::Result;
use super::job::{Context, JOB_INTERVAL, Job};
use super::link::with_timeout;
use super::permission::Permission;

/// An autoscaler that has never called may be stuck while starting, which only its status shows.
/// Until its first call, davit therefore reads the status once in this many intervals.
const INTERVALS_BEFORE_FIRST_CALL: u32 = 12;

/// The namespace and name of the autoscaler's status ConfigMap.
#[derive(Clone)]
pub struct StatusMap {
    pub namespace: String,
    pub name: String,
}

impl StatusMap {
    /// Where an autoscaler in this namespace writes its status, unless its flags say otherwise.
    pub fn default_in(namespace: Option<&str>) -> Self {
        Self {
            namespace: namespace.unwrap_or("kube-system").to_owned(),
            name: "cluster-autoscaler-status".to_owned(),
        }
    }
}

pub struct StatusReader<F> {
    pub map: StatusMap,
    /// Receives the text of the status, or the message to show in its place.
    pub report: F,
}

#[async_trait]
impl<F: Fn(Result<String, String>) + Send + Sync> Job for StatusReader<F> {
    /// No decision depends on the autoscaler's status, so a failure is reported but not logged.
    async fn run(&mut self, context: &Context) -> Result<()> {
        let engine = &context.engine;
        let has_been_called = engine.inspect(|fleet| fleet.leadership.last_refresh().is_some());
        if has_been_called && !context.is_active() {
            return Ok(());
        }

        let StatusMap { namespace, name } = &self.map;
        let result = with_timeout(context.link.api.autoscaler_status(namespace, name)).await;
        let status = match &result {
            Ok(Some(text)) => Ok(text.clone()),
            Ok(None) => Err(format!(
                "there is no ConfigMap {namespace}/{name}; check --autoscaler-status"
            )),
            Err(error) => Err(Permission::READ_AUTOSCALER_STATUS.explain(error).message),
        };
        (self.report)(status);

        // The autoscaler's first call cuts this wait short, so that its status is known soon after.
        for _ in 0..INTERVALS_BEFORE_FIRST_CALL {
            if !context.is_active() {
                sleep(JOB_INTERVAL).await;
            }
        }
        result.map(drop)
    }
}
