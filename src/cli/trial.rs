//! `davit trial`.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::cluster::ClusterFlags;
use super::lookup::Lookup;
use super::member::{find, look_up, offer_for};
use super::output::{Format, print_json};
use super::{ConfigSource, print, prompt};
use crate::config::Purpose;
use crate::engine::Wiring;
use crate::kubernetes::Cluster;
use crate::model::{Group, Offer, names};
use crate::settings::Inputs;
use crate::status::{printable, words};
use crate::trial::{Report, Step, Trial};

#[derive(clap::Args)]
pub struct Args {
    /// A group, which stands for its first member, or the id of a member
    #[arg(value_name = "GROUP")]
    wanted: String,
    /// Order without asking
    #[arg(long)]
    yes: bool,
    /// Leave a machine that fails running, for a look at its log
    #[arg(long)]
    keep: bool,
    /// How long the machine has to become a Ready Node [default: the group's provision time]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    wait: Option<u64>,
    #[arg(long, short, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    lookup: Lookup,
    /// The namespace of the two test pods
    #[arg(long, short, default_value = "default", value_parser = super::priorities::namespace)]
    namespace: String,
    /// Their image, which has to have BusyBox's programs
    #[arg(long, value_name = "IMAGE", default_value = "busybox:1.37")]
    pod_image: String,
    /// Run no test pod, and end once the Node is Ready
    #[arg(long)]
    no_pod_test: bool,
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load(&Inputs::default())?;
    let group = find(&config, &args.wanted)?;
    ensure!(
        !group.pool,
        "the cloud makes the machines of group {} itself, so there is nothing to try",
        group.name
    );
    let mut cluster = None;
    if let Some(connection) = args.cluster.connect().await? {
        tell(&format!("Using {}.", connection.describe()));
        cluster = Some(Cluster::connect(&connection, &config.cluster).await?);
    }
    ensure!(
        cluster.is_some() || group.user_data.needs_credentials().is_none(),
        "`join.perMachineToken` needs the cluster; give --kubeconfig, or set KUBECONFIG"
    );
    let offers = look_up(&config, group, &args.lookup).await?;
    let offer = offer_for(&args.wanted, group, &offers)?;
    if let Some(problem) = &offer.problem {
        bail!("nothing can be ordered: {}", printable(&problem.message));
    }

    let marked_name = names::trial_group(&group.name);
    let marked = args
        .source
        .load_for(Purpose::Trial(&group.name), &Inputs::default());
    let marked =
        marked.with_context(|| format!("a trial needs the group name {marked_name} for itself"))?;
    let marked_group = marked.groups.iter().find(|it| *it.name == *marked_name);
    let backend = Wiring::real().backends(&marked)?.remove(&group.cloud);
    let found = marked_group
        .zip(backend)
        .zip(config.clouds.get(&group.cloud));
    let ((marked_group, backend), cloud) = found.context("the config has changed; try again")?;
    let version = args.lookup.kubernetes_version(&config).await;
    let offers = backend.resolve(version.as_deref()).await?;
    let member = offers.pairs_of(marked_group).iter().find(|pair| {
        let same =
            |it: &Offer| it.machine_type == offer.machine_type && it.location == offer.location;
        offers.members.get(&pair.member).is_some_and(same)
    });
    let member = member.context("the cloud no longer offers this type; try again")?;

    tell(&proposal(group, &offer, cluster.as_ref()));
    if !args.yes {
        let answer = prompt("Order it? [y/N] ")
            .await?
            .unwrap_or_default()
            .to_lowercase();
        ensure!(
            ["y", "yes"].contains(&&*answer),
            "nothing was ordered; answer yes, or pass --yes"
        );
    }
    let interrupt = listen_for_signals()?;
    let tested_cluster = cluster.as_ref().filter(|_| !args.no_pod_test);
    let trial = Trial {
        group,
        offer: &offer,
        dialect: cloud.account.dialect(),
        backend: &*backend,
        marked_group: marked_group.clone(),
        member: member.member.clone(),
        cluster: cluster.as_ref(),
        pod_test: tested_cluster.map(|cluster| cluster.pod_test(&args.namespace, &args.pod_image)),
        name: names::machine_name(&marked_name, fastrand::u64(..)).into(),
        timeout: (args.wait).map_or(group.provision_time(), Duration::from_secs),
        keep: args.keep,
        on_step: &|Step { name, seconds }| tell(&format!("{seconds:>7.1} s  {name}")),
    };
    tell(&format!("Ordering {}.", trial.name));
    let report = trial.run(&interrupt).await;
    match args.output {
        Format::Table => print(&text(&report, cluster.is_some()))?,
        Format::Json => print_json(&json!({
            "group": &*group.name,
            "machine": &*trial.name,
            "machineType": offer.machine_type.name,
            "location": offer.location.name,
            "hourly": group.prices.of_offer(&offer),
            "passed": report.has_passed(),
            "compared": report.has_reached("ready"),
            "reachedNode": report.reached,
            "steps": report.steps,
            "differences": report.differences,
            "failure": report.failure,
            "left": report.left,
        }))?,
    }
    conclude(&report, &marked_name)
}

fn listen_for_signals() -> anyhow::Result<Arc<Notify>> {
    let interrupt = Arc::new(Notify::new());
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let mut signals = signal(kind)?;
        let interrupt = Arc::clone(&interrupt);
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                tell(
                    "Interrupted. Removing the machine; if that keeps failing, press Ctrl-C again.",
                );
                interrupt.notify_one();
            }
        });
    }
    Ok(interrupt)
}

/// Losing the terminal must not stop the clean-up, and `eprintln` would panic.
fn tell(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

fn proposal(group: &Group, offer: &Offer, cluster: Option<&Cluster>) -> String {
    let price = match group.prices.of_offer(offer) {
        None => "an unknown price".to_owned(),
        hourly => words::price(hourly, offer.currency.as_deref()) + " an hour",
    };
    let end = match cluster.map(|it| it.some_nodes.join(", ")) {
        None => "There is no kubeconfig, so the trial ends once it runs".to_owned(),
        Some(nodes) if nodes.is_empty() => "It is to join a cluster with no Node".to_owned(),
        Some(nodes) => format!("It is to join the cluster of {nodes}"),
    };
    format!(
        "The trial orders one {} in {}, at {price}, and removes it again. {end}.",
        offer.machine_type.name, offer.location.name
    )
}

fn text(report: &Report, has_cluster: bool) -> String {
    let mut lines = Vec::from_iter(report.differences.iter().map(|it| {
        let level = if it.is_mismatch { "mismatch" } else { "note" };
        format!(
            "{level}: {}: the template has {}, the Node {}. See `{}`: {}.",
            it.what, it.template, it.node, it.key, it.remedy
        )
    }));
    lines.extend(report.left.iter().map(|it| format!("still there: {it}")));
    if report.has_passed() {
        lines.push(match has_cluster {
            true => "The Node became Ready and keeps what its template promises.".to_owned(),
            false => "The machine ran. Whether it joins was not checked.".to_owned(),
        });
    }
    if report.has_reached("tested") {
        lines.push(match &report.reached {
            Some(other) => format!("A pod on it reached a pod on {other} and resolved a name, and its log could be read."),
            None => "A pod on it resolved a name, and its log could be read. There is no other Node to reach.".to_owned(),
        });
    }
    lines.iter().map(|it| printable(it) + "\n").collect()
}

fn conclude(report: &Report, marked_name: &str) -> anyhow::Result<()> {
    let mismatches = report
        .differences
        .iter()
        .filter(|it| it.is_mismatch)
        .count();
    let mut faults = Vec::from_iter(report.failure.as_deref().map(printable));
    if mismatches > 0 {
        let ways = words::count(mismatches, "way");
        faults.push(format!("the Node contradicts its template in {ways}"));
    }
    if !report.left.is_empty() {
        faults.push(format!(
            "`davit purge --group {marked_name}` removes what is left in the cloud"
        ));
    }
    ensure!(faults.is_empty(), faults.join("; "));
    Ok(())
}
