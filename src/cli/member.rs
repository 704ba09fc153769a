//! Finds the group and the member that the argument of `davit render` or `davit trial` refers to.

use anyhow::{Context, anyhow, bail};
use itertools::Itertools;

use super::lookup::Lookup;
use crate::backend::Offers;
use crate::config::Config;
use crate::model::{Group, MemberId, Offer, names};
use crate::status::printable;

/// Finds the group that has the name `wanted`, or that has a member with that id.
pub fn find_group<'a>(config: &'a Config, wanted: &str) -> anyhow::Result<&'a Group> {
    let groups = || config.groups.iter().map(|group| &**group);

    if let Some(group) = groups().find(|group| *group.name == *wanted) {
        return Ok(group);
    }
    if let Some(group) = groups().find(|group| lists_member(group, wanted)) {
        return Ok(group);
    }

    // The members of a group with requirements are unknown until its cloud is called. Their ids
    // start with the group's name, so the longest name that fits is the best guess.
    let candidates = groups().filter(|group| may_select_member(group, wanted));
    if let Some(group) = candidates.max_by_key(|group| group.name.len()) {
        return Ok(group);
    }

    let group_names = groups().map(|group| &*group.name);
    let member_ids = groups()
        .flat_map(|group| &group.pairs)
        .map(|pair| &*pair.member);
    let known = group_names.chain(member_ids).unique().join(", ");
    bail!("there is no group or member {wanted:?}; the config has: {known}")
}

fn lists_member(group: &Group, id: &str) -> bool {
    group.pairs.iter().any(|pair| *pair.member == *id)
}

fn may_select_member(group: &Group, id: &str) -> bool {
    // An id without a type and a location ends in two separators, and the prefix has only the first.
    let mut prefix = names::member_id(&group.name, "", "");
    prefix.pop();
    group.requirements.is_some() && id.starts_with(&prefix)
}

/// Reads the offers of the group's cloud.
pub async fn look_up_offers(
    config: &Config,
    group: &Group,
    lookup: &Lookup,
    kubernetes_version: Option<&str>,
) -> anyhow::Result<Offers> {
    let backend = lookup
        .backends(config)?
        .remove(&group.cloud)
        .with_context(|| format!("cloud {} is not configured", group.cloud))?;

    let offers = backend.resolve(kubernetes_version).await;
    offers.map_err(|error| look_up_failed(group, error))
}

/// The offer for the member that `wanted` refers to. It is empty if the cloud was not called.
pub fn offer_for(wanted: &str, group: &Group, offers: &Offers) -> anyhow::Result<Offer> {
    let Some(member) = choose_member(wanted, group, offers)? else {
        return Ok(Offer::default());
    };

    let offer = offers.members.get(member).cloned().unwrap_or_default();
    if let Some(problem) = &offer.problem {
        if offer.shape.is_none() {
            return Err(look_up_failed(group, problem));
        }
        let problem = printable(&problem.message);
        eprintln!("warning: {member} cannot grow: {problem}");
    }
    Ok(offer)
}

/// Returns `None` for a group with requirements whose cloud was not called.
fn choose_member<'a>(
    wanted: &str,
    group: &'a Group,
    offers: &'a Offers,
) -> anyhow::Result<Option<&'a MemberId>> {
    let pairs = offers.pairs_of(group);
    if let Some(pair) = pairs.iter().find(|pair| *pair.member == *wanted) {
        return Ok(Some(&pair.member));
    }
    if *group.name == *wanted
        && let Some(first) = pairs.first()
    {
        eprintln!(
            "note: using {}, the group's first member; name another member to use that",
            first.member
        );
        return Ok(Some(&first.member));
    }

    let Some(selection) = offers.selections.get(&group.name) else {
        return Ok(None);
    };
    if pairs.is_empty() {
        return Err(look_up_failed(group, selection.problems().join(". ")));
    }

    let known = pairs.iter().map(|pair| &pair.member).join(", ");
    bail!(
        "group {} has no member {wanted:?}; it has: {known}",
        group.name
    )
}

fn look_up_failed(group: &Group, cause: impl ToString) -> anyhow::Error {
    anyhow!(
        "cannot look up the member's type, location and labels in cloud {}: {}",
        group.cloud,
        printable(&cause.to_string())
    )
}
