//! Everything in a cluster that decides where a pod can run, or whether it can leave.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Node, ObjectName, PodTemplate, Pods, Selector, Volumes};
use crate::model::Text;

#[derive(Default)]
pub struct Cluster {
    pub nodes: BTreeMap<Text, Arc<Node>>,
    pub pods: Pods,
    pub volumes: Volumes,
    pub budgets: BTreeMap<ObjectName, Budget>,
    /// The limits of each Node, by the Node's name.
    pub volume_limits: BTreeMap<Text, VolumeLimits>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub selector: Selector,
    pub disruptions_allowed: u32,
}

/// How many volumes of each CSI driver a Node can attach. Other drivers have no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeLimits(pub Vec<(Text, usize)>);

impl Cluster {
    pub fn budgets_in(&self, namespace: &Text) -> impl Iterator<Item = (&ObjectName, &Budget)> {
        let first = ObjectName::new(namespace.clone(), Text::default());
        self.budgets
            .range(first..)
            .take_while(move |(name, _)| name.namespace == *namespace)
    }

    /// The PodDisruptionBudgets that cover the pod.
    pub fn budgets_of<'a>(
        &'a self,
        pod: &'a PodTemplate,
    ) -> impl Iterator<Item = (&'a ObjectName, &'a Budget)> {
        self.budgets_in(&pod.namespace)
            .filter(|(_, budget)| budget.selector.matches(&pod.labels))
    }
}
