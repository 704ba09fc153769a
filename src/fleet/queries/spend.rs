//! What the machines cost an hour, and what the caps leave to buy.

use super::View;
use crate::fleet::{GroupState, Member};

/// Keeps a cap of exactly three machines from buying two.
const ROUNDING: f64 = 1e-9;

impl<'a> View<'a> {
    /// Orders count, and so do machines until they are gone. One with no price counts as nothing.
    pub fn spend_of(self, group: &GroupState) -> f64 {
        let members = self.groups.members_of(group);
        members.map(|member| member.spend(self.machines)).sum()
    }

    /// What the tighter of the group's and the cluster's cap leaves an hour, if there is a cap.
    pub fn budget_left(self, group: &GroupState) -> Option<f64> {
        let of_group = (group.spec.max_hourly_cost).map(|cap| cap - self.spend_of(group));
        let left = of_group
            .into_iter()
            .chain(self.cluster_budget_left())
            .reduce(f64::min);
        left.map(|left| left.max(0.0))
    }

    pub(super) fn cluster_budget_left(self) -> Option<f64> {
        let cap = self.groups.max_hourly_cost()?;
        Some(cap - self.groups.total_spend(self.machines) - self.clouds.leftover_cost())
    }

    /// The member that the group would buy a single small pod, or its minimum, from.
    pub fn next_member(self, group: &'a GroupState) -> Option<&'a Member> {
        let left = self.budget_left(group);
        let open = (self.groups.members_of(group))
            .filter(|it| self.unavailability(it).is_none() && it.affordable(left) > 0);
        self.best_of(open)
    }

    /// The cheapest in the best tier.
    pub fn best_of(self, members: impl Iterator<Item = &'a Member>) -> Option<&'a Member> {
        let tier = |member| self.groups.tier_of(member);
        members.min_by(|a, b| tier(a).cmp(&tier(b)).then(a.by_price(b)))
    }
}

impl Member {
    /// How many of its machines the rest of a budget buys.
    pub fn affordable(&self, budget_left: Option<f64>) -> u32 {
        match (budget_left, self.hourly()) {
            (None, _) => u32::MAX,
            (Some(_), None) => 0,
            (Some(left), Some(hourly)) => ((left + ROUNDING) / hourly) as u32,
        }
    }
}
