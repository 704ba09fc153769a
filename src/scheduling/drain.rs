//! Which pods a drain evicts, and which keep the autoscaler from one.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Cluster, Eviction, Node, ObjectName, Owner, Packing, Pod, PodSpec, Scene};
use crate::model::Text;

/// From this release, the autoscaler evicts an older pod of kube-system that has no budget.
const EVICTS_SYSTEM_PODS_FROM: u32 = 33;
const SYSTEM_POD_GRACE: SignedDuration = SignedDuration::from_hours(1);

/// The autoscaler's release, and those of its flags that decide which pods it evicts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainRules {
    /// Such as 34 for 1.34. If it is not known, it is taken to be a recent one.
    pub minor_release: Option<u32>,
    pub skip_local_storage: bool,
    pub skip_system_pods: bool,
    pub skip_custom_controllers: bool,
    /// The autoscaler plans as if the pods of a lower priority were not there.
    pub priority_cutoff: i64,
}

/// Why a pod is not evicted. Each text follows the words "pod NAME", and ends with a remedy.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Objection {
    #[display("is annotated as not safe to evict; remove the annotation, or delete the pod")]
    NotSafe,
    #[display("is annotated as not safe to evict until it completes")]
    NotComplete,
    #[display(
        "has no controller that the autoscaler knows; annotate it as safe to evict, or delete it"
    )]
    NoController,
    #[display("is in kube-system and has no disruption budget; give it one")]
    SystemPod,
    #[display("has local storage; annotate it as safe to evict")]
    LocalStorage,
    #[display("has more than one disruption budget; leave it one")]
    SeveralBudgets,
    #[display(
        "has the disruption budget {_0}, which allows none; add a replica, or relax the budget"
    )]
    BudgetUsedUp(Text),
}

impl Default for DrainRules {
    fn default() -> Self {
        Self {
            minor_release: None,
            skip_local_storage: true,
            skip_system_pods: true,
            skip_custom_controllers: true,
            priority_cutoff: -10,
        }
    }
}

impl DrainRules {
    pub fn is_expendable(self, spec: &PodSpec) -> bool {
        i64::from(spec.priority) < self.priority_cutoff
    }

    /// Whether the pod needs another Node when its own goes.
    pub fn needs_a_place(self, spec: &PodSpec) -> bool {
        !spec.runs_on_every_node() && !self.is_expendable(spec)
    }

    pub fn evicted_from<'a>(
        self,
        cluster: &'a Cluster,
        node: &str,
    ) -> impl Iterator<Item = &'a Pod> {
        let pods = cluster.pods.on(node).iter();
        pods.filter(move |pod| !pod.template.is_terminating && self.needs_a_place(pod.spec()))
    }

    /// Prepares the question of where the pods of these Nodes would go.
    pub fn drain<'a>(self, cluster: &'a Cluster, nodes: &[&'a Node]) -> Packing<'a> {
        let evicted = nodes
            .iter()
            .flat_map(|node| self.evicted_from(cluster, &node.name));
        Packing::new(Scene::new(cluster, self, nodes.to_vec()), evicted.collect())
    }

    /// How many of a Node's pods each disruption budget covers.
    pub fn disruptions<'a>(
        self,
        cluster: &'a Cluster,
        node: &str,
    ) -> BTreeMap<&'a ObjectName, u32> {
        let mut counts = BTreeMap::new();
        for pod in self.evicted_from(cluster, node) {
            for (budget, _) in cluster.budgets_of(&pod.template) {
                *counts.entry(budget).or_default() += 1;
            }
        }
        counts
    }

    /// A used-up budget comes last, since it is the one objection that often passes by itself.
    ///
    /// Some releases evict a pod against its annotation. davit asks for no such drain.
    pub fn objection_to(self, pod: &Pod, cluster: &Cluster, now: Timestamp) -> Option<Objection> {
        let budgets = Vec::from_iter(cluster.budgets_of(&pod.template));
        let by_pod = match pod.spec().eviction {
            Eviction::Safe => None,
            Eviction::Unsafe => Some(Objection::NotSafe),
            Eviction::OnCompletion => Some(Objection::NotComplete),
            Eviction::Unstated => self.objection_by_kind(pod, !budgets.is_empty(), now),
        };
        if by_pod.is_some() {
            return by_pod;
        }

        // The API server refuses these evictions, even of a pod that is safe to evict.
        match budgets[..] {
            [_, _, ..] => Some(Objection::SeveralBudgets),
            [(name, budget)] if budget.disruptions_allowed == 0 => {
                Some(Objection::BudgetUsedUp(name.name.clone()))
            }
            _ => None,
        }
    }

    fn objection_by_kind(self, pod: &Pod, has_budget: bool, now: Timestamp) -> Option<Objection> {
        let spec = pod.spec();
        let is_skipped = spec.owner == Owner::Custom && self.skip_custom_controllers;
        if spec.owner == Owner::Nobody || is_skipped {
            return Some(Objection::NoController);
        }

        if self.skip_system_pods && *pod.template.namespace == *"kube-system" && !has_budget {
            let is_recent_release = self
                .minor_release
                .is_none_or(|minor| minor >= EVICTS_SYSTEM_PODS_FROM);
            // The autoscaler then looks no further, so local storage does not count.
            if is_recent_release && now.duration_since(pod.created) > SYSTEM_POD_GRACE {
                return None;
            }
            return Some(Objection::SystemPod);
        }

        (self.skip_local_storage && spec.has_local_storage).then_some(Objection::LocalStorage)
    }
}
