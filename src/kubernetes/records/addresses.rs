//! The addresses at which a Node is reached.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::model::is_public;

/// Where CNIs note the end of their tunnels. Those that do not use the Node's InternalIP.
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
    let annotations = node.annotations();
    let texts = OVERLAY_ANNOTATIONS
        .iter()
        .filter_map(|key| annotations.get(*key));
    // Calico adds the length of the network's prefix.
    let addresses = texts.filter_map(|text| text.split('/').next()?.parse().ok());
    addresses.collect()
}

/// Those of its addresses for traffic within the cluster that are public.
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
    let all = node
        .status
        .iter()
        .flat_map(|status| status.addresses.iter().flatten());
    let matching = all.filter(|address| address.type_ == wanted);
    matching
        .filter_map(|address| address.address.parse().ok())
        .collect()
}
