//! The fleet's decisions and findings, with their messages. Logs, metrics, the status and
//! Kubernetes Events all come from these.

use std::time::Duration;

use super::machines::Absence;
use crate::model::{
    CloudError, CloudName, Group, GroupName, MachineId, MachineName, MemberId, Reason, Text,
};
use crate::replace::Failure;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub subject: Subject,
    pub kind: EventKind,
}

/// What an event is about. A field that does not apply is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub cloud: Option<CloudName>,
    pub group: Option<GroupName>,
    pub member: Option<MemberId>,
    pub machine: Option<MachineName>,
}

impl Subject {
    /// The cloud, group, member and machine as text, each empty where it does not apply.
    pub fn labels(&self) -> [&str; 4] {
        [
            self.cloud.as_deref().unwrap_or_default(),
            self.group.as_deref().unwrap_or_default(),
            self.member.as_deref().unwrap_or_default(),
            self.machine.as_deref().unwrap_or_default(),
        ]
    }

    pub fn of_cloud(name: &CloudName) -> Self {
        Self {
            cloud: Some(name.clone()),
            ..Self::default()
        }
    }

    pub fn of_group(group: &Group) -> Self {
        Self {
            group: Some(group.name.clone()),
            ..Self::of_cloud(&group.cloud)
        }
    }
}

/// What has happened. Its `Display` is the message in logs, the status and Kubernetes Events.
///
/// A message does not name its [`Subject`], so that the history can fold the same message about
/// many machines into one row.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum EventKind {
    #[display("the autoscaler is calling this replica, which is now active")]
    Active,
    #[display("the autoscaler has disconnected from this replica, which is now on standby")]
    Standby,
    #[display(
        "davit did not run for {} s, so it checks its pending deletes again; check its CPU limit \
         and the load on its Node",
        length.as_secs()
    )]
    Stalled { length: Duration },

    #[display("the cloud does not answer: {_0}")]
    CloudDown(CloudError),
    #[display("the cloud answers again")]
    CloudUp,
    #[display(
        "the cloud's machines have not been listed, so its groups are hidden from the autoscaler \
         until a listing succeeds"
    )]
    LeftOut,
    #[display("cannot scale up: {_0}")]
    Unresolved(CloudError),
    #[display("can scale up again")]
    Resolved,
    #[display("{_0}")]
    Notice(Notice),
    #[display("the ranking of members has changed")]
    Reranked,

    #[display("{}", describe_order(*asked, *granted))]
    Ordered { asked: u32, granted: u32 },
    #[display("order cancelled")]
    Cancelled,
    #[display("the cloud is creating the machine with id {id}")]
    Accepted { id: MachineId },
    #[display("machine is running after {} s", after.as_secs())]
    Running { after: Duration },
    /// `after` is known only for the machines that this process ordered.
    #[display("{}", describe_join(node, *after))]
    Joined { node: Text, after: Option<Duration> },
    #[display("{operation} failed and will be retried: {error}")]
    Retrying {
        operation: Operation,
        error: CloudError,
    },
    /// `tried` is false if davit never asked the cloud for this machine.
    #[display("{}", describe_failure(error, *tried))]
    Failed { error: CloudError, tried: bool },
    #[display(
        "member is unavailable for {} s after a failed order ({})",
        backoff.as_secs(),
        error.class.name()
    )]
    Unavailable {
        error: CloudError,
        backoff: Duration,
    },
    #[display("{machine_type} is sold out in {location}")]
    StockOut { machine_type: Text, location: Text },
    #[display(
        "machine never joined the cluster; check the user data, the join token and the route to \
         the API server"
    )]
    NeverJoined,
    #[display(
        "machines keep failing to join the cluster, so davit orders none for {} min, and then one \
         at a time until one joins; check the user data",
        pause.as_secs() / 60
    )]
    Paused { pause: Duration },
    /// Holds the name of a Node that may be on the machine, but cannot be matched to it.
    #[display(
        "Node {_0:?} may be on this machine, but its name and providerID do not prove it, so davit \
         deletes the machine neither for that Node nor as unregistered; give the Node a providerID \
         with the machine's id, or delete the Node if it is stale"
    )]
    Mismatch(String),

    #[display("deleting the machine at the autoscaler's request")]
    Deleting,
    /// `node` is the name of the Node that the machine had.
    #[display("machine deleted")]
    Deleted { id: MachineId, node: Option<Text> },
    #[display("machine was not deleted and is back in its group: {_0}")]
    DeleteFailed(CloudError),
    /// Holds the message with which the autoscaler's request was refused.
    #[display("delete refused: {_0}")]
    DeleteRefused(String),
    #[display("machine is gone from the cloud, but davit did not delete it")]
    Vanished,
    /// davit can no longer see the machine, but the cloud has not said that it is gone.
    #[display("machine may still be billed, but davit leaves it alone: {}", _0.explain())]
    Absent(Absence),

    #[display("machine is being replaced by {successor} (reason: {})", reason.name())]
    Replacing {
        reason: Reason,
        successor: MachineName,
    },
    #[display("machine is retiring; the autoscaler will drain and delete its Node")]
    Retiring,
    #[display("machine is gone after {} s (reason: {})", after.as_secs(), reason.name())]
    Replaced { reason: Reason, after: Duration },
    #[display("replacement of the machine was cancelled")]
    ReplacementCancelled,
    #[display("gave up replacing the machine for now: {failure}")]
    ReplacementGivenUp { failure: Failure },
}

/// A call to a cloud that davit repeats when it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Operation {
    #[display("creating the machine")]
    Create,
    #[display("waiting for the machine to start")]
    Finish,
    #[display("deleting the machine")]
    Delete,
    #[display("looking up the machine")]
    Read,
    #[display("housekeeping in the cloud")]
    Tidy,
    #[display("searching for leftover cloud resources")]
    Survey,
}

/// A finding that an operator should look into, although no order or delete has failed.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Notice {
    /// A warning about a type, location or image, as the look-up worded it.
    #[display("{_0}")]
    Catalogue(String),
    /// A machine in a listing that the backend could not parse, as the backend worded it.
    #[display("{_0}")]
    UnreadableMachine(String),
    #[display(
        "Node {} has {}, but the template says {expected:?}, so the autoscaler may add Nodes that \
         pending pods do not fit; make the group's `labels` match its Nodes",
        node.escape_debug(),
        describe_label(label, found.as_deref())
    )]
    LabelMismatch {
        node: String,
        label: String,
        found: Option<String>,
        expected: String,
    },
    #[display(
        "the cloud shows no machine for Node {node:?}, and davit buys no replacement for such \
         Nodes; check that the credentials are for the right project, or delete the Nodes"
    )]
    OrphanNode { node: String },
    #[display("creating the machine failed, but davit keeps it because it has a Node: {_0}")]
    KeptDespiteFailure(CloudError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Detail,
    Info,
    Warning,
}

impl EventKind {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Failed { tried: false, .. }
            | Self::Joined { after: None, .. }
            | Self::Reranked
            | Self::StockOut { .. } => Severity::Detail,
            Self::Active
            | Self::Standby
            | Self::CloudUp
            | Self::Resolved
            | Self::Ordered { .. }
            | Self::Cancelled
            | Self::Accepted { .. }
            | Self::Running { .. }
            | Self::Joined { .. }
            | Self::Replacing { .. }
            | Self::Retiring
            | Self::Replaced { .. }
            | Self::ReplacementCancelled
            | Self::Deleting
            | Self::Deleted { .. } => Severity::Info,
            _ => Severity::Warning,
        }
    }
}

fn describe_order(asked: u32, granted: u32) -> String {
    let machines = if asked == 1 { "machine" } else { "machines" };
    if asked == granted {
        return format!("ordering {asked} {machines}");
    }

    format!(
        "ordering {granted} of the {asked} {machines} that the autoscaler asked for, because \
         another type suits the other pods better or a limit allows no more"
    )
}

fn describe_join(node: &str, after: Option<Duration>) -> String {
    match after {
        Some(after) => format!("machine joined as Node {node} after {} s", after.as_secs()),
        None => format!("machine has already joined; its Node is {node}"),
    }
}

fn describe_failure(error: &CloudError, tried: bool) -> String {
    let class = error.class.name();
    if tried {
        format!("order failed ({class}): {error}")
    } else {
        format!("order failed without being sent to the cloud ({class}): {error}")
    }
}

fn describe_label(label: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("{label}={}", value.escape_debug()),
        None => format!("no label {label}"),
    }
}
