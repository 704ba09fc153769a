//! The fleet's decisions and findings. Logs, metrics, status and Kubernetes Events all read these.

use std::time::Duration;

use crate::model::{
    CloudError, CloudName, Group, GroupName, MachineId, MachineName, MemberId, Reason, Text,
};
use crate::replace::Setback;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub subject: Subject,
    pub kind: EventKind,
}

/// What an event is about, as far as each applies.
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
        let (cloud, group) = (self.cloud.as_deref(), self.group.as_deref());
        let (member, machine) = (self.member.as_deref(), self.machine.as_deref());
        [cloud, group, member, machine].map(Option::unwrap_or_default)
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

/// Its `Display` is the text in logs, the status and Kubernetes Events.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum EventKind {
    #[display("an autoscaler is calling: now active")]
    Active,
    #[display("the autoscaler has hung up: now on standby")]
    Standby,
    #[display(
        "davit did not run for {} s, so it checks its deletes again; look at its CPU limit and its node",
        length.as_secs()
    )]
    Stalled { length: Duration },
    #[display("the cloud does not answer: {_0}")]
    CloudDown(CloudError),
    #[display("the cloud answers again")]
    CloudUp,
    #[display("the cloud has not been listed, so its groups are left out")]
    LeftOut,
    #[display("cannot grow: {_0}")]
    Unresolved(CloudError),
    #[display("can grow again")]
    Resolved,
    #[display("{_0}")]
    Notice(String),
    #[display("the ranking of members has changed")]
    Reranked,
    #[display("{}", describe_order(*asked, *granted))]
    Ordered { asked: u32, granted: u32 },
    #[display("order cancelled")]
    Cancelled,
    #[display("the cloud is creating it as {id}")]
    Accepted { id: MachineId },
    #[display("running after {} s", after.as_secs())]
    Running { after: Duration },
    /// `after` is known for machines that this process ordered.
    #[display("{}", describe_join(node, *after))]
    Joined { node: Text, after: Option<Duration> },
    #[display("{step} will be retried: {error}")]
    Retrying {
        step: &'static str,
        error: CloudError,
    },
    /// With `tried` false, the cloud was not asked for this machine.
    #[display("failed{} ({}): {error}", if *tried { "" } else { " untried" }, error.class.name())]
    Failed { error: CloudError, tried: bool },
    #[display("no orders for {} s ({})", pause.as_secs(), error.class.name())]
    Unavailable { error: CloudError, pause: Duration },
    #[display("{machine_type} is sold out in {location}")]
    StockOut { machine_type: Text, location: Text },
    #[display("deleting, as the autoscaler asks")]
    Deleting,
    /// `node` is the name of the Node that it had.
    #[display("deleted")]
    Deleted { id: MachineId, node: Option<Text> },
    #[display("not deleted, so back in its group: {_0}")]
    DeleteFailed(CloudError),
    #[display("delete refused: {_0}")]
    DeleteRefused(String),
    #[display("gone from the cloud, and not by davit's doing")]
    Vanished,
    /// The machine has left the view, and the cloud has not said that it is gone.
    #[display("may still be billed, and is left alone: {_0}")]
    Absent(String),
    #[display(
        "never joined the cluster; check the user data, the join token and the route to the API server"
    )]
    NeverJoined,
    #[display(
        "machines keep failing to join: no orders for {} min, then one at a time until one joins",
        pause.as_secs() / 60
    )]
    Paused { pause: Duration },
    #[display("{_0}")]
    Mismatch(String),
    #[display("is being replaced ({}) by {successor}", reason.name())]
    Replacing {
        reason: Reason,
        successor: MachineName,
    },
    #[display("retires, for the autoscaler to drain")]
    Retiring,
    #[display("has been replaced ({}) in {} s", reason.name(), after.as_secs())]
    Replaced { reason: Reason, after: Duration },
    #[display("is no longer to be replaced")]
    ReplacementCancelled,
    #[display("is not replaced for now: {setback}")]
    ReplacementGivenUp { setback: Setback },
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
    if asked == granted {
        return format!("ordering {asked}");
    }
    format!(
        "ordering {granted} of {asked}, since another type suits the other pods better or a limit allows no more"
    )
}

fn describe_join(node: &str, after: Option<Duration>) -> String {
    match after {
        Some(after) => format!("joined as Node {node} after {} s", after.as_secs()),
        None => format!("its Node is {node}"),
    }
}
