//! Removes the Nodes of the machines that davit has deleted.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::api::Result;
use super::link::{Right, unless_gone};
use super::{Context, Job};
use crate::clock::Clock;
use crate::engine::{Engine, Observer};
use crate::fleet::{Event, EventKind, Node};
use crate::model::{CloudName, MachineId, Text};

/// Twice the largest cluster that Kubernetes supports.
const MAX_WAITING: usize = 10_000;
/// How far the API server's clock may be ahead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

pub struct Removals {
    clock: Clock,
    waiting: Mutex<VecDeque<Deleted>>,
}

#[derive(Clone)]
struct Deleted {
    cloud: CloudName,
    id: MachineId,
    node: Text,
    at: Timestamp,
}

impl Deleted {
    /// After a long outage, another machine may have registered under the name.
    fn had(&self, node: &Node, engine: &Engine) -> bool {
        node.state.created.duration_since(self.at) <= CLOCK_SKEW
            && engine.was_on(&node.reference, &self.cloud, &self.id)
    }
}

impl Removals {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            waiting: Mutex::default(),
        }
    }

    fn first(&self) -> Option<Deleted> {
        self.waiting.lock().front().cloned()
    }
}

impl Observer for Removals {
    fn observe(&self, Event { subject, kind }: &Event) {
        let (EventKind::Deleted { id, node }, Some(cloud), Some(machine)) =
            (kind, &subject.cloud, &subject.machine)
        else {
            return;
        };
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push_back(Deleted {
                cloud: cloud.clone(),
                id: id.clone(),
                // It may have registered since the autoscaler's last loop.
                node: node.clone().unwrap_or_else(|| machine.text()),
                at: self.clock.now(),
            });
        }
    }
}

#[async_trait]
impl Job for Arc<Removals> {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        if !context.deletes_nodes() {
            self.waiting.lock().clear();
        }
        let (link, engine) = (&context.link, &context.engine);
        while context.is_active()
            && let Some(deleted) = self.first()
        {
            let name = &*deleted.node;
            let node = link.call(Right::LIST_NODES, |api| api.node(name)).await?;
            let node = node.filter(|node| deleted.had(node, engine));
            if let Some(Node { uid, .. }) = node {
                let removed = link.call(Right::DELETE_NODES, |api| api.delete_node(name, &uid));
                let removed = removed.await;
                if removed.is_ok() {
                    tracing::info!("removed Node {name}, whose machine is deleted");
                }
                // At the back, a Node that a policy shields does not hold up the others.
                unless_gone(removed).inspect_err(|_| self.waiting.lock().rotate_left(1))?;
            }
            self.waiting.lock().pop_front();
        }
        Ok(())
    }
}
