//! The constraints that depend on the pods of other Nodes: pod affinity, pod anti-affinity and
//! topology spread. A domain is the set of Nodes that share one value of a topology key.
//!
//! The existing pods are counted once for each pod template. The pods and Nodes that a packing adds
//! are counted again at each check.

use std::collections::{BTreeMap, BTreeSet};

use super::pods::Replicas;
use super::{AffinityTerm, Misfit, Node, PodTemplate, Scene, Spread};
use crate::model::Text;

/// How the pods that stay where they are constrain the pods of one template.
pub struct Topology<'a> {
    pod: &'a PodTemplate,
    /// The domains that anti-affinity forbids, each as a label's key and value.
    forbidden: BTreeSet<(&'a Text, &'a Text)>,
    /// The domains with a pod that matches all of the affinity terms.
    attracting: BTreeSet<(&'a Text, &'a Text)>,
    /// One entry for each spread constraint.
    spreads: Vec<SpreadCounts<'a>>,
}

/// How many matching pods each domain of one spread constraint has.
struct SpreadCounts<'a> {
    spread: &'a Spread,
    pod: &'a PodTemplate,
    counts: BTreeMap<&'a Text, u32>,
    emptiest_first: Vec<(u32, &'a Text)>,
}

/// The new Nodes and the placed pods that a packing adds to the cluster.
#[derive(Default)]
pub struct Additions<'a> {
    pub nodes: Vec<&'a Node>,
    pub pods: Vec<(&'a PodTemplate, &'a Node)>,
}

impl<'a> Topology<'a> {
    pub fn of(pod: &'a PodTemplate, scene: &Scene<'a>) -> Self {
        // Anti-affinity applies in both directions: other pods' terms, and this pod's own.
        let mut forbidden = BTreeSet::new();
        for replicas @ (other, _) in scene.cluster.pods.with_anti_affinity() {
            scene.spend(1);
            for term in anti_affinity_against(other, pod) {
                forbidden.extend(domains_of(term, replicas, scene));
            }
        }
        for term in &pod.spec.anti_affinity {
            for replicas in matching(term, scene) {
                forbidden.extend(domains_of(term, replicas, scene));
            }
        }

        let mut attracting = BTreeSet::new();
        for term in &pod.spec.affinity {
            for replicas @ (other, _) in matching(term, scene) {
                if has_affinity_to(pod, other) {
                    attracting.extend(domains_of(term, replicas, scene));
                }
            }
        }

        let spreads = pod
            .spec
            .spread
            .iter()
            .map(|spread| SpreadCounts::of(spread, pod, scene))
            .collect();

        Self {
            pod,
            forbidden,
            attracting,
            spreads,
        }
    }

    pub fn check(&self, node: &Node, added: &Additions, scene: &Scene) -> Result<(), Misfit> {
        self.check_anti_affinity(node, added)?;
        self.check_affinity(node, added)?;
        for spread in &self.spreads {
            spread.check(node, added, scene)?;
        }
        Ok(())
    }

    fn check_anti_affinity(&self, node: &Node, added: &Additions) -> Result<(), Misfit> {
        for (key, value) in node.labels.iter() {
            if self.forbidden.contains(&(key, value)) {
                return Err(Misfit::AntiAffinity(key.clone()));
            }
        }

        for (other, other_node) in &added.pods {
            let own_terms = anti_affinity_against(self.pod, other);
            let their_terms = anti_affinity_against(other, self.pod);

            for term in own_terms.chain(their_terms) {
                if share_domain(&term.topology_key, node, other_node) {
                    return Err(Misfit::AntiAffinity(term.topology_key.clone()));
                }
            }
        }
        Ok(())
    }

    fn check_affinity(&self, node: &Node, added: &Additions) -> Result<(), Misfit> {
        for term in &self.pod.spec.affinity {
            let key = &term.topology_key;
            let Some(value) = node.labels.get(key) else {
                return Err(Misfit::Affinity(key.clone()));
            };

            let has_match_in_domain = self.attracting.contains(&(key, value))
                || self
                    .nodes_of_added_matches(added)
                    .any(|other| share_domain(key, node, other));
            if !has_match_in_domain && !self.is_first_of_its_kind(added) {
                return Err(Misfit::Affinity(key.clone()));
            }
        }
        Ok(())
    }

    /// Whether the pod has an affinity to its own kind, and no domain has such a pod yet. The
    /// scheduler lets this pod go anywhere, because the workload could never start otherwise.
    fn is_first_of_its_kind(&self, added: &Additions) -> bool {
        let terms = &self.pod.spec.affinity;
        let is_in_a_domain = |node: &Node| {
            terms
                .iter()
                .any(|term| node.labels.get(&term.topology_key).is_some())
        };

        self.attracting.is_empty()
            && !self.nodes_of_added_matches(added).any(is_in_a_domain)
            && has_affinity_to(self.pod, self.pod)
    }

    /// The Node of each added pod that matches all of the affinity terms.
    fn nodes_of_added_matches<'n>(&self, added: &Additions<'n>) -> impl Iterator<Item = &'n Node> {
        added
            .pods
            .iter()
            .filter(|(other, _)| has_affinity_to(self.pod, other))
            .map(|(_, node)| *node)
    }
}

impl<'a> SpreadCounts<'a> {
    fn of(spread: &'a Spread, pod: &'a PodTemplate, scene: &Scene<'a>) -> Self {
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

            for node in scene.nodes_of(replicas) {
                if let Some(domain) = counted_domain(spread, pod, node, scene) {
                    *counts.entry(domain).or_default() += 1;
                }
            }
        }

        let mut emptiest_first: Vec<_> = counts
            .iter()
            .map(|(domain, count)| (*count, *domain))
            .collect();
        emptiest_first.sort_by_key(|(count, _)| *count);

        Self {
            spread,
            pod,
            counts,
            emptiest_first,
        }
    }

    fn check(&self, node: &Node, added: &Additions, scene: &Scene) -> Result<(), Misfit> {
        let spread = self.spread;
        let key = &spread.topology_key;
        let Some(own_domain) = node.labels.get(key) else {
            return Err(Misfit::SpreadLabel(key.clone()));
        };

        let changed = self.counts_changed_by(added, scene);
        let own_count = match changed.get(own_domain) {
            Some(count) => *count,
            None => self.count_in(own_domain),
        };
        let with_pod = own_count + u32::from(spread.selector.matches(&self.pod.labels));
        if with_pod <= self.global_minimum(&changed, None) + spread.max_skew {
            return Ok(());
        }

        // The remedy differs if the pod would fit without the drained Node's empty domain.
        if !spread.honors_taints
            && let Some(drained) = scene.drained.first()
            && let Some(drained_domain) = drained.labels.get(key)
            && drained_domain != own_domain
            && with_pod <= self.global_minimum(&changed, Some(drained_domain)) + spread.max_skew
        {
            return Err(Misfit::SpreadCountsDrainedNode(key.clone()));
        }
        Err(Misfit::Spread(key.clone()))
    }

    fn count_in(&self, domain: &Text) -> u32 {
        self.counts.get(domain).copied().unwrap_or(0)
    }

    /// The new count of each domain that gets a Node or a matching pod.
    fn counts_changed_by<'n>(
        &self,
        added: &Additions<'n>,
        scene: &Scene,
    ) -> BTreeMap<&'n Text, u32> {
        let Self { spread, pod, .. } = *self;
        let mut changed = BTreeMap::new();

        for node in &added.nodes {
            if let Some(domain) = counted_domain(spread, pod, node, scene) {
                changed.insert(domain, self.count_in(domain));
            }
        }

        for (other, node) in &added.pods {
            if is_counted(spread, pod, other)
                && let Some(domain) = counted_domain(spread, pod, node, scene)
            {
                *changed.entry(domain).or_insert(self.count_in(domain)) += 1;
            }
        }
        changed
    }

    /// The lowest count in any domain but `ignored`. As in the scheduler, it is zero while there
    /// are fewer domains than `minDomains`.
    fn global_minimum(&self, changed: &BTreeMap<&Text, u32>, ignored: Option<&Text>) -> u32 {
        let new_domains = changed
            .keys()
            .filter(|domain| !self.counts.contains_key(**domain))
            .count();
        if self.counts.len() + new_domains < self.spread.min_domains as usize {
            return 0;
        }

        // The two emptiest unchanged domains are enough, because at most one of them is ignored.
        let unchanged = self
            .emptiest_first
            .iter()
            .copied()
            .filter(|(_, domain)| !changed.contains_key(*domain))
            .take(2);

        unchanged
            .chain(changed.iter().map(|(domain, count)| (*count, *domain)))
            .filter(|(_, domain)| Some(*domain) != ignored)
            .map(|(count, _)| count)
            .min()
            .unwrap_or(0)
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
        .all(|constraint| node.labels.get(&constraint.topology_key).is_some());
    let is_unselected = spread.honors_node_affinity && !spec.selects(node);
    let is_tainted = spread.honors_taints && scene.untolerated(spec, node).is_some();

    if !has_all_keys || is_unselected || is_tainted {
        return None;
    }
    node.labels.get(&spread.topology_key)
}

/// Whether the constraint of `pod` counts `other`. The scheduler counts no pod for an empty
/// selector.
fn is_counted(spread: &Spread, pod: &PodTemplate, other: &PodTemplate) -> bool {
    other.namespace == pod.namespace
        && !other.is_terminating
        && !spread.selector.0.is_empty()
        && spread.selector.matches(&other.labels)
}

/// Whether `other` matches all of the pod's affinity terms. One pod has to match them all.
fn has_affinity_to(pod: &PodTemplate, other: &PodTemplate) -> bool {
    pod.spec.affinity.iter().all(|term| term.matches(other))
}

/// The pod's anti-affinity terms that match `other`.
fn anti_affinity_against<'a>(
    pod: &'a PodTemplate,
    other: &PodTemplate,
) -> impl Iterator<Item = &'a AffinityTerm> {
    pod.spec
        .anti_affinity
        .iter()
        .filter(|term| term.matches(other))
}

fn share_domain(key: &str, one: &Node, other: &Node) -> bool {
    let domain = one.labels.get(key);
    domain.is_some() && domain == other.labels.get(key)
}

/// The existing pods that the term matches.
fn matching<'a>(term: &'a AffinityTerm, scene: &Scene<'a>) -> impl Iterator<Item = Replicas<'a>> {
    let pods = &scene.cluster.pods;
    let candidates: Vec<_> = match &term.namespaces {
        Some(namespaces) => namespaces
            .iter()
            .flat_map(|name| pods.replicas_in(name))
            .collect(),
        None => pods.replicas().collect(),
    };

    scene.spend(candidates.len());
    candidates
        .into_iter()
        .filter(|(other, _)| term.matches(other))
}

/// The domain of each replica under the term's topology key.
fn domains_of<'a>(
    term: &'a AffinityTerm,
    replicas: Replicas<'a>,
    scene: &Scene<'a>,
) -> impl Iterator<Item = (&'a Text, &'a Text)> {
    let key = &term.topology_key;
    scene
        .nodes_of(replicas)
        .filter_map(|node| node.labels.get(key))
        .map(move |value| (key, value))
}
