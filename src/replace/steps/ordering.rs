//! The step `ordering`: davit orders the successor that the old Node names, and waits for the
//! cloud to accept it.

use super::{Advance, Replacement};
use crate::model::{Key, MemberId, Reason};
use crate::replace::context::Planner;
use crate::replace::{Failure, Member, Memory, Need, Stage, Step, Wait};

impl Replacement<'_, '_> {
    pub(super) fn advance_ordering(&self, member: &MemberId, planner: &mut Planner) -> Advance {
        let group = self.context.group;
        let member = group.member(member);
        let has_ordered = planner.memory.of_machine(self.old.key()).has_ordered;

        if self.successor.is_none() && !has_ordered {
            if let Some(advance) = self.follow_partners(&mut planner.memory) {
                return advance;
            }
            if let Some(member) = member
                && self.try_to_order(member, planner)
            {
                return Advance::Stay(Wait::Order);
            }
        }

        if self.may_retire_at_once() {
            return self.enter(Step::Draining);
        }

        if let Some(new) = self.successor {
            if matches!(new.stage, Stage::Ordered | Stage::Withdrawn) {
                return Advance::Stay(Wait::Order);
            }
            if new.is_live() {
                let fingerprint = group
                    .member_of(new)
                    .map(|member| member.launch_config.fingerprint())
                    .unwrap_or_default();
                return self.enter(Step::Booting { fingerprint });
            }
        }

        // The cloud may have rejected the name itself: CloudStack keeps the name of a destroyed VM,
        // and an earlier join token has an id that derives from it. Only the replica that sent the
        // order may drop the name, because only it knows that no create is still in flight.
        let mut next = self.progress.give_up(Failure::Refused, self.context.now);
        if has_ordered && member.is_some_and(|member| member.has_failed_order) {
            next.successor = None;
        }
        Advance::Enter(next)
    }

    /// Adds the order to the plan, and returns whether it did.
    fn try_to_order(&self, member: &Member, planner: &mut Planner) -> bool {
        let Self {
            context, progress, ..
        } = *self;

        let Some(name) = &progress.successor else {
            return false;
        };
        if progress.has_lasted(context.group.provision_time, context.now) {
            return false;
        }
        if planner
            .spending
            .add_order(context, member, progress.reason)
            .is_err()
        {
            return false;
        }

        let order = Need::Order(member.id.clone(), name.clone());
        planner.needs.push((self.old.key(), order));
        planner.memory.of_machine(self.old.key()).has_ordered = true;
        true
    }

    /// Keeps the machines of a merge together until their successor is ordered. All of them must
    /// have the step, and only the first orders. Returns `None` if this machine may order.
    fn follow_partners(&self, memory: &mut Memory) -> Option<Advance> {
        if self.progress.reason != Reason::Cheaper {
            return None;
        }

        let partners = memory.of_machine(self.old.key()).partners.clone();
        let has_same_step = |partner: &Key| {
            memory.stored(*partner).is_some_and(|step| {
                step.successor == self.progress.successor && step.is_under_way()
            })
        };
        if !partners.iter().all(has_same_step) {
            return Some(Advance::Cancel);
        }

        if partners
            .first()
            .is_some_and(|first| *first != self.old.key())
        {
            return Some(Advance::Stay(Wait::Order));
        }
        None
    }
}
