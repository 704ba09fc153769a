//! Gives each Node its group's `node-role.kubernetes.io/` labels, which a kubelet may not set.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{sleep, timeout};

use super::api::{Api, Labels, Result};
use super::job::{Context, JOB_INTERVAL, Job};
use super::link::ignore_if_gone;
use super::permission::Permission;
use crate::fleet::View;

/// The least time between two passes over all Nodes.
const MIN_INTERVAL: Duration = Duration::from_millis(500);

pub struct Roles;

struct Patch {
    name: String,
    uid: String,
    labels: Labels,
}

#[async_trait]
impl Job for Roles {
    /// This reacts to the watch, because a Node that is Ready before it has its labels could make
    /// the autoscaler order another machine.
    async fn run(&mut self, context: &Context) -> Result<()> {
        while context.engine.config().has_role_labels() && context.is_active() {
            label_nodes(context).await?;

            sleep(MIN_INTERVAL).await;
            let _ = timeout(JOB_INTERVAL, context.node_changed.notified()).await;
        }
        Ok(())
    }
}

/// Tries every Node and then returns the first error, so that a Node that an admission policy
/// protects does not block the others.
async fn label_nodes(context: &Context) -> Result<()> {
    let mut outcome = Ok(());
    for Patch { name, uid, labels } in context.engine.inspect(missing_labels) {
        let patch = |api| Api::label_node(api, &name, &uid, &labels);
        let patched = context.link.call(Permission::PATCH_NODES, patch).await;

        let stored = patched.map(|node| context.store_patched_node(node));
        outcome = outcome.and(ignore_if_gone(stored));
    }
    outcome
}

fn missing_labels(fleet: View) -> Vec<Patch> {
    let mut patches = Vec::new();
    for node in fleet.cluster.nodes() {
        let Some(group) = fleet.group_of(&node.reference) else {
            continue;
        };

        let mut labels = Labels::new();
        for (key, value) in group.node.role_labels() {
            let current = node.spec.labels.get(key);
            if current.is_none_or(|current| **current != **value) {
                labels.insert(key.clone(), value.clone());
            }
        }

        if !labels.is_empty() {
            patches.push(Patch {
                name: node.reference.name.clone(),
                uid: node.uid.clone(),
                labels,
            });
        }
    }
    patches
}
