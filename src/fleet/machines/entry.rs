//! One machine, from its order until a while after it is gone.

use std::time::Duration;

use tokio::time::Instant;

use super::state::UnknownOutcome;
use super::{Absence, DeleteRequest, MachineState, Record, Stage, State};
use crate::fleet::context::Stamp;
use crate::fleet::nodes::Loop;
use crate::fleet::{Credentials, Member, Subject};
use crate::model::{CloudName, GroupName, Machine, MachineName, MemberId, Text};

#[derive(Debug)]
pub struct Entry {
    pub name: MachineName,
    pub cloud: CloudName,
    pub group: GroupName,
    /// This is `None` when the entry's group is not configured.
    pub member: Option<MemberId>,
    pub state: State,
    /// When the entry reached its current stage.
    pub since: Instant,
    /// When this process ordered the machine, if it did.
    pub ordered: Option<Instant>,
    /// The cloud's credentials when the machine was last listed, or when its create was sent.
    pub seen_with: Credentials,
    /// For a successor that this process has ordered, the old machine as its `davit/replaces` label
    /// names it.
    pub(super) ordered_for: Option<Text>,
    /// The autoscaler sees the machine in its member's retiring twin, and not in the member itself.
    pub is_retiring: bool,
    pub node: NodeLink,
    pub calls: Calls,
}

/// The calls for an entry that are in flight, and when the next may go out.
#[derive(Debug)]
pub struct Calls {
    pub write: Write,
    pub finish: bool,
    pub read: bool,
    pub next_attempt: Instant,
    /// How many calls in a row have failed since the entry reached its current stage.
    pub failures: u32,
}

/// How far a create, delete or resize has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    None,
    Started,
    /// A delete has passed the fence, and can no longer be cancelled.
    Cleared,
}

/// What the autoscaler's loops have shown of the machine's Node.
#[derive(Debug)]
pub struct NodeLink {
    /// The loop in which the entry was added.
    pub known_in: Loop,
    pub sighting: Option<Sighting>,
    /// The last loop with a Node that may be on the machine, but cannot be matched to it.
    pub contested_in: Option<Loop>,
}

/// The machine's Node, as the autoscaler last showed it.
#[derive(Debug)]
pub struct Sighting {
    pub name: Text,
    pub provider_id: Text,
    /// The providerID holds the machine's id, so the match does not depend on the name.
    pub by_id: bool,
    pub seen_in: Loop,
    pub first_seen: Instant,
    /// The Node is old enough to have all the labels that it will get.
    pub labels_settled: bool,
}

impl Entry {
    /// An entry that is in no member yet.
    pub(super) fn new(
        cloud: &CloudName,
        group: &GroupName,
        name: MachineName,
        state: State,
        known_in: Loop,
        now: Instant,
    ) -> Self {
        let node = NodeLink {
            known_in,
            sighting: None,
            contested_in: None,
        };
        let calls = Calls {
            write: Write::None,
            finish: false,
            read: false,
            next_attempt: now,
            failures: 0,
        };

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
            node,
            calls,
        }
    }

    /// An order for a machine that is to replace `old`.
    pub fn successor(
        member: &Member,
        name: MachineName,
        old: Text,
        current: Loop,
        now: Instant,
    ) -> Self {
        let group = &member.spec;
        let state = State::Ordered(None);
        Self {
            member: Some(member.id.clone()),
            ordered: Some(now),
            ordered_for: Some(old),
            ..Self::new(&group.cloud, &group.name, name, state, current, now)
        }
    }

    /// The machine whose successor it is or was.
    pub fn replaces(&self) -> Option<&Text> {
        let from_label = self.machine().and_then(|machine| machine.replaces.as_ref());
        from_label.or(self.ordered_for.as_ref())
    }

    /// Whether it is an order for a successor. The autoscaler has not asked for such a machine, so
    /// it learns of it only once the cloud has accepted the order.
    pub fn is_successor_order(&self) -> bool {
        self.stage() == Stage::Ordered && self.ordered_for.is_some()
    }

    pub(super) fn set_state(&mut self, state: State, now: Instant) {
        self.state = state;
        self.begin_stage(now);
    }

    /// Moves a machine to another stage. Nothing changes if it is in that stage already.
    pub(super) fn enter(&mut self, mut state: MachineState, now: Instant) {
        if let MachineState::Vanishing { released } | MachineState::Gone { released } = &mut state {
            *released = self.is_released();
        }

        if let Some(record) = self.record_mut()
            && record.state.stage() != state.stage()
        {
            record.state = state;
            self.begin_stage(now);
        }
    }

    fn begin_stage(&mut self, now: Instant) {
        self.since = now;
        self.calls.next_attempt = now;
        self.calls.failures = 0;
    }

    pub(super) fn record_mut(&mut self) -> Option<&mut Record> {
        match &mut self.state {
            State::Created(record) => Some(record),
            _ => None,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.state {
            State::Created(record) => Some(record),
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
            State::Created(record) => record.state.stage(),
        }
    }

    /// The stage that davit reports. A machine whose Node has appeared is running, whatever the
    /// last poll has shown.
    pub fn shown_stage(&self) -> Stage {
        match self.stage() {
            Stage::Creating if self.node.sighting.is_some() => Stage::Running,
            stage => stage,
        }
    }

    /// Whether it is, or is expected to become, a machine of its group.
    pub fn is_live(&self) -> bool {
        matches!(
            self.stage(),
            Stage::Ordered | Stage::Creating | Stage::Running | Stage::Stopped
        )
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

    /// Its Node, if the autoscaler has shown it in a recent loop.
    pub fn node_in(&self, current: Loop) -> Option<&Sighting> {
        let sighting = self.node.sighting.as_ref();
        sighting.filter(|sighting| sighting.seen_in.is_recent_in(current))
    }

    /// Whether a recent loop has shown a Node that may be on the machine, but cannot be matched to it.
    pub fn is_contested_in(&self, current: Loop) -> bool {
        self.node
            .contested_in
            .is_some_and(|contested_in| contested_in.is_recent_in(current))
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

    /// Whether it is an order that cannot have reached the cloud.
    pub fn is_unsent(&self) -> bool {
        matches!(self.state, State::Ordered(None)) && !self.is_writing()
    }

    /// Whether it is a machine that this process ordered and that may yet get a Node.
    pub fn is_on_its_way(&self, provision_time: Duration, now: Instant) -> bool {
        matches!(self.stage(), Stage::Creating | Stage::Running)
            && self.node.sighting.is_none()
            && self.ordered.is_some_and(|at| now < at + provision_time)
    }

    pub fn awaits_delete(&self) -> bool {
        matches!(self.stage(), Stage::Deleting | Stage::Broken)
    }

    pub fn delete_request(&self) -> Option<&DeleteRequest> {
        match &self.record()?.state {
            MachineState::Deleting(request) | MachineState::Broken(Some(request)) => Some(request),
            _ => None,
        }
    }

    /// Whether the autoscaler has been told that the machine is deleted.
    pub fn is_released(&self) -> bool {
        match self.record().map(|record| &record.state) {
            Some(MachineState::Vanishing { released } | MachineState::Gone { released }) => {
                *released
            }
            _ => self.delete_request().is_some(),
        }
    }

    /// Whether all that davit knows about the machine is older than a read that began at `stamp`.
    pub fn predates(&self, stamp: Stamp) -> bool {
        self.record().is_none_or(|record| record.stamp < stamp)
    }

    /// Whether davit has to ask the cloud what has become of the machine.
    pub fn needs_confirmation(&self) -> bool {
        if self.stage() == Stage::Vanishing {
            return true;
        }

        // The outcome of davit's own delete will answer the question.
        let is_deleted_by_davit = self.awaits_delete() && self.absence().is_none();
        let needs_read = self.record().is_some_and(|record| record.needs_read);
        needs_read && !is_deleted_by_davit
    }

    /// Whether the planner has to look at the entry.
    pub fn is_unsettled(&self) -> bool {
        let Some(record) = self.record() else {
            return true;
        };

        let is_steady = matches!(record.state, MachineState::Running | MachineState::Stopped);
        !is_steady || record.needs_read || record.absence.is_some()
    }
}
