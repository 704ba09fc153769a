//! Turns an in-tree provider's settings into a davit config that does the same.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;

use super::draft::{Draft, Provider, Section};
use super::{Warnings, hetzner};
use crate::settings::decode_text;

/// The most that a config allows.
const MAX_SIZE: i64 = 100_000;

/// The variables and files that the in-tree provider would see.
pub trait Environment {
    fn names(&self) -> Vec<&str>;

    /// Less the white space around it, and empty when unset. Fails when the value is out of reach.
    fn variable(&self, name: &str) -> Result<String>;

    fn file(&self, path: &str) -> Result<Vec<u8>>;
}

pub struct Settings<'a> {
    pub cluster: &'a str,
    /// Without one, the form of `nodes` tells.
    pub provider: Option<Provider>,
    pub nodes: Vec<&'a str>,
    pub cloud_config: Option<&'a str>,
    /// The autoscaler's `--max-node-provision-time`, where it is known.
    pub provision_time: Option<Duration>,
    pub environment: &'a dyn Environment,
}

pub fn translate(settings: &Settings<'_>, warnings: &mut Warnings) -> Result<Draft> {
    let Some(first) = settings.nodes.first() else {
        bail!(
            "--nodes is missing; add --nodes=MIN:MAX:TYPE:LOCATION:NAME for each Hetzner group, \
             or --nodes=MIN:MAX:CLUSTER-ID for CloudStack"
        );
    };
    let provider = match (settings.provider, first.split(':').count()) {
        (Some(provider), _) => provider,
        (None, 5..) => Provider::Hetzner,
        (None, parts) if parts == 3 || settings.cloud_config.is_some() => Provider::CloudStack,
        (None, _) => Provider::Hetzner,
    };
    let (account, groups) = match provider {
        Provider::Hetzner => hetzner::translate(settings, warnings)?,
        Provider::CloudStack => cloudstack(first, settings, warnings)?,
    };
    Ok(Draft {
        cluster: settings.cluster.to_owned(),
        provider,
        account,
        groups,
    })
}

fn cloudstack(
    spec: &str,
    settings: &Settings<'_>,
    warnings: &mut Warnings,
) -> Result<(Section, Vec<Section>)> {
    let flag = nodes_flag(spec);
    let [min, max, id] = split_spec(spec, "MIN:MAX:CLUSTER-ID")?;
    let mut group = new_group(id, [min, max], &flag, warnings)?;
    group.set("cloudstack.kubernetesCluster", id, &flag);
    group.set("cloudstack.useClusterBounds", true, &flag);
    for other in settings.nodes.iter().skip(1) {
        let message = "ignored, as the CloudStack provider reads only the first --nodes";
        warnings.add(&nodes_flag(other), message);
    }

    let origin = "--cloud-config";
    let Some(path) = settings.cloud_config else {
        bail!(
            "{flag} names a CloudStack cluster; add --cloud-config with the file that holds its \
             keys, or write MIN:MAX:TYPE:LOCATION:NAME for Hetzner"
        );
    };
    let mut account = Section::from(origin);
    account.set("configFile", path, origin);
    let text = settings.environment.file(path).ok();
    let text = text.and_then(|bytes| decode_text(&bytes).ok());
    // The in-tree provider takes either scheme, so a file that is out of sight may hold either.
    let may_hold = |scheme| (text.as_ref()).is_none_or(|text| text.to_lowercase().contains(scheme));
    if may_hold("http://") {
        account.set("allowHttp", true, origin);
    }
    let decides = (text.as_ref()).is_some_and(|text| text.to_lowercase().contains("ssl-no-verify"));
    if may_hold("https://") && !decides {
        warnings.add(
            origin,
            "the in-tree provider never verified the API's certificate; davit does, unless this \
             file has `ssl-no-verify = true`",
        );
    }
    Ok((account, vec![group]))
}

pub fn nodes_flag(spec: &str) -> String {
    format!("--nodes={}", spec.replace(char::is_control, " "))
}

pub fn split_spec<'a, const N: usize>(spec: &'a str, form: &str) -> Result<[&'a str; N]> {
    let whole = spec.split(':').map(str::trim).collect_array();
    (whole.filter(|parts: &[&str; N]| !parts.contains(&"")))
        .ok_or_else(|| anyhow!("{}: write {form}", nodes_flag(spec)))
}

/// The in-tree providers take any two numbers. Those that make no sense become ones that act alike.
pub fn new_group(
    name: &str,
    [min, max]: [&str; 2],
    flag: &str,
    warnings: &mut Warnings,
) -> Result<Section> {
    let number = |text: &str| {
        (text.parse::<i64>())
            .map_err(|_| anyhow!("{flag}: {text:?} is not a size; write a whole number"))
    };
    let written = (number(min)?, number(max)?);
    let max = written.1.clamp(0, MAX_SIZE);
    let min = written.0.clamp(0, max);
    if (min, max) != written {
        let message =
            format!("the sizes must rise within 0 to {MAX_SIZE}, so they are taken as {min}:{max}");
        warnings.add(flag, message);
    }
    let mut group = Section::from(flag);
    group.set("name", name, flag);
    group.set("minSize", min, flag);
    group.set("maxSize", max, flag);
    Ok(group)
}
