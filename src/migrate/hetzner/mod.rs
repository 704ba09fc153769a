//! The meaning of the in-tree Hetzner provider's flags and variables.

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

/// What all groups draw on.
struct Common {
    node_configs: NodeConfigs,
    network: String,
    firewall: String,
    ssh_key: String,
    public_ipv4: bool,
    public_ipv6: bool,
    provision_minutes: Option<u32>,
}

enum NodeConfigs {
    /// The JSON, and the variable that gave it.
    ByGroup(ClusterConfig, &'static str),
    Shared {
        user_data: String,
        image: String,
    },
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
    let groups = specs.iter().map(|spec| group(spec, &common, warnings));
    let groups = groups.collect::<Result<_>>()?;

    if let NodeConfigs::ByGroup(config, origin) = &common.node_configs {
        let is_unused = |name: &&String| specs.iter().all(|spec| spec.name != *name);
        for name in config.node_configs.keys().filter(is_unused) {
            let place = format!("{origin}: nodeConfigs.{name}");
            warnings.add(&place, "ignored, as no --nodes flag has this name");
        }
    }
    if settings.cloud_config.is_some() {
        warnings.add("--cloud-config", "ignored, as Hetzner has no such file");
    }
    for name in environment.names() {
        if name.starts_with("HCLOUD_") && !VARIABLES.contains(&name) && !is_service_link(name) {
            let message = format!("unknown, so it is ignored; {}", nearest(name, VARIABLES));
            warnings.add(name, message);
        }
    }
    Ok((read_account(environment, warnings)?, groups))
}

/// The kubelet adds such variables for Services like `hcloud-csi-controller-metrics`.
fn is_service_link(name: &str) -> bool {
    name.contains("_PORT") || name.ends_with("_SERVICE_HOST")
}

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
            let message = "ignored, as a later --nodes flag has the same name";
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
    let mut account = Section::from(TOKEN);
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
    let is_set = |name: &&str| !environment.variable(name).is_ok_and(|v| v.is_empty());
    let choices = [CLUSTER_CONFIG, CLUSTER_CONFIG_FILE, CLOUD_INIT];
    let Some(origin) = choices.into_iter().find(is_set) else {
        bail!("there is no user data; set {CLUSTER_CONFIG}, {CLUSTER_CONFIG_FILE} or {CLOUD_INIT}");
    };
    let value = environment.variable(origin)?;
    let bytes = match origin {
        CLUSTER_CONFIG_FILE => environment.file(&value).context(origin)?,
        _ => decode_base64(&value)
            .ok_or_else(|| anyhow!("{origin}: this is not base64; encode it, as with `base64`"))?,
    };
    if origin == CLOUD_INIT {
        let mut image = environment.variable(IMAGE)?;
        if image.is_empty() {
            image = DEFAULT_IMAGE.to_owned();
            let message = format!("unset, which means {image}; name a current image");
            warnings.add(IMAGE, message);
        }
        let user_data = as_sent(&bytes, warnings);
        return Ok(NodeConfigs::Shared { user_data, image });
    }
    for name in [CLUSTER_CONFIG_FILE, CLOUD_INIT, IMAGE] {
        if name != origin && is_set(&name) {
            warnings.add(name, format!("ignored, as {origin} is set"));
        }
    }
    let config = cluster_config::parse(&bytes, origin, warnings)?;
    Ok(NodeConfigs::ByGroup(config, origin))
}

/// The API takes only text, and Go's JSON encoder replaces each byte that is not.
fn as_sent(bytes: &[u8], warnings: &mut Warnings) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    if text.as_bytes() != bytes {
        warnings.add(
            CLOUD_INIT,
            "bytes that are not UTF-8 reach the server as U+FFFD, as they did in-tree; save the \
             text as UTF-8, or encode compressed data in base64 twice",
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

/// davit has one deadline from order to node. It is raised where a create was allowed more.
fn read_timeout(settings: &Settings<'_>, warnings: &mut Warnings) -> Result<Option<u32>> {
    let text = settings.environment.variable(CREATION_TIMEOUT)?;
    let allowed = (settings.provision_time).unwrap_or(Group::default().provision_time());
    let message = match text.parse::<u32>() {
        _ if text.is_empty() => return Ok(None),
        Ok(minutes) if Duration::from_mins(minutes.into()) > allowed => return Ok(Some(minutes)),
        Ok(1..) => "not needed, as a server has all of the autoscaler's --max-node-provision-time",
        _ => "ignored, as it is not a whole number of minutes above zero",
    };
    warnings.add(CREATION_TIMEOUT, message);
    Ok(None)
}

fn group(spec: &Spec<'_>, common: &Common, warnings: &mut Warnings) -> Result<Section> {
    let (flag, name) = (spec.flag.as_str(), spec.name);
    check_label_value(name).map_err(|problem| anyhow!("{flag}: {problem}"))?;
    let mut group = new_group(name, spec.sizes, flag, warnings)?;
    group.set("machineType", spec.machine_type.as_str(), flag);
    group.set("location", spec.location.as_str(), flag);
    group.set("labels", json!({GROUP_LABEL: name}), flag);
    group.set("hetzner.adopt", true, flag);
    for (key, value, origin) in [
        ("hetzner.networks", &common.network, NETWORK),
        ("hetzner.firewalls", &common.firewall, FIREWALL),
        ("hetzner.sshKeys", &common.ssh_key, SSH_KEY),
    ] {
        if !value.is_empty() {
            group.set(key, json!([value]), origin);
        }
    }
    if !common.public_ipv4 {
        group.set("hetzner.publicIPv4", false, PUBLIC_IPV4);
    }
    if !common.public_ipv6 {
        group.set("hetzner.publicIPv6", false, PUBLIC_IPV6);
    }
    if let Some(minutes) = common.provision_minutes {
        let options = json!({"maxNodeProvisionTime": format!("{minutes}m")});
        group.set("autoscaler", options, CREATION_TIMEOUT);
    }
    match &common.node_configs {
        NodeConfigs::Shared { user_data, image } => {
            group.set("image", image.as_str(), IMAGE);
            group.set("userData", user_data.as_str(), CLOUD_INIT);
        }
        NodeConfigs::ByGroup(config, origin) => {
            let own = config.node_configs.get(name).ok_or_else(|| {
                let known = nearest(name, config.node_configs.keys().map(String::as_str));
                anyhow!("{flag}: {origin} has no nodeConfigs.{name}; add it ({known})")
            })?;
            let entry = Entry {
                spec,
                common,
                config,
                origin,
                own,
            };
            entry.apply(&mut group, warnings)?;
        }
    }
    Ok(group)
}
