//! What a managed firewall lets in. Everything may go out.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::clouds::hetzner::api::Rule;

/// Load balancers reach NodePorts through public addresses, and k3s's ServiceLB listens on 80 and
/// 443.
const OPEN_TO_ALL: [(&str, Option<&str>, &str); 7] = [
    ("icmp", None, "Ping and path MTU discovery"),
    ("tcp", Some("22"), "SSH"),
    ("tcp", Some("80"), "HTTP"),
    ("tcp", Some("443"), "HTTPS"),
    ("udp", Some("443"), "HTTP/3"),
    ("tcp", Some("30000-32767"), "NodePorts"),
    ("udp", Some("30000-32767"), "NodePorts"),
];
const OPEN_TO_NODES: [(&str, Option<&str>); 3] = [
    ("tcp", Some("1-65535")),
    ("udp", Some("1-65535")),
    ("esp", None),
];
/// Hetzner's limit for one rule.
const MAX_SOURCES: usize = 100;

/// `nodes` are the public addresses that the cluster's Nodes use among themselves.
pub fn for_nodes(nodes: &BTreeSet<IpAddr>) -> BTreeSet<Rule> {
    let rule = |protocol: &str, port: Option<&str>, sources: &[String], description: &str| Rule {
        direction: "in".to_owned(),
        protocol: protocol.to_owned(),
        port: port.map(str::to_owned),
        source_ips: sources.iter().cloned().collect(),
        description: Some(description.to_owned()),
    };

    let anywhere = ["0.0.0.0/0", "::/0"].map(String::from);
    let mut rules = BTreeSet::new();
    for (protocol, port, description) in OPEN_TO_ALL {
        rules.insert(rule(protocol, port, &anywhere, description));
    }

    let sources = Vec::from_iter(covering_ranges(nodes).iter().map(IpNet::to_string));
    if !sources.is_empty() {
        for (protocol, port) in OPEN_TO_NODES {
            rules.insert(rule(protocol, port, &sources, "The cluster's Nodes"));
        }
    }
    rules
}

/// With too many addresses for one rule, the ranges grow until they fit, so that no Node is cut
/// off.
fn covering_ranges(addresses: &BTreeSet<IpAddr>) -> BTreeSet<IpNet> {
    // A server has a whole /64, and its pods' traffic may come from any address in it.
    let own_range = |address: &IpAddr| {
        let length = if address.is_ipv4() { 32 } else { 64 };
        IpNet::new_assert(*address, length).trunc()
    };

    let mut ranges = BTreeSet::from_iter(addresses.iter().map(own_range));
    while ranges.len() > MAX_SOURCES {
        let widened = ranges
            .iter()
            .map(|range| range.supernet().unwrap_or(*range));
        ranges = widened.collect();
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_nodes_is_covered_by_one_rule() {
        let address = |index: u32| IpAddr::from((0x5000_0000 + index * 7919).to_be_bytes());
        let mut addresses = BTreeSet::from_iter((0..5000).map(address));
        addresses.insert("2001:db8:0:1::1".parse().unwrap());

        let ranges = covering_ranges(&addresses);
        assert!(ranges.len() <= MAX_SOURCES);
        for address in &addresses {
            assert!(ranges.iter().any(|range| range.contains(address)));
        }

        let few = covering_ranges(&addresses.into_iter().take(MAX_SOURCES).collect());
        assert!(few.iter().all(|range| range.prefix_len() == 32));
    }
}
