//! What a node needs on a private network: its address, a default route and resolvers.

use std::net::IpAddr;

use itertools::Itertools;

use super::file::JoinFile;
use super::{File, script};
use crate::model::NodeIp;
use crate::settings::Place;
use crate::userdata::fingerprint::Fingerprint;
use crate::userdata::node::read_node_ip;

/// The script that keeps restoring the default route and the resolvers.
pub const KEEPER_SCRIPT: &str = "/etc/davit/network.sh";
pub const RESOLVERS: &str = "/etc/systemd/resolved.conf.d/50-davit.conf";
// These placeholders stand in the agent's config until the join script fills in the real values.
const OWN_ADDRESS: &str = "{address}";
const OWN_IPV6_ADDRESS: &str = "{ipv6-address}";
pub const OWN_INTERFACE: &str = "{interface}";
/// The metric is above that of any route from DHCP, so that a public interface keeps its traffic.
const ROUTE_METRIC: u32 = 20_000;
/// The C library reads no more, and the kubelet passes no more on to pods.
const MAX_RESOLVERS: usize = 3;

pub struct Network {
    /// At most one of each family.
    pub node_ip: Vec<NodeIp>,
    pub gateway: Option<IpAddr>,
    pub dns: Vec<IpAddr>,
}

impl Network {
    pub fn read(file: &JoinFile, at: &Place<'_>) -> Self {
        let resolvers = file.dns.to_vec();
        if resolvers.len() > MAX_RESOLVERS {
            at.key("dns").error(format!(
                "a node uses at most {MAX_RESOLVERS} resolvers; list fewer"
            ));
        }

        let node_ip = read_node_ip(&file.node_ip, &at.key("nodeIP"));
        let gateway = match &file.gateway {
            Some(text) => read_address(text, &at.key("gateway")),
            None => None,
        };
        let mut dns = Vec::new();
        for (index, text) in resolvers.iter().enumerate() {
            dns.extend(read_address(text, &at.key("dns").item(index)));
        }

        Self {
            node_ip,
            gateway,
            dns,
        }
    }

    pub fn add_to(&self, fingerprint: &mut Fingerprint) {
        fingerprint.add("nodeIP", &self.node_ip);
        fingerprint.add("gateway", self.gateway);
        fingerprint.add("dns", &self.dns);
    }

    /// The placeholders for the node's addresses in the agent's config, if `nodeIP` is set.
    pub fn own_addresses(&self) -> Option<String> {
        if self.node_ip.is_empty() {
            return None;
        }
        Some(self.node_ip.iter().copied().map(placeholder_for).join(","))
    }

    pub fn needs_keeper(&self) -> bool {
        self.gateway.is_some() || !self.dns.is_empty()
    }

    /// The files that set the default route and the resolvers.
    ///
    /// Images differ in what manages their interfaces, and any such manager may drop a route or
    /// rewrite resolv.conf with a new lease. A loop that puts both back works with all of them.
    pub fn files(&self) -> Vec<File> {
        let mut files = Vec::new();
        let mut lines = vec!["while :; do".to_owned()];

        if let Some(gateway) = self.gateway {
            lines.push(format!(
                "  ip route add default via {gateway} metric {ROUTE_METRIC} 2>/dev/null || :"
            ));
        }

        if !self.dns.is_empty() {
            let servers = self.dns.iter().join(" ");
            let settings = ["[Resolve]".to_owned(), format!("DNS={servers}")];
            files.push(File::text(RESOLVERS, 0o644, &settings));

            // The script puts each server at the top of resolv.conf, so it takes them in reverse.
            let servers = self.dns.iter().rev().join(" ");
            lines.push(format!(
                r#"  servers=({servers})
  for server in "${{servers[@]}}"; do
    [[ -d /run/systemd/resolve ]] || grep -qsx "nameserver $server" /etc/resolv.conf || {{
      others=$(cat /etc/resolv.conf || :)
      printf 'nameserver %s\n%s\n' "$server" "$others" >/etc/resolv.conf
    }}
  done"#
            ));
        }

        lines.push("  sleep 2\ndone".to_owned());
        if self.needs_keeper() {
            files.push(script::bash(KEEPER_SCRIPT, lines));
        }
        files
    }
}

fn read_address(text: &str, at: &Place<'_>) -> Option<IpAddr> {
    let address = text.trim().parse().ok();
    if address.is_none() {
        at.error(format!(
            "{text:?} is not an IP address; write one such as 10.0.0.1"
        ));
    }
    address
}

fn placeholder_for(node_ip: NodeIp) -> &'static str {
    if node_ip.is_ipv6() {
        OWN_IPV6_ADDRESS
    } else {
        OWN_ADDRESS
    }
}

/// Commands that fill the node's address into `config`, or fail while there is none. They also fill
/// in its interface, unless the commands for another address have done so.
pub fn find_node_ip(node_ip: NodeIp, config: &str) -> Vec<String> {
    let ranges = node_ip.ranges().join(" ");
    let mut commands = vec![
        format!("ranges=({ranges})"),
        r#"for range in "${ranges[@]}"; do"#.to_owned(),
        "  while read -r _ device _ address _; do".to_owned(),
    ];
    if node_ip == NodeIp::Private {
        // The bridges of container runtimes have private addresses too.
        commands.push("    [[ -e /sys/class/net/$device/device ]] || continue".to_owned());
    }

    let fill_in =
        |placeholder, value| format!("    {}", script::fill_in(config, placeholder, value));
    commands.extend([
        fill_in(placeholder_for(node_ip), "${address%/*}"),
        fill_in(OWN_INTERFACE, "$device"),
        "    return".to_owned(),
        r#"  done < <(ip -o address show to "$range" scope global)"#.to_owned(),
        "done".to_owned(),
        r#"echo "no interface has an address in ${ranges[*]}""#.to_owned(),
        "exit 1".to_owned(),
    ]);
    commands
}
