//! `davit pause`, `davit resume` and `davit reserve`.
//!
//! They need only the kubeconfig. Where a running davit can be reached, they also check the group's
//! name with it first, and wait until it has seen the change.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::output::{Outcome, Output};
use super::running::Whereabouts;
use crate::config::parse_duration;
use crate::kubernetes::Connection;
use crate::model::{Controls, Pause, Reservation, names, nearest};
use crate::status::words::{count, moment};
use crate::status::{GroupReport, Status, printable};

const CONFIRMATION_WAIT: Duration = Duration::from_secs(20);
const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct PauseArgs {
    /// [default: all groups]
    #[arg(value_parser = group_name)]
    group: Option<String>,
    /// How long it lasts, such as 2h [default: until `davit resume`]
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// [default: end every pause]
    #[arg(value_parser = group_name)]
    group: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ReserveArgs {
    #[arg(value_parser = group_name)]
    group: String,
    /// The fewest machines that the group is to have
    #[arg(long, value_name = "MACHINES", required_unless_present = "cancel")]
    min_size: Option<u32>,
    /// How long it lasts, such as 3h
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    #[arg(required_unless_present = "cancel")]
    length: Option<Duration>,
    /// End the group's reservation now
    #[arg(long, conflicts_with_all = ["min_size", "length"])]
    cancel: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    davit: Whereabouts,
}

/// Its JSON form is a promise: add to it, never rename.
#[derive(Default, Serialize)]
struct Receipt {
    namespace: String,
    /// `None` stands for all.
    group: Option<String>,
    pause: Option<Pause>,
    reservation: Option<Reservation>,
    /// A running davit has seen the change.
    confirmed: bool,
    message: String,
}

/// The cluster whose controls are being changed.
struct Session<'a> {
    common: &'a Common,
    cluster: Connection,
    namespace: String,
    /// Of the running davit, or why that cannot be reached.
    status: anyhow::Result<Status>,
}

type Changes = BTreeMap<String, Option<String>>;

pub async fn pause(args: PauseArgs) -> anyhow::Result<Outcome> {
    let session = Session::open(&args.common).await?;
    let group = args.group.as_deref();
    session.check_group(group)?;

    let now = now();
    let pause = Pause {
        by: session.cluster.user_name().await,
        since: Some(now),
        until: args.length.map(|length| now + length),
    };
    let value = serde_json::to_string(&pause)?;
    let changes = Changes::from([(Controls::pause_key(group), Some(value))]);

    let end = pause.until.map_or("`davit resume`".to_owned(), moment);
    let subject = group.map_or("All groups are".to_owned(), |name| {
        format!("Group {name} is")
    });
    let receipt = Receipt {
        group: args.group.clone(),
        pause: Some(pause.clone()),
        message: format!(
            "{subject} paused until {end}. Nothing is bought, scaled down or replaced."
        ),
        ..Receipt::default()
    };

    let is_seen = |status: &Status| {
        let mut pauses = status.fleet.controls.pauses.iter();
        pauses.any(|seen| seen.group.as_deref() == group && seen.pause == pause)
    };
    session.apply(&changes, receipt, is_seen).await
}

pub async fn resume(args: ResumeArgs) -> anyhow::Result<Outcome> {
    let session = Session::open(&args.common).await?;
    let group = args.group.as_deref();
    let keys = session.cluster.control_keys(&session.namespace).await?;

    let mut changes = Changes::new();
    for key in keys.iter().filter(|key| Controls::is_pause_key(key)) {
        if group.is_none() || *key == Controls::pause_key(group) {
            changes.insert(key.clone(), None);
        }
    }
    if changes.is_empty() {
        session.check_group(group)?;
    }

    let is_held_by_all = |status: &Status| {
        let mut pauses = status.fleet.controls.pauses.iter();
        pauses.any(|pause| pause.group.is_none())
    };
    let has_pause_of_all = keys.contains(&Controls::pause_key(None));
    if group.is_some()
        && session
            .status
            .as_ref()
            .map_or(has_pause_of_all, is_held_by_all)
    {
        bail!("all groups are paused; `davit resume` with no group ends that");
    }

    let message = match group {
        Some(name) if changes.is_empty() => format!("Group {name} was not paused."),
        Some(name) => format!("Group {name} is no longer paused."),
        None if changes.is_empty() => "No group was paused.".to_owned(),
        None => "No group is paused any longer.".to_owned(),
    };
    let receipt = Receipt {
        group: args.group.clone(),
        message,
        ..Receipt::default()
    };

    let is_seen = |status: &Status| {
        let mut pauses = status.fleet.controls.pauses.iter();
        pauses.all(|pause| group.is_some() && pause.group.as_deref() != group)
    };
    session.apply(&changes, receipt, is_seen).await
}

pub async fn reserve(args: ReserveArgs) -> anyhow::Result<Outcome> {
    let session = Session::open(&args.common).await?;
    let name = &args.group;
    let key = Controls::reservation_key(name);
    let mut receipt = Receipt {
        group: Some(name.clone()),
        message: format!("Group {name} has no reservation now."),
        ..Receipt::default()
    };

    if let Some((min_size, length)) = args.min_size.zip(args.length) {
        if let Some(group) = session.check_group(Some(name))? {
            ensure!(
                min_size <= group.max_size,
                "{min_size} is above the maximum of {} of group {name}; reserve fewer, or raise `maxSize`",
                group.max_size
            );
        }

        let until = now() + length;
        let by = session.cluster.user_name().await;
        let machines = count(min_size as usize, "machine");
        receipt.message = format!(
            "Group {name} keeps at least {machines} until {}.",
            moment(until)
        );
        receipt.reservation = Some(Reservation {
            min_size,
            until,
            by,
        });
    } else if !session
        .cluster
        .control_keys(&session.namespace)
        .await?
        .contains(&key)
    {
        session.check_group(Some(name))?;
    }

    let reservation = receipt.reservation.clone();
    let value = reservation
        .as_ref()
        .map(serde_json::to_string)
        .transpose()?;
    let is_seen = |status: &Status| {
        let seen = status
            .group(name)
            .and_then(|group| group.reservation.as_ref());
        seen == reservation.as_ref()
    };
    session
        .apply(&Changes::from([(key, value)]), receipt, is_seen)
        .await
}

impl<'a> Session<'a> {
    async fn open(common: &'a Common) -> anyhow::Result<Self> {
        let cluster = common.davit.cluster().await?;
        let namespace = common.davit.namespace(&cluster).await?;
        let status = common.davit.find().await.map(|running| running.status);
        Ok(Self {
            common,
            cluster,
            namespace,
            status,
        })
    }

    /// Fails for a group that the running davit does not have.
    fn check_group(&self, name: Option<&str>) -> anyhow::Result<Option<&GroupReport>> {
        let Some((name, status)) = name.zip(self.status.as_ref().ok()) else {
            return Ok(None);
        };
        let group = status.group(name).with_context(|| {
            let names = status.fleet.groups.iter().map(|group| &*group.name);
            format!("there is no group {name:?}; {}", nearest(name, names))
        })?;
        Ok(Some(group))
    }

    async fn apply(
        &self,
        changes: &Changes,
        mut receipt: Receipt,
        is_seen: impl Fn(&Status) -> bool,
    ) -> anyhow::Result<Outcome> {
        if !changes.is_empty() {
            self.cluster.set_controls(&self.namespace, changes).await?;
        }
        receipt.namespace.clone_from(&self.namespace);

        let mut outcome = Outcome::Fine;
        if let Err(error) = &self.status {
            let error = printable(&format!("{error:#}"));
            eprintln!("warning: no running davit has checked or confirmed this: {error}");
            receipt.message += &format!(
                " That holds only if davit runs in the namespace {}.",
                self.namespace
            );
        } else if let Err(why) = self.wait_until(is_seen).await {
            receipt.message = format!("The change is stored, but davit has not seen it: {why}");
            outcome = Outcome::NeedsAttention;
        } else {
            receipt.confirmed = true;
        }

        let output = &self.common.output;
        output.print(&receipt, |receipt| printable(&receipt.message) + "\n")?;
        Ok(outcome)
    }

    async fn wait_until(&self, is_seen: impl Fn(&Status) -> bool) -> Result<(), String> {
        let deadline = Instant::now() + CONFIRMATION_WAIT;
        while Instant::now() < deadline {
            if let Ok(running) = self.common.davit.find().await {
                let controls = &running.status.fleet.controls;
                if controls.current && is_seen(&running.status) {
                    return Ok(());
                }
                if let Some(problem) = controls.problem.as_ref().filter(|problem| problem.denied) {
                    return Err(problem.message.clone());
                }
            }
            sleep(POLL_EVERY).await;
        }

        Err(format!(
            "check that it runs in the namespace {}, and that `kubernetes.controls` is not off",
            self.namespace
        ))
    }
}

/// In whole seconds, which is how people read it.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_second(now.as_second()).unwrap_or(now)
}

fn group_name(text: &str) -> Result<String, String> {
    if text.is_empty() {
        return Err("write the name of a group".to_owned());
    }
    names::check_label_value(text)?;
    Ok(text.to_owned())
}

fn length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    if length.is_zero() {
        return Err("it is zero; write a time such as 2h".to_owned());
    }
    Ok(length)
}
