//! What a replacement waits for. Its `Display` is the text in the status.

use jiff::Timestamp;

use super::Setback;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Wait {
    #[display("its step to be written to its Node")]
    Record,
    #[display("the API server to accept a change to its Node")]
    Patch,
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
    #[display("a look at its pods")]
    Pods,
    #[display("`minAge`")]
    MinAge,
    #[display("a window")]
    Window,
    #[display("the autoscaler, which may yet remove it with no successor")]
    ScaleDown,
    #[display("the budget of {_0}")]
    Budget(u32),
    #[display("the first successor to show that new machines join")]
    FirstSuccessor,
    #[display("earlier machines to join")]
    Joiners,
    #[display("the group's unready Nodes, which use up the budget of {_0}")]
    UnreadyNodes(u32),
    #[display(
        "fewer unready Nodes, since {unready} of the {of}'s {total} suggest a fault that new \
         machines would not mend"
    )]
    Breaker {
        of: &'static str,
        unready: u32,
        total: u32,
    },
    #[display("it to be drainable: {_0}")]
    Blocked(String),
    #[display("a member that fits its pods, with their size, selectors and volumes")]
    NoFit,
    #[display("room for a successor: {_0}")]
    NoRoom(String),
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
    pub fn is_trouble(&self) -> bool {
        use Wait::*;
        matches!(
            self,
            Patch
                | UnreadyNodes(_)
                | Breaker { .. }
                | Blocked(_)
                | NoFit
                | NoRoom(_)
                | Pause { .. }
                | NeverReadyAgain { .. }
        )
    }
}
