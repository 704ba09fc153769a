//! Learns capacities from the Nodes, and keeps their drift labels true.

use async_trait::async_trait;

use super::api::{Api, Result};
use super::link::{Right, unless_gone};
use super::{Context, Job};
use crate::fleet::{Marks, ObservedCapacity, View};

#[derive(Default)]
pub struct Review {
    observed: ObservedCapacity,
    /// Patches go on after this Node, so that one that a policy shields holds up no other.
    last_refused: String,
}

struct Patch {
    name: String,
    uid: String,
    marks: Marks,
}

#[async_trait]
impl Job for Review {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        self.learn_capacity(context);
        if !context.features().label_drift {
            return Ok(());
        }

        let mut patches = context.engine.inspect(outdated_labels);
        patches.sort_by_key(|patch| patch.name <= self.last_refused);
        for Patch { name, uid, marks } in patches.into_iter().take_while(|_| context.is_active()) {
            let patch = |api| Api::mark_node(api, &name, &uid, &marks);
            let patched = context.link.call(Right::PATCH_NODES, patch).await;
            let noted = patched.map(|node| context.note_node(node));
            unless_gone(noted).inspect_err(|_| self.last_refused.clone_from(&name))?;
        }
        Ok(())
    }
}

impl Review {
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
        context.engine.apply_observed_capacity(&self.observed);
    }
}

fn outdated_labels(fleet: View) -> Vec<Patch> {
    let mut patches = Vec::new();
    for node in fleet.cluster.nodes() {
        if let Some(marks) = fleet.standing_of(&node.reference).map(Marks::from)
            && marks != node.marks
        {
            patches.push(Patch {
                name: node.reference.name.clone(),
                uid: node.uid.clone(),
                marks,
            });
        }
    }
    patches
}
