//! What the machines cost an hour, and what the caps and limits leave to buy.

use super::View;
use crate::fleet::{GroupState, Member};
use crate::model::{Limits, Size, affordable};

/// What a group may still spend, beside its number of machines.
#[derive(Clone, Copy)]
pub struct Remaining {
    /// What the tighter of its own and the cluster's cap leaves an hour, if there is a cap.
    pub hourly: Option<f64>,
    pub limits: Limits,
}

impl Remaining {
    /// How many of the member's machines it buys.
    pub fn buys(self, member: &Member) -> u32 {
        self.within_cap(member).min(self.within_limits(member))
    }

    pub fn within_cap(self, member: &Member) -> u32 {
        affordable(member.whole_price(), self.hourly)
    }

    pub fn within_limits(self, member: &Member) -> u32 {
        self.limits
            .holds(member.template.size().unwrap_or_default())
    }
}

impl<'a> View<'a> {
    /// Orders count, and so do machines until they are gone. One with no price counts as nothing.
    pub fn spend_of(self, group: &GroupState) -> f64 {
        self.groups.spend_of(group, self.machines).hourly
    }

    pub fn remaining(self, group: &GroupState) -> Remaining {
        let of_group = group.spec.max_hourly_cost.map(|cap| {
            let spend = self.groups.spend_of(group, self.machines);
            cap - self.groups.under_a_cap(spend, self.machines)
        });
        let caps = of_group.into_iter().chain(self.cluster_budget_left());

        Remaining {
            hourly: caps.reduce(f64::min).map(|left| left.max(0.0)),
            limits: self.limits_left(group),
        }
    }

    pub(super) fn cluster_budget_left(self) -> Option<f64> {
        let cap = self.groups.max_hourly_cost()?;
        let spend = self.groups.total_spend(self.machines) + self.clouds.leftover_spend();
        Some(cap - self.groups.under_a_cap(spend, self.machines))
    }

    fn limits_left(self, group: &GroupState) -> Limits {
        let limits = group.spec.limits;
        if limits == Limits::default() {
            return limits;
        }
        limits.less(self.size_in(group))
    }

    /// A machine of a type that is no longer known counts as the group's largest.
    pub fn size_in(self, group: &GroupState) -> Size {
        let members = || self.groups.members_of(group);
        let sizes = members().filter_map(|member| member.template.size());
        let largest = sizes.fold(Size::default(), Size::max);

        let mut used = Size::default();
        for member in members() {
            let counts = self.machines.counts(&member.id);
            let size = member.template.size().unwrap_or(largest);
            used = used + size * f64::from(counts.live + counts.uncertain);
        }
        used
    }

    /// The member that the group would buy a single small pod from.
    pub fn next_member(self, group: &'a GroupState) -> Option<&'a Member> {
        let left = self.remaining(group);
        let members = self.groups.members_of(group);
        self.best_of(
            members.filter(|member| self.unavailability(member).is_none() && left.buys(member) > 0),
        )
    }

    /// The cheapest in the best tier, or without prices the smallest.
    pub fn best_of(self, members: impl Iterator<Item = &'a Member>) -> Option<&'a Member> {
        let tier = |member| self.groups.tier_of(member);
        members.min_by(|one, other| tier(one).cmp(&tier(other)).then(one.by_price(other)))
    }
}
