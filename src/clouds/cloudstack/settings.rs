//! Reads and validates the `cloudstack` sections of the config.
//!
//! The doc comments on the sections' fields are the text of the config reference.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use super::cloud::CloudStack;
use super::sign::Keys;
use super::{DIALECT, ini, is_uuid, user_data};
use crate::backend::{Backend, Context};
use crate::clouds::{Account, GroupSections};
use crate::model::{Arch, Dialect, Group, GroupName};
use crate::settings::{Place, Texts};
use crate::transport::Trust;

const DEFAULT_CONFIG_FILE: &str = "cloud-config";
const DEFAULT_USER_DATA_LIMIT: u32 = 32_768;
const MAX_TAG_CHARS: usize = 255;
/// Stands in for a missing or invalid `api-url`. Such a config fails to load, so nothing calls it.
const NO_ENDPOINT: &str = "https://cloudstack.invalid/";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "CloudStackAccount")]
pub struct AccountSection {
    /// The INI file with `api-url`, `api-key` and `secret-key` under `[Global]`, as the controller
    /// manager reads it. Default: `cloud-config`.
    config_file: Option<String>,
    /// A PEM file of certificate authorities to trust beside the system's.
    ca_file: Option<String>,
    /// Allows an `api-url` in plain HTTP to a host other than loopback. Default: `false`.
    allow_http: bool,
    /// The cloud's `vm.userdata.max.length`, in characters of base64. Default: `32768`.
    #[schemars(range(min = 1, max = 1_048_576))]
    user_data_limit: Option<u32>,
    /// Whose controller manager writes the nodes' instance type, zone and region labels: `apache`,
    /// `leaseweb` or `none`. Default: `apache`.
    instance_type_label: Option<LabelStyle>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LabelStyle {
    #[default]
    Apache,
    Leaseweb,
    None,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "CloudStackGroup")]
pub struct GroupSection {
    /// Networks by name or id, looked up in each zone. The first is the default network.
    #[serde(deserialize_with = "Texts::list")]
    #[schemars(with = "Texts")]
    pub networks: Vec<String>,
    /// A CKS cluster by name or id. The group is then that cluster's workers, and needs no machine
    /// type, location, image or user data.
    pub kubernetes_cluster: Option<String>,
    /// Lets the CKS cluster's own minimum and maximum win when both are above zero.
    /// Default: `false`.
    pub use_cluster_bounds: bool,
    /// The CPUs of a custom offering, or of CKS workers whose offering the key may not read.
    #[schemars(range(min = 1))]
    pub cpus: Option<u32>,
    /// The CPU speed of a custom offering.
    #[serde(rename = "cpuSpeedMHz")]
    #[schemars(range(min = 1))]
    pub cpu_speed_mhz: Option<u32>,
    /// The memory of a custom offering, or of CKS workers whose offering the key may not read.
    #[serde(rename = "memoryMiB")]
    #[schemars(range(min = 1))]
    pub memory_mib: Option<u32>,
    /// The size of the root disk, unless the offering fixes it. Default: the template's size.
    #[serde(rename = "rootDiskGiB")]
    #[schemars(range(min = 1))]
    pub root_disk_gib: Option<u32>,
    /// SSH key pairs by name or id.
    #[serde(deserialize_with = "Texts::list")]
    #[schemars(with = "Texts")]
    pub key_pairs: Vec<String>,
    /// Affinity groups by name or id.
    #[serde(deserialize_with = "Texts::list")]
    #[schemars(with = "Texts")]
    pub affinity_groups: Vec<String>,
    /// Security groups by name or id. Default: the account's default group, where they apply.
    #[serde(deserialize_with = "Texts::list")]
    #[schemars(with = "Texts")]
    pub security_groups: Vec<String>,
    /// Tags for each VM, beside davit's own.
    pub tags: BTreeMap<String, String>,
    /// `amd64` or `arm64`, for templates that do not tell (before CloudStack 4.20), and to choose
    /// between templates of one name. Default: the template's, else `amd64`.
    arch: Option<ArchFile>,
    /// Public addresses, of which each VM gets one by static NAT.
    #[serde(rename = "publicIPs")]
    #[serde(deserialize_with = "Texts::list")]
    #[schemars(with = "Texts")]
    public_ips: Vec<String>,
    /// Gives each VM any free public address by static NAT, once `publicIPs` are taken.
    /// Default: `false`.
    #[serde(rename = "anyPublicIP")]
    pub any_public_ip: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ArchFile {
    Amd64,
    Arm64,
}

/// One account or project, as configured.
#[derive(Clone)]
pub struct Settings {
    pub endpoint: Url,
    pub keys: Keys,
    pub project: Option<String>,
    pub region: Option<String>,
    pub user_data_limit: usize,
    pub label_style: LabelStyle,
    pub groups: BTreeMap<GroupName, GroupSettings>,
    trust: Trust,
}

#[derive(Clone)]
pub struct GroupSettings {
    pub group: Arc<Group>,
    pub section: GroupSection,
    pub public_ips: Vec<Ipv4Addr>,
}

impl GroupSettings {
    /// The architecture that a template must have, if only one will do.
    pub fn arch(&self) -> Option<Arch> {
        match self.section.arch {
            Some(ArchFile::Amd64) => return Some(Arch::Amd64),
            Some(ArchFile::Arm64) => return Some(Arch::Arm64),
            None => {}
        }

        match self.group.requirements.as_ref()?.arch[..] {
            [] => Some(Arch::Amd64),
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn wants_address(&self) -> bool {
        !self.group.pool && (self.section.any_public_ip || !self.public_ips.is_empty())
    }

    /// The name or id of the CKS cluster whose workers the group consists of.
    pub fn cluster(&self) -> Option<&str> {
        self.section.kubernetes_cluster.as_deref().map(str::trim)
    }
}

pub fn read(section: &AccountSection, at: &Place<'_>) -> Option<Box<dyn Account>> {
    let path = section.config_file.as_deref();
    let file = CloudConfig::read(path.unwrap_or(DEFAULT_CONFIG_FILE), at.key("configFile"));

    let url = file.required("api-url");
    let endpoint = url.and_then(|url| file.at.endpoint(url, section.allow_http));
    if endpoint.as_ref().is_some_and(|url| url.query().is_some()) {
        file.report("`api-url` has a query, which would break the signature; remove it");
    }

    let project = file.get("project-id");
    if project.is_some_and(|id| !is_uuid(id)) {
        file.report("`project-id` is not a UUID; give the project's id, not its name");
    }

    let limit = section.user_data_limit.unwrap_or(DEFAULT_USER_DATA_LIMIT);
    Some(Box::new(Settings {
        endpoint: endpoint.or_else(|| NO_ENDPOINT.parse().ok())?,
        keys: Keys {
            api: file.required("api-key").unwrap_or_default().into(),
            secret: file.required("secret-key").unwrap_or_default().into(),
        },
        project: project.map(str::to_ascii_lowercase),
        region: file.get("region").map(str::to_owned),
        user_data_limit: limit as usize,
        label_style: section.instance_type_label.unwrap_or_default(),
        groups: BTreeMap::new(),
        trust: read_trust(section, &file, &at.key("caFile")),
    }))
}

/// The `cloud-config` file. Its errors are reported at the config key that names it.
struct CloudConfig<'a> {
    path: &'a str,
    /// `None` when the file could not be read, which has been reported already.
    values: Option<BTreeMap<String, String>>,
    at: Place<'a>,
}

impl<'a> CloudConfig<'a> {
    fn read(path: &'a str, at: Place<'a>) -> Self {
        let parse = |text: String| ini::parse(&text).map_err(|error| format!("{path}: {error}"));
        let values = at.read_text(path).and_then(|text| at.check(parse(text)));
        Self { path, values, at }
    }

    fn report(&self, message: &str) {
        self.at.error(format!("{}: {message}", self.path));
    }

    fn get(&self, name: &str) -> Option<&str> {
        let value = self.values.as_ref()?.get(name)?.trim();
        if value.is_empty() { None } else { Some(value) }
    }

    fn required(&self, name: &str) -> Option<&str> {
        let value = self.get(name);
        if value.is_none() && self.values.is_some() {
            self.report(&format!("`{name}` is missing; add it under `[Global]`"));
        }
        value
    }

    fn flag(&self, name: &str) -> Option<bool> {
        let flag = ini::boolean(self.get(name)?);
        if flag.is_none() {
            self.report(&format!("`{name}` is not a boolean; write true or false"));
        }
        flag
    }
}

fn read_trust(section: &AccountSection, file: &CloudConfig<'_>, at: &Place<'_>) -> Trust {
    let no_verify = file.flag("ssl-no-verify");
    let verify = file.flag("verify-ssl");
    if no_verify.is_some() && no_verify == verify {
        file.report("`ssl-no-verify` and `verify-ssl` contradict each other; keep one");
    }

    if let Some(path) = &section.ca_file {
        let Some(pem) = at.read_text(path) else {
            return Trust::System;
        };
        let bundle = reqwest::Certificate::from_pem_bundle(pem.as_bytes());
        if bundle.unwrap_or_default().is_empty() {
            at.error(format!("{path} holds no certificate; save it as PEM"));
        }
        return Trust::Extra(pem.into_bytes());
    }

    if no_verify == Some(true) || verify == Some(false) {
        file.at.warn(format!(
            "{} turns verification of the cloud's certificate off; set `caFile` to verify it",
            file.path
        ));
        return Trust::Anything;
    }
    Trust::System
}

impl Account for Settings {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn endpoint(&self) -> &Url {
        &self.endpoint
    }

    fn credentials(&self) -> Vec<&str> {
        let project = self.project.as_deref().unwrap_or_default();
        vec![self.keys.api.expose_secret(), project]
    }

    fn trust(&self) -> Trust {
        self.trust.clone()
    }

    fn add_group(&mut self, group: &Arc<Group>, sections: &GroupSections, at: &Place<'_>) {
        let mut settings = GroupSettings {
            group: Arc::clone(group),
            section: sections.cloudstack.clone(),
            public_ips: Vec::new(),
        };

        if let Some(cluster) = settings.cluster() {
            self.check_cluster(cluster, &at.key("cloudstack").key("kubernetesCluster"));
        } else {
            self.read_vm_group(&mut settings, at);
        }

        self.groups.insert(group.name.clone(), settings);
    }

    fn architectures(&self, group: &Group) -> Vec<Arch> {
        Vec::from_iter(self.groups.get(&group.name).and_then(GroupSettings::arch))
    }

    fn connect(&self, context: Context) -> Arc<dyn Backend> {
        Arc::new(CloudStack::new(self.clone(), context))
    }
}

impl Settings {
    /// Validates a group of plain VMs and parses its addresses. `at` is the group's place.
    fn read_vm_group(&self, settings: &mut GroupSettings, at: &Place<'_>) {
        let section_at = at.key("cloudstack");
        check_tags(&settings.section.tags, &section_at.key("tags"));

        settings.public_ips = read_addresses(&settings.section, &section_at.key("publicIPs"));
        if settings.wants_address() && settings.section.networks.is_empty() {
            section_at.key("networks").missing(
                "missing; static NAT needs a network, so name an isolated network or a VPC tier",
            );
        }

        let sample = settings.group.user_data.sample(&settings.group);
        if let Err(error) = user_data::encode(&sample, self.user_data_limit) {
            at.error(error.to_string());
        }
    }

    fn check_cluster(&self, cluster: &str, at: &Place<'_>) {
        let scales_same_cluster = |other: &&GroupSettings| {
            other
                .cluster()
                .is_some_and(|name| name.eq_ignore_ascii_case(cluster))
        };

        if cluster.is_empty() {
            at.error("empty; name a CKS cluster, or remove the key");
        } else if let Some(other) = self.groups.values().find(scales_same_cluster) {
            at.error(format!(
                "group {:?} scales this cluster too, and a cluster has one pool of workers; \
                 remove one of the groups",
                other.group.name
            ));
        }
    }
}

fn check_tags(tags: &BTreeMap<String, String>, at: &Place<'_>) {
    let is_valid = |text: &str| {
        !text.trim().is_empty()
            && text.chars().count() <= MAX_TAG_CHARS
            && !text.contains(char::is_control)
    };

    let mut seen = BTreeSet::new();
    for (key, value) in tags {
        let at = at.key(key);
        if key.to_lowercase().starts_with("davit/") {
            at.error("tags under `davit/` are davit's own; choose another key");
        } else if !is_valid(key) || !is_valid(value) {
            at.error(format!(
                "CloudStack refuses this tag; its key and its value must each have 1 to \
                 {MAX_TAG_CHARS} characters on one line"
            ));
        } else if !seen.insert(key.to_lowercase()) {
            at.error("another tag's key differs only in case; keep one of the two");
        }
    }
}

fn read_addresses(section: &GroupSection, at: &Place<'_>) -> Vec<Ipv4Addr> {
    let mut addresses = Vec::new();
    for (index, text) in section.public_ips.iter().enumerate() {
        match text.trim().parse() {
            Ok(address) if addresses.contains(&address) => {
                let message = format!("{address} is listed twice; keep one");
                at.item(index).error(message);
            }
            Ok(address) => addresses.push(address),
            Err(_) => at.item(index).error(format!(
                "{text:?} is not an IPv4 address; write one such as 203.0.113.10"
            )),
        }
    }
    addresses
}
