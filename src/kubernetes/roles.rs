//! Gives each Node its group's `node-role.kubernetes.io/` labels, which a kubelet may not set.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{sleep, timeout};

use super::api::{Api, Labels, Result};
use super::link::{Right, unless_gone};
use super::{Context, Job, TURN_EVERY};
use crate::fleet::View;

/// Between two looks at all Nodes.
const PAUSE: Duration = Duration::from_millis(500);

pub struct Roles;

struct Patch {
    name: String,
    uid: String,
    labels: Labels,
}

#[async_trait]
impl Job for Roles {
    /// A Node that is Ready before it has its labels could make the autoscaler order another, so
    /// this follows the watch.
    async fn turn(&mut self, context: &Context) -> Result<()> {
        while context.engine.config().has_role_labels() && context.is_active() {
            label_nodes(context).await?;

            sleep(PAUSE).await;
            let _ = timeout(TURN_EVERY, context.node_changed.notified()).await;
        }
        Ok(())
    }
}

/// A Node that a policy shields holds up no other.
async fn label_nodes(context: &Context) -> Result<()> {
    let mut outcome = Ok(());
    for Patch { name, uid, labels } in context.engine.inspect(missing_labels) {
        let patch = |api| Api::label_node(api, &name, &uid, &labels);
        let patched = context.link.call(Right::PATCH_NODES, patch).await;
        let noted = patched.map(|node| context.note_node(node));
        outcome = outcome.and(unless_gone(noted));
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
            if node.spec.labels.get(key).is_none_or(|own| **own != **value) {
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
