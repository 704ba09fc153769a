//! Decides whether the replacement of a machine that is due may begin, and with which step.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::candidates::has_outlasted_scale_down;
use super::group::{Context, Planner};
use super::load::Load;
use super::memory::Purchase;
use super::progress::{later, whole_seconds};
use super::snapshot::Host;
use super::survey::Obstacle;
use super::{
    Machine, Member, Memory, Progress, Setback, Stage, Step, Wait, backoff, repair, survey,
};
use crate::model::{Drift, MachineName, Reason, names};

/// More would make the autoscaler call their member unhealthy.
const MOST_UNJOINED: u32 = 3;
/// The autoscaler drains one Node at a time, so further successors would only stand idle.
const MOST_AWAITING_DRAIN: u32 = 3;

/// The first step, and the successor's name.
pub type Start = (Step, Option<MachineName>);

pub fn start<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    reason: Reason,
    load: &mut Load,
    planner: &mut Planner,
) -> Result<Progress, Wait> {
    if cx.group.is_paused {
        return Err(Wait::Resume);
    }
    check_machine(cx, old, &mut planner.memory)?;

    // An earlier setback of a healthy machine does not hold up its repair or its removal.
    let is_urgent = matches!(reason, Reason::Unready | Reason::Removal);
    let stored = planner.memory.stored(old.key());
    let earlier = stored.filter(|earlier| !is_urgent || earlier.reason == reason);
    if let Some(pause) = earlier.and_then(|earlier| load.pause_of(cx, earlier)) {
        return Err(pause);
    }
    let earlier = earlier.cloned();

    let start = if reason == Reason::Unready {
        repair::start(cx, old, load, planner)
    } else if reason == Reason::Removal {
        start_removal(cx, old, load, planner)
    } else {
        check_roll(cx, old, reason, load)?;
        choose_start(cx, old, reason, load, planner)
    };
    if start.as_ref().is_err_and(Wait::keeps_its_turn) {
        load.add(reason, &Step::Draining);
    }

    let start = start?;
    load.add(reason, &start.0);
    Ok(first_step(cx, start, reason, earlier.as_ref()))
}

pub fn first_step(
    cx: &Context,
    (step, successor): Start,
    reason: Reason,
    earlier: Option<&Progress>,
) -> Progress {
    let now = whole_seconds(cx.now);
    Progress {
        step,
        reason,
        successor,
        began: now,
        since: now,
        failures: earlier.map_or(0, |earlier| earlier.failures),
        refusals: earlier.map_or(0, |earlier| earlier.refusals),
    }
}

/// What keeps a machine whatever the reason, and also ends a replacement that has begun.
pub fn check_removable(old: &Host) -> Result<(), Wait> {
    if let Some(volume) = old.machine.local_volume {
        return Err(Wait::Blocked(volume.why_it_holds().into()));
    }
    if old.node.state.is_scale_down_disabled {
        return Err(Wait::Blocked(
            "its Node has the annotation scale-down-disabled".into(),
        ));
    }
    Ok(())
}

pub fn check_machine(cx: &Context, old: &Host, memory: &mut Memory) -> Result<(), Wait> {
    check_removable(old).map_err(|wait| with_user_of_volume(cx, old, wait))?;
    if let Some(why) = &old.facts.undeletable {
        return Err(Wait::Blocked(why.clone()));
    }
    if old.node.state.tainted_for_deletion.is_some() {
        return Err(Wait::ScaleDown);
    }
    if old.machine.is_patch_refused {
        return Err(Wait::Patch);
    }

    let distrusted_until = memory.notes(old.key()).distrusted_until;
    if distrusted_until.is_some_and(|until| cx.now < until) {
        return Err(Wait::ForeignStep);
    }
    Ok(())
}

fn with_user_of_volume(cx: &Context, old: &Host, wait: Wait) -> Wait {
    let Some(volume) = old.machine.local_volume else {
        return wait;
    };

    let mut pods = cx.snapshot.cluster.pods.on(&old.node.spec.name).iter();
    match pods.find(|pod| pod.claim_names().any(|claim| Some(claim) == volume.claim)) {
        Some(pod) => {
            let text = format!("for pod {}, {}", pod.full_name(), volume.why_it_holds());
            Wait::Blocked(text.into())
        }
        None => wait,
    }
}

/// It buys nothing, and a kubelet could as well stop its own pods. So it needs no window and no age.
fn start_removal(
    cx: &Context,
    old: &Host,
    load: &mut Load,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    if load.replacements + load.repairs >= cx.budget {
        return Err(Wait::Budget(cx.budget));
    }
    if load.spare == 0 {
        return Err(Wait::Minimum(cx.group.min_size));
    }

    match survey::obstacle_to_drain(cx, &[*old], None, planner)? {
        Some(Obstacle {
            wait: Wait::Blocked(why),
            is_misfit: true,
        }) => return Err(Wait::RoomElsewhere(why)),
        Some(obstacle) => return Err(obstacle.wait),
        None => {}
    }

    load.spare -= 1;
    Ok((Step::Draining, None))
}

/// The limits on replacing a machine that still works.
fn check_roll(cx: &Context, old: &Host, reason: Reason, load: &Load) -> Result<(), Wait> {
    // An operator's request does not wait. That of a successor does, since an image whose kubelet
    // asks for its own replacement would otherwise be bought without end.
    let is_first_request = reason == Reason::Requested && old.machine.replaces.is_none();
    if old.facts.age(cx.now) < cx.policy.min_age && !is_first_request {
        return Err(Wait::MinAge);
    }
    let own_unready = u32::from(!old.node.state.is_ready());
    check_group(cx, reason, load.unready.saturating_sub(own_unready), load)
}

/// Those of them that concern the whole group.
pub fn check_group(
    cx: &Context,
    reason: Reason,
    other_unready: u32,
    load: &Load,
) -> Result<(), Wait> {
    if !cx.policy.allows(cx.now) {
        return Err(Wait::Window);
    }
    if let Some(pause) = load.pause.as_ref().or(load.pauses_by_reason.get(&reason)) {
        return Err(pause.clone());
    }

    if other_unready >= cx.budget {
        return Err(Wait::UnreadyNodes(cx.budget));
    }
    if load.replacements + load.repairs + other_unready >= cx.budget {
        return Err(Wait::Budget(cx.budget));
    }
    if load.replacements > 0 && !load.is_proven() {
        return Err(Wait::FirstSuccessor);
    }
    if load.unjoined >= MOST_UNJOINED {
        return Err(Wait::Joiners);
    }
    if load.awaiting_drain >= MOST_AWAITING_DRAIN {
        return Err(Wait::EarlierDrains);
    }
    Ok(())
}

fn choose_start<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    reason: Reason,
    load: &mut Load,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    let earlier_successor = earlier_successor(cx, old, None, load, &planner.memory);

    let is_needless = cx.is_empty(old) && load.spare > 0 && reason != Reason::Requested;
    if is_needless && !matches!(earlier_successor, Ok(Some(_))) {
        let notes = planner.memory.notes(old.key());
        if !notes.is_resuming() && !has_outlasted_scale_down(cx, old, notes) {
            return Err(Wait::ScaleDown);
        }
        load.spare -= 1;
        return Ok((Step::Draining, None));
    }

    let verdict = survey::verdict_on(cx, old, reason, planner)?;
    if let Some(objection) = verdict.objection {
        return Err(objection);
    }
    if verdict.fits()
        && let Some(start) = earlier_successor?
    {
        // The replica in charge before may have ordered another, which the cloud does not list yet.
        let notes = planner.memory.notes(old.key());
        let has_other_order = notes.stored.as_ref().is_some_and(|earlier| {
            matches!(earlier.step, Step::Ordering { .. }) && earlier.successor != start.1
        });
        if has_other_order && notes.listing_may_lag(cx.now) {
            return Err(Wait::Cloud);
        }
        return Ok(start);
    }
    order(cx, old, reason, verdict.member(cx)?, load, planner)
}

/// The step that orders a successor from this member, unless an earlier one is in its failing location.
pub fn order<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    reason: Reason,
    member: &Member,
    load: &Load,
    planner: &mut Planner,
) -> Result<Start, Wait> {
    if cx.is_cut_off(member)
        && let Ok(Some(start)) = earlier_successor(cx, old, Some(member), load, &planner.memory)
    {
        return Ok(start);
    }

    // A step that this process did not write may be another replica's, and so may have a successor.
    let notes = planner.memory.notes(old.key());
    let may_be_unlisted = notes.distrusted_until.is_some() && cx.group.is_cloud_failing;
    if may_be_unlisted
        || notes
            .awaits_listing_until
            .is_some_and(|until| cx.now < until)
    {
        return Err(Wait::Cloud);
    }
    // CloudStack keeps names unique only within a network, so an order elsewhere has to show first.
    let was_ordered_elsewhere = notes.stored.as_ref().is_some_and(|earlier| {
        matches!(&earlier.step, Step::Ordering { member: ordered } if ordered != member.id)
    });
    if was_ordered_elsewhere && notes.listing_may_lag(cx.now) {
        return Err(Wait::Cloud);
    }
    check_purchases(cx, old, &mut planner.memory)?;
    planner.purse.spend(cx, member, reason)?;

    // A create for an earlier name may yet land, and the cloud lets only one machine have it.
    let group = &cx.group.spec.name;
    let unfilled = planner.memory.stored(old.key()).filter(|earlier| {
        let may_land = earlier.is_under_way() || earlier.setback() == Some(&Setback::Refused);
        may_land && cx.links.successor_in(earlier).is_none()
    });
    let earlier_name = unfilled.and_then(|earlier| earlier.successor.clone());
    let name = earlier_name
        .filter(|name| names::is_name_in(name, group))
        .unwrap_or_else(|| names::successor_name(group, &old.facts.id, cx.now).into());

    let member = member.id.clone();
    Ok((Step::Ordering { member }, Some(name)))
}

/// Continues with a machine that was bought for this one in an earlier try. While one stands unused,
/// no other is bought. One in a failing location counts only if the next would be bought there too,
/// from the member `next`.
pub fn earlier_successor<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    next: Option<&Member>,
    load: &Load,
    memory: &Memory,
) -> Result<Option<Start>, Wait> {
    let given_up = memory
        .stored(old.key())
        .filter(|earlier| earlier.failures > 0);
    let mut unusable = None;

    // The last try had given up on the older ones already.
    let mut bought = Vec::from_iter(cx.links.bought_for(old));
    bought.sort_by_key(|new| Reverse(new.facts.map_or(Timestamp::MAX, |facts| facts.created)));

    for new in bought {
        let Some(member) = cx
            .group
            .member_of(new)
            .filter(|member| is_up_to_date(cx, new, member))
            .filter(|member| {
                !cx.is_cut_off(member)
                    || next.is_some_and(|next| next.location() == member.location())
            })
        else {
            continue;
        };
        let host = cx.group.host(new);
        let is_young = new
            .facts
            .is_none_or(|facts| facts.age(cx.now) < cx.group.provision_time);
        let is_untried =
            given_up.is_none_or(|earlier| earlier.successor.as_ref() != Some(new.name));
        // One that the group needs for its minimum is in use, even with no pod.
        let is_unused = load.spare > 0 && host.is_none_or(|host| cx.is_empty(&host));
        let takes_pods = host.is_some_and(|host| cx.takes_pods(&host, Some(old.machine)));

        if is_young && is_untried || is_unused && takes_pods {
            let member = member.id.clone();
            return Ok(Some((Step::Ordering { member }, Some(new.name.clone()))));
        }
        if is_unused {
            unusable = Some(Wait::UnusedSuccessor(new.name.clone()));
        }
    }
    unusable.map_or(Ok(None), Err)
}

fn is_up_to_date(cx: &Context, new: &Machine, member: &Member) -> bool {
    let is_current = |facts| member.make.outdates(facts, cx.now).is_none();
    new.is_live() && new.stage != Stage::Stopped && new.facts.is_none_or(is_current)
}

/// Removing the annotation lifts a pause, and a Node can do that itself. This bound it cannot lift.
pub fn check_purchases(cx: &Context, old: &Host, memory: &mut Memory) -> Result<(), Wait> {
    let purchases = memory.notes(old.key()).purchases.iter();
    let alike = purchases.filter(|purchase| cx.still_makes(&purchase.make));
    let times = Vec::from_iter(alike.map(|purchase| purchase.created));

    match times.iter().min() {
        Some(first) if times.len() >= backoff::MOST_PURCHASES => {
            let until = later(*first, backoff::PURCHASE_PERIOD);
            Err(Wait::Purchases { until })
        }
        _ => Ok(()),
    }
}

/// A successor counts from its creation, since it can join and be scaled down between two plans. One
/// that the cloud turns down for lack of stock or quota has cost nothing, whereas one that fails in a
/// later step of its creation has run.
pub fn note_purchases<'a>(cx: &Context<'a>, old: &Host<'a>, memory: &mut Memory) {
    let purchases = &mut memory.notes(old.key()).purchases;
    for new in cx.links.bought_for(old) {
        let member = cx.group.member_of(new);
        let has_failed_late =
            !new.is_live() && member.is_some_and(|member| member.has_failed_order);
        let has_run = new.stage == Stage::Running || new.has_had_node || has_failed_late;

        if let Some(index) = purchases
            .iter()
            .position(|purchase| purchase.name == *new.name)
        {
            purchases[index].has_run |= has_run;
            if !purchases[index].has_run && !new.is_live() {
                purchases.remove(index);
            }
        } else if let Some((facts, member)) = new.facts.zip(member)
            && new.is_live()
            && !member.make.drift_of(facts).contains(&Drift::UserData)
        {
            purchases.push(Purchase {
                name: new.name.clone(),
                created: facts.created,
                make: member.make.fingerprint(),
                has_run,
            });
        }
    }
    purchases.retain(|purchase| cx.now < later(purchase.created, backoff::PURCHASE_PERIOD));
}
