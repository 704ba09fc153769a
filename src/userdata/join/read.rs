//! Checks a group's `join` section for meaning.

use std::net::IpAddr;

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::file::{ExtraFile, JoinFile};
use super::format::{JOIN_UNIT, NETWORK_UNIT, UNIT_DIRECTORY};
use super::{Distribution, File, Format, Join, Network, agent, network, script};
use crate::model::{Dialect, Group};
use crate::settings::{Place, decode_text};
use crate::userdata::node::check_labels;

const PREINSTALLED: &str = "preinstalled";
/// The first kubeadm that reads `kubeadm.k8s.io/v1beta4`.
const OLDEST_KUBEADM: [u32; 2] = [1, 31];

/// `group_at` is the group's place. A faulty part is left out, so that the rest is still checked.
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
        files: read_files(&file.files, distribution, format, &at.key("files")),
        pre_commands: file.pre_commands.clone(),
        post_commands: file.post_commands.clone(),
    })
}

fn check_node(group: &Group, format: Format, at: &Place<'_>) {
    check_labels(&group.node, "join", at);
    if let Some(directory) = &group.node.kubelet.volume_plugin_dir {
        let at = at.key("kubelet").key("volumePluginDir");
        at.check(check_writable(directory, format));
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
        at.warn("it only matters to Ignition on CloudStack; remove it");
    }
    let (by_network, by_drive) = providers?;
    Some(if file.config_drive {
        by_drive
    } else {
        by_network
    })
}

fn check_writable(path: &str, format: Format) -> Result<(), String> {
    if format == Format::Ignition && path.starts_with("/usr/") {
        return Err("/usr is read-only where Ignition runs; use /etc, /opt or /var".to_owned());
    }
    Ok(())
}

fn check_keys_apply(file: &JoinFile, distribution: Distribution, at: &Place<'_>) {
    let foreign: &[(&str, bool)] = match distribution {
        Distribution::Kubeadm => &[("release", file.release.is_some())],
        Distribution::K3s | Distribution::Rke2 => &[
            ("caCertHash", !file.ca_cert_hash.to_vec().is_empty()),
            ("unsafeSkipCaVerification", file.unsafe_skip_ca_verification),
        ],
    };
    for (key, _) in foreign.iter().filter(|(_, is_set)| *is_set) {
        let name = distribution.name();
        at.key(key)
            .fault(format!("it does not apply to {name}; remove it"));
    }
}

fn check_version(group: &Group, at: &Place<'_>) {
    let parts = group
        .kubernetes_version
        .iter()
        .flat_map(|version| version.split('.'));
    let numbers: Vec<u32> = parts.map_while(|part| part.parse().ok()).collect();
    if numbers.len() >= 2 && numbers.as_slice() < OLDEST_KUBEADM.as_slice() {
        at.fault("`join` needs kubeadm 1.31 or later; use `userDataTemplate` for an older one");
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
    let (address, default_port) = match text.strip_prefix("https://") {
        Some(address) => (address.trim_end_matches('/'), 443),
        None => (text, usual_port),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:[]".contains(c);
    // Under a scheme with no default port, 443 is kept like any other.
    let url = Url::parse(&format!("tcp://{address}")).ok();
    let url = url.filter(|url| address.chars().all(is_plain) && url.port() != Some(0));
    let endpoint = url.and_then(|url| {
        let (host, port) = (url.host_str()?, url.port().unwrap_or(default_port));
        Some(format!("{host}:{port}"))
    });
    // The text is not quoted back, as it could be a whole join command.
    let remedy = format!("this is not a host and port; write one {example}");
    let endpoint = at.check(endpoint.ok_or(remedy))?;
    warn_of_wrong_endpoint(&endpoint, file, distribution, at);
    Some(endpoint)
}

/// These are no errors, since a load balancer or a proxy on the machine can make either work.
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

fn read_token(file: &JoinFile, distribution: Distribution, at: &Place<'_>) -> Option<SecretString> {
    if file.per_machine_token {
        if file.token_file.is_some() {
            at.warn("it is not read, since `perMachineToken` is on; remove it");
        }
        return None;
    }
    let Some(path) = &file.token_file else {
        at.missing(
            "missing; set `perMachineToken: true`, or name a file that holds the join token",
        );
        return Some(SecretString::default());
    };
    let token = at.read_secret(path);
    const REMEDY: &str = "set `perMachineToken: true` in its place";
    match (
        distribution,
        token.as_ref().map(ExposeSecret::expose_secret),
    ) {
        (Distribution::Kubeadm, Some(token)) if !is_bootstrap_token(token) => at.fault(format!(
            "{path} does not hold a kubeadm token; put the output of `kubeadm token create` in it"
        )),
        (Distribution::K3s | Distribution::Rke2, Some(token)) if !token.starts_with("K10") => {
            at.warn(format!(
                "a short token does not let nodes verify the cluster; {REMEDY}"
            ));
        }
        (Distribution::K3s | Distribution::Rke2, Some(token)) if token.contains("::server:") => {
            at.warn(format!(
                "this is the servers' own token, with which any pod that reads a node's metadata \
                 can take over the cluster; {REMEDY}"
            ));
        }
        _ => {}
    }
    Some(token.unwrap_or_default())
}

fn is_bootstrap_token(token: &str) -> bool {
    let is_part = |part: &str, length| {
        part.len() == length
            && part
                .bytes()
                .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    let parts = token.split_once('.');
    parts.is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

fn read_hashes(file: &JoinFile, distribution: Distribution, at: &Place<'_>) -> Vec<String> {
    const SOURCE: &str = "`kubeadm token create --print-join-command` shows it";
    if distribution != Distribution::Kubeadm {
        return Vec::new();
    }
    let hashes = file.ca_cert_hash.to_vec();
    match (hashes.is_empty(), file.unsafe_skip_ca_verification) {
        (true, false) if !file.per_machine_token => at.missing(format!(
            "missing; add the hash by which nodes know the cluster. {SOURCE}"
        )),
        (false, true) => at.fault("`unsafeSkipCaVerification` is set too; keep one of the two"),
        (true, true) => at.warn("without a hash, whoever has the token can pose as the cluster"),
        _ => {}
    }
    let normalise = |(index, hash): (usize, &String)| {
        let hash = hash.to_ascii_lowercase();
        let hex = hash.strip_prefix("sha256:").unwrap_or(&hash);
        if hex.len() != 64 || !hex.bytes().all(|b| b.is_ascii_hexdigit()) {
            at.item(index)
                .fault(format!("write `sha256:` and 64 hex digits; {SOURCE}"));
        }
        format!("sha256:{hex}")
    };
    hashes.iter().enumerate().map(normalise).collect()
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
    let suffix = format!("+{}", distribution.name());
    match file.release.as_deref().map(str::trim) {
        Some(PREINSTALLED) => {}
        Some(release) if release.starts_with('v') && release.contains(&suffix) => {
            if release.contains(['{', '}']) {
                at.warn(format!(
                    "only `image` takes {{version}} and {{minor}}, so no machine can install this \
                     release; {remedy}"
                ));
            }
            return Some(release.to_owned());
        }
        Some(other) => at.fault(format!("{other:?} is not a release; {remedy}")),
        None => at.missing(format!("missing; {remedy}")),
    }
    None
}

fn read_files(
    extras: &[ExtraFile],
    distribution: Distribution,
    format: Format,
    at: &Place<'_>,
) -> Vec<File> {
    let mut files: Vec<File> = Vec::new();
    for (index, extra) in extras.iter().enumerate() {
        let at = at.item(index);
        let (path, secret) = (extra.path.clone(), extra.secret.unwrap_or(false));
        at.key("path").check(check_path(&path, distribution));
        at.key("path").check(check_writable(&path, format));
        if files.iter().any(|earlier| earlier.path == path) {
            at.key("path")
                .fault("an earlier file has the same path; keep one");
        }
        let mode = extra.mode.as_deref();
        let mode = mode.and_then(|mode| at.key("mode").check(parse_mode(mode)));
        files.push(File {
            path,
            mode: mode.unwrap_or(if secret { 0o600 } else { 0o644 }),
            content: read_content(extra, &at).unwrap_or_default(),
            secret,
        });
    }
    files
}

fn check_path(path: &str, distribution: Distribution) -> Result<(), String> {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
    if !path
        .strip_prefix('/')
        .is_some_and(|rest| rest.split('/').all(is_name))
    {
        return Err("write an absolute path to a file, without `.`, `..` or `//`".to_owned());
    }
    let units = [JOIN_UNIT, NETWORK_UNIT].map(|unit| format!("{UNIT_DIRECTORY}/{unit}"));
    let config = agent::config_path(distribution);
    if std::path::Path::new(path).starts_with(script::DIRECTORY)
        || [script::HUGE_PAGES, network::RESOLVERS, &config].contains(&path)
        || units.iter().any(|unit| unit == path)
    {
        return Err("davit writes there itself; choose another path".to_owned());
    }
    Ok(())
}

fn parse_mode(text: &str) -> Result<u32, String> {
    let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok();
    mode.filter(|mode| *mode <= 0o777)
        .ok_or_else(|| format!("{text:?} is not a mode; write one in octal, such as 0644"))
}

fn read_content(extra: &ExtraFile, at: &Place<'_>) -> Option<Vec<u8>> {
    match (&extra.content, &extra.content_file) {
        (Some(text), None) => Some(text.clone().into_bytes()),
        (None, Some(path)) => {
            let bytes = at.key("contentFile").read_bytes(path)?;
            // A script saved on Windows would not start. What is not text stays as it is.
            Some(decode_text(&bytes).map_or(bytes, |text| text.replace("\r\n", "\n").into()))
        }
        _ => {
            at.missing("give exactly one of `content` and `contentFile`");
            None
        }
    }
}
