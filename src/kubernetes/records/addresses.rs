//! The addresses at which a Node is reached.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::model::is_public;

/// The annotations in which CNIs publish the address of their tunnels. Other CNIs use the Node's
/// InternalIP.
const OVERLAY_ANNOTATIONS: [&str; 4] = [
    "flannel.alpha.coreos.com/public-ip",
    "flannel.alpha.coreos.com/public-ipv6",
    "projectcalico.org/IPv4Address",
    "projectcalico.org/IPv6Address",
];
const CALICO_IP_IN_IP: &str = "projectcalico.org/IPv4IPIPTunnelAddr";

pub fn internal(node: &Node) -> Vec<IpAddr> {
    of_type(node, "InternalIP")
}

pub fn external(node: &Node) -> Vec<IpAddr> {
    of_type(node, "ExternalIP")
}

pub fn of_overlay(node: &Node) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for key in OVERLAY_ANNOTATIONS {
        let Some(text) = node.annotations().get(key) else {
            continue;
        };

        // Calico appends the length of the network's prefix.
        let address = text.split('/').next().unwrap_or(text);
        if let Ok(address) = address.parse() {
            addresses.push(address);
        }
    }
    addresses
}

/// The public addresses that the Node uses for traffic within the cluster.
pub fn public_in_cluster(node: &Node) -> Box<[IpAddr]> {
    // Hetzner's controller manager reports no InternalIP unless it is given a network.
    let mut in_use = internal(node);
    if in_use.is_empty() {
        in_use = external(node);
    }

    in_use.extend(of_overlay(node));
    in_use.retain(|address| is_public(*address));
    in_use.into()
}

pub fn has_public_ip_in_ip(node: &Node) -> bool {
    let is_public_ipv4 = |address: IpAddr| address.is_ipv4() && is_public(address);
    node.annotations().contains_key(CALICO_IP_IN_IP)
        && of_overlay(node).into_iter().any(is_public_ipv4)
}

fn of_type(node: &Node, wanted: &str) -> Vec<IpAddr> {
    let Some(status) = &node.status else {
        return Vec::new();
    };

    let addresses = status.addresses.iter().flatten();
    addresses
        .filter(|address| address.type_ == wanted)
        .filter_map(|address| address.address.parse().ok())
        .collect()
}
