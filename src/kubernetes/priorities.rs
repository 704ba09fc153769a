//! Keeps davit's ranking of members in the ConfigMap that the autoscaler's priority expander reads.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::api::{Api, Result};
use super::job::{Context, Job};
use super::permission::Permission;
use crate::engine::Observer;
use crate::fleet::{Event, EventKind};

pub const CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";
/// A change by someone else is undone within this time.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);

pub struct Priorities {
    namespace: String,
    /// After each attempt, this receives the error message, or `None` on success.
    report: Box<dyn Fn(Option<String>) + Send + Sync>,
    needs_update: Notify,
}

impl Priorities {
    pub fn new(namespace: String, report: impl Fn(Option<String>) + Send + Sync + 'static) -> Self {
        Self {
            namespace,
            report: Box::new(report),
            needs_update: Notify::new(),
        }
    }

    async fn update(&self, context: &Context) -> Result<()> {
        let Context { engine, link, .. } = context;

        let read = |api| Api::priorities(api, &self.namespace);
        let stored = link.call(Permission::READ_PRIORITIES, read).await;
        let stored = self.report_error(Permission::READ_PRIORITIES, stored)?;

        let Some(ranking) = engine.inspect(|fleet| fleet.groups.ranking().cloned()) else {
            return Ok(());
        };
        let wanted = ranking.priorities();

        // A standby's ranking goes stale, so it overwrites nothing. It still fills an empty
        // ConfigMap, or the autoscaler's first loop would choose without regard to prices.
        let needs_write = match stored {
            Some(stored) => stored != wanted && context.is_active(),
            None => true,
        };
        if !needs_write {
            return Ok(());
        }

        let write = |api| Api::set_priorities(api, &self.namespace, &wanted);
        let written = link.call(Permission::WRITE_PRIORITIES, write).await;
        self.report_error(Permission::WRITE_PRIORITIES, written)
    }

    fn report_error<T>(&self, permission: Permission, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            (self.report)(Some(permission.explain(error).message));
        }
        result
    }
}

impl Observer for Priorities {
    fn observe(&self, event: &Event) {
        if matches!(event.kind, EventKind::Reranked | EventKind::Active) {
            self.needs_update.notify_one();
        }
    }
}

#[async_trait]
impl Job for Arc<Priorities> {
    /// One run lasts until a call fails. A new ranking cannot wait for the next run, because the
    /// autoscaler's next choice may be a moment away.
    async fn run(&mut self, context: &Context) -> Result<()> {
        loop {
            self.update(context).await?;
            (self.report)(None);

            let _ = timeout(CHECK_INTERVAL, self.needs_update.notified()).await;
        }
    }

    fn starts_at_once(&self) -> bool {
        true
    }
}
