//! Removes the Nodes whose machines are gone although this process did not delete them, such as
//! machines that were deleted by hand or before a restart.
//!
//! A Node is removed only if it is not Ready and the cloud confirms that its machine does not exist.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{Api, Result};
use super::job::{Context, Job};
use super::link::ignore_if_gone;
use super::permission::Permission;
use crate::engine::Observer;
use crate::fleet::{Event, EventKind, Freshness, Kind, Node, View};
use crate::model::MachineName;

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// This is ample, since Kubernetes needs less than a minute to notice that a kubelet is gone.
const MAX_RECHECKS: u32 = 20;
const MAX_VANISHED: usize = 1000;

#[derive(Default)]
pub struct OrphanedNodes {
    /// Whether `suspects` is complete. It is as long as no machine has vanished since the Nodes were
    /// listed, and davit has been active throughout.
    are_suspects_current: AtomicBool,
    /// The Nodes whose machines the fleet does not have, by name.
    suspects: Mutex<BTreeMap<String, Suspect>>,
    /// The machines that this process has seen vanish, newest first.
    vanished: Mutex<VecDeque<MachineName>>,
}

struct Suspect {
    next_check: Instant,
    rechecks: u32,
}

/// The result of checking one suspect.
#[derive(PartialEq)]
enum Check {
    Settled,
    TryAgain,
}

impl Observer for OrphanedNodes {
    fn observe(&self, event: &Event) {
        if !matches!(event.kind, EventKind::Vanished) {
            return;
        }
        self.invalidate_suspects();

        let mut vanished = self.vanished.lock();
        if let Some(name) = &event.subject.machine {
            vanished.push_front(name.clone());
        }
        vanished.truncate(MAX_VANISHED);
    }
}

#[async_trait]
impl Job for Arc<OrphanedNodes> {
    async fn run(&mut self, context: &Context) -> Result<()> {
        let engine = &context.engine;

        let are_clouds_listed = engine.inspect(are_all_clouds_listed);
        let may_remove_nodes = context.deletes_nodes() && context.is_active() && are_clouds_listed;
        if !may_remove_nodes {
            self.invalidate_suspects();
            return Ok(());
        }

        self.find_suspects(context).await?;

        while let Some(name) = self.next_to_check() {
            if engine.inspect(|fleet| self.may_be_in_another_project(fleet, &name)) {
                continue;
            }

            let check = remove_if_orphaned(&name, context).await?;
            self.record_check(&name, check);
        }
        Ok(())
    }
}

impl OrphanedNodes {
    fn invalidate_suspects(&self) {
        self.are_suspects_current.store(false, Ordering::Relaxed);
    }

    async fn find_suspects(&self, context: &Context) -> Result<()> {
        let Context { link, engine, .. } = context;

        let freshness = engine.inspect(|fleet| fleet.cluster.freshness(Kind::Nodes).clone());
        if freshness == Freshness::Awaited {
            return Ok(());
        }

        // The flag is set before the listing, so that a machine that vanishes meanwhile clears it.
        let were_current = self.are_suspects_current.swap(true, Ordering::Relaxed);
        if were_current {
            return Ok(());
        }

        let names = if freshness == Freshness::Current {
            engine.inspect(|fleet| without_machine(fleet, fleet.cluster.nodes()))
        } else {
            let nodes = link.call(Permission::LIST_NODES, |api| api.nodes()).await;
            let nodes = nodes.inspect_err(|_| self.invalidate_suspects())?;
            engine.inspect(|fleet| without_machine(fleet, nodes.iter()))
        };

        let now = Instant::now();
        let suspect = || Suspect {
            next_check: now,
            rechecks: 0,
        };
        *self.suspects.lock() = names.into_iter().map(|name| (name, suspect())).collect();
        Ok(())
    }

    /// Returns a suspect whose time has come, and schedules its next check.
    fn next_to_check(&self) -> Option<String> {
        let mut suspects = self.suspects.lock();
        let now = Instant::now();

        for (name, suspect) in suspects.iter_mut() {
            if suspect.next_check <= now {
                suspect.next_check = now + CHECK_INTERVAL;
                return Some(name.clone());
            }
        }
        None
    }

    fn record_check(&self, name: &str, check: Check) {
        let mut suspects = self.suspects.lock();

        if check == Check::TryAgain
            && let Some(suspect) = suspects.get_mut(name)
            && suspect.rechecks < MAX_RECHECKS
        {
            suspect.rechecks += 1;
        } else {
            suspects.remove(name);
        }
    }

    /// If a cloud's first listing was empty, its credentials may be for the wrong project, where
    /// every Node's machine seems to be gone. davit then trusts it only about the machines that
    /// it has seen vanish there.
    fn may_be_in_another_project(&self, fleet: View, node_name: &str) -> bool {
        let group = fleet.groups.named_in(node_name);
        let cloud = group.and_then(|group| fleet.clouds.get(&group.spec.cloud));
        let began_empty = cloud.is_some_and(|cloud| cloud.view.began_empty);

        let host = node_name.split('.').next().unwrap_or(node_name);
        let has_vanished = self.vanished.lock().iter().any(|name| **name == *host);

        began_empty && !has_vanished
    }
}

fn are_all_clouds_listed(fleet: View) -> bool {
    let mut clouds = fleet.clouds.iter();
    clouds.all(|(name, _)| fleet.clouds.is_synced(name))
}

/// The names of those Nodes that should be on one of davit's machines, but match none.
fn without_machine<'a>(fleet: View, nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
    nodes
        .filter(|node| fleet.missing_machine_of(&node.reference).is_some())
        .map(|node| node.reference.name.clone())
        .collect()
}

async fn remove_if_orphaned(name: &str, context: &Context) -> Result<Check> {
    let Context { link, engine, .. } = context;

    let node = link
        .call(Permission::LIST_NODES, |api| api.node(name))
        .await?;
    let Some(node) = node else {
        return Ok(Check::Settled);
    };
    let Some(vacancy) = engine.inspect(|fleet| fleet.missing_machine_of(&node.reference)) else {
        return Ok(Check::Settled);
    };
    if node.state.is_ready() {
        return Ok(Check::TryAgain);
    }

    let Ok(is_machine_gone) = engine.confirm_vacancy(&vacancy).await else {
        return Ok(Check::TryAgain);
    };
    if is_machine_gone && context.is_active() {
        let delete = |api| Api::delete_node(api, name, &node.uid);
        ignore_if_gone(link.call(Permission::DELETE_NODES, delete).await)?;
        tracing::info!("removed Node {name}, whose machine is gone");
    }
    Ok(Check::Settled)
}
