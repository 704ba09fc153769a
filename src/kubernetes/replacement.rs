//! Shows the fleet the Nodes and their pods, and writes each replacement's step to its Node.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::api::{Failure, Result};
use super::link::{Right, unless_gone};
use super::nodes::Cache;
use super::workload::DrainRules;
use super::{Context, Job};
use crate::fleet::{Marking, Review};

/// Between two reviews while a replacement is under way.
const PAUSE: Duration = Duration::from_secs(1);
/// The most Nodes that are marked, and whose pods are read, after one review.
const BATCH: usize = 5;

pub struct Replacement {
    pub cache: Cache,
    pub rules: DrainRules,
    /// Patches go on after this Node, so that one that a policy shields holds up no other.
    pub last_refused: String,
}

#[async_trait]
impl Job for Replacement {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let engine = &context.engine;
        loop {
            let Some(review) = self.review(context) else {
                return Ok(());
            };
            let is_busy =
                review.is_under_way || !review.markings.is_empty() || !review.unread.is_empty();
            let result = self.carry_out(review, context).await;
            let problem = result
                .as_ref()
                .err()
                .map(|(right, failure)| right.explain(failure).message);
            engine.note_review_problem(problem);
            // With a longer pause after a failure, the replacements under way would lapse.
            if !is_busy || result.is_err() {
                return Ok(());
            }
            sleep(PAUSE).await;
        }
    }
}

impl Replacement {
    fn review(&self, context: &Context) -> Option<Review> {
        let (engine, cache) = (&context.engine, self.cache.lock());
        if !context.is_active() || !(engine.config().replaces_machines() || cache.has_markings()) {
            engine.end_reviews();
            return None;
        }
        if !cache.is_whole {
            engine.note_review_problem(cache.problem.clone());
            return None;
        }
        let nodes = cache.nodes.values().map(|it| (&it.reference, &it.state));
        Some(engine.review_nodes(&Vec::from_iter(nodes)))
    }

    async fn carry_out(
        &mut self,
        review: Review,
        context: &Context,
    ) -> Result<(), (Right, Failure)> {
        let marked = self.mark(review.markings, context).await;
        // A refusal may concern one Node alone, and no other can begin without a look at its pods.
        let read = match marked {
            Err(Failure::Unreachable(_)) => Ok(()),
            _ => self.read_pods(review.unread, context).await,
        };
        marked.map_err(|failure| (Right::PATCH_NODES, failure))?;
        read.map_err(|failure| (Right::LIST_PODS, failure))
    }

    async fn mark(
        &mut self,
        mut markings: Vec<(String, Marking)>,
        context: &Context,
    ) -> Result<()> {
        // A step is urgent, and a soft taint is not.
        let is_step = |name: &String, marking: &Marking| {
            let nodes = &self.cache.lock().nodes;
            nodes
                .get(name)
                .is_some_and(|it| it.state.marking.progress != marking.progress)
        };
        markings.sort_by_cached_key(|(name, it)| (*name <= self.last_refused, !is_step(name, it)));
        // What the review has decided holds only for the Nodes as it saw them.
        let seen = |(name, marking)| Some((self.cache.lock().nodes.get(&name)?.clone(), marking));
        let markings = Vec::from_iter(markings.into_iter().take(BATCH).filter_map(seen));
        let link = &context.link;
        for (seen, marking) in markings.iter().take_while(|_| context.is_active()) {
            let patched = link.call(Right::PATCH_NODES, |api| api.set_marking(seen, marking));
            let patched = patched.await.map(|node| self.cache.lock().update(node));
            if let Err(failure) = unless_gone(patched) {
                self.last_refused.clone_from(&seen.reference.name);
                if !matches!(failure, Failure::Unreachable(_)) {
                    context.engine.note_refused_patch(self.last_refused.clone());
                }
                return Err(failure);
            }
        }
        self.last_refused.clear();
        Ok(())
    }

    async fn read_pods(&self, nodes: Vec<String>, context: &Context) -> Result<()> {
        for name in nodes.into_iter().take(BATCH) {
            let (rules, now) = (self.rules, context.engine.calendar());
            let read = (context.link)
                .call(Right::LIST_PODS, |api| api.workload(&name, rules, now))
                .await;
            let noted = read.map(|it| context.engine.note_workload(name, it));
            unless_gone(noted)?;
        }
        Ok(())
    }
}
