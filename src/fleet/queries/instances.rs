//! What the autoscaler reads of one member.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::View;
use crate::fleet::nodes::placeholder_id;
use crate::fleet::{Entry, Key, Member, Stage, State};
use crate::model::{CloudError, Options, Template};

/// Above any Node's utilisation, so that a retiring one is a candidate however full it is.
const ANY_UTILIZATION: f64 = 2.0;
/// The autoscaler has to find in two loops that a retiring Node's pods fit elsewhere.
const RETIRING_TIME: Duration = Duration::from_secs(1);
/// A retiring machine with no Node will not get one, so the autoscaler need not wait for it.
const ABANDONED_TIME: Duration = Duration::from_secs(15);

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
        let Some((member, is_twin)) = self.groups.published_or_twin(id) else {
            return 0;
        };
        match self.machines.counts(&member.id) {
            counts if is_twin => counts.retiring,
            counts => counts.size() + counts.failed,
        }
    }

    pub fn instances(self, id: &str) -> Vec<Instance> {
        let Some((member, is_twin)) = self.groups.published_or_twin(id) else {
            return Vec::new();
        };
        let instance = |(_, entry): (Key, &Entry)| {
            if entry.is_retiring != is_twin || entry.is_successor_order() {
                return None;
            }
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
        self.machines
            .of_member(&member.id)
            .filter_map(instance)
            .collect()
    }

    /// An id without a template would stop every scale-up, so an unknown one gets one that fits no pod.
    pub fn template(self, id: &str) -> Arc<Template> {
        let member = self.groups.published_or_twin(id);
        member.map_or_else(Arc::default, |(it, _)| Arc::clone(&it.template))
    }

    pub fn options(self, id: &str) -> Options {
        match self.groups.published_or_twin(id) {
            Some((member, false)) => member.spec.options,
            Some((member, true)) => Options {
                utilization_threshold: Some(ANY_UTILIZATION),
                gpu_utilization_threshold: Some(ANY_UTILIZATION),
                unneeded_time: Some(RETIRING_TIME),
                unready_time: Some(RETIRING_TIME),
                startup_time: Some(RETIRING_TIME),
                provision_time: self.retiring_provision_time(member),
                ..member.spec.options
            },
            None => Options::default(),
        }
    }

    fn retiring_provision_time(self, member: &Member) -> Option<Duration> {
        let mut retiring = self.machines.retiring().map(|(_, entry)| entry);
        let is_abandoned =
            |entry: &Entry| entry.member.as_ref() == Some(&member.id) && self.has_lost_node(entry);
        if retiring.any(is_abandoned) {
            return Some(ABANDONED_TIME);
        }
        member.spec.options.provision_time
    }

    pub fn gpu_types(self) -> BTreeSet<String> {
        let gpus = (self.groups.members()).filter_map(|member| member.template.gpu.as_ref());
        gpus.map(|gpu| gpu.model.clone()).collect()
    }
}
