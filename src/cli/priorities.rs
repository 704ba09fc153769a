//! `davit priorities`.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::json;

use super::ConfigSource;
use super::lookup::Lookup;
use crate::backend::{Backend, Offers};
use crate::config::{Config, Purpose};
use crate::kubernetes::PRIORITIES_CONFIG_MAP;
use crate::model::{CloudError, CloudName, Contender, Group, Machine, Offer, Ranking, Strategy};
use crate::settings::Inputs;
use crate::status::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// The autoscaler's --namespace, where it looks for the ConfigMap
    #[arg(long, short, default_value = "kube-system", value_parser = namespace)]
    namespace: String,
    /// Rank by prices alone, without today's stock and machines, for a ConfigMap that is to last
    #[arg(long)]
    lasting: bool,
    /// Call no cloud, and rank by `priority` and the configured order alone
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    lookup: Lookup,
}

/// What one cloud has told.
#[derive(Default)]
struct Market {
    offers: Offers,
    machines: Vec<Machine>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = (args.source).load_for(Purpose::LookingUp, &Inputs::default())?;
    let markets = match args.offline {
        true => BTreeMap::new(),
        false => ask_clouds(&config, &args.lookup).await?,
    };
    let (unasked, unknown) = (Market::default(), Offer::default());
    let mut contenders = Vec::new();
    for (index, group) in config.groups.iter().enumerate() {
        let Market { offers, machines } = markets.get(&group.cloud).unwrap_or(&unasked);
        check_selection(group, offers)?;
        let own = machines.iter().filter(|it| it.group == group.name);
        let bill = own.filter_map(|it| group.prices.of_machine(it)).sum();
        for pair in offers.pairs_of(group) {
            let offer = offers.members.get(&pair.member).unwrap_or(&unknown);
            contenders.push(Contender::new(&pair.member, (index, group), offer, bill));
        }
    }
    let at_rest = Ranking::of(&Vec::from_iter(contenders.iter().map(Contender::at_rest)));
    let ranking = match args.lasting {
        true => at_rest.clone(),
        false => Ranking::of(&contenders),
    };
    if ranking != at_rest {
        eprintln!(
            "note: this ranking follows today's stock and machines; for one that is to last, pass \
             --lasting"
        );
    }
    let lines = ranking.priorities();
    let lines: String = lines.lines().flat_map(|it| ["    ", it, "\n"]).collect();
    super::print(&format!(
        "apiVersion: v1
kind: ConfigMap
metadata:
  name: {PRIORITIES_CONFIG_MAP}
  namespace: {}
data:
  priorities: |
{lines}",
        json!(args.namespace)
    ))
}

/// A cloud that does not answer is left out, since the configured order needs none.
async fn ask_clouds(
    config: &Config,
    lookup: &Lookup,
) -> anyhow::Result<BTreeMap<CloudName, Market>> {
    let version = lookup.kubernetes_version(config).await;
    let mut markets = BTreeMap::new();
    for (name, backend) in lookup.backends(config)? {
        let mut groups = config.groups.iter().filter(|it| it.cloud == name);
        let needs_machines = groups.any(|it| it.strategy == Strategy::Cheapest);
        match ask(&*backend, version.as_deref(), needs_machines).await {
            Ok(market) => drop(markets.insert(name, market)),
            Err(error) => eprintln!(
                "warning: cloud {name} cannot be read, so its groups are ranked without prices: {}",
                printable(&error.message)
            ),
        }
    }

    let offers = markets.values_mut().map(|market| &mut market.offers);
    Offers::limit_members(&config.groups, offers);
    Ok(markets)
}

async fn ask(
    backend: &dyn Backend,
    version: Option<&str>,
    needs_machines: bool,
) -> Result<Market, CloudError> {
    let offers = backend.resolve(version).await?;
    let machines = match needs_machines {
        true => backend.list().await?.machines,
        false => Vec::new(),
    };
    Ok(Market { offers, machines })
}

fn check_selection(group: &Group, offers: &Offers) -> anyhow::Result<()> {
    if group.requirements.is_none() {
        return Ok(());
    }
    let (name, cloud) = (&group.name, &group.cloud);
    let selection = offers.selections.get(name).with_context(|| {
        format!("group {name} has requirements, so cloud {cloud} has to be asked for its members")
    })?;
    let problems = printable(&selection.problems().join(". "));
    ensure!(problems.is_empty(), "group {name}: {problems}");
    Ok(())
}

pub fn namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
    let is_valid = (1..=63).contains(&name.len())
        && name.chars().all(is_allowed)
        && name.trim_matches('-') == name;
    (is_valid.then(|| name.to_owned()))
        .ok_or("a namespace has up to 63 lower-case letters, digits and inner hyphens")
}
