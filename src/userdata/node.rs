//! Translates a group's labels, taints and kubelet settings into the flags that a kubelet takes.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use super::Subject;
use crate::model::names::{check_label_key, check_label_value};
use crate::model::{Gpu, NodeIp, NodeSpec, Offer, Taint, is_role_label};
use crate::settings::{Place, Texts};

/// Stands in a providerID for the machine's id, which only the machine can fill in.
pub const OWN_ID: &str = "{id}";

const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub type Labels = BTreeMap<String, String>;
/// A flag of the kubelet, without its dashes, and its value.
pub type Flag = (&'static str, String);

/// Reads `nodeIP`, which has one range, or one of each family for a dual-stack cluster.
pub fn read_node_ip(texts: &Texts, at: &Place<'_>) -> Vec<NodeIp> {
    let mut choices: Vec<NodeIp> = Vec::new();
    for text in texts.to_vec() {
        let Some(choice) = at.parse::<NodeIp>(&text) else {
            continue;
        };

        let has_family = |earlier: &NodeIp| earlier.is_ipv6() == choice.is_ipv6();
        if choices.iter().any(has_family) {
            at.error(
                "a Node has one address of each family; give at most one IPv4 range or \
                 `private`, and one IPv6 range",
            );
        }
        choices.push(choice);
    }
    choices
}

/// Reports the labels that a kubelet may not set, for a group whose kubelets set their own labels.
///
/// `source` is the config key of the group's user data.
pub fn check_labels(spec: &NodeSpec, source: &str, at: &Place<'_>) {
    const REMEDY: &str = "use a domain of your own, or node.kubernetes.io";
    for key in unsettable_labels(spec) {
        at.key("labels").key(key).error(format!(
            "a kubelet may not set this label on its own Node, and would not start; {REMEDY}"
        ));
    }

    if !kubelet_may_set(&spec.gpu_label) {
        at.key(source).error(format!(
            "a kubelet may not set the `gpuLabel` {:?} on its own Node; {REMEDY}",
            spec.gpu_label
        ));
    }
}

/// The keys of the labels that neither the kubelet nor davit sets.
pub fn unsettable_labels(spec: &NodeSpec) -> impl Iterator<Item = &String> {
    let keys = spec.labels.keys();
    keys.filter(|key| !kubelet_may_set(key) && !is_role_label(key))
}

/// Whether a label is allowed in `--node-labels`. A kubelet refuses to start with any other.
pub fn kubelet_may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_within = |parent: &&str| {
        let rest = domain.strip_suffix(parent);
        rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };

    !RESERVED_DOMAINS.iter().any(is_within)
        || KUBELET_DOMAINS.iter().any(is_within)
        || KUBELET_LABELS.contains(&key)
}

/// The GPU that the group declares, or else that of the machine type.
pub fn gpu<'a>(spec: &'a NodeSpec, offer: &'a Offer) -> Option<&'a Gpu> {
    let of_type = offer.shape.as_ref().and_then(|shape| shape.gpu.as_ref());
    spec.gpu.as_ref().or(of_type).filter(|gpu| gpu.count > 0)
}

/// The group's labels and the GPU label.
pub fn own_labels(subject: &Subject<'_>) -> Labels {
    let spec = &subject.group.node;
    let mut labels = Labels::new();
    if let Some(gpu) = gpu(spec, subject.offer) {
        labels.insert(spec.gpu_label.clone(), gpu.model.clone());
    }
    labels.extend(spec.labels.clone());
    labels
}

/// The part of [`own_labels`] that a Node can register with.
pub fn kubelet_labels(subject: &Subject<'_>) -> Labels {
    let mut labels = own_labels(subject);
    labels.retain(|key, _| kubelet_may_set(key));
    labels
}

/// The cloud controller manager's labels that a kubelet can set when the cluster has no such
/// manager.
pub fn cloud_labels(offer: &Offer) -> Labels {
    let mut labels = offer.labels.clone();
    labels.retain(|key, value| {
        kubelet_may_set(key) && check_label_key(key).is_ok() && check_label_value(value).is_ok()
    });
    labels
}

/// The flags for the kubelet settings that the group sets. Other settings keep the cluster's
/// values.
pub fn resource_flags(spec: &NodeSpec) -> Vec<Flag> {
    let own = &spec.kubelet;
    let merged = spec.effective_kubelet();
    let mut flags = Vec::new();

    if let Some(count) = own.max_pods {
        flags.push(("max-pods", count.to_string()));
    }
    if !own.kube_reserved.is_empty() {
        flags.push(("kube-reserved", pairs(&merged.kube_reserved, '=').join(",")));
    }
    if !own.system_reserved.is_empty() {
        let reserved = pairs(&merged.system_reserved, '=');
        flags.push(("system-reserved", reserved.join(",")));
    }
    if !own.eviction_hard.is_empty() {
        flags.push(("eviction-hard", pairs(&merged.eviction_hard, '<').join(",")));
    }
    flags
}

/// Formats each entry as its key, the separator and its value.
pub fn pairs(map: &BTreeMap<String, impl Display>, separator: char) -> Vec<String> {
    map.iter()
        .map(|(key, value)| format!("{key}{separator}{value}"))
        .collect()
}

/// The map with each value as text.
pub fn as_text(map: &BTreeMap<String, impl Display>) -> BTreeMap<&String, String> {
    map.iter()
        .map(|(key, value)| (key, value.to_string()))
        .collect()
}

pub fn taint_json(taint: &Taint) -> Value {
    json!({"key": taint.key, "value": taint.value, "effect": taint.effect.name()})
}

pub fn taints(spec: &NodeSpec) -> Vec<String> {
    spec.initial_taints()
        .iter()
        .map(ToString::to_string)
        .collect()
}

/// The providerID that the group expects, complete except for [`OWN_ID`].
pub fn provider_id(subject: &Subject<'_>) -> String {
    let form = &subject.group.provider_id;
    form.replace("{location}", &subject.offer.location.name)
        .replace("{name}", subject.name)
}
