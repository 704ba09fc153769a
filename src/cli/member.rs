//! Finds the group and the member that a command's argument names.

use anyhow::{Context, anyhow, bail, ensure};
use itertools::Itertools;

use super::lookup::Lookup;
use crate::backend::Offers;
use crate::config::Config;
use crate::model::{Group, Offer, Pair, names};
use crate::status::printable;

pub fn find<'a>(config: &'a Config, wanted: &str) -> anyhow::Result<&'a Group> {
    let groups = || config.groups.iter().map(|group| &**group);
    // Only its cloud knows the members of a group with requirements.
    let may_have = |group: &&Group| {
        let start = names::member_id(&group.name, "", "");
        group.requirements.is_some() && wanted.starts_with(&start[..start.len() - 1])
    };
    let found = (groups().find(|group| *group.name == *wanted))
        .or_else(|| groups().find(|group| group.pairs.iter().any(|it| *it.member == *wanted)))
        .or_else(|| groups().filter(may_have).max_by_key(|it| it.name.len()));
    found.with_context(|| {
        let ids = groups()
            .flat_map(|group| &group.pairs)
            .map(|it| &*it.member);
        let known = groups().map(|it| &*it.name).chain(ids).unique().join(", ");
        format!("there is no group or member {wanted:?}; the config has: {known}")
    })
}

pub async fn look_up(config: &Config, group: &Group, lookup: &Lookup) -> anyhow::Result<Offers> {
    let backend = lookup.backends(config)?.remove(&group.cloud);
    let backend = backend.context("it is not configured")?;
    let version = lookup.kubernetes_version(config).await;
    (backend.resolve(version.as_deref()).await).map_err(|error| unknown(group, error))
}

/// It is empty if the cloud was not asked.
pub fn offer_for(wanted: &str, group: &Group, offers: &Offers) -> anyhow::Result<Offer> {
    let (pairs, selection) = (offers.pairs_of(group), offers.selections.get(&group.name));
    let named = pairs.iter().find(|pair| *pair.member == *wanted);
    let Some(Pair { member, .. }) = named.or(pairs.first().filter(|_| *group.name == *wanted))
    else {
        let Some(selection) = selection else {
            return Ok(Offer::default());
        };
        ensure!(
            !pairs.is_empty(),
            unknown(group, selection.problems().join(". "))
        );
        let known = pairs.iter().map(|it| &it.member).join(", ");
        bail!(
            "group {} has no member {wanted:?}; it has: {known}",
            group.name
        );
    };
    if named.is_none() {
        eprintln!("note: this is for {member}, the group's first member");
    }
    let offer = offers.members.get(member).cloned().unwrap_or_default();
    if let Some(problem) = &offer.problem {
        ensure!(offer.shape.is_some(), unknown(group, problem));
        eprintln!(
            "warning: {member} cannot grow: {}",
            printable(&problem.message)
        );
    }
    Ok(offer)
}

fn unknown(group: &Group, cause: impl ToString) -> anyhow::Error {
    anyhow!(
        "this depends on the member's type, location and labels, which cloud {} has to tell: {}",
        group.cloud,
        printable(&cause.to_string())
    )
}
