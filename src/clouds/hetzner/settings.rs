//! The `hetzner` section of a node group, and the checks on it that need no API call.
//!
//! The doc comments of the section's fields are the text of the config reference.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::Labels;
use super::ownership::{ADOPTION_LABEL, ownership_labels};
use crate::model::{Arch, Group, NodeIp, names};
use crate::settings::{Place, Texts};
use crate::userdata::USER_DATA_KEYS;

const MAX_USER_DATA_BYTES: usize = 32 << 10;
const MAX_NETWORKS: usize = 3;
const MAX_FIREWALLS: usize = 5;
const NETWORK_SIZE: u32 = 100;
pub const PLACEMENT_GROUP_SIZE: usize = 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSection {
    /// Private networks by name or id, at most 3.
    networks: Texts,
    /// The subnet of one of `networks` that servers get their address from, such as `10.0.1.0/24`.
    /// Default: Hetzner chooses.
    subnet: Option<String>,
    /// Firewalls of yours by name or id, at most 5. With an empty list, `managedFirewall` is off by default.
    firewalls: Option<Texts>,
    /// Has davit keep a firewall that admits SSH, HTTP, HTTPS, NodePorts and the cluster's own Nodes.
    /// Default: `true` where `join` or `talos` has a private `nodeIP` and no firewall of yours applies.
    managed_firewall: Option<bool>,
    /// SSH keys by name or id. Without one, Hetzner sets a root password, which davit discards.
    ssh_keys: Texts,
    /// A placement group of yours, by name or id. It holds 10 servers.
    placement_group: Option<String>,
    /// Spreads the servers over hosts, in placement groups that davit makes and removes.
    /// Default: `false`.
    spread: bool,
    /// Gives each server a public IPv4 address. Default: `true`.
    #[serde(rename = "publicIPv4")]
    public_ipv4: Option<bool>,
    /// Gives each server a public IPv6 network. Default: `true`.
    #[serde(rename = "publicIPv6")]
    public_ipv6: Option<bool>,
    /// Hetzner labels for new servers. The Nodes' labels are under the group's `labels`.
    server_labels: BTreeMap<String, String>,
    /// Primary IPv4 addresses of yours by name, id or address. Each server takes a free one of its
    /// location, and davit never deletes them.
    #[serde(rename = "primaryIPs")]
    primary_ips: Texts,
    /// Also manages the servers that the in-tree provider labelled `hcloud/node-group=<name>`, if
    /// they are in the first of `networks`, and gives new servers that label. Default: `false`.
    adopt: bool,
    /// Whether the controller manager sets `topology.kubernetes.io/zone` on Nodes. Default: `true`.
    zone_label: Option<bool>,
}

/// A group with its checked section. Names are as configured, and `resolve` turns them into ids.
pub struct Settings {
    pub group: Arc<Group>,
    pub networks: Vec<String>,
    pub subnet: Option<Ipv4Net>,
    pub firewalls: Vec<String>,
    pub managed_firewall: ManagedFirewall,
    pub ssh_keys: Vec<String>,
    pub placement_group: Option<String>,
    pub spread: bool,
    pub public_ipv4: bool,
    pub public_ipv6: bool,
    pub server_labels: BTreeMap<String, String>,
    pub primary_ips: Vec<String>,
    pub adopt: bool,
    pub zone_label: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ManagedFirewall {
    Always,
    /// davit manages one unless a firewall of the user's applies to the servers by their labels.
    ByDefault,
    Never,
}

impl ManagedFirewall {
    fn of(group: &Group, section: &GroupSection) -> Self {
        let node_ip = group.user_data.node_ip();
        let is_private = node_ip.iter().any(|choice| choice.is_private());
        match section.managed_firewall {
            Some(true) => Self::Always,
            None if is_private && section.firewalls.is_none() => Self::ByDefault,
            _ => Self::Never,
        }
    }
}

impl Settings {
    /// `at` is the group's place.
    pub fn read(group: &Arc<Group>, section: &GroupSection, at: &Place<'_>) -> Self {
        check_user_data(group, at);
        check_architectures(group, &at.key("machineType"));

        let at = at.key("hetzner");
        let placement_group = section.placement_group.as_deref().map(str::trim);
        let firewalls = section.firewalls.clone().unwrap_or_default();
        let managed_firewall = ManagedFirewall::of(group, section);
        let max_firewalls = match managed_firewall {
            ManagedFirewall::Always => MAX_FIREWALLS - 1,
            ManagedFirewall::ByDefault | ManagedFirewall::Never => MAX_FIREWALLS,
        };

        let settings = Self {
            group: Arc::clone(group),
            networks: read_list(&section.networks, MAX_NETWORKS, &at.key("networks")),
            subnet: read_subnet(section.subnet.as_deref(), &at.key("subnet")),
            firewalls: read_list(&firewalls, max_firewalls, &at.key("firewalls")),
            managed_firewall,
            ssh_keys: read_list(&section.ssh_keys, usize::MAX, &at.key("sshKeys")),
            placement_group: placement_group.map(str::to_owned),
            spread: section.spread,
            public_ipv4: section.public_ipv4.unwrap_or(true),
            public_ipv6: section.public_ipv6.unwrap_or(true),
            server_labels: section.server_labels.clone(),
            primary_ips: read_list(&section.primary_ips, usize::MAX, &at.key("primaryIPs")),
            adopt: section.adopt,
            zone_label: section.zone_label.unwrap_or(true),
        };

        if settings.networks.is_empty() && !at.key("networks").is_explained() {
            settings.check_without_networks(&at);
        }
        settings.check_primary_ips(&at.key("primaryIPs"));
        settings.check_download_route(&at.key("publicIPv4"));
        settings.check_network_size(&at.key("networks"));
        settings.check_placement(&at.key("placementGroup"));
        settings.check_labels(&at.key("serverLabels"));
        settings
    }

    pub fn is_public(&self) -> bool {
        self.public_ipv4 || self.public_ipv6
    }

    pub fn may_manage_firewall(&self) -> bool {
        self.is_public() && self.managed_firewall != ManagedFirewall::Never
    }

    /// The labels that all new servers of the group have.
    pub fn labels_of_servers(&self, cluster: &str) -> Labels {
        let mut labels = self.server_labels.clone();
        labels.extend(ownership_labels(cluster, &self.group.name));
        if self.adopt {
            labels.insert(ADOPTION_LABEL.to_owned(), self.group.name.to_string());
        }
        labels
    }

    /// Checks the settings that only work for a server in a private network.
    fn check_without_networks(&self, at: &Place<'_>) {
        // The user's `preCommands` could bring up a private interface, such as a VPN's.
        let user_data = &self.group.user_data;
        if user_data.node_ip().contains(&NodeIp::Private)
            && let Some(needs) = user_data.join_needs()
            && !needs.has_pre_commands
        {
            at.key("networks").warn(
                "`join.nodeIP` waits for a private address, which a server in no network never \
                 gets; name the cluster's network here, or remove `nodeIP`",
            );
        }

        if !self.is_public() {
            at.key("publicIPv4").error(
                "a server with no interface cannot start; add `networks`, or turn on \
                 `publicIPv4` or `publicIPv6`",
            );
        }

        if self.subnet.is_some() {
            at.key("subnet")
                .error("a subnet is part of a network; add that network to `networks`");
        }
    }

    fn check_primary_ips(&self, at: &Place<'_>) {
        let addresses = self.primary_ips.len();
        let max_size = self.group.max_size;
        if addresses == 0 {
            return;
        }

        if !self.public_ipv4 {
            at.error("`publicIPv4` is off; turn it on, or remove the addresses");
        } else if addresses < max_size as usize {
            at.warn(format!(
                "each server needs one of these addresses, so the group cannot grow past \
                 {addresses}; add addresses, or lower its `maxSize` of {max_size}"
            ));
        }
    }

    fn check_download_route(&self, at: &Place<'_>) {
        let Some(needs) = self.group.user_data.join_needs() else {
            return;
        };

        if needs.release.is_some() && !needs.has_route && !self.public_ipv4 {
            at.warn(
                "`join` downloads its release, which a server with no public IPv4 address and no \
                 gateway cannot do; set `join.gateway` to a NAT gateway, or use \
                 `release: preinstalled`",
            );
        }
    }

    fn check_network_size(&self, at: &Place<'_>) {
        if !self.networks.is_empty() && self.group.max_size > NETWORK_SIZE {
            at.warn(format!(
                "a network holds {NETWORK_SIZE} servers, fewer than the `maxSize` of group {}; \
                 lower `maxSize`, or use more groups on other networks",
                self.group.name
            ));
        }
    }

    fn check_placement(&self, at: &Place<'_>) {
        match self.placement_group.as_deref() {
            None => {}
            Some("") => at.error("it is empty; give a name or an id, or remove the key"),
            Some(_) if self.spread => at.error("`spread` is on too; keep one of the two"),
            Some(_) if self.group.max_size as usize > PLACEMENT_GROUP_SIZE => at.warn(format!(
                "a placement group holds {PLACEMENT_GROUP_SIZE} servers, fewer than `maxSize`; \
                 use `spread: true` instead, which creates as many as are needed"
            )),
            Some(_) => {}
        }
    }

    fn check_labels(&self, at: &Place<'_>) {
        for (key, value) in &self.server_labels {
            let at = at.key(key);
            at.check(names::check_label_key(key));
            at.check(names::check_label_value(value));

            match key.split_once('/') {
                Some(("davit", _)) => {
                    at.error("the prefix `davit/` is reserved for davit's own labels; use another")
                }
                Some(("hetzner.cloud", _)) => {
                    at.error("Hetzner reserves the prefix `hetzner.cloud/`; use another");
                }
                _ if self.adopt && key == ADOPTION_LABEL && **value != *self.group.name => {
                    at.error("`adopt` sets this label to the group's name; remove it");
                }
                _ => {}
            }
        }
    }
}

fn read_list(texts: &Texts, max: usize, at: &Place<'_>) -> Vec<String> {
    let mut list = Vec::new();
    for (index, text) in texts.to_vec().into_iter().enumerate() {
        if text.is_empty() {
            at.item(index)
                .error("it is empty; give a name or an id, or remove it");
        } else if !list.contains(&text) {
            list.push(text);
        }
    }

    if list.len() > max {
        at.error(format!("a server can have {max} at most; list fewer"));
    }
    list
}

fn read_subnet(text: Option<&str>, at: &Place<'_>) -> Option<Ipv4Net> {
    let text = text?.trim();
    let Ok(subnet) = text.parse::<Ipv4Net>() else {
        at.error(format!(
            "{text:?} is not an IPv4 range; write one such as 10.0.1.0/24"
        ));
        return None;
    };

    let range = subnet.trunc();
    if subnet != range {
        at.error(format!(
            "{text} is an address inside a subnet; write {range}"
        ));
        return None;
    }
    Some(subnet)
}

/// Guesses a server type's architecture from its name. An id allows no guess.
///
/// Only the API knows for certain, but a guess is enough for a warning.
pub fn arch_by_name(server_type: &str) -> Option<Arch> {
    if server_type.parse::<u64>().is_ok() {
        None
    } else if server_type.to_lowercase().starts_with("cax") {
        Some(Arch::Arm64)
    } else {
        Some(Arch::Amd64)
    }
}

fn check_architectures(group: &Group, at: &Place<'_>) {
    let first_type_of = |arch| {
        group
            .pairs
            .iter()
            .map(|pair| pair.machine_type.to_lowercase())
            .find(|name| arch_by_name(name) == Some(arch))
    };

    if let Some(arm) = first_type_of(Arch::Arm64)
        && let Some(x86) = first_type_of(Arch::Amd64)
    {
        at.warn(format!(
            "{arm} is Arm and {x86} is x86, so pods get a different architecture when one sells \
             out; make two groups, or allow both with `requirements.arch`"
        ));
    }
}

fn check_user_data(group: &Group, at: &Place<'_>) {
    let sample = group.user_data.sample(group);
    let sources = USER_DATA_KEYS.map(|key| at.key(key));
    let at = sources
        .iter()
        .find(|source| source.is_written())
        .unwrap_or(at);

    if sample.len() > MAX_USER_DATA_BYTES {
        at.error(format!(
            "the user data has {} bytes and Hetzner accepts at most {MAX_USER_DATA_BYTES}; \
             shorten it, or move files into the image",
            sample.len()
        ));
    }

    if std::str::from_utf8(&sample).is_err() {
        at.error(
            "Hetzner takes only UTF-8 user data; save it as UTF-8, or encode gzip data in base64",
        );
    }
}
