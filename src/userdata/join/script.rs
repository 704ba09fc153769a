//! The script that joins a machine, and the files that it calls on.
//!
//! It runs at every boot until it has succeeded, so each step has to bear being run again.

use super::{Distribution, File, Format, Join, agent, network};
use crate::model::{Group, NodeIp, NodeSpec, Quantity};
use crate::userdata::node::OWN_ID;
use crate::userdata::quote;

pub const DIRECTORY: &str = "/etc/davit";
pub const JOIN: &str = "/etc/davit/join.sh";
pub const PRE: &str = "/etc/davit/pre.sh";
pub const POST: &str = "/etc/davit/post.sh";
/// Exists once the machine has joined.
pub const JOINED: &str = "/etc/davit/joined";
/// systemd applies it again at every boot, before the kubelet counts the pages.
pub const HUGE_PAGES: &str = "/etc/tmpfiles.d/davit-hugepages.conf";
/// Afterburn's unit and the variable for its provider, under its present name and on Flatcar.
const AFTERBURN: [(&str, &str); 2] = [
    ("afterburn", "AFTERBURN_OPT_PROVIDER"),
    ("coreos-metadata", "COREOS_METADATA_OPT_PROVIDER"),
];
/// What an earlier try of `kubeadm join` leaves behind. `kubeadm reset` would also undo the user's set-up.
const LEFT_BY_A_TRY: &str = "FileAvailable--etc-kubernetes-pki-ca.crt,\
                             FileAvailable--etc-kubernetes-bootstrap-kubelet.conf,Port-10250";

/// The console is all that can be read of a machine with no way in.
const PRELUDE: &str = r#"export PATH="$PATH:/usr/local/bin:/opt/bin"
say() { echo "davit: $*" | tee /dev/console || :; }
retry() {
  local pause=1 log=/etc/davit/step.log
  until bash -eo pipefail -c "$2" 2>&1 | tee $log; do
    say "cannot $1: $(tail -n 5 $log)"
    ((SECONDS < deadline)) || { say "giving up until the next boot"; exit 1; }
    sleep $pause
    pause=$((pause < 8 ? pause * 2 : 15))
  done
}"#;

/// The user's commands get a script of their own, where an `exit` or a `cd` ends with them.
pub fn of_commands(path: &str, commands: &[String]) -> Option<File> {
    let lines = commands.iter().map(|command| command.trim_end().to_owned());
    (!commands.is_empty()).then(|| bash(path, lines))
}

pub fn bash(path: &str, body: impl IntoIterator<Item = String>) -> File {
    let head = ["#!/bin/bash", "set -eo pipefail"].map(String::from);
    let lines: Vec<String> = head.into_iter().chain(body).collect();
    File::text(path, 0o700, &lines)
}

pub fn files(join: &Join, group: &Group) -> Result<Vec<File>, String> {
    let mut files = Vec::new();
    let deadline = group.provision_time().as_secs();
    let mut steps = vec![format!("deadline={deadline}"), PRELUDE.to_owned()];
    // First, while memory is still in one piece.
    let pages = huge_pages(&group.node)?;
    if !pages.is_empty() {
        files.push(File::text(HUGE_PAGES, 0o644, &pages));
        steps.push(format!("systemd-tmpfiles --create {HUGE_PAGES}"));
    }
    let name = join.distribution.name();
    if join.distribution != Distribution::Kubeadm {
        // An agent that the image has enabled would register as soon as it finds a config.
        steps.push(format!(
            "systemctl disable --now {name}-agent 2>/dev/null || :"
        ));
    }
    if !join.network.dns.is_empty() {
        steps.push("systemctl try-restart systemd-resolved || :".to_owned());
    }
    if let Some(directory) = agent::volume_plugin_dir(join, group) {
        steps.push(format!("mkdir -p {}", quote::shell(directory)));
    }
    let config = agent::config_path(join.distribution);
    steps.push(format!("install -D -m 600 {} {config}", agent::STAGED));
    if !join.controller_manager && group.provider_id.contains(OWN_ID) {
        files.extend(afterburn_drop_ins(join));
        steps.push(step("own_id", "learn the machine's id", &own_id(join)));
    }
    if !join.pre_commands.is_empty() {
        steps.push(format!("retry 'run preCommands' {PRE}"));
    }
    // The user's commands may be what brings the interface up.
    // IPv6 goes first and so chooses flannel's interface, which needs an address of each family.
    let (ipv6, ipv4): (Vec<NodeIp>, _) = join.node_ip().iter().partition(|choice| choice.is_ipv6());
    for node_ip in ipv6 {
        let commands = network::find_node_ip(node_ip, &config);
        steps.push(step("node_ipv6", "find the node's IPv6 address", &commands));
    }
    for node_ip in ipv4 {
        let commands = network::find_node_ip(node_ip, &config);
        steps.push(step("node_ip", "find the node's address", &commands));
    }
    steps.extend(start(join));
    steps.extend([
        format!("touch {JOINED}"),
        format!("rm {}", agent::STAGED),
        "say 'this machine has joined'".to_owned(),
    ]);
    if join.distribution == Distribution::Kubeadm {
        steps.push(format!("rm {config}"));
    }
    if !join.post_commands.is_empty() {
        steps.push(format!(
            "{POST} || {{ say 'postCommands failed'; exit 1; }}"
        ));
    }
    files.push(bash(JOIN, steps));
    Ok(files)
}

/// A function that is retried. It runs in a shell of its own, since `until` would switch `-e` off.
fn step(function: &str, purpose: &str, commands: &[String]) -> String {
    let body = commands.join("\n  ");
    format!("{function}() {{\n  {body}\n}}\nexport -f {function}\nretry \"{purpose}\" {function}")
}

/// A command that fills a value into the agent's config. A token may hold any text.
pub fn fill_in(config: &str, blank: &str, value: &str) -> String {
    format!(r#"sed -i "/^ *token:/!s/{blank}/{value}/g" {config}"#)
}

/// Both ways read what the image has fetched from the cloud.
fn own_id(join: &Join) -> Vec<String> {
    let mut commands = match join.format {
        Format::CloudInit => vec!["id=$(cloud-init query v1.instance_id)".to_owned()],
        Format::Ignition => {
            let start = |(unit, _)| format!("systemctl start --no-block {unit} 2>/dev/null || :");
            // The file's name and the variable's prefix differ between systems.
            let read = format!(
                "id=$(sed -n 's/^[A-Z]*_{}=//p' /run/metadata/* | tail -n 1) || :",
                join.afterburn_id
            );
            let starts = AFTERBURN.map(start).join("; ");
            vec![read, format!("[[ $id ]] || {{ {starts}; }}")]
        }
    };
    commands.extend([
        r#"[[ $id =~ ^[0-9A-Fa-f-]+$ ]] || { echo "the metadata has '$id'"; exit 1; }"#.to_owned(),
        fill_in(&agent::config_path(join.distribution), OWN_ID, "$id"),
    ]);
    commands
}

fn afterburn_drop_ins(join: &Join) -> Vec<File> {
    let (Format::Ignition, Some(provider)) = (join.format, join.afterburn_provider) else {
        return Vec::new();
    };
    let drop_in = |(unit, variable)| {
        let setting = format!("Environment={variable}=--provider={provider}");
        let path = format!("/etc/systemd/system/{unit}.service.d/50-davit.conf");
        File::text(path, 0o644, &["[Service]".to_owned(), setting])
    };
    AFTERBURN.map(drop_in).into()
}

fn start(join: &Join) -> Vec<String> {
    const JOINING: &str = "join the cluster";
    let name = join.distribution.name();
    let (variables, role) = match join.distribution {
        Distribution::Kubeadm => {
            let config = agent::config_path(join.distribution);
            let commands = [
                "systemctl enable kubelet".to_owned(),
                // A kubelet that an earlier try has started may have joined since.
                format!("[[ /etc/kubernetes/kubelet.conf -nt {JOIN} ]] ||"),
                format!("kubeadm join --config {config} --ignore-preflight-errors={LEFT_BY_A_TRY}"),
            ];
            return vec![step("join_cluster", JOINING, &commands)];
        }
        // Flatcar has SELinux's files and no way to install a policy, at which the installer would stop.
        Distribution::K3s if join.format == Format::Ignition => (
            "INSTALL_K3S_SELINUX_WARN=true INSTALL_K3S_SKIP_START=true INSTALL_K3S_VERSION",
            " agent",
        ),
        Distribution::K3s => ("INSTALL_K3S_SKIP_START=true INSTALL_K3S_VERSION", " agent"),
        Distribution::Rke2 => ("INSTALL_RKE2_TYPE=agent INSTALL_RKE2_VERSION", ""),
    };
    let mut steps = Vec::new();
    if let Some(release) = &join.release {
        let (installer, release) = (format!("{DIRECTORY}/install.sh"), quote::shell(release));
        let commands = [
            format!("curl -fsSL --max-time 60 -o {installer} https://get.{name}.io"),
            format!("{variables}={release} sh {installer}{role}"),
        ];
        steps.push(step("download", &format!("install {name}"), &commands));
    }
    // The start ends only when the agent is connected, and its log says why it is not.
    let commands = [
        format!("timeout 120 systemctl enable --now {name}-agent ||"),
        format!("{{ journalctl -u {name}-agent -n 5 -o cat; exit 1; }}"),
    ];
    steps.push(step("join_cluster", JOINING, &commands));
    steps
}

/// One line of tmpfiles.d for each size of page.
fn huge_pages(spec: &NodeSpec) -> Result<Vec<String>, String> {
    let sizes = spec.resources.iter().filter_map(|(resource, total)| {
        let size: Quantity = resource.strip_prefix("hugepages-")?.parse().ok()?;
        Some((resource, size.as_f64(), total.as_f64()))
    });
    let line = |(resource, size, total): (&String, f64, f64)| {
        let (kibibytes, count) = (size / 1024.0, total / size);
        if kibibytes.fract() != 0.0 || count.fract() != 0.0 {
            return Err(format!(
                "`resources` has no whole number of pages for {resource}; write a multiple of the \
                 page size, such as `hugepages-2Mi: 512Mi`"
            ));
        }
        Ok(format!(
            "w /sys/kernel/mm/hugepages/hugepages-{kibibytes}kB/nr_hugepages - - - - {count}"
        ))
    };
    sizes.map(line).collect()
}
