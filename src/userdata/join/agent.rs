//! The config file of `kubeadm join`, or of the k3s or RKE2 agent.

use super::network::OWN_INTERFACE;
use super::{Credentials, Distribution, File, Format, Join};
use crate::model::Group;
use crate::userdata::node::{self, Flag, Labels};
use crate::userdata::{RenderError, Subject, quote};

/// The kubelet's default is under `/usr`, which is read-only where Ignition runs.
const WRITABLE_PLUGIN_DIR: &str = "/var/lib/kubelet/volumeplugins";
/// The config waits here, where no agent reads it, until the script has stopped any that runs.
pub const STAGED: &str = "/etc/davit/agent.yaml";

pub fn config_path(distribution: Distribution) -> String {
    match distribution {
        Distribution::Kubeadm => "/etc/davit/kubeadm.yaml".to_owned(),
        // A drop-in leaves config.yaml to the image and the user.
        other => format!("/etc/rancher/{}/config.yaml.d/50-davit.yaml", other.name()),
    }
}

pub fn volume_plugin_dir<'a>(join: &Join, group: &'a Group) -> Option<&'a str> {
    match &group.node.kubelet.volume_plugin_dir {
        Some(configured) => Some(configured),
        None if join.format == Format::Ignition => Some(WRITABLE_PLUGIN_DIR),
        None => None,
    }
}

pub fn config(
    join: &Join,
    subject: &Subject<'_>,
    credentials: &Credentials<'_>,
) -> Result<File, RenderError> {
    let mut flags = node::resource_flags(&subject.group.node);
    if let Some(directory) = volume_plugin_dir(join, subject.group) {
        flags.push(("volume-plugin-dir", directory.to_owned()));
    }

    // Without a cloud controller manager, the kubelet sets the providerID and the cloud's labels.
    let mut labels = Labels::new();
    if join.controller_manager {
        flags.push(("cloud-provider", "external".to_owned()));
    } else {
        flags.push(("provider-id", provider_id(subject)?));
        labels = node::cloud_labels(subject.offer);
    }
    labels.extend(node::kubelet_labels(subject));
    let labels = node::pairs(&labels, '=');

    let lines = match join.distribution {
        Distribution::Kubeadm => {
            flags.push(("node-labels", labels.join(",")));
            if let Some(addresses) = join.network.own_addresses() {
                flags.push(("node-ip", addresses));
            }
            kubeadm(join, subject, credentials, &flags)
        }
        Distribution::K3s | Distribution::Rke2 => {
            rancher(join, subject, credentials, &flags, &labels)
        }
    };
    Ok(File::text(STAGED, 0o600, &lines))
}

/// The providerID, if it is safe as a flag.
///
/// kubeadm hands flags to the kubelet in one variable, which systemd splits into words.
fn provider_id(subject: &Subject<'_>) -> Result<String, RenderError> {
    let id = node::provider_id(subject);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
    if !id.replace(node::OWN_ID, "").chars().all(is_plain) {
        return Err(RenderError::UnusableProviderId(id));
    }
    Ok(id)
}

fn kubeadm(
    join: &Join,
    subject: &Subject<'_>,
    credentials: &Credentials<'_>,
    flags: &[Flag],
) -> Vec<String> {
    let mut lines = vec![
        "apiVersion: kubeadm.k8s.io/v1beta4".to_owned(),
        "kind: JoinConfiguration".to_owned(),
        "discovery:".to_owned(),
        "  bootstrapToken:".to_owned(),
        entry("    apiServerEndpoint", &join.endpoint),
        entry("    token", &credentials.token),
    ];
    lines.extend(list("    ", "caCertHashes", credentials.ca_cert_hashes));
    if join.skip_ca_verification {
        lines.push("    unsafeSkipCAVerification: true".to_owned());
    }

    lines.push("nodeRegistration:".to_owned());
    lines.push(entry("  name", subject.name));

    let taints = subject.group.node.initial_taints();
    if taints.is_empty() {
        lines.push("  taints: []".to_owned());
    } else {
        lines.push("  taints:".to_owned());
    }
    for taint in taints {
        lines.extend([
            entry("  - key", &taint.key),
            entry("    value", &taint.value),
            entry("    effect", taint.effect.name()),
        ]);
    }

    lines.push("  kubeletExtraArgs:".to_owned());
    for (name, value) in flags {
        lines.extend([format!("  - name: {name}"), entry("    value", value)]);
    }
    lines
}

fn rancher(
    join: &Join,
    subject: &Subject<'_>,
    credentials: &Credentials<'_>,
    flags: &[Flag],
    labels: &[String],
) -> Vec<String> {
    let mut lines = vec![
        entry("server", &format!("https://{}", join.endpoint)),
        entry("token", &credentials.token),
        entry("node-name", subject.name),
    ];
    if let Some(addresses) = join.network.own_addresses() {
        lines.push(entry("node-ip", &addresses));
        // RKE2 has no such key, because its servers configure the CNI.
        if join.distribution == Distribution::K3s {
            lines.push(entry("flannel-iface", OWN_INTERFACE));
        }
    }

    // A key that ends in `+` appends to the list from earlier config files instead of replacing it.
    let flags: Vec<String> = flags
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    lines.extend(list("", "node-label+", labels));
    lines.extend(list("", "node-taint+", &node::taints(&subject.group.node)));
    lines.extend(list("", "kubelet-arg+", &flags));
    lines
}

fn entry(key: &str, value: &str) -> String {
    format!("{key}: {}", quote::string(value))
}

/// A YAML list under its key. An empty one gives no lines at all.
fn list(margin: &str, key: &str, items: &[String]) -> Vec<String> {
    if items.is_empty() {
        return Vec::new();
    }

    let mut lines = vec![format!("{margin}{key}:")];
    for item in items {
        lines.push(format!("{margin}- {}", quote::string(item)));
    }
    lines
}
