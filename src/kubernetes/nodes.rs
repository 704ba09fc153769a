//! Watches the Nodes, learns capacities from them, and keeps their drift labels true.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt};
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::api::{Api, Marks, Node, Result};
use super::link::{Right, unless_gone};
use super::{Context, Job, TURN_EVERY};
use crate::fleet::ObservedCapacity;

/// By name.
pub type Cache = Arc<Mutex<BTreeMap<String, Node>>>;

/// Keeps the cache fresh for as long as a feature needs it.
pub struct Watch(pub Cache);

/// Acts on what is in the cache.
#[derive(Default)]
pub struct Review {
    pub cache: Cache,
    observed: ObservedCapacity,
    /// Patches go on after this Node, so that one that a policy shields holds up no other.
    last_refused: String,
}

fn is_wanted(context: &Context) -> bool {
    let features = context.features();
    (features.learn_capacity || features.label_drift) && context.is_active()
}

#[async_trait]
impl Job for Watch {
    /// Without the right to watch, each turn is a listing that ends in an error.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let link = &context.link;
        let mut events = link.api.watch_nodes().try_flatten_stream();
        let mut right = Right::LIST_NODES;
        while is_wanted(context) {
            let event = match timeout(TURN_EVERY, events.next()).await {
                Ok(Some(event)) => event,
                Ok(None) => break,
                Err(_) => continue,
            };
            if !matches!(event, Ok(Event::Init)) {
                link.note(right, event.as_ref().err());
            }
            let mut nodes = self.0.lock();
            match event? {
                Event::Init => nodes.clear(),
                Event::InitDone => right = Right::WATCH_NODES,
                Event::InitApply(node) | Event::Apply(node) => {
                    nodes.insert(node.reference.name.clone(), node);
                }
                Event::Delete(node) => drop(nodes.remove(&node.reference.name)),
            }
        }
        self.0.lock().clear();
        Ok(())
    }
}

#[async_trait]
impl Job for Review {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let (features, engine) = (context.features(), &context.engine);
        if !features.learn_capacity {
            self.observed = ObservedCapacity::default();
        }
        let mut patches = Vec::new();
        for (name, node) in self.cache.lock().iter() {
            if features.learn_capacity {
                engine.observe_capacity(&node.reference, node.capacity, &mut self.observed);
            }
            if features.label_drift
                && let Some(marks) = engine.standing_of(&node.reference).map(Marks::from)
                && marks != node.marks
            {
                patches.push((name.clone(), node.uid.clone(), marks));
            }
        }
        engine.apply_observed_capacity(&self.observed);

        patches.sort_by_key(|(name, ..)| *name <= self.last_refused);
        for (name, uid, marks) in patches.into_iter().take_while(|_| context.is_active()) {
            let patch = |api| Api::mark_node(api, &name, &uid, &marks);
            let patched = unless_gone(context.link.call(Right::PATCH_NODES, patch).await);
            patched.inspect_err(|_| self.last_refused.clone_from(&name))?;
            if let Some(node) = self.cache.lock().get_mut(&name).filter(|it| it.uid == uid) {
                node.marks = marks;
            }
        }
        Ok(())
    }
}
