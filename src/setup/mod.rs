//! Works out from an existing worker and its machine how new nodes have to be set up.
//!
//! `davit init` writes the result into a config, and `davit check` reports where a config differs.

mod differences;

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::backend::{self, Backend, InspectedNetwork, Inspection, NodeIdentity};
use crate::kubernetes::{Profile, Worker};
use crate::model::{
    Claim, Dialect, Distribution, KNOWN_STARTUP_TAINTS, Kubelet, NodeIp, Taint, is_public, names,
};
pub use differences::Severity;

pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const GLOBAL_IPV6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);
const LOCAL_IPV6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0), 7);

/// An existing Node and its machine, which new nodes should resemble.
pub struct Example<'a> {
    pub cluster: &'a Profile,
    pub machine: Inspection,
    dialect: &'a Dialect,
}

/// Looks up the machine that a Node runs on. Returns `None` if the machine is not in this cloud.
pub async fn inspect(
    node: &Worker,
    backend: &dyn Backend,
    dialect: &Dialect,
) -> backend::Result<Option<Inspection>> {
    let id = match (dialect.claim)(&node.provider_id) {
        Claim::Machine(id) => Some(id),
        Claim::Nothing => None,
        Claim::Foreign => return Ok(None),
    };

    let clues = NodeIdentity {
        id: id.as_deref(),
        name: node.name.split('.').next().unwrap_or_default(),
        addresses: &node.addresses(),
    };
    backend.inspect(&clues).await
}

impl<'a> Example<'a> {
    /// Returns `None` if the machine of the profile's worker is not in this cloud.
    pub async fn find(
        cluster: &'a Profile,
        backend: &dyn Backend,
        dialect: &'a Dialect,
    ) -> backend::Result<Option<Self>> {
        let machine = inspect(&cluster.worker, backend, dialect).await?;
        Ok(machine.map(|machine| Self {
            cluster,
            machine,
            dialect,
        }))
    }

    pub fn node(&self) -> &'a Worker {
        &self.cluster.worker
    }

    /// Whether the cloud's controller manager has initialised the Node. The controller that is built
    /// into k3s and RKE2 does not count, and can be told apart by the form of its providerIDs.
    pub fn has_controller_manager(&self) -> bool {
        let node = self.node();
        let claim = (self.dialect.claim)(&node.provider_id);
        if !matches!(claim, Claim::Machine(_)) {
            return false;
        }

        // Without a controller manager, davit's own Nodes set their providerID and labels
        // themselves, so for them only an external address shows that there is one.
        if names::is_machine_name(&node.name) {
            return !node.external_addresses.is_empty();
        }
        node.labels.contains_key(INSTANCE_TYPE_LABEL)
    }

    /// The network in which the machine has the Node's internal address.
    pub fn cluster_network(&self) -> Option<&InspectedNetwork> {
        let node_addresses = &self.node().internal_addresses;
        self.machine.networks.iter().find(|network| {
            network
                .address
                .is_some_and(|address| node_addresses.contains(&address))
        })
    }

    /// The Node's IPv4 address, if it is private but in none of the machine's networks, as with a VPN.
    pub fn foreign_address(&self) -> Option<IpAddr> {
        let addresses = &self.node().internal_addresses;
        let address = *addresses.iter().find(|address| address.is_ipv4())?;

        if is_public(address) || self.cluster_network().is_some() {
            return None;
        }
        Some(address)
    }

    /// Whether the CNI's tunnels to this Node end at a public IPv4 address.
    pub fn has_public_overlay(&self) -> bool {
        let mut addresses = self.node().overlay_addresses.iter();
        addresses.any(|address| address.is_ipv4() && is_public(*address))
    }

    pub fn is_dual_stack(&self) -> bool {
        self.node().pod_ranges.len() > 1
    }

    /// The `nodeIP` that puts a new Node in the same network as this one. It is empty if the address
    /// of the default route is the right one.
    pub fn node_ip(&self) -> Vec<NodeIp> {
        let pod_ranges = &self.node().pod_ranges;
        let is_ipv4_only = pod_ranges.iter().all(|range| matches!(range, IpNet::V4(_)));
        if is_ipv4_only {
            return self.private_node_ip().into_iter().collect();
        }

        let any_ipv4 = || NodeIp::Within(Ipv4Net::default().into());
        let node_ip_for = |range: &IpNet| match range {
            IpNet::V4(_) => self.private_node_ip().unwrap_or_else(any_ipv4),
            IpNet::V6(_) => self.ipv6_node_ip(),
        };
        pod_ranges.iter().map(node_ip_for).collect()
    }

    /// The `nodeIP` for IPv4, or `None` if the address of the default route is the right one.
    pub fn private_node_ip(&self) -> Option<NodeIp> {
        let network = self.cluster_network()?;
        if network.is_default {
            return None;
        }

        // With `nodeIP`, the flannel of k3s would move to the private interface, while the tunnels
        // of the other Nodes stay on the public one.
        if self.cluster.distribution == Some(Distribution::K3s) && self.has_public_overlay() {
            return None;
        }

        match network.range {
            Some(range) if self.machine.networks.len() > 1 => Some(NodeIp::Within(range)),
            _ => Some(NodeIp::Private),
        }
    }

    fn ipv6_node_ip(&self) -> NodeIp {
        let mut addresses = self.node().internal_addresses.iter();
        let is_local = addresses.any(|address| address.is_ipv6() && !is_public(*address));

        let range = if is_local { LOCAL_IPV6 } else { GLOBAL_IPV6 };
        NodeIp::Within(range.into())
    }

    /// The start-up taints that the Node registered with, and the one that Cilium expects.
    pub fn startup_taints(&self) -> Vec<Taint> {
        let registered = self
            .node()
            .agent_flag("node-taint")
            .flat_map(|list| list.split(','));
        let cilium_key = self.cluster.cilium_taint.as_ref();
        let cilium_taint = cilium_key.map(|key| format!("{key}=true:NoExecute"));

        let mut taints: Vec<Taint> = Vec::new();
        for text in registered.chain(cilium_taint.as_deref()) {
            let Ok(taint) = text.parse::<Taint>() else {
                continue;
            };

            let is_new = taints.iter().all(|earlier| earlier.key != taint.key);
            let is_known = KNOWN_STARTUP_TAINTS.contains(&taint.key.as_str());
            if is_new && (is_known || cilium_key == Some(&taint.key)) {
                taints.push(taint);
            }
        }
        taints
    }

    /// The kubelet's settings, without those that have their default value.
    pub fn kubelet(&self) -> Kubelet {
        let of_distribution = self.cluster.distribution.map(Distribution::kubelet);
        let defaults = Kubelet::default().over(&of_distribution.unwrap_or_default());

        let mut kubelet = self.cluster.kubelet.clone();
        if kubelet.max_pods == Some(Kubelet::DEFAULT_MAX_PODS) {
            kubelet.max_pods = None;
        }
        kubelet
            .eviction_hard
            .retain(|signal, threshold| defaults.eviction_hard.get(signal) != Some(threshold));
        kubelet
    }
}

/// Returns the minor number of a Kubernetes version, such as 34 for `v1.34.1+k3s1`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}
