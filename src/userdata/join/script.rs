//! The script that joins a machine, and the files that it calls on.
//!
//! It runs at every boot until it has succeeded, so each step has to be safe to repeat.

use super::{Distribution, File, Format, Join, agent, network};
use crate::model::{Group, NodeIp, NodeSpec, Quantity};
use crate::userdata::node::OWN_ID;
use crate::userdata::{RenderError, quote};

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
/// The preflight checks that fail on what an earlier attempt of `kubeadm join` leaves behind. They
/// are ignored, because `kubeadm reset` would also undo the user's own set-up.
const IGNORED_CHECKS: &str = "FileAvailable--etc-kubernetes-pki-ca.crt,\
                              FileAvailable--etc-kubernetes-bootstrap-kubelet.conf,Port-10250";

/// The helper functions of the script. They also write to the console, because that is all that an
/// operator can read of a machine that cannot be logged in to.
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

/// A script of the user's commands. It is a file of its own, so that an `exit` or a `cd` in them
/// does not affect the join script.
pub fn of_commands(path: &str, commands: &[String]) -> Option<File> {
    if commands.is_empty() {
        return None;
    }

    let lines = commands.iter().map(|command| command.trim_end().to_owned());
    Some(bash(path, lines))
}

pub fn bash(path: &str, body: impl IntoIterator<Item = String>) -> File {
    let head = ["#!/bin/bash", "set -eo pipefail"].map(String::from);
    let lines: Vec<String> = head.into_iter().chain(body).collect();
    File::text(path, 0o700, &lines)
}

/// The join script and the files that its steps need.
pub fn files(join: &Join, group: &Group) -> Result<Vec<File>, RenderError> {
    let mut files = Vec::new();
    let deadline = group.provision_time().as_secs();
    let mut steps = vec![format!("deadline={deadline}"), PRELUDE.to_owned()];

    // Huge pages are reserved first, before memory becomes fragmented.
    let pages = huge_pages(&group.node)?;
    if !pages.is_empty() {
        files.push(File::text(HUGE_PAGES, 0o644, &pages));
        steps.push(format!("systemd-tmpfiles --create {HUGE_PAGES}"));
    }

    steps.extend(prepare(join, group));

    if !join.controller_manager && group.provider_id.contains(OWN_ID) {
        files.extend(afterburn_drop_ins(join));
        steps.push(step("own_id", "learn the machine's id", &own_id(join)));
    }

    // The user's commands run before the addresses are looked up, as they may bring an interface
    // up.
    if !join.pre_commands.is_empty() {
        steps.push(format!("retry 'run preCommands' {PRE}"));
    }
    steps.extend(find_addresses(join));

    steps.extend(start(join));
    steps.extend(finish(join));

    files.push(bash(JOIN, steps));
    Ok(files)
}

/// The steps that get the system ready and put the agent's config in its place.
fn prepare(join: &Join, group: &Group) -> Vec<String> {
    let mut steps = Vec::new();

    if join.distribution != Distribution::Kubeadm {
        // An agent that the image has enabled would register as soon as it finds a config.
        let name = join.distribution.name();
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
    steps
}

/// The steps that write the node's addresses into the agent's config.
fn find_addresses(join: &Join) -> Vec<String> {
    let config = agent::config_path(join.distribution);
    let (ipv6, ipv4): (Vec<NodeIp>, _) = join.node_ip().iter().partition(|choice| choice.is_ipv6());

    // IPv6 goes first and so chooses flannel's interface, which needs an address of each family.
    let mut steps = Vec::new();
    for node_ip in ipv6 {
        let commands = network::find_node_ip(node_ip, &config);
        steps.push(step("node_ipv6", "find the node's IPv6 address", &commands));
    }
    for node_ip in ipv4 {
        let commands = network::find_node_ip(node_ip, &config);
        steps.push(step("node_ip", "find the node's address", &commands));
    }
    steps
}

/// The steps that record the join, remove the copies of the token that are no longer needed, and
/// run the user's last commands.
fn finish(join: &Join) -> Vec<String> {
    let mut steps = vec![
        format!("touch {JOINED}"),
        format!("rm {}", agent::STAGED),
        "say 'this machine has joined'".to_owned(),
    ];

    if join.distribution == Distribution::Kubeadm {
        steps.push(format!("rm {}", agent::config_path(join.distribution)));
    }
    if !join.post_commands.is_empty() {
        steps.push(format!(
            "{POST} || {{ say 'postCommands failed'; exit 1; }}"
        ));
    }
    steps
}

/// Defines a shell function and retries it until it succeeds.
///
/// The function runs in a shell of its own, because `until` would switch `-e` off.
fn step(function: &str, purpose: &str, commands: &[String]) -> String {
    let body = commands.join("\n  ");
    format!("{function}() {{\n  {body}\n}}\nexport -f {function}\nretry \"{purpose}\" {function}")
}

/// A command that replaces a placeholder in the agent's config.
///
/// It skips the token's line, because a token may contain any text.
pub fn fill_in(config: &str, placeholder: &str, value: &str) -> String {
    format!(r#"sed -i "/^ *token:/!s/{placeholder}/{value}/g" {config}"#)
}

/// Commands that fill in the machine's id, from the metadata that the image has already fetched.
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
    let Some(provider) = join.afterburn_provider else {
        return Vec::new();
    };
    if join.format != Format::Ignition {
        return Vec::new();
    }

    let drop_in = |(unit, variable)| {
        let setting = format!("Environment={variable}=--provider={provider}");
        let path = format!("/etc/systemd/system/{unit}.service.d/50-davit.conf");
        File::text(path, 0o644, &["[Service]".to_owned(), setting])
    };
    AFTERBURN.map(drop_in).into()
}

/// The steps that make the machine join.
fn start(join: &Join) -> Vec<String> {
    let mut steps = Vec::new();
    steps.extend(install_agent(join));

    let name = join.distribution.name();
    let commands = match join.distribution {
        Distribution::Kubeadm => {
            let config = agent::config_path(join.distribution);
            vec![
                "systemctl enable kubelet".to_owned(),
                // A kubelet that an earlier attempt started may have joined since.
                format!("[[ /etc/kubernetes/kubelet.conf -nt {JOIN} ]] ||"),
                format!(
                    "kubeadm join --config {config} --ignore-preflight-errors={IGNORED_CHECKS}"
                ),
            ]
        }
        // The start returns only when the agent is connected. If it times out, the log says why.
        Distribution::K3s | Distribution::Rke2 => vec![
            format!("timeout 120 systemctl enable --now {name}-agent ||"),
            format!("{{ journalctl -u {name}-agent -n 5 -o cat; exit 1; }}"),
        ],
    };

    steps.push(step("join_cluster", "join the cluster", &commands));
    steps
}

/// The step that downloads and installs k3s or RKE2, unless the image has it.
fn install_agent(join: &Join) -> Option<String> {
    let release = quote::shell(join.release.as_ref()?);
    let installer = format!("{DIRECTORY}/install.sh");

    let install = match join.distribution {
        Distribution::Kubeadm => return None,
        Distribution::K3s => {
            // Flatcar has SELinux's files but cannot install a policy, which would stop the
            // installer.
            let selinux = match join.format {
                Format::Ignition => "INSTALL_K3S_SELINUX_WARN=true ",
                Format::CloudInit => "",
            };
            format!(
                "{selinux}INSTALL_K3S_SKIP_START=true INSTALL_K3S_VERSION={release} \
                 sh {installer} agent"
            )
        }
        Distribution::Rke2 => {
            format!("INSTALL_RKE2_TYPE=agent INSTALL_RKE2_VERSION={release} sh {installer}")
        }
    };

    let name = join.distribution.name();
    let download = format!("curl -fsSL --max-time 60 -o {installer} https://get.{name}.io");
    Some(step(
        "download",
        &format!("install {name}"),
        &[download, install],
    ))
}

/// One line of tmpfiles.d for each size of page.
fn huge_pages(spec: &NodeSpec) -> Result<Vec<String>, RenderError> {
    let mut lines = Vec::new();
    for (resource, total) in &spec.resources {
        let Some(size) = resource.strip_prefix("hugepages-") else {
            continue;
        };
        let Ok(size) = size.parse::<Quantity>() else {
            continue;
        };

        let kibibytes = size.as_f64() / 1024.0;
        let count = total.as_f64() / size.as_f64();
        if kibibytes.fract() != 0.0 || count.fract() != 0.0 {
            return Err(RenderError::FractionalHugePages {
                resource: resource.clone(),
            });
        }

        lines.push(format!(
            "w /sys/kernel/mm/hugepages/hugepages-{kibibytes}kB/nr_hugepages - - - - {count}"
        ));
    }
    Ok(lines)
}
