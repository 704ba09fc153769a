//! `davit render` prints the user data that a group's machines would get.

use anyhow::ensure;
use itertools::Itertools;

use super::lookup::Lookup;
use super::member::{find_group, look_up_offers, offer_for};
use super::source::ConfigSource;
use crate::backend::Offers;
use crate::config::{Config, Purpose};
use crate::model::{Group, Named, Offer, Shape, Subject, names};
use crate::settings::Inputs;
use crate::status::printable;
use crate::stdout::print;

#[derive(clap::Args)]
pub struct Args {
    /// The name of a group, to render its first member, or the id of a member
    #[arg(value_name = "GROUP")]
    wanted: String,
    #[command(flatten)]
    source: ConfigSource,
    /// Render without credentials and without calling a cloud. Values that come from the cloud are
    /// left out or replaced with placeholders
    #[arg(long, visible_alias = "offline")]
    no_secrets: bool,
    #[command(flatten)]
    lookup: Lookup,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let purpose = if args.no_secrets {
        Purpose::WithoutSecrets
    } else {
        Purpose::Ordering
    };
    let config = args.source.load_for(purpose, &Inputs::default())?;

    let group = find_group(&config, &args.wanted)?;
    ensure!(
        !group.pool,
        "the cloud writes the user data of group {} itself, so there is none to show",
        group.name
    );

    let offer = offer_to_render(&args, &config, group).await?;
    ensure!(
        group.user_data.fingerprint(group, &offer).is_some(),
        "cannot render the user data of group {}, because its file is missing; not found: {}",
        group.name,
        printable(&config.absent.iter().join(", "))
    );

    let subject = Subject {
        name: &names::machine_name(&group.name, 0),
        group,
        offer: &offer,
        credentials: None,
    };
    print(&group.user_data.preview(&subject)?)
}

async fn offer_to_render(args: &Args, config: &Config, group: &Group) -> anyhow::Result<Offer> {
    // Plain user data does not depend on anything in the cloud.
    if !group.user_data.is_rendered() {
        return offer_for(&args.wanted, group, &Offers::default());
    }

    if args.no_secrets {
        eprintln!("note: no cloud was called, so its labels are missing, and amd64 is assumed");
        return Ok(placeholder_offer(&args.wanted, group));
    }

    let version = args.lookup.kubernetes_version(config).await;
    let offers = look_up_offers(config, group, &args.lookup, version.as_deref()).await?;
    offer_for(&args.wanted, group, &offers)
}

fn placeholder_offer(wanted: &str, group: &Group) -> Offer {
    let named_pair = group.pairs.iter().find(|pair| *pair.member == *wanted);
    let pair = named_pair.or(group.pairs.first());
    let machine_type = pair.map_or("TYPE", |pair| &pair.machine_type);
    let location = pair.map_or("LOCATION", |pair| &pair.location);

    Offer {
        machine_type: Named::new(machine_type, machine_type),
        location: Named::new(location, location),
        shape: Some(Shape::default()),
        ..Offer::default()
    }
}
