//! Divides pending pods that ask for a spread over locations among those locations.

use std::collections::BTreeSet;

use super::{Demand, Situation};
use crate::model::Text;
use crate::scheduling::{Node, PodSpec};

/// The part of a demand that goes to one domain of the topology key.
struct Share {
    running_replicas: u32,
    demand: Demand,
}

impl Share {
    fn replicas(&self) -> u32 {
        self.running_replicas + self.demand.count
    }
}

/// Splits the demand into one for each domain of `key` that can run its pods. Each pod goes to the
/// domain with the fewest replicas. `running` holds the Node of each replica that already runs.
pub fn split_by_domain(
    demand: Demand,
    spec: &PodSpec,
    key: &str,
    running: &[&Node],
    situation: &Situation,
) -> Vec<Demand> {
    let offers = &situation.offers;
    let domains: BTreeSet<_> = demand
        .fitting(offers)
        .filter_map(|offer| offer.node.labels.get(key))
        .collect();

    // A single replica is as well spread in one location as in another.
    let is_only_replica = demand.count == 1 && running.is_empty();
    if domains.is_empty() || is_only_replica {
        return vec![demand];
    }

    let mut shares = Vec::new();
    for domain in &domains {
        let mut demand = demand.clone();
        demand.count = 0;
        for (fits, offer) in demand.fits_offer.iter_mut().zip(offers) {
            *fits &= offer.node.labels.get(key) == Some(domain);
        }

        shares.push(Share {
            running_replicas: replicas_in(domain, key, running),
            demand,
        });
    }

    let max_replicas = max_per_domain(spec, key, &domains, running, situation);
    for _ in 0..demand.count {
        match shares.iter_mut().min_by_key(|share| share.replicas()) {
            Some(emptiest) if emptiest.replicas() < max_replicas => emptiest.demand.count += 1,
            _ => break,
        }
    }

    shares.into_iter().map(|share| share.demand).collect()
}

/// How many replicas one domain may have. Under a strict spread, a domain in which nothing can be
/// bought limits all the others.
fn max_per_domain(
    spec: &PodSpec,
    key: &str,
    available: &BTreeSet<&Text>,
    running: &[&Node],
    situation: &Situation,
) -> u32 {
    let strict = spec
        .spread
        .iter()
        .find(|spread| *spread.topology_key == *key);
    let Some(spread) = strict else {
        return u32::MAX;
    };

    let mut unavailable = BTreeSet::new();
    for node in situation.cluster.nodes.values() {
        let is_unselected = spread.honors_node_affinity && !spec.selects(node);
        let is_tainted = spread.honors_taints && spec.untolerated(node).is_some();
        if is_unselected || is_tainted {
            continue;
        }

        if let Some(domain) = node.labels.get(key)
            && !available.contains(domain)
        {
            unavailable.insert(domain);
        }
    }

    // With fewer domains than `minDomains`, the scheduler takes the emptiest one to have no
    // replica.
    if available.len() + unavailable.len() < spread.min_domains as usize {
        return spread.max_skew;
    }

    let fewest = unavailable
        .into_iter()
        .map(|domain| replicas_in(domain, key, running))
        .min();
    fewest.map_or(u32::MAX, |fewest| fewest.saturating_add(spread.max_skew))
}

fn replicas_in(domain: &Text, key: &str, running: &[&Node]) -> u32 {
    running
        .iter()
        .filter(|node| node.labels.get(key) == Some(domain))
        .count() as u32
}
