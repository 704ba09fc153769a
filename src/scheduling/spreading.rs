//! Whether moving pods would leave a workload less spread than it is.

use std::collections::{BTreeMap, BTreeSet};

use super::{Family, HOSTNAME_LABEL, Node, Pod, PodSpec, Scene, is_location_key};
use crate::model::Text;

/// Replicas that are on several Nodes stay on so many, so that one failure does not take them all.
const FEWEST_HOSTS: usize = 2;
/// Those that ask for a spread over hosts or racks stay on so many. With more, such a workload would
/// keep every small machine that it has ever been on.
const FEWEST_REQUESTED_DOMAINS: usize = 3;

/// The Node of each replica of these workloads that stays where it is.
pub fn hosts_of_replicas<'a>(
    scene: &Scene<'a>,
    families: impl IntoIterator<Item = Family<'a>>,
) -> BTreeMap<Family<'a>, Vec<&'a Node>> {
    let mut hosts = BTreeMap::from_iter(families.into_iter().map(|family| (family, Vec::new())));
    let namespaces = BTreeSet::from_iter(hosts.keys().map(|family| family.namespace));

    for namespace in namespaces {
        for replicas @ (template, _) in scene.cluster.pods.replicas_in(namespace) {
            scene.spend(1);
            if !template.is_terminating
                && let Some(known) = hosts.get_mut(&template.family())
            {
                known.extend(scene.hosts_of(replicas));
            }
        }
    }
    hosts
}

/// `moves` has each pod of the scene's drained Nodes, with the Node that it goes to.
pub fn keeps_spreads<'a>(scene: &Scene<'a>, moves: &[(&'a Pod, &Node)]) -> bool {
    let mut by_family = BTreeMap::<Family, Vec<(&Pod, &Node)>>::new();
    for &(pod, destination) in moves {
        let template = &pod.template;
        if template.workload.is_some() || template.spec.spread_keys().next().is_some() {
            let moved = by_family.entry(template.family()).or_default();
            moved.push((pod, destination));
        }
    }

    let staying = hosts_of_replicas(scene, by_family.keys().copied());
    staying
        .into_values()
        .zip(by_family.values())
        .all(|(staying, moved)| {
            let mut before = staying.clone();
            let mut after = staying;
            for (pod, destination) in moved {
                before.extend(scene.cluster.nodes.get(&pod.node).map(AsRef::as_ref));
                after.push(destination);
            }
            let first = moved.first();
            first.is_none_or(|(pod, _)| is_as_spread(pod.spec(), &before, &after))
        })
}

fn is_as_spread(pod: &PodSpec, before: &[&Node], after: &[&Node]) -> bool {
    let keeps = |key: &str, fewest: usize| {
        count_by(key, after).len() >= count_by(key, before).len().min(fewest)
    };
    let stays_even = |key: &str| skew(key, after) <= skew(key, before).max(1);

    keeps(HOSTNAME_LABEL, FEWEST_HOSTS)
        && pod.spread_keys().all(|key| {
            if is_location_key(key) {
                keeps(key, usize::MAX) && stays_even(key)
            } else {
                keeps(key, FEWEST_REQUESTED_DOMAINS)
            }
        })
}

fn count_by<'n>(key: &str, hosts: &[&'n Node]) -> BTreeMap<&'n Text, usize> {
    let mut counts = BTreeMap::new();
    for domain in hosts.iter().filter_map(|host| host.labels.get(key)) {
        *counts.entry(domain).or_default() += 1;
    }
    counts
}

fn skew(key: &str, hosts: &[&Node]) -> usize {
    let counts = count_by(key, hosts);
    let most = counts.values().max().unwrap_or(&0);
    let fewest = counts.values().min().unwrap_or(&0);
    most - fewest
}
