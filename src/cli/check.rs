//! `davit check` validates a config, and checks it against the clouds and the cluster.

use super::cluster::ClusterFlags;
use super::lookup::Lookup;
use super::output::{Format, Output, print_json};
use super::source::ConfigSource;
use crate::check::{self, Check, Findings};
use crate::config::{Config, Purpose};
use crate::settings::Inputs;
use crate::status::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// Validate only the config and the files that it refers to, and call no cloud
    #[arg(long)]
    offline: bool,
    /// Like --offline, but also skip credentials and files that are missing, as they are in CI
    #[arg(long)]
    no_secrets: bool,
    /// Show every member with its price, resources, labels and taints. JSON output always has them
    #[arg(long, short)]
    verbose: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lookup: Lookup,
    /// The existing Node to compare the groups with [default: a worker that davit picks]
    #[arg(long, value_name = "NODE", conflicts_with_all = ["offline", "no_secrets", "no_cluster"])]
    like: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = load(&args)?;

    let is_offline = args.offline || args.no_secrets;
    let mut findings = if is_offline {
        check::offline(&config)
    } else {
        check_online(&config, &args).await?
    };
    findings.judge(args.strict);

    let text = |findings: &Findings| check::text(findings, is_offline, args.verbose);
    args.output.print(&findings, text)?;
    findings.ensure_ok()
}

/// Loads the config. A script that asks for JSON gets a report even if that fails.
fn load(args: &Args) -> anyhow::Result<Config> {
    let purpose = if args.no_secrets {
        Purpose::WithoutSecrets
    } else {
        Purpose::Ordering
    };

    let loaded = args.source.load_for(purpose, &Inputs::default());
    if let Err(error) = &loaded
        && args.output.format == Format::Json
    {
        print_json(&Findings::of_load_error(error))?;
    }
    loaded
}

async fn check_online(config: &Config, args: &Args) -> anyhow::Result<Findings> {
    let backends = args.lookup.backends(config)?;
    let kubernetes_version = args
        .lookup
        .kubernetes_version_in(&args.cluster, config)
        .await;

    let check = Check {
        config,
        backends: &backends,
        kubernetes_version: kubernetes_version.as_deref(),
        like: args.like.as_deref(),
        on_note: &|note| eprintln!("{}", printable(note)),
    };
    Ok(check.run(args.cluster.connect().await).await)
}
