//! Keeps the ranking in the priority expander's ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::api::Result;
use super::link::Right;
use super::{Context, Job};
use crate::engine::Observer;
use crate::fleet::{Event, EventKind};

pub const CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";
/// How soon a change by someone else is undone.
const CHECK_EVERY: Duration = Duration::from_secs(15);

pub struct Priorities {
    namespace: String,
    /// Is told after each try why the ConfigMap is not current, if it is not.
    report: Box<dyn Fn(Option<String>) + Send + Sync>,
    news: Notify,
}

impl Priorities {
    pub fn new(namespace: String, report: impl Fn(Option<String>) + Send + Sync + 'static) -> Self {
        Self {
            namespace,
            report: Box::new(report),
            news: Notify::new(),
        }
    }

    async fn update(&self, context: &Context) -> Result<()> {
        let (link, namespace) = (&context.link, &*self.namespace);
        let read = link.call(Right::READ_PRIORITIES, |api| api.priorities(namespace));
        let found = self.reported(Right::READ_PRIORITIES, read.await)?;
        // A standby's ranking goes stale. It still fills a gap, or the autoscaler's first loop would
        // choose without prices.
        if let Some(wanted) = context.engine.ranking().map(|it| it.priorities())
            && found.is_none_or(|found| found != wanted && context.is_active())
        {
            let write = link.call(Right::WRITE_PRIORITIES, |api| {
                api.set_priorities(namespace, &wanted)
            });
            self.reported(Right::WRITE_PRIORITIES, write.await)?;
        }
        (self.report)(None);
        Ok(())
    }

    fn reported<T>(&self, right: Right, result: Result<T>) -> Result<T> {
        result.inspect_err(|failure| (self.report)(Some(right.explain(failure).message)))
    }
}

impl Observer for Priorities {
    fn observe(&self, event: &Event) {
        if matches!(event.kind, EventKind::Reranked | EventKind::Active) {
            self.news.notify_one();
        }
    }
}

#[async_trait]
impl Job for Arc<Priorities> {
    /// It lasts until a call fails, since the autoscaler's next choice is a moment away.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        loop {
            self.update(context).await?;
            let _ = timeout(CHECK_EVERY, self.news.notified()).await;
        }
    }

    fn starts_at_once(&self) -> bool {
        true
    }
}
