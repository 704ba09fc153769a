//! Shows the fleet the Nodes and their pods, and writes each replacement's step to its Node.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::api::{Failure, Result};
use super::link::{Right, unless_gone};
use super::workload::DrainRules;
use super::{Context, Job};
use crate::fleet::{Kind, Marking, Review};

/// Between two reviews while a replacement is under way.
const PAUSE: Duration = Duration::from_secs(1);
/// The most Nodes that are marked, and whose pods are read, after one review.
const BATCH: usize = 5;

pub struct Replacement {
    rules: DrainRules,
    /// Patches go on after this Node, so that one that a policy shields holds up no other.
    last_refused: String,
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
    pub fn new(rules: DrainRules) -> Self {
        let last_refused = String::new();
        Self {
            rules,
            last_refused,
        }
    }

    fn review(&self, context: &Context) -> Option<Review> {
        let engine = &context.engine;
        let has_markings = || engine.inspect(|fleet| fleet.cluster.has_markings());
        if !context.is_active() || !(engine.config().replaces_machines() || has_markings()) {
            engine.end_reviews();
            return None;
        }

        let mut kinds = vec![Kind::Nodes];
        if engine.config().replaces_machines() && engine.config().protects_local_volumes() {
            kinds.extend(Kind::FOR_LOCAL_VOLUMES);
        }
        if !engine.inspect(|fleet| fleet.cluster.is_current(&kinds)) {
            let problem = engine.inspect(|fleet| fleet.cluster.problem(&kinds).map(str::to_owned));
            engine.note_review_problem(problem);
            return None;
        }
        Some(engine.review_nodes())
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
        let node = |name: &str| {
            context
                .engine
                .inspect(|fleet| fleet.cluster.node(name).cloned())
        };
        let is_step = |name: &String, marking: &Marking| {
            node(name).is_some_and(|node| node.state.marking.progress != marking.progress)
        };
        markings.sort_by_cached_key(|(name, it)| (*name <= self.last_refused, !is_step(name, it)));
        // What the review has decided holds only for the Nodes as it saw them.
        let seen = |(name, marking): (String, _)| Some((node(&name)?, marking));
        let markings = Vec::from_iter(markings.into_iter().take(BATCH).filter_map(seen));
        let link = &context.link;
        for (seen, marking) in markings.iter().take_while(|_| context.is_active()) {
            let patched = link.call(Right::PATCH_NODES, |api| api.set_marking(seen, marking));
            let patched = patched.await.map(|node| context.note_node(node));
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
