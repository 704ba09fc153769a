//! A pod's tolerations, affinities, spread constraints and host ports.

use k8s_openapi::api::core::v1 as core;

use super::requests::is_sidecar;
use super::selectors::{label_selector, node_selector};
use crate::model::Text;
use crate::scheduling::{
    AffinityTerm, HostPort, NodeSelector, Operator, Owner, PodSpec, PodTemplate, Requirement,
    Selector, Spread, Toleration,
};

const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub fn tolerations(given: Option<Vec<core::Toleration>>) -> Vec<Toleration> {
    given.into_iter().flatten().filter_map(toleration).collect()
}

/// Returns `None` for an operator or effect that davit does not know, which then tolerates nothing.
fn toleration(given: core::Toleration) -> Option<Toleration> {
    let value = match given.operator.as_deref() {
        None | Some("" | "Equal") => Some(given.value.unwrap_or_default().into()),
        Some("Exists") => None,
        Some(_) => return None,
    };
    let effect = match given.effect.as_deref() {
        None | Some("") => None,
        Some(effect) => Some(effect.parse().ok()?),
    };

    let key = given.key.filter(|key| !key.is_empty()).map(Text::from);
    Some(Toleration { key, value, effect })
}

pub fn host_ports(spec: &core::PodSpec) -> Vec<HostPort> {
    let init_containers = spec.init_containers.iter().flatten();
    let sidecars = init_containers.filter(|container| is_sidecar(container));

    let mut host_ports = Vec::new();
    for container in sidecars.chain(&spec.containers) {
        for port in container.ports.iter().flatten() {
            let Some(number) = port.host_port.filter(|number| *number > 0) else {
                continue;
            };

            let address = match port.host_ip.as_deref() {
                None | Some("" | "0.0.0.0") => None,
                Some(address) => Some(address.into()),
            };
            host_ports.push(HostPort {
                port: number,
                protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
                address,
            });
        }
    }
    host_ports
}

/// The topology spread constraints that the scheduler enforces.
pub fn spreads(
    given: Option<Vec<core::TopologySpreadConstraint>>,
    pod: &PodTemplate,
) -> Vec<Spread> {
    let mut spreads = Vec::new();
    for constraint in given.into_iter().flatten() {
        if constraint.when_unsatisfiable == "ScheduleAnyway" {
            continue;
        }

        let mut selector = label_selector(constraint.label_selector);
        for key in constraint.match_label_keys.into_iter().flatten() {
            if let Some(value) = pod.labels.get(&key) {
                selector.0.push(Requirement::one_of(key, [value.clone()]));
            }
        }

        spreads.push(Spread {
            topology_key: constraint.topology_key.into(),
            selector,
            max_skew: constraint.max_skew.unsigned_abs(),
            min_domains: constraint.min_domains.unwrap_or(1).unsigned_abs(),
            honors_node_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        });
    }
    spreads
}

/// The topology keys over which the pod prefers to be spread, without requiring it.
pub fn soft_spread_keys(spec: &core::PodSpec) -> Vec<Text> {
    let mut keys = Vec::new();
    for constraint in spec.topology_spread_constraints.iter().flatten() {
        if constraint.when_unsatisfiable == "ScheduleAnyway" {
            keys.push(constraint.topology_key.as_str().into());
        }
    }

    if let Some(affinity) = &spec.affinity
        && let Some(anti_affinity) = &affinity.pod_anti_affinity
    {
        let preferred = &anti_affinity.preferred_during_scheduling_ignored_during_execution;
        for term in preferred.iter().flatten() {
            keys.push(term.pod_affinity_term.topology_key.as_str().into());
        }
    }
    keys
}

/// Adds the required node affinity, pod affinity and pod anti-affinity to `spec`.
pub fn add_affinity(spec: &mut PodSpec, affinity: core::Affinity, pod: &PodTemplate) {
    let node_affinity = affinity.node_affinity.unwrap_or_default();
    let required = node_affinity.required_during_scheduling_ignored_during_execution;
    spec.node_affinity = required.map(node_selector);
    if matches!(spec.owner, Owner::DaemonSet(_)) {
        spec.node_affinity = spec.node_affinity.take().and_then(without_node_name);
    }

    let pod_affinity = affinity.pod_affinity.unwrap_or_default();
    let required = pod_affinity.required_during_scheduling_ignored_during_execution;
    for term in required.into_iter().flatten() {
        if namespaces_of(&term, pod).is_err() {
            spec.unknown_constraint =
                Some("a pod affinity that selects namespaces by label".into());
        }
        spec.affinity.push(affinity_term(term, pod));
    }

    let anti_affinity = affinity.pod_anti_affinity.unwrap_or_default();
    let required = anti_affinity.required_during_scheduling_ignored_during_execution;
    for term in required.into_iter().flatten() {
        spec.anti_affinity.push(affinity_term(term, pod));
    }
}

/// Removes the part of a DaemonSet pod's affinity that pins it to its Node, since the DaemonSet
/// would create another pod for a new Node. Returns `None` if the rest matches every Node.
fn without_node_name(mut affinity: NodeSelector) -> Option<NodeSelector> {
    for term in &mut affinity.0 {
        term.fields = Selector::default();
        if term.labels.0.is_empty() {
            return None;
        }
    }
    Some(affinity)
}

/// The API server has already merged `matchLabelKeys` into the selector. If davit cannot tell which
/// namespaces the term selects, it assumes all, which is the safe side for an anti-affinity.
fn affinity_term(term: core::PodAffinityTerm, pod: &PodTemplate) -> AffinityTerm {
    AffinityTerm {
        namespaces: namespaces_of(&term, pod).unwrap_or_default(),
        topology_key: term.topology_key.into(),
        selector: label_selector(term.label_selector),
    }
}

/// davit does not watch namespaces, so the only label of theirs that it knows is their name.
struct SelectsByLabel;

/// The namespaces that a term selects, where `None` stands for all.
fn namespaces_of(
    term: &core::PodAffinityTerm,
    pod: &PodTemplate,
) -> Result<Option<Vec<Text>>, SelectsByLabel> {
    let listed = term.namespaces.iter().flatten();
    let mut names = Vec::from_iter(listed.map(|name| Text::from(name.as_str())));

    if term.namespace_selector.is_none() {
        if names.is_empty() {
            names.push(pod.namespace.clone());
        }
        return Ok(Some(names));
    }

    match &label_selector(term.namespace_selector.clone()).0[..] {
        [] => Ok(None),
        [only] if *only.key == *NAMESPACE_NAME_LABEL && only.operator == Operator::In => {
            names.extend(only.values.iter().cloned());
            Ok(Some(names))
        }
        _ => Err(SelectsByLabel),
    }
}
