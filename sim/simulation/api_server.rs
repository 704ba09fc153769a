//! The fake cluster's Nodes and pods. No other file of the simulation knows how they are stored.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::cluster::Node;
use crate::fleet::{Kind, NodeRef, Record};
use crate::kubernetes::fake::FakeCluster;
use crate::model::{Effect, Quantity, Reason, Taint};
use crate::replace::{ReplacementState, Step as ReplacementStep};
use crate::scheduling::{
    Budget, HOSTNAME_LABEL, HostPort, NodeSelector, NodeTerm, ObjectName, Pod, PodSpec,
    PodTemplate, Requirement, Resources, Selector, Volume,
};
use crate::sim::cloudstack::KubernetesNode;

const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const NAMESPACE: &str = "default";

#[derive(Clone)]
pub struct ApiServer(pub Arc<FakeCluster>);

/// The annotations and taints of replacement on one Node.
#[derive(Default)]
pub struct NodeView {
    pub step: Option<Step>,
    /// It has the hard taint.
    pub is_retiring: bool,
    /// It has the soft taint.
    pub is_outdated: bool,
    pub is_requested: bool,
}

/// The annotation `davit/replacement`.
pub struct Step {
    pub phase: Phase,
    pub is_repair: bool,
    pub is_saving: bool,
    pub successor: Option<String>,
    pub since: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Ordering,
    Booting,
    Draining,
    /// `cause` is the documented name, such as `not-drained`.
    Paused {
        cause: &'static str,
        until: Timestamp,
    },
}

/// One of davit's patches of the annotation.
pub struct Patch {
    pub before: Option<Step>,
    pub after: Option<Step>,
}

impl Step {
    fn of(replacement: &ReplacementState) -> Option<Self> {
        let progress = replacement.progress.as_ref()?;
        let phase = match &progress.step {
            ReplacementStep::Ordering { .. } => Phase::Ordering,
            ReplacementStep::Booting { .. } => Phase::Booting,
            ReplacementStep::Draining => Phase::Draining,
            ReplacementStep::GivenUp { failure, until } => Phase::Paused {
                cause: failure.name(),
                until: *until,
            },
        };

        Some(Self {
            phase,
            is_repair: progress.reason == Reason::Unready,
            is_saving: progress.reason == Reason::Cheaper,
            successor: progress.successor.as_ref().map(ToString::to_string),
            since: progress.since,
        })
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::Paused { .. })
    }

    pub fn is_paused_as(&self, wanted: &str) -> bool {
        matches!(self.phase, Phase::Paused { cause, .. } if cause == wanted)
    }
}

impl ApiServer {
    pub fn add_control_node(&self, name: &str) {
        self.0.world().put_node(name, "");
    }

    /// Writes what the kubelet, the controller manager and the autoscaler report of a Node.
    pub fn put_node(&self, node: &Node, now: Timestamp) {
        let mut api = self.0.world();
        let state = api.put_node(&node.name, &node.provider_id);

        state.tainted_for_deletion = node.tainted;
        if node.has_ready_condition() {
            state.unready_since = None;
            state.ready_since.get_or_insert(now);
        } else {
            state.ready_since = None;
            state.unready_since.get_or_insert(now);
        }
        if state.created == Timestamp::default() {
            state.created = now;
        }

        api.edit_node(&node.name, |spec| {
            spec.labels = [(HOSTNAME_LABEL, &*node.name)].into_iter().collect();
            spec.allocatable = Resources::from_iter([("pods", Quantity::units(110))]);
            spec.taints.retain(|taint| taint.key != UNINITIALISED);
            spec.taints.extend(node.initialised_at.map(|_| Taint {
                key: UNINITIALISED.to_owned(),
                value: String::new(),
                effect: Effect::NoSchedule,
            }));
        });
    }

    pub fn remove_node(&self, name: &str) {
        let mut api = self.0.world();
        api.nodes.remove(name);
        api.remove(Kind::Pods, &ObjectName::new(NAMESPACE, name));
    }

    /// The Ready condition goes from False to Unknown or back, which renews its transition time.
    pub fn renew_unready_condition(&self, name: &str, now: Timestamp) {
        if let Some(node) = self.0.world().nodes.get_mut(name)
            && let Some(since) = &mut node.state.unready_since
        {
            *since = now;
            node.version += 1;
        }
    }

    pub fn set_requested(&self, name: &str, is_requested: bool) {
        if let Some(node) = self.0.world().nodes.get_mut(name) {
            node.state.is_requested = is_requested;
            node.version += 1;
        }
    }

    pub fn attach_volume_for_good(&self, name: &str) {
        if let Some(node) = self.0.world().nodes.get_mut(name) {
            node.state.has_volumes = true;
            node.version += 1;
        }
    }

    /// Sets or removes the annotation `davit/replacement`, and leaves the taints as they are.
    pub fn annotate(&self, name: &str, step: Option<Value>) {
        if let Some(node) = self.0.world().nodes.get_mut(name) {
            node.state.replacement.progress =
                step.map(|json| serde_json::from_value(json).unwrap());
            node.version += 1;
        }
    }

    /// One pod stands for all of a Node's, and is small enough for every machine type. Its host port
    /// tells davit what the model of the autoscaler assumes: no Node runs two.
    pub fn set_pods(&self, name: &str, has_pods: bool) {
        let mut api = self.0.world();
        if !has_pods {
            return api.remove(Kind::Pods, &ObjectName::new(NAMESPACE, name));
        }

        let spec = PodSpec {
            requests: Resources::from_iter([("pods", Quantity::units(1))]),
            host_ports: vec![HostPort {
                port: 80,
                protocol: "TCP".into(),
                address: None,
            }],
            ..PodSpec::default()
        };
        let template = PodTemplate {
            namespace: NAMESPACE.into(),
            labels: [("node", name)].into_iter().collect(),
            spec: Arc::new(spec),
            ..PodTemplate::default()
        };
        api.put_pod(Pod {
            name: name.into(),
            node: name.into(),
            template: Arc::new(template),
            ..Pod::default()
        });
    }

    /// Puts the Node's pods under a disruption budget that allows no eviction, or frees them.
    pub fn set_budget_used_up(&self, name: &str, is_used_up: bool) {
        let budget = Budget {
            selector: Selector(vec![Requirement::one_of("node", [name])]),
            disruptions_allowed: u32::from(!is_used_up),
        };
        let name = ObjectName::new(NAMESPACE, name);
        self.0
            .world()
            .put(Kind::PodDisruptionBudgets, name, Record::Budget(budget));
    }

    /// Adds or removes a claimed volume whose data is on the Node's disk.
    pub fn set_local_volume(&self, node: &str, is_claimed: bool) {
        let name = ObjectName::cluster_wide(node);
        if !is_claimed {
            return self.0.world().remove(Kind::PersistentVolumes, &name);
        }

        let term = NodeTerm {
            labels: Selector(vec![Requirement::one_of(HOSTNAME_LABEL, [node])]),
            ..NodeTerm::default()
        };
        let volume = Volume {
            name: node.into(),
            claim: Some(ObjectName::new(NAMESPACE, node)),
            affinity: Some(NodeSelector(vec![term])),
            is_on_host: true,
            driver: None,
        };
        self.0
            .world()
            .put(Kind::PersistentVolumes, name, Record::Volume(volume));
    }

    /// A Node that davit has deleted shows nothing.
    pub fn view(&self, name: &str) -> NodeView {
        let api = self.0.world();
        let Some(node) = api.nodes.get(name) else {
            return NodeView::default();
        };

        NodeView {
            step: Step::of(&node.state.replacement),
            is_retiring: node.state.replacement.is_retiring,
            is_outdated: node.state.replacement.is_outdated,
            is_requested: node.state.is_requested,
        }
    }

    pub fn reference(&self, name: &str) -> Option<NodeRef> {
        Some(self.0.world().nodes.get(name)?.reference.clone())
    }

    /// Returns davit's patches since the last call.
    pub fn take_patches(&self) -> Vec<Patch> {
        let replacement_states = std::mem::take(&mut self.0.world().replacement_states);
        let patches = replacement_states.iter().map(|[before, after]| Patch {
            before: Step::of(before),
            after: Step::of(after),
        });
        patches.collect()
    }

    /// The autoscaler cordons a Node when it taints it.
    pub fn nodes_for_cks(&self) -> Vec<KubernetesNode> {
        let api = self.0.world();
        let nodes = api.nodes.iter().map(|(name, node)| KubernetesNode {
            name: name.clone(),
            is_ready: node.state.is_ready(),
            is_cordoned: node.state.tainted_for_deletion.is_some(),
        });
        nodes.collect()
    }
}
