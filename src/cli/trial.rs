//! `davit trial` tests a group by ordering one machine, after showing its price and asking.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::cluster::{ClusterFlags, parse_namespace};
use super::lookup::Lookup;
use super::member::{find_group, look_up_offers, offer_for};
use super::output::{Format, Output, print_json};
use super::source::ConfigSource;
use crate::backend::Backend;
use crate::config::{Config, Purpose};
use crate::engine::Wiring;
use crate::kubernetes::Cluster;
use crate::model::{Group, MemberId, Offer, names};
use crate::prompt::prompt;
use crate::settings::Inputs;
use crate::status::{printable, words};
use crate::stdout::print;
use crate::trial::{Milestone, Stage, Trial, TrialReport};

const CONFIG_CHANGED: &str = "the config changed while the trial was starting; try again";

#[derive(clap::Args)]
pub struct Args {
    /// The name of a group, to test its first member, or the id of a member
    #[arg(value_name = "GROUP")]
    wanted: String,
    /// Order the machine without asking for confirmation
    #[arg(long)]
    yes: bool,
    /// Keep the machine running if the trial fails, so that you can read its logs
    #[arg(long)]
    keep: bool,
    /// How long to wait for the machine to become a Ready Node and pass the pod test [default: the
    /// group's provision time]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    wait: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lookup: Lookup,
    /// The namespace to run the two test pods in
    #[arg(long, short, default_value = "default", value_parser = parse_namespace)]
    namespace: String,
    /// The image of the test pods. It must contain BusyBox's programs
    #[arg(long, value_name = "IMAGE", default_value = "busybox:1.37")]
    pod_image: String,
    /// Run no test pods, and end the trial once the Node is Ready
    #[arg(long)]
    no_pod_test: bool,
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    cluster: ClusterFlags,
}

/// A copy of the group under its trial name, with a backend that knows it by that name.
struct TrialGroup {
    group: Arc<Group>,
    member: MemberId,
    backend: Arc<dyn Backend>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load(&Inputs::default())?;
    let group = find_group(&config, &args.wanted)?;
    ensure!(
        !group.pool,
        "the cloud creates the machines of group {} itself, so davit cannot order one for a trial",
        group.name
    );

    let cluster = connect(&args.cluster, &config).await?;
    ensure!(
        cluster.is_some() || group.user_data.needs_credentials().is_none(),
        "`join.perMachineToken` needs the cluster; pass --kubeconfig, or set KUBECONFIG"
    );

    let version = args
        .lookup
        .kubernetes_version_in(&args.cluster, &config)
        .await;
    let offers = look_up_offers(&config, group, &args.lookup, version.as_deref()).await?;
    let offer = offer_for(&args.wanted, group, &offers)?;
    if let Some(problem) = &offer.problem {
        bail!("nothing can be ordered: {}", printable(&problem.message));
    }

    let copy = TrialGroup::load(&args, group, &offer, version.as_deref()).await?;
    let cloud = config.clouds.get(&group.cloud).context(CONFIG_CHANGED)?;

    print_progress(&proposal(group, &offer, cluster.as_ref()));
    if !args.yes {
        confirm().await?;
    }

    let interrupt = listen_for_signals()?;
    let pod_test = match &cluster {
        Some(cluster) if !args.no_pod_test => {
            Some(cluster.pod_test(&args.namespace, &args.pod_image))
        }
        _ => None,
    };
    let runs_pods = pod_test.is_some();
    let on_milestone = |milestone: &Milestone| {
        print_milestone(milestone);
        if runs_pods && milestone.stage == Stage::Ready {
            print_progress("           next come the test pods, which --no-pod-test leaves out");
        }
    };

    let timeout = args.wait.map(Duration::from_secs);
    let trial = Trial {
        group,
        offer: &offer,
        dialect: cloud.account.dialect(),
        backend: copy.backend.as_ref(),
        trial_group: Arc::clone(&copy.group),
        member: copy.member,
        cluster: cluster.as_ref(),
        pod_test,
        name: names::machine_name(&copy.group.name, fastrand::u64(..)).into(),
        timeout: timeout.unwrap_or(group.provision_time()),
        keeps_failed_machine: args.keep,
        on_milestone: &on_milestone,
    };

    print_progress(&format!("Ordering {}.", trial.name));
    let report = trial.run(&interrupt).await;

    match args.output.format {
        Format::Table => print(&report_text(&report, cluster.is_some()))?,
        Format::Json => print_json(&report_json(&report, &trial))?,
    }
    ensure_success(&report, &copy.group.name)
}

async fn connect(flags: &ClusterFlags, config: &Config) -> anyhow::Result<Option<Cluster>> {
    let Some(connection) = flags.connect().await? else {
        return Ok(None);
    };

    print_progress(&format!("Using {}.", connection.describe()));
    Ok(Some(Cluster::connect(&connection, &config.cluster).await?))
}

impl TrialGroup {
    /// Loads the config again with the group renamed, and finds the member that matches `offer`.
    async fn load(
        args: &Args,
        group: &Group,
        offer: &Offer,
        kubernetes_version: Option<&str>,
    ) -> anyhow::Result<Self> {
        let trial_name = names::trial_group(&group.name);
        let trial_config = args
            .source
            .load_for(Purpose::Trial(&group.name), &Inputs::default())
            .with_context(|| format!("cannot use the group name {trial_name} for the trial"))?;

        let mut backends = Wiring::real().backends(&trial_config)?;
        let backend = backends.remove(&group.cloud).context(CONFIG_CHANGED)?;
        let trial_group = trial_config
            .groups
            .iter()
            .find(|group| *group.name == *trial_name)
            .context(CONFIG_CHANGED)?;

        let offers = backend.resolve(kubernetes_version).await?;
        let is_same = |other: &Offer| {
            other.machine_type == offer.machine_type && other.location == offer.location
        };
        let pair = offers
            .pairs_of(trial_group)
            .iter()
            .find(|pair| offers.members.get(&pair.member).is_some_and(is_same))
            .context("the cloud no longer offers this type; try again")?;

        Ok(Self {
            group: Arc::clone(trial_group),
            member: pair.member.clone(),
            backend,
        })
    }
}

fn proposal(group: &Group, offer: &Offer, cluster: Option<&Cluster>) -> String {
    let price = match group.prices.of_offer(offer) {
        None => "an unknown price".to_owned(),
        hourly => words::price(hourly, offer.currency.as_deref()) + " an hour",
    };
    let joining = match cluster.map(|cluster| cluster.sample_node_names.join(", ")) {
        None => "There is no cluster to watch, so the trial ends once the machine runs".to_owned(),
        Some(nodes) if nodes.is_empty() => "It should join a cluster that has no Nodes".to_owned(),
        Some(nodes) => format!("Its Node should appear beside these: {nodes}"),
    };

    format!(
        "The trial orders one {} in {}, at {price}, and removes it again. {joining}.",
        offer.machine_type.name, offer.location.name
    )
}

async fn confirm() -> anyhow::Result<()> {
    let answer = prompt("Order it? [y/N] ").await?.unwrap_or_default();
    ensure!(
        matches!(answer.to_lowercase().as_str(), "y" | "yes"),
        "nothing was ordered; answer yes, or pass --yes"
    );
    Ok(())
}

/// Turns the signals that would end the process into notifications, so that the trial can clean up.
fn listen_for_signals() -> anyhow::Result<Arc<Notify>> {
    let interrupt = Arc::new(Notify::new());
    let kinds = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ];

    for kind in kinds {
        let mut signals = signal(kind)?;
        let interrupt = Arc::clone(&interrupt);
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                print_progress(
                    "Interrupted. Removing the machine; if that keeps failing, press Ctrl-C again.",
                );
                interrupt.notify_one();
            }
        });
    }
    Ok(interrupt)
}

fn print_progress(line: &str) {
    // `eprintln!` panics if the terminal has gone away, which would skip the clean-up.
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

fn print_milestone(Milestone { stage, seconds }: &Milestone) {
    print_progress(&format!("{seconds:>7.1} s  {stage}"));
}

fn report_text(report: &TrialReport, has_cluster: bool) -> String {
    let mut lines: Vec<String> = report.differences.iter().map(ToString::to_string).collect();
    for leftover in &report.leftovers {
        lines.push(format!("still there: {leftover}"));
    }

    if report.has_passed() {
        let verdict = if has_cluster {
            "The Node became Ready and matches its template."
        } else {
            "The machine ran. Whether it joins was not checked."
        };
        lines.push(verdict.to_owned());
    }

    if report.has_reached(Stage::Tested) {
        lines.push(match &report.reached_node {
            Some(other) => format!(
                "A pod on it reached a pod on {other} and resolved a name, and its log could be read."
            ),
            None => "A pod on it resolved a name, and its log could be read. There is no other Node \
                     to reach."
                .to_owned(),
        });
    }

    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// Scripts read this, so never rename or remove a field.
fn report_json(report: &TrialReport, trial: &Trial) -> Value {
    json!({
        "group": &*trial.group.name,
        "machine": &*trial.name,
        "machineType": trial.offer.machine_type.name,
        "location": trial.offer.location.name,
        "hourly": trial.group.prices.of_offer(trial.offer),
        "passed": report.has_passed(),
        "compared": report.has_reached(Stage::Ready),
        "reachedNode": report.reached_node,
        "steps": report.milestones,
        "differences": report.differences,
        "failure": report.failure,
        "left": report.leftovers,
    })
}

/// Fails, with all the reasons, unless the trial has passed and left nothing behind.
fn ensure_success(report: &TrialReport, trial_group: &str) -> anyhow::Result<()> {
    let mut problems = Vec::new();
    if let Some(failure) = &report.failure {
        problems.push(printable(failure));
    }

    let mismatches = report.mismatch_count();
    if mismatches > 0 {
        let ways = words::count(mismatches, "way");
        problems.push(format!("the Node differs from its template in {ways}"));
    }

    if !report.leftovers.is_empty() {
        problems.push(format!(
            "run `davit purge --group {trial_group}` to remove what is left in the cloud"
        ));
    }

    ensure!(problems.is_empty(), problems.join("; "));
    Ok(())
}
