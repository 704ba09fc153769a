//! How the members of a group share its minimum and maximum.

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
        let (room, members) = (self.room_in(group), || self.groups.members_of(group));
        let unavailable: Vec<_> = members().map(|it| self.unavailability(it)).collect();
        let is_all_closed = unavailable.iter().all(Option::is_some);
        let left = self.budget_left(group);
        // A failed order would make the autoscaler write off the machines that a member awaits.
        let may_fail = |member: &Member| !member.withholds_failures;
        let shortfall = self.shortfall_of(group);
        let fills_shortfall = match shortfall {
            0 => None,
            _ if is_all_closed => members().find(|it| may_fail(it)),
            _ => self.next_member(group),
        };
        let size_of = |member: &Member| {
            let counts = self.machines.counts(&member.id);
            counts.live - counts.retiring
        };
        let mut unassigned = (self.groups.limits_of(group).0).min(members().map(size_of).sum());
        // The autoscaler removes nothing from a member at its minimum, not even a machine that never
        // joined. The minimum therefore goes to the machines with a Node first, other than to
        // successors that stand in for no machine yet.
        let joined = |member: &Member| member.joined.min(size_of(member));
        let mut for_joined = unassigned.min(members().map(joined).sum());
        unassigned -= for_joined;
        let mut views = Vec::with_capacity(unavailable.len());
        for (member, unavailable) in members().zip(unavailable) {
            let size = size_of(member);
            let first_share = joined(member).min(for_joined);
            let second_share = (size - first_share).min(unassigned);
            (for_joined, unassigned) = (for_joined - first_share, unassigned - second_share);
            let mut min_size = first_share + second_share;
            let affordable = member.affordable(left);
            if fills_shortfall.is_some_and(|it| it.id == member.id) {
                min_size += shortfall.min(affordable);
            }
            // With nowhere else to go, a refused member keeps its room, so that the autoscaler
            // reports a failure and not a full group.
            let has_room =
                unavailable.is_none_or(|it| it.was_refused && is_all_closed && may_fail(member));
            views.push(GroupView {
                id: member.id.clone(),
                min_size,
                max_size: min_size.max(size + if has_room { room.min(affordable) } else { 0 }),
            });
        }
        views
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
        successors.count() as u32
    }

    /// How many machines the group lacks for its minimum, as far as that is certain.
    fn shortfall_of(self, group: &GroupState) -> u32 {
        if !self.clouds.is_in_step(&group.spec.cloud) {
            return 0;
        }
        let counts = group.members.iter().map(|id| self.machines.counts(id));
        let held: u32 = counts.map(|it| it.live + it.successor_orders).sum();
        let held = held + self.nodes.orphans_of(&group.spec.name);
        self.groups.limits_of(group).0.saturating_sub(held)
    }

    pub fn live_in(self, group: &GroupState) -> u32 {
        (group.members.iter().map(|id| self.machines.counts(id).live)).sum()
    }

    /// How many more machines the group may order.
    pub fn room_in(self, group: &GroupState) -> u32 {
        let counts = group.members.iter().map(|id| self.machines.counts(id));
        let held: u32 = counts.map(|counts| counts.live + counts.uncertain).sum();
        let held = held + self.nodes.orphans_of(&group.spec.name);
        let room = self.groups.limits_of(group).1.saturating_sub(held);
        room.min(group.allowance(self.machines, self.now))
    }
}
