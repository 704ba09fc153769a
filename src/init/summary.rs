//! Shows the user what davit has read from the existing worker.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use itertools::Itertools;

use super::joining::yes_or_no;
use crate::kubernetes::Worker;
use crate::model::is_public;
use crate::setup::Example;
use crate::status::printable;

/// The flags of a k3s or RKE2 agent that the config covers, or that apply to only one machine.
const COVERED_AGENT_FLAGS: [&str; 11] = [
    "flannel-iface",
    "kubelet-arg",
    "node-external-ip",
    "node-ip",
    "node-label",
    "node-name",
    "node-taint",
    "selinux",
    "server",
    "token",
    "token-file",
];
/// The same for the flags that the agent passes on to the kubelet.
const COVERED_KUBELET_FLAGS: [&str; 6] = [
    "cloud-provider",
    "eviction-hard",
    "kube-reserved",
    "max-pods",
    "provider-id",
    "system-reserved",
];

pub fn show(example: &Example) {
    let title = format!(
        "Node {}, on the machine {}:",
        example.node().name,
        example.machine.name
    );
    eprintln!("\n{}", printable(&title));

    for (heading, value) in rows(example) {
        if !value.is_empty() {
            eprintln!("  {heading:<20}{}", printable(&value));
        }
    }
    eprintln!();
}

fn rows(example: &Example) -> Vec<(&'static str, String)> {
    let cluster = example.cluster;
    let machine = &example.machine;
    let node = example.node();

    let controller_manager = yes_or_no(example.has_controller_manager());
    let addresses = node.internal_addresses.iter().map(describe_address);
    let reserved = format!(
        "{} CPU, {} memory",
        cluster.kubelet.reserved("cpu"),
        cluster.kubelet.reserved("memory")
    );
    let networks = machine.networks.iter().map(|network| &network.name);
    let firewalls = machine.firewalls.iter().map(|firewall| &firewall.name);

    vec![
        ("Distribution", distribution_and_version(example)),
        ("Endpoint", list(&cluster.endpoint)),
        ("Controller manager", controller_manager.to_owned()),
        ("Node address", list(addresses)),
        ("CNI tunnels end at", list(&node.overlay_addresses)),
        ("Start-up taints", list(example.startup_taints())),
        ("Kubelet reserves", reserved),
        ("Static pods", key_value_list(&cluster.static_pods)),
        ("Location", machine.location.name.to_string()),
        ("Image", list(&machine.image)),
        ("Networks", list(networks)),
        ("Firewalls", list(firewalls)),
        ("Machine labels", key_value_list(&machine.labels)),
        ("Flags not copied", list(flags_not_copied(node))),
    ]
}

fn distribution_and_version(example: &Example) -> String {
    let node = example.node();
    let distribution = match example.cluster.distribution {
        Some(distribution) => distribution.name(),
        None if node.is_talos() => "Talos",
        None => "unknown",
    };
    format!("{distribution} {}", node.kubelet_version)
}

fn describe_address(address: &IpAddr) -> String {
    if is_public(*address) {
        format!("{address} (public)")
    } else {
        format!("{address} (private)")
    }
}

/// Returns only the names of the flags, because a value could be a secret.
fn flags_not_copied(node: &Worker) -> Vec<String> {
    // The flags of a control plane node do not apply to workers.
    if node.is_control_plane {
        return Vec::new();
    }

    let mut names = Vec::new();
    for (name, _) in &node.agent_flags {
        if !COVERED_AGENT_FLAGS.contains(&name.as_str()) {
            names.push(name.clone());
        }
    }
    for flag in node.agent_flag("kubelet-arg") {
        let name = flag.split_once('=').map_or(flag, |(name, _)| name);
        if !COVERED_KUBELET_FLAGS.contains(&name) {
            names.push(format!("kubelet-arg {name}"));
        }
    }

    names.into_iter().unique().collect()
}

fn list(values: impl IntoIterator<Item: Display>) -> String {
    values.into_iter().join(", ")
}

fn key_value_list(entries: &BTreeMap<String, impl Display>) -> String {
    list(entries.iter().map(|(key, value)| format!("{key}={value}")))
}
