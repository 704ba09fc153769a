//! The answers of an interview, and their form as YAML.
//!
//! The YAML is written line by line, because a serializer could not add the comments.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use itertools::Itertools;
use serde_json::json;

use crate::model::{Distribution, Kubelet, NodeIp, Quantity, Taint};
use crate::settings::yaml;

pub const HETZNER: &str = "hetzner";
pub const CLOUDSTACK: &str = "cloudstack";

/// Hetzner's DHCP does not give these resolvers to a server that has no public address.
const HETZNER_RESOLVERS: [&str; 2] = ["185.12.64.1", "185.12.64.2"];

#[derive(Default)]
pub struct Answers {
    /// [`HETZNER`] or [`CLOUDSTACK`], which is also the key of the cloud's sections in the config.
    pub cloud_kind: String,
    /// The keys and values of the cloud's section under `clouds`.
    pub account: Vec<(&'static str, String)>,
    pub cluster: String,
    pub group: String,
    pub max_size: String,
    pub locations: Vec<String>,
    /// If this is empty, the group orders the cheapest type that fits.
    pub machine_types: Vec<String>,
    pub is_arm: bool,
    pub image: String,
    pub machine: MachineSettings,
    pub startup_taints: Vec<Taint>,
    pub kubelet: Kubelet,
    pub static_pods: BTreeMap<String, Quantity>,
    pub user_data: UserData,
}

/// The cloud's section of the group.
#[derive(Default)]
pub struct MachineSettings {
    pub networks: Vec<String>,
    pub firewalls: Vec<String>,
    pub has_managed_firewall: bool,
    pub ssh_keys: Vec<String>,
    pub is_spread: bool,
    pub affinity_groups: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// The config keys that default to `true` and are set to `false`.
    pub disabled_keys: Vec<&'static str>,
    pub root_disk_gib: Option<u32>,
}

pub enum UserData {
    /// The path of the user's own user data.
    File(String),
    Join(Join),
    /// The path of the cluster's worker.yaml.
    Talos(String),
}

pub struct Join {
    pub distribution: Distribution,
    pub endpoint: String,
    pub release: Option<String>,
    /// Without a file, davit creates a token for each machine.
    pub token_file: Option<String>,
    pub has_controller_manager: bool,
    pub node_ip: Vec<NodeIp>,
    pub gateway: Option<IpAddr>,
    pub is_ignition: bool,
    pub has_selinux: bool,
    pub pre_commands: Vec<String>,
}

impl Default for UserData {
    fn default() -> Self {
        Self::File(String::new())
    }
}

impl Answers {
    pub fn is_hetzner(&self) -> bool {
        self.cloud_kind == HETZNER
    }

    /// The start of the config, up to the node groups.
    pub fn cloud_section(&self, cluster: &str) -> String {
        let account = flow_map(self.account.iter().map(|(key, value)| (key, value)));
        format!(
            "version: 1\n\
             cluster: {} # labels this cluster's machines, and can never change\n\
             clouds:\n  main:\n    {}: {account}\n",
            quote(cluster),
            self.cloud_kind,
        )
    }

    pub fn config(&self) -> String {
        let clouds = self.cloud_section(&self.cluster);
        let name = quote(&self.group);
        let group = indent(self.group_lines(), "    ").join("\n");
        format!("{clouds}nodeGroups:\n  - name: {name}\n{group}\n")
    }

    /// The config as Helm values. `secret` is the name of the Secret with the credentials.
    pub fn helm_values(&self, secret: &str) -> String {
        let config = indent(self.config().lines(), "  ").join("\n");
        format!(
            "credentials:\n  existingSecret: {secret} # its keys appear as files beside the config\n\
             config:\n{config}\n"
        )
    }

    fn group_lines(&self) -> Vec<String> {
        let mut lines = vec![
            "minSize: 0".to_owned(),
            format!("maxSize: {}", self.max_size),
            self.machine_types_line(),
            format!("location: {}", flow_list(&self.locations)),
            format!("image: {}", quote(&self.image)),
            "replace: {drifted: true, unreadyFor: 10m, cheaper: true} \
             # replaces outdated, NotReady and expensive nodes"
                .to_owned(),
        ];
        lines.extend(section(&self.cloud_kind, self.machine_lines()));

        if !matches!(self.user_data, UserData::File(_)) {
            lines.push(format!("labels: {{pool: {}}}", quote(&self.group)));
        }
        if !self.startup_taints.is_empty() {
            let taints = flow_list(&self.startup_taints);
            lines.push(format!("startupTaints: {taints}"));
        }
        lines.extend(section("kubelet", kubelet_lines(&self.kubelet)));
        if !self.static_pods.is_empty() {
            lines.push(format!("staticPods: {}", flow_map(&self.static_pods)));
        }

        lines.extend(self.user_data.lines());
        lines
    }

    fn machine_types_line(&self) -> String {
        if !self.machine_types.is_empty() {
            let types = flow_list(&self.machine_types);
            return format!("machineType: {types} # in order of preference");
        }

        let arch = if self.is_arm { ", arch: arm64" } else { "" };
        format!("requirements: {{minCpu: 2, maxCpu: 16{arch}}} # the cheapest that fits the pods")
    }

    fn machine_lines(&self) -> Vec<String> {
        let machine = &self.machine;
        let [firewalls_key, ssh_keys_key, labels_key] = if self.is_hetzner() {
            ["firewalls", "sshKeys", "serverLabels"]
        } else {
            ["securityGroups", "keyPairs", "tags"]
        };

        let mut lines = Vec::new();
        for (key, names) in [
            ("networks", &machine.networks),
            (firewalls_key, &machine.firewalls),
            (ssh_keys_key, &machine.ssh_keys),
            ("affinityGroups", &machine.affinity_groups),
        ] {
            if !names.is_empty() {
                lines.push(format!("{key}: {}", flow_list(names)));
            }
        }

        if machine.is_spread {
            lines.push("spread: true # keeps the servers on different hosts".to_owned());
        }
        if machine.has_managed_firewall {
            let comment = "admits SSH, HTTP, HTTPS, NodePorts and the cluster's Nodes";
            lines.push(format!("managedFirewall: true # {comment}"));
        }
        if !machine.labels.is_empty() {
            lines.push(format!("{labels_key}: {}", flow_map(&machine.labels)));
        }
        for key in &machine.disabled_keys {
            lines.push(format!("{key}: false"));
        }
        if let Some(size) = machine.root_disk_gib {
            lines.push(format!("rootDiskGiB: {size}"));
        }
        lines
    }
}

impl UserData {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::File(path) => {
                let path = quote(path);
                vec![format!(
                    "userDataFile: {path} # joins a machine to the cluster"
                )]
            }
            Self::Talos(path) => vec![format!("talos: {{workerFile: {}}}", quote(path))],
            Self::Join(join) => {
                let heading = "join: # davit writes the user data; `davit render` shows it";
                let mut lines = vec![heading.to_owned()];
                lines.extend(indent(join.lines(), "  "));
                lines
            }
        }
    }
}

impl Join {
    pub fn new(distribution: Distribution) -> Self {
        Self {
            distribution,
            endpoint: String::new(),
            release: None,
            token_file: None,
            has_controller_manager: false,
            node_ip: Vec::new(),
            gateway: None,
            is_ignition: false,
            has_selinux: false,
            pre_commands: Vec::new(),
        }
    }

    fn lines(&self) -> Vec<String> {
        let distribution = self.distribution.name();
        let mut lines = vec![
            format!("distribution: {distribution}"),
            format!("endpoint: {}", quote(&self.endpoint)),
        ];
        if let Some(release) = &self.release {
            lines.push(format!("release: {}", quote(release)));
        }
        match &self.token_file {
            Some(path) => lines.push(format!("tokenFile: {}", quote(path))),
            None => lines.push("perMachineToken: true".to_owned()),
        }
        lines.push(format!(
            "cloudControllerManager: {}",
            self.has_controller_manager
        ));

        match self.node_ip.as_slice() {
            [] => {}
            [only] => lines.push(format!("nodeIP: {}", quote(only))),
            both => lines.push(format!("nodeIP: {}", flow_list(both))),
        }
        if let Some(gateway) = self.gateway {
            lines.push(format!("gateway: {}", quote(gateway)));
            lines.push(format!("dns: {}", flow_list(&HETZNER_RESOLVERS)));
        }

        if self.is_ignition {
            lines.push("format: ignition".to_owned());
        }
        if self.has_selinux {
            let path = format!("/etc/rancher/{distribution}/config.yaml.d/40-selinux.yaml");
            lines.push(format!(
                "files: [{{path: {path}, content: \"selinux: true\"}}]"
            ));
        }

        let commands = self.pre_commands.iter();
        let items = commands.map(|command| format!("- {}", quote(command)));
        lines.extend(section("preCommands", items.collect()));
        lines
    }
}

fn kubelet_lines(kubelet: &Kubelet) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(count) = kubelet.max_pods {
        lines.push(format!("maxPods: {count}"));
    }

    for (key, amounts) in [
        ("kubeReserved", &kubelet.kube_reserved),
        ("systemReserved", &kubelet.system_reserved),
    ] {
        if !amounts.is_empty() {
            lines.push(format!("{key}: {}", flow_map(amounts)));
        }
    }

    if !kubelet.eviction_hard.is_empty() {
        let thresholds = flow_map(&kubelet.eviction_hard);
        lines.push(format!("evictionHard: {thresholds}"));
    }
    lines
}

/// Puts lines under a key. An empty section is left out.
fn section(key: &str, body: Vec<String>) -> Vec<String> {
    if body.is_empty() {
        return Vec::new();
    }

    let mut lines = vec![format!("{key}:")];
    lines.extend(indent(body, "  "));
    lines
}

fn indent(lines: impl IntoIterator<Item: Display>, margin: &str) -> Vec<String> {
    lines
        .into_iter()
        .map(|line| format!("{margin}{line}"))
        .collect()
}

/// Writes a value so that it is read as a string, also inside `[]` or `{}`, and also by Helm.
fn quote(value: impl Display) -> String {
    let text = value.to_string();
    let is_safe =
        |character: char| character.is_ascii_alphanumeric() || "-_./+".contains(character);
    let starts_with_letter = text.starts_with(|first: char| first.is_ascii_alphabetic());

    // A simple word needs quotes only if YAML gives it a meaning, and the serializer knows which.
    if starts_with_letter && text.chars().all(is_safe) {
        return yaml::to_string(&json!(text)).trim_end().to_owned();
    }
    json!(text).to_string()
}

fn flow_list(values: &[impl Display]) -> String {
    format!("[{}]", values.iter().map(quote).join(", "))
}

fn flow_map(entries: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let entries = entries
        .into_iter()
        .map(|(key, value)| format!("{}: {}", quote(key), quote(value)))
        .join(", ");
    format!("{{{entries}}}")
}
