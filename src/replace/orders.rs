//! Decides whether a successor may be ordered, and under which name.
//!
//! The rules here keep davit from buying a second successor for one machine: after a failed
//! attempt, after a change of leader, or when a Node tampers with its own annotation.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::activity::Activity;
use super::context::{Context, Planner};
use super::gates::Start;
use super::memory::{MachineMemory, Purchase};
use super::progress::later;
use super::snapshot::Worker;
use super::{Failure, Machine, Member, Memory, Stage, Step, Wait, backoff};
use crate::model::{Drift, MachineName, MemberId, Reason, names};

/// A machine that an earlier attempt has bought, and that a new attempt can continue with.
pub struct EarlierSuccessor<'a> {
    pub member: &'a MemberId,
    pub name: &'a MachineName,
}

impl EarlierSuccessor<'_> {
    pub fn reuse(&self) -> Start {
        Start::Order {
            member: self.member.clone(),
            name: self.name.clone(),
        }
    }
}

/// Orders a successor from `member`. If the member's location is failing and an earlier successor
/// is there already, the replacement continues with that one.
pub fn order<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    member: &Member,
    activity: &Activity,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    if context.is_in_failing_location(member)
        && let Ok(Some(successor)) =
            earlier_successor(context, old, Some(member), activity, &planner.memory)
    {
        return Ok(successor.reuse());
    }

    if may_have_unlisted_successor(context, member, planner.memory.of_machine(old.key())) {
        return Err(Wait::Cloud);
    }
    check_purchase_limit(context, old, &mut planner.memory)?;
    planner.spending.add_order(context, member, reason)?;

    Ok(Start::Order {
        member: member.id.clone(),
        name: successor_name(context, old, &planner.memory),
    })
}

fn may_have_unlisted_successor(
    context: &Context,
    member: &Member,
    remembered: &MachineMemory,
) -> bool {
    // A step that this process did not write may be another replica's, and so may have a successor.
    if remembered.distrusted_until.is_some() && context.group.is_cloud_failing {
        return true;
    }

    if let Some(until) = remembered.awaits_listing_until
        && context.now < until
    {
        return true;
    }

    // CloudStack keeps names unique only within a network, so reusing the name would not stop a
    // duplicate of an order that went to another member.
    let was_ordered_elsewhere = remembered.stored.as_ref().is_some_and(
        |stored| matches!(&stored.step, Step::Ordering { member: ordered } if ordered != member.id),
    );
    was_ordered_elsewhere && remembered.listing_may_lag(context.now)
}

/// Reuses the last attempt's name while a create for it may still take effect, because the cloud
/// lets only one machine have a name.
fn successor_name(context: &Context, old: &Worker, memory: &Memory) -> MachineName {
    let group = &context.group.spec.name;

    if let Some(attempt) = memory.stored(old.key())
        && (attempt.is_under_way() || attempt.failure() == Some(&Failure::Refused))
        && context.links.successor_in(attempt).is_none()
        && let Some(name) = &attempt.successor
        && names::is_name_in(name, group)
    {
        return name.clone();
    }

    names::successor_name(group, &old.facts.id, context.now).into()
}

/// Finds a machine that an earlier attempt bought for `old`. Fails while such a machine stands
/// unused and cannot be reused, so that no further one is bought.
///
/// A machine in a failing location counts only if `next_member`, from which the next successor
/// would come, is in the same location.
pub fn earlier_successor<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    next_member: Option<&Member>,
    activity: &Activity,
    memory: &Memory,
) -> Result<Option<EarlierSuccessor<'a>>, Wait> {
    let group = context.group;
    let failed_successor = match memory.stored(old.key()) {
        Some(attempt) if attempt.failures > 0 => attempt.successor.as_ref(),
        _ => None,
    };

    // The newest comes first, because the last attempt had already given up on the older ones.
    let mut bought: Vec<_> = context.links.bought_for(old).collect();
    bought.sort_by_key(|new| Reverse(new.facts.map_or(Timestamp::MAX, |facts| facts.created)));

    let mut unused = None;
    for new in bought {
        let Some(member) = group.member_of(new) else {
            continue;
        };
        if !is_up_to_date(context, new, member) {
            continue;
        }

        let is_in_next_location =
            next_member.is_some_and(|next| next.location() == member.location());
        if context.is_in_failing_location(member) && !is_in_next_location {
            continue;
        }

        let is_young = new
            .facts
            .is_none_or(|facts| facts.age(context.now) < group.provision_time);
        let has_failed = failed_successor == Some(new.name);

        // A machine that the group needs for its minimum is in use, even if it has no pods.
        let worker = group.worker(new);
        let is_unused =
            activity.above_minimum > 0 && worker.is_none_or(|worker| context.is_empty(&worker));
        let accepts_pods =
            worker.is_some_and(|worker| context.accepts_pods(&worker, Some(old.machine)));

        if (is_young && !has_failed) || (is_unused && accepts_pods) {
            return Ok(Some(EarlierSuccessor {
                member: member.id,
                name: new.name,
            }));
        }
        if is_unused {
            unused = Some(new.name);
        }
    }

    match unused {
        Some(name) => Err(Wait::UnusedSuccessor(name.clone())),
        None => Ok(None),
    }
}

fn is_up_to_date(context: &Context, new: &Machine, member: &Member) -> bool {
    if !new.is_live() || new.stage == Stage::Stopped {
        return false;
    }

    new.facts.is_none_or(|facts| {
        member
            .launch_config
            .outdated_reason(facts, context.now)
            .is_none()
    })
}

/// Limits how many successors one machine gets. A Node can end a backoff by removing its own
/// annotation, but it cannot lift this limit, which is kept in memory.
pub fn check_purchase_limit(
    context: &Context,
    old: &Worker,
    memory: &mut Memory,
) -> Result<(), Wait> {
    let purchases = &memory.of_machine(old.key()).purchases;
    let times: Vec<_> = purchases
        .iter()
        .filter(|purchase| context.may_still_order(&purchase.fingerprint))
        .map(|purchase| purchase.created)
        .collect();

    if times.len() >= backoff::MAX_PURCHASES
        && let Some(first) = times.iter().min()
    {
        let until = later(*first, backoff::PURCHASE_PERIOD);
        return Err(Wait::Purchases { until });
    }
    Ok(())
}

/// Updates the purchases that count against the machine's limit.
///
/// A successor counts from its creation, because it can join and be scaled down between two plans.
/// One that the cloud rejects for lack of stock or quota has cost nothing and stops counting. One
/// that fails in a later step of its creation has run, and keeps counting.
pub fn record_purchases<'a>(context: &Context<'a>, old: &Worker<'a>, memory: &mut Memory) {
    let purchases = &mut memory.of_machine(old.key()).purchases;

    for new in context.links.bought_for(old) {
        let member = context.group.member_of(new);
        let has_failed_late =
            !new.is_live() && member.is_some_and(|member| member.has_failed_order);
        let has_run = new.stage == Stage::Running || new.has_had_node || has_failed_late;

        let known = purchases
            .iter()
            .position(|purchase| purchase.name == *new.name);
        if let Some(index) = known {
            purchases[index].has_run |= has_run;
            if !purchases[index].has_run && !new.is_live() {
                purchases.remove(index);
            }
            continue;
        }

        if let Some(facts) = new.facts
            && let Some(member) = member
            && new.is_live()
            && !member
                .launch_config
                .drift_of(facts)
                .contains(&Drift::UserData)
        {
            purchases.push(Purchase {
                name: new.name.clone(),
                created: facts.created,
                fingerprint: member.launch_config.fingerprint(),
                has_run,
            });
        }
    }

    purchases.retain(|purchase| context.now < later(purchase.created, backoff::PURCHASE_PERIOD));
}
