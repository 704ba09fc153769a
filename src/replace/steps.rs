//! Takes a replacement that is under way to its next step.

use std::time::Duration;

use super::candidates::Outdated;
use super::group::{Context, Planner};
use super::progress::later;
use super::snapshot::Host;
use super::survey::{self, Obstacle};
use super::{
    Machine, Memory, Need, Progress, Setback, Stage, Step, Wait, gates, partners, repair, restarts,
};
use crate::model::{Key, MemberId, Reason};

/// The autoscaler waits up to 12 minutes for a drain that it has begun.
pub const LONGEST_DRAIN: Duration = Duration::from_mins(15);
/// While other Nodes are drained, a successor's room comes and goes for a moment.
const ROOM_SETTLES: Duration = Duration::from_secs(60);

pub enum Advance {
    Stay(Wait),
    Enter(Progress),
    /// Its reason is gone, so all is put back.
    Cancel,
    /// Nothing but the Node vouches for the step, so it has to pass the gates like a new one.
    Reapply,
}

/// One replacement that is under way.
struct Case<'c, 'a> {
    cx: &'c Context<'a>,
    old: &'c Host<'a>,
    progress: &'c Progress,
    successor: Option<&'a Machine<'a>>,
}

pub fn advance<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    outdated: Outdated,
    progress: &Progress,
    planner: &mut Planner,
) -> Advance {
    let successor = cx.links.successor_in(progress);
    let case = Case {
        cx,
        old,
        progress,
        successor,
    };
    let is_repair = progress.reason == Reason::Unready;

    if gates::check_removable(old).is_err() {
        return Advance::Cancel;
    }
    if case.is_being_drained() {
        return Advance::Stay(Wait::Drain);
    }
    // These need no word from the cloud, and must not wait for one. After a pause, the replacement
    // begins anew and finds the successor that it has bought.
    if cx.group.is_paused || is_repair && old.node.state.is_ready() {
        return Advance::Cancel;
    }
    if !cx.group.is_current {
        return Advance::Stay(Wait::Cloud);
    }
    if !case.still_applies(outdated) || partners::has_one_given_up(cx, progress, &planner.memory) {
        return Advance::Cancel;
    }

    if planner.memory.notes(old.key()).is_inherited() && !case.is_backed(&mut planner.memory) {
        return Advance::Reapply;
    }
    // The Node that has just joined there may be its own successor, which must stay held meanwhile.
    if is_repair && let Err(wait) = repair::check_location(cx, old) {
        if progress.step == Step::Draining {
            return Advance::Cancel;
        }
        return Advance::Stay(wait);
    }
    if is_repair && old.node.state.was_never_ready {
        let group = cx.group.spec.name.clone();
        planner
            .memory
            .never_ready_repairs
            .insert(group, progress.began);
    }

    match &progress.step {
        Step::Ordering { member } => case.order(member, planner),
        Step::Booting { make } => case.await_successor(make, planner),
        Step::Draining => case.await_drain(planner),
        Step::GivenUp { .. } => Advance::Stay(Wait::Record),
    }
}

impl<'a> Case<'_, 'a> {
    /// Whether the cloud bears out an inherited step, or may be about to.
    fn is_backed(&self, memory: &mut Memory) -> bool {
        let Self { cx, progress, .. } = self;
        let Some(successor) = self.successor else {
            let has_been_made =
                progress.successor.is_some() && !matches!(progress.step, Step::Ordering { .. });
            return has_been_made && progress.reason != Reason::Unready;
        };

        // A successor that was bought for another machine is shared only while that one names it too.
        let is_own = cx
            .links
            .bought_for(self.old)
            .any(|new| new.key == successor.key);
        let first = cx
            .links
            .predecessor_of(successor)
            .and_then(|first| memory.stored(first.key));
        let is_shared = first
            .is_some_and(|first| first.is_under_way() && first.successor == progress.successor);
        if is_own || is_shared {
            memory.notes(self.old.key()).vouch();
        }
        is_own || is_shared
    }

    fn is_being_drained(&self) -> bool {
        let state = self.old.node.state;
        let limit = self.cx.policy.drain_timeout + LONGEST_DRAIN;
        let is_recent = |began: jiff::Timestamp| self.cx.now < later(began, LONGEST_DRAIN);
        let is_in_time = |began| is_recent(began) || !self.progress.has_lasted(limit, self.cx.now);
        self.progress.step == Step::Draining && state.tainted_for_deletion.is_some_and(is_in_time)
    }

    fn still_applies(&self, outdated: Outdated) -> bool {
        match self.progress.reason {
            Reason::Unready => {
                outdated == Outdated::Yes(Reason::Unready)
                    && self.cx.health.check_breakers(self.cx.group).is_ok()
            }
            Reason::Full | Reason::Cheaper => self.old.runs() && self.cx.policy.cheaper,
            Reason::Removal => outdated == Outdated::Yes(Reason::Removal),
            _ => outdated != Outdated::No,
        }
    }

    fn may_retire_at_once(&self) -> bool {
        self.progress.reason == Reason::Unready
            && !repair::awaits_successor(self.cx, self.old, self.successor)
    }

    /// The successor, once it takes pods.
    fn ready_successor(&self) -> Option<Host<'a>> {
        let new = self.cx.group.host(self.successor?)?;
        let is_ready = new.runs() && self.cx.takes_pods(&new, Some(self.old.machine));
        (is_ready && new.key() != self.old.key()).then_some(new)
    }

    fn enter(&self, step: Step) -> Advance {
        Advance::Enter(self.progress.enter(step, self.cx.now))
    }

    fn give_up(&self, setback: Setback) -> Advance {
        Advance::Enter(self.progress.give_up(setback, self.cx.now))
    }

    fn order(&self, member: &MemberId, planner: &mut Planner) -> Advance {
        let cx = self.cx;
        let member = cx.group.members.iter().find(|offered| offered.id == member);
        let has_ordered = planner.memory.notes(self.old.key()).has_ordered;

        if let Some(advance) = self.keep_in_step_with_partners(planner) {
            return advance;
        }
        if let Some((member, name)) = member.zip(self.progress.successor.as_ref())
            && self.successor.is_none()
            && !has_ordered
            && !self.progress.has_lasted(cx.group.provision_time, cx.now)
            && planner
                .purse
                .spend(cx, member, self.progress.reason)
                .is_ok()
        {
            planner
                .needs
                .push((self.old.key(), Need::Order(member.id.clone(), name.clone())));
            planner.memory.notes(self.old.key()).has_ordered = true;
            return Advance::Stay(Wait::Order);
        }
        if self.may_retire_at_once() {
            return self.enter(Step::Draining);
        }

        match self.successor {
            Some(new) if matches!(new.stage, Stage::Ordered | Stage::Withdrawn) => {
                Advance::Stay(Wait::Order)
            }
            Some(new) if new.is_live() => {
                let make = cx
                    .group
                    .member_of(new)
                    .map(|member| member.make.fingerprint());
                let make = make.unwrap_or_default();
                self.enter(Step::Booting { make })
            }
            _ => {
                let mut next = self.progress.give_up(Setback::Refused, cx.now);
                // It may be the name that is refused: CloudStack keeps that of a destroyed VM, and an
                // earlier join token has its id from it. Only the replica that sent the order knows
                // that no create is on its way.
                if has_ordered && member.is_some_and(|member| member.has_failed_order) {
                    next.successor = None;
                }
                Advance::Enter(next)
            }
        }
    }

    /// A merge is written to all its machines before the first of them orders the successor. Until
    /// there is one, the others follow the first.
    fn keep_in_step_with_partners(&self, planner: &mut Planner) -> Option<Advance> {
        let memory = &mut planner.memory;
        let notes = memory.notes(self.old.key());
        if self.progress.reason != Reason::Cheaper || self.successor.is_some() || notes.has_ordered
        {
            return None;
        }

        let partners = notes.partners.clone();
        let has_step = |key: &Key| {
            let stored = memory.stored(*key);
            stored.is_some_and(|step| {
                step.successor == self.progress.successor && step.is_under_way()
            })
        };
        if !partners.iter().all(has_step) {
            return Some(Advance::Cancel);
        }
        let is_follower = partners
            .first()
            .is_some_and(|first| *first != self.old.key());
        is_follower.then_some(Advance::Stay(Wait::Order))
    }

    fn await_successor(&self, make: &str, planner: &mut Planner) -> Advance {
        let cx = self.cx;
        if self.may_retire_at_once() {
            return self.enter(Step::Draining);
        }
        let Some(new) = self.ready_successor() else {
            return self.without_ready_successor(make, planner);
        };
        if self.progress.reason == Reason::Unready {
            return self.enter(Step::Draining);
        }

        // A change of the config since the order is no fault of the successor's.
        let is_drifted = new.member.make.outdates(new.facts, cx.now) == Some(Reason::Drifted);
        if is_drifted && new.member.make.fingerprint() == make {
            let make = make.to_owned();
            return self.give_up(Setback::StillDrifted { make });
        }

        // The pods may have changed since the order, and the real Node may differ from its template.
        let old = partners::to_be_drained(cx, self.old, self.progress, &planner.memory);
        match survey::obstacle_to_drain(cx, &old, Some(&new), planner) {
            Ok(None) => self.enter(Step::Draining),
            Ok(Some(obstacle)) => self.wait_out(obstacle, Some(&new), planner),
            Err(wait) => Advance::Stay(wait),
        }
    }

    fn without_ready_successor(&self, make: &str, planner: &mut Planner) -> Advance {
        let cx = self.cx;
        let is_overdue = self.progress.has_lasted(cx.group.provision_time, cx.now);
        let may_turn_up = planner.memory.notes(self.old.key()).listing_may_lag(cx.now);

        match self.successor {
            Some(new) if new.is_live() && !is_overdue => return Advance::Stay(Wait::Successor),
            None if may_turn_up => return Advance::Stay(Wait::Successor),
            None if !is_overdue => return self.give_up(Setback::SuccessorLost),
            // One that is released has been deleted by the autoscaler as unregistered.
            Some(new) if !new.is_live() && !new.is_released => {
                let setback = if new.has_had_node {
                    Setback::SuccessorLost
                } else {
                    Setback::Refused
                };
                return self.give_up(setback);
            }
            _ => {}
        }

        let location = self
            .successor
            .and_then(|new| new.facts)
            .map(|facts| &facts.location.id);
        if location.is_some_and(|id| cx.health.is_failing(&cx.group.site(id))) {
            return self.give_up(Setback::LocationDown);
        }
        let make = make.to_owned();
        self.give_up(Setback::NeverReady { make })
    }

    fn await_drain(&self, planner: &mut Planner) -> Advance {
        let cx = self.cx;
        let new = self.ready_successor();
        let reason = self.progress.reason;
        let is_at_minimum = cx.group.live <= cx.group.min_size;
        let borrows_room = matches!(reason, Reason::Cheaper | Reason::Removal);
        let mut wait = Wait::Drain;

        if reason == Reason::Unready {
            if new.is_none() && !self.may_retire_at_once() {
                return Advance::Cancel;
            }
        } else if self.progress.successor.is_none() && !borrows_room {
            // A pod may have arrived just before the taint, and the group may have shrunk.
            if !cx.is_empty(self.old) || is_at_minimum {
                return Advance::Cancel;
            }
        } else if new.is_some() || self.progress.successor.is_none() {
            if borrows_room && is_at_minimum {
                return Advance::Cancel;
            }
            match self.await_room(new.as_ref(), planner) {
                Advance::Stay(why) => wait = why,
                given_up => return given_up,
            }
        } else if self.successor.is_none()
            && planner.memory.notes(self.old.key()).listing_may_lag(cx.now)
        {
            return Advance::Stay(Wait::Successor);
        } else {
            return self.give_up(Setback::SuccessorLost);
        }

        // The autoscaler drains one Node at a time, so the wait for earlier ones does not count.
        let last_queued = planner.memory.notes(self.old.key()).last_queued;
        let began = self.progress.since.max(last_queued.unwrap_or_default());
        if later(began, cx.policy.drain_timeout) <= cx.now {
            return self.give_up(Setback::NotDrained);
        }
        Advance::Stay(wait)
    }

    /// Stays with [`Wait::Drain`] if the autoscaler may have the Node now.
    fn await_room(&self, new: Option<&Host>, planner: &mut Planner) -> Advance {
        if self.progress.reason == Reason::Cheaper
            && let Err(wait) =
                partners::check_turn(self.cx, self.old, self.progress, &mut planner.memory)
        {
            return Advance::Stay(wait);
        }

        if let Err(wait) = restarts::check(self.cx, self.old, self.progress, planner) {
            return Advance::Stay(wait);
        }

        let obstacle = survey::obstacle_to_drain(self.cx, &[*self.old], new, planner);
        let notes = planner.memory.notes(self.old.key());
        match obstacle {
            Ok(Some(obstacle)) => return self.wait_out(obstacle, new, planner),
            Ok(None) => notes.clear_obstacle(),
            // With no time for a look, the last answer stands.
            Err(unknown) if notes.obstructed_since.is_some() => return Advance::Stay(unknown),
            Err(_) => {}
        }
        Advance::Stay(Wait::Drain)
    }

    fn wait_out(&self, obstacle: Obstacle, new: Option<&Host>, planner: &mut Planner) -> Advance {
        let cx = self.cx;
        let notes = planner.memory.notes(self.old.key());
        let since = *notes.obstructed_since.get_or_insert(cx.now);

        if obstacle.is_misfit {
            let misfit_since = *notes.misfit_since.get_or_insert(cx.now);
            let patience = ROOM_SETTLES.min(cx.policy.drain_timeout / 2);
            let is_taken = new.is_none_or(|new| !cx.is_empty(new));
            // In a full group, pods have room only once all of the successors have joined.
            let is_lost = is_taken
                && self.progress.reason != Reason::Full
                && later(misfit_since, patience) <= cx.now;

            if is_lost && self.progress.failures == 0 {
                return self.give_up(Setback::RoomTaken);
            }
            if is_lost && new.is_none() {
                return self.give_up(Setback::NotDrained);
            }
        } else {
            notes.misfit_since = None;
        }

        let since = since.max(notes.last_queued.unwrap_or_default());
        // The second limit holds across restarts too.
        let longest = cx
            .group
            .provision_time
            .saturating_add(cx.policy.drain_timeout);
        let is_booting = self.progress.step != Step::Draining;
        if later(since, cx.policy.drain_timeout) <= cx.now
            || is_booting && self.progress.has_lasted(longest, cx.now)
        {
            return self.give_up(Setback::NotDrained);
        }
        Advance::Stay(obstacle.wait)
    }
}
