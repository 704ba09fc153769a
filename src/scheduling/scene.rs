//! The cluster as a question about it takes it to be.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::pods::Replicas;
use super::{Cluster, DrainRules, Node, Owner, Pod, PodSpec, PodTemplate, Resources};
use crate::model::{Effect, Taint};

/// The autoscaler sets it before a drain.
pub const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    /// Nodes that are tainted, and whose pods have been evicted. They are still in the cluster.
    pub drained: Vec<&'a Node>,
    effort: Cell<usize>,
}

impl<'a> Scene<'a> {
    pub fn new(cluster: &'a Cluster, rules: DrainRules, drained: Vec<&'a Node>) -> Self {
        let effort = Cell::new(0);
        Self {
            cluster,
            rules,
            drained,
            effort,
        }
    }

    /// About how many objects the answers so far have had to look at.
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
            .filter(|pod| !self.has_left(&pod.template, &pod.node))
    }

    /// The pods that a new Node runs before any is moved there. Its static pods are those of the
    /// first drained Node.
    pub fn daemons_for(&self, node: &Node) -> Vec<&'a PodTemplate> {
        let mut by_daemon_set = BTreeMap::<_, &PodTemplate>::new();
        for template in self.cluster.pods.of_daemon_sets() {
            self.spend(1);
            let spec = &template.spec;
            if spec.may_run_on(node) {
                // During an update it is not known which template is the new one.
                let known = by_daemon_set.entry((&template.namespace, &spec.owner));
                let known = known.or_insert(template);
                if known.spec.requests < spec.requests {
                    *known = template;
                }
            }
        }

        let mut daemons = Vec::from_iter(by_daemon_set.into_values());
        if let Some(drained) = self.drained.first() {
            let pods = self.pods_on(drained);
            let static_pods = pods.filter(|pod| pod.spec().owner == Owner::Kubelet);
            daemons.extend(static_pods.map(|pod| &*pod.template));
        }
        daemons
    }

    /// What a Node of the cluster has left for pods that may preempt expendable ones.
    pub fn free_on(&self, node: &Node) -> Resources {
        let mut free = node.allocatable.clone();
        for pod in self
            .pods_on(node)
            .filter(|pod| !self.rules.is_expendable(pod.spec()))
        {
            free.subtract(&pod.spec().requests);
        }
        free
    }

    /// What a new Node has left beside its DaemonSets.
    pub fn free_on_new(&self, node: &Node) -> Resources {
        let mut free = node.allocatable.clone();
        for daemon in self.daemons_for(node) {
            free.subtract(&daemon.spec.requests);
        }
        free
    }

    /// The Node of each replica that is on one.
    pub(super) fn hosts_of(
        &self,
        (template, nodes): Replicas<'a>,
    ) -> impl Iterator<Item = &'a Node> {
        self.spend(nodes.len());
        let staying = nodes.iter().filter(|node| !self.has_left(template, node));
        staying.filter_map(|node| self.cluster.nodes.get(node).map(AsRef::as_ref))
    }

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

    fn has_left(&self, pod: &PodTemplate, node: &str) -> bool {
        self.is_drained(node) && !pod.spec.runs_on_every_node()
    }

    fn is_drained(&self, node: &str) -> bool {
        self.drained.iter().any(|drained| *drained.name == *node)
    }
}
