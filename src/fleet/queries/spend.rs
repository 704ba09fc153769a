//! What the machines cost per hour, and how much more the spend caps and `limits` allow.

use super::View;
use crate::fleet::{GroupState, Member};
use crate::model::{Limits, Size, affordable};

/// What a group may still buy under its spend caps and `limits`. Its maximum is a separate bound.
#[derive(Clone, Copy)]
pub struct Remaining {
    /// The hourly budget left under the tighter of the group's and the cluster's cap, if there is one.
    pub hourly: Option<f64>,
    pub limits: Limits,
}

impl Remaining {
    /// How many more of the member's machines this allows.
    pub fn buys(self, member: &Member) -> u32 {
        self.within_cap(member).min(self.within_limits(member))
    }

    pub fn within_cap(self, member: &Member) -> u32 {
        affordable(member.whole_price(), self.hourly)
    }

    pub fn within_limits(self, member: &Member) -> u32 {
        let size = member.template.size().unwrap_or_default();
        self.limits.holds(size)
    }
}

impl<'a> View<'a> {
    /// The group's hourly spend. Orders count, and so do machines until they are gone. A machine
    /// with no price counts as nothing.
    pub fn spend_of(self, group: &GroupState) -> f64 {
        self.groups.spend_of(group, self.machines).hourly
    }

    pub fn remaining(self, group: &GroupState) -> Remaining {
        let of_group = group.spec.max_hourly_cost.map(|cap| {
            let spend = self.groups.spend_of(group, self.machines);
            cap - self.groups.cost_against_cap(spend, self.machines)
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
        Some(cap - self.groups.cost_against_cap(spend, self.machines))
    }

    fn limits_left(self, group: &GroupState) -> Limits {
        let limits = group.spec.limits;
        if limits == Limits::default() {
            return limits;
        }
        limits.less(self.size_in(group))
    }

    /// The total size of the group's machines. A machine of a type that is no longer known counts as
    /// the group's largest.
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

    /// The member that the group would buy from for a single small pod.
    pub fn next_member(self, group: &'a GroupState) -> Option<&'a Member> {
        let remaining = self.remaining(group);
        let members = self.groups.members_of(group);
        self.best_of(members.filter(|member| self.can_buy(member, remaining)))
    }

    /// Whether the member is available, and `remaining` allows at least one of its machines.
    pub(super) fn can_buy(self, member: &'a Member, remaining: Remaining) -> bool {
        self.unavailability(member).is_none() && remaining.buys(member) > 0
    }

    /// The cheapest member in the best tier. Without prices, it is the smallest.
    pub fn best_of(self, members: impl Iterator<Item = &'a Member>) -> Option<&'a Member> {
        let tier = |member| self.groups.tier_of(member);
        members.min_by(|one, other| tier(one).cmp(&tier(other)).then(one.by_price(other)))
    }
}
