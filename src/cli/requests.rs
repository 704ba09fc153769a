//! `davit replace` and `davit remove`: annotate the Node, and follow what the planner makes of it.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::output::{Format, Outcome, Output};
use super::print;
use super::running::Whereabouts;
use crate::config::parse_duration;
use crate::kubernetes::Request;
use crate::model::{Text, nearest};
use crate::status::{MachineReport, Status, printable};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// A disruption budget is used up for a moment in any rollout, so only a lasting obstacle counts.
const PATIENCE_WITH_OBSTACLES: Duration = Duration::from_secs(15);
/// davit may have to list the cluster's pods before its first plan.
const PATIENCE_WITH_SILENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    node: String,
    /// Go on even if a claimed local volume is on the node. Its data is lost
    #[arg(long)]
    force: bool,
    /// Make the request, and do not follow it
    #[arg(long)]
    no_wait: bool,
    /// Stop following after this long. The request stays
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
    /// Withdraw the request. A drain that has begun goes on
    #[arg(long, conflicts_with_all = ["force", "no_wait"])]
    cancel: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    davit: Whereabouts,
}

#[derive(Clone, Copy, PartialEq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[display("replace")]
    Replace,
    #[display("remove")]
    Remove,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Requested,
    Cancelled,
    Blocked,
    TimedOut,
    Done,
}

/// Its JSON form is a promise: add to it, never rename.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    action: Action,
    node: Text,
    machine: Text,
    state: State,
    successor: Option<Text>,
    waits_for: Option<String>,
}

/// What one look at the status shows of a request that is not done.
struct Look {
    step: String,
    waits_for: String,
    /// For how long that may last before the command gives up.
    patience: Duration,
}

pub async fn run(action: Action, args: Args) -> anyhow::Result<Outcome> {
    let cluster = args.davit.cluster().await?;
    let name = args.node.strip_prefix("node/").unwrap_or(&args.node);
    let status = status_with_node(&args, name).await?;
    let machine = find_machine(&status, name)?;
    let node = machine.node.clone().with_context(|| {
        format!("the machine {name} has no Node to drain; `davit why node {name}` says what becomes of it")
    })?;

    let force = args.force;
    let mut receipt = Receipt {
        action,
        node,
        machine: machine.name.clone(),
        state: State::Requested,
        successor: None,
        waits_for: None,
    };
    if args.cancel {
        cluster.request(&receipt.node, Request::Nothing).await?;
        receipt.state = State::Cancelled;
    } else {
        check(&status, machine, action, force)?;
        let request = match action {
            Action::Replace => Request::Replace { force },
            Action::Remove => Request::Remove { force },
        };
        cluster.request(&receipt.node, request).await?;
        if !args.no_wait {
            receipt.state = follow(&args, &mut receipt).await?;
        }
    }

    args.output
        .print(&receipt, |receipt| printable(&receipt.text()) + "\n")?;
    let is_unfinished = matches!(receipt.state, State::Blocked | State::TimedOut);
    Ok(Outcome::needs_attention_if(is_unfinished))
}

/// davit learns of a Node that has just joined only in the autoscaler's next loop.
async fn status_with_node(args: &Args, name: &str) -> anyhow::Result<Status> {
    const LONGEST_LOOP: Duration = Duration::from_secs(15);
    let began = Instant::now();

    loop {
        let status = args.davit.find().await?.status;
        let machine = find_machine(&status, name)?;
        let may_have_joined = machine.node.is_none() && machine.joining;
        if !may_have_joined || began.elapsed() >= LONGEST_LOOP {
            return Ok(status);
        }
        sleep(POLL_EVERY).await;
    }
}

fn find_machine<'a>(status: &'a Status, name: &str) -> anyhow::Result<&'a MachineReport> {
    ensure!(
        status.fleet.active,
        "{}",
        printable(&status.verdict.headline)
    );
    if let Some(machine) = status.machine(name) {
        return Ok(machine);
    }
    if status.other_nodes.iter().any(|node| *node.name == *name) {
        bail!("the Node {name} is in none of davit's groups; drain and delete it yourself");
    }

    let names = status
        .machines
        .iter()
        .filter_map(|machine| machine.node.as_deref());
    bail!("davit has no Node {name:?}; {}", nearest(name, names))
}

/// Fails for a request that could only wait for ever.
fn check(
    status: &Status,
    machine: &MachineReport,
    action: Action,
    force: bool,
) -> anyhow::Result<()> {
    let name = &machine.name;
    let group = status.group(&machine.group);
    ensure!(
        group.is_some_and(|group| group.takes_requests),
        "{name} is a CKS worker, which only CKS can replace, or `kubernetes.controls` is off; drain \
         its Node, and the autoscaler removes it as unneeded"
    );
    ensure!(
        action == Action::Remove || machine.state != "stopped",
        "{name} is stopped, so it has no pods to move; use `davit remove`, or `kubectl delete node` \
         if its group is at its minimum"
    );

    let mut protected = status.fleet.protected.iter();
    if let Some(row) = protected.find(|row| row.machine == *name && !force) {
        bail!(
            "{name} holds the local volume {} of the claim {}; move the data and delete the claim, \
             or give it up with --force",
            row.volume,
            row.claim
        );
    }
    Ok(())
}

async fn follow(args: &Args, receipt: &mut Receipt) -> anyhow::Result<State> {
    let began = Instant::now();
    let mut last_line = String::new();
    let mut last_change = began;

    while began.elapsed() < args.timeout {
        sleep(POLL_EVERY).await;
        // The request is on the Node, so it outlasts a restart and a change of leader.
        let Ok(running) = args.davit.find().await else {
            continue;
        };
        let status = &running.status;
        if !knows_its_machines(status) {
            continue;
        }
        let Some(look) = look_at(status, receipt) else {
            receipt.waits_for = None;
            return Ok(State::Done);
        };

        let line = format!("{}: waits for {}", look.step, look.waits_for);
        if line != last_line {
            let seconds = began.elapsed().as_secs();
            let text = format!("{seconds:4} s  {}\n", printable(&line));
            match args.output.format {
                Format::Table => print(&text)?,
                Format::Json => eprint!("{text}"),
            }
            last_line = line;
            last_change = Instant::now();
        }

        receipt.waits_for = Some(look.waits_for);
        if last_change.elapsed() >= look.patience {
            return Ok(State::Blocked);
        }
    }
    Ok(State::TimedOut)
}

/// A replica that has just started lists no machine, which must not look like success.
fn knows_its_machines(status: &Status) -> bool {
    let mut clouds = status.fleet.clouds.iter();
    status.fleet.active && clouds.all(|cloud| cloud.confirmed.is_some())
}

/// `None` once the machine is gone.
fn look_at(status: &Status, receipt: &mut Receipt) -> Option<Look> {
    let machine = status.machine(&receipt.machine)?;
    let look = |step: &str, waits_for: &str, patience| {
        Some(Look {
            step: step.to_owned(),
            waits_for: waits_for.to_owned(),
            patience,
        })
    };

    if machine.state == "deleting" {
        return look("deleting", "the cloud to delete it", Duration::MAX);
    }
    if let Some(problem) = &status.fleet.replacement_problem {
        return look(
            "waiting",
            &format!("a fix: {problem}"),
            PATIENCE_WITH_OBSTACLES,
        );
    }
    let Some(row) = status.replacement_of(&machine.name) else {
        let waits_for = "davit to take it up, which needs `kubernetes.controls`";
        return look("requested", waits_for, PATIENCE_WITH_SILENCE);
    };

    if row.successor.is_some() {
        receipt.successor.clone_from(&row.successor);
    }
    let group = status.group(&machine.group);
    let is_paused = group.is_some_and(|group| group.pause.is_some());
    if row.began.is_none() && (row.stuck || is_paused) {
        return look(&row.step, &row.waits_for, PATIENCE_WITH_OBSTACLES);
    }
    look(&row.step, &row.waits_for, Duration::MAX)
}

impl Receipt {
    fn text(&self) -> String {
        let Self { action, node, .. } = self;
        match (self.state, &self.successor) {
            (State::Requested, _) => {
                format!(
                    "davit is asked to {action} {node}. `davit why node {node}` shows the progress."
                )
            }
            (State::Cancelled, _) => format!("davit is no longer asked to {action} {node}."),
            (State::Done, Some(successor)) => {
                format!("{node} is gone, and {successor} has taken its place.")
            }
            (State::Done, None) => format!("{node} is gone."),
            (State::Blocked | State::TimedOut, _) => format!(
                "{node} is still there. The request stays, and goes on when it can; \
                 `davit {action} {node} --cancel` withdraws it."
            ),
        }
    }
}
