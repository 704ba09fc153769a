//! What a node needs on a private network: its address, a default route and resolvers.

use std::net::IpAddr;

use itertools::Itertools;

use super::file::JoinFile;
use super::{File, script};
use crate::model::NodeIp;
use crate::settings::Place;
use crate::userdata::fingerprint::Fingerprint;
use crate::userdata::node::read_node_ip;

pub const KEEPER: &str = "/etc/davit/network.sh";
pub const RESOLVERS: &str = "/etc/systemd/resolved.conf.d/50-davit.conf";
/// These stand in the agent's config until the machine knows them.
const OWN_ADDRESS: &str = "{address}";
const OWN_IPV6_ADDRESS: &str = "{ipv6-address}";
pub const OWN_INTERFACE: &str = "{interface}";
/// Above that of any route from DHCP, so that a public interface keeps its traffic.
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
        let address = |text: &str, at: Place<'_>| {
            let fault = |_| format!("{text:?} is not an IP address; write one such as 10.0.0.1");
            at.check(text.trim().parse().map_err(fault))
        };
        let dns = file.dns.to_vec();
        if dns.len() > MAX_RESOLVERS {
            at.key("dns").fault(format!(
                "a node uses at most {MAX_RESOLVERS} resolvers; list fewer"
            ));
        }
        let dns = dns.iter().enumerate();
        Self {
            node_ip: read_node_ip(&file.node_ip, &at.key("nodeIP")),
            gateway: (file.gateway.as_deref()).and_then(|it| address(it, at.key("gateway"))),
            dns: (dns.filter_map(|(index, it)| address(it, at.key("dns").item(index)))).collect(),
        }
    }

    pub fn add_to(&self, print: &mut Fingerprint) {
        print.add("nodeIP", &self.node_ip);
        print.add("gateway", self.gateway);
        print.add("dns", &self.dns);
    }

    /// What stands for the node's addresses in the agent's config, if it is to name them.
    pub fn own_addresses(&self) -> Option<String> {
        let blanks = self.node_ip.iter().copied().map(blank_for).join(",");
        (!blanks.is_empty()).then_some(blanks)
    }

    pub fn needs_keeper(&self) -> bool {
        self.gateway.is_some() || !self.dns.is_empty()
    }

    /// Images differ in what manages their interfaces, and any of those may drop a route or rewrite
    /// resolv.conf with a new lease. A loop that puts both back works with all of them.
    pub fn files(&self) -> Vec<File> {
        let (mut files, mut lines) = (Vec::new(), vec!["while :; do".to_owned()]);
        if let Some(gateway) = self.gateway {
            lines.push(format!(
                "  ip route add default via {gateway} metric {ROUTE_METRIC} 2>/dev/null || :"
            ));
        }
        if !self.dns.is_empty() {
            let servers = self.dns.iter().join(" ");
            let settings = ["[Resolve]".to_owned(), format!("DNS={servers}")];
            files.push(File::text(RESOLVERS, 0o644, &settings));
            // The last one to be put in front is the first to be asked.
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
            files.push(script::bash(KEEPER, lines));
        }
        files
    }
}

fn blank_for(node_ip: NodeIp) -> &'static str {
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
    let fill_in = |blank, value| format!("    {}", script::fill_in(config, blank, value));
    commands.extend([
        fill_in(blank_for(node_ip), "${address%/*}"),
        fill_in(OWN_INTERFACE, "$device"),
        "    return".to_owned(),
        r#"  done < <(ip -o address show to "$range" scope global)"#.to_owned(),
        "done".to_owned(),
        r#"echo "no interface has an address in ${ranges[*]}""#.to_owned(),
        "exit 1".to_owned(),
    ]);
    commands
}
