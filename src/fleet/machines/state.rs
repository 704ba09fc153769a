//! The states that an entry goes through, and the data that each one carries.

use tokio::time::Instant;

use super::Absence;
use crate::fleet::Caller;
use crate::fleet::context::Stamp;
use crate::model::{CloudError, Machine, Phase};

#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly every entry is of the large one"
)]
pub enum State {
    /// A placeholder, for which no machine is known yet.
    Ordered(UnknownOutcome),
    /// An order that is no longer wanted. A create for it may still succeed, so it keeps counting
    /// toward the group's maximum.
    Withdrawn(UnknownOutcome),
    /// A placeholder that cannot be filled. It stays until the autoscaler deletes it, since that
    /// is what makes the autoscaler try another group.
    Failed(Box<CloudError>),
    /// The cloud has created a machine.
    Created(Record),
}

/// When a create last ended without a clear answer, if one has.
pub type UnknownOutcome = Option<Instant>;

/// A machine as the cloud last showed it.
#[derive(Debug)]
pub struct Record {
    pub machine: Machine,
    pub state: MachineState,
    /// The stamp of the newest information about the machine. An older read is ignored.
    pub stamp: Stamp,
    /// The machine has to be read by id, for example because a listing has missed it.
    pub needs_read: bool,
    /// The last listing contradicted `state`.
    pub contradicted: bool,
    pub absence: Option<Box<Absence>>,
}

impl Record {
    pub(super) fn new(machine: Machine, stamp: Stamp) -> Self {
        Self {
            state: machine.phase.into(),
            machine,
            stamp,
            needs_read: false,
            contradicted: false,
            absence: None,
        }
    }

    /// Notes that a listing disagrees with the record, which a read by id then has to settle.
    pub(super) fn contradict(&mut self) {
        self.needs_read = true;
        self.contradicted = true;
    }

    pub(super) fn settle(&mut self) {
        self.needs_read = false;
        self.contradicted = false;
    }
}

/// The state of a machine that the cloud has created.
///
/// `released` means that the autoscaler has been told that the machine is deleted.
#[derive(Debug)]
pub enum MachineState {
    Creating,
    Running,
    Stopped,
    /// The autoscaler has asked davit to delete it.
    Deleting(Box<DeleteRequest>),
    /// Its creation has failed, so davit deletes it. The autoscaler may ask for that too.
    Broken(Option<Box<DeleteRequest>>),
    /// Someone else is deleting it.
    Vanishing {
        released: bool,
    },
    /// It is remembered so that its Node keeps its group and a stale listing cannot bring it back.
    Gone {
        released: bool,
    },
}

impl MachineState {
    pub(super) fn stage(&self) -> Stage {
        match self {
            Self::Creating => Stage::Creating,
            Self::Running => Stage::Running,
            Self::Stopped => Stage::Stopped,
            Self::Deleting(_) => Stage::Deleting,
            Self::Broken(_) => Stage::Broken,
            Self::Vanishing { .. } => Stage::Vanishing,
            Self::Gone { .. } => Stage::Gone,
        }
    }
}

impl From<Phase> for MachineState {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Unfinished => Self::Creating,
            Phase::Running => Self::Running,
            Phase::Stopped => Self::Stopped,
            Phase::Deleting => Self::Vanishing { released: false },
        }
    }
}

/// A state without its data, for comparisons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Ordered,
    Withdrawn,
    Failed,
    Creating,
    Running,
    Stopped,
    Deleting,
    Broken,
    Vanishing,
    Gone,
}

/// The autoscaler's request to delete a machine.
#[derive(Debug)]
pub struct DeleteRequest {
    pub caller: Caller,
    pub at: Instant,
    /// The request named the machine's real Node, which the autoscaler drains before it asks.
    pub drained: bool,
    /// Only the Node's deletion taint can clear the delete. A recent call from `caller` no longer does.
    pub needs_taint: bool,
    /// When the Node was last read, it had volumes to detach.
    pub is_detaching: bool,
}
