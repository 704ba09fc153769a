//! Takes a replacement that is under way to its next step.
//!
//! This file has the checks that apply in every step. Each step's own rules have a file of its
//! name.

mod booting;
mod draining;
mod ordering;

use std::time::Duration;

use super::candidates::Outdated;
use super::context::{Context, Planner};
use super::progress::later;
use super::snapshot::Worker;
use super::{Failure, Machine, Memory, Progress, Step, Wait, gates, partners, repair};
use crate::model::Reason;

/// The autoscaler waits up to 12 minutes for a drain that it has begun.
pub const LONGEST_DRAIN: Duration = Duration::from_mins(15);

pub enum Advance {
    Stay(Wait),
    Enter(Progress),
    /// The replacement no longer applies, so its step is removed from the Node.
    Cancel,
    /// Only the Node's own annotation supports the step, so it has to pass the gates like a new
    /// one.
    Recheck,
}

/// One replacement that is under way.
struct Replacement<'r, 'a> {
    context: &'r Context<'a>,
    old: &'r Worker<'a>,
    progress: &'r Progress,
    successor: Option<&'a Machine<'a>>,
}

pub fn advance<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    outdated: Outdated,
    progress: &Progress,
    planner: &mut Planner,
) -> Advance {
    let replacement = Replacement {
        context,
        old,
        progress,
        successor: context.links.successor_in(progress),
    };
    let is_repair = replacement.is_repair();

    if gates::check_removable(old).is_err() {
        return Advance::Cancel;
    }
    if replacement.is_being_drained() {
        return Advance::Stay(Wait::Drain);
    }

    // A pause and a recovered Node must take effect even while the cloud cannot be read. After a
    // pause, the replacement begins again and finds the successor that it has bought.
    if context.group.is_paused || (is_repair && old.node.state.is_ready()) {
        return Advance::Cancel;
    }
    if !context.group.is_current {
        return Advance::Stay(Wait::Cloud);
    }

    if !replacement.still_applies(outdated)
        || partners::has_any_failed(context, progress, &planner.memory)
    {
        return Advance::Cancel;
    }

    let is_inherited = planner.memory.of_machine(old.key()).is_inherited();
    if is_inherited && !replacement.verify_inherited_step(&mut planner.memory) {
        return Advance::Recheck;
    }

    // The Node that has just joined in the recovering location may be this repair's successor. The
    // step therefore stays, so that the successor is still held from scale-down.
    if is_repair && let Err(wait) = repair::check_location(context, old) {
        if progress.step == Step::Draining {
            return Advance::Cancel;
        }
        return Advance::Stay(wait);
    }

    if is_repair && old.node.state.was_never_ready {
        let group = context.group.spec.name.clone();
        let repairs = &mut planner.memory.never_ready_repairs;
        repairs.insert(group, progress.began);
    }

    match &progress.step {
        Step::Ordering { member } => replacement.advance_ordering(member, planner),
        Step::Booting { fingerprint } => replacement.advance_booting(fingerprint, planner),
        Step::Draining => replacement.advance_draining(planner),
        Step::GivenUp { .. } => Advance::Stay(Wait::Record),
    }
}

impl<'a> Replacement<'_, 'a> {
    fn is_repair(&self) -> bool {
        self.progress.reason == Reason::Unready
    }

    /// Whether the cloud confirms an inherited step, or may be about to. Once it does, the step no
    /// longer counts as inherited.
    fn verify_inherited_step(&self, memory: &mut Memory) -> bool {
        let progress = self.progress;
        let links = &self.context.links;

        let Some(successor) = self.successor else {
            let claims_created_successor =
                progress.successor.is_some() && !matches!(progress.step, Step::Ordering { .. });
            return claims_created_successor && !self.is_repair();
        };

        let is_own = links
            .bought_for(self.old)
            .any(|new| new.key == successor.key);

        // A successor that was bought for another machine is shared only while that machine's own
        // step names it too.
        let predecessor_step = links
            .predecessor_of(successor)
            .and_then(|predecessor| memory.stored(predecessor.key));
        let is_shared = predecessor_step
            .is_some_and(|step| step.is_under_way() && step.successor == progress.successor);

        if !is_own && !is_shared {
            return false;
        }

        memory.of_machine(self.old.key()).adopt_step();
        true
    }

    /// Whether the autoscaler is draining the Node. An old deletion taint stops counting once the
    /// step is overdue too.
    fn is_being_drained(&self) -> bool {
        if self.progress.step != Step::Draining {
            return false;
        }
        let Some(tainted_at) = self.old.node.state.tainted_for_deletion else {
            return false;
        };

        let now = self.context.now;
        let longest_step = self.context.policy.drain_timeout + LONGEST_DRAIN;
        now < later(tainted_at, LONGEST_DRAIN) || !self.progress.has_lasted(longest_step, now)
    }

    fn still_applies(&self, outdated: Outdated) -> bool {
        let context = self.context;

        match self.progress.reason {
            Reason::Unready => {
                outdated == Outdated::Yes(Reason::Unready)
                    && context.health.check_breakers(context.group).is_ok()
            }
            Reason::Full | Reason::Cheaper => self.old.is_running() && context.policy.cheaper,
            Reason::Removal => outdated == Outdated::Yes(Reason::Removal),
            Reason::Requested | Reason::Drifted | Reason::Age => outdated != Outdated::No,
        }
    }

    /// Whether the old Node may be drained before its successor is Ready.
    fn may_retire_at_once(&self) -> bool {
        self.is_repair() && !repair::must_await_successor(self.context, self.old, self.successor)
    }

    /// The successor, once it accepts pods.
    fn ready_successor(&self) -> Option<Worker<'a>> {
        let new = self.context.group.worker(self.successor?)?;

        let is_ready = new.is_running() && self.context.accepts_pods(&new, Some(self.old.machine));
        if !is_ready || new.key() == self.old.key() {
            return None;
        }
        Some(new)
    }

    fn enter(&self, step: Step) -> Advance {
        Advance::Enter(self.progress.enter(step, self.context.now))
    }

    fn give_up(&self, failure: Failure) -> Advance {
        Advance::Enter(self.progress.give_up(failure, self.context.now))
    }
}
