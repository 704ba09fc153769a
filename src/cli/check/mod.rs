//! `davit check`.

mod cluster;
mod comparison;
mod faults;
mod findings;
mod replacement;
mod table;

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use futures::future::join_all;

use super::ConfigSource;
use super::cluster::ClusterFlags;
use super::lookup::Lookup;
use super::output::{Format, print_json};
use crate::backend::{Backend, Offers, Unreadable};
use crate::config::{Config, Purpose};
use crate::engine::Backends;
use crate::model::{CloudError, CloudName, Machine};
use crate::settings::Inputs;
use crate::status::{printable, words};
use findings::Findings;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// Validate the config and the files that it names, and call no cloud
    #[arg(long)]
    offline: bool,
    /// Like --offline, and do without the token and any file that is not there, as in a pipeline
    #[arg(long)]
    no_secrets: bool,
    /// Show every member with its price, resources, labels and taints. JSON always does
    #[arg(long, short)]
    verbose: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    lookup: Lookup,
    /// The Node to compare the groups with [default: an ordinary worker]
    #[arg(long, value_name = "NODE", conflicts_with_all = ["offline", "no_secrets", "no_cluster"])]
    like: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

/// What one cloud told, up to its first error.
#[derive(Default)]
struct Survey {
    offers: Offers,
    machines: Option<Vec<Machine>>,
    /// Perhaps billed to this cluster, but not managed. `undeletable` says why.
    disowned: Vec<Machine>,
    unreadable: Vec<Unreadable>,
    /// What would hold up its pools.
    obstacles: Vec<String>,
    error: Option<CloudError>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let purpose = match args.no_secrets {
        true => Purpose::WithoutSecrets,
        false => Purpose::Ordering,
    };
    let config = match args.source.load_for(purpose, &Inputs::default()) {
        Ok(config) => config,
        Err(error) => {
            if args.output == Format::Json {
                print_json(&Findings::of_error(&error))?;
            }
            return Err(error);
        }
    };
    let is_offline = args.offline || args.no_secrets;
    let mut findings = if is_offline {
        Findings::new(&config, &BTreeMap::new())
    } else {
        let backends = args.lookup.backends(&config)?;
        let surveys = survey_all(&config, &backends, &args.lookup).await;
        let mut findings = Findings::new(&config, &surveys);
        comparison::add(&config, &backends, &surveys, &args, &mut findings).await;
        findings
    };
    findings.ok = findings.errors.is_empty();
    findings.ok &= !args.strict || findings.warnings.is_empty();
    match args.output {
        Format::Table => super::print(&table::text(&findings, is_offline, args.verbose))?,
        Format::Json => print_json(&findings)?,
    }
    if !findings.errors.is_empty() {
        let count = words::count(findings.errors.len(), "problem");
        let errors: Vec<_> = findings.errors.iter().map(|text| printable(text)).collect();
        bail!("the check found {count}:\n  {}", errors.join("\n  "));
    }
    let count = words::count(findings.warnings.len(), "warning");
    ensure!(
        findings.ok,
        "the check found {count}, and --strict allows none"
    );
    Ok(())
}

async fn survey_all(
    config: &Config,
    backends: &Backends,
    lookup: &Lookup,
) -> BTreeMap<CloudName, Survey> {
    let version = lookup.kubernetes_version(config).await;
    let version = version.as_deref();
    let surveys = backends.iter().map(async |(name, backend)| {
        let mut survey = Survey::default();
        survey.error = survey.fill(backend.as_ref(), version).await.err();
        (name.clone(), survey)
    });
    let mut surveys = join_all(surveys).await.into_iter().collect();
    leave_machines_to_their_clouds(config, &mut surveys);
    let offers = surveys.values_mut().map(|survey| &mut survey.offers);
    Offers::limit_members(&config.groups, offers);
    cluster::ask_pools(config, backends, &mut surveys).await;
    surveys
}

/// Two clouds of the config may be one project, and each then lists the other's machines.
fn leave_machines_to_their_clouds(config: &Config, surveys: &mut BTreeMap<CloudName, Survey>) {
    let identity = |machine: &Machine| (machine.id.clone(), machine.name.clone(), machine.created);
    let clouds = BTreeMap::from_iter(config.groups.iter().map(|it| (&it.name, &it.cloud)));
    let mut homes = BTreeMap::new();
    for (name, survey) in surveys.iter() {
        for machine in survey.machines.iter().flatten() {
            if clouds.get(&machine.group) == Some(&name) {
                homes.insert(identity(machine), name.clone());
            }
        }
    }
    for (name, survey) in surveys {
        let is_here = |machine: &Machine| homes.get(&identity(machine)).is_none_or(|it| it == name);
        survey.disowned.retain(is_here);
        if let Some(machines) = &mut survey.machines {
            machines.retain(is_here);
        }
    }
}

impl Survey {
    async fn fill(&mut self, from: &dyn Backend, version: Option<&str>) -> Result<(), CloudError> {
        self.offers = from.resolve(version).await?;
        let listing = from.list().await?;
        self.machines = Some(listing.machines);
        (self.disowned, self.unreadable) = (listing.disowned, listing.unreadable);
        self.disowned.extend(from.unclaimed().await?);
        Ok(())
    }
}
