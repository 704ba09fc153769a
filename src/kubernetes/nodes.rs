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
use crate::fleet::{Marking, ObservedCapacity};

pub type Cache = Arc<Mutex<Nodes>>;

#[derive(Default)]
pub struct Nodes {
    /// By name.
    pub nodes: BTreeMap<String, Node>,
    /// They are all of the cluster's, and are being watched.
    pub is_whole: bool,
    /// Why they are not.
    pub problem: Option<String>,
    /// Before the listing that is under way, a Node had a marking.
    had_markings: bool,
}

impl Nodes {
    /// The reply to a patch can overtake the watch, and the newer word stands.
    pub fn update(&mut self, node: Node) {
        if let Some(known) = self.nodes.get_mut(&node.reference.name)
            && known.uid == node.uid
            && known.version <= node.version
        {
            *known = node;
        }
    }

    pub fn has_markings(&self) -> bool {
        let is_marked = |node: &Node| node.state.marking != Marking::default();
        self.had_markings || self.nodes.values().any(is_marked)
    }

    fn insert(&mut self, node: Node) {
        match self.nodes.get(&node.reference.name) {
            Some(known) if known.uid == node.uid => self.update(node),
            _ => drop(self.nodes.insert(node.reference.name.clone(), node)),
        }
    }
}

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

impl Watch {
    /// When replacement is switched off, the watch lasts until its taints are gone.
    fn is_wanted(&self, context: &Context) -> bool {
        let (features, config) = (context.features(), context.engine.config());
        let has_use = features.learn_capacity || features.label_drift || config.replaces_machines();
        (has_use || self.0.lock().has_markings()) && context.is_active()
    }
}

#[async_trait]
impl Job for Watch {
    /// Without the right to watch, each turn is a listing that ends in an error.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let link = &context.link;
        let mut events = link.api.watch_nodes().try_flatten_stream();
        let mut right = Right::LIST_NODES;
        while self.is_wanted(context) {
            let event = match timeout(TURN_EVERY, events.next()).await {
                Ok(Some(event)) => event,
                Ok(None) => break,
                Err(_) => continue,
            };
            if !matches!(event, Ok(Event::Init)) {
                link.note(right, event.as_ref().err());
            }
            let mut cache = self.0.lock();
            if let Err(failure) = &event {
                (cache.is_whole, cache.problem) = (false, Some(right.explain(failure).message));
            }
            match event? {
                Event::Init => {
                    (cache.had_markings, cache.is_whole) = (cache.has_markings(), false);
                    cache.nodes.clear();
                }
                Event::InitDone => {
                    (cache.had_markings, cache.is_whole, cache.problem) = (false, true, None);
                    right = Right::WATCH_NODES;
                }
                Event::InitApply(node) | Event::Apply(node) => cache.insert(node),
                Event::Delete(node) => drop(cache.nodes.remove(&node.reference.name)),
            }
        }
        *self.0.lock() = Nodes::default();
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
        for (name, node) in &self.cache.lock().nodes {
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
            if let Some(node) = self
                .cache
                .lock()
                .nodes
                .get_mut(&name)
                .filter(|it| it.uid == uid)
            {
                node.marks = marks;
            }
        }
        Ok(())
    }
}
