//! The answers as a short config with comments.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use itertools::Itertools;
use serde_json::json;

use crate::model::{Distribution, Kubelet, NodeIp, Quantity, Taint};
use crate::settings::yaml;

#[derive(Default)]
pub struct Answers {
    /// The key of the cloud's sections.
    pub kind: String,
    pub account: Vec<(&'static str, String)>,
    pub cluster: String,
    pub group: String,
    pub max_size: String,
    pub locations: Vec<String>,
    /// None means the cheapest that fits.
    pub machine_types: Vec<String>,
    pub is_arm: bool,
    pub image: String,
    pub machine: Machine,
    pub startup_taints: Vec<Taint>,
    pub kubelet: Kubelet,
    pub static_pods: BTreeMap<String, Quantity>,
    pub user_data: UserData,
}

/// What goes into the cloud's section of the group.
#[derive(Default)]
pub struct Machine {
    pub networks: Vec<String>,
    pub firewalls: Vec<String>,
    pub has_managed_firewall: bool,
    pub ssh_keys: Vec<String>,
    pub is_spread: bool,
    pub affinity_groups: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// The keys that are on by default, and are to be off.
    pub switched_off: Vec<&'static str>,
    pub root_disk_gib: Option<u32>,
}

pub enum UserData {
    File(String),
    Join(Join),
    /// The path of the worker.yaml.
    Talos(String),
}

pub struct Join {
    pub distribution: Distribution,
    pub endpoint: String,
    pub release: Option<String>,
    /// None means one token for each machine.
    pub token_file: Option<String>,
    pub has_controller_manager: bool,
    pub node_ip: Vec<NodeIp>,
    pub gateway: Option<IpAddr>,
    pub is_ignition: bool,
    pub has_selinux: bool,
    pub pre_commands: Vec<String>,
}

/// Hetzner's, which its DHCP does not give to a server with no public address.
const RESOLVERS: [&str; 2] = ["185.12.64.1", "185.12.64.2"];

impl Default for UserData {
    fn default() -> Self {
        Self::File(String::new())
    }
}

impl Answers {
    pub fn is_hetzner(&self) -> bool {
        self.kind == "hetzner"
    }

    /// All that it takes to ask the cloud.
    pub fn head(&self, cluster: &str) -> String {
        format!(
            "version: 1\n\
             cluster: {} # labels this cluster's machines, and can never change\n\
             clouds:\n  main:\n    {}: {}\n",
            quote(cluster),
            self.kind,
            map(self.account.iter().map(|(key, value)| (key, value)))
        )
    }

    pub fn config(&self) -> String {
        let head = self.head(&self.cluster);
        let group = indent(self.group_lines(), "    ").join("\n");
        format!(
            "{head}nodeGroups:\n  - name: {}\n{group}\n",
            quote(&self.group)
        )
    }

    pub fn values(&self, secret: &str) -> String {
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
        ];
        if self.machine_types.is_empty() {
            let arch = if self.is_arm { ", arch: arm64" } else { "" };
            lines.push(format!(
                "requirements: {{minCpu: 2, maxCpu: 16{arch}}} # the cheapest that fits the pods"
            ));
        } else {
            lines.push(format!(
                "machineType: {} # in order of preference",
                list(&self.machine_types)
            ));
        }
        lines.push(format!("location: {}", list(&self.locations)));
        lines.push(format!("image: {}", quote(&self.image)));
        lines.push(
            "replace: {drifted: true, unreadyFor: 10m, cheaper: true} # rolls, repairs and consolidates"
                .to_owned(),
        );
        lines.extend(section(&self.kind, self.machine_lines()));

        if !matches!(self.user_data, UserData::File(_)) {
            lines.push(format!("labels: {{pool: {}}}", quote(&self.group)));
        }
        if !self.startup_taints.is_empty() {
            lines.push(format!("startupTaints: {}", list(&self.startup_taints)));
        }
        lines.extend(section("kubelet", kubelet_lines(&self.kubelet)));
        if !self.static_pods.is_empty() {
            lines.push(format!("staticPods: {}", map(&self.static_pods)));
        }

        match &self.user_data {
            UserData::File(path) => lines.push(format!(
                "userDataFile: {} # joins a machine to the cluster",
                quote(path)
            )),
            UserData::Talos(path) => lines.push(format!("talos: {{workerFile: {}}}", quote(path))),
            UserData::Join(join) => {
                lines
                    .push("join: # davit writes the user data; `davit render` shows it".to_owned());
                lines.extend(indent(join.lines(), "  "));
            }
        }
        lines
    }

    fn machine_lines(&self) -> Vec<String> {
        let machine = &self.machine;
        let [firewalls, keys, labels] = if self.is_hetzner() {
            ["firewalls", "sshKeys", "serverLabels"]
        } else {
            ["securityGroups", "keyPairs", "tags"]
        };

        let mut lines = Vec::new();
        for (key, names) in [
            ("networks", &machine.networks),
            (firewalls, &machine.firewalls),
            (keys, &machine.ssh_keys),
            ("affinityGroups", &machine.affinity_groups),
        ] {
            if !names.is_empty() {
                lines.push(format!("{key}: {}", list(names)));
            }
        }
        if machine.is_spread {
            lines.push("spread: true # keeps the servers on different hosts".to_owned());
        }
        if machine.has_managed_firewall {
            lines.push("managedFirewall: true # admits SSH, HTTP, HTTPS, NodePorts and the cluster's Nodes".to_owned());
        }
        if !machine.labels.is_empty() {
            lines.push(format!("{labels}: {}", map(&machine.labels)));
        }
        lines.extend(
            machine
                .switched_off
                .iter()
                .map(|key| format!("{key}: false")),
        );
        lines.extend(
            machine
                .root_disk_gib
                .map(|size| format!("rootDiskGiB: {size}")),
        );
        lines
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
        let name = self.distribution.name();
        let mut lines = vec![
            format!("distribution: {name}"),
            format!("endpoint: {}", quote(&self.endpoint)),
        ];
        lines.extend(
            self.release
                .iter()
                .map(|release| format!("release: {}", quote(release))),
        );
        lines.push(match &self.token_file {
            Some(path) => format!("tokenFile: {}", quote(path)),
            None => "perMachineToken: true".to_owned(),
        });
        lines.push(format!(
            "cloudControllerManager: {}",
            self.has_controller_manager
        ));

        match &self.node_ip[..] {
            [] => {}
            [only] => lines.push(format!("nodeIP: {}", quote(only))),
            both => lines.push(format!("nodeIP: {}", list(both))),
        }
        if let Some(gateway) = self.gateway {
            lines.push(format!("gateway: {}", quote(gateway)));
            lines.push(format!("dns: {}", list(&RESOLVERS)));
        }

        if self.is_ignition {
            lines.push("format: ignition".to_owned());
        }
        if self.has_selinux {
            let path = format!("/etc/rancher/{name}/config.yaml.d/40-selinux.yaml");
            lines.push(format!(
                "files: [{{path: {path}, content: \"selinux: true\"}}]"
            ));
        }
        let commands = self
            .pre_commands
            .iter()
            .map(|command| format!("- {}", quote(command)));
        lines.extend(section("preCommands", commands.collect()));
        lines
    }
}

fn kubelet_lines(kubelet: &Kubelet) -> Vec<String> {
    let mut lines = Vec::from_iter(kubelet.max_pods.map(|count| format!("maxPods: {count}")));
    for (key, amounts) in [
        ("kubeReserved", &kubelet.kube_reserved),
        ("systemReserved", &kubelet.system_reserved),
    ] {
        if !amounts.is_empty() {
            lines.push(format!("{key}: {}", map(amounts)));
        }
    }
    if !kubelet.eviction_hard.is_empty() {
        lines.push(format!("evictionHard: {}", map(&kubelet.eviction_hard)));
    }
    lines
}

/// Nothing, if there are no lines.
fn section(key: &str, lines: Vec<String>) -> Vec<String> {
    let heading = (!lines.is_empty()).then(|| format!("{key}:"));
    heading.into_iter().chain(indent(lines, "  ")).collect()
}

fn indent(lines: impl IntoIterator<Item: Display>, margin: &str) -> Vec<String> {
    lines
        .into_iter()
        .map(|line| format!("{margin}{line}"))
        .collect()
}

/// Safe in a flow collection too, and for Helm.
fn quote(value: impl Display) -> String {
    let text = value.to_string();
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_./+".contains(character);
    if text.chars().all(is_plain) && text.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return yaml::to_string(&json!(text)).trim_end().to_owned();
    }
    json!(text).to_string()
}

fn list(values: &[impl Display]) -> String {
    format!("[{}]", values.iter().map(quote).join(", "))
}

fn map(entries: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let mut entries = entries
        .into_iter()
        .map(|(key, value)| format!("{}: {}", quote(key), quote(value)));
    format!("{{{}}}", entries.join(", "))
}
