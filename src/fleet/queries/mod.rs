//! Answers the questions that need more than one part of the fleet. No query changes anything.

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
pub use standing::{DriftStatus, InheritedMachine, MissingMachine, OrderProgress};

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

    /// Whether every member of the group is unavailable.
    pub(super) fn is_whole_group_unavailable(self, group: &'a GroupState) -> bool {
        self.groups
            .members_of(group)
            .all(|member| self.unavailability(member).is_some())
    }

    pub(super) fn identify(self, node: &NodeRef) -> Identified {
        identify(node, self.machines, self.clouds, self.nodes.current())
    }

    pub(super) fn entries_in(self, group: &'a GroupState) -> impl Entries<'a> {
        group
            .members
            .iter()
            .flat_map(move |id| self.machines.of_member(id))
    }

    pub(super) fn member_of(self, entry: &Entry) -> Option<&'a Member> {
        self.groups.member(entry.member.as_ref()?)
    }

    /// Until when a call other than a leader's Refresh should wait for a listing, if at all.
    pub fn awaits_listing(self, caller: Caller) -> Option<Instant> {
        // A leader's loop must not stall on each of its many calls.
        if self.leadership.is_leader(caller) && self.groups.published_at().is_some() {
            return None;
        }

        let arrival = self.leadership.arrival_of(caller)?;
        self.clouds.awaited_since(arrival, self.now)
    }

    /// If the cloud may still refuse an order, until when to wait for that. An order that the cloud
    /// has not answered yet is awaited until `latest`.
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
        let quiet_for = Duration::try_from(self.calendar.duration_since(last)).ok()?;
        if quiet_for >= QUIET {
            return None;
        }
        Some(QUIET - quiet_for)
    }

    /// Whether a create or a delete is in flight or has yet to go out for the first time.
    pub fn has_writes_pending(self) -> bool {
        self.machines.unsettled().any(|(_, entry)| {
            let can_go_out = match entry.stage() {
                Stage::Ordered => self.is_active() && self.clouds.takes_orders(&entry.cloud),
                Stage::Deleting => self.clouds.may_write_to(entry),
                _ => false,
            };
            let awaits_first_attempt = can_go_out && entry.calls.failures == 0;
            entry.is_writing() || awaits_first_attempt
        })
    }
}
