//! `davit pause`, `davit resume` and `davit reserve` change the controls in davit's ConfigMap.
//!
//! They need only a kubeconfig. If a running davit can be reached, they also check the group's name
//! with it first, and wait until it has seen the change.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::output::{Outcome, Output};
use super::running::DavitLocator;
use crate::config::parse_duration;
use crate::kubernetes::Connection;
use crate::model::{Controls, Pause, Reservation, names, nearest};
use crate::status::words::{count, moment};
use crate::status::{GroupReport, Status, printable};

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct PauseArgs {
    /// The group to pause [default: all groups]
    #[arg(value_parser = parse_group_name)]
    group: Option<String>,
    /// How long the pause lasts, such as 2h [default: until `davit resume`]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
    length: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The group to resume [default: all groups]
    #[arg(value_parser = parse_group_name)]
    group: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ReserveArgs {
    /// The group whose minimum size to raise
    #[arg(value_parser = parse_group_name)]
    group: String,
    /// The minimum number of machines while the reservation lasts
    #[arg(long, value_name = "MACHINES", required_unless_present = "cancel")]
    min_size: Option<u32>,
    /// How long the reservation lasts, such as 3h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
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
    davit: DavitLocator,
}

/// What a command has changed. Scripts read its JSON form, so never rename or remove a field.
#[derive(Default, Serialize)]
struct Receipt {
    namespace: String,
    /// `None` stands for all groups.
    group: Option<String>,
    pause: Option<Pause>,
    reservation: Option<Reservation>,
    /// Whether a running davit has seen the change.
    confirmed: bool,
    message: String,
}

/// The connection to the cluster whose controls are being changed.
struct Session<'a> {
    common: &'a Common,
    cluster: Connection,
    namespace: String,
    /// The status of the running davit, or the reason why it cannot be reached.
    status: anyhow::Result<Status>,
}

/// New values for keys of the ConfigMap. `None` deletes the key.
type Changes = BTreeMap<String, Option<String>>;

/// Why a running davit has not seen a change.
#[derive(Debug, thiserror::Error)]
enum Unconfirmed {
    /// davit lacks an RBAC permission, and has explained which.
    #[error("{0}")]
    Forbidden(String),
    #[error(
        "check that it runs in the namespace {namespace}, and that `kubernetes.controls` is not off"
    )]
    TimedOut { namespace: String },
}

pub async fn pause(args: PauseArgs) -> anyhow::Result<Outcome> {
    let session = Session::open(&args.common).await?;
    let group = args.group.as_deref();
    session.check_group(group)?;

    let now = now_in_whole_seconds();
    let pause = Pause {
        by: session.cluster.user_name().await,
        since: Some(now),
        until: args.length.map(|length| now + length),
    };
    let value = serde_json::to_string(&pause)?;
    let changes = Changes::from([(Controls::pause_key(group), Some(value))]);

    let subject = match group {
        Some(name) => format!("Group {name} is"),
        None => "All groups are".to_owned(),
    };
    let end = pause.until.map_or("`davit resume`".to_owned(), moment);
    let receipt = Receipt {
        group: args.group.clone(),
        pause: Some(pause.clone()),
        message: format!(
            "{subject} paused until {end}. Nothing is scaled up, scaled down or replaced."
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

    // The pause of a group that has since been removed can still be ended.
    if changes.is_empty() {
        session.check_group(group)?;
    }

    if group.is_some() {
        let are_all_paused = match &session.status {
            Ok(status) => has_pause_of_all_groups(status),
            Err(_) => keys.contains(&Controls::pause_key(None)),
        };
        ensure!(
            !are_all_paused,
            "all groups are paused, so one cannot be resumed alone; run `davit resume` without a \
             group"
        );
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
        let pauses = &status.fleet.controls.pauses;
        match group {
            Some(_) => pauses.iter().all(|pause| pause.group.as_deref() != group),
            None => pauses.is_empty(),
        }
    };
    session.apply(&changes, receipt, is_seen).await
}

fn has_pause_of_all_groups(status: &Status) -> bool {
    let mut pauses = status.fleet.controls.pauses.iter();
    pauses.any(|pause| pause.group.is_none())
}

pub async fn reserve(args: ReserveArgs) -> anyhow::Result<Outcome> {
    let session = Session::open(&args.common).await?;
    let name = &args.group;
    let key = Controls::reservation_key(name);

    let reservation = if let (Some(min_size), Some(length)) = (args.min_size, args.length) {
        Some(session.new_reservation(name, min_size, length).await?)
    } else {
        // The reservation of a group that has since been removed can still be cancelled.
        let keys = session.cluster.control_keys(&session.namespace).await?;
        if !keys.contains(&key) {
            session.check_group(Some(name))?;
        }
        None
    };

    let value = reservation.as_ref().map(serde_json::to_string);
    let changes = Changes::from([(key, value.transpose()?)]);

    let message = match &reservation {
        Some(reservation) => format!(
            "Group {name} keeps at least {} until {}.",
            count(reservation.min_size as usize, "machine"),
            moment(reservation.until)
        ),
        None => format!("Group {name} has no reservation now."),
    };
    let receipt = Receipt {
        group: Some(name.clone()),
        reservation: reservation.clone(),
        message,
        ..Receipt::default()
    };

    let is_seen = |status: &Status| {
        let group = status.group(name);
        group.and_then(|group| group.reservation.as_ref()) == reservation.as_ref()
    };
    session.apply(&changes, receipt, is_seen).await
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

    /// Fails if the running davit has no such group. Returns `None` if there is no name to check, or
    /// no davit to check it with.
    fn check_group(&self, name: Option<&str>) -> anyhow::Result<Option<&GroupReport>> {
        let (Some(name), Ok(status)) = (name, &self.status) else {
            return Ok(None);
        };

        let group = status.group(name).with_context(|| {
            let names = status.fleet.groups.iter().map(|group| &*group.name);
            format!("there is no group {name:?}; {}", nearest(name, names))
        })?;
        Ok(Some(group))
    }

    async fn new_reservation(
        &self,
        name: &str,
        min_size: u32,
        length: Duration,
    ) -> anyhow::Result<Reservation> {
        if let Some(group) = self.check_group(Some(name))? {
            ensure!(
                min_size <= group.max_size,
                "{min_size} is above the maximum of {} for group {name}; reserve fewer machines, or \
                 raise `maxSize`",
                group.max_size
            );
        }

        Ok(Reservation {
            min_size,
            until: now_in_whole_seconds() + length,
            by: self.cluster.user_name().await,
        })
    }

    /// Stores the changes, waits until davit's status satisfies `is_seen`, and prints the receipt.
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
                " This takes effect only if davit runs in the namespace {}.",
                self.namespace
            );
        } else if let Err(reason) = self.wait_until(is_seen).await {
            receipt.message = format!("The change is stored, but davit has not seen it: {reason}");
            outcome = Outcome::NeedsAttention;
        } else {
            receipt.confirmed = true;
        }

        let output = &self.common.output;
        output.print(&receipt, |receipt| printable(&receipt.message) + "\n")?;
        Ok(outcome)
    }

    async fn wait_until(&self, is_seen: impl Fn(&Status) -> bool) -> Result<(), Unconfirmed> {
        let deadline = Instant::now() + CONFIRMATION_TIMEOUT;
        while Instant::now() < deadline {
            if let Ok(running) = self.common.davit.find().await {
                let controls = &running.status.fleet.controls;
                if controls.current && is_seen(&running.status) {
                    return Ok(());
                }
                if let Some(problem) = &controls.problem
                    && problem.denied
                {
                    return Err(Unconfirmed::Forbidden(problem.message.clone()));
                }
            }
            sleep(POLL_INTERVAL).await;
        }

        Err(Unconfirmed::TimedOut {
            namespace: self.namespace.clone(),
        })
    }
}

/// People read the stored times, and have no use for fractions of a second.
fn now_in_whole_seconds() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_second(now.as_second()).unwrap_or(now)
}

fn parse_group_name(text: &str) -> Result<String, String> {
    if text.is_empty() {
        return Err("expected the name of a group".to_owned());
    }
    names::check_label_value(text)?;
    Ok(text.to_owned())
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    if length.is_zero() {
        return Err("expected a duration above zero, such as 2h".to_owned());
    }
    Ok(length)
}
