//! `davit replace` and `davit remove` annotate a Node with the request, and then follow its progress
//! in the status of the running davit.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::output::{Format, Outcome, Output};
use super::running::DavitLocator;
use crate::config::parse_duration;
use crate::kubernetes::Request;
use crate::model::{Text, nearest};
use crate::status::{MachineReport, Status, printable};
use crate::stdout::print;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that one loop of the autoscaler is expected to take.
const LONGEST_AUTOSCALER_LOOP: Duration = Duration::from_secs(15);
/// Any rollout uses up a disruption budget for a moment, so an obstacle counts only if it lasts.
const OBSTACLE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long davit has to pick a request up. It may first have to list the cluster's pods.
const PICK_UP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// The name of the Node
    node: String,
    /// Go ahead even if the node holds a claimed local PersistentVolume. The volume's data is lost
    #[arg(long)]
    force: bool,
    /// Make the request and exit, without following its progress
    #[arg(long)]
    no_wait: bool,
    /// Stop following the progress after this long. The request stays in effect
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
    /// Withdraw an earlier request. A drain that has already begun continues
    #[arg(long, conflicts_with_all = ["force", "no_wait"])]
    cancel: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    davit: DavitLocator,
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

/// What became of a request. Scripts read its JSON form, so never rename or remove a field.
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

/// Where a request that is not done yet stands.
struct Progress {
    step: String,
    waits_for: String,
    /// How long it may stay like this before the command reports it as blocked.
    blocked_after: Option<Duration>,
    successor: Option<Text>,
}

pub async fn run(action: Action, args: Args) -> anyhow::Result<Outcome> {
    let cluster = args.davit.cluster().await?;
    let name = args.node.strip_prefix("node/").unwrap_or(&args.node);

    let status = wait_for_node(&args.davit, name).await?;
    let machine = find_machine(&status, name)?;
    let node = machine.node.clone().with_context(|| {
        format!(
            "the machine {name} has no Node to drain; `davit why node {name}` shows what will happen \
             to it"
        )
    })?;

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
        let force = args.force;
        check_possible(&status, machine, action, force)?;

        let request = match action {
            Action::Replace => Request::Replace { force },
            Action::Remove => Request::Remove { force },
        };
        cluster.request(&receipt.node, request).await?;
        if !args.no_wait {
            receipt.state = follow(&args, &mut receipt).await?;
        }
    }

    let text = |receipt: &Receipt| printable(&receipt.text()) + "\n";
    args.output.print(&receipt, text)?;

    let is_unfinished = matches!(receipt.state, State::Blocked | State::TimedOut);
    Ok(Outcome::needs_attention_if(is_unfinished))
}

/// Returns davit's status. If the machine may just have joined, this waits a little for its Node,
/// because davit learns of a new Node only in the autoscaler's next loop.
async fn wait_for_node(davit: &DavitLocator, name: &str) -> anyhow::Result<Status> {
    let began = Instant::now();
    loop {
        let status = davit.find().await?.status;
        let machine = find_machine(&status, name)?;

        let may_have_joined = machine.node.is_none() && machine.joining;
        if !may_have_joined || began.elapsed() >= LONGEST_AUTOSCALER_LOOP {
            return Ok(status);
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn find_machine<'a>(status: &'a Status, name: &str) -> anyhow::Result<&'a MachineReport> {
    // The headline of a replica on standby says why it is not active.
    if !status.fleet.active {
        bail!("{}", printable(&status.verdict.headline));
    }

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

/// Fails for a request that davit could never carry out.
fn check_possible(
    status: &Status,
    machine: &MachineReport,
    action: Action,
    force: bool,
) -> anyhow::Result<()> {
    let name = &machine.name;
    let group = status.group(&machine.group);
    ensure!(
        group.is_some_and(|group| group.takes_requests),
        "davit cannot {action} {name}, because it is a CKS worker or `kubernetes.controls` is off; \
         drain its Node, and the autoscaler will remove it as unneeded"
    );
    ensure!(
        action == Action::Remove || machine.state != "stopped",
        "{name} is stopped, so it has no pods to move; use `davit remove`, or `kubectl delete node` \
         if its group is at its minimum size"
    );

    let mut protected = status.fleet.protected.iter();
    if !force && let Some(protection) = protected.find(|row| row.machine == *name) {
        bail!(
            "{name} holds the local volume {} of the claim {}; move the data and delete the claim, \
             or pass --force to lose the data",
            protection.volume,
            protection.claim
        );
    }
    Ok(())
}

/// Prints each change in the request's progress until it is done, blocked or out of time.
async fn follow(args: &Args, receipt: &mut Receipt) -> anyhow::Result<State> {
    let began = Instant::now();
    let mut last_line = String::new();
    let mut last_change = began;

    while began.elapsed() < args.timeout {
        sleep(POLL_INTERVAL).await;

        // The request is stored on the Node, so it survives a restart and a change of leader.
        let Ok(running) = args.davit.find().await else {
            continue;
        };
        let status = &running.status;
        if !has_listed_machines(status) {
            continue;
        }

        let Some(machine) = status.machine(&receipt.machine) else {
            receipt.waits_for = None;
            return Ok(State::Done);
        };
        let progress = Progress::of(machine, status);

        let line = format!("{}: waits for {}", progress.step, progress.waits_for);
        if line != last_line {
            print_progress(&line, began.elapsed(), args.output.format)?;
            last_line = line;
            last_change = Instant::now();
        }

        receipt.waits_for = Some(progress.waits_for);
        if progress.successor.is_some() {
            receipt.successor = progress.successor;
        }
        if let Some(limit) = progress.blocked_after
            && last_change.elapsed() >= limit
        {
            return Ok(State::Blocked);
        }
    }

    Ok(State::TimedOut)
}

fn print_progress(line: &str, elapsed: Duration, format: Format) -> anyhow::Result<()> {
    let text = format!("{:4} s  {}\n", elapsed.as_secs(), printable(line));
    match format {
        Format::Table => print(&text)?,
        Format::Json => eprint!("{text}"),
    }
    Ok(())
}

/// A replica that has just started has no machines yet, which must not be taken for success.
fn has_listed_machines(status: &Status) -> bool {
    let mut clouds = status.fleet.clouds.iter();
    status.fleet.active && clouds.all(|cloud| cloud.confirmed.is_some())
}

impl Progress {
    fn new(step: &str, waits_for: &str, blocked_after: Option<Duration>) -> Self {
        Self {
            step: step.to_owned(),
            waits_for: waits_for.to_owned(),
            blocked_after,
            successor: None,
        }
    }

    fn of(machine: &MachineReport, status: &Status) -> Self {
        if machine.state == "deleting" {
            return Self::new("deleting", "the cloud to delete it", None);
        }
        if let Some(problem) = &status.fleet.replacement_problem {
            let waits_for = format!("a fix: {problem}");
            return Self::new("waiting", &waits_for, Some(OBSTACLE_TIMEOUT));
        }
        let Some(replacement) = status.replacement_of(&machine.name) else {
            let waits_for =
                "davit to pick up the request (it does unless `kubernetes.controls` is off)";
            return Self::new("requested", waits_for, Some(PICK_UP_TIMEOUT));
        };

        let mut progress = Self::new(&replacement.step, &replacement.waits_for, None);
        progress.successor.clone_from(&replacement.successor);

        let group = status.group(&machine.group);
        let is_paused = group.is_some_and(|group| group.pause.is_some());
        if replacement.began.is_none() && (replacement.stuck || is_paused) {
            progress.blocked_after = Some(OBSTACLE_TIMEOUT);
        }
        progress
    }
}

impl Receipt {
    fn text(&self) -> String {
        let Self { action, node, .. } = self;
        match (self.state, &self.successor) {
            (State::Requested, _) => format!(
                "Asked davit to {action} {node}. `davit why node {node}` shows the progress."
            ),
            (State::Cancelled, _) => format!("Cancelled the request to {action} {node}."),
            (State::Done, Some(successor)) => {
                format!("{node} is gone, and {successor} has taken its place.")
            }
            (State::Done, None) => format!("{node} is gone."),
            (State::Blocked | State::TimedOut, _) => format!(
                "{node} is still there. The request stays in effect, and davit will continue when \
                 it can; `davit {action} {node} --cancel` withdraws it."
            ),
        }
    }
}
