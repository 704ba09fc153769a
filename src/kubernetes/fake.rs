//! A cluster in memory, for tests on a paused clock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use ring::hmac;

use super::Steward;
use super::api::{Api, Failure, Marks, Node, Note, Page, Result, Token};
use crate::engine::Wiring;

const NODES_PER_PAGE: usize = 100;

#[derive(Default)]
pub struct FakeCluster(Mutex<World>);

#[derive(Default)]
pub struct World {
    pub version: String,
    pub cluster_info: Option<String>,
    pub nodes: BTreeMap<String, Node>,
    /// By id. Nothing removes one that has expired.
    pub tokens: BTreeMap<String, Token>,
    pub events: Vec<Note>,
    pub down: bool,
    /// Nodes that an admission policy lets nobody change.
    pub shielded: BTreeSet<String>,
    /// Names of [`Api`]'s methods, like the two fields below.
    pub forbidden: BTreeSet<&'static str>,
    /// The next such call takes effect, and fails.
    pub lose_reply: BTreeSet<&'static str>,
    pub calls: Vec<&'static str>,
}

impl FakeCluster {
    /// A steward for this cluster, whose tokens follow from the wiring's seed.
    pub fn attach(self: &Arc<Self>, cluster: &str, wiring: &mut Wiring) -> Steward {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &wiring.seed.to_be_bytes());
        Steward::attach_to(self.clone(), key, cluster, wiring)
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    fn answer<T>(
        &self,
        call: &'static str,
        act: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        let mut world = self.world();
        world.calls.push(call);
        if world.down {
            return Err(Failure::Unreachable("connection refused".to_owned()));
        }
        if world.forbidden.contains(call) {
            return Err(Failure::Forbidden("403".to_owned()));
        }
        let result = act(&mut world);
        match world.lose_reply.remove(call) {
            true => Err(Failure::Unreachable("connection reset".to_owned())),
            false => result,
        }
    }
}

impl World {
    /// Adds or replaces a Node, which may have had the autoscaler's deletion taint since `tainted`.
    pub fn put_node(&mut self, name: &str, provider_id: &str, tainted: Option<jiff::Timestamp>) {
        let mut node = Node {
            tainted_for_deletion: tainted,
            ..Node::default()
        };
        (node.reference.name, node.reference.provider_id) = (name.into(), provider_id.into());
        self.nodes.insert(name.to_owned(), node);
    }

    fn node_with(&mut self, name: &str, uid: &str) -> Result<&mut Node> {
        if self.shielded.contains(name) {
            return Err(Failure::Forbidden("403".to_owned()));
        }
        let node = self.nodes.get_mut(name).ok_or(Failure::Missing)?;
        (node.uid == uid).then_some(node).ok_or(Failure::Conflict)
    }
}

#[async_trait]
impl Api for FakeCluster {
    async fn version(&self) -> Result<String> {
        self.answer("version", |world| Ok(world.version.clone()))
    }

    async fn nodes(&self, after: Option<&str>) -> Result<Page> {
        self.answer("nodes", |world| {
            let start = after.map_or(Bound::Unbounded, Bound::Excluded);
            let mut rest = world.nodes.range::<str, _>((start, Bound::Unbounded));
            let page = rest.by_ref().take(NODES_PER_PAGE);
            let nodes: Vec<Node> = page.map(|(_, node)| node.clone()).collect();
            let last = rest.next().and(nodes.last());
            let next = last.map(|node| node.reference.name.clone());
            Ok(Page { nodes, next })
        })
    }

    async fn node(&self, name: &str) -> Result<Option<Node>> {
        self.answer("node", |world| Ok(world.nodes.get(name).cloned()))
    }

    async fn mark_node(&self, name: &str, uid: &str, marks: &Marks) -> Result<()> {
        self.answer("mark_node", |world| {
            world.node_with(name, uid)?.marks = marks.clone();
            Ok(())
        })
    }

    async fn delete_node(&self, name: &str, uid: &str) -> Result<()> {
        self.answer("delete_node", |world| {
            world.node_with(name, uid)?;
            world.nodes.remove(name);
            Ok(())
        })
    }

    async fn cluster_info(&self) -> Result<String> {
        self.answer("cluster_info", |world| {
            world.cluster_info.clone().ok_or(Failure::Missing)
        })
    }

    async fn create_token(&self, token: &Token) -> Result<()> {
        self.answer("create_token", |world| {
            if world.tokens.contains_key(&token.id) {
                return Err(Failure::Conflict);
            }
            world.tokens.insert(token.id.clone(), token.clone());
            Ok(())
        })
    }

    async fn delete_token(&self, id: &str) -> Result<()> {
        self.answer("delete_token", |world| {
            world.tokens.remove(id).map(drop).ok_or(Failure::Missing)
        })
    }

    async fn post_event(&self, note: &Note) -> Result<()> {
        self.answer("post_event", |world| {
            world.events.push(note.clone());
            Ok(())
        })
    }
}
