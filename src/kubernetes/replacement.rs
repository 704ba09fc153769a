//! Has replacements planned while the view of the cluster is current, and writes each step to its Node.

use std::time::Duration;

use async_trait::async_trait;
use strum::VariantArray;
use tokio::time::{sleep, timeout};

use super::api::{Failure, Result};
use super::link::{Right, unless_gone};
use super::{Context, Job, TURN_EVERY};
use crate::fleet::{Kind, Node};
use crate::replace::Marking;
use crate::scheduling::DrainRules;

/// Between two plans while a replacement is under way.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Replacement(pub DrainRules);

#[async_trait]
impl Job for Replacement {
    /// It never ends, since with a longer pause after a failure the plan would lapse.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        loop {
            let is_busy = self.review(context).await;
            if is_busy {
                sleep(PAUSE).await;
            } else {
                // A Node has to leave the load balancers before its first pod is evicted.
                let _ = timeout(TURN_EVERY, context.drain_begins.notified()).await;
            }
        }
    }
}

impl Replacement {
    /// Returns whether the next plan is due soon.
    async fn review(&self, context: &Context) -> bool {
        let engine = &context.engine;
        let kinds: &[Kind] = if engine.config().replaces_machines() {
            Kind::VARIANTS
        } else if engine.inspect(|fleet| fleet.cluster.has_markings()) {
            &[Kind::Nodes]
        } else {
            &[]
        };
        if kinds.is_empty() || !context.is_active() {
            engine.end_reviews();
            return false;
        }

        if !engine.inspect(|fleet| fleet.cluster.is_current(kinds)) {
            let problem = engine.inspect(|fleet| fleet.cluster.problem(kinds).map(str::to_owned));
            engine.note_review_problem(problem);
            return false;
        }

        let review = engine.review_nodes(self.0);
        let failure = patch_all(&review.patches, context).await.err();
        let problem = failure
            .as_ref()
            .map(|failure| Right::PATCH_NODES.explain(failure).message);
        engine.note_review_problem(problem);
        failure.is_none() && (review.is_under_way || !review.patches.is_empty())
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
