//! Turns an in-tree provider's settings into a davit config that does the same.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;

use super::draft::{Draft, Provider, Section};
use super::{Warnings, hetzner};
use crate::settings::decode_text;

/// The largest group size that a config allows.
const MAX_SIZE: i64 = 100_000;

/// The variables and files that the in-tree provider would see.
pub trait Environment {
    fn names(&self) -> Vec<&str>;

    /// Returns the trimmed value, which is empty if the variable is unset. Fails if the variable is
    /// set and its value cannot be determined.
    fn variable(&self, name: &str) -> Result<String>;

    fn file(&self, path: &str) -> Result<Vec<u8>>;
}

pub struct Settings<'a> {
    pub cluster: &'a str,
    /// Without a provider, the form of the first `--nodes` flag decides.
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

    let provider = settings
        .provider
        .unwrap_or_else(|| infer_provider(first, settings));
    let (account, groups) = match provider {
        Provider::Hetzner => hetzner::translate(settings, warnings)?,
        Provider::CloudStack => translate_cloudstack(first, settings, warnings)?,
    };

    Ok(Draft {
        cluster: settings.cluster.to_owned(),
        provider,
        account,
        groups,
    })
}

fn infer_provider(spec: &str, settings: &Settings<'_>) -> Provider {
    match spec.split(':').count() {
        3 => Provider::CloudStack,
        5.. => Provider::Hetzner,
        // The flag is malformed, so the provider decides only which form the error asks for.
        _ if settings.cloud_config.is_some() => Provider::CloudStack,
        _ => Provider::Hetzner,
    }
}

fn translate_cloudstack(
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
        let message = "ignored, because the CloudStack provider reads only the first --nodes";
        warnings.add(&nodes_flag(other), message);
    }

    let Some(path) = settings.cloud_config else {
        bail!(
            "{flag} names a CloudStack cluster; add --cloud-config with the file that holds its \
             keys, or write MIN:MAX:TYPE:LOCATION:NAME for Hetzner"
        );
    };
    let account = cloudstack_account(path, settings.environment, warnings);
    Ok((account, vec![group]))
}

fn cloudstack_account(
    path: &str,
    environment: &dyn Environment,
    warnings: &mut Warnings,
) -> Section {
    let origin = "--cloud-config";
    let mut account = Section::new(origin);
    account.set("configFile", path, origin);

    // The in-tree provider accepts either scheme, so a file that cannot be read may have either.
    let bytes = environment.file(path).ok();
    let text = bytes.and_then(|bytes| decode_text(&bytes).ok());
    let text = text.map(|text| text.to_lowercase());
    let may_use = |scheme: &str| text.as_ref().is_none_or(|text| text.contains(scheme));

    if may_use("http://") {
        account.set("allowHttp", true, origin);
    }

    let sets_verification = text
        .as_ref()
        .is_some_and(|text| text.contains("ssl-no-verify"));
    if may_use("https://") && !sets_verification {
        warnings.add(
            origin,
            "the in-tree provider never verified the API's certificate; davit does, unless this \
             file has `ssl-no-verify = true`",
        );
    }
    account
}

/// The flag as messages quote it.
pub fn nodes_flag(spec: &str) -> String {
    format!("--nodes={}", spec.replace(char::is_control, " "))
}

/// Splits the value of `--nodes` into exactly `N` parts. `form` is what the error asks for.
pub fn split_spec<'a, const N: usize>(spec: &'a str, form: &str) -> Result<[&'a str; N]> {
    let parts: Option<[&str; N]> = spec.split(':').map(str::trim).collect_array();
    match parts {
        Some(parts) if !parts.contains(&"") => Ok(parts),
        _ => bail!("{}: write {form}", nodes_flag(spec)),
    }
}

/// Starts a group with its name and sizes. The in-tree providers accept any two numbers, so sizes
/// that davit would reject become valid ones with the same effect.
pub fn new_group(
    name: &str,
    [min, max]: [&str; 2],
    flag: &str,
    warnings: &mut Warnings,
) -> Result<Section> {
    let parse_size = |text: &str| {
        let size = text.parse::<i64>();
        size.map_err(|_| anyhow!("{flag}: {text:?} is not a size; write a whole number"))
    };
    let written_min = parse_size(min)?;
    let written_max = parse_size(max)?;

    let max = written_max.clamp(0, MAX_SIZE);
    let min = written_min.clamp(0, max);
    if min != written_min || max != written_max {
        let message = format!(
            "the sizes must be between 0 and {MAX_SIZE}, with MIN no larger than MAX, so davit \
             uses {min}:{max}"
        );
        warnings.add(flag, message);
    }

    let mut group = Section::new(flag);
    group.set("name", name, flag);
    group.set("minSize", min, flag);
    group.set("maxSize", max, flag);
    Ok(group)
}
