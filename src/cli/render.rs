//! `davit render`.

use anyhow::ensure;

use super::ConfigSource;
use super::lookup::Lookup;
use super::member::{find, look_up, offer_for};
use crate::backend::Offers;
use crate::model::{Subject, names};
use crate::settings::Inputs;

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
    let group = find(&config, &args.wanted)?;
    ensure!(
        !group.pool,
        "the cloud writes the user data of group {} itself, so there is none to show",
        group.name
    );
    let offers = if group.user_data.is_rendered() {
        look_up(&config, group, &args.lookup).await?
    } else {
        Offers::default()
    };
    let offer = offer_for(&args.wanted, group, &offers)?;
    let subject = Subject {
        name: &names::machine_name(&group.name, 0),
        group,
        offer: &offer,
        credentials: None,
    };
    super::print(&group.user_data.preview(&subject)?)
}
