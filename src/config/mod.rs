//! Reads the config file, and reports every fault in it at once.
//!
//! [`file`] has the keys as they are written. What fits those structs is checked for meaning and
//! turned into the model.

mod architectures;
mod choice;
mod devices;
pub mod file;
mod group;
mod load;
mod node;
#[cfg(test)]
mod reference;
mod replace;
mod schema;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use crate::clouds::{Account, KINDS};
use crate::model::{CloudName, Group, GroupName, MAX_MEMBERS, MemberId, Text, names};
use crate::settings::conform::{self, Checked};
use crate::settings::tree::Node;
use crate::settings::{Fault, Place, Reader};
use crate::userdata::USER_DATA_KEYS;
use file::{CloudFile, ConfigFile, GroupFile};
pub use group::parse_duration;
pub use load::{ConfigText, Form};
pub use schema::json_schema;

const VERSION: u32 = 1;
static SCHEMA: LazyLock<serde_json::Value> = LazyLock::new(conform::schema_of::<ConfigFile>);

pub struct Config {
    pub cluster: Text,
    pub clouds: BTreeMap<CloudName, Cloud>,
    pub groups: Vec<Arc<Group>>,
    pub max_hourly_cost: Option<f64>,
    pub gpu_label: String,
    pub kubernetes: file::KubernetesFile,
    /// Things that are allowed, but probably not meant.
    pub warnings: Vec<Fault>,
    /// The name of its file, for messages.
    pub file: String,
    /// The files and credentials that it was read without.
    pub absent: BTreeSet<String>,
    /// Why groups of an in-tree setup are not in it.
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose<'a> {
    Ordering,
    /// Likewise, but a file or a credential that is not at hand is left unchecked.
    WithoutSecrets,
    /// User data is not read, so its files and join tokens need not be at hand.
    LookingUp,
    /// Likewise, and the group with this name goes by its [trial name](names::trial_group).
    Trial(&'a str),
}

pub struct Cloud {
    pub account: Box<dyn Account>,
    /// Prices for machines that belong to no group.
    pub prices: crate::model::Prices,
}

impl Config {
    pub fn protects_local_volumes(&self) -> bool {
        self.groups.iter().any(|group| group.holds.local_volumes)
    }

    pub fn has_role_labels(&self) -> bool {
        let mut groups = self.groups.iter();
        groups.any(|group| group.node.role_labels().next().is_some())
    }

    /// Whether a cloud has to be told the Nodes' public addresses.
    pub fn manages_firewalls(&self) -> bool {
        let mut clouds = self.clouds.values();
        clouds.any(|cloud| cloud.account.manages_firewalls())
    }

    /// Whether the pending pods can decide between two members.
    pub fn has_choice_of_members(&self) -> bool {
        self.groups.len() > 1 || self.groups.iter().any(|group| group.chooses_by_pods())
    }

    /// Whether a group does so unasked.
    pub fn replaces_machines(&self) -> bool {
        self.groups.iter().any(|group| group.replace.is_some())
    }

    pub fn has_replace_section(&self) -> bool {
        let mut policies = self
            .groups
            .iter()
            .filter_map(|group| group.replace.as_ref());
        policies.any(|policy| !policy.is_implied)
    }
}

fn read(mut root: Node, purpose: Purpose<'_>, reader: &Reader<'_>) -> Option<Config> {
    // Groups are checked one by one, each after the defaults are laid under it.
    let group_nodes = root.get_mut("nodeGroups").map(Node::take_items);
    let top: Checked<ConfigFile> = conform::check(&root, &SCHEMA, "", reader)?;
    let (file, at) = (&top.value, top.place(reader));
    read_header(file, &at);

    let gpu_label = file.gpu_label.clone();
    let gpu_label = gpu_label.unwrap_or(crate::model::NodeSpec::default().gpu_label);
    at.key("gpuLabel").check(names::check_label_key(&gpu_label));
    let mut config = Config {
        cluster: file.cluster.as_deref().unwrap_or_default().into(),
        clouds: read_clouds(&file.clouds, &at.key("clouds")),
        groups: Vec::new(),
        max_hourly_cost: file.max_hourly_cost,
        gpu_label,
        kubernetes: file.kubernetes,
        warnings: Vec::new(),
        file: String::new(),
        absent: BTreeSet::new(),
        left_out: Vec::new(),
    };

    let group_nodes = group_nodes.unwrap_or_default();
    if group_nodes.len() > conform::MAX_ENTRIES {
        at.key("nodeGroups")
            .fault(conform::too_many(group_nodes.len()));
        return None;
    }
    let group_schema = &SCHEMA["properties"]["nodeGroups"]["items"];
    let mut members = BTreeMap::new();
    for (index, node) in group_nodes.into_iter().enumerate() {
        let merged = with_defaults(node, root.get("defaults"), &config, &file.clouds);
        reader.charge(merged.line, merged.measure().0)?;
        let path = format!("nodeGroups[{index}]");
        if let Some(checked) = conform::check::<GroupFile>(&merged, group_schema, &path, reader) {
            let at = checked.place(reader);
            let group = group::read(&checked.value, &file.clouds, &mut config, purpose, &at);
            check_ids(&group, &config.groups, &mut members, &at);
            if members.len() > MAX_MEMBERS {
                at.fault(format!(
                    "with this group there are more than {MAX_MEMBERS} members; list fewer \
                     groups, types or locations"
                ));
                return None;
            }
            config.groups.push(group);
        }
    }
    architectures::warn_of_mixed(&config, &at.key("nodeGroups"));
    if config.groups.is_empty() {
        at.key("nodeGroups")
            .warn("there is no group, so nothing will scale");
    }
    Some(config)
}

fn read_header(file: &ConfigFile, at: &Place<'_>) {
    match file.version {
        Some(VERSION) => {}
        Some(other) => at.key("version").fault(format!(
            "this davit reads version {VERSION}, not {other}; upgrade davit or correct the number"
        )),
        None => at
            .key("version")
            .missing(format!("missing; add `version: {VERSION}`")),
    }
    match file.cluster.as_deref() {
        None | Some("") => at.key("cluster").missing(
            "missing; add a name that no other cluster in the cloud project uses, such as \
             `cluster: prod`",
        ),
        Some(cluster) => drop(at.key("cluster").check(names::check_label_value(cluster))),
    }
}

fn read_clouds(files: &BTreeMap<String, CloudFile>, at: &Place<'_>) -> BTreeMap<CloudName, Cloud> {
    if files.is_empty() {
        at.missing("missing; add a cloud, such as `clouds: {main: {hetzner: {}}}`");
    }
    let read = |(name, file): (&String, &CloudFile)| {
        let at = at.key(name);
        at.check(names::check_label_value(name));
        let prices = group::cloud_prices(file);
        let account = file.sections.read(&at)?;
        Some((CloudName::from(name.as_str()), Cloud { account, prices }))
    };
    files.iter().filter_map(read).collect()
}

/// Lays the defaults under a group, less the sections that are for another kind of cloud.
fn with_defaults(
    mut group: Node,
    defaults: Option<&Node>,
    config: &Config,
    clouds: &BTreeMap<String, CloudFile>,
) -> Node {
    let Some(mut defaults) = defaults.cloned() else {
        return group;
    };
    let named = group
        .get("cloud")
        .or(defaults.get("cloud"))
        .and_then(Node::text);
    let cloud = group::cloud_name(named, clouds).and_then(|name| config.clouds.get(name));
    let kind = cloud.map(|cloud| cloud.account.dialect().kind);
    for other in KINDS.into_iter().filter(|other| Some(*other) != kind) {
        defaults.remove(other);
    }
    // A group's own types or user data replace the default ones, whichever keys the two use.
    for keys in [&USER_DATA_KEYS[..], &choice::TYPE_KEYS] {
        if keys.iter().any(|key| group.has(key)) {
            for key in keys.iter().filter(|key| !group.has(key)) {
                defaults.remove(key);
            }
        }
    }
    group.fill_from(defaults);
    group
}

fn check_ids(
    group: &Group,
    earlier: &[Arc<Group>],
    members: &mut BTreeMap<MemberId, GroupName>,
    at: &Place<'_>,
) {
    let at = at.key("name");
    if group.name.is_empty() {
        return;
    }
    if earlier.iter().any(|other| other.name == group.name) {
        return at.fault(format!(
            "another group is named {:?} too; rename one",
            group.name
        ));
    }
    for other in earlier {
        if let Some(name) = group.names().find(|name| other.names().contains(name)) {
            at.fault(format!(
                "group {:?} also claims the machines of {name:?}; correct `formerNames`",
                other.name
            ));
        }
        for (one, another) in [(group, &**other), (other, group)] {
            if one.replace.is_some() && another.name.ends_with(names::RETIRING_SUFFIX) {
                at.fault(format!(
                    "replacement needs the ids that end in {:?}; rename group {:?}",
                    names::RETIRING_SUFFIX,
                    another.name
                ));
            }
        }
    }
    for pair in &group.pairs {
        match members.insert(pair.member.clone(), group.name.clone()) {
            None => {}
            Some(other) if other == group.name => at.fault(format!(
                "two members get the id {:?}; list each type and location once",
                pair.member
            )),
            Some(other) => at.fault(format!(
                "the id {:?} is also one of group {other:?}; rename one of the groups",
                pair.member
            )),
        }
    }
}
