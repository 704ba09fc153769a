//! Removes the Nodes of machines that went without this process deleting them: before a restart,
//! or by hand. It takes two witnesses, a Node that is not Ready and the cloud's own word.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::Result;
use super::link::{Right, unless_gone};
use super::{Context, Job};
use crate::engine::Observer;
use crate::fleet::{Event, EventKind, Freshness, Kind, Node, NodeRef, View};
use crate::model::MachineName;

const LOOK_EVERY: Duration = Duration::from_secs(30);
/// Kubernetes needs under a minute to notice that a kubelet is gone.
const MOST_LOOKS: u32 = 20;
const MOST_REMEMBERED: usize = 1000;

#[derive(Default)]
pub struct Vacancies {
    /// No machine has vanished since the Nodes were listed, and davit has been active throughout.
    is_listed: AtomicBool,
    /// By the Node's name: when to look at it next, and how often that has been done.
    suspects: Mutex<BTreeMap<String, (Instant, u32)>>,
    /// The names of the last machines that this process has seen vanish.
    vanished: Mutex<VecDeque<MachineName>>,
}

impl Observer for Vacancies {
    fn observe(&self, event: &Event) {
        if matches!(event.kind, EventKind::Vanished) {
            self.is_listed.store(false, Ordering::Relaxed);

            let mut vanished = self.vanished.lock();
            if let Some(name) = &event.subject.machine {
                vanished.push_front(name.clone());
            }
            vanished.truncate(MOST_REMEMBERED);
        }
    }
}

impl Vacancies {
    /// A cloud that began with no machine may be another project, which has none for any Node.
    fn is_project_in_doubt(&self, fleet: View, node: &str) -> bool {
        let group = fleet.groups.named_in(node);
        let cloud = group.and_then(|group| fleet.clouds.get(&group.spec.cloud));
        let host = node.split('.').next().unwrap_or(node);
        let has_vanished = self.vanished.lock().iter().any(|name| **name == *host);
        cloud.is_some_and(|cloud| cloud.view.began_empty) && !has_vanished
    }

    async fn find_suspects(&self, context: &Context) -> Result<()> {
        let Context { link, engine, .. } = context;
        let freshness = engine.inspect(|fleet| fleet.cluster.freshness(Kind::Nodes).clone());
        if freshness == Freshness::Awaited || self.is_listed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }

        let suspects = if freshness == Freshness::Current {
            engine.inspect(|fleet| vacant(fleet, fleet.cluster.nodes()))
        } else {
            let nodes = link.call(Right::LIST_NODES, |api| api.nodes()).await;
            let nodes = nodes.inspect_err(|_| self.is_listed.store(false, Ordering::Relaxed))?;
            engine.inspect(|fleet| vacant(fleet, nodes.iter()))
        };

        let now = Instant::now();
        *self.suspects.lock() = suspects.into_iter().map(|name| (name, (now, 0))).collect();
        Ok(())
    }

    fn take_due(&self) -> Option<String> {
        let (mut suspects, now) = (self.suspects.lock(), Instant::now());
        let (name, (due, _)) = suspects.iter_mut().find(|(_, (due, _))| *due <= now)?;
        *due = now + LOOK_EVERY;
        Some(name.clone())
    }
}

fn vacant<'a>(fleet: View, nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
    let is_vacant = |node: &&NodeRef| fleet.vacancy_of(node).is_some();
    let references = nodes.map(|node| &node.reference).filter(is_vacant);
    references.map(|node| node.name.clone()).collect()
}

/// Returns whether the Node needs another look.
async fn look_at(name: &str, context: &Context) -> Result<bool> {
    let Context { link, engine, .. } = context;
    let node = link.call(Right::LIST_NODES, |api| api.node(name)).await?;
    let vacancy = (node.as_ref()).and_then(|it| engine.vacancy_of(&it.reference));
    let Some((node, vacancy)) = node.zip(vacancy) else {
        return Ok(false);
    };
    if node.state.is_ready() {
        return Ok(true);
    }
    match engine.confirm_vacancy(&vacancy).await {
        Ok(true) if context.is_active() => {
            let removed = link.call(Right::DELETE_NODES, |api| api.delete_node(name, &node.uid));
            unless_gone(removed.await)?;
            tracing::info!("removed Node {name}, whose machine is gone");
            Ok(false)
        }
        confirmed => Ok(confirmed.is_err()),
    }
}

#[async_trait]
impl Job for Arc<Vacancies> {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        let is_in_step = context
            .engine
            .inspect(|fleet| (fleet.clouds.iter()).all(|(name, _)| fleet.clouds.is_in_step(name)));
        if !(context.deletes_nodes() && context.is_active() && is_in_step) {
            self.is_listed.store(false, Ordering::Relaxed);
            return Ok(());
        }
        self.find_suspects(context).await?;
        while let Some(name) = self.take_due() {
            if context
                .engine
                .inspect(|fleet| self.is_project_in_doubt(fleet, &name))
            {
                continue;
            }

            let is_open = look_at(&name, context).await?;
            let mut suspects = self.suspects.lock();
            match suspects.get_mut(&name) {
                Some((_, looks)) if is_open && *looks < MOST_LOOKS => *looks += 1,
                _ => drop(suspects.remove(&name)),
            }
        }
        Ok(())
    }
}
