//! Answers that need more than one part. None of them changes anything.

mod bounds;
mod controls;
mod deleted_nodes;
mod holds;
mod instances;
mod local_volumes;
mod minimum;
mod pricing;
mod purchase;
mod snapshot;
mod spend;
mod standing;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::groups::Unavailability;
use super::machines::Entries;
use super::nodes::{Identified, identify};
use super::purchases::QUIET;
use super::{
    Caller, Clouds, ClusterView, Entry, GroupState, Groups, Key, Leadership, Ledger, Machines,
    Member, NodeRef, Nodes, Purchases, Replacements, Stage,
};
pub use bounds::GroupView;
pub use instances::{Instance, InstanceState};
pub use pricing::Resources;
pub use spend::Remaining;
pub use standing::{Fate, Joiner, Standing, Vacancy};

/// The fleet at one moment, for reading.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub machines: &'a Machines,
    pub groups: &'a Groups,
    pub nodes: &'a Nodes,
    pub cluster: &'a ClusterView,
    pub clouds: &'a Clouds,
    pub leadership: &'a Leadership,
    pub ledger: &'a Ledger,
    pub purchases: &'a Purchases,
    pub replacements: &'a Replacements,
    pub now: Instant,
    pub calendar: Timestamp,
}

impl<'a> View<'a> {
    pub fn is_active(self) -> bool {
        self.leadership.is_active(self.now)
    }

    /// Whether requests that were sent before the last stall may still be unread.
    pub fn has_backlog(self) -> bool {
        self.leadership.backlog_until(self.now).is_some()
    }

    pub fn unavailability(self, member: &'a Member) -> Option<Unavailability<'a>> {
        self.groups.unavailability(member, self.clouds, self.now)
    }

    pub(super) fn identify(self, node: &NodeRef) -> Identified {
        identify(node, self.machines, self.clouds, self.nodes.current())
    }

    pub(super) fn entries_in(self, group: &'a GroupState) -> impl Entries<'a> {
        (group.members.iter()).flat_map(move |id| self.machines.of_member(id))
    }

    pub(super) fn member_of(self, entry: &Entry) -> Option<&'a Member> {
        self.groups.member(entry.member.as_ref()?)
    }

    /// Until when a call other than a leader's Refresh had better wait for a listing, if at all.
    pub fn awaits_listing(self, caller: Caller) -> Option<Instant> {
        // A leader's loop must not stall on each of its many calls.
        if self.leadership.is_leader(caller) && self.groups.published_at().is_some() {
            return None;
        }
        (self.clouds).awaited_since(self.leadership.arrival_of(caller)?, self.now)
    }

    /// Whether the cloud's verdict on an order is still out, and if so until when at the latest.
    pub fn awaits_verdict(self, key: Key, latest: Instant) -> Option<Instant> {
        let entry = self.machines.get(key)?;
        match entry.stage() {
            Stage::Ordered => Some(latest),
            Stage::Creating => self.member_of(entry)?.canary_clears_at(),
            _ => None,
        }
    }

    /// For how much longer a burst of pods counts as arriving.
    pub fn rest_of_burst(self) -> Option<Duration> {
        let last = self.cluster.last_unschedulable()?;
        let since = Duration::try_from(self.calendar.duration_since(last)).ok()?;
        QUIET.checked_sub(since).filter(|rest| !rest.is_zero())
    }

    /// Whether a create or a delete is in flight or has yet to go out for the first time.
    pub fn has_writes_pending(self) -> bool {
        self.machines.unsettled().any(|(_, entry)| {
            let waits = match entry.stage() {
                Stage::Ordered => self.is_active() && self.clouds.takes_orders(&entry.cloud),
                Stage::Deleting => self.clouds.may_write_to(entry),
                _ => false,
            };
            entry.is_writing() || waits && entry.calls.failures == 0
        })
    }
}
