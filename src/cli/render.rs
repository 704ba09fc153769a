//! `davit render`.

use anyhow::{Context, anyhow, bail, ensure};
use itertools::Itertools;

use super::ConfigSource;
use super::lookup::Lookup;
use crate::config::Config;
use crate::model::{Group, Offer, Pair, Subject, names};
use crate::settings::Inputs;
use crate::status::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A group, which stands for its first member, or the id of a member
    #[arg(value_name = "GROUP")]
    wanted: String,
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    lookup: Lookup,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load(&Inputs::default())?;
    let (group, pair) = find(&config, &args.wanted)?;
    ensure!(
        !group.pool,
        "the cloud writes the user data of group {} itself, so there is none to show",
        group.name
    );
    if *pair.member != *args.wanted {
        let member = &pair.member;
        eprintln!("note: this is for {member}, the group's first member");
    }
    let offer = if group.user_data.is_rendered() {
        let offer = look_up(&config, group, pair, &args.lookup).await;
        offer.map_err(|error| {
            anyhow!(
                "this user data depends on the member's type, location and labels, which cloud {} \
                 has to tell: {}",
                group.cloud,
                printable(&error.to_string())
            )
        })?
    } else {
        Offer::default()
    };
    let subject = Subject {
        name: &names::machine_name(&group.name, 0),
        group,
        offer: &offer,
        credentials: None,
    };
    super::print(&group.user_data.preview(&subject)?)
}

fn find<'a>(config: &'a Config, wanted: &str) -> anyhow::Result<(&'a Group, &'a Pair)> {
    let members = || {
        let groups = config.groups.iter();
        groups.flat_map(|group| group.pairs.iter().map(move |pair| (&**group, pair)))
    };
    let by_group = members().find(|(group, _)| *group.name == *wanted);
    let found = by_group.or_else(|| members().find(|(_, pair)| *pair.member == *wanted));
    found.with_context(|| {
        let groups = config.groups.iter().map(|group| &*group.name);
        let ids = members().filter(|(group, pair)| *group.name != *pair.member);
        let known = groups.chain(ids.map(|(_, pair)| &*pair.member)).join(", ");
        format!("there is no group or member {wanted:?}; the config has: {known}")
    })
}

async fn look_up(
    config: &Config,
    group: &Group,
    pair: &Pair,
    lookup: &Lookup,
) -> anyhow::Result<Offer> {
    let backend = lookup.backends(config)?.remove(&group.cloud);
    let backend = backend.context("it is not configured")?;
    let version = lookup.kubernetes_version(config).await;
    let offers = backend.resolve(version.as_deref()).await?;
    let offer = offers.into_iter().find(|(id, _)| *id == pair.member);
    let (_, offer) = offer.context("it says nothing of this member")?;
    if let Some(problem) = &offer.problem {
        if offer.shape.is_none() {
            bail!("{problem}");
        }
        let problem = printable(&problem.message);
        eprintln!("warning: {} cannot grow: {problem}", pair.member);
    }
    Ok(offer)
}
