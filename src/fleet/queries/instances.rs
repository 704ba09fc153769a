//! What the autoscaler reads of one member: its size, instances, template and options.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::View;
use crate::fleet::nodes::placeholder_id;
use crate::fleet::{Entry, Member, Stage, State};
use crate::model::{CloudError, Options, Template};

/// This is above any Node's utilisation, so that a retiring one is a candidate however full it is.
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

impl InstanceState {
    /// Returns `None` for an entry that is not listed to the autoscaler.
    fn of(entry: &Entry) -> Option<Self> {
        if let State::Failed(error) = &entry.state {
            return Some(Self::Failed(CloudError::clone(error)));
        }
        if entry.is_successor_order() {
            return None;
        }

        match entry.shown_stage() {
            Stage::Ordered | Stage::Creating => Some(Self::Creating),
            Stage::Running | Stage::Stopped => Some(Self::Running),
            Stage::Deleting | Stage::Vanishing => Some(Self::Deleting),
            _ => None,
        }
    }
}

impl View<'_> {
    /// The target size always equals the number of instances that are not being deleted.
    pub fn target_size(self, id: &str) -> u32 {
        let Some((member, is_twin)) = self.groups.published_or_twin(id) else {
            return 0;
        };

        let counts = self.machines.counts(&member.id);
        if is_twin {
            counts.retiring
        } else {
            counts.size() + counts.failed
        }
    }

    pub fn instances(self, id: &str) -> Vec<Instance> {
        let Some((member, is_twin)) = self.groups.published_or_twin(id) else {
            return Vec::new();
        };

        let mut instances = Vec::new();
        for (_, entry) in self.machines.of_member(&member.id) {
            if entry.is_retiring != is_twin {
                continue;
            }
            let Some(state) = InstanceState::of(entry) else {
                continue;
            };

            let id = if let Some(node) = entry.node_in(self.nodes.current()) {
                node.provider_id.to_string()
            } else if let Some(machine) = entry.machine() {
                member.spec.guess_provider_id(machine)
            } else {
                placeholder_id(id, &entry.name)
            };
            instances.push(Instance { id, state });
        }
        instances
    }

    /// An id without a template would stop every scale-up, so an unknown one gets one that fits no pod.
    pub fn template(self, id: &str) -> Arc<Template> {
        match self.groups.published_or_twin(id) {
            Some((member, _)) => Arc::clone(&member.template),
            None => Arc::default(),
        }
    }

    /// A retiring twin's options make the autoscaler drain its Nodes at once.
    pub fn options(self, id: &str) -> Options {
        let Some((member, is_twin)) = self.groups.published_or_twin(id) else {
            return Options::default();
        };
        if !is_twin {
            return member.spec.options;
        }

        Options {
            utilization_threshold: Some(ANY_UTILIZATION),
            gpu_utilization_threshold: Some(ANY_UTILIZATION),
            unneeded_time: Some(RETIRING_TIME),
            unready_time: Some(RETIRING_TIME),
            startup_time: Some(RETIRING_TIME),
            provision_time: self.retiring_provision_time(member),
            ..member.spec.options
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
        self.groups
            .members()
            .filter_map(|member| member.template.gpu.as_ref())
            .map(|gpu| gpu.model.clone())
            .collect()
    }
}
