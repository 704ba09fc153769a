//! What the autoscaler reads of one member.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::View;
use crate::fleet::nodes::placeholder_id;
use crate::fleet::{Entry, Key, Stage, State};
use crate::model::{CloudError, Options, Template};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Creating,
    Running,
    Deleting,
    Failed(CloudError),
}

impl View<'_> {
    /// Always the number of instances that are not being deleted.
    pub fn target_size(self, id: &str) -> u32 {
        let counts = self.machines.counts(id);
        (self.groups.published(id)).map_or(0, |_| counts.live + counts.failed)
    }

    pub fn instances(self, id: &str) -> Vec<Instance> {
        let Some(member) = self.groups.published(id) else {
            return Vec::new();
        };
        let instance = |(_, entry): (Key, &Entry)| {
            let state = match (entry.shown_stage(), &entry.state) {
                (_, State::Failed(error)) => InstanceState::Failed((**error).clone()),
                (Stage::Ordered | Stage::Creating, _) => InstanceState::Creating,
                (Stage::Running | Stage::Stopped, _) => InstanceState::Running,
                (Stage::Deleting | Stage::Vanishing, _) => InstanceState::Deleting,
                _ => return None,
            };
            let id = match (entry.node_in(self.nodes.current()), entry.machine()) {
                (Some(node), _) => node.provider_id.to_string(),
                (None, Some(machine)) => member.spec.guess_provider_id(machine),
                (None, None) => placeholder_id(id, &entry.name),
            };
            Some(Instance { id, state })
        };
        self.machines.of_member(id).filter_map(instance).collect()
    }

    /// An id without a template would stop every scale-up, so an unknown one gets one that fits no pod.
    pub fn template(self, id: &str) -> Arc<Template> {
        let member = self.groups.published(id);
        member.map_or_else(Arc::default, |it| Arc::clone(&it.template))
    }

    pub fn options(self, id: &str) -> Options {
        let member = self.groups.published(id);
        member.map_or_else(Options::default, |it| it.spec.options)
    }

    pub fn gpu_types(self) -> BTreeSet<String> {
        let gpus = (self.groups.members()).filter_map(|member| member.template.gpu.as_ref());
        gpus.map(|gpu| gpu.model.clone()).collect()
    }
}
