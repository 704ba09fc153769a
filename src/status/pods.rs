//! How many pods are pending, and how full the Nodes are. It has counts, and names no pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::templates::template_nodes;
use super::words::count;
use super::{AutoscalerReport, Level, Report, Status, WatchProblem};
use crate::engine::Engine;
use crate::fleet::{Entry, Kind, View};
use crate::model::Text;
use crate::scheduling::{Cluster, Node, Packing, Pod, as_newcomer};

/// In objects looked at. No RPC is answered meanwhile.
const EFFORT: usize = 30_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodsReport {
    /// `None` while davit does not know the pods.
    pub pending: Option<PendingPods>,
    pub problem: Option<WatchProblem>,
    /// Of the Nodes of each group.
    pub usage: BTreeMap<Text, Usage>,
}

/// The pods that the scheduler has found no Node for, and that the autoscaler scales for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PendingPods {
    /// A machine that takes them is on its way, or can be bought.
    pub waiting: usize,
    /// They fit only members that cannot be bought now.
    pub held_back: usize,
    /// They fit no member of any group.
    pub unfit: usize,
    /// There are too many different ones to look at all.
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

/// A member's Node, and whether one is on its way or can be bought.
type Prospect = (Node, bool);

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

    /// Those that no group can take.
    pub fn stranded(self) -> usize {
        self.held_back + self.unfit
    }

    fn of(fleet: View, report: &Report, autoscaler: &AutoscalerReport) -> Self {
        let mut pending = Self::default();
        let cluster = fleet.cluster.model();
        let kinds = kinds_of_pending_pods(fleet, cluster);
        if kinds.is_empty() {
            return pending;
        }

        let prospects = prospects(fleet, report, autoscaler);
        let mut effort = 0;
        for (pod, replicas) in kinds {
            if effort > EFFORT {
                pending.unexamined += replicas;
                continue;
            }

            let pod = as_newcomer(pod, cluster);
            let packing = Packing::of_one(&pod, cluster, fleet.cluster.rules);
            let best = prospects
                .iter()
                .find(|(node, _)| packing.misfit_on(node).is_none());
            match best {
                Some((_, true)) => pending.waiting += replicas,
                Some((_, false)) => pending.held_back += replicas,
                None => pending.unfit += replicas,
            }
            effort += packing.scene.effort() + 1;
        }
        pending
    }
}

/// One pod of each kind, with how many there are.
fn kinds_of_pending_pods<'a>(fleet: View, cluster: &'a Cluster) -> Vec<(&'a Pod, usize)> {
    let mut index_of_kind = BTreeMap::new();
    let mut kinds = Vec::new();

    for pod in cluster.pods.unschedulable() {
        if !fleet.cluster.rules.needs_a_place(pod.spec()) {
            continue;
        }
        // Equal specs are one allocation.
        let template = &pod.template;
        let kind = (
            Arc::as_ptr(&template.spec),
            &template.namespace,
            &pod.claims,
        );
        let index = *index_of_kind.entry(kind).or_insert(kinds.len());
        if index == kinds.len() {
            kinds.push((pod, 0));
        }
        kinds[index].1 += 1;
    }
    kinds
}

/// The available ones come first.
fn prospects(fleet: View, report: &Report, autoscaler: &AutoscalerReport) -> Vec<Prospect> {
    let members = report.groups.iter().flat_map(|group| &group.members);
    let available = members.filter(|member| {
        let is_avoided = autoscaler.cluster_unhealthy || autoscaler.avoids(member).is_some();
        member.joining > 0 || member.room > 0 && !is_avoided
    });
    let available = BTreeSet::from_iter(available.map(|member| &*member.id));

    let mut prospects = Vec::new();
    for (member, node) in template_nodes(fleet) {
        prospects.push((node, available.contains(&*member.id)));
    }
    prospects.sort_by_key(|(_, is_available)| !is_available);
    prospects
}

impl PodsReport {
    pub fn of(engine: &Engine, report: &Report, autoscaler: &AutoscalerReport) -> Self {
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
                    let of_group = pods.usage.entry(entry.group.text()).or_default();
                    *of_group = *of_group + usage;
                }
            }
            pods
        })
    }
}

/// Such as `1 pending pod fits` or `2 pending pods fit`.
fn pending_pods(number: usize, verb_for_one: &str, verb: &str) -> String {
    let verb = if number == 1 { verb_for_one } else { verb };
    format!("{} {verb}", count(number, "pending pod"))
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    const REMEDY: &str = "`davit why pod` names them, and says what to change.";
    let pending = status.pods.pending.unwrap_or_default();
    let mut findings = Vec::new();

    if pending.unfit > 0 {
        let summary = format!("{} no group", pending_pods(pending.unfit, "fits", "fit"));
        findings.push(FindingKind::PodsFitNoGroup.problem(summary).then(REMEDY));
    }
    if pending.held_back > 0 {
        let pods = pending_pods(pending.held_back, "needs", "need");
        let summary = format!("{pods} a machine that cannot be bought now");
        findings.push(FindingKind::PodsHeldBack.problem(summary).then(REMEDY));
    }
    if pending.unexamined > 0 {
        let pods = pending_pods(pending.unexamined, "has", "have");
        let summary = format!("{pods} not been checked, since there are so many kinds");
        findings.push(FindingKind::PodsUnknown.warning(summary).then(REMEDY));
    }

    if let Some(problem) = &status.pods.problem
        && problem.expected
    {
        let finding = FindingKind::PodsUnknown.at(Level::Warning, "Pending pods are not counted");
        findings.push(finding.because(&problem.message));
    }
    findings
}
