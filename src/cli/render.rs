//! `davit render`.

use anyhow::ensure;
use itertools::Itertools;

use super::ConfigSource;
use super::lookup::Lookup;
use super::member::{find, look_up, offer_for};
use crate::backend::Offers;
use crate::config::Purpose;
use crate::model::{Group, Named, Offer, Shape, Subject, names};
use crate::settings::Inputs;
use crate::status::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A group, which stands for its first member, or the id of a member
    #[arg(value_name = "GROUP")]
    wanted: String,
    #[command(flatten)]
    source: ConfigSource,
    /// Call no cloud and need no credentials. What only the cloud knows is left out or made up
    #[arg(long, visible_alias = "offline")]
    no_secrets: bool,
    #[command(flatten)]
    lookup: Lookup,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let purpose = match args.no_secrets {
        true => Purpose::WithoutSecrets,
        false => Purpose::Ordering,
    };
    let config = args.source.load_for(purpose, &Inputs::default())?;
    let group = find(&config, &args.wanted)?;
    ensure!(
        !group.pool,
        "the cloud writes the user data of group {} itself, so there is none to show",
        group.name
    );
    let offer = match (group.user_data.is_rendered(), args.no_secrets) {
        (true, true) => stand_in(&args.wanted, group),
        (true, false) => offer_for(
            &args.wanted,
            group,
            &look_up(&config, group, &args.lookup).await?,
        )?,
        (false, _) => offer_for(&args.wanted, group, &Offers::default())?,
    };
    ensure!(
        group.user_data.fingerprint(group, &offer).is_some(),
        "the user data of group {} is in a file that is not at hand; missing are: {}",
        group.name,
        printable(&config.absent.iter().join(", "))
    );
    let subject = Subject {
        name: &names::machine_name(&group.name, 0),
        group,
        offer: &offer,
        credentials: None,
    };
    super::print(&group.user_data.preview(&subject)?)
}

fn stand_in(wanted: &str, group: &Group) -> Offer {
    eprintln!("note: no cloud was asked, so the cloud's labels are missing, and amd64 is assumed");
    let named = group.pairs.iter().find(|pair| *pair.member == *wanted);
    let (machine_type, location) = match named.or(group.pairs.first()) {
        Some(pair) => (&*pair.machine_type, &*pair.location),
        None => ("TYPE", "LOCATION"),
    };
    Offer {
        machine_type: Named::new(machine_type, machine_type),
        location: Named::new(location, location),
        shape: Some(Shape::default()),
        ..Offer::default()
    }
}
