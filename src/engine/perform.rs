//! Turns one action of the fleet's plan into calls to a backend.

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
use crate::fleet::{Action, Answer, CloudCall, Draft, Identity, Key, Outcome};
use crate::model::{Class, CloudError, Group, Machine, Subject};
use crate::redact::redact;

/// A wait for the cloud ends after this time, so that the planner can decide whether it still matters.
const CLOUD_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub fn perform(
    action: Action,
    backend: Arc<dyn Backend>,
    config: &Config,
    engine: &Arc<Engine>,
) -> BoxFuture<'static, Outcome> {
    let Action { cloud, stamp, call } = action;
    let priority = priority_of(&call);
    let request = call_backend(call, backend, config, engine);

    let outcome = move |answer| Outcome {
        cloud,
        stamp,
        answer,
    };
    priority.scope(request).map(outcome).boxed()
}

/// Each kind of call gets a future of its own. One `async` block for all kinds would be as large as
/// the largest, and thousands of the small ones can be waiting at once.
fn call_backend(
    call: CloudCall,
    backend: Arc<dyn Backend>,
    config: &Config,
    engine: &Arc<Engine>,
) -> BoxFuture<'static, Answer> {
    let fence_for = |keys| DeleteFence {
        engine: Arc::clone(engine),
        keys,
    };

    match call {
        CloudCall::Resolve {
            kubernetes_version, ..
        } => Box::pin(async move {
            let offers = backend.resolve(kubernetes_version.as_deref()).await;
            Answer::Resolved(offers)
        }),
        CloudCall::List { .. } => Box::pin(async move { Answer::Listed(backend.list().await) }),
        CloudCall::Probe => Box::pin(async move { Answer::Probed(backend.changed().await) }),
        CloudCall::ReadStock { .. } => {
            Box::pin(async move { Answer::StockRead(backend.stock().await) })
        }
        CloudCall::Tidy => {
            Box::pin(async move { Answer::Tidied(with_timeout(backend.tidy()).await) })
        }
        CloudCall::Survey => {
            Box::pin(async move { Answer::Surveyed(backend.list_side_resources().await) })
        }
        CloudCall::Confirm { key, identity } => {
            Box::pin(async move { confirm(&*backend, key, &identity).await })
        }

        CloudCall::Create { key, draft, repeat } => {
            let issuer = engine.wiring.issuer.clone();
            Box::pin(async move {
                let name = draft.name.clone();
                let order = prepare_order(draft, issuer.as_deref());
                let created = with_timeout(create(&*backend, &name, order, repeat)).await;
                Answer::Created(key, created)
            })
        }
        CloudCall::Attach { key, machine } => Box::pin(async move {
            let attached = with_timeout(backend.attach(&machine)).await;
            Answer::Attached(key, attached)
        }),
        CloudCall::Finish { key, machine } => {
            let mut groups = config.groups.iter();
            let group = groups.find(|group| group.name == machine.group).cloned();
            Box::pin(async move {
                let finished = with_timeout(backend.finish(&machine)).await;
                let finished = finished.map_err(|error| without_user_data(error, group.as_ref()));
                Answer::Finished(key, finished)
            })
        }

        CloudCall::Delete { key, machine } => {
            let fence = fence_for(vec![key]);
            Box::pin(async move {
                let deleted = with_timeout(backend.delete(&machine, &fence)).await;
                Answer::Deleted(key, deleted)
            })
        }

        // A resize has no timeout here. It lasts until the pool's nodes are Ready, and the cloud
        // limits that time itself.
        CloudCall::Resize {
            keys,
            group,
            change,
        } => {
            let fence = fence_for(keys.clone());
            Box::pin(async move {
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
            })
        }
    }
}

async fn cluster_view(engine: &Engine) -> ClusterView {
    let nodes = match &engine.wiring.node_reader {
        Some(reader) if engine.config().kubernetes.read_taints => reader.nodes().await,
        _ => None,
    };

    ClusterView {
        nodes,
        other_machines: engine.inspect(|fleet| fleet.machines_outside_pools()),
    }
}

fn priority_of(call: &CloudCall) -> Priority {
    match call {
        CloudCall::Resolve { urgent: true, .. }
        | CloudCall::List { urgent: true }
        | CloudCall::ReadStock { urgent: true }
        | CloudCall::Create { .. }
        | CloudCall::Attach { .. }
        | CloudCall::Resize { .. } => Priority::Order,
        CloudCall::Delete { .. } => Priority::Delete,
        CloudCall::Finish { .. } | CloudCall::Confirm { .. } => Priority::Watch,
        CloudCall::Resolve { .. }
        | CloudCall::List { .. }
        | CloudCall::ReadStock { .. }
        | CloudCall::Probe
        | CloudCall::Tidy
        | CloudCall::Survey => Priority::Routine,
    }
}

/// Looks for one machine. If davit cannot find it among its own, but its id still exists, then
/// someone has removed its ownership labels.
async fn confirm(backend: &dyn Backend, key: Key, identity: &Identity) -> Answer {
    let id = match identity {
        Identity::Name(name) => {
            return Answer::Confirmed(key, backend.find(Find::Name(name)).await);
        }
        Identity::Id(id) => id,
    };

    match backend.find(Find::Id(id)).await {
        Ok(None) => {}
        found => return Answer::Confirmed(key, found),
    }

    match backend.exists(id).await {
        Ok(true) => Answer::Disowned(key),
        Ok(false) => Answer::Confirmed(key, Ok(None)),
        Err(error) => Answer::Confirmed(key, Err(error)),
    }
}

async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    match timeout(CLOUD_TIMEOUT, call).await {
        Ok(result) => result,
        Err(_) => Err(unknown("the cloud is taking more than five minutes")),
    }
}

/// Creates a machine at most once.
///
/// `is_retry` means that an earlier attempt may have created it. If so, that machine is returned
/// and `order` is never awaited.
pub async fn create(
    backend: &dyn Backend,
    name: &str,
    order: impl Future<Output = Result<Order>>,
    is_retry: bool,
) -> Result<Machine> {
    if is_retry && let Some(machine) = find_earlier_attempt(backend, name).await? {
        return Ok(machine);
    }

    let order = order.await?;
    let error = match backend.create(&order).await {
        Ok(machine) => return Ok(machine),
        Err(error) => redact_user_data(error, &order.user_data.bytes),
    };

    // The earlier attempt may have succeeded since the look-up above, and caused this refusal by
    // taking the last of the stock or quota.
    if is_retry && !error.class.is_transient() {
        let machine = find_earlier_attempt(backend, &order.name).await?;
        return machine.ok_or(error);
    }
    Err(error)
}

/// Redacts the user data from an error, which goes to the log, the status and the autoscaler's Events.
pub fn redact_user_data(error: CloudError, user_data: &[u8]) -> CloudError {
    let message = redact(&error.message, user_data);
    CloudError { message, ..error }
}

/// The machine's own user data is not kept after the create, so a sample of its group's stands in.
fn without_user_data(error: CloudError, group: Option<&Arc<Group>>) -> CloudError {
    match group {
        Some(group) => redact_user_data(error, &group.user_data.sample(group)),
        None => error,
    }
}

/// A failed look-up is always reported as transient, because the order's outcome is still unknown.
async fn find_earlier_attempt(backend: &dyn Backend, name: &str) -> Result<Option<Machine>> {
    let found = backend.find(Find::Name(name)).await;
    found.map_err(|error| CloudError {
        class: Class::Throttled,
        ..error
    })
}

/// Issues the machine's join credentials, if its group needs any, and renders its user data.
async fn prepare_order(draft: Draft, issuer: Option<&dyn Issuer>) -> Result<Order> {
    let name = draft.name;
    let group = draft.group;

    let mut credentials = None;
    if let Some(issuer) = issuer
        && let Some(distribution) = group.user_data.needs_credentials()
    {
        let valid_for = group.provision_time();
        credentials = Some(issuer.issue(&name, distribution, valid_for).await?);
    }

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
