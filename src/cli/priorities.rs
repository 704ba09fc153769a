//! `davit priorities` prints the ranking of all members as the priority expander's ConfigMap.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::json;

use super::cluster::parse_namespace;
use super::lookup::Lookup;
use super::source::ConfigSource;
use crate::backend::{Backend, Offers};
use crate::config::{Config, Purpose};
use crate::kubernetes::PRIORITIES_CONFIG_MAP;
use crate::model::{CloudError, CloudName, Contender, Group, Machine, Offer, Ranking, Strategy};
use crate::settings::Inputs;
use crate::status::printable;
use crate::stdout::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// The namespace of the ConfigMap. Must match the cluster-autoscaler flag of the same name
    #[arg(long, short, default_value = "kube-system", value_parser = parse_namespace)]
    namespace: String,
    /// Ignore the current stock and machines, and rank by prices alone. Use this for a ConfigMap that
    /// you will not update
    #[arg(long)]
    lasting: bool,
    /// Call no cloud, and rank only by `priority` and the order in the config
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    lookup: Lookup,
}

/// What was read from one cloud.
#[derive(Default)]
struct CloudState {
    offers: Offers,
    machines: Vec<Machine>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let inputs = Inputs::default();
    let config = args.source.load_for(Purpose::LookingUp, &inputs)?;
    let clouds = if args.offline {
        BTreeMap::new()
    } else {
        read_clouds(&config, &args.lookup).await?
    };

    let ranking = rank(&config, &clouds, args.lasting)?;
    print(&config_map(&ranking, &args.namespace))
}

fn rank(
    config: &Config,
    clouds: &BTreeMap<CloudName, CloudState>,
    is_lasting: bool,
) -> anyhow::Result<Ranking> {
    let unread_cloud = CloudState::default();
    let empty_offer = Offer::default();

    let mut contenders = Vec::new();
    for (index, group) in config.groups.iter().enumerate() {
        let CloudState { offers, machines } = clouds.get(&group.cloud).unwrap_or(&unread_cloud);
        check_selection(group, offers)?;

        let hourly_cost = machines
            .iter()
            .filter(|machine| machine.group == group.name)
            .filter_map(|machine| group.prices.of_machine(machine))
            .sum();
        for pair in offers.pairs_of(group) {
            let offer = offers.members.get(&pair.member).unwrap_or(&empty_offer);
            let contender = Contender::new(&pair.member, (index, group), offer, hourly_cost);
            contenders.push(contender);
        }
    }

    let lasting_contenders: Vec<_> = contenders.iter().map(Contender::baseline).collect();
    let lasting = Ranking::of(&lasting_contenders);
    if is_lasting {
        return Ok(lasting);
    }

    let current = Ranking::of(&contenders);
    if current != lasting {
        eprintln!(
            "note: this ranking depends on the current stock and machines; pass --lasting for one \
             that does not"
        );
    }
    Ok(current)
}

fn config_map(ranking: &Ranking, namespace: &str) -> String {
    // The quotes keep a namespace such as 123 a string.
    let namespace = json!(namespace);

    let mut text = format!(
        "apiVersion: v1
kind: ConfigMap
metadata:
  name: {PRIORITIES_CONFIG_MAP}
  namespace: {namespace}
data:
  priorities: |
"
    );
    for line in ranking.priorities().lines() {
        text += &format!("    {line}\n");
    }
    text
}

/// Leaves out a cloud that cannot be read, because its groups can still be ranked in config order.
async fn read_clouds(
    config: &Config,
    lookup: &Lookup,
) -> anyhow::Result<BTreeMap<CloudName, CloudState>> {
    let version = lookup.kubernetes_version(config).await;

    let mut clouds = BTreeMap::new();
    for (name, backend) in lookup.backends(config)? {
        let needs_machines = config
            .groups
            .iter()
            .any(|group| group.cloud == name && group.strategy == Strategy::Cheapest);

        match read_cloud(backend.as_ref(), version.as_deref(), needs_machines).await {
            Ok(state) => {
                clouds.insert(name, state);
            }
            Err(error) => eprintln!(
                "warning: cloud {name} cannot be read, so its groups are ranked without prices: {}",
                printable(&error.message)
            ),
        }
    }

    let offers = clouds.values_mut().map(|cloud| &mut cloud.offers);
    Offers::limit_members(&config.groups, offers);
    Ok(clouds)
}

async fn read_cloud(
    backend: &dyn Backend,
    kubernetes_version: Option<&str>,
    needs_machines: bool,
) -> Result<CloudState, CloudError> {
    let offers = backend.resolve(kubernetes_version).await?;
    let machines = if needs_machines {
        backend.list().await?.machines
    } else {
        Vec::new()
    };
    Ok(CloudState { offers, machines })
}

/// Fails for a group with requirements whose members could not be selected.
fn check_selection(group: &Group, offers: &Offers) -> anyhow::Result<()> {
    if group.requirements.is_none() {
        return Ok(());
    }

    let name = &group.name;
    let selection = offers.selections.get(name).with_context(|| {
        format!(
            "group {name} has `requirements`, so it cannot be ranked without reading the machine \
             types of cloud {}",
            group.cloud
        )
    })?;

    let problems = printable(&selection.problems().join(". "));
    ensure!(problems.is_empty(), "group {name}: {problems}");
    Ok(())
}
