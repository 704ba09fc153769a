//! Translates the in-tree Hetzner provider's flags and variables.

mod cluster_config;
mod entry;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;
use url::Url;

use super::draft::Section;
use super::translate::{Environment, Settings, new_group, nodes_flag, split_spec};
use super::{Warnings, decode_base64, parse_bool};
use crate::model::names::check_label_value;
use crate::model::{Group, nearest};
use crate::transport::is_loopback;
use cluster_config::ClusterConfig;
use entry::Entry;

pub const TOKEN: &str = "HCLOUD_TOKEN";
const ENDPOINT: &str = "HCLOUD_ENDPOINT";
const CLUSTER_CONFIG: &str = "HCLOUD_CLUSTER_CONFIG";
pub const CLUSTER_CONFIG_FILE: &str = "HCLOUD_CLUSTER_CONFIG_FILE";
const CLOUD_INIT: &str = "HCLOUD_CLOUD_INIT";
const IMAGE: &str = "HCLOUD_IMAGE";
const NETWORK: &str = "HCLOUD_NETWORK";
const FIREWALL: &str = "HCLOUD_FIREWALL";
const SSH_KEY: &str = "HCLOUD_SSH_KEY";
const PUBLIC_IPV4: &str = "HCLOUD_PUBLIC_IPV4";
const PUBLIC_IPV6: &str = "HCLOUD_PUBLIC_IPV6";
const CREATION_TIMEOUT: &str = "HCLOUD_SERVER_CREATION_TIMEOUT";
const VARIABLES: [&str; 12] = [
    TOKEN,
    ENDPOINT,
    CLUSTER_CONFIG,
    CLUSTER_CONFIG_FILE,
    CLOUD_INIT,
    IMAGE,
    NETWORK,
    FIREWALL,
    SSH_KEY,
    PUBLIC_IPV4,
    PUBLIC_IPV6,
    CREATION_TIMEOUT,
];

const DEFAULT_IMAGE: &str = "ubuntu-20.04";
const GROUP_LABEL: &str = "hcloud/node-group";

/// The settings that apply to all groups.
struct Common {
    node_configs: NodeConfigs,
    network: String,
    firewall: String,
    ssh_key: String,
    public_ipv4: bool,
    public_ipv6: bool,
    provision_minutes: Option<u32>,
}

impl Common {
    /// Sets the keys that come straight from a variable.
    fn apply(&self, group: &mut Section) {
        for (key, value, origin) in [
            ("hetzner.networks", &self.network, NETWORK),
            ("hetzner.firewalls", &self.firewall, FIREWALL),
            ("hetzner.sshKeys", &self.ssh_key, SSH_KEY),
        ] {
            if !value.is_empty() {
                group.set(key, json!([value]), origin);
            }
        }

        if !self.public_ipv4 {
            group.set("hetzner.publicIPv4", false, PUBLIC_IPV4);
        }
        if !self.public_ipv6 {
            group.set("hetzner.publicIPv6", false, PUBLIC_IPV6);
        }

        if let Some(minutes) = self.provision_minutes {
            let options = json!({"maxNodeProvisionTime": format!("{minutes}m")});
            group.set("autoscaler", options, CREATION_TIMEOUT);
        }
    }
}

/// Where the groups get their user data and images.
enum NodeConfigs {
    /// The JSON cluster config, and the variable that it came from.
    ByGroup(ClusterConfig, &'static str),
    /// The older variables, which give all groups the same.
    Shared { user_data: String, image: String },
}

pub fn translate(
    settings: &Settings<'_>,
    warnings: &mut Warnings,
) -> Result<(Section, Vec<Section>)> {
    let environment = settings.environment;
    let specs = read_specs(&settings.nodes, warnings)?;

    let common = Common {
        node_configs: read_node_configs(environment, warnings)?,
        network: environment.variable(NETWORK)?,
        firewall: environment.variable(FIREWALL)?,
        ssh_key: environment.variable(SSH_KEY)?,
        public_ipv4: read_switch(environment, PUBLIC_IPV4)?,
        public_ipv6: read_switch(environment, PUBLIC_IPV6)?,
        provision_minutes: read_timeout(settings, warnings)?,
    };
    if common.network.is_empty() && !common.public_ipv4 && !common.public_ipv6 {
        bail!(
            "{PUBLIC_IPV4} and {PUBLIC_IPV6} are false, and a server with no interface cannot \
             start; set {NETWORK}, or turn one of the two on"
        );
    }

    let mut groups = Vec::new();
    for spec in &specs {
        groups.push(translate_group(spec, &common, warnings)?);
    }
    warn_of_unused_settings(settings, &specs, &common, warnings);

    let account = read_account(environment, warnings)?;
    Ok((account, groups))
}

fn warn_of_unused_settings(
    settings: &Settings<'_>,
    specs: &[Spec<'_>],
    common: &Common,
    warnings: &mut Warnings,
) {
    if let NodeConfigs::ByGroup(config, origin) = &common.node_configs {
        for name in config.node_configs.keys() {
            if specs.iter().all(|spec| spec.name != name) {
                let place = format!("{origin}: nodeConfigs.{name}");
                warnings.add(&place, "ignored, because no --nodes flag has this name");
            }
        }
    }

    if settings.cloud_config.is_some() {
        warnings.add(
            "--cloud-config",
            "ignored, because the Hetzner provider reads no such file",
        );
    }

    for name in settings.environment.names() {
        if name.starts_with("HCLOUD_") && !VARIABLES.contains(&name) && !is_service_link(name) {
            let message = format!("unknown, so it is ignored; {}", nearest(name, VARIABLES));
            warnings.add(name, message);
        }
    }
}

/// The kubelet adds such variables for Services like `hcloud-csi-controller-metrics`.
fn is_service_link(name: &str) -> bool {
    name.contains("_PORT") || name.ends_with("_SERVICE_HOST")
}

/// One `--nodes` flag.
struct Spec<'a> {
    flag: String,
    sizes: [&'a str; 2],
    machine_type: String,
    location: String,
    name: &'a str,
}

fn read_specs<'a>(nodes: &[&'a str], warnings: &mut Warnings) -> Result<Vec<Spec<'a>>> {
    let mut specs: Vec<Spec<'a>> = Vec::new();
    for text in nodes {
        let [min, max, machine_type, location, name] =
            split_spec(text, "MIN:MAX:TYPE:LOCATION:NAME")?;
        if let Some(earlier) = specs.iter().position(|spec| spec.name == name) {
            let message = "ignored, because a later --nodes flag has the same name";
            warnings.add(&specs.remove(earlier).flag, message);
        }

        specs.push(Spec {
            flag: nodes_flag(text),
            sizes: [min, max],
            machine_type: machine_type.to_lowercase(),
            location: location.to_lowercase(),
            name,
        });
    }
    Ok(specs)
}

fn read_account(environment: &dyn Environment, warnings: &mut Warnings) -> Result<Section> {
    let mut account = Section::new(TOKEN);
    let endpoint = environment.variable(ENDPOINT)?;
    if !endpoint.is_empty() {
        account.set("endpoint", endpoint.as_str(), ENDPOINT);
    }

    if Url::parse(&endpoint).is_ok_and(|url| url.scheme() == "http" && !is_loopback(&url)) {
        account.set("allowHttp", true, ENDPOINT);
        warnings.add(ENDPOINT, "plain HTTP exposes the token; prefer https://");
    }
    Ok(account)
}

fn read_node_configs(
    environment: &dyn Environment,
    warnings: &mut Warnings,
) -> Result<NodeConfigs> {
    // A variable whose value cannot be determined is set, and fails only if it is the one that counts.
    let is_set = |name: &str| match environment.variable(name) {
        Ok(value) => !value.is_empty(),
        Err(_) => true,
    };

    let by_precedence = [CLUSTER_CONFIG, CLUSTER_CONFIG_FILE, CLOUD_INIT];
    let Some(origin) = by_precedence.into_iter().find(|name| is_set(name)) else {
        bail!("there is no user data; set {CLUSTER_CONFIG}, {CLUSTER_CONFIG_FILE} or {CLOUD_INIT}");
    };

    let value = environment.variable(origin)?;
    let bytes = match origin {
        CLUSTER_CONFIG_FILE => environment.file(&value).context(origin)?,
        _ => decode_base64(&value)
            .ok_or_else(|| anyhow!("{origin}: this is not base64; encode it, as with `base64`"))?,
    };

    if origin == CLOUD_INIT {
        let image = read_image(environment, warnings)?;
        let user_data = as_sent(&bytes, warnings);
        return Ok(NodeConfigs::Shared { user_data, image });
    }

    for name in [CLUSTER_CONFIG_FILE, CLOUD_INIT, IMAGE] {
        if name != origin && is_set(name) {
            warnings.add(name, format!("ignored, because {origin} is set"));
        }
    }
    let config = cluster_config::parse(&bytes, origin, warnings)?;
    Ok(NodeConfigs::ByGroup(config, origin))
}

fn read_image(environment: &dyn Environment, warnings: &mut Warnings) -> Result<String> {
    let image = environment.variable(IMAGE)?;
    if !image.is_empty() {
        return Ok(image);
    }

    let message = format!("not set, which means {DEFAULT_IMAGE}; name a current image");
    warnings.add(IMAGE, message);
    Ok(DEFAULT_IMAGE.to_owned())
}

/// The user data as the in-tree provider sent it. Hetzner's API takes only text, and Go's JSON encoder
/// replaces each byte that is not valid UTF-8.
fn as_sent(bytes: &[u8], warnings: &mut Warnings) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }

    if text.as_bytes() != bytes {
        warnings.add(
            CLOUD_INIT,
            "bytes that are not UTF-8 reach the server as U+FFFD, as they did with the in-tree \
             provider; save the text as UTF-8, or encode compressed data in base64 twice",
        );
    }
    text
}

fn read_switch(environment: &dyn Environment, name: &str) -> Result<bool> {
    match environment.variable(name)?.as_str() {
        "" => Ok(true),
        text => parse_bool(text).ok_or_else(|| anyhow!("{name}: write true or false")),
    }
}

/// Returns the provision time in minutes, if it has to be raised. davit has a single deadline from the
/// order to the Node, which must be no shorter than the time that the in-tree provider gave a create.
fn read_timeout(settings: &Settings<'_>, warnings: &mut Warnings) -> Result<Option<u32>> {
    let text = settings.environment.variable(CREATION_TIMEOUT)?;
    if text.is_empty() {
        return Ok(None);
    }

    let Ok(minutes @ 1..) = text.parse::<u32>() else {
        let message = "ignored, because it is not a whole number of minutes above zero";
        warnings.add(CREATION_TIMEOUT, message);
        return Ok(None);
    };

    let provision_time = settings
        .provision_time
        .unwrap_or(Group::default().provision_time());
    if Duration::from_mins(minutes.into()) <= provision_time {
        let message = "not needed, because davit gives a server all of the autoscaler's \
                       --max-node-provision-time";
        warnings.add(CREATION_TIMEOUT, message);
        return Ok(None);
    }
    Ok(Some(minutes))
}

fn translate_group(spec: &Spec<'_>, common: &Common, warnings: &mut Warnings) -> Result<Section> {
    let flag = spec.flag.as_str();
    let name = spec.name;
    check_label_value(name).map_err(|problem| anyhow!("{flag}: {problem}"))?;

    let mut group = new_group(name, spec.sizes, flag, warnings)?;
    group.set("machineType", spec.machine_type.as_str(), flag);
    group.set("location", spec.location.as_str(), flag);
    group.set("labels", json!({GROUP_LABEL: name}), flag);
    group.set("hetzner.adopt", true, flag);
    common.apply(&mut group);

    match &common.node_configs {
        NodeConfigs::Shared { user_data, image } => {
            group.set("image", image.as_str(), IMAGE);
            group.set("userData", user_data.as_str(), CLOUD_INIT);
        }
        NodeConfigs::ByGroup(config, origin) => {
            let node_config = config.node_configs.get(name).ok_or_else(|| {
                let known = nearest(name, config.node_configs.keys().map(String::as_str));
                anyhow!("{flag}: {origin} has no nodeConfigs.{name}; add it ({known})")
            })?;
            let entry = Entry {
                spec,
                common,
                config,
                origin,
                node_config,
            };
            entry.apply(&mut group, warnings)?;
        }
    }
    Ok(group)
}
