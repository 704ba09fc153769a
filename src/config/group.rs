//! Checks one node group for meaning.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use super::file::{CloudFile, GroupFile, ImageFile, OptionsFile, PriceFile};
use super::{Config, Purpose, choice, node, replace, sizes};
use crate::clouds::KINDS;
use crate::model::{
    Devices, Group, GroupName, Holds, ImageChoice, Options, Pair, Prices, names, nearest,
};
use crate::settings::conform::ENTRY_BYTES;
use crate::settings::{Place, Texts};
use crate::userdata;

const PAID_HOUR_MARGIN: Duration = Duration::from_secs(5 * 60);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Returns a group even when there are faults, so that the checks across groups still run.
pub fn read(
    file: &GroupFile,
    clouds: &BTreeMap<String, CloudFile>,
    config: &mut Config,
    purpose: Purpose<'_>,
    at: &Place<'_>,
) -> Arc<Group> {
    let name = read_name(file, &at.key("name"));
    let trial_name = (purpose == Purpose::Trial(name)).then(|| names::trial_group(name));
    let name = trial_name.as_deref().unwrap_or(name);
    let pool = file.sections.is_pool();
    let limits = sizes::read_limits(&file.limits, &at.key("limits"));
    let (min_size, max_size) = sizes::read_bounds(file, limits, at);
    let cloud_name = read_cloud_name(file, clouds, &at.key("cloud"));
    let cloud = config.clouds.get_mut(cloud_name);
    let dialect = cloud.as_ref().map(|cloud| cloud.account.dialect());

    let mut group = Group {
        name: name.into(),
        former_names: read_former_names(file, &at.key("formerNames")),
        cloud: cloud_name.into(),
        min_size,
        max_size,
        schedule: sizes::read_schedule(file, max_size, &at.key("schedule")),
        limits,
        pairs: Pair::all(name, &[String::new()], &[String::new()]),
        pool,
        ignores_requests: !config.kubernetes.controls,
        priority: file.priority,
        max_hourly_cost: file.max_hourly_cost,
        holds: read_holds(file, at),
        node: node::read(file, &config.gpu_label, at),
        provider_id: read_provider_id(file, &at.key("providerID"))
            .or(dialect.map(|dialect| dialect.provider_id))
            .unwrap_or_default()
            .to_owned(),
        options: read_options(&file.autoscaler, &at.key("autoscaler")),
        prices: group_prices(file, cloud.as_ref().map(|cloud| &cloud.prices)),
        ..Group::default()
    };
    // A pool's machines are the cloud's to define, and `defaults` may be meant for other groups.
    if !pool {
        choice::read(file, &mut group, at);
        group.image = read_image(file.image.as_ref(), &at.key("image"));
        group.kubernetes_version = read_version(file, &at.key("kubernetesVersion"));
    }
    if !pool {
        group.replace = replace::read(file, &at.key("replace"));
    } else if file.replace.is_some() {
        at.key("replace").fault(
            "CKS makes its workers itself, all alike, and cannot mark one as a successor; remove \
             this section, or write `replace: null` here if it comes from `defaults`",
        );
    }
    let has_user_data = !pool && matches!(purpose, Purpose::Ordering | Purpose::WithoutSecrets);
    if at.charge(copied_bytes(&group)).is_some() && has_user_data {
        group.user_data = userdata::read(&file.user_data, &group, dialect, at);
        group.node.inherited = group.user_data.inherited();
    }

    let group = Arc::new(group);
    if let Some(cloud) = cloud {
        let kind = cloud.account.dialect().kind;
        for other in KINDS.into_iter().filter(|other| *other != kind) {
            if at.key(other).is_written() {
                at.key(other).fault(format!(
                    "cloud {cloud_name:?} is a {kind} one; remove this section or change `cloud`"
                ));
            }
        }
        cloud.account.add_group(&group, &file.sections, at);
    }
    group
}

/// About what the group's copy of its cloud's prices takes, and each member's template node.
fn copied_bytes(group: &Group) -> usize {
    let node = &group.node;
    let taints = node.taints.iter().map(|taint| &taint.key);
    let keys = node
        .labels
        .keys()
        .chain(node.resources.keys())
        .chain(&node.declared_features)
        .chain(taints);
    let size = |key: &String| ENTRY_BYTES + key.len();
    let prices: usize = group.prices.hourly.keys().map(size).sum();
    let entries = |devices: &Devices| 1 + devices.attributes.len() + devices.capacity.len();
    let devices = node.devices.iter().map(entries).sum::<usize>() * ENTRY_BYTES;
    let template = devices + keys.map(size).sum::<usize>();
    prices + template * group.pairs.len().max(1)
}

/// The cloud that a group names, or the only one.
pub fn cloud_name<'a>(
    named: Option<&'a str>,
    clouds: &'a BTreeMap<String, CloudFile>,
) -> Option<&'a str> {
    let only = if clouds.len() == 1 {
        clouds.keys().next()
    } else {
        None
    };
    named.or(only.map(String::as_str))
}

fn read_cloud_name<'a>(
    file: &'a GroupFile,
    clouds: &'a BTreeMap<String, CloudFile>,
    at: &Place<'_>,
) -> &'a str {
    let known = || clouds.keys().map(String::as_str);
    let name = cloud_name(file.cloud.as_deref(), clouds);
    match name {
        _ if clouds.is_empty() => {}
        Some(name) if clouds.contains_key(name) => {}
        Some(name) => at.fault(format!(
            "no cloud is named {name:?}; {}",
            nearest(name, known())
        )),
        None => {
            let known: Vec<&str> = known().collect();
            at.missing(format!("missing; name one of: {}", known.join(", ")));
        }
    }
    name.unwrap_or_default()
}

fn read_name<'a>(file: &'a GroupFile, at: &Place<'_>) -> &'a str {
    let name = file.name.as_deref().unwrap_or_default();
    if name.is_empty() {
        at.missing("missing; give the group a name, such as `name: general`");
    }
    at.check(names::check_label_value(name));
    name
}

fn read_former_names(file: &GroupFile, at: &Place<'_>) -> Vec<GroupName> {
    let names = file.former_names.to_vec();
    for name in &names {
        if name.is_empty() {
            at.fault("a name is empty; remove it");
        }
        at.check(names::check_label_value(name));
    }
    names.into_iter().map(GroupName::from).collect()
}

fn read_holds(file: &GroupFile, at: &Place<'_>) -> Holds {
    let margin = read_duration(&file.paid_hour_margin, &at.key("paidHourMargin"));
    if margin.is_some_and(|it| it >= Duration::from_secs(3600)) {
        (at.key("paidHourMargin")).fault("it leaves nothing of the hour; write one such as 5m");
    }
    Holds {
        local_volumes: file.protect_local_volumes.unwrap_or(true),
        min_lifetime: read_duration(&file.min_lifetime, &at.key("minLifetime")).unwrap_or_default(),
        paid_hour_margin: (file.hold_paid_hour).then(|| margin.unwrap_or(PAID_HOUR_MARGIN)),
    }
}

pub fn required(texts: &Texts, what: &str, at: &Place<'_>) -> Vec<String> {
    let texts = texts.to_vec();
    if texts.is_empty() || texts.iter().any(String::is_empty) {
        at.missing(format!("missing; name {what}"));
    }
    texts
}

fn read_image(file: Option<&ImageFile>, at: &Place<'_>) -> ImageChoice {
    let entry = |key: &str, texts: &Texts, at: &Place<'_>| {
        (
            key.to_lowercase(),
            required(texts, "an image or template", at),
        )
    };
    ImageChoice(match file {
        Some(ImageFile::Keyed(keyed)) if !keyed.is_empty() => {
            let entries = keyed.iter();
            entries
                .map(|(key, texts)| entry(key, texts, &at.key(key)))
                .collect()
        }
        Some(ImageFile::Anywhere(texts)) => [entry("*", texts, at)].into(),
        _ => [entry("*", &Texts::default(), at)].into(),
    })
}

fn read_version(file: &GroupFile, at: &Place<'_>) -> Option<String> {
    let version = file.kubernetes_version.as_deref()?.trim_start_matches('v');
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    if !(2..=3).contains(&version.split('.').count()) || !version.split('.').all(is_number) {
        at.fault(format!(
            "{version:?} is not a version; write one such as 1.34.1"
        ));
    }
    Some(version.to_owned())
}

fn read_provider_id<'a>(file: &'a GroupFile, at: &Place<'_>) -> Option<&'a str> {
    let form = file.provider_id.as_deref()?;
    if !matches!(form.rsplit('/').next(), Some("{id}" | "{name}")) {
        at.fault(
            "it must tell machines apart; end it in `/{id}` or `/{name}`. Nodes with an empty or \
             shared providerID need no setting",
        );
    }
    Some(form)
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
        at.key("maxNodeProvisionTime").fault(
            "zero would have every booting machine deleted; allow a boot's time, such as 15m",
        );
    }
    if options != Options::default() {
        at.warn(
            "autoscaler 1.35 and 1.36 set the start-up allowance of a group with overrides to \
             zero, and may then order a second machine while the first becomes Ready; prefer the \
             autoscaler's own flags there",
        );
    }
    options
}

pub fn read_duration(text: &Option<String>, at: &Place<'_>) -> Option<Duration> {
    at.check(parse_duration(text.as_deref()?))
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = if text == "0" { "0s" } else { text }.parse::<Span>();
    let signed = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.and_then(Duration::try_from).ok();
    duration
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| {
            format!(
                "{text:?} is not a duration of up to a year; write one such as 90s, 1h30m or 30d"
            )
        })
}

pub fn cloud_prices(file: &CloudFile) -> Prices {
    Prices {
        hourly: lower_case(&file.prices).collect(),
        factor: file.price_factor.unwrap_or(1.0),
    }
}

fn group_prices(file: &GroupFile, of_cloud: Option<&Prices>) -> Prices {
    let mut prices = of_cloud.cloned().unwrap_or_default();
    match &file.price {
        Some(PriceFile::One(price)) => prices.hourly = [("*".to_owned(), *price)].into(),
        Some(PriceFile::Keyed(keyed)) => {
            let own: BTreeMap<String, f64> = lower_case(keyed).collect();
            // The group's price for a type also beats the cloud's for that type in one location.
            let is_overridden = |key: &str| {
                key.rsplit_once('/')
                    .is_some_and(|(t, _)| own.contains_key(t))
            };
            prices.hourly.retain(|key, _| !is_overridden(key));
            prices.hourly.extend(own);
        }
        None => {}
    }
    prices
}

fn lower_case(prices: &BTreeMap<String, f64>) -> impl Iterator<Item = (String, f64)> {
    prices
        .iter()
        .map(|(key, price)| (key.to_lowercase(), *price))
}
