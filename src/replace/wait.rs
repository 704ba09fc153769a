//! What a replacement waits for. Its `Display` is the text in the status.

use jiff::Timestamp;

use super::{Setback, backoff};
use crate::model::{MachineName, Text};

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Wait {
    #[display("its step to be written to its Node")]
    Record,
    #[display("the API server to accept a change to its Node")]
    Patch,
    #[display(
        "a minute, since its annotation davit/replacement was changed by someone else; check its \
         kubelet and the audit log"
    )]
    ForeignStep,
    #[display("the cloud to accept its successor")]
    Order,
    #[display("its successor to become Ready")]
    Successor,
    #[display("the autoscaler to drain it")]
    Drain,
    #[display("its volumes to detach, and its delete")]
    Delete,
    #[display("a fresh reading of the cloud")]
    Cloud,
    #[display("the cloud to say whether someone has stopped it")]
    Read,
    #[display("a look at its pods")]
    Pods,
    #[display("`davit resume`, since its group is paused")]
    Resume,
    #[display(
        "its group to be above its minimum of {_0}; lower that, or use `davit replace` to get a new \
         machine in its place"
    )]
    Minimum(u32),
    #[display(
        "room for its pods on the other Nodes: {_0}. `davit replace` buys a machine for them"
    )]
    RoomElsewhere(Text),
    #[display("the restart of Deployment {_0} to move its only replica")]
    Restart(Text),
    #[display("`minAge`")]
    MinAge,
    #[display("a window")]
    Window,
    #[display("the autoscaler, which may yet remove it with no successor")]
    ScaleDown,
    #[display("the saving to last for the unneeded time, and the group to stop growing")]
    Settling,
    #[display(
        "{} UTC, since the group had to grow right after its last saving",
        until.strftime("%F %R")
    )]
    BoughtBack { until: Timestamp },
    #[display("the replicas from the last Node to become Ready")]
    Replicas,
    #[display("the budget of {_0}")]
    Budget(u32),
    #[display("the first successor to show that new machines join")]
    FirstSuccessor,
    #[display("earlier machines to join")]
    Joiners,
    #[display("earlier Nodes to be drained")]
    EarlierDrains,
    #[display("the group's unready Nodes, which use up the budget of {_0}")]
    UnreadyNodes(u32),
    #[display(
        "fewer unready Nodes: {unready} of the {of}'s {total} are unready or have only just come \
         back, which new machines would not fix"
    )]
    Breaker {
        of: &'static str,
        unready: u32,
        total: u32,
    },
    #[display("it to come back, as other Nodes in {_0} just have")]
    LocationRecovers(Text),
    #[display("it to be drainable: {_0}")]
    Blocked(Text),
    #[display("a disruption budget: {_0}")]
    Disruptions(Text),
    #[display("a member of its architecture that is in a working location and costs no more")]
    NoMember,
    #[display("a successor that would take its pods: {_0}")]
    NoFit(Text),
    #[display("room for a successor: {_0}")]
    NoRoom(Text),
    #[display("the autoscaler to remove {_0}, an earlier successor that takes no pods")]
    UnusedSuccessor(MachineName),
    #[display(
        "{} UTC, since {} successors have been bought for it in vain",
        until.strftime("%F %R"),
        backoff::MOST_PURCHASES
    )]
    Purchases { until: Timestamp },
    #[display("{} UTC, since the last try was given up: {setback}", until.strftime("%F %R"))]
    Pause { setback: Setback, until: Timestamp },
    #[display(
        "{} UTC, since the last machine to be repaired never became Ready either; check the image, \
         the user data and the Node's conditions",
        until.strftime("%F %R")
    )]
    NeverReadyAgain { until: Timestamp },
}

impl Wait {
    /// Whether it passes in a moment, so that no later candidate should take the budget meanwhile.
    pub fn keeps_its_turn(&self) -> bool {
        matches!(self, Self::Pods | Self::Read)
    }

    pub fn is_trouble(&self) -> bool {
        use Wait::*;
        matches!(
            self,
            Patch
                | ForeignStep
                | UnreadyNodes(_)
                | Breaker { .. }
                | Blocked(_)
                | Minimum(_)
                | RoomElsewhere(_)
                | Disruptions(_)
                | NoMember
                | NoFit(_)
                | UnusedSuccessor(_)
                | Purchases { .. }
                | NoRoom(_)
                | Pause { .. }
                | NeverReadyAgain { .. }
        )
    }
}
