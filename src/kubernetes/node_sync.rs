//! Learns real capacities from the Nodes, and keeps their drift labels up to date.

use async_trait::async_trait;

use super::api::{Api, Result};
use super::job::{Context, Job};
use super::link::ignore_if_gone;
use super::permission::Permission;
use crate::engine::Observation;
use crate::fleet::{DriftMetadata, ObservedCapacity, View};

#[derive(Default)]
pub struct NodeSync {
    observed: ObservedCapacity,
    /// The Node whose patch failed last. The next run starts after it, so that a Node that an
    /// admission policy protects does not block the others.
    last_failed: String,
}

struct Patch {
    name: String,
    uid: String,
    labels: DriftMetadata,
}

#[async_trait]
impl Job for NodeSync {
    async fn run(&mut self, context: &Context) -> Result<()> {
        self.learn_capacity(context);

        if context.features().label_drift {
            self.update_drift_labels(context).await?;
        }
        Ok(())
    }
}

impl NodeSync {
    fn learn_capacity(&mut self, context: &Context) {
        if context.features().learn_capacity {
            context.engine.inspect(|fleet| {
                for node in fleet.cluster.nodes() {
                    fleet.observe_capacity(node, &mut self.observed);
                }
            });
        } else {
            self.observed = ObservedCapacity::default();
        }

        context.engine.record(Observation::Capacity(&self.observed));
    }

    async fn update_drift_labels(&mut self, context: &Context) -> Result<()> {
        let mut patches = context.engine.inspect(outdated_labels);
        patches.sort_by_key(|patch| patch.name <= self.last_failed);

        for Patch { name, uid, labels } in patches {
            if !context.is_active() {
                break;
            }

            let patch = |api| Api::set_drift_labels(api, &name, &uid, &labels);
            let patched = context.link.call(Permission::PATCH_NODES, patch).await;
            let stored = patched.map(|node| context.store_patched_node(node));

            if let Err(error) = ignore_if_gone(stored) {
                self.last_failed = name;
                return Err(error);
            }
        }
        Ok(())
    }
}

fn outdated_labels(fleet: View) -> Vec<Patch> {
    let mut patches = Vec::new();
    for node in fleet.cluster.nodes() {
        let Some(standing) = fleet.drift_status_of(&node.reference) else {
            continue;
        };

        let labels = DriftMetadata::from(standing);
        if labels != node.drift_metadata {
            patches.push(Patch {
                name: node.reference.name.clone(),
                uid: node.uid.clone(),
                labels,
            });
        }
    }
    patches
}
