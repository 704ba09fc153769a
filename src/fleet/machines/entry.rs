//! One machine, from its order to a while after its end.

use std::time::Duration;

use tokio::time::Instant;

use super::Absence;
use crate::fleet::context::Stamp;
use crate::fleet::nodes::Loop;
use crate::fleet::{Caller, Credentials, Member, Subject};
use crate::model::{CloudError, CloudName, GroupName, Machine, MachineName, MemberId, Phase, Text};

#[derive(Debug)]
pub struct Entry {
    pub name: MachineName,
    pub cloud: CloudName,
    pub group: GroupName,
    /// `None` when its group is not configured.
    pub member: Option<MemberId>,
    pub state: State,
    /// When it entered its stage.
    pub since: Instant,
    /// When this process ordered it.
    pub ordered: Option<Instant>,
    /// The cloud's credentials when its machine was last listed, or when its create was sent.
    pub seen_with: Credentials,
    /// For a successor that this process has ordered: the old machine, as its mark names it.
    pub(super) ordered_for: Option<Text>,
    /// The autoscaler is shown it in its member's retiring twin.
    pub is_retiring: bool,
    pub node: NodeLink,
    pub calls: Calls,
}

#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly every entry is of the large one"
)]
pub enum State {
    /// A placeholder, for which no machine is known yet.
    Ordered(UnknownOutcome),
    /// An order that is no longer wanted. A create for it may yet land, so it holds its room.
    Withdrawn(UnknownOutcome),
    /// A placeholder that cannot be filled. It stays until the autoscaler deletes it, since that
    /// is what makes the autoscaler try another group.
    Failed(Box<CloudError>),
    Made(Record),
}

/// When a create last ended without a clear answer, if one has.
pub type UnknownOutcome = Option<Instant>;

/// A machine as the cloud last showed it.
#[derive(Debug)]
pub struct Record {
    pub machine: Machine,
    pub life: Life,
    /// The stamp of the newest word on it from the cloud.
    pub stamp: Stamp,
    /// It has to be read by id, as when a listing has missed it.
    pub needs_read: bool,
    /// The last listing contradicted its state.
    pub contradicted: bool,
    pub absence: Option<Box<Absence>>,
}

/// `released` means that the autoscaler has been told that the machine is deleted.
#[derive(Debug)]
pub enum Life {
    Creating,
    Running,
    Stopped,
    /// The autoscaler has asked for its delete.
    Deleting(Box<DeleteRequest>),
    /// Its creation has failed, so davit deletes it. The autoscaler may ask for that too.
    Broken(Option<Box<DeleteRequest>>),
    /// Someone else is deleting it.
    Vanishing {
        released: bool,
    },
    /// Remembered so that its Node keeps its group and a stale listing cannot bring it back.
    Gone {
        released: bool,
    },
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

#[derive(Debug)]
pub struct DeleteRequest {
    pub caller: Caller,
    pub at: Instant,
    /// It named the machine's real Node, which the autoscaler drains first.
    pub drained: bool,
    /// The caller's word no longer clears the delete.
    pub needs_taint: bool,
    /// When its Node was last read, it had volumes to detach.
    pub is_detaching: bool,
}

/// The calls for an entry that are in flight, and when the next may go out.
#[derive(Debug)]
pub struct Calls {
    /// A create, delete or resize.
    pub write: Write,
    pub finish: bool,
    pub read: bool,
    pub due: Instant,
    /// In a row, since it entered its stage.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    None,
    Started,
    /// A delete has passed the fence, and cannot be called back.
    Cleared,
}

/// What the autoscaler's loops have shown of the machine's Node.
#[derive(Debug)]
pub struct NodeLink {
    /// The loop in which the entry was made.
    pub known_in: Loop,
    pub sighting: Option<Sighting>,
    /// The last loop with a Node that may be its own but cannot be tied to it.
    pub contested_in: Option<Loop>,
}

#[derive(Debug)]
pub struct Sighting {
    pub name: Text,
    pub provider_id: Text,
    /// The providerID holds the machine's id, so the match does not rest on the name.
    pub by_id: bool,
    pub seen_in: Loop,
    pub first_seen: Instant,
    pub labels_settled: bool,
}

impl Record {
    pub(super) fn new(machine: Machine, stamp: Stamp) -> Self {
        Self {
            life: machine.phase.into(),
            machine,
            stamp,
            needs_read: false,
            contradicted: false,
            absence: None,
        }
    }

    pub(super) fn settle(&mut self) {
        (self.needs_read, self.contradicted) = (false, false);
    }
}

impl From<Phase> for Life {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Unfinished => Self::Creating,
            Phase::Running => Self::Running,
            Phase::Stopped => Self::Stopped,
            Phase::Deleting => Self::Vanishing { released: false },
        }
    }
}

impl Life {
    fn stage(&self) -> Stage {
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

impl Entry {
    /// An entry in no member.
    pub(super) fn new(
        (cloud, group, name): (&CloudName, &GroupName, MachineName),
        state: State,
        known_in: Loop,
        now: Instant,
    ) -> Self {
        Self {
            name,
            cloud: cloud.clone(),
            group: group.clone(),
            member: None,
            state,
            since: now,
            ordered: None,
            seen_with: Credentials::default(),
            ordered_for: None,
            is_retiring: false,
            node: NodeLink {
                known_in,
                sighting: None,
                contested_in: None,
            },
            calls: Calls {
                write: Write::None,
                finish: false,
                read: false,
                due: now,
                failures: 0,
            },
        }
    }

    pub fn successor(
        member: &Member,
        name: MachineName,
        old: Text,
        current: Loop,
        now: Instant,
    ) -> Self {
        let identity = (&member.spec.cloud, &member.spec.name, name);
        Self {
            member: Some(member.id.clone()),
            ordered: Some(now),
            ordered_for: Some(old),
            ..Self::new(identity, State::Ordered(None), current, now)
        }
    }

    /// The machine whose successor it is or was.
    pub fn replaces(&self) -> Option<&Text> {
        let marked = self.machine().and_then(|it| it.replaces.as_ref());
        marked.or(self.ordered_for.as_ref())
    }

    /// The autoscaler has not asked for it, so it learns of it only once the cloud has accepted.
    pub fn is_successor_order(&self) -> bool {
        self.stage() == Stage::Ordered && self.ordered_for.is_some()
    }

    pub(super) fn set_state(&mut self, state: State, now: Instant) {
        self.state = state;
        self.restart(now);
    }

    /// Moves a machine to another stage. In its own stage it stays as it is.
    pub(super) fn enter(&mut self, mut life: Life, now: Instant) {
        if let Life::Vanishing { released } | Life::Gone { released } = &mut life {
            *released = self.is_released();
        }
        if let Some(record) = self.record_mut()
            && record.life.stage() != life.stage()
        {
            record.life = life;
            self.restart(now);
        }
    }

    fn restart(&mut self, now: Instant) {
        (self.since, self.calls.due, self.calls.failures) = (now, now, 0);
    }

    pub(super) fn record_mut(&mut self) -> Option<&mut Record> {
        match &mut self.state {
            State::Made(record) => Some(record),
            _ => None,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.state {
            State::Made(record) => Some(record),
            _ => None,
        }
    }

    pub fn machine(&self) -> Option<&Machine> {
        Some(&self.record()?.machine)
    }

    pub fn absence(&self) -> Option<&Absence> {
        self.record()?.absence.as_deref()
    }

    pub fn stage(&self) -> Stage {
        match &self.state {
            State::Ordered(_) => Stage::Ordered,
            State::Withdrawn(_) => Stage::Withdrawn,
            State::Failed(_) => Stage::Failed,
            State::Made(record) => record.life.stage(),
        }
    }

    /// The stage for others to see. A machine whose Node has appeared runs, whatever a poll has shown.
    pub fn shown_stage(&self) -> Stage {
        match self.stage() {
            Stage::Creating if self.node.sighting.is_some() => Stage::Running,
            stage => stage,
        }
    }

    /// Whether it is, or is expected to become, a machine of its group.
    pub fn is_live(&self) -> bool {
        use Stage::*;
        matches!(self.stage(), Ordered | Creating | Running | Stopped)
    }

    pub fn subject(&self) -> Subject {
        Subject {
            cloud: Some(self.cloud.clone()),
            group: Some(self.group.clone()),
            member: self.member.clone(),
            machine: Some(self.name.clone()),
        }
    }

    /// The name that its Node has, or would have.
    pub fn node_name(&self) -> Text {
        match &self.node.sighting {
            Some(sighting) => sighting.name.clone(),
            None => self.name.text(),
        }
    }

    /// Its Node, if the autoscaler has shown it lately.
    pub fn node_in(&self, current: Loop) -> Option<&Sighting> {
        let sighting = self.node.sighting.as_ref();
        sighting.filter(|it| it.seen_in.is_recent_in(current))
    }

    pub fn is_contested_in(&self, current: Loop) -> bool {
        (self.node.contested_in).is_some_and(|it| it.is_recent_in(current))
    }

    pub fn unknown_outcome(&self) -> UnknownOutcome {
        match self.state {
            State::Ordered(since) | State::Withdrawn(since) => since,
            _ => None,
        }
    }

    pub fn is_writing(&self) -> bool {
        self.calls.write != Write::None
    }

    /// Whether it is an order that the cloud cannot have heard of.
    pub fn is_unsent(&self) -> bool {
        matches!(self.state, State::Ordered(None)) && !self.is_writing()
    }

    /// Whether it is a machine that was ordered here and may yet get a Node.
    pub fn is_on_its_way(&self, provision_time: Duration, now: Instant) -> bool {
        matches!(self.stage(), Stage::Creating | Stage::Running)
            && self.node.sighting.is_none()
            && self.ordered.is_some_and(|at| now < at + provision_time)
    }

    pub fn awaits_delete(&self) -> bool {
        matches!(self.stage(), Stage::Deleting | Stage::Broken)
    }

    pub fn delete_request(&self) -> Option<&DeleteRequest> {
        match &self.record()?.life {
            Life::Deleting(request) | Life::Broken(Some(request)) => Some(request),
            _ => None,
        }
    }

    /// Whether the autoscaler has been told that it is deleted.
    pub fn is_released(&self) -> bool {
        match self.record().map(|record| &record.life) {
            Some(Life::Vanishing { released } | Life::Gone { released }) => *released,
            _ => self.delete_request().is_some(),
        }
    }

    /// Whether a read that began at `stamp` is newer than all that is known of it.
    pub fn predates(&self, stamp: Stamp) -> bool {
        self.record().is_none_or(|record| record.stamp < stamp)
    }

    /// Whether the cloud has to be asked what has become of its machine.
    pub fn is_in_question(&self) -> bool {
        let is_deleted_by_us = self.awaits_delete() && self.absence().is_none();
        self.record().is_some_and(|it| it.needs_read) && !is_deleted_by_us
            || self.stage() == Stage::Vanishing
    }

    /// Whether the planner has to look at it.
    pub fn is_unsettled(&self) -> bool {
        self.record().is_none_or(|it| {
            it.needs_read
                || it.absence.is_some()
                || !matches!(it.life, Life::Running | Life::Stopped)
        })
    }
}
