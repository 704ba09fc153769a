//! What a replacement waits for. Each text completes the sentence "MACHINE waits for ...".

use jiff::Timestamp;

use super::{Failure, backoff};
use crate::model::{MachineName, Text};

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Wait {
    #[display("davit to record the next step on its Node")]
    Record,

    #[display(
        "the API server to accept a change to its Node; check davit's RBAC permissions and any \
         admission policy on Nodes"
    )]
    Patch,

    #[display(
        "a one-minute backoff to end, because something other than davit changed its Node's \
         annotation davit/replacement; check the kubelet and the audit log"
    )]
    ForeignStep,

    #[display("the cloud to accept the order for its successor")]
    Order,

    #[display("its successor to become Ready")]
    Successor,

    #[display("the autoscaler to drain it")]
    Drain,

    #[display("its volumes to detach and its machine to be deleted")]
    Delete,

    #[display("davit to read the current state of the cloud")]
    Cloud,

    #[display("the cloud to confirm that nobody has stopped its machine")]
    Read,

    #[display("davit to check whether its pods can move")]
    Pods,

    #[display("`davit resume`, because its group is paused")]
    Resume,

    #[display(
        "its group to be above its minimum size of {_0}; lower the minimum, or run `davit replace` \
         to get a new machine in its place"
    )]
    Minimum(u32),

    #[display(
        "capacity for its pods on the other Nodes: {_0}. To buy a machine for them, run \
         `davit replace`"
    )]
    CapacityElsewhere(Text),

    #[display("the rolling restart of Deployment {_0} to move its only replica")]
    Restart(Text),

    #[display("its machine to be older than `minAge`")]
    MinAge,

    #[display("a window in `replace.windows` to open")]
    Window,

    #[display("the autoscaler, which may scale it down so that it needs no successor")]
    ScaleDown,

    #[display(
        "the saving to stay possible for the scale-down unneeded time, and the group to stop growing"
    )]
    Settling,

    #[display(
        "{} UTC, because the group had to scale up right after its last consolidation",
        until.strftime("%F %R")
    )]
    BoughtBack { until: Timestamp },

    #[display("the pods that were evicted from the previous Node to become Ready")]
    Replicas,

    #[display("its turn, because `replace.budget` allows {_0} at a time")]
    Budget(u32),

    #[display("the first successor to become Ready, which shows that new machines can join")]
    FirstSuccessor,

    #[display("the group's other new machines to join the cluster")]
    EarlierJoins,

    #[display("earlier Nodes to be drained")]
    EarlierDrains,

    #[display(
        "the group's NotReady Nodes to recover, because they use up its `replace.budget` of {_0}"
    )]
    UnreadyNodes(u32),

    #[display(
        "other Nodes to recover: repair is paused because {unready} of the {scope}'s {total} Nodes \
         are NotReady or have only just recovered; check the network and the control plane"
    )]
    Breaker {
        /// Either "group" or "cluster".
        scope: &'static str,
        unready: u32,
        total: u32,
    },

    #[display("its Node to recover, as other Nodes in {_0} just have")]
    LocationRecovers(Text),

    #[display("its Node to become drainable: {_0}")]
    Blocked(Text),

    #[display("an eviction to be allowed: {_0}")]
    Disruptions(Text),

    #[display(
        "a machine type with the same architecture that is in a working location, fits the group's \
         `limits` and costs about the same or less; add one to the group"
    )]
    NoMember,

    #[display("a successor that can run its pods: {_0}")]
    NoFit(Text),

    #[display("capacity for a successor: {_0}")]
    NoCapacity(Text),

    #[display("the autoscaler to remove {_0}, an unused successor from an earlier attempt")]
    UnusedSuccessor(MachineName),

    #[display(
        "{} UTC, because davit has bought {} successors for it and none has replaced it",
        until.strftime("%F %R"),
        backoff::MAX_PURCHASES
    )]
    Purchases { until: Timestamp },

    #[display("{} UTC, because the last attempt failed: {failure}", until.strftime("%F %R"))]
    Backoff { failure: Failure, until: Timestamp },

    #[display(
        "{} UTC, because the last machine that was repaired never became Ready either; check the \
         image, the user data and the Node's conditions",
        until.strftime("%F %R")
    )]
    NeverReadyAgain { until: Timestamp },
}

impl Wait {
    /// Whether the wait is so short that no later candidate should take this one's place in the
    /// budget.
    pub fn keeps_its_turn(&self) -> bool {
        matches!(self, Self::Pods | Self::Read)
    }

    /// Whether the wait may not end unless an operator acts.
    pub fn needs_attention(&self) -> bool {
        matches!(
            self,
            Self::Patch
                | Self::ForeignStep
                | Self::UnreadyNodes(_)
                | Self::Breaker { .. }
                | Self::Blocked(_)
                | Self::Minimum(_)
                | Self::CapacityElsewhere(_)
                | Self::Disruptions(_)
                | Self::NoMember
                | Self::NoFit(_)
                | Self::UnusedSuccessor(_)
                | Self::Purchases { .. }
                | Self::NoCapacity(_)
                | Self::Backoff { .. }
                | Self::NeverReadyAgain { .. }
        )
    }
}
