//! Reads a group's `join` section, and checks that a machine could join with it.

use std::net::IpAddr;

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::file::JoinFile;
use super::{Distribution, Format, Join, Network, extra_files};
use crate::model::{Dialect, Group};
use crate::settings::Place;
use crate::userdata::node::check_labels;

const PREINSTALLED: &str = "preinstalled";
/// The first kubeadm that reads `kubeadm.k8s.io/v1beta4`.
const OLDEST_KUBEADM: [u32; 2] = [1, 31];

/// `group_at` is the group's place. An invalid value is left out, so that the rest is still
/// checked.
pub fn read(
    file: &JoinFile,
    group: &Group,
    dialect: Option<&Dialect>,
    group_at: &Place<'_>,
) -> Option<Join> {
    let at = group_at.key("join");
    let format = file.format.unwrap_or(Format::CloudInit);
    check_node(group, format, group_at);

    let Some(distribution) = file.distribution else {
        at.key("distribution")
            .missing("missing; write one of kubeadm, k3s, rke2");
        return None;
    };
    check_keys_apply(file, distribution, &at);
    if distribution == Distribution::Kubeadm {
        check_version(group, &group_at.key("kubernetesVersion"));
    }

    Some(Join {
        distribution,
        format,
        endpoint: read_endpoint(file, distribution, &at.key("endpoint")).unwrap_or_default(),
        token: read_token(file, distribution, &at.key("tokenFile")),
        ca_cert_hashes: read_hashes(file, distribution, &at.key("caCertHash")),
        skip_ca_verification: file.unsafe_skip_ca_verification,
        release: read_release(file, distribution, &at.key("release")),
        controller_manager: file.cloud_controller_manager,
        afterburn_id: dialect.map_or("", |dialect| dialect.afterburn_id),
        afterburn_provider: read_afterburn_provider(file, format, dialect, &at.key("configDrive")),
        config_drive: file.config_drive,
        network: Network::read(file, &at),
        files: extra_files::read(&file.files, distribution, format, &at.key("files")),
        pre_commands: file.pre_commands.clone(),
        post_commands: file.post_commands.clone(),
    })
}

fn check_node(group: &Group, format: Format, at: &Place<'_>) {
    check_labels(&group.node, "join", at);
    if let Some(directory) = &group.node.kubelet.volume_plugin_dir {
        let at = at.key("kubelet").key("volumePluginDir");
        extra_files::check_writable(directory, format, &at);
    }
}

fn read_afterburn_provider(
    file: &JoinFile,
    format: Format,
    dialect: Option<&Dialect>,
    at: &Place<'_>,
) -> Option<&'static str> {
    let providers = dialect?.afterburn_providers;
    if file.config_drive && (providers.is_none() || format != Format::Ignition) {
        at.warn("this key has an effect only with `format: ignition` on CloudStack; remove it");
    }

    let (by_network, by_drive) = providers?;
    Some(if file.config_drive {
        by_drive
    } else {
        by_network
    })
}

fn check_keys_apply(file: &JoinFile, distribution: Distribution, at: &Place<'_>) {
    let reject = |key: &str| {
        let name = distribution.name();
        at.key(key)
            .error(format!("it does not apply to {name}; remove it"));
    };

    match distribution {
        Distribution::Kubeadm => {
            if file.release.is_some() {
                reject("release");
            }
        }
        Distribution::K3s | Distribution::Rke2 => {
            if !file.ca_cert_hash.to_vec().is_empty() {
                reject("caCertHash");
            }
            if file.unsafe_skip_ca_verification {
                reject("unsafeSkipCaVerification");
            }
        }
    }
}

fn check_version(group: &Group, at: &Place<'_>) {
    let Some(version) = &group.kubernetes_version else {
        return;
    };

    let numbers: Vec<u32> = version
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    if numbers.len() >= 2 && numbers.as_slice() < OLDEST_KUBEADM.as_slice() {
        at.error("`join` needs kubeadm 1.31 or later; use `userDataTemplate` for an older one");
    }
}

fn read_endpoint(file: &JoinFile, distribution: Distribution, at: &Place<'_>) -> Option<String> {
    let usual_port = distribution.join_port();
    let example = format!("such as 10.0.0.2:{usual_port}");
    let Some(text) = file.endpoint.as_deref().map(str::trim) else {
        at.missing(format!(
            "missing; add the control plane's address, {example}"
        ));
        return None;
    };

    let Some(endpoint) = parse_endpoint(text, usual_port) else {
        // The text is not quoted back, because it could be a whole join command with its token.
        at.error(format!("this is not a host and port; write one {example}"));
        return None;
    };

    warn_of_wrong_endpoint(&endpoint, file, distribution, at);
    Some(endpoint)
}

/// Turns a host, a `host:port` or an HTTPS URL into `host:port`.
fn parse_endpoint(text: &str, usual_port: u16) -> Option<String> {
    let (address, default_port) = match text.strip_prefix("https://") {
        Some(address) => (address.trim_end_matches('/'), 443),
        None => (text, usual_port),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:[]".contains(c);
    if !address.chars().all(is_plain) {
        return None;
    }

    // `Url` drops a port that is its scheme's default. `tcp` has no default, so 443 is kept.
    let url = Url::parse(&format!("tcp://{address}")).ok()?;
    let host = url.host_str()?;
    let port = url.port().unwrap_or(default_port);
    if port == 0 {
        return None;
    }
    Some(format!("{host}:{port}"))
}

/// These are only warnings, because a load balancer or a proxy on the machine can make either work.
fn warn_of_wrong_endpoint(
    endpoint: &str,
    file: &JoinFile,
    distribution: Distribution,
    at: &Place<'_>,
) {
    let (host, port) = endpoint.rsplit_once(':').unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified());
    if is_local && file.pre_commands.is_empty() {
        at.warn(format!(
            "on a new machine, {host} is that machine itself, so it cannot join; write the address \
             at which nodes reach the control plane"
        ));
    }

    let usual_port = distribution.join_port();
    if matches!(port, "6443" | "9345") && port != usual_port.to_string() {
        at.warn(format!(
            "{} nodes register at port {usual_port}, and cannot join through {port}; write \
             {host}:{usual_port}",
            distribution.name()
        ));
    }
}

/// Returns `None` if each machine gets its own token, and an empty placeholder after an error.
fn read_token(file: &JoinFile, distribution: Distribution, at: &Place<'_>) -> Option<SecretString> {
    if file.per_machine_token {
        if file.token_file.is_some() {
            at.warn("the file is not read, because `perMachineToken` is on; remove this key");
        }
        return None;
    }

    let Some(path) = &file.token_file else {
        at.missing(
            "missing; set `perMachineToken: true`, or name a file that holds the join token",
        );
        return Some(SecretString::default());
    };
    let Some(token) = at.read_secret(path) else {
        return Some(SecretString::default());
    };

    check_token(token.expose_secret(), path, distribution, at);
    Some(token)
}

fn check_token(token: &str, path: &str, distribution: Distribution, at: &Place<'_>) {
    const REMEDY: &str = "set `perMachineToken: true` instead";

    if distribution == Distribution::Kubeadm {
        if !is_bootstrap_token(token) {
            at.error(format!(
                "{path} does not hold a kubeadm token; put the output of `kubeadm token create` \
                 in it"
            ));
        }
    } else if !token.starts_with("K10") {
        at.warn(format!(
            "a short token does not let nodes verify the cluster; {REMEDY}"
        ));
    } else if token.contains("::server:") {
        at.warn(format!(
            "this is the servers' own token, so any pod that reads a node's metadata can take \
             over the cluster; {REMEDY}"
        ));
    }
}

fn is_bootstrap_token(token: &str) -> bool {
    let Some((id, secret)) = token.split_once('.') else {
        return false;
    };

    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    id.len() == 6 && secret.len() == 16 && id.chars().chain(secret.chars()).all(is_allowed)
}

fn read_hashes(file: &JoinFile, distribution: Distribution, at: &Place<'_>) -> Vec<String> {
    const SOURCE: &str = "`kubeadm token create --print-join-command` shows it";
    if distribution != Distribution::Kubeadm {
        return Vec::new();
    }

    let hashes = file.ca_cert_hash.to_vec();
    if file.unsafe_skip_ca_verification {
        if hashes.is_empty() {
            at.warn(
                "without a CA hash, anyone who has the token can pose as the cluster; set \
                 `caCertHash` instead of `unsafeSkipCaVerification`",
            );
        } else {
            at.error("`unsafeSkipCaVerification` is set too; keep one of the two");
        }
    } else if hashes.is_empty() && !file.per_machine_token {
        at.missing(format!(
            "missing; add the CA hash with which nodes verify the cluster. {SOURCE}"
        ));
    }

    let mut normalised = Vec::new();
    for (index, hash) in hashes.iter().enumerate() {
        let hash = hash.to_ascii_lowercase();
        let hex = hash.strip_prefix("sha256:").unwrap_or(&hash);
        if hex.len() != 64 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            at.item(index)
                .error(format!("write `sha256:` and 64 hex digits; {SOURCE}"));
        }
        normalised.push(format!("sha256:{hex}"));
    }
    normalised
}

fn read_release(file: &JoinFile, distribution: Distribution, at: &Place<'_>) -> Option<String> {
    let example = match distribution {
        Distribution::Kubeadm => return None,
        Distribution::K3s => "v1.34.1+k3s1",
        Distribution::Rke2 => "v1.34.1+rke2r1",
    };
    let remedy = format!(
        "write what the servers run, such as {example}, or `{PREINSTALLED}` if the image has it"
    );

    let Some(release) = file.release.as_deref().map(str::trim) else {
        at.missing(format!("missing; {remedy}"));
        return None;
    };
    if release == PREINSTALLED {
        return None;
    }

    let suffix = format!("+{}", distribution.name());
    if !release.starts_with('v') || !release.contains(&suffix) {
        at.error(format!("{release:?} is not a release; {remedy}"));
        return None;
    }
    if release.contains(['{', '}']) {
        at.warn(format!(
            "davit fills in {{version}} and {{minor}} only in `image`, so no machine can install \
             this release; {remedy}"
        ));
    }
    Some(release.to_owned())
}
