//! How the members of a group share its maximum.

use std::collections::BTreeSet;

use super::View;
use crate::fleet::{GroupState, Member};
use crate::model::{MemberId, names};

/// A member as the autoscaler sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupView {
    pub id: MemberId,
    pub min_size: u32,
    pub max_size: u32,
}

impl<'a> View<'a> {
    /// The bounds of each of a group's members, in order.
    pub fn bounds_in(self, group: &'a GroupState) -> Vec<GroupView> {
        let room = self.room_in(group);
        let left = self.remaining(group);
        let members = Vec::from_iter(self.groups.members_of(group));
        let is_all_closed = members
            .iter()
            .all(|member| self.unavailability(member).is_some());
        let minimums = self.minimums(group, &members, is_all_closed);

        let mut views = Vec::with_capacity(members.len());
        for (member, min_size) in members.into_iter().zip(minimums) {
            // With nowhere else to go, a refused member keeps its room, so that the autoscaler
            // reports a failure and not a full group. A failed order would make it write off the
            // machines that a member awaits, though.
            let has_room = self
                .unavailability(member)
                .is_none_or(|why| why.was_refused && is_all_closed && !member.withholds_failures);
            let growth = if has_room {
                room.min(left.buys(member))
            } else {
                0
            };

            views.push(GroupView {
                id: member.id.clone(),
                min_size,
                max_size: min_size.max(self.size_of(member) + growth),
            });
        }
        views
    }

    pub(in crate::fleet) fn size_of(self, member: &Member) -> u32 {
        self.machines.counts(&member.id).size()
    }

    /// The twin that holds a member's retiring machines, and can only shrink.
    pub fn retiring_bounds(self, member: &str) -> GroupView {
        GroupView {
            id: format!("{member}{}", names::RETIRING_SUFFIX).into(),
            min_size: 0,
            max_size: self.machines.counts(member).retiring,
        }
    }

    /// How many of the group's machines are there beside the one that they replace.
    pub fn successors_in(self, group: &GroupState) -> u32 {
        let successors = self.replacements.iter().filter_map(|(old, row)| {
            self.machines
                .get(old)
                .filter(|it| it.is_live() && it.group == group.spec.name)?;
            let mut named = self.machines.with_name(row.successor()?);
            named.find(|(_, it)| it.is_live() && it.machine().is_some())
        });
        let keys = BTreeSet::from_iter(successors.map(|(key, _)| key));
        keys.len() as u32
    }

    pub fn live_in(self, group: &GroupState) -> u32 {
        (group.members.iter().map(|id| self.machines.counts(id).live)).sum()
    }

    /// How many more machines the group may order.
    pub fn room_in(self, group: &GroupState) -> u32 {
        if self.may_be_paused(&group.spec.name) {
            return 0;
        }

        let counts = group.members.iter().map(|id| self.machines.counts(id));
        let held: u32 = counts.map(|counts| counts.live + counts.uncertain).sum();
        let held = held + self.nodes.orphans_of(&group.spec.name);
        let room = self.groups.limits_of(group).1.saturating_sub(held);
        room.min(group.allowance(self.machines, self.now))
    }
}
