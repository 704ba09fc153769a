//! The cluster as one question to the model sees it: with some Nodes drained, and with a count of
//! the work done so far.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::pods::Replicas;
use super::{Cluster, DrainRules, Node, Owner, Pod, PodSpec, PodTemplate, Resources};
use crate::model::{Effect, Taint};

/// The autoscaler sets this taint on a Node before it drains it.
pub const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    /// Nodes that count as tainted and as having had their pods evicted. They are still in the
    /// cluster.
    pub drained: Vec<&'a Node>,
    effort: Cell<usize>,
}

impl<'a> Scene<'a> {
    pub fn new(cluster: &'a Cluster, rules: DrainRules, drained: Vec<&'a Node>) -> Self {
        Self {
            cluster,
            rules,
            drained,
            effort: Cell::new(0),
        }
    }

    /// Roughly how many objects the answers so far have looked at. Callers limit their work by this
    /// count, which unlike a time is the same on every run.
    pub fn effort(&self) -> usize {
        self.effort.get()
    }

    pub fn spend(&self, effort: usize) {
        self.effort.set(self.effort.get() + effort);
    }

    pub(super) fn pods_on(&self, node: &Node) -> impl Iterator<Item = &'a Pod> {
        let pods = self.cluster.pods.on(&node.name);
        self.spend(pods.len() + 1);
        pods.iter()
            .filter(|pod| !self.is_evicted(&pod.template, &pod.node))
    }

    /// The pods that a new Node runs before any pod is moved there: its DaemonSets, and the same
    /// static pods as the first drained Node.
    pub fn daemons_for(&self, node: &Node) -> Vec<&'a PodTemplate> {
        let mut by_daemon_set = BTreeMap::<_, &PodTemplate>::new();
        for template in self.cluster.pods.of_daemon_sets() {
            self.spend(1);
            if !template.spec.may_run_on(node) {
                continue;
            }

            // During an update it is not known which template is the new one, so the larger counts.
            let daemon_set = (&template.namespace, &template.spec.owner);
            let largest = by_daemon_set.entry(daemon_set).or_insert(template);
            if largest.spec.requests < template.spec.requests {
                *largest = template;
            }
        }

        let mut daemons: Vec<_> = by_daemon_set.into_values().collect();
        if let Some(drained) = self.drained.first() {
            for pod in self.pods_on(drained) {
                if pod.spec().owner == Owner::Kubelet {
                    daemons.push(&pod.template);
                }
            }
        }
        daemons
    }

    /// What an existing Node has free for pods that may preempt expendable ones.
    pub fn free_on(&self, node: &Node) -> Resources {
        let mut free = node.allocatable.clone();
        for pod in self.pods_on(node) {
            if !self.rules.is_expendable(pod.spec()) {
                free.subtract(&pod.spec().requests);
            }
        }
        free
    }

    /// What a new Node has free once its DaemonSets and static pods run.
    pub fn free_on_new(&self, node: &Node) -> Resources {
        let mut free = node.allocatable.clone();
        for daemon in self.daemons_for(node) {
            free.subtract(&daemon.spec.requests);
        }
        free
    }

    /// The Node of each replica that is scheduled and has not been evicted.
    pub(super) fn nodes_of(
        &self,
        (template, nodes): Replicas<'a>,
    ) -> impl Iterator<Item = &'a Node> {
        self.spend(nodes.len());

        nodes
            .iter()
            .filter(|node| !self.is_evicted(template, node))
            .filter_map(|node| self.cluster.nodes.get(node))
            .map(AsRef::as_ref)
    }

    /// The first taint that keeps the pod off the Node. A drained Node has the deletion taint.
    pub(super) fn untolerated<'n>(&self, pod: &PodSpec, node: &'n Node) -> Option<&'n Taint> {
        static DRAINING: LazyLock<Taint> = LazyLock::new(|| Taint {
            key: DELETION_TAINT.to_owned(),
            value: String::new(),
            effect: Effect::NoSchedule,
        });

        if self.is_drained(&node.name) && !pod.tolerates(&DRAINING) {
            return Some(&DRAINING);
        }
        pod.untolerated(node)
    }

    fn is_evicted(&self, pod: &PodTemplate, node: &str) -> bool {
        self.is_drained(node) && !pod.spec.runs_on_every_node()
    }

    fn is_drained(&self, node: &str) -> bool {
        self.drained.iter().any(|drained| *drained.name == *node)
    }
}
