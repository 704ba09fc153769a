//! Has replacements planned while the view of the cluster is current, and writes each step to its Node.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::api::{Api, Failure, Result};
use super::link::{Right, unless_gone};
use super::{Context, Job, TURN_EVERY};
use crate::fleet::{Kind, Node, View};
use crate::replace::{Marking, Restart};

/// Between two plans while things are moving.
const PAUSE: Duration = Duration::from_secs(1);
/// Things count as moving for this long after a change, in which the cloud catches up with it.
const AFTER_A_CHANGE: Duration = Duration::from_secs(10);

/// How much is going on after a plan.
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
    /// It never ends, since with a longer pause after a failure the plan would lapse.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let mut last_change = None;
        loop {
            let activity = self.review(context).await;
            if activity == Activity::Patching {
                last_change = Some(Instant::now());
            }

            let is_moving = last_change.is_some_and(|at| at.elapsed() < AFTER_A_CHANGE);
            if is_moving && activity != Activity::Idle {
                sleep(PAUSE).await;
                continue;
            }
            tokio::select! {
                biased;
                // A Node has to leave the load balancers before its first pod is evicted.
                () = context.drain_begins.notified() => {}
                () = context.changed.notified(), if activity == Activity::Waiting => {
                    last_change = Some(Instant::now());
                }
                () = sleep(TURN_EVERY) => {}
            }
        }
    }
}

impl Replacement {
    async fn review(&self, context: &Context) -> Activity {
        let engine = &context.engine;
        let kinds: &[Kind] = if context.replaces_machines() {
            &Kind::FOR_REPLACEMENT
        } else if engine.inspect(has_something_to_finish) {
            &[Kind::Nodes]
        } else {
            &[]
        };
        if kinds.is_empty() || !context.is_active() {
            engine.end_reviews();
            return Activity::Idle;
        }

        if !engine.inspect(|fleet| fleet.cluster.is_current(kinds)) {
            let problem = engine.inspect(|fleet| fleet.cluster.problem(kinds).map(str::to_owned));
            engine.note_review_problem(problem);
            return Activity::Idle;
        }

        let review = engine.review_nodes();
        let failure = patch_all(&review.patches, context).await.err();
        let problem = failure
            .as_ref()
            .map(|failure| Right::PATCH_NODES.explain(failure).message);
        engine.note_review_problem(problem);
        restart_all(&review.restarts, context).await;

        if failure.is_some() {
            Activity::Idle
        } else if !review.patches.is_empty() {
            Activity::Patching
        } else if review.is_under_way {
            Activity::Waiting
        } else {
            Activity::Idle
        }
    }
}

fn has_something_to_finish(fleet: View) -> bool {
    fleet.cluster.has_markings() || fleet.replacements.iter().next().is_some()
}

/// Where davit may not restart a Deployment, the drain goes on as usual.
async fn restart_all(restarts: &[Restart], context: &Context) {
    for restart in restarts.iter().take_while(|_| context.is_active()) {
        let Restart { deployment, at, .. } = restart;
        let call = |api| Api::restart_deployment(api, deployment, *at);
        let outcome = context.link.call(Right::RESTART_DEPLOYMENTS, call).await;
        if matches!(outcome, Err(Failure::Unreachable(_))) {
            return;
        }

        let is_restarted = outcome == Ok(true);
        if is_restarted {
            tracing::info!("restarted Deployment {deployment} to move it off a retiring Node");
        }
        context
            .engine
            .note_restart(restart.pod.clone(), is_restarted);
    }
}

async fn patch_all(patches: &[(Node, Marking)], context: &Context) -> Result<()> {
    for (seen, marking) in patches.iter().take_while(|_| context.is_active()) {
        let patched = context
            .link
            .call(Right::PATCH_NODES, |api| api.set_marking(seen, marking));
        let noted = patched.await.map(|node| context.note_node(node));

        if let Err(failure) = unless_gone(noted) {
            if !matches!(failure, Failure::Unreachable(_)) {
                context.engine.note_refused_patch(seen.spec.name.clone());
            }
            return Err(failure);
        }
    }
    Ok(())
}
