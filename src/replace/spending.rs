//! Counts the orders of one plan, so that it does not use the same remaining capacity twice.

use std::collections::BTreeMap;

use super::context::Context;
use super::{Member, Snapshot, Wait};
use crate::model::{GroupName, Reason, affordable};

/// What this plan has ordered, or is about to order.
#[derive(Clone)]
pub struct Spending {
    /// What remains of the cluster's hourly spend cap.
    cluster_budget_left: Option<f64>,
    by_group: BTreeMap<GroupName, Orders>,
}

#[derive(Clone, Copy, Default)]
struct Orders {
    machines: u32,
    hourly_cost: f64,
}

impl Spending {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            cluster_budget_left: snapshot.budget_left,
            by_group: BTreeMap::new(),
        }
    }

    /// Checks that one more machine of `member` can be ordered.
    pub fn check_order(
        &self,
        context: &Context,
        member: &Member,
        reason: Reason,
    ) -> Result<(), Wait> {
        if let Some(message) = member.unavailable {
            return Err(Wait::NoCapacity(message.into()));
        }

        let group = context.group;
        let orders = self.by_group.get(&group.spec.name);
        let orders = orders.copied().unwrap_or_default();

        if group.billed + orders.machines >= group.spec.max_size + max_surge(context, reason) {
            let message = "the group already exceeds `maxSize` by as many machines as a replacement \
                           may add; wait for a scale-down, or raise `maxSize`";
            return Err(Wait::NoCapacity(message.into()));
        }

        let group_budget_left = group.budget_left.map(|left| left - orders.hourly_cost);
        for budget_left in group_budget_left
            .into_iter()
            .chain(self.cluster_budget_left)
        {
            if affordable(member.hourly, Some(budget_left)) == 0 {
                let message = "the spend cap does not allow another machine; raise `maxHourlyCost`";
                return Err(Wait::NoCapacity(message.into()));
            }
        }

        if group.allowance <= orders.machines {
            return Err(Wait::EarlierJoins);
        }
        Ok(())
    }

    /// Counts one more machine of `member`, if it can be ordered.
    pub fn add_order(
        &mut self,
        context: &Context,
        member: &Member,
        reason: Reason,
    ) -> Result<(), Wait> {
        self.check_order(context, member, reason)?;

        let price = member.hourly.unwrap_or(0.0);
        let group = context.group.spec.name.clone();
        let orders = self.by_group.entry(group).or_default();
        orders.machines += 1;
        orders.hourly_cost += price;

        if let Some(budget_left) = &mut self.cluster_budget_left {
            *budget_left -= price;
        }
        Ok(())
    }
}

/// By how many machines successors may take the group above its maximum.
fn max_surge(context: &Context, reason: Reason) -> u32 {
    match reason {
        // In a full group, no Node can be drained until every pending pod has a place.
        Reason::Full => context.group.spec.max_size,
        // A merge is how a group that is above its maximum returns to it.
        Reason::Cheaper => context.budget.max(context.excess + 1),
        _ => context.budget,
    }
}
