//! `davit plan`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use itertools::Itertools;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::ConfigSource;
use super::lookup::Lookup;
use super::output::{Outcome, Output};
use super::running::Whereabouts;
use crate::config::{Config, ConfigText, Purpose};
use crate::engine::Engine;
use crate::explain::Plan;
use crate::fleet::{ClusterView, View};
use crate::scheduling::DrainRules;
use crate::settings::Inputs;
use crate::status::printable;

/// Enough to list thousands of machines within a cloud's rate limit.
const LONGEST_LISTING: Duration = Duration::from_mins(5);
const POLL_EVERY: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lookup: Lookup,
    #[command(flatten)]
    davit: Whereabouts,
}

/// No autoscaler calls this engine, so like any standby it only lists and looks up.
pub async fn run(args: Args) -> anyhow::Result<Outcome> {
    let config = load(&args.source, &args.davit).await?;
    for warning in &config.warnings {
        eprintln!("warning: {}", printable(&warning.to_string()));
    }

    let connection = args.davit.optional_cluster().await?;
    let mut cluster = ClusterView::default();
    if let Some(connection) = &connection {
        cluster = connection.read_cluster().await?;
        match drain_rules(&args.davit).await {
            Ok(rules) => cluster.rules = rules,
            Err(error) => {
                let why = printable(&format!("{error:#}"));
                eprintln!(
                    "warning: this assumes the autoscaler's default rules for a drain: {why}"
                );
            }
        }
    }

    let version = args.lookup.version_of(connection.as_ref(), &config).await;
    let engine = Engine::new(config, args.lookup.wiring())?;
    engine.set_kubernetes_version(version);
    tokio::select! {
        () = Arc::clone(&engine).run(CancellationToken::new()) => {}
        listed = timeout(LONGEST_LISTING, until_listed(&engine)) => {
            listed.context("the clouds were not listed in five minutes")??;
        }
    }

    engine.set_cluster(cluster);
    let plan = engine.inspect(|fleet| Plan::of(fleet, connection.is_some()));
    args.output.print(&plan, Plan::text)?;
    Ok(Outcome::needs_attention_if(plan.needs_attention()))
}

/// The credentials and files that this computer lacks are taken from davit's pod.
async fn load(source: &ConfigSource, davit: &Whereabouts) -> anyhow::Result<Config> {
    let inputs = Inputs::default();
    let (Some((form, path)), Some(cluster)) = (source.file(), davit.optional_cluster().await?)
    else {
        return source.load(&inputs);
    };

    let mut text = ConfigText::read(form, path, &inputs)?;
    let absent = text.parse(Purpose::WithoutSecrets, &inputs)?.absent;
    if absent.is_empty() {
        return Ok(text.parse(Purpose::Ordering, &inputs)?);
    }

    let absent = printable(&absent.iter().join(", "));
    eprintln!("Reading from the Secrets of davit's pod what is not here: {absent}");
    let credentials = davit.credentials(&cluster).await;
    let credentials = credentials.context(
        "cannot read them; set the token's variable and put the files beside the config",
    )?;

    for (name, value) in credentials.variables {
        text.surroundings.variables.entry(name).or_insert(value);
    }
    let inputs = Inputs::with_stand_ins(credentials.files);
    Ok(text.parse(Purpose::Ordering, &inputs)?)
}

/// The autoscaler's flags, as the running davit has been told them.
async fn drain_rules(davit: &Whereabouts) -> anyhow::Result<DrainRules> {
    let templates = davit.find().await?.templates().await?;
    Ok(templates.drain_rules)
}

async fn until_listed(engine: &Engine) -> anyhow::Result<()> {
    while !engine.inspect(is_listed)? {
        sleep(POLL_EVERY).await;
    }
    Ok(())
}

fn is_listed(fleet: View) -> anyhow::Result<bool> {
    let mut is_listed = true;
    for (name, cloud) in fleet.clouds.iter() {
        if let Some(error) = &cloud.view.error {
            bail!("cloud {name} cannot be read: {}", printable(&error.message));
        }
        is_listed &= fleet.clouds.is_current(name);
    }
    Ok(is_listed)
}
