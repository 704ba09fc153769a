//! Has the fleet plan replacements while its view of the cluster is current, and writes each step to
//! the old machine's Node.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::api::{Api, ApiError, Result};
use super::job::{Context, JOB_INTERVAL, Job};
use super::link::ignore_if_gone;
use super::permission::Permission;
use crate::engine::Observation;
use crate::fleet::{Kind, Node, View};
use crate::replace::{ReplacementState, Restart};

/// The time between two plans while a replacement is making progress.
const FAST_INTERVAL: Duration = Duration::from_secs(1);
/// The fast interval applies for this long after a change, while the cloud catches up with it.
const FAST_PERIOD: Duration = Duration::from_secs(10);

/// What the last plan has led to.
#[derive(PartialEq)]
enum Activity {
    Idle,
    /// A replacement is under way, and waits for the cluster or the cloud.
    Waiting,
    Patching,
}

pub struct Replacement;

#[async_trait]
impl Job for Replacement {
    /// This never returns, because the plan would expire during the backoff that follows an error.
    async fn run(&mut self, context: &Context) -> Result<()> {
        let mut last_change = None;

        loop {
            let activity = plan_and_apply(context).await;
            if activity == Activity::Patching {
                last_change = Some(Instant::now());
            }

            let has_changed_lately = last_change.is_some_and(|at| at.elapsed() < FAST_PERIOD);
            if has_changed_lately && activity != Activity::Idle {
                sleep(FAST_INTERVAL).await;
                continue;
            }

            tokio::select! {
                biased;
                // A Node has to leave the load balancers before its first pod is evicted.
                () = context.drain_begins.notified() => {}
                () = context.node_or_budget_changed.notified(), if activity == Activity::Waiting => {
                    last_change = Some(Instant::now());
                }
                () = sleep(JOB_INTERVAL) => {}
            }
        }
    }
}

async fn plan_and_apply(context: &Context) -> Activity {
    let engine = &context.engine;

    let kinds = kinds_needed(context);
    if kinds.is_empty() || !context.is_active() {
        engine.record(Observation::ReplacementStopped);
        return Activity::Idle;
    }

    if !engine.inspect(|fleet| fleet.cluster.is_current(kinds)) {
        let problem = engine.inspect(|fleet| fleet.cluster.problem(kinds).map(str::to_owned));
        engine.record(Observation::ReplacementProblem(problem));
        return Activity::Idle;
    }

    let review = engine.review_nodes();
    let patched = patch_nodes(&review.patches, context).await;
    let problem = match &patched {
        Ok(()) => None,
        Err(error) => Some(Permission::PATCH_NODES.explain(error).message),
    };
    engine.record(Observation::ReplacementProblem(problem));

    restart_deployments(&review.restarts, context).await;

    if patched.is_err() {
        Activity::Idle
    } else if !review.patches.is_empty() {
        Activity::Patching
    } else if review.is_under_way {
        Activity::Waiting
    } else {
        Activity::Idle
    }
}

/// The kinds whose watches have to be current for a plan. There are none if no plan is needed.
fn kinds_needed(context: &Context) -> &'static [Kind] {
    if context.replaces_machines() {
        &Kind::FOR_REPLACEMENT
    } else if context.engine.inspect(has_replacements_to_clean_up) {
        &[Kind::Nodes]
    } else {
        &[]
    }
}

fn has_replacements_to_clean_up(fleet: View) -> bool {
    fleet.cluster.has_replacement_states() || fleet.replacements.iter().next().is_some()
}

/// If davit may not restart a Deployment, the drain goes on without the restart.
async fn restart_deployments(restarts: &[Restart], context: &Context) {
    let Context { engine, link, .. } = context;

    for restart in restarts {
        if !context.is_active() {
            break;
        }

        let deployment = &restart.deployment;
        let request = |api| Api::restart_deployment(api, deployment, restart.at);
        let is_restarted = match link.call(Permission::RESTART_DEPLOYMENTS, request).await {
            Ok(is_restarted) => is_restarted,
            Err(ApiError::Unreachable(_)) => return,
            Err(_) => false,
        };

        if is_restarted {
            tracing::info!("restarted Deployment {deployment} to move it off a retiring Node");
        }
        let pod = restart.pod.clone();
        engine.record(Observation::Restart { pod, is_restarted });
    }
}

/// Stops at the first patch that fails.
async fn patch_nodes(patches: &[(Node, ReplacementState)], context: &Context) -> Result<()> {
    let Context { engine, link, .. } = context;

    for (seen, replacement) in patches {
        if !context.is_active() {
            break;
        }

        let patch = |api| Api::set_replacement_state(api, seen, replacement);
        let patched = link.call(Permission::PATCH_NODES, patch).await;
        let stored = patched.map(|node| context.store_patched_node(node));

        if let Err(error) = ignore_if_gone(stored) {
            if !error.is_unreachable() {
                let node = seen.spec.name.clone();
                engine.record(Observation::PatchRefused { node });
            }
            return Err(error);
        }
    }
    Ok(())
}
