//! Chooses the member from which a successor is bought.

use super::context::{Context, Planner};
use super::snapshot::Worker;
use super::survey::about_pod;
use super::{Member, Snapshot, Wait, template};
use crate::model::{Reason, Strategy};
use crate::scheduling::Packing;

const ARCH_LABEL: &str = "kubernetes.io/arch";

/// A roll may take another member that costs up to this multiple of the old price. Otherwise it
/// waits for the old machine's own member.
const MAX_PRICE_RATIO: f64 = 1.05;

/// Building a Node from a template takes about as long as looking at this many objects.
pub const EFFORT_PER_TEMPLATE: usize = 50;

/// Tries the pods of one old machine on the members of its group.
struct Search<'s, 'a, 'p> {
    context: &'s Context<'a>,
    old: &'s Worker<'a>,
    reason: Reason,
    planner: &'s Planner<'p>,
    packing: Packing<'a>,
    template_effort: usize,
}

/// Returns the best member that can run the pods and can be bought now, and the effort it took.
pub fn choose<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    planner: &Planner,
) -> (Result<&'a Member<'a>, Wait>, usize) {
    let members = ranked_members(context, old, reason);
    let ranking_effort = context.group.members.len();

    let Some(best) = members.first() else {
        return (Err(Wait::NoMember), ranking_effort);
    };

    // Placing the pods is the expensive part. It would change nothing while no member can be
    // bought, unless this is a repair or an earlier successor could be reused.
    let check_order = |member| planner.spending.check_order(context, member, reason);
    if reason != Reason::Unready
        && context.links.bought_for(old).next().is_none()
        && let Err(wait) = check_order(best)
        && members[1..]
            .iter()
            .all(|member| check_order(member).is_err())
    {
        return (Err(wait), ranking_effort);
    }

    let Snapshot { rules, cluster, .. } = *context.snapshot;
    let mut search = Search {
        context,
        old,
        reason,
        planner,
        packing: rules.drain(cluster, &[old.node.spec]),
        template_effort: 0,
    };
    let choice = search.best_of(members);

    let effort = ranking_effort + search.template_effort + search.packing.scene.effort();
    (choice, effort)
}

impl<'a> Search<'_, 'a, '_> {
    fn best_of(&mut self, members: Vec<&'a Member<'a>>) -> Result<&'a Member<'a>, Wait> {
        let (in_failing_location, reachable): (Vec<_>, Vec<_>) = members
            .into_iter()
            .partition(|member| self.context.is_in_failing_location(member));

        let choice = self.first_for_all_pods(&reachable);
        if !matches!(choice, Err(Wait::NoMember | Wait::NoFit(_))) {
            return choice;
        }

        if let Some(member) = self.first_for_some_pods(&reachable) {
            return Ok(member);
        }

        // Pods that cannot leave a failing location need a machine there, which also tests it.
        if self.reason == Reason::Unready && !in_failing_location.is_empty() {
            return self.first_for_all_pods(&in_failing_location);
        }
        choice
    }

    /// The first member that can be bought and that runs all of the pods by itself.
    ///
    /// If there is none, the wait describes the best member that fits, or else the best of all.
    fn first_for_all_pods(&mut self, members: &[&'a Member<'a>]) -> Result<&'a Member<'a>, Wait> {
        let mut cannot_order = None;
        let mut does_not_fit = None;

        for member in members {
            let order = self.check_order(member);
            if order.is_err() && cannot_order.is_some() {
                continue;
            }

            self.template_effort += EFFORT_PER_TEMPLATE;
            let node = template::node_of(member, self.old);
            if let Err(stranded) = self.packing.onto(&node, &[]) {
                does_not_fit
                    .get_or_insert_with(|| Wait::NoFit(about_pod(stranded.pod, &stranded.misfit)));
                continue;
            }

            match order {
                Ok(()) => return Ok(member),
                Err(wait) => cannot_order = Some(wait),
            }
        }

        Err(cannot_order.or(does_not_fit).unwrap_or(Wait::NoMember))
    }

    /// The first member that can be bought, provided that it runs at least one of the pods and the
    /// rest fit on Nodes that stay.
    fn first_for_some_pods(&self, members: &[&'a Member<'a>]) -> Option<&'a Member<'a>> {
        let member = members
            .iter()
            .find(|member| self.check_order(member).is_ok())?;

        let node = template::node_of(member, self.old);
        match self
            .packing
            .onto(&node, self.planner.destinations.staying())
        {
            Ok(pods_on_successor) if pods_on_successor > 0 => Some(member),
            _ => None,
        }
    }

    fn check_order(&self, member: &Member) -> Result<(), Wait> {
        let spending = &self.planner.spending;
        spending.check_order(self.context, member, self.reason)
    }
}

/// The members that may replace `old`, the best first.
fn ranked_members<'a>(context: &Context<'a>, old: &Worker, reason: Reason) -> Vec<&'a Member<'a>> {
    let group = context.group;
    let can_keep_arch = group
        .offered_members()
        .any(|member| has_same_arch(old, member));

    let mut members = Vec::new();
    let mut is_listed_before_old = true;
    for member in &group.members {
        is_listed_before_old &= member.id != old.member.id;

        if !member.is_offered() || (can_keep_arch && !has_same_arch(old, member)) {
            continue;
        }

        let is_preferred = is_listed_before_old && group.spec.strategy == Strategy::Ordered;
        let is_price_ok = reason == Reason::Unready || is_preferred || costs_no_more(old, member);
        let is_within_limits = group.limits_left.holds(member.size() - old.size()) > 0;
        if is_price_ok && is_within_limits {
            members.push(member);
        }
    }

    // The sorts are stable, so each one breaks the ties of the next, and the last tie goes to the
    // group's own order.
    members.sort_by_key(|member| !is_in_same_location(old, member));
    if group.spec.strategy == Strategy::Cheapest {
        let price = |member: &Member| member.hourly.unwrap_or(f64::INFINITY);
        members.sort_by(|one, other| price(one).total_cmp(&price(other)));
    }
    members.sort_by_cached_key(|member| {
        let is_elsewhere = !is_in_same_location(old, member);
        let is_smaller = !member.template.is_as_large_as(old.member.template);
        (member.is_sold_out(), is_elsewhere, is_smaller)
    });

    members
}

fn costs_no_more(old: &Worker, member: &Member) -> bool {
    if !old.member.is_offered() || member.id == old.member.id {
        return true;
    }

    match (old.member.hourly, member.hourly) {
        (Some(old_price), Some(new_price)) => new_price <= old_price * MAX_PRICE_RATIO,
        _ => false,
    }
}

/// A container image may exist for only one architecture, and its pod need not say so. If the old
/// Node has no architecture label, every member matches.
pub fn has_same_arch(old: &Worker, member: &Member) -> bool {
    let Some(old_arch) = old.node.spec.labels.get(ARCH_LABEL) else {
        return true;
    };

    let new_arch = member.template.labels.get(ARCH_LABEL);
    new_arch.is_some_and(|new_arch| **new_arch == **old_arch)
}

pub fn is_in_same_location(old: &Worker, member: &Member) -> bool {
    member.location() == Some(&old.facts.location.id)
}
