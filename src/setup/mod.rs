//! What an existing worker and its machine say about how new nodes have to be set up.
//!
//! `davit init` writes that into a config, and `davit check` names where a config differs from it.

mod differences;

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::backend::{self, Backend, Clues, InspectedNetwork, Inspection};
use crate::kubernetes::{Profile, Worker};
use crate::model::{
    Claim, Dialect, Distribution, KNOWN_STARTUP_TAINTS, Kubelet, NodeIp, Taint, is_public, names,
};
pub use differences::Severity;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const GLOBAL_IPV6: Ipv6Net =
    Ipv6Net::new_assert(std::net::Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);
const LOCAL_IPV6: Ipv6Net =
    Ipv6Net::new_assert(std::net::Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0), 7);

/// A Node of the cluster, with the machine that it is on.
pub struct Example<'a> {
    pub cluster: &'a Profile,
    pub machine: Inspection,
    dialect: &'a Dialect,
}

/// The machine that a Node is on, if that is in this cloud.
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

    let clues = Clues {
        id: id.as_deref(),
        name: node.name.split('.').next().unwrap_or_default(),
        addresses: &node.addresses(),
    };
    backend.inspect(&clues).await
}

impl<'a> Example<'a> {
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

    /// The controller of k3s and RKE2 writes providerIDs of its own, and so does not count.
    pub fn has_controller_manager(&self) -> bool {
        let node = self.node();
        let has_id = matches!((self.dialect.claim)(&node.provider_id), Claim::Machine(_));

        // davit's own Nodes set their providerID and labels themselves where there is none.
        if names::is_machine_name(&node.name) {
            return has_id && !node.external_addresses.is_empty();
        }
        has_id && node.labels.contains_key(INSTANCE_TYPE)
    }

    /// The machine's network that holds the Node's address.
    pub fn cluster_network(&self) -> Option<&InspectedNetwork> {
        let addresses = &self.node().internal_addresses;
        let mut networks = self.machine.networks.iter();
        networks.find(|network| network.address.is_some_and(|own| addresses.contains(&own)))
    }

    /// A private address that is in none of the machine's networks, as a VPN gives.
    pub fn foreign_address(&self) -> Option<IpAddr> {
        let address = self
            .node()
            .internal_addresses
            .iter()
            .find(|address| address.is_ipv4())?;
        (!is_public(*address) && self.cluster_network().is_none()).then_some(*address)
    }

    pub fn has_public_overlay(&self) -> bool {
        let mut addresses = self.node().overlay_addresses.iter();
        addresses.any(|address| address.is_ipv4() && is_public(*address))
    }

    pub fn is_dual_stack(&self) -> bool {
        self.node().pod_ranges.len() > 1
    }

    /// The `nodeIP` that puts a new Node beside this one. Empty if the default route does that.
    pub fn node_ip(&self) -> Vec<NodeIp> {
        let ranges = &self.node().pod_ranges;
        if ranges.iter().all(|range| matches!(range, IpNet::V4(_))) {
            return Vec::from_iter(self.private_node_ip());
        }

        let choice = |range: &IpNet| match range {
            IpNet::V4(_) => self
                .private_node_ip()
                .unwrap_or(NodeIp::Within(Ipv4Net::default().into())),
            IpNet::V6(_) => self.ipv6_node_ip(),
        };
        ranges.iter().map(choice).collect()
    }

    /// `None` if the IPv4 address of the default route is the right one.
    pub fn private_node_ip(&self) -> Option<NodeIp> {
        let network = self
            .cluster_network()
            .filter(|network| !network.is_default)?;

        // With `nodeIP`, k3s's flannel would move to the private interface, away from the others.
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

    /// Those that the Node registered with, or that its CNI asks for.
    pub fn startup_taints(&self) -> Vec<Taint> {
        let node = self.node();
        let registered = node
            .agent_flag("node-taint")
            .flat_map(|list| list.split(','));
        let cilium_key = self.cluster.cilium_taint.as_ref();
        let of_cilium = cilium_key.map(|key| format!("{key}=true:NoExecute"));
        let spelt = registered.chain(of_cilium.as_deref());

        let mut taints: Vec<Taint> = Vec::new();
        for taint in spelt.filter_map(|text| text.parse::<Taint>().ok()) {
            let is_new = taints.iter().all(|earlier| earlier.key != taint.key);
            let is_known = KNOWN_STARTUP_TAINTS.contains(&taint.key.as_str());
            if is_new && (is_known || cilium_key == Some(&taint.key)) {
                taints.push(taint);
            }
        }
        taints
    }

    /// Those of the kubelet's settings that are no default.
    pub fn kubelet(&self) -> Kubelet {
        let mut kubelet = self.cluster.kubelet.clone();
        let inherited = self.cluster.distribution.map(Distribution::kubelet);
        let defaults = Kubelet::default().over(&inherited.unwrap_or_default());

        kubelet.max_pods = kubelet
            .max_pods
            .filter(|count| *count != Kubelet::DEFAULT_MAX_PODS);
        kubelet
            .eviction_hard
            .retain(|signal, threshold| defaults.eviction_hard.get(signal) != Some(threshold));
        kubelet
    }
}

/// The 34 of `v1.34.1+k3s1`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}
