//! A cluster in memory, for tests and the demo.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use ring::hmac;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Controllers;
use super::api::{Api, ApiError, Labels, OnChange, PodEvent, Result, Token};
use crate::engine::Wiring;
use crate::fleet::{Change, DriftMetadata, Kind, Node, Record};
use crate::replace::{NodeState, OUTDATED_TAINT, RETIRING_TAINT, ReplacementState};
use crate::scheduling::{self, DrainRules, ObjectName, Pod};

/// How long a change takes to reach the watches.
const WATCH_LAG: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct FakeCluster {
    world: Mutex<World>,
    /// Wakes the watches whenever someone may have changed the world. A `watch` channel would wake
    /// them in a random order, and a simulated history would then not replay.
    touched: Notify,
}

#[derive(Default)]
pub struct World {
    pub version: String,
    pub cluster_info: Option<String>,
    pub root_ca: Option<String>,
    pub priorities: Option<String>,
    pub autoscaler_status: Option<String>,
    pub nodes: BTreeMap<String, Node>,
    /// All objects but Nodes.
    objects: BTreeMap<Kind, Arc<Records>>,
    /// Every write of a replacement's step, as the value before and the value after.
    pub replacement_states: Vec<[ReplacementState; 2]>,
    /// The bootstrap tokens by id. Nothing removes one that has expired.
    pub tokens: BTreeMap<String, Token>,
    pub events: Vec<PodEvent>,
    /// Each Deployment that has been restarted.
    pub restarted: Vec<ObjectName>,
    /// Whether the API server is unreachable.
    pub down: bool,
    /// The Nodes that an admission policy protects from every change.
    pub shielded: BTreeSet<String>,

    // The next three fields name a call by its method in `Api`, and a watch's listing by its kind.
    /// These calls fail with 403.
    pub forbidden: BTreeSet<&'static str>,
    /// The next such call takes effect, but its reply is lost.
    pub lose_reply: BTreeSet<&'static str>,
    /// Every call so far.
    pub calls: Vec<&'static str>,
}

type Records = BTreeMap<ObjectName, Record>;

impl FakeCluster {
    /// Creates the controllers for this cluster. Their join tokens are derived from the wiring's seed.
    pub fn attach(self: &Arc<Self>, cluster: &str, wiring: &mut Wiring) -> Controllers {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &wiring.seed.to_be_bytes());
        Controllers::attach_to(self.clone(), key, cluster, DrainRules::default(), wiring)
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.touched.notify_waiters();
        self.world.lock()
    }

    /// Unlike [`Self::world`], this wakes no watch.
    pub fn node_states(&self) -> Vec<(String, NodeState)> {
        let world = self.world.lock();
        let nodes = world.nodes.iter();
        nodes
            .map(|(name, node)| (name.clone(), node.state.clone()))
            .collect()
    }

    async fn follow(&self, kind: Kind, on_change: OnChange<'_>) -> Result<Infallible> {
        let mut touched = self.touched.notified();
        let mut known = self.answer(kind.name(), |world| Ok(world.records(kind)))?;
        on_change(Change::ListingBegins);
        report_changes(&Records::new(), &known, on_change);
        on_change(Change::ListingEnds);

        self.answer("watch", |_| Ok(()))?;
        on_change(Change::Following);

        loop {
            touched.await;
            sleep(WATCH_LAG).await;
            touched = self.touched.notified();

            let records = {
                let world = self.world.lock();
                if world.down {
                    return Err(ApiError::Unreachable("connection reset".to_owned()));
                }
                world.records(kind)
            };
            if !Arc::ptr_eq(&known, &records) {
                report_changes(&known, &records, on_change);
                known = records;
            }
        }
    }

    fn answer<T>(
        &self,
        call: &'static str,
        act: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        let mut world = self.world();
        world.calls.push(call);

        if world.down {
            return Err(ApiError::Unreachable("connection refused".to_owned()));
        }
        if world.forbidden.contains(call) {
            return Err(ApiError::Forbidden("403".to_owned()));
        }

        let result = act(&mut world);
        if world.lose_reply.remove(call) {
            return Err(ApiError::Unreachable("connection reset".to_owned()));
        }
        result
    }
}

impl World {
    /// Adds a Node that is Ready, or finds the one with this name.
    pub fn put_node(&mut self, name: &str, provider_id: &str) -> &mut NodeState {
        let node = self.nodes.entry(name.to_owned()).or_default();
        node.reference.name = name.into();
        node.reference.provider_id = provider_id.into();
        Arc::make_mut(&mut node.spec).name = name.into();
        node.version += 1;
        &mut node.state
    }

    /// Changes the labels, taints or size of a Node, if it exists.
    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut scheduling::Node)) {
        if let Some(node) = self.nodes.get_mut(name) {
            edit(Arc::make_mut(&mut node.spec));
            node.version += 1;
        }
    }

    pub fn put_pod(&mut self, pod: Pod) {
        self.put(Kind::Pods, pod.full_name(), Record::Pod(pod));
    }

    pub fn put(&mut self, kind: Kind, name: ObjectName, record: Record) {
        Arc::make_mut(self.objects.entry(kind).or_default()).insert(name, record);
    }

    pub fn remove(&mut self, kind: Kind, name: &ObjectName) {
        Arc::make_mut(self.objects.entry(kind).or_default()).remove(name);
    }

    fn records(&self, kind: Kind) -> Arc<Records> {
        if kind != Kind::Nodes {
            return self.objects.get(&kind).cloned().unwrap_or_default();
        }

        let mut records = Records::new();
        for (name, node) in &self.nodes {
            let record = Record::Node(Box::new(node.clone()));
            records.insert(ObjectName::cluster_wide(name.as_str()), record);
        }
        Arc::new(records)
    }

    fn writable_node(&mut self, name: &str, uid: &str) -> Result<&mut Node> {
        if self.shielded.contains(name) {
            return Err(ApiError::Forbidden("403".to_owned()));
        }

        let node = self.nodes.get_mut(name).ok_or(ApiError::NotFound)?;
        if node.uid != uid {
            return Err(ApiError::Conflict);
        }
        Ok(node)
    }
}

fn report_changes(before: &Records, after: &Records, on_change: OnChange<'_>) {
    for name in before.keys().filter(|name| !after.contains_key(name)) {
        on_change(Change::Removed(name.clone()));
    }
    for (name, record) in after {
        if before.get(name) != Some(record) {
            on_change(Change::Put(name.clone(), record.clone()));
        }
    }
}

#[async_trait]
impl Api for FakeCluster {
    fn is_configured(&self) -> bool {
        true
    }

    async fn version(&self) -> Result<String> {
        self.answer("version", |world| Ok(world.version.clone()))
    }

    async fn watch(&self, kind: Kind, on_change: OnChange<'_>) -> ApiError {
        let Err(error) = self.follow(kind, on_change).await;
        error
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        self.answer("nodes", |world| Ok(world.nodes.values().cloned().collect()))
    }

    async fn node(&self, name: &str) -> Result<Option<Node>> {
        self.answer("node", |world| Ok(world.nodes.get(name).cloned()))
    }

    async fn set_drift_labels(
        &self,
        name: &str,
        uid: &str,
        labels: &DriftMetadata,
    ) -> Result<Node> {
        self.answer("set_drift_labels", |world| {
            let node = world.writable_node(name, uid)?;
            node.drift_metadata = labels.clone();
            node.version += 1;
            Ok(node.clone())
        })
    }

    async fn label_node(&self, name: &str, uid: &str, labels: &Labels) -> Result<Node> {
        self.answer("label_node", |world| {
            let node = world.writable_node(name, uid)?;

            let spec = Arc::make_mut(&mut node.spec);
            let existing = spec.labels.iter();
            let existing = existing.map(|(key, value)| (key.to_string(), value.to_string()));
            spec.labels = existing.chain(labels.clone()).collect();

            node.version += 1;
            Ok(node.clone())
        })
    }

    async fn set_replacement_state(
        &self,
        seen: &Node,
        replacement: &ReplacementState,
    ) -> Result<Node> {
        self.answer("set_replacement_state", |world| {
            let node = world.writable_node(&seen.reference.name, &seen.uid)?;
            if node.state.replacement != seen.state.replacement {
                return Err(ApiError::Conflict);
            }

            node.state.replacement = replacement.clone();
            node.version += 1;
            let taints = &mut Arc::make_mut(&mut node.spec).taints;
            taints.retain(|taint| ![OUTDATED_TAINT, RETIRING_TAINT].contains(&&*taint.key));
            taints.extend(replacement.taints());
            let patched = node.clone();

            let before_and_after = [seen.state.replacement.clone(), replacement.clone()];
            world.replacement_states.push(before_and_after);
            Ok(patched)
        })
    }

    async fn delete_node(&self, name: &str, uid: &str) -> Result<()> {
        self.answer("delete_node", |world| {
            world.writable_node(name, uid)?;
            world.nodes.remove(name);
            Ok(())
        })
    }

    async fn restart_deployment(&self, name: &ObjectName, _: Timestamp) -> Result<bool> {
        self.answer("restart_deployment", |world| {
            world.restarted.push(name.clone());
            Ok(true)
        })
    }

    async fn cluster_info(&self) -> Result<String> {
        self.answer("cluster_info", |world| {
            world.cluster_info.clone().ok_or(ApiError::NotFound)
        })
    }

    async fn root_ca(&self) -> Result<String> {
        self.answer("root_ca", |world| {
            world.root_ca.clone().ok_or(ApiError::NotFound)
        })
    }

    async fn create_token(&self, token: &Token) -> Result<()> {
        self.answer("create_token", |world| {
            if world.tokens.contains_key(&token.id) {
                return Err(ApiError::Conflict);
            }
            world.tokens.insert(token.id.clone(), token.clone());
            Ok(())
        })
    }

    async fn delete_token(&self, id: &str) -> Result<()> {
        self.answer("delete_token", |world| {
            world.tokens.remove(id).map(drop).ok_or(ApiError::NotFound)
        })
    }

    async fn priorities(&self, _: &str) -> Result<Option<String>> {
        self.answer("priorities", |world| Ok(world.priorities.clone()))
    }

    async fn set_priorities(&self, _: &str, text: &str) -> Result<()> {
        self.answer("set_priorities", |world| {
            world.priorities = Some(text.to_owned());
            Ok(())
        })
    }

    async fn autoscaler_status(&self, _: &str, _: &str) -> Result<Option<String>> {
        self.answer("autoscaler_status", |world| {
            Ok(world.autoscaler_status.clone())
        })
    }

    async fn post_event(&self, event: &PodEvent) -> Result<()> {
        self.answer("post_event", |world| {
            world.events.push(event.clone());
            Ok(())
        })
    }
}
