//! The cluster as a question about it takes it to be.

use std::cell::Cell;
use std::sync::LazyLock;

use super::pods::Replicas;
use super::{Cluster, DrainRules, Node, Pod, PodSpec, PodTemplate};
use crate::model::{Effect, Taint};

/// The autoscaler sets it before a drain.
pub const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    /// A Node that is tainted, and whose pods have been evicted. It is still in the cluster.
    pub drained: Option<&'a Node>,
    effort: Cell<usize>,
}

impl<'a> Scene<'a> {
    pub fn new(cluster: &'a Cluster, rules: DrainRules, drained: Option<&'a Node>) -> Self {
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

    pub(super) fn spend(&self, effort: usize) {
        self.effort.set(self.effort.get() + effort);
    }

    pub(super) fn pods_on(&self, node: &Node) -> impl Iterator<Item = &'a Pod> {
        let pods = self.cluster.pods.on(&node.name);
        self.spend(pods.len() + 1);
        pods.iter()
            .filter(|pod| !self.has_left(&pod.template, &pod.node))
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
        self.drained.is_some_and(|drained| *drained.name == *node)
    }
}
