//! The constraints that depend on other Nodes' pods: affinity, anti-affinity and topology spread.
//!
//! The cluster is counted once for each kind of pod. What a plan adds is counted at each question.

use std::collections::{BTreeMap, BTreeSet};

use super::pods::Replicas;
use super::{AffinityTerm, Misfit, Node, PodTemplate, Scene, Spread};
use crate::model::Text;

/// What the pods that stay where they are mean for one kind of pod.
pub struct Topology<'a> {
    pod: &'a PodTemplate,
    /// The domains that anti-affinity closes to it, as a label's key and value.
    closed: BTreeSet<(&'a Text, &'a Text)>,
    /// The domains with a pod that all of its affinity terms match.
    inviting: BTreeSet<(&'a Text, &'a Text)>,
    /// One for each of its spread constraints.
    domains: Vec<Domains<'a>>,
}

/// The pods that a spread constraint counts, in each domain that it counts.
struct Domains<'a> {
    counts: BTreeMap<&'a Text, u32>,
    emptiest_first: Vec<(u32, &'a Text)>,
}

/// What a plan adds to the cluster.
#[derive(Default)]
pub struct Additions<'a> {
    pub nodes: Vec<&'a Node>,
    pub pods: Vec<(&'a PodTemplate, &'a Node)>,
}

impl<'a> Topology<'a> {
    pub fn of(pod: &'a PodTemplate, scene: &Scene<'a>) -> Self {
        let mut topology = Self {
            pod,
            closed: BTreeSet::new(),
            inviting: BTreeSet::new(),
            domains: Vec::new(),
        };

        for replicas @ (other, _) in scene.cluster.pods.with_anti_affinity() {
            scene.spend(1);
            for term in other
                .spec
                .anti_affinity
                .iter()
                .filter(|term| term.matches(pod))
            {
                topology.closed.extend(domains_of(term, replicas, scene));
            }
        }
        for term in &pod.spec.anti_affinity {
            for replicas in matching(term, scene) {
                topology.closed.extend(domains_of(term, replicas, scene));
            }
        }
        for term in &pod.spec.affinity {
            for replicas in matching(term, scene).filter(|(other, _)| attracts(pod, other)) {
                topology.inviting.extend(domains_of(term, replicas, scene));
            }
        }
        for spread in &pod.spec.spread {
            topology.domains.push(Domains::count(spread, pod, scene));
        }
        topology
    }

    pub fn check(&self, node: &Node, added: &Additions, scene: &Scene) -> Result<(), Misfit> {
        self.check_anti_affinity(node, added)?;
        self.check_affinity(node, added)?;
        for (spread, domains) in self.pod.spec.spread.iter().zip(&self.domains) {
            domains.check(spread, self.pod, node, added, scene)?;
        }
        Ok(())
    }

    fn check_anti_affinity(&self, node: &Node, added: &Additions) -> Result<(), Misfit> {
        for (key, value) in node.labels.iter() {
            if self.closed.contains(&(key, value)) {
                return Err(Misfit::AntiAffinity(key.clone()));
            }
        }

        for (other, host) in &added.pods {
            let own = self
                .pod
                .spec
                .anti_affinity
                .iter()
                .filter(|term| term.matches(other));
            let theirs = other
                .spec
                .anti_affinity
                .iter()
                .filter(|term| term.matches(self.pod));
            for term in own.chain(theirs) {
                if share_domain(&term.topology_key, node, host) {
                    return Err(Misfit::AntiAffinity(term.topology_key.clone()));
                }
            }
        }
        Ok(())
    }

    fn check_affinity(&self, node: &Node, added: &Additions) -> Result<(), Misfit> {
        let terms = &self.pod.spec.affinity;
        let hosts = || {
            let attracting = added
                .pods
                .iter()
                .filter(|(other, _)| attracts(self.pod, other));
            attracting.map(|(_, host)| *host)
        };
        let is_in_a_domain = |host: &Node| {
            terms
                .iter()
                .any(|term| host.labels.get(&term.topology_key).is_some())
        };

        for AffinityTerm {
            topology_key: key, ..
        } in terms
        {
            let Some(value) = node.labels.get(key) else {
                return Err(Misfit::Affinity(key.clone()));
            };
            let is_invited = self.inviting.contains(&(key, value))
                || hosts().any(|host| share_domain(key, node, host));
            // Otherwise, pods with an affinity to their own kind could never start.
            let is_first = self.inviting.is_empty()
                && !hosts().any(is_in_a_domain)
                && attracts(self.pod, self.pod);
            if !is_invited && !is_first {
                return Err(Misfit::Affinity(key.clone()));
            }
        }
        Ok(())
    }
}

impl<'a> Domains<'a> {
    fn count(spread: &Spread, pod: &PodTemplate, scene: &Scene<'a>) -> Self {
        let mut counts = BTreeMap::new();
        scene.spend(scene.cluster.nodes.len());
        for node in scene.cluster.nodes.values() {
            if let Some(domain) = counted_domain(spread, pod, node, scene) {
                counts.insert(domain, 0);
            }
        }

        for replicas @ (other, _) in scene.cluster.pods.replicas_in(&pod.namespace) {
            scene.spend(1);
            if !is_counted(spread, pod, other) {
                continue;
            }
            for node in scene.hosts_of(replicas) {
                if let Some(domain) = counted_domain(spread, pod, node, scene) {
                    *counts.entry(domain).or_default() += 1;
                }
            }
        }

        let mut emptiest_first =
            Vec::from_iter(counts.iter().map(|(domain, count)| (*count, *domain)));
        emptiest_first.sort_by_key(|(count, _)| *count);
        Self {
            counts,
            emptiest_first,
        }
    }

    fn check(
        &self,
        spread: &Spread,
        pod: &PodTemplate,
        node: &Node,
        added: &Additions,
        scene: &Scene,
    ) -> Result<(), Misfit> {
        let key = &spread.topology_key;
        let Some(own_domain) = node.labels.get(key) else {
            return Err(Misfit::SpreadLabel(key.clone()));
        };

        let count_before = |domain| self.counts.get(domain).copied().unwrap_or(0);
        let mut changed = BTreeMap::new();
        for node in &added.nodes {
            if let Some(domain) = counted_domain(spread, pod, node, scene) {
                changed.insert(domain, count_before(domain));
            }
        }
        for (_, host) in added
            .pods
            .iter()
            .filter(|(other, _)| is_counted(spread, pod, other))
        {
            if let Some(domain) = counted_domain(spread, pod, host, scene) {
                *changed.entry(domain).or_insert(count_before(domain)) += 1;
            }
        }

        let new_domains = changed
            .keys()
            .filter(|domain| !self.counts.contains_key(*domain));
        let has_enough_domains =
            self.counts.len() + new_domains.count() >= spread.min_domains as usize;
        let least_besides = |left_out: Option<&Text>| {
            let unchanged = self.emptiest_first.iter().copied();
            let unchanged = unchanged.filter(|(_, domain)| !changed.contains_key(domain));
            let changed = changed.iter().map(|(domain, count)| (*count, *domain));
            let others = unchanged.take(2).chain(changed);
            let others = others.filter(|(_, domain)| Some(*domain) != left_out);
            let least = others.map(|(count, _)| count).min();
            least.filter(|_| has_enough_domains).unwrap_or(0)
        };

        let own_count = changed
            .get(own_domain)
            .copied()
            .unwrap_or(count_before(own_domain));
        let with_pod = own_count + u32::from(spread.selector.matches(&pod.labels));
        if with_pod <= least_besides(None) + spread.max_skew {
            return Ok(());
        }

        let drained = scene.drained.first();
        let drained_domain = drained.and_then(|drained| drained.labels.get(key));
        let is_cause = !spread.honors_taints
            && drained_domain.is_some_and(|domain| domain != own_domain)
            && with_pod <= least_besides(drained_domain) + spread.max_skew;
        if is_cause {
            return Err(Misfit::SpreadCountsDrainedNode(key.clone()));
        }
        Err(Misfit::Spread(key.clone()))
    }
}

/// The Node's domain, if the constraint counts the Node at all.
fn counted_domain<'n>(
    spread: &Spread,
    pod: &PodTemplate,
    node: &'n Node,
    scene: &Scene,
) -> Option<&'n Text> {
    let spec = &pod.spec;
    let has_all_keys = spec
        .spread
        .iter()
        .all(|any| node.labels.get(&any.topology_key).is_some());
    let is_unselected = spread.honors_node_affinity && !spec.selects(node);
    let is_tainted = spread.honors_taints && scene.untolerated(spec, node).is_some();

    if !has_all_keys || is_unselected || is_tainted {
        return None;
    }
    node.labels.get(&spread.topology_key)
}

/// The scheduler counts no pod at all for an empty selector.
fn is_counted(spread: &Spread, pod: &PodTemplate, other: &PodTemplate) -> bool {
    other.namespace == pod.namespace
        && !other.is_terminating
        && !spread.selector.0.is_empty()
        && spread.selector.matches(&other.labels)
}

/// One and the same pod has to match all affinity terms.
fn attracts(pod: &PodTemplate, other: &PodTemplate) -> bool {
    pod.spec.affinity.iter().all(|term| term.matches(other))
}

fn share_domain(key: &str, one: &Node, other: &Node) -> bool {
    let domain = one.labels.get(key);
    domain.is_some() && domain == other.labels.get(key)
}

fn matching<'a>(term: &'a AffinityTerm, scene: &Scene<'a>) -> impl Iterator<Item = Replicas<'a>> {
    let pods = &scene.cluster.pods;
    let mut candidates = Vec::new();
    match &term.namespaces {
        Some(namespaces) => {
            candidates.extend(namespaces.iter().flat_map(|name| pods.replicas_in(name)))
        }
        None => candidates.extend(pods.replicas()),
    }

    scene.spend(candidates.len());
    candidates
        .into_iter()
        .filter(|(other, _)| term.matches(other))
}

fn domains_of<'a>(
    term: &'a AffinityTerm,
    replicas: Replicas<'a>,
    scene: &Scene<'a>,
) -> impl Iterator<Item = (&'a Text, &'a Text)> {
    let key = &term.topology_key;
    let hosts = scene.hosts_of(replicas);
    hosts.filter_map(move |node| Some((key, node.labels.get(key)?)))
}
