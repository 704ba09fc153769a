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

/// One with an operator or effect that is not known here tolerates nothing, so it is left out.
pub fn tolerations(given: Option<Vec<core::Toleration>>) -> Vec<Toleration> {
    let convert = |toleration: core::Toleration| {
        let value = match toleration.operator.as_deref() {
            None | Some("" | "Equal") => Some(toleration.value.unwrap_or_default().into()),
            Some("Exists") => None,
            Some(_) => return None,
        };
        let effect = match toleration.effect.as_deref() {
            None | Some("") => None,
            Some(effect) => Some(effect.parse().ok()?),
        };
        let key = toleration.key.filter(|key| !key.is_empty()).map(Text::from);
        Some(Toleration { key, value, effect })
    };
    given.into_iter().flatten().filter_map(convert).collect()
}

pub fn host_ports(spec: &core::PodSpec) -> Vec<HostPort> {
    let sidecars = spec
        .init_containers
        .iter()
        .flatten()
        .filter(|init| is_sidecar(init));
    let mut host_ports = Vec::new();
    for container in sidecars.chain(&spec.containers) {
        for port in container.ports.iter().flatten() {
            let Some(number) = port.host_port.filter(|number| *number > 0) else {
                continue;
            };
            let address = port.host_ip.as_deref();
            let address = address.filter(|address| !["", "0.0.0.0"].contains(address));
            host_ports.push(HostPort {
                port: number,
                protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
                address: address.map(Text::from),
            });
        }
    }
    host_ports
}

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

pub fn soft_spread_keys(spec: &core::PodSpec) -> Vec<Text> {
    let mut keys = Vec::new();
    for constraint in spec.topology_spread_constraints.iter().flatten() {
        if constraint.when_unsatisfiable == "ScheduleAnyway" {
            keys.push(constraint.topology_key.as_str().into());
        }
    }

    let affinity = spec.affinity.as_ref();
    if let Some(apart) = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref()) {
        let preferred = &apart.preferred_during_scheduling_ignored_during_execution;
        for term in preferred.iter().flatten() {
            keys.push(term.pod_affinity_term.topology_key.as_str().into());
        }
    }
    keys
}

pub fn add_affinity(spec: &mut PodSpec, affinity: core::Affinity, pod: &PodTemplate) {
    let of_node = affinity.node_affinity.unwrap_or_default();
    spec.node_affinity = of_node
        .required_during_scheduling_ignored_during_execution
        .map(node_selector);
    if matches!(spec.owner, Owner::DaemonSet(_)) {
        spec.node_affinity = spec.node_affinity.take().and_then(without_node_name);
    }

    let near = affinity.pod_affinity.unwrap_or_default();
    for term in near
        .required_during_scheduling_ignored_during_execution
        .into_iter()
        .flatten()
    {
        if namespaces_of(&term, pod).is_err() {
            spec.unknown_constraint =
                Some("a pod affinity that selects namespaces by label".into());
        }
        spec.affinity.push(affinity_term(term, pod));
    }

    let apart = affinity.pod_anti_affinity.unwrap_or_default();
    for term in apart
        .required_during_scheduling_ignored_during_execution
        .into_iter()
        .flatten()
    {
        spec.anti_affinity.push(affinity_term(term, pod));
    }
}

/// A DaemonSet pins each of its pods to one Node, and makes another for a new Node.
fn without_node_name(mut affinity: NodeSelector) -> Option<NodeSelector> {
    for term in &mut affinity.0 {
        term.fields = Selector::default();
        if term.labels.0.is_empty() {
            return None;
        }
    }
    Some(affinity)
}

/// The API server has already merged `matchLabelKeys` into the selector. Namespaces that cannot be
/// told count as all, which is the safe side for an anti-affinity.
fn affinity_term(term: core::PodAffinityTerm, pod: &PodTemplate) -> AffinityTerm {
    AffinityTerm {
        namespaces: namespaces_of(&term, pod).unwrap_or_default(),
        topology_key: term.topology_key.into(),
        selector: label_selector(term.label_selector),
    }
}

/// davit does not watch namespaces, so of their labels it knows only the one with the name.
struct SelectsByLabel;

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
