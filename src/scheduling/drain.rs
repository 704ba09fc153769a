//! Which pods a drain evicts, and which pods keep the autoscaler from draining a Node.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Cluster, Eviction, Node, ObjectName, Owner, Packing, Pod, PodSpec, Scene};
use crate::model::Text;

/// From this minor release, the autoscaler evicts a pod in kube-system that has no
/// PodDisruptionBudget once the pod is older than [`SYSTEM_POD_GRACE`].
const EVICTS_SYSTEM_PODS_FROM: u32 = 33;
const SYSTEM_POD_GRACE: SignedDuration = SignedDuration::from_hours(1);

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The autoscaler's release, and those of its flags that decide which pods it evicts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainRules {
    /// For example, 34 for 1.34. An unknown release is taken to be a recent one.
    pub minor_release: Option<u32>,
    pub skip_local_storage: bool,
    pub skip_system_pods: bool,
    pub skip_custom_controllers: bool,
    /// Pods with a lower priority are expendable: the autoscaler plans as if they were not there.
    pub priority_cutoff: i64,
}

/// Why a pod is not evicted. Each text follows the words "pod NAME", and ends with a remedy.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Objection {
    #[display(
        "is annotated as not safe to evict; remove its annotation {SAFE_TO_EVICT}, or delete the pod"
    )]
    NotSafe,

    #[display(
        "is annotated as not safe to evict until it completes; wait for it, or delete the pod"
    )]
    NotComplete,

    #[display(
        "has no controller that the autoscaler knows; annotate it with {SAFE_TO_EVICT}=true, or \
         delete it"
    )]
    NoController,

    #[display("is in kube-system and has no PodDisruptionBudget; create one for it")]
    SystemPod,

    #[display(
        "has local storage in an emptyDir or a hostPath; if that data may be lost, annotate the pod \
         with {SAFE_TO_EVICT}=true"
    )]
    LocalStorage,

    #[display(
        "matches more than one PodDisruptionBudget, so the API server refuses to evict it; change \
         their selectors so that only one matches"
    )]
    SeveralBudgets,

    #[display(
        "is covered by PodDisruptionBudget {_0}, which allows no disruptions now; add a replica, or \
         relax the budget"
    )]
    BudgetExhausted(Text),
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
    pub fn needs_node(self, spec: &PodSpec) -> bool {
        !spec.runs_on_every_node() && !self.is_expendable(spec)
    }

    /// The pods that a drain of the Node has to move.
    pub fn evicted_from<'a>(
        self,
        cluster: &'a Cluster,
        node: &str,
    ) -> impl Iterator<Item = &'a Pod> {
        cluster
            .pods
            .on(node)
            .iter()
            .filter(move |pod| !pod.template.is_terminating && self.needs_node(pod.spec()))
    }

    /// Prepares to place the pods that a drain of these Nodes would evict.
    pub fn drain<'a>(self, cluster: &'a Cluster, nodes: &[&'a Node]) -> Packing<'a> {
        let evicted = nodes
            .iter()
            .flat_map(|node| self.evicted_from(cluster, &node.name))
            .collect();

        let scene = Scene::new(cluster, self, nodes.to_vec());
        Packing::new(scene, evicted)
    }

    /// How many of a Node's evicted pods each PodDisruptionBudget covers.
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

    /// Why the pod would not be evicted. An exhausted PodDisruptionBudget is checked last, because
    /// it is the only objection that often passes by itself.
    ///
    /// Some releases of the autoscaler evict a pod despite its annotation. davit never asks for
    /// such a drain.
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
                Some(Objection::BudgetExhausted(name.name.clone()))
            }
            _ => None,
        }
    }

    /// The autoscaler's rules for a pod that has no `safe-to-evict` annotation.
    fn objection_by_kind(self, pod: &Pod, has_budget: bool, now: Timestamp) -> Option<Objection> {
        let spec = pod.spec();

        let has_skipped_controller = spec.owner == Owner::Custom && self.skip_custom_controllers;
        if spec.owner == Owner::Nobody || has_skipped_controller {
            return Some(Objection::NoController);
        }

        if self.skip_system_pods && *pod.template.namespace == *"kube-system" && !has_budget {
            let is_recent_release = self
                .minor_release
                .is_none_or(|minor| minor >= EVICTS_SYSTEM_PODS_FROM);

            // The autoscaler applies no further rule to such a pod, so local storage does not
            // count.
            if is_recent_release && now.duration_since(pod.created) > SYSTEM_POD_GRACE {
                return None;
            }
            return Some(Objection::SystemPod);
        }

        if self.skip_local_storage && spec.has_local_storage {
            return Some(Objection::LocalStorage);
        }
        None
    }
}
