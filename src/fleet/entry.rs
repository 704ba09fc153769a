//! One machine, from its order to a while after its end.

use tokio::time::Instant;

use super::absence::Absence;
use super::{Caller, Subject};
use crate::model::{CloudError, Machine, Phase, Text};

/// Loops without its Node after which a machine counts as having none.
pub const NODE_MEMORY_LOOPS: u64 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// A placeholder: no machine is known for it yet.
    Ordered,
    /// A placeholder that cannot be filled. It stays until the autoscaler deletes it, since that
    /// is what makes the autoscaler try another group.
    Failed(Box<CloudError>),
    /// No longer wanted, but a create for it may yet land, so it holds its room.
    Withdrawn,
    Creating,
    Running,
    Stopped,
    Deleting(Cause),
    /// Remembered so that its Node keeps its group and a stale listing cannot bring it back.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Asked,
    /// Its creation failed, and a failed placeholder is listed in its stead.
    Broken,
    /// Someone else is deleting it.
    Outside,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Text,
    pub cloud: Text,
    pub group: Text,
    /// `None` when its group is not configured.
    pub member: Option<Text>,
    pub state: State,
    pub since: Instant,
    pub machine: Option<Machine>,
    /// When this process ordered it.
    pub ordered: Option<Instant>,
    /// When a create for it last ended with an unknown outcome.
    pub doubt: Option<Instant>,
    /// It needs reading by id, as when a listing has missed it.
    pub suspect: bool,
    /// The last listing contradicted its state.
    pub missed: bool,
    pub absence: Option<Box<Absence>>,
    /// The cloud's credentials when its machine was last listed, or when it was ordered.
    pub seen_with: u32,
    /// The request that its delete rests on. A broken machine's has none.
    pub ask: Option<Box<Ask>>,
    /// The autoscaler has been told that it is deleted.
    pub released: bool,
    /// It was released through its real Node, which the autoscaler drains first.
    pub drained: bool,
    /// The stamp of the newest word on it from the cloud.
    pub stamp: u64,
    /// The autoscaler's loop in which it became known.
    pub known_in: u64,
    pub node: Option<Sighting>,
    /// The last loop with a Node that may be its own but cannot be tied to it.
    pub contested_in: Option<u64>,
    pub calls: Calls,
    /// No call for it is made before this.
    pub due: Instant,
    pub failures: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub caller: Caller,
    pub at: Instant,
    /// The caller's word no longer clears the delete.
    pub needs_taint: bool,
}

/// The calls in flight for an entry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    /// A create, delete or resize.
    pub write: bool,
    /// The delete has passed the fence, and cannot be called back.
    pub cleared: bool,
    pub finish: bool,
    pub read: bool,
}

/// What the autoscaler last showed of the machine's real Node.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub name: Text,
    pub provider_id: Text,
    /// The providerID holds the machine's id, so the match does not rest on the name.
    pub by_id: bool,
    pub seen_in: u64,
    pub first_seen: Instant,
    pub labels_settled: bool,
}

impl State {
    pub fn of(phase: Phase) -> Self {
        match phase {
            Phase::Unfinished => Self::Creating,
            Phase::Running => Self::Running,
            Phase::Stopped => Self::Stopped,
            Phase::Deleting => Self::Deleting(Cause::Outside),
        }
    }

    /// Whether it is, or is expected to become, a machine of its group.
    pub fn is_live(&self) -> bool {
        matches!(
            self,
            Self::Ordered | Self::Creating | Self::Running | Self::Stopped
        )
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Ordered => "ordered",
            Self::Failed(_) => "failed",
            Self::Withdrawn => "withdrawn",
            Self::Creating => "creating",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Deleting(_) => "deleting",
            Self::Gone => "gone",
        }
    }
}

impl Entry {
    pub fn new(subject: Subject, state: State, known_in: u64, now: Instant) -> Self {
        Self {
            name: subject.machine,
            cloud: subject.cloud,
            group: subject.group,
            member: Some(subject.member).filter(|member| !member.is_empty()),
            state,
            since: now,
            machine: None,
            ordered: None,
            doubt: None,
            suspect: false,
            missed: false,
            absence: None,
            seen_with: 0,
            ask: None,
            released: false,
            drained: false,
            stamp: 0,
            known_in,
            node: None,
            contested_in: None,
            calls: Calls::default(),
            due: now,
            failures: 0,
        }
    }

    pub fn enter(&mut self, state: State, now: Instant) {
        if self.state != state {
            self.released &= !state.is_live();
            self.drained &= self.released;
            self.ask = None;
            (self.state, self.since, self.due, self.failures) = (state, now, now, 0);
        }
    }

    pub fn subject(&self) -> Subject {
        Subject {
            cloud: self.cloud.clone(),
            group: self.group.clone(),
            member: self.member.clone().unwrap_or_default(),
            machine: self.name.clone(),
        }
    }

    /// Its Node, if the autoscaler has shown it lately.
    pub fn node_in(&self, current_loop: u64) -> Option<&Sighting> {
        let node = self.node.as_ref();
        node.filter(|node| current_loop < node.seen_in + NODE_MEMORY_LOOPS)
    }

    pub fn is_contested_in(&self, current_loop: u64) -> bool {
        self.contested_in
            .is_some_and(|seen_in| current_loop < seen_in + NODE_MEMORY_LOOPS)
    }

    /// An order that the cloud cannot have heard of.
    pub fn is_unsent(&self) -> bool {
        self.state == State::Ordered && !self.calls.write && self.doubt.is_none()
    }

    pub fn awaits_delete(&self) -> bool {
        matches!(self.state, State::Deleting(Cause::Asked | Cause::Broken))
    }

    /// Whether the cloud has to be asked what has become of its machine.
    pub fn is_in_question(&self) -> bool {
        let is_deleted_by_us = self.awaits_delete() && self.absence.is_none();
        self.suspect && !is_deleted_by_us || self.state == State::Deleting(Cause::Outside)
    }

    /// The state for others to see. A machine whose Node has appeared runs, whatever a poll has shown.
    pub fn shown_state(&self) -> &State {
        match self.state {
            State::Creating if self.node.is_some() => &State::Running,
            _ => &self.state,
        }
    }

    /// Whether the planner has to look at it.
    pub fn is_unsettled(&self) -> bool {
        self.suspect
            || self.absence.is_some()
            || !matches!(self.state, State::Running | State::Stopped)
    }
}
