//! Works out the minimum and maximum that each member reports. The members of a group share its
//! remaining capacity.

use std::collections::BTreeSet;

use super::View;
use crate::fleet::{Entry, GroupState, Member};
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
        let capacity = self.remaining_capacity_of(group);
        let remaining = self.remaining(group);
        let is_all_unavailable = self.is_whole_group_unavailable(group);

        let members: Vec<_> = self.groups.members_of(group).collect();
        let minimums = self.minimums(group, &members, is_all_unavailable);

        let mut bounds = Vec::with_capacity(members.len());
        for (member, min_size) in members.into_iter().zip(minimums) {
            // If the whole group is unavailable, a refused member keeps its capacity, so that the
            // autoscaler reports a failure and not a full group. A member that withholds failures
            // does not, because a failed order would make the autoscaler write off the machines
            // that are on their way.
            let may_grow = match self.unavailability(member) {
                None => true,
                Some(cause) => {
                    cause.was_refused && is_all_unavailable && !member.withholds_failures
                }
            };
            let growth = if may_grow {
                capacity.min(remaining.buys(member))
            } else {
                0
            };

            bounds.push(GroupView {
                id: member.id.clone(),
                min_size,
                max_size: min_size.max(self.size_of(member) + growth),
            });
        }
        bounds
    }

    pub(in crate::fleet) fn size_of(self, member: &Member) -> u32 {
        self.machines.counts(&member.id).size()
    }

    /// The bounds of a member's retiring twin: a second node group that holds the member's retiring
    /// machines, and can only scale down.
    pub fn retiring_bounds(self, member: &str) -> GroupView {
        GroupView {
            id: format!("{member}{}", names::RETIRING_SUFFIX).into(),
            min_size: 0,
            max_size: self.machines.counts(member).retiring,
        }
    }

    /// How many of the group's machines are successors whose old machine is still there.
    pub fn successors_in(self, group: &GroupState) -> u32 {
        let is_in_group = |entry: &Entry| entry.is_live() && entry.group == group.spec.name;

        // Several old machines may share one successor.
        let mut successors = BTreeSet::new();
        for (old, row) in self.replacements.iter() {
            if !self.machines.get(old).is_some_and(is_in_group) {
                continue;
            }
            let Some(name) = row.successor() else {
                continue;
            };

            let mut named = self.machines.with_name(name);
            let successor = named.find(|(_, entry)| entry.is_live() && entry.machine().is_some());
            if let Some((key, _)) = successor {
                successors.insert(key);
            }
        }
        successors.len() as u32
    }

    pub fn live_in(self, group: &GroupState) -> u32 {
        let members = group.members.iter();
        members.map(|id| self.machines.counts(id).live).sum()
    }

    /// The group's remaining capacity, which is how many more machines it may order.
    pub fn remaining_capacity_of(self, group: &GroupState) -> u32 {
        if self.may_be_paused(&group.spec.name) {
            return 0;
        }

        let counts = group.members.iter().map(|id| self.machines.counts(id));
        let machines: u32 = counts.map(|counts| counts.live + counts.uncertain).sum();
        let orphans = self.nodes.orphans_of(&group.spec.name);

        let (_, max_size) = self.groups.limits_of(group);
        let below_maximum = max_size.saturating_sub(machines + orphans);
        below_maximum.min(group.allowance(self.machines, self.now))
    }
}
