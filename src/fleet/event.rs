//! The fleet's decisions and findings. Logs, metrics, status and Kubernetes Events all read these.

use std::fmt;
use std::time::Duration;

use crate::model::{
    CloudError, CloudName, Group, GroupName, MachineId, MachineName, MemberId, Text,
};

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
        [
            cloud,
            group,
            self.member.as_deref(),
            self.machine.as_deref(),
        ]
        .map(Option::unwrap_or_default)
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

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Active,
    Standby,
    /// The process did not run for a while.
    Stalled {
        length: Duration,
    },
    CloudDown(CloudError),
    CloudUp,
    /// A cloud's groups are hidden from the autoscaler until it has been listed.
    LeftOut,
    Unresolved(CloudError),
    Resolved,
    Notice(String),
    Ordered {
        asked: u32,
        granted: u32,
    },
    Cancelled,
    Accepted {
        id: MachineId,
    },
    Running {
        after: Duration,
    },
    /// `after` is known for machines that this process ordered.
    Joined {
        node: Text,
        after: Option<Duration>,
    },
    Retrying {
        step: &'static str,
        error: CloudError,
    },
    /// With `tried` false, the cloud was not asked for this machine.
    Failed {
        error: CloudError,
        tried: bool,
    },
    Unavailable {
        error: CloudError,
        pause: Duration,
    },
    StockOut {
        machine_type: Text,
        location: Text,
    },
    Deleting,
    /// `node` is the name of the Node that it had.
    Deleted {
        id: MachineId,
        node: Option<Text>,
    },
    DeleteFailed(CloudError),
    DeleteRefused(String),
    Vanished,
    /// The machine has left the view, and the cloud has not said that it is gone.
    Absent(String),
    NeverJoined,
    /// So many machines failed to join that the group orders none for a while.
    Paused {
        pause: Duration,
    },
    Mismatch(String),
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
            | Self::Deleting
            | Self::Deleted { .. } => Severity::Info,
            _ => Severity::Warning,
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Active => write!(f, "an autoscaler is calling: now active"),
            Self::Standby => write!(f, "the autoscaler has hung up: now on standby"),
            Self::Stalled { length } => write!(
                f,
                "davit did not run for {} s, so it checks its deletes again; look at its CPU limit \
                 and its node",
                length.as_secs()
            ),
            Self::CloudDown(error) => write!(f, "the cloud does not answer: {error}"),
            Self::CloudUp => write!(f, "the cloud answers again"),
            Self::LeftOut => write!(
                f,
                "the cloud has not been listed, so its groups are left out"
            ),
            Self::Unresolved(error) => write!(f, "cannot grow: {error}"),
            Self::Resolved => write!(f, "can grow again"),
            Self::Notice(text) | Self::Mismatch(text) => f.write_str(text),
            Self::Ordered { asked, granted } if asked == granted => write!(f, "ordering {asked}"),
            Self::Ordered { asked, granted } => {
                write!(
                    f,
                    "ordering {granted} of {asked}: the group has no more room"
                )
            }
            Self::Cancelled => write!(f, "order cancelled"),
            Self::Accepted { id } => write!(f, "the cloud is creating it as {id}"),
            Self::Running { after } => write!(f, "running after {} s", after.as_secs()),
            Self::Joined { node, after: None } => write!(f, "its Node is {node}"),
            Self::Joined {
                node,
                after: Some(after),
            } => {
                write!(f, "joined as Node {node} after {} s", after.as_secs())
            }
            Self::Retrying { step, error } => write!(f, "{step} will be retried: {error}"),
            Self::Failed { error, tried } => {
                let how = if *tried { "failed" } else { "failed untried" };
                write!(f, "{how} ({}): {error}", error.class.name())
            }
            Self::Unavailable { error, pause } => {
                write!(
                    f,
                    "no orders for {} s ({})",
                    pause.as_secs(),
                    error.class.name()
                )
            }
            Self::StockOut {
                machine_type,
                location,
            } => {
                write!(f, "{machine_type} is sold out in {location}")
            }
            Self::Deleting => write!(f, "deleting, as the autoscaler asks"),
            Self::Deleted { .. } => write!(f, "deleted"),
            Self::DeleteFailed(error) => write!(f, "not deleted, so back in its group: {error}"),
            Self::DeleteRefused(reason) => write!(f, "delete refused: {reason}"),
            Self::Vanished => write!(f, "gone from the cloud, and not by davit's doing"),
            Self::Absent(reason) => write!(f, "may still be billed, and is left alone: {reason}"),
            Self::NeverJoined => write!(
                f,
                "never joined the cluster; check the user data, the join token and the route to \
                 the API server"
            ),
            Self::Paused { pause } => write!(
                f,
                "machines keep failing to join: no orders for {} min, then one at a time until one \
                 joins",
                pause.as_secs() / 60
            ),
        }
    }
}
