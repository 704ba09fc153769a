//! Turns a group's description of its nodes into the kubelet's terms.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use ipnet::IpNet;

use super::Subject;
use crate::model::names::{check_label_key, check_label_value};
use crate::model::{Gpu, Kubelet, NodeSpec, Offer};
use crate::settings::Place;

/// Stands in a providerID for the machine's id, which only the machine can fill in.
pub const OWN_ID: &str = "{id}";

const PRIVATE_RANGES: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];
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

/// Which of a machine's addresses its Node advertises.
#[derive(PartialEq, Eq, derive_more::Display)]
pub enum NodeIp {
    #[display("private")]
    Private,
    Within(IpNet),
}

impl NodeIp {
    pub fn ranges(&self) -> Vec<String> {
        match self {
            Self::Private => PRIVATE_RANGES.map(String::from).into(),
            Self::Within(range) => vec![range.to_string()],
        }
    }
}

impl FromStr for NodeIp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "private" => Ok(Self::Private),
            range => (range.parse().map(|it: IpNet| Self::Within(it.trunc()))).map_err(|_| {
                format!("{text:?} is not a range; write `private`, or a CIDR such as 10.0.0.0/16")
            }),
        }
    }
}

/// For a group whose labels the node sets on itself. `source` is the key of its user data.
pub fn check_labels(spec: &NodeSpec, source: &str, at: &Place<'_>) {
    const REMEDY: &str = "use a domain of your own, or node.kubernetes.io";
    for key in spec.labels.keys().filter(|key| !kubelet_may_set(key)) {
        at.key("labels").key(key).fault(format!(
            "a kubelet may not set this label on itself, and would not start; {REMEDY}"
        ));
    }
    if !kubelet_may_set(&spec.gpu_label) {
        at.key(source).fault(format!(
            "a kubelet may not set the `gpuLabel` {:?} on itself; {REMEDY}",
            spec.gpu_label
        ));
    }
}

/// A kubelet refuses to start with any other label in `--node-labels`.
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

pub fn gpu<'a>(spec: &'a NodeSpec, offer: &'a Offer) -> Option<&'a Gpu> {
    let of_type = offer.shape.as_ref().and_then(|shape| shape.gpu.as_ref());
    spec.gpu.as_ref().or(of_type).filter(|gpu| gpu.count > 0)
}

/// The group's labels and the GPU label.
pub fn own_labels(subject: &Subject<'_>) -> Labels {
    let spec = &subject.group.node;
    let gpu = gpu(spec, subject.offer).map(|gpu| (spec.gpu_label.clone(), gpu.model.clone()));
    gpu.into_iter().chain(spec.labels.clone()).collect()
}

/// Those of a controller manager's labels that a kubelet can set in its place.
pub fn cloud_labels(offer: &Offer) -> Labels {
    let mut labels = offer.labels.clone();
    labels.retain(|key, value| {
        kubelet_may_set(key) && check_label_key(key).is_ok() && check_label_value(value).is_ok()
    });
    labels
}

/// The flags that decide what pods can have.
///
/// Each is given even when empty, for a flag replaces the whole of what the cluster's kubelet
/// config or the distribution says, and the template node knows of neither.
pub fn resource_flags(kubelet: &Kubelet) -> Vec<Flag> {
    vec![
        ("max-pods", kubelet.max_pods.to_string()),
        (
            "kube-reserved",
            pairs(&kubelet.kube_reserved, '=').join(","),
        ),
        (
            "system-reserved",
            pairs(&kubelet.system_reserved, '=').join(","),
        ),
        (
            "eviction-hard",
            pairs(&kubelet.eviction_hard, '<').join(","),
        ),
    ]
}

pub fn pairs(map: &BTreeMap<String, impl Display>, between: char) -> Vec<String> {
    let pair = |(key, value)| format!("{key}{between}{value}");
    map.iter().map(pair).collect()
}

pub fn taints(spec: &NodeSpec) -> Vec<String> {
    spec.taints.iter().map(ToString::to_string).collect()
}

/// The providerID that the group expects, complete but for [`OWN_ID`].
pub fn provider_id(subject: &Subject<'_>) -> String {
    let form = &subject.group.provider_id;
    form.replace("{location}", &subject.offer.location.name)
        .replace("{name}", subject.name)
}
