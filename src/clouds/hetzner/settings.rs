//! Hetzner's sections of the config. The doc comments are the text of the config reference.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::api::Labels;
use super::ownership::{ADOPTION_LABEL, marks};
use crate::model::{Arch, Group, JoinNeeds, NodeIp, names};
use crate::settings::Place;
use crate::settings::Texts;

const PUBLIC_ENDPOINT: &str = "https://api.hetzner.cloud/v1";
const DEFAULT_RESERVE: u32 = 720;
const MAX_USER_DATA_BYTES: usize = 32 << 10;
const MAX_NETWORKS: usize = 3;
const MAX_FIREWALLS: usize = 5;
const NETWORK_SIZE: u32 = 100;
pub const PLACEMENT_GROUP_SIZE: usize = 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AccountSection {
    /// A file that holds a read and write API token. Default: the variable `HCLOUD_TOKEN`, which
    /// also stands in for a missing file of that name.
    token_file: Option<String>,
    /// The API's base URL. Default: the variable `HCLOUD_ENDPOINT`, else
    /// `https://api.hetzner.cloud/v1`.
    endpoint: Option<String>,
    /// Allows plain HTTP to an endpoint that is not on loopback. Default: `false`.
    allow_http: bool,
    /// Requests of the project's hourly budget that routine work leaves to the controller manager
    /// and the CSI driver. Orders and deletes may use them. Default: `720`.
    rate_limit_reserve: Option<u32>,
}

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

/// How to reach a project.
pub struct Access {
    pub endpoint: Url,
    pub token: SecretString,
    pub reserve: u32,
}

/// A group with its checked section. Names are as configured.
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
    /// Unless a firewall of the user's applies to the servers by their labels.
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

impl Access {
    /// After a fault it holds stand-ins, so that groups are still checked. Such a config never runs.
    pub fn read(section: &AccountSection, at: &Place<'_>) -> Option<Self> {
        let configured = section.endpoint.as_deref();
        let endpoint = configured.or(at.variable("HCLOUD_ENDPOINT"));
        let endpoint = endpoint.unwrap_or(PUBLIC_ENDPOINT);
        let endpoint = at.key("endpoint").endpoint(endpoint, section.allow_http);
        Some(Self {
            endpoint: endpoint.or_else(|| Url::parse("https://endpoint.invalid").ok())?,
            token: read_token(section, &at.key("tokenFile")).unwrap_or_default(),
            reserve: section.rate_limit_reserve.unwrap_or(DEFAULT_RESERVE),
        })
    }
}

fn read_token(section: &AccountSection, at: &Place<'_>) -> Option<SecretString> {
    let token = match (&section.token_file, at.variable("HCLOUD_TOKEN")) {
        // One config then serves a shell that has the variable and a pod that has the file.
        (Some(path), Some(token))
            if Path::new(path).ends_with("HCLOUD_TOKEN") && !at.has_file(path) =>
        {
            token.into()
        }
        (Some(path), _) => at.read_secret(path)?,
        (None, Some(token)) => token.into(),
        (None, None) if at.excuse("HCLOUD_TOKEN") => return None,
        (None, None) => {
            at.missing("there is no API token; add `tokenFile`, or set the variable HCLOUD_TOKEN");
            return None;
        }
    };
    if !token.expose_secret().bytes().all(|b| b.is_ascii_graphic()) {
        at.fault("the token holds a space, a line break or a special character; give it alone");
    }
    Some(token)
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
        let most_firewalls =
            MAX_FIREWALLS - usize::from(managed_firewall == ManagedFirewall::Always);
        let settings = Self {
            group: Arc::clone(group),
            networks: read_list(&section.networks, MAX_NETWORKS, &at.key("networks")),
            subnet: read_subnet(section.subnet.as_deref(), &at.key("subnet")),
            firewalls: read_list(&firewalls, most_firewalls, &at.key("firewalls")),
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
        settings.check_interfaces(&at);
        settings.check_reach(&at);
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
        labels.extend(marks(cluster, &self.group.name));
        if self.adopt {
            labels.insert(ADOPTION_LABEL.to_owned(), self.group.name.to_string());
        }
        labels
    }

    fn check_interfaces(&self, at: &Place<'_>) {
        if self.networks.is_empty() && !at.key("networks").is_explained() {
            let has_no_commands = |needs: JoinNeeds| !needs.has_pre_commands;
            if self.group.user_data.node_ip().contains(&NodeIp::Private)
                && self
                    .group
                    .user_data
                    .join_needs()
                    .is_some_and(has_no_commands)
            {
                at.key("networks").warn(
                    "`join.nodeIP` waits for a private address, which a server in no network never \
                     gets; name the cluster's network here, or remove `nodeIP`",
                );
            }
            if !self.is_public() {
                at.key("publicIPv4").fault(
                    "a server with no interface cannot start; add `networks`, or turn on \
                     `publicIPv4` or `publicIPv6`",
                );
            }
            if self.subnet.is_some() {
                at.key("subnet")
                    .fault("a subnet is part of a network; name that under `networks`");
            }
        }
        let (addresses, max_size) = (self.primary_ips.len(), self.group.max_size);
        if addresses > 0 && !self.public_ipv4 {
            at.key("primaryIPs")
                .fault("`publicIPv4` is off; turn it on, or remove the addresses");
        } else if (1..max_size as usize).contains(&addresses) {
            at.key("primaryIPs").warn(format!(
                "each server needs an address, so the group stops at {addresses}, below its \
                 `maxSize` of {max_size}"
            ));
        }
    }

    fn check_reach(&self, at: &Place<'_>) {
        let needs = self.group.user_data.join_needs();
        if !self.public_ipv4 && needs.is_some_and(|it| it.release.is_some() && !it.has_route) {
            at.key("publicIPv4").warn(
                "`join` downloads its release, and without IPv4 or a route a server cannot; set \
                 `join.gateway` to a NAT gateway, or use `release: preinstalled`",
            );
        }
        if !self.networks.is_empty() && self.group.max_size > NETWORK_SIZE {
            at.key("networks").warn(format!(
                "a network holds {NETWORK_SIZE} servers, fewer than the `maxSize` of group {}; \
                 lower that, or use more groups on other networks",
                self.group.name
            ));
        }
    }

    fn check_placement(&self, at: &Place<'_>) {
        match self.placement_group.as_deref() {
            None => {}
            Some("") => at.fault("it is empty; give a name or an id, or remove the key"),
            Some(_) if self.spread => at.fault("`spread` is on too; keep one of the two"),
            Some(_) if self.group.max_size as usize > PLACEMENT_GROUP_SIZE => at.warn(format!(
                "a placement group holds {PLACEMENT_GROUP_SIZE} servers, fewer than `maxSize`; \
                 `spread: true` makes as many as are needed"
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
                Some(("davit", _)) => at.fault("the prefix `davit/` is davit's own; use another"),
                Some(("hetzner.cloud", _)) => {
                    at.fault("Hetzner reserves the prefix `hetzner.cloud/`; use another");
                }
                _ if self.adopt && key == ADOPTION_LABEL && **value != *self.group.name => {
                    at.fault("`adopt` sets this label to the group's name; remove it");
                }
                _ => {}
            }
        }
    }
}

fn read_list(texts: &Texts, most: usize, at: &Place<'_>) -> Vec<String> {
    let mut list = Vec::new();
    for (index, text) in texts.to_vec().into_iter().enumerate() {
        if text.is_empty() {
            at.item(index)
                .fault("it is empty; give a name or an id, or remove it");
        } else if !list.contains(&text) {
            list.push(text);
        }
    }
    if list.len() > most {
        at.fault(format!("a server can have {most} at most; list fewer"));
    }
    list
}

fn read_subnet(text: Option<&str>, at: &Place<'_>) -> Option<Ipv4Net> {
    let text = text?.trim();
    at.check(match text.parse::<Ipv4Net>() {
        Ok(subnet) if subnet == subnet.trunc() => Ok(subnet),
        Ok(subnet) => Err(format!(
            "{text} is an address inside a subnet; write {}",
            subnet.trunc()
        )),
        Err(_) => Err(format!(
            "{text:?} is not an IPv4 range; write one such as 10.0.1.0/24"
        )),
    })
}

/// Only the cloud knows a type's architecture, but its name is enough for a warning.
pub fn arch_by_name(server_type: &str) -> Option<Arch> {
    if server_type.to_lowercase().starts_with("cax") {
        return Some(Arch::Arm64);
    }
    server_type.parse::<u64>().is_err().then_some(Arch::Amd64)
}

fn check_architectures(group: &Group, at: &Place<'_>) {
    let first_of = |arch| {
        let mut names = group
            .pairs
            .iter()
            .map(|pair| pair.machine_type.to_lowercase());
        names.find(|name| arch_by_name(name) == Some(arch))
    };
    if let (Some(arm), Some(x86)) = (first_of(Arch::Arm64), first_of(Arch::Amd64)) {
        at.warn(format!(
            "{arm} is Arm and {x86} is x86, so a stock-out changes the architecture under the \
             pods; make two groups, or say that both will do with `requirements.arch`"
        ));
    }
}

fn check_user_data(group: &Group, at: &Place<'_>) {
    let sample = group.user_data.sample(group);
    let sources = crate::userdata::USER_DATA_KEYS.map(|key| at.key(key));
    let at = sources.iter().find(|at| at.is_written()).unwrap_or(at);
    if sample.len() > MAX_USER_DATA_BYTES {
        at.fault(format!(
            "the user data has {} bytes and Hetzner takes {MAX_USER_DATA_BYTES}; shorten it, or \
             move files into the image",
            sample.len()
        ));
    }
    if std::str::from_utf8(&sample).is_err() {
        at.fault("Hetzner takes only UTF-8 user data; save it so, or encode gzip data in base64");
    }
}
