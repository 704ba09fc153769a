//! Carries out one action against a backend.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::timeout;

use super::fence::DeleteFence;
use super::{Engine, Issuer};
use crate::backend::{
    Backend, ClusterView, Fence, Find, Order, Priority, Resize, Result, Unfenced, invalid, unknown,
};
use crate::config::Config;
use crate::fleet::{Action, Answer, Draft, Identity, Key, Outcome, Step};
use crate::model::{Class, CloudError, Machine, Subject};
use crate::redact::redact;

/// A wait on the cloud ends after this, so that the planner can decide whether it still matters.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);

/// Each kind of step is boxed alone, since thousands of the small ones can be waiting at once.
pub fn perform(
    action: Action,
    backend: Arc<dyn Backend>,
    config: &Config,
    engine: &Arc<Engine>,
) -> BoxFuture<'static, Outcome> {
    let Action { cloud, stamp, step } = action;
    let priority = priority_of(&step);
    let issuer = engine.wiring.issuer.clone();
    let fence = |keys| DeleteFence {
        engine: Arc::clone(engine),
        keys,
    };
    let answer: BoxFuture<'static, Answer> = match step {
        Step::Resolve {
            kubernetes_version, ..
        } => async move { Answer::Resolved(backend.resolve(kubernetes_version.as_deref()).await) }
            .boxed(),
        Step::List { .. } => async move { Answer::Listed(backend.list().await) }.boxed(),
        Step::Probe => async move { Answer::Probed(backend.changed().await) }.boxed(),
        Step::ReadStock { .. } => async move { Answer::StockRead(backend.stock().await) }.boxed(),
        Step::Tidy => async move { Answer::Tidied(bounded(backend.tidy()).await) }.boxed(),
        Step::Survey => {
            async move { Answer::Surveyed(backend.list_side_resources().await) }.boxed()
        }
        Step::Create { key, draft, repeat } => Box::pin(async move {
            let (name, order) = (draft.name.clone(), complete(draft, issuer.as_deref()));
            let created = create(&*backend, &name, order, repeat);
            Answer::Created(key, bounded(created).await)
        }),
        Step::Attach { key, machine } => {
            async move { Answer::Attached(key, bounded(backend.attach(&machine)).await) }.boxed()
        }
        Step::Finish { key, machine } => {
            let group = config.groups.iter().find(|it| it.name == machine.group);
            let group = group.cloned();
            async move {
                let finished = bounded(backend.finish(&machine)).await;
                let finished = finished.map_err(|error| match group {
                    Some(group) => without_quotations(error, &group.user_data.sample(&group)),
                    None => error,
                });
                Answer::Finished(key, finished)
            }
            .boxed()
        }
        Step::Delete { key, machine } => {
            let fence = fence(vec![key]);
            async move { Answer::Deleted(key, bounded(backend.delete(&machine, &fence)).await) }
                .boxed()
        }
        Step::Confirm { key, identity } => {
            async move { confirm(&*backend, key, &identity).await }.boxed()
        }
        // A pool's change lasts until its nodes are Ready, and the cloud bounds that.
        Step::Resize {
            keys,
            group,
            change,
        } => {
            let fence = fence(keys.clone());
            async move {
                let cluster = cluster_view(&fence.engine).await;
                let fence: &dyn Fence = match change {
                    Resize::Grow { .. } => &Unfenced,
                    Resize::Remove(_) => &fence,
                };
                let result = match backend.pools() {
                    Some(pools) => pools.resize(&group, &change, &cluster, fence).await,
                    None => Err(invalid(format!("group {} is not a pool", group.name))),
                };
                Answer::Resized(group.name.clone(), keys, result)
            }
            .boxed()
        }
    };
    let outcome = move |answer| Outcome {
        cloud,
        stamp,
        answer,
    };
    priority.scope(answer).map(outcome).boxed()
}

async fn cluster_view(engine: &Engine) -> ClusterView {
    let nodes = match &engine.wiring.witness {
        Some(witness) if engine.config().kubernetes.read_taints => witness.nodes().await,
        _ => None,
    };
    ClusterView {
        nodes,
        other_machines: engine.inspect(|fleet| fleet.machines_outside_pools()),
    }
}

fn priority_of(step: &Step) -> Priority {
    match step {
        Step::Resolve { urgent: true, .. }
        | Step::List { urgent: true }
        | Step::ReadStock { urgent: true }
        | Step::Create { .. }
        | Step::Attach { .. }
        | Step::Resize { .. } => Priority::Order,
        Step::Delete { .. } => Priority::Delete,
        Step::Finish { .. } | Step::Confirm { .. } => Priority::Watch,
        Step::Resolve { .. }
        | Step::List { .. }
        | Step::ReadStock { .. }
        | Step::Probe
        | Step::Tidy
        | Step::Survey => Priority::Routine,
    }
}

async fn confirm(backend: &dyn Backend, key: Key, identity: &Identity) -> Answer {
    let id = match identity {
        Identity::Name(name) => {
            return Answer::Confirmed(key, backend.find(Find::Name(name)).await);
        }
        Identity::Id(id) => id,
    };
    match backend.find(Find::Id(id)).await {
        Ok(None) => match backend.exists(id).await {
            Ok(true) => Answer::Disowned(key),
            result => Answer::Confirmed(key, result.map(|_| None)),
        },
        found => Answer::Confirmed(key, found),
    }
}

async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(unknown("the cloud is taking more than five minutes"));
    timeout(LONGEST_WAIT, call).await.unwrap_or_else(late)
}

/// `repeat` says that an earlier try may have made the machine. If it has, `order` is not awaited.
pub async fn create(
    backend: &dyn Backend,
    name: &str,
    order: impl Future<Output = Result<Order>>,
    repeat: bool,
) -> Result<Machine> {
    if repeat && let Some(machine) = earlier_try(backend, name).await? {
        return Ok(machine);
    }
    let order = order.await?;
    let created = backend.create(&order).await;
    match created.map_err(|error| without_quotations(error, &order.user_data.bytes)) {
        // The earlier try may have landed since the look, and taken the last of the stock or quota.
        Err(refusal) if repeat && !refusal.class.is_transient() => {
            earlier_try(backend, &order.name).await?.ok_or(refusal)
        }
        result => result,
    }
}

/// The error goes to the log, the status and the autoscaler's events.
pub fn without_quotations(error: CloudError, user_data: &[u8]) -> CloudError {
    let message = redact(&error.message, user_data);
    CloudError { message, ..error }
}

/// Failing to look is never a refusal: it leaves the order's outcome as unknown as it was.
async fn earlier_try(backend: &dyn Backend, name: &str) -> Result<Option<Machine>> {
    let found = backend.find(Find::Name(name)).await;
    found.map_err(|error| CloudError {
        class: Class::Throttled,
        ..error
    })
}

async fn complete(draft: Draft, issuer: Option<&dyn Issuer>) -> Result<Order> {
    let (name, group) = (draft.name, draft.group);
    let credentials = match issuer.zip(group.user_data.needs_credentials()) {
        Some((issuer, distribution)) => Some(
            issuer
                .issue(&name, distribution, group.provision_time())
                .await?,
        ),
        None => None,
    };
    let user_data = group.user_data.render(&Subject {
        name: &name,
        group: &group,
        offer: &draft.offer,
        credentials: credentials.as_ref(),
    })?;
    Ok(Order {
        name,
        group,
        member: draft.member,
        user_data,
        replaces: draft.replaces,
    })
}
