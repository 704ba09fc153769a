//! Counts pending pods, and how much of the Nodes their pods request. No pod is ever named.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::templates::template_nodes;
use super::words::count;
use super::{AutoscalerReport, FleetReport, Status, WatchProblem};
use crate::engine::Engine;
use crate::fleet::{Entry, Kind, View};
use crate::model::Text;
use crate::scheduling::{Cluster, Node, Packing, Pod, for_new_node};

/// The most objects to look at when classifying pending pods. The work is bounded because it holds
/// the fleet's lock, so no RPC is answered meanwhile.
const MAX_EFFORT: usize = 30_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodsReport {
    /// `None` while davit does not know the pods.
    pub pending: Option<PendingPods>,
    pub problem: Option<WatchProblem>,
    /// The total usage of each group's Nodes.
    pub usage: BTreeMap<Text, Usage>,
}

/// The number of unschedulable pods that the autoscaler would scale up for, by their outlook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PendingPods {
    /// A machine that fits the pod is on its way, or can be ordered.
    pub waiting: usize,
    /// The pod fits only members that cannot be ordered now.
    pub held_back: usize,
    /// The pod fits no member of any group.
    pub unfit: usize,
    /// The pod was not classified, because there are too many different pods.
    pub unexamined: usize,
}

#[derive(
    Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::Add, derive_more::Sum,
)]
#[serde(default)]
pub struct Usage {
    pub pods: usize,
    /// In CPUs.
    pub cpu: Requested,
    /// In bytes.
    pub memory: Requested,
}

#[derive(
    Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::Add, derive_more::Sum,
)]
#[serde(default)]
pub struct Requested {
    pub requested: f64,
    pub allocatable: f64,
}

/// The Node that a member's next machine would become.
struct FutureNode {
    node: Node,
    /// Such a machine is on its way, or can be ordered.
    is_obtainable: bool,
}

/// Pending pods that schedule alike, so that checking one of them is enough.
struct EquivalentPods<'a> {
    example: &'a Pod,
    count: usize,
}

impl Requested {
    pub fn share(self) -> f64 {
        if self.allocatable > 0.0 {
            return self.requested / self.allocatable;
        }
        0.0
    }

    pub fn percent(self) -> u32 {
        (self.share() * 100.0).round() as u32
    }
}

impl Usage {
    fn of(node: &Node, pods: &[Pod]) -> Self {
        let mut usage = Self::default();
        usage.cpu.allocatable = node.allocatable.get("cpu").as_f64();
        usage.memory.allocatable = node.allocatable.get("memory").as_f64();

        for pod in pods {
            let requests = &pod.spec().requests;
            usage.pods += 1;
            usage.cpu.requested += requests.get("cpu").as_f64();
            usage.memory.requested += requests.get("memory").as_f64();
        }
        usage
    }

    /// `None` if there is no such Node, or its pods are not known.
    pub(super) fn of_node(fleet: View, name: &str) -> Option<Self> {
        if !fleet.cluster.is_current(&[Kind::Pods]) {
            return None;
        }
        let cluster = fleet.cluster.model();
        Some(Self::of(cluster.nodes.get(name)?, cluster.pods.on(name)))
    }

    pub(super) fn of_machine(fleet: View, entry: &Entry) -> Option<Self> {
        let node = entry.node_in(fleet.nodes.current())?;
        Self::of_node(fleet, &node.name)
    }
}

impl PendingPods {
    pub fn total(self) -> usize {
        self.waiting + self.held_back + self.unfit + self.unexamined
    }

    /// The pods that no group can take now.
    pub fn stranded(self) -> usize {
        self.held_back + self.unfit
    }

    fn of(fleet: View, report: &FleetReport, autoscaler: &AutoscalerReport) -> Self {
        let mut pending = Self::default();
        let cluster = fleet.cluster.model();
        let classes = group_pending_pods(fleet, cluster);
        if classes.is_empty() {
            return pending;
        }

        let future_nodes = future_nodes(fleet, report, autoscaler);
        let mut effort = 0;
        for EquivalentPods { example, count } in classes {
            if effort > MAX_EFFORT {
                pending.unexamined += count;
                continue;
            }

            let pod = for_new_node(example, cluster);
            let packing = Packing::of_one(&pod, cluster, fleet.cluster.rules);
            let first_fit = future_nodes
                .iter()
                .find(|future| packing.misfit_on(&future.node).is_none());
            match first_fit {
                Some(future) if future.is_obtainable => pending.waiting += count,
                Some(_) => pending.held_back += count,
                None => pending.unfit += count,
            }
            effort += packing.scene.effort() + 1;
        }
        pending
    }
}

fn group_pending_pods<'a>(fleet: View, cluster: &'a Cluster) -> Vec<EquivalentPods<'a>> {
    let mut index_by_key = BTreeMap::new();
    let mut classes = Vec::new();

    for pod in cluster.pods.unschedulable() {
        if !fleet.cluster.rules.needs_node(pod.spec()) {
            continue;
        }

        // Equal specs share one allocation, so comparing pointers is enough.
        let template = &pod.template;
        let key = (
            Arc::as_ptr(&template.spec),
            &template.namespace,
            &pod.claims,
        );
        let index = *index_by_key.entry(key).or_insert(classes.len());
        if index == classes.len() {
            classes.push(EquivalentPods {
                example: pod,
                count: 0,
            });
        }
        classes[index].count += 1;
    }
    classes
}

/// One Node for each member, with the obtainable ones first.
fn future_nodes(
    fleet: View,
    report: &FleetReport,
    autoscaler: &AutoscalerReport,
) -> Vec<FutureNode> {
    let mut obtainable = BTreeSet::new();
    for member in report.groups.iter().flat_map(|group| &group.members) {
        let is_avoided = autoscaler.cluster_unhealthy || autoscaler.avoids(member).is_some();
        let can_be_ordered = member.room > 0 && !is_avoided;
        if member.joining > 0 || can_be_ordered {
            obtainable.insert(&*member.id);
        }
    }

    let mut nodes = Vec::new();
    for (member, node) in template_nodes(fleet) {
        let is_obtainable = obtainable.contains(&*member.id);
        nodes.push(FutureNode {
            node,
            is_obtainable,
        });
    }
    nodes.sort_by_key(|future| !future.is_obtainable);
    nodes
}

impl PodsReport {
    pub fn of(engine: &Engine, report: &FleetReport, autoscaler: &AutoscalerReport) -> Self {
        engine.inspect(|fleet| {
            let mut pods = Self {
                problem: WatchProblem::of(fleet, &Kind::FOR_PENDING_PODS),
                ..Self::default()
            };
            if fleet.cluster.is_current(&Kind::FOR_PENDING_PODS) {
                pods.pending = Some(PendingPods::of(fleet, report, autoscaler));
            }

            for (_, entry) in fleet.machines.iter().filter(|(_, entry)| entry.is_live()) {
                if let Some(usage) = Usage::of_machine(fleet, entry) {
                    let group_usage = pods.usage.entry(entry.group.text()).or_default();
                    *group_usage = *group_usage + usage;
                }
            }
            pods
        })
    }
}

/// Such as `1 pending pod fits` or `2 pending pods fit`.
fn pending_pods(number: usize, singular_verb: &str, plural_verb: &str) -> String {
    let verb = if number == 1 {
        singular_verb
    } else {
        plural_verb
    };
    format!("{} {verb}", count(number, "pending pod"))
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    const ADVICE: &str = "Run `davit why pod` to see which pods, and what to change.";
    let pending = status.pods.pending.unwrap_or_default();
    let mut findings = Vec::new();

    if pending.unfit > 0 {
        let summary = format!("{} no group", pending_pods(pending.unfit, "fits", "fit"));
        findings.push(
            FindingKind::PodsFitNoGroup
                .problem(summary)
                .followed_by(ADVICE),
        );
    }
    if pending.held_back > 0 {
        let pods = pending_pods(pending.held_back, "needs", "need");
        let summary = format!("{pods} a machine that cannot be ordered now");
        findings.push(
            FindingKind::PodsHeldBack
                .problem(summary)
                .followed_by(ADVICE),
        );
    }
    if pending.unexamined > 0 {
        let pods = pending_pods(pending.unexamined, "has", "have");
        let summary =
            format!("{pods} not been checked, because too many different pods are pending");
        findings.push(
            FindingKind::PodsUnknown
                .warning(summary)
                .followed_by(ADVICE),
        );
    }

    if let Some(problem) = &status.pods.problem
        && problem.expected
    {
        let finding = FindingKind::PodsUnknown.warning("Pending pods are not counted");
        findings.push(finding.because(&problem.message));
    }
    findings
}
