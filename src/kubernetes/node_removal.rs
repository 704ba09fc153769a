//! Removes the Nodes of the machines that davit has deleted.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::api::{Api, Result};
use super::job::{Context, Job};
use super::link::ignore_if_gone;
use super::permission::Permission;
use crate::clock::Clock;
use crate::engine::{Engine, Observer};
use crate::fleet::{Event, EventKind, Node};
use crate::model::{CloudName, MachineId, Text};

/// This is twice the size of the largest cluster that Kubernetes supports.
const MAX_WAITING: usize = 10_000;
/// How far the API server's clock may be ahead of davit's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

pub struct NodeRemoval {
    clock: Clock,
    waiting: Mutex<VecDeque<DeletedMachine>>,
}

#[derive(Clone)]
struct DeletedMachine {
    cloud: CloudName,
    id: MachineId,
    node_name: Text,
    deleted_at: Timestamp,
}

impl DeletedMachine {
    /// The name alone is not enough. After a long outage, another machine may have registered
    /// under it.
    fn owned(&self, node: &Node, engine: &Engine) -> bool {
        let predates_delete = node.state.created.duration_since(self.deleted_at) <= CLOCK_SKEW;
        predates_delete
            && engine.inspect(|fleet| fleet.was_on(&node.reference, &self.cloud, &self.id))
    }
}

impl NodeRemoval {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            waiting: Mutex::default(),
        }
    }

    fn next_waiting(&self) -> Option<DeletedMachine> {
        self.waiting.lock().front().cloned()
    }

    async fn remove_node_of(&self, machine: &DeletedMachine, context: &Context) -> Result<()> {
        let Context { engine, link, .. } = context;
        let name = &*machine.node_name;

        let node = link
            .call(Permission::LIST_NODES, |api| api.node(name))
            .await?;
        let Some(node) = node.filter(|node| machine.owned(node, engine)) else {
            return Ok(());
        };

        let delete = |api| Api::delete_node(api, name, &node.uid);
        let removed = link.call(Permission::DELETE_NODES, delete).await;
        if removed.is_ok() {
            tracing::info!("removed Node {name}, whose machine is deleted");
        }

        // A failed Node moves to the back of the queue, so that one that an admission policy
        // protects does not block the others.
        ignore_if_gone(removed).inspect_err(|_| self.waiting.lock().rotate_left(1))
    }
}

impl Observer for NodeRemoval {
    fn observe(&self, Event { subject, kind }: &Event) {
        let EventKind::Deleted { id, node } = kind else {
            return;
        };
        let (Some(cloud), Some(machine)) = (&subject.cloud, &subject.machine) else {
            return;
        };

        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push_back(DeletedMachine {
                cloud: cloud.clone(),
                id: id.clone(),
                // A machine with no known Node may have registered since the autoscaler's last loop.
                node_name: node.clone().unwrap_or_else(|| machine.text()),
                deleted_at: self.clock.now(),
            });
        }
    }
}

#[async_trait]
impl Job for Arc<NodeRemoval> {
    async fn run(&mut self, context: &Context) -> Result<()> {
        if !context.deletes_nodes() {
            self.waiting.lock().clear();
        }

        while context.is_active()
            && let Some(machine) = self.next_waiting()
        {
            self.remove_node_of(&machine, context).await?;
            self.waiting.lock().pop_front();
        }
        Ok(())
    }
}
