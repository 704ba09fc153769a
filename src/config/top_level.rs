//! Validates the config's top-level keys, and reads its groups one by one.

use std::collections::{BTreeMap, BTreeSet};

use super::file::{CloudFile, ConfigFile, GroupFile};
use super::{Cloud, Config, Purpose, SCHEMA, architectures, choice, conflicts, group, prices};
use crate::clouds::KINDS;
use crate::model::{CloudName, MAX_MEMBERS, NodeSpec, names};
use crate::settings::conform::{self, Checked};
use crate::settings::tree::Node;
use crate::settings::{Place, Reader};
use crate::userdata::USER_DATA_KEYS;

const VERSION: u32 = 1;

/// Reports every error to `reader`. The config may only be used if there was none.
pub fn read(mut root: Node, purpose: Purpose<'_>, reader: &Reader<'_>) -> Option<Config> {
    // The groups are set aside, because each is checked only after `defaults` is merged into it.
    let group_nodes = root
        .get_mut("nodeGroups")
        .map(Node::take_items)
        .unwrap_or_default();

    let top_level: Checked<ConfigFile> = conform::check(&root, &SCHEMA, "", reader)?;
    let file = &top_level.value;
    let at = top_level.place(reader);
    let mut config = read_without_groups(file, &at);

    let at_groups = at.key("nodeGroups");
    if group_nodes.len() > conform::MAX_ENTRIES {
        at_groups.error(conform::too_many(group_nodes.len()));
        return None;
    }

    let group_schema = &SCHEMA["properties"]["nodeGroups"]["items"];
    let mut group_by_member = BTreeMap::new();
    for (index, mut node) in group_nodes.into_iter().enumerate() {
        if let Some(defaults) = root.get("defaults") {
            merge_defaults(&mut node, defaults.clone(), &config, &file.clouds);
        }
        reader.charge(node.line, node.footprint().bytes)?;

        let path = format!("nodeGroups[{index}]");
        let Some(checked) = conform::check::<GroupFile>(&node, group_schema, &path, reader) else {
            continue;
        };
        let at = checked.place(reader);
        let group = group::read(&checked.value, &file.clouds, &mut config, purpose, &at);

        conflicts::check(
            &group,
            &config.groups,
            &mut group_by_member,
            &at.key("name"),
        );
        if group_by_member.len() > MAX_MEMBERS {
            at.error(format!(
                "with this group there are more than {MAX_MEMBERS} members (combinations of group, \
                 type and location); list fewer groups, types or locations"
            ));
            return None;
        }
        config.groups.push(group);
    }

    architectures::warn_of_mixed(&config, &at_groups);
    if config.groups.is_empty() {
        at_groups.warn("there is no group, so nothing will scale");
    }
    Some(config)
}

fn read_without_groups(file: &ConfigFile, at: &Place<'_>) -> Config {
    check_version(file.version, &at.key("version"));

    let cluster = file.cluster.as_deref().unwrap_or_default();
    check_cluster_name(cluster, &at.key("cluster"));

    let gpu_label = file
        .gpu_label
        .clone()
        .unwrap_or(NodeSpec::default().gpu_label);
    at.key("gpuLabel").check(names::check_label_key(&gpu_label));

    Config {
        cluster: cluster.into(),
        clouds: read_clouds(&file.clouds, &at.key("clouds")),
        groups: Vec::new(),
        max_hourly_cost: file.max_hourly_cost,
        gpu_label,
        kubernetes: file.kubernetes,
        warnings: Vec::new(),
        file: String::new(),
        absent: BTreeSet::new(),
        left_out: Vec::new(),
    }
}

fn check_version(version: Option<u32>, at: &Place<'_>) {
    match version {
        Some(VERSION) => {}
        Some(other) => at.error(format!(
            "this davit reads version {VERSION}, not {other}; upgrade davit or correct the number"
        )),
        None => at.missing(format!("missing; add `version: {VERSION}`")),
    }
}

fn check_cluster_name(name: &str, at: &Place<'_>) {
    if name.is_empty() {
        at.missing(
            "missing; add a name that no other cluster in the cloud project uses, such as \
             `cluster: prod`",
        );
    } else {
        at.check(names::check_label_value(name));
    }
}

fn read_clouds(files: &BTreeMap<String, CloudFile>, at: &Place<'_>) -> BTreeMap<CloudName, Cloud> {
    if files.is_empty() {
        at.missing("missing; add a cloud, such as `clouds: {main: {hetzner: {}}}`");
    }

    let mut clouds = BTreeMap::new();
    for (name, file) in files {
        let at = at.key(name);
        at.check(names::check_label_value(name));

        if let Some(account) = file.sections.read(&at) {
            let prices = prices::of_cloud(file);
            clouds.insert(CloudName::from(name.as_str()), Cloud { account, prices });
        }
    }
    clouds
}

/// Adds to a group those keys of `defaults` that apply to it.
fn merge_defaults(
    group: &mut Node,
    mut defaults: Node,
    config: &Config,
    clouds: &BTreeMap<String, CloudFile>,
) {
    // A section for another kind of cloud is meant for other groups.
    let named_cloud = group
        .get("cloud")
        .or(defaults.get("cloud"))
        .and_then(Node::text);
    let cloud = group::cloud_name(named_cloud, clouds).and_then(|name| config.clouds.get(name));
    let own_kind = cloud.map(|cloud| cloud.account.dialect().kind);
    for kind in KINDS {
        if Some(kind) != own_kind {
            defaults.remove(kind);
        }
    }

    // A group's own types or user data replace the default ones, even if the two use different keys.
    for alternatives in [&USER_DATA_KEYS[..], &choice::TYPE_KEYS] {
        if alternatives.iter().any(|key| group.has(key)) {
            for key in alternatives.iter().filter(|key| !group.has(key)) {
                defaults.remove(key);
            }
        }
    }

    group.fill_from(defaults);
}
