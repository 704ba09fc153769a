//! Shares pending pods that ask for a spread among the locations.

use std::collections::BTreeSet;

use super::{Demand, Situation};
use crate::model::Text;
use crate::scheduling::{Node, PodSpec};

/// Ties each pod to the domain with the fewest replicas, among those that can take it. `hosts` has
/// the Node of each replica that runs.
pub fn share_out(
    demand: Demand,
    spec: &PodSpec,
    key: &str,
    hosts: &[&Node],
    situation: &Situation,
) -> Vec<Demand> {
    let offers = &situation.offers;
    let takers = offers
        .iter()
        .zip(&demand.takers)
        .filter(|(_, takes)| **takes);
    let domains = BTreeSet::from_iter(takers.filter_map(|(offer, _)| offer.node.labels.get(key)));

    // A single replica is as well spread in one location as in another.
    if domains.is_empty() || demand.count == 1 && hosts.is_empty() {
        return vec![demand];
    }

    let mut shares = Vec::new();
    for domain in &domains {
        let mut share = Demand {
            count: 0,
            ..demand.clone()
        };
        for (takes, offer) in share.takers.iter_mut().zip(offers) {
            *takes &= offer.node.labels.get(key) == Some(domain);
        }
        shares.push((replicas_in(domain, key, hosts), share));
    }

    let most = most_per_domain(spec, key, &domains, hosts, situation);
    let replicas = |(running, share): &(u32, Demand)| running + share.count;
    for _ in 0..demand.count {
        match shares.iter_mut().min_by_key(|share| replicas(share)) {
            Some(emptiest) if replicas(emptiest) < most => emptiest.1.count += 1,
            _ => break,
        }
    }
    shares.into_iter().map(|(_, share)| share).collect()
}

/// Under a strict spread, a domain in which nothing can be bought holds back all the others.
fn most_per_domain(
    spec: &PodSpec,
    key: &str,
    for_sale: &BTreeSet<&Text>,
    hosts: &[&Node],
    situation: &Situation,
) -> u32 {
    let Some(spread) = spec
        .spread
        .iter()
        .find(|spread| *spread.topology_key == *key)
    else {
        return u32::MAX;
    };

    let mut others = BTreeSet::new();
    for node in situation.cluster.nodes.values() {
        let is_unselected = spread.honors_node_affinity && !spec.selects(node);
        let is_tainted = spread.honors_taints && spec.untolerated(node).is_some();
        if !is_unselected && !is_tainted {
            others.extend(
                node.labels
                    .get(key)
                    .filter(|domain| !for_sale.contains(domain)),
            );
        }
    }

    if for_sale.len() + others.len() < spread.min_domains as usize {
        return spread.max_skew;
    }
    let fewest = others
        .into_iter()
        .map(|domain| replicas_in(domain, key, hosts))
        .min();
    fewest.map_or(u32::MAX, |fewest| fewest.saturating_add(spread.max_skew))
}

fn replicas_in(domain: &Text, key: &str, hosts: &[&Node]) -> u32 {
    let there = hosts
        .iter()
        .filter(|host| host.labels.get(key) == Some(domain));
    there.count() as u32
}
