//! Chooses the member from which a successor is bought.

use super::group::{Context, Planner};
use super::snapshot::Host;
use super::survey::about;
use super::{Member, Wait, template};
use crate::model::{Reason, Strategy};
use crate::scheduling::Packing;

const ARCH_LABEL: &str = "kubernetes.io/arch";
/// A roll takes another member that costs up to this much more, and otherwise waits for its own.
const SAME_PRICE: f64 = 1.05;
/// Making a Node of a template costs about as much as looking at so many objects.
pub const EFFORT_OF_A_TEMPLATE: usize = 50;

/// The best member that takes the pods and can be bought now. Also returns the effort.
pub fn choose<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    reason: Reason,
    planner: &Planner,
) -> (Result<&'a Member<'a>, Wait>, usize) {
    let members = ranked_members(cx, old, reason);
    let mut effort = cx.group.members.len();
    if members.is_empty() {
        return (Err(Wait::NoMember), effort);
    }

    // Placing the pods is the costly part, and would change nothing while no member can be bought.
    let refusals = Vec::from_iter(
        members
            .iter()
            .map_while(|member| planner.purse.check(cx, member, reason).err()),
    );
    if refusals.len() == members.len()
        && reason != Reason::Unready
        && cx.links.bought_for(old).next().is_none()
        && let Some(first) = refusals.into_iter().next()
    {
        return (Err(first), effort);
    }

    let (cut_off, reachable): (Vec<_>, Vec<_>) = members
        .into_iter()
        .partition(|member| cx.is_cut_off(member));
    let packing = cx
        .snapshot
        .rules
        .drain(cx.snapshot.cluster, &[old.node.spec]);

    let mut choice = first_that_fits(cx, old, reason, &reachable, &packing, planner, &mut effort);
    let fits_nowhere =
        |choice: &Result<_, _>| matches!(choice, Err(Wait::NoMember | Wait::NoFit(_)));
    if fits_nowhere(&choice) {
        // The successor need not take every pod, as long as it is bought for at least one.
        if let Some(member) = reachable
            .iter()
            .find(|member| planner.purse.check(cx, member, reason).is_ok())
            && let Ok(1..) = packing.onto(
                &template::node_of(member, old),
                planner.surroundings.lasting(),
            )
        {
            choice = Ok(member);
        }
    }
    // Pods that cannot leave a failing location need a machine there, which also tests it.
    if fits_nowhere(&choice) && reason == Reason::Unready && !cut_off.is_empty() {
        choice = first_that_fits(cx, old, reason, &cut_off, &packing, planner, &mut effort);
    }
    (choice, effort + packing.scene.effort())
}

/// Where none does, the complaint is about the best member that fits, or else about the best.
fn first_that_fits<'a>(
    cx: &Context,
    old: &Host,
    reason: Reason,
    members: &[&'a Member<'a>],
    packing: &Packing,
    planner: &Planner,
    effort: &mut usize,
) -> Result<&'a Member<'a>, Wait> {
    let mut no_room = None;
    let mut no_fit = None;

    for member in members {
        let room = planner.purse.check(cx, member, reason);
        if room.is_err() && no_room.is_some() {
            continue;
        }

        *effort += EFFORT_OF_A_TEMPLATE;
        match (packing.onto(&template::node_of(member, old), &[]), room) {
            (Ok(_), Ok(())) => return Ok(member),
            (Ok(_), Err(wait)) => no_room = Some(wait),
            (Err(stranded), _) => {
                no_fit.get_or_insert_with(|| Wait::NoFit(about(stranded.pod, &stranded.misfit)));
            }
        }
    }
    Err(no_room.or(no_fit).unwrap_or(Wait::NoMember))
}

fn ranked_members<'a>(cx: &Context<'a>, old: &Host, reason: Reason) -> Vec<&'a Member<'a>> {
    let offered = || cx.group.members.iter().filter(|member| member.is_offered());

    let has_arch = |member: &Member| has_same_arch(old, member);
    let keeps_arch = offered().any(has_arch);

    let mut members = Vec::new();
    let mut comes_before = true;
    for member in &cx.group.members {
        comes_before &= member.id != old.member.id;
        let is_preferred = comes_before && cx.group.spec.strategy == Strategy::Ordered;
        let is_allowed = reason == Reason::Unready || is_preferred || costs_no_more(old, member);
        let keeps_limits = cx.group.limits_left.holds(member.size() - old.size()) > 0;
        if is_allowed && keeps_limits && member.is_offered() && (has_arch(member) || !keeps_arch) {
            members.push(member);
        }
    }

    // The sorts are stable, and an ordered group's members come in their order.
    members.sort_by_key(|member| !is_beside(old, member));
    if cx.group.spec.strategy == Strategy::Cheapest {
        let price = |member: &Member| member.hourly.unwrap_or(f64::INFINITY);
        members.sort_by(|one, other| price(one).total_cmp(&price(other)));
    }
    members.sort_by_cached_key(|member| {
        let is_as_large = member.template.is_as_large_as(old.member.template);
        (member.is_sold_out(), !is_beside(old, member), !is_as_large)
    });
    members
}

fn costs_no_more(old: &Host, member: &Member) -> bool {
    let prices = old.member.hourly.zip(member.hourly);
    !old.member.is_offered()
        || member.id == old.member.id
        || prices.is_some_and(|(paid, price)| price <= paid * SAME_PRICE)
}

/// An image may be for one architecture only, which no pod says. A Node that names none suits any.
pub fn has_same_arch(old: &Host, member: &Member) -> bool {
    let arch = old.node.spec.labels.get(ARCH_LABEL);
    arch.is_none_or(|arch| {
        member
            .template
            .labels
            .get(ARCH_LABEL)
            .is_some_and(|own| **own == **arch)
    })
}

pub fn is_beside(old: &Host, member: &Member) -> bool {
    member.location() == Some(&old.facts.location.id)
}
