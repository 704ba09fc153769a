//! Checks that moving pods would not leave a workload less spread than it is.

use std::collections::{BTreeMap, BTreeSet};

use super::{HOSTNAME_LABEL, Node, Pod, PodSpec, Scene, WorkloadId, is_location_key};
use crate::model::Text;

/// Replicas that are on several Nodes stay on at least this many, so that one failure does not take
/// them all.
const MIN_NODES: usize = 2;
/// Replicas that ask for a spread over hosts or racks stay in at least this many domains. With a
/// higher number, such a workload would keep every small machine that it has ever run on.
const MIN_REQUESTED_DOMAINS: usize = 3;

/// For each of these workloads, the Node of each replica that stays where it is.
pub fn nodes_of_replicas<'a>(
    scene: &Scene<'a>,
    workloads: impl IntoIterator<Item = WorkloadId<'a>>,
) -> BTreeMap<WorkloadId<'a>, Vec<&'a Node>> {
    let mut by_workload: BTreeMap<_, _> = workloads
        .into_iter()
        .map(|workload| (workload, Vec::new()))
        .collect();
    let namespaces: BTreeSet<_> = by_workload
        .keys()
        .map(|workload| workload.namespace)
        .collect();

    for namespace in namespaces {
        for replicas @ (template, _) in scene.cluster.pods.replicas_in(namespace) {
            scene.spend(1);
            if !template.is_terminating
                && let Some(nodes) = by_workload.get_mut(&template.workload_id())
            {
                nodes.extend(scene.nodes_of(replicas));
            }
        }
    }
    by_workload
}

/// `moves` holds each pod of the scene's drained Nodes, with the Node that it goes to.
pub fn keeps_spreads<'a>(scene: &Scene<'a>, moves: &[(&'a Pod, &Node)]) -> bool {
    let mut moves_by_workload = BTreeMap::<WorkloadId, Vec<(&Pod, &Node)>>::new();
    for &(pod, destination) in moves {
        let template = &pod.template;
        if template.workload.is_some() || template.spec.spread_keys().next().is_some() {
            let moves = moves_by_workload.entry(template.workload_id()).or_default();
            moves.push((pod, destination));
        }
    }

    // Both maps have the same keys, so their values line up.
    let staying = nodes_of_replicas(scene, moves_by_workload.keys().copied());
    for (staying, moves) in staying.into_values().zip(moves_by_workload.values()) {
        let mut before = staying.clone();
        let mut after = staying;
        for (pod, destination) in moves {
            if let Some(origin) = scene.cluster.nodes.get(&pod.node) {
                before.push(origin);
            }
            after.push(destination);
        }

        if let Some((pod, _)) = moves.first()
            && !is_as_spread(pod.spec(), &before, &after)
        {
            return false;
        }
    }
    true
}

/// `before` and `after` hold the Node of each replica of the pod's workload.
fn is_as_spread(pod: &PodSpec, before: &[&Node], after: &[&Node]) -> bool {
    let keeps_domains = |key: &str, enough: usize| {
        let required = count_by(key, before).len().min(enough);
        count_by(key, after).len() >= required
    };
    if !keeps_domains(HOSTNAME_LABEL, MIN_NODES) {
        return false;
    }

    pod.spread_keys().all(|key| {
        if !is_location_key(key) {
            return keeps_domains(key, MIN_REQUESTED_DOMAINS);
        }
        keeps_domains(key, usize::MAX) && skew(key, after) <= skew(key, before).max(1)
    })
}

fn count_by<'n>(key: &str, nodes: &[&'n Node]) -> BTreeMap<&'n Text, usize> {
    let mut counts = BTreeMap::new();
    for domain in nodes.iter().filter_map(|node| node.labels.get(key)) {
        *counts.entry(domain).or_default() += 1;
    }
    counts
}

fn skew(key: &str, nodes: &[&Node]) -> usize {
    let counts = count_by(key, nodes);
    let most = counts.values().max().unwrap_or(&0);
    let fewest = counts.values().min().unwrap_or(&0);
    most - fewest
}
