//! `davit plan` shows what a config would change, by running it in an engine that only reads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use itertools::Itertools;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::lookup::Lookup;
use super::output::{Outcome, Output};
use super::running::DavitLocator;
use super::source::ConfigSource;
use crate::config::{Config, ConfigText, Purpose};
use crate::engine::Engine;
use crate::explain::Plan;
use crate::fleet::{ClusterView, View};
use crate::kubernetes::Connection;
use crate::scheduling::DrainRules;
use crate::settings::Inputs;
use crate::status::printable;

/// This is long enough to list thousands of machines within a cloud's rate limit.
const LISTING_TIMEOUT: Duration = Duration::from_mins(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lookup: Lookup,
    #[command(flatten)]
    davit: DavitLocator,
}

pub async fn run(args: Args) -> anyhow::Result<Outcome> {
    let config = load(&args.source, &args.davit).await?;
    for warning in &config.warnings {
        eprintln!("warning: {}", printable(&warning.to_string()));
    }

    let connection = args.davit.cluster.connect().await?;
    let cluster = match &connection {
        Some(connection) => read_cluster(connection, &args.davit).await?,
        None => ClusterView::default(),
    };
    let version = args
        .lookup
        .kubernetes_version_in(&args.davit.cluster, &config)
        .await;

    // No autoscaler calls this engine, so it stays on standby and only reads from the clouds.
    let engine = Engine::new(config, args.lookup.wiring())?;
    engine.set_kubernetes_version(version);
    tokio::select! {
        () = Arc::clone(&engine).run(CancellationToken::new()) => {}
        listed = timeout(LISTING_TIMEOUT, wait_until_listed(&engine)) => {
            listed.context("listing the clouds' machines took more than five minutes")??;
        }
    }

    engine.set_cluster(cluster);
    let plan = engine.inspect(|fleet| Plan::of(fleet, connection.is_some()));
    args.output.print(&plan, Plan::text)?;
    Ok(Outcome::needs_attention_if(plan.needs_attention()))
}

/// Loads the config. Credentials and files that are missing locally are read from davit's pod.
async fn load(source: &ConfigSource, davit: &DavitLocator) -> anyhow::Result<Config> {
    let inputs = Inputs::default();
    let Some(cluster) = davit.cluster.connect().await? else {
        return source.load(&inputs);
    };
    let Some((form, path)) = source.file() else {
        return source.load(&inputs);
    };

    let mut text = ConfigText::read(form, path, &inputs)?;
    let missing = text.parse(Purpose::WithoutSecrets, &inputs)?.absent;
    if missing.is_empty() {
        return Ok(text.parse(Purpose::Ordering, &inputs)?);
    }

    let missing = printable(&missing.iter().join(", "));
    eprintln!("Reading from the Secrets of davit's pod, because these are missing here: {missing}");
    let credentials = davit.credentials(&cluster).await.context(
        "cannot read the Secrets of davit's pod; set the token's environment variable, and put the \
         files beside the config",
    )?;

    // Local variables take precedence over those of the pod.
    for (name, value) in credentials.variables {
        text.surroundings.variables.entry(name).or_insert(value);
    }
    let inputs = Inputs::with_stand_ins(credentials.files);
    Ok(text.parse(Purpose::Ordering, &inputs)?)
}

async fn read_cluster(
    connection: &Connection,
    davit: &DavitLocator,
) -> anyhow::Result<ClusterView> {
    let mut cluster = connection.read_cluster().await?;

    match drain_rules(davit).await {
        Ok(rules) => cluster.rules = rules,
        Err(error) => eprintln!(
            "warning: assuming the autoscaler's default drain settings, because they cannot be read \
             from a running davit: {}",
            printable(&format!("{error:#}"))
        ),
    }
    Ok(cluster)
}

/// The autoscaler's drain settings, as they were passed to the running davit.
async fn drain_rules(davit: &DavitLocator) -> anyhow::Result<DrainRules> {
    let running = davit.find().await?;
    Ok(running.templates().await?.drain_rules)
}

async fn wait_until_listed(engine: &Engine) -> anyhow::Result<()> {
    while !engine.inspect(are_all_listed)? {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn are_all_listed(fleet: View) -> anyhow::Result<bool> {
    let mut are_all_listed = true;
    for (name, cloud) in fleet.clouds.iter() {
        if let Some(error) = &cloud.view.error {
            bail!("cloud {name} cannot be read: {}", printable(&error.message));
        }
        are_all_listed &= fleet.clouds.is_current(name);
    }
    Ok(are_all_listed)
}
