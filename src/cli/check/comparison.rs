//! Compares each group with a Node of the cluster, if there is a cluster to ask.

use std::collections::BTreeMap;

use super::{Args, Findings, Survey};
use crate::backend::{self, Backend};
use crate::config::Config;
use crate::engine::Backends;
use crate::kubernetes::Profile;
use crate::model::{CloudName, Dialect};
use crate::setup::{self, Example, Severity};
use crate::status::printable;

/// A kubeconfig may be another cluster's, or lead nowhere, and that is no fault of the config.
pub async fn add(
    config: &Config,
    backends: &Backends,
    surveys: &BTreeMap<CloudName, Survey>,
    args: &Args,
    findings: &mut Findings,
) {
    let Err(why) = compare(config, backends, surveys, args, findings).await else {
        return;
    };

    let text = format!("the groups were not compared with a Node: {why:#}");
    if args.like.is_some() {
        findings.errors.push(text);
    } else {
        eprintln!("note: {}", printable(&text));
    }
}

async fn compare(
    config: &Config,
    backends: &Backends,
    surveys: &BTreeMap<CloudName, Survey>,
    args: &Args,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let Some(connection) = args.cluster.connect().await? else {
        anyhow::ensure!(args.like.is_none(), "there is no kubeconfig");
        return Ok(());
    };
    eprintln!(
        "{}",
        printable(&format!("Comparing with {}.", connection.describe()))
    );
    let cluster = connection.profile(args.like.as_deref()).await?;

    for (name, cloud) in &config.clouds {
        let survey = surveys.get(name).filter(|survey| survey.error.is_none());
        let Some((backend, survey)) = backends.get(name).zip(survey) else {
            continue;
        };

        let dialect = cloud.account.dialect();
        findings
            .errors
            .extend(changed_name(config, &cluster, &**backend, dialect).await?);
        if let Some(example) = Example::find(&cluster, &**backend, dialect).await? {
            add_differences(config, name, survey, &example, findings);
            findings.compared_with = Some(cluster.worker.name.clone());
        }
    }

    anyhow::ensure!(
        findings.compared_with.is_some(),
        "Node {} is on no machine of the config's clouds; choose another with --like or --context",
        cluster.worker.name
    );
    Ok(())
}

fn add_differences(
    config: &Config,
    cloud: &CloudName,
    survey: &Survey,
    example: &Example,
    findings: &mut Findings,
) {
    for group in config
        .groups
        .iter()
        .filter(|group| group.cloud == *cloud && !group.pool)
    {
        // Networks differ between zones, so a member in the Node's own location tells the most.
        let pairs = survey.offers.pairs_of(group).iter();
        let offers = pairs.filter_map(|pair| survey.offers.members.get(&pair.member));
        let usable = offers.filter(|offer| offer.problem.is_none());
        let Some(offer) = usable.min_by_key(|offer| offer.location != example.machine.location)
        else {
            continue;
        };

        for (severity, difference) in example.differences(group, offer) {
            let text = format!("group {}: {difference}", group.name);
            match severity {
                Severity::Error => findings.errors.push(text),
                Severity::Warning => findings.warnings.push(text),
            }
        }
    }
}

async fn changed_name(
    config: &Config,
    cluster: &Profile,
    backend: &dyn Backend,
    dialect: &Dialect,
) -> backend::Result<Option<String>> {
    let Some(node) = &cluster.newest_of_davit else {
        return Ok(None);
    };

    let machine = setup::inspect(node, backend, dialect).await?;
    let former = machine
        .and_then(|machine| machine.cluster)
        .filter(|former| **former != *config.cluster);
    Ok(former.map(|former| {
        format!(
            "Node {} is on a machine of the cluster {former:?}, which `cluster: {}` would disown; \
             change it back, or choose this config's own cluster with --context",
            node.name, config.cluster
        )
    }))
}
