//! The addresses at which a Node is reached.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

/// Where CNIs note the end of their tunnels. Those that do not use the Node's InternalIP.
const OVERLAY_ANNOTATIONS: [&str; 4] = [
    "flannel.alpha.coreos.com/public-ip",
    "flannel.alpha.coreos.com/public-ipv6",
    "projectcalico.org/IPv4Address",
    "projectcalico.org/IPv6Address",
];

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
