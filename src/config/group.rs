//! Validates one node group and converts it to a [`Group`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::{Itertools, chain};

use super::file::{CloudFile, GroupFile, ImageFile, OptionsFile};
use super::values::{read_duration, read_required};
use super::{Config, Purpose, choice, node, prices, replace, sizes};
use crate::clouds::KINDS;
use crate::model::{Dialect, Group, GroupName, Holds, ImageChoice, Options, Pair, names, nearest};
use crate::settings::conform::ENTRY_BYTES;
use crate::settings::{Place, Texts};
use crate::userdata;

const DEFAULT_PAID_HOUR_MARGIN: Duration = Duration::from_mins(5);

/// Reads a group and registers it with its cloud. A group is returned even if it has errors, so that
/// the checks across groups still run.
pub fn read(
    file: &GroupFile,
    clouds: &BTreeMap<String, CloudFile>,
    config: &mut Config,
    purpose: Purpose<'_>,
    at: &Place<'_>,
) -> Arc<Group> {
    let mut group = read_common_keys(file, clouds, config, purpose, at);

    // The cloud defines a pool's machines. Keys that describe machines are ignored for a pool,
    // because they may come from `defaults` and be meant for other groups.
    if !group.pool {
        choice::read(file, &mut group, at);
        group.image = read_image(file.image.as_ref(), &at.key("image"));
        group.kubernetes_version = read_version(file, &at.key("kubernetesVersion"));
        group.replace = replace::read(file, &at.key("replace"));
    } else if file.replace.is_some() {
        at.key("replace").error(
            "CKS creates its workers itself, so davit cannot replace them; remove this section, or \
             write `replace: null` here if it comes from `defaults`",
        );
    }

    let cloud = config.clouds.get_mut(&group.cloud);
    let is_within_size_limit = at.charge(copied_bytes(&group)).is_some();
    let needs_user_data = matches!(purpose, Purpose::Ordering | Purpose::WithoutSecrets);
    if is_within_size_limit && needs_user_data && !group.pool {
        let dialect = cloud.as_ref().map(|cloud| cloud.account.dialect());
        group.user_data = userdata::read(&file.user_data, &group, dialect, at);
        group.node.inherited = group.user_data.inherited();
    }

    let group = Arc::new(group);
    if let Some(cloud) = cloud {
        reject_other_cloud_sections(&group.cloud, cloud.account.dialect().kind, at);
        cloud.account.add_group(&group, &file.sections, at);
    }
    group
}

/// Reads the keys that apply to pools as well as to ordinary groups.
fn read_common_keys(
    file: &GroupFile,
    clouds: &BTreeMap<String, CloudFile>,
    config: &Config,
    purpose: Purpose<'_>,
    at: &Place<'_>,
) -> Group {
    let name = read_name(file, purpose, &at.key("name"));
    let limits = sizes::read_limits(&file.limits, &at.key("limits"));
    let (min_size, max_size) = sizes::read_bounds(file, limits, at);

    let cloud_name = read_cloud_name(file, clouds, &at.key("cloud"));
    let cloud = config.clouds.get(cloud_name);
    let dialect = cloud.map(|cloud| cloud.account.dialect());

    // A pool keeps this one pair. An ordinary group's real pairs replace it later.
    let pairs = Pair::all(&name, &[String::new()], &[String::new()]);

    Group {
        name,
        former_names: read_former_names(file, &at.key("formerNames")),
        cloud: cloud_name.into(),
        min_size,
        max_size,
        schedule: sizes::read_schedule(file, max_size, &at.key("schedule")),
        limits,
        pairs,
        pool: file.sections.is_pool(),
        ignores_requests: !config.kubernetes.controls,
        priority: file.priority,
        max_hourly_cost: file.max_hourly_cost,
        holds: read_holds(file, at),
        node: node::read(file, &config.gpu_label, at),
        provider_id: read_provider_id(file, dialect, &at.key("providerID")),
        options: read_options(&file.autoscaler, &at.key("autoscaler")),
        prices: prices::of_group(file.price.as_ref(), cloud.map(|cloud| &cloud.prices)),
        ..Group::default()
    }
}

fn reject_other_cloud_sections(cloud_name: &str, own_kind: &str, at: &Place<'_>) {
    for kind in KINDS {
        let section = at.key(kind);
        if kind != own_kind && section.is_written() {
            section.error(format!(
                "this group's cloud {cloud_name:?} is a {own_kind} cloud; remove this section, or \
                 change `cloud`"
            ));
        }
    }
}

/// Estimates the memory of the group's copy of its cloud's prices, and of its members' template nodes.
fn copied_bytes(group: &Group) -> usize {
    let entry_bytes = |key: &String| ENTRY_BYTES + key.len();
    let price_bytes: usize = group.prices.hourly.keys().map(entry_bytes).sum();

    let node = &group.node;
    let keys = chain!(
        node.labels.keys(),
        node.resources.keys(),
        &node.declared_features,
        node.taints.iter().map(|taint| &taint.key),
    );
    let mut template_bytes: usize = keys.map(entry_bytes).sum();
    for devices in &node.devices {
        let entries = 1 + devices.attributes.len() + devices.capacity.len();
        template_bytes += entries * ENTRY_BYTES;
    }

    price_bytes + template_bytes * group.pairs.len().max(1)
}

/// The cloud that a group names, or else the only cloud in the config.
pub fn cloud_name<'a>(
    named: Option<&'a str>,
    clouds: &'a BTreeMap<String, CloudFile>,
) -> Option<&'a str> {
    if named.is_none() && clouds.len() == 1 {
        return clouds.keys().next().map(String::as_str);
    }
    named
}

fn read_cloud_name<'a>(
    file: &'a GroupFile,
    clouds: &'a BTreeMap<String, CloudFile>,
    at: &Place<'_>,
) -> &'a str {
    let name = cloud_name(file.cloud.as_deref(), clouds);

    // A config without clouds has already been reported.
    if !clouds.is_empty() {
        let mut known = clouds.keys().map(String::as_str);
        match name {
            Some(name) if clouds.contains_key(name) => {}
            Some(name) => at.error(format!(
                "no cloud is named {name:?}; {}",
                nearest(name, known)
            )),
            None => at.missing(format!("missing; name one of: {}", known.join(", "))),
        }
    }
    name.unwrap_or_default()
}

fn read_name(file: &GroupFile, purpose: Purpose<'_>, at: &Place<'_>) -> GroupName {
    let name = file.name.as_deref().unwrap_or_default();
    if name.is_empty() {
        at.missing("missing; give the group a name, such as `name: general`");
    }
    at.check(names::check_label_value(name));

    if purpose == Purpose::Trial(name) {
        return names::trial_group(name).into();
    }
    name.into()
}

fn read_former_names(file: &GroupFile, at: &Place<'_>) -> Vec<GroupName> {
    let former_names = file.former_names.to_vec();
    for name in &former_names {
        if name.is_empty() {
            at.error("a name is empty; remove it");
        }
        at.check(names::check_label_value(name));
    }
    former_names.into_iter().map(GroupName::from).collect()
}

fn read_holds(file: &GroupFile, at: &Place<'_>) -> Holds {
    let at_margin = at.key("paidHourMargin");
    let margin =
        read_duration(&file.paid_hour_margin, &at_margin).unwrap_or(DEFAULT_PAID_HOUR_MARGIN);
    if margin >= Duration::from_hours(1) {
        at_margin.error("the margin must be shorter than an hour; write one such as 5m");
    }

    Holds {
        local_volumes: file.protect_local_volumes.unwrap_or(true),
        min_lifetime: read_duration(&file.min_lifetime, &at.key("minLifetime")).unwrap_or_default(),
        paid_hour_margin: file.hold_paid_hour.then_some(margin),
    }
}

fn read_image(file: Option<&ImageFile>, at: &Place<'_>) -> ImageChoice {
    const WHAT: &str = "an image or template";

    let mut references = BTreeMap::new();
    match file {
        Some(ImageFile::Keyed(keyed)) if !keyed.is_empty() => {
            for (key, texts) in keyed {
                references.insert(key.to_lowercase(), read_required(texts, WHAT, &at.key(key)));
            }
        }
        Some(ImageFile::Anywhere(texts)) => {
            references.insert("*".to_owned(), read_required(texts, WHAT, at));
        }
        _ => {
            references.insert("*".to_owned(), read_required(&Texts::default(), WHAT, at));
        }
    }
    ImageChoice(references)
}

fn read_version(file: &GroupFile, at: &Place<'_>) -> Option<String> {
    let version = file.kubernetes_version.as_deref()?.trim_start_matches('v');

    let parts: Vec<&str> = version.split('.').collect();
    let is_numeric = parts.iter().all(|part| part.parse::<u32>().is_ok());
    if !is_numeric || !(2..=3).contains(&parts.len()) {
        at.error(format!(
            "{version:?} is not a version; write one such as 1.34.1"
        ));
    }
    Some(version.to_owned())
}

fn read_provider_id(file: &GroupFile, dialect: Option<&Dialect>, at: &Place<'_>) -> String {
    let Some(format) = &file.provider_id else {
        return dialect.map_or("", |dialect| dialect.provider_id).to_owned();
    };

    let last_segment = format.rsplit('/').next();
    if !matches!(last_segment, Some("{id}" | "{name}")) {
        at.error(
            "the providerID must be different for each machine; end it in `/{id}` or `/{name}`, or \
             remove this key if your Nodes have an empty or shared providerID",
        );
    }
    format.clone()
}

fn read_options(file: &OptionsFile, at: &Place<'_>) -> Options {
    let duration = |key: &str, text| read_duration(text, &at.key(key));
    let options = Options {
        utilization_threshold: file.scale_down_utilization_threshold,
        gpu_utilization_threshold: file.scale_down_gpu_utilization_threshold,
        unneeded_time: duration("scaleDownUnneededTime", &file.scale_down_unneeded_time),
        unready_time: duration("scaleDownUnreadyTime", &file.scale_down_unready_time),
        provision_time: duration("maxNodeProvisionTime", &file.max_node_provision_time),
        ignore_daemon_sets: file.ignore_daemon_sets_utilization,
        startup_time: None,
    };

    if options.provision_time == Some(Duration::ZERO) {
        at.key("maxNodeProvisionTime").error(
            "with zero, the autoscaler would delete every machine while it boots; allow enough \
             time to boot, such as 15m",
        );
    }
    if options != Options::default() {
        at.warn(
            "autoscaler 1.35 and 1.36 treat --max-node-startup-time as zero for a group with \
             overrides, and may then order a second machine while the first becomes Ready; with \
             those versions, set the autoscaler's own flags instead",
        );
    }
    options
}
