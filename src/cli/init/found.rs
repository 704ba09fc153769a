//! Shows what an existing worker has told.

use itertools::Itertools;

use crate::model::is_public;
use crate::setup::Example;
use crate::status::printable;

/// Flags of a k3s or RKE2 agent that the config covers, or that concern only that one machine.
const COVERED_FLAGS: [&str; 11] = [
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
const COVERED_KUBELET_FLAGS: [&str; 6] = [
    "cloud-provider",
    "eviction-hard",
    "kube-reserved",
    "max-pods",
    "provider-id",
    "system-reserved",
];

pub fn show(example: &Example) {
    let Example {
        cluster, machine, ..
    } = example;
    let node = example.node();

    let distribution = match cluster.distribution {
        Some(distribution) => distribution.name(),
        None if node.is_talos() => "Talos",
        None => "unknown",
    };
    let addresses = node.internal_addresses.iter().map(|address| {
        let reach = if is_public(*address) {
            "public"
        } else {
            "private"
        };
        format!("{address} ({reach})")
    });
    let kubelet = &cluster.kubelet;
    let reserves = format!(
        "{} CPU, {} memory",
        kubelet.reserved("cpu"),
        kubelet.reserved("memory")
    );
    let static_pods = cluster
        .static_pods
        .iter()
        .map(|(name, amount)| format!("{name}={amount}"));
    let labels = machine
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"));

    let rows = [
        (
            "Distribution",
            format!("{distribution} {}", node.kubelet_version),
        ),
        ("Endpoint", cluster.endpoint.iter().join("")),
        (
            "Controller manager",
            if example.has_controller_manager() {
                "yes"
            } else {
                "no"
            }
            .to_owned(),
        ),
        ("Node address", addresses.format(", ").to_string()),
        (
            "CNI tunnels end at",
            node.overlay_addresses.iter().join(", "),
        ),
        (
            "Start-up taints",
            example.startup_taints().iter().join(", "),
        ),
        ("Kubelet reserves", reserves),
        ("Static pods", static_pods.format(", ").to_string()),
        ("Location", machine.location.name.to_string()),
        ("Image", machine.image.iter().join("")),
        (
            "Networks",
            machine
                .networks
                .iter()
                .map(|network| &network.name)
                .join(", "),
        ),
        (
            "Firewalls",
            machine
                .firewalls
                .iter()
                .map(|firewall| &firewall.name)
                .join(", "),
        ),
        ("Machine labels", labels.format(", ").to_string()),
        ("Flags not copied", flags_left_out(example).join(", ")),
    ];

    eprintln!(
        "\n{}",
        printable(&format!(
            "Node {}, on the machine {}:",
            node.name, machine.name
        ))
    );
    for (heading, value) in rows.iter().filter(|(_, value)| !value.is_empty()) {
        eprintln!("  {heading:<20}{}", printable(value));
    }
    eprintln!();
}

/// Only their names, since a value could be a secret. A server's flags are for servers.
fn flags_left_out(example: &Example) -> Vec<String> {
    let node = example.node();
    if node.is_control_plane {
        return Vec::new();
    }

    let own = node.agent_flags.iter().map(|(name, _)| name.clone());
    let own = own.filter(|name| !COVERED_FLAGS.contains(&name.as_str()));
    let of_kubelet = node
        .agent_flag("kubelet-arg")
        .filter_map(|flag| flag.split('=').next());
    let of_kubelet = of_kubelet.filter(|name| !COVERED_KUBELET_FLAGS.contains(name));
    own.chain(of_kubelet.map(|name| format!("kubelet-arg {name}")))
        .unique()
        .collect()
}
