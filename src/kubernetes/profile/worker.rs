//! What a Node object reveals about how its machine was set up.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::fleet::Node;
use crate::kubernetes::records::addresses;
use crate::model::{Distribution, Quantity, Taint, names};

const CONTROL_PLANE_ROLES: [&str; 3] = ["control-plane", "master", "etcd"];

#[derive(Clone, Debug, Default)]
pub struct Worker {
    pub name: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub is_ready: bool,
    /// In a small cluster, a control plane node may be the only model there is.
    pub is_control_plane: bool,
    /// Such as `v1.34.1+k3s1`.
    pub kubelet_version: String,
    pub os_image: String,
    pub runtime: String,
    pub architecture: String,
    pub internal_addresses: Vec<IpAddr>,
    pub external_addresses: Vec<IpAddr>,
    /// The addresses at which its CNI's tunnels end, if the CNI publishes them.
    pub overlay_addresses: Vec<IpAddr>,
    /// The range of the cluster's primary IP family comes first.
    pub pod_ranges: Vec<IpNet>,
    pub has_public_ip_in_ip: bool,
    /// The flags of its k3s or RKE2 process, without their dashes. Tokens are masked there.
    pub agent_flags: Vec<(String, String)>,
    pub disk: Quantity,
    pub max_pods: Quantity,
}

impl From<core::Node> for Worker {
    fn from(node: core::Node) -> Self {
        let record = Node::from(node.clone());
        let spec = node.spec.clone().unwrap_or_default();
        let status = node.status.clone().unwrap_or_default();
        let info = status.node_info.unwrap_or_default();

        let has_role = |role: &&str| {
            let label = format!("node-role.kubernetes.io/{role}");
            node.labels().contains_key(&label)
        };
        let pod_ranges = spec.pod_cidrs.iter().flatten();

        Self {
            name: record.reference.name,
            provider_id: record.reference.provider_id,
            labels: node.labels().clone(),
            taints: record.spec.taints.clone(),
            is_ready: record.state.is_ready(),
            is_control_plane: CONTROL_PLANE_ROLES.iter().any(has_role),
            kubelet_version: info.kubelet_version,
            os_image: info.os_image,
            runtime: info.container_runtime_version,
            architecture: info.architecture,
            internal_addresses: addresses::internal(&node),
            external_addresses: addresses::external(&node),
            overlay_addresses: addresses::of_overlay(&node),
            pod_ranges: pod_ranges.filter_map(|range| range.parse().ok()).collect(),
            has_public_ip_in_ip: record.has_public_ip_in_ip,
            agent_flags: agent_flags(node.annotations()),
            disk: record.capacity.get("ephemeral-storage"),
            max_pods: record.spec.allocatable.get("pods"),
        }
    }
}

impl Worker {
    /// The Node with the lowest value is the best model for new ones. The criteria are listed from
    /// the worst to the least important.
    pub fn unsuitability(&self) -> impl Ord + use<> {
        let is_dedicated_server = self.provider_id.starts_with("hrobot://")
            || self.provider_id.starts_with("hcloud://bm-");
        let os = self.labels.get("kubernetes.io/os");
        let is_windows = os.is_some_and(|os| os != "linux");

        [
            is_dedicated_server || is_windows,
            // One of davit's own machines would only mirror its config.
            names::is_machine_name(&self.name),
            self.is_control_plane,
            !self.is_ready,
            !self.taints.is_empty(),
            self.architecture != "amd64",
        ]
    }

    pub fn is_talos(&self) -> bool {
        self.os_image.starts_with("Talos")
    }

    /// Recognizes k3s and RKE2, which put their names into the kubelet's version.
    pub fn rancher_distribution(&self) -> Option<Distribution> {
        for distribution in [Distribution::K3s, Distribution::Rke2] {
            let suffix = format!("+{}", distribution.name());
            if self.kubelet_version.contains(&suffix) {
                return Some(distribution);
            }
        }
        None
    }

    /// Every value of one flag of k3s or RKE2.
    pub fn agent_flag(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.agent_flags
            .iter()
            .filter(move |(name, _)| name == wanted)
            .map(|(_, value)| value.as_str())
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        [&self.internal_addresses[..], &self.external_addresses].concat()
    }
}

/// k3s and RKE2 annotate their Node with their variables and arguments, which include the settings
/// from their config files.
fn agent_flags(annotations: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let mut flags = Vec::new();
    for program in ["k3s", "rke2"] {
        let annotation = |name: &str| {
            let key = format!("{program}.io/{name}");
            annotations.get(&key).map_or("", String::as_str)
        };

        let words: Vec<String> = serde_json::from_str(annotation("node-args")).unwrap_or_default();
        flags.extend(parse_flags(words));

        let mut variables: BTreeMap<String, String> =
            serde_json::from_str(annotation("node-env")).unwrap_or_default();
        if let Some(url) = variables.remove(&format!("{}_URL", program.to_uppercase())) {
            flags.push(("server".to_owned(), url));
        }
    }
    flags
}

/// Understands `--name=value`, `--name value`, and `--name` alone, which means true.
fn parse_flags(words: Vec<String>) -> Vec<(String, String)> {
    let mut flags = Vec::new();
    let mut words = words.into_iter().peekable();

    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else {
            continue;
        };
        let (name, value) = match flag.split_once('=') {
            Some((name, value)) => (name, Some(value.to_owned())),
            None => (flag, words.next_if(|next| !next.starts_with("--"))),
        };
        flags.push((name.to_owned(), value.unwrap_or("true".to_owned())));
    }
    flags
}
