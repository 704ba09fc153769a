//! The step `booting`: davit waits until the successor accepts pods, and checks that the old Node's
//! pods can move.

use super::{Advance, Replacement};
use crate::model::Reason;
use crate::replace::context::Planner;
use crate::replace::{Failure, Step, Wait, partners, survey};

impl Replacement<'_, '_> {
    /// `fingerprint` identifies the launch configuration with which the successor was ordered.
    pub(super) fn advance_booting(&self, fingerprint: &str, planner: &mut Planner) -> Advance {
        let context = self.context;

        if self.may_retire_at_once() {
            return self.enter(Step::Draining);
        }
        let Some(new) = self.ready_successor() else {
            return self.await_successor(fingerprint, planner);
        };
        if self.is_repair() {
            return self.enter(Step::Draining);
        }

        // Drift counts as a failure only if the config has not changed since the order.
        let launch_config = new.member.launch_config;
        let has_drifted =
            launch_config.outdated_reason(new.facts, context.now) == Some(Reason::Drifted);
        if has_drifted && launch_config.fingerprint() == fingerprint {
            let fingerprint = fingerprint.to_owned();
            return self.give_up(Failure::StillDrifted { fingerprint });
        }

        // The pods may have changed since the order, and the real Node may differ from its
        // template.
        let drained = partners::drained_together(context, self.old, self.progress, &planner.memory);
        match survey::obstacle_to_drain(context, &drained, Some(&new), planner) {
            Ok(None) => self.enter(Step::Draining),
            Ok(Some(obstacle)) => self.wait_out(obstacle, Some(&new), planner),
            Err(wait) => Advance::Stay(wait),
        }
    }

    /// Waits for a successor that is not Ready, or decides why the attempt has failed.
    fn await_successor(&self, fingerprint: &str, planner: &mut Planner) -> Advance {
        let context = self.context;
        let group = context.group;
        let is_overdue = self.progress.has_lasted(group.provision_time, context.now);

        match self.successor {
            Some(new) if new.is_live() => {
                if !is_overdue {
                    return Advance::Stay(Wait::Successor);
                }
            }
            // The autoscaler has deleted it as unregistered, so it never became Ready.
            Some(new) if new.is_released => {}
            Some(new) if new.has_had_node => return self.give_up(Failure::SuccessorLost),
            Some(_) => return self.give_up(Failure::Refused),
            None => {
                let remembered = planner.memory.of_machine(self.old.key());
                if remembered.listing_may_lag(context.now) {
                    return Advance::Stay(Wait::Successor);
                }
                if !is_overdue {
                    return self.give_up(Failure::SuccessorLost);
                }
            }
        }

        if let Some(new) = self.successor
            && let Some(facts) = new.facts
            && context.health.is_failing(&group.site(&facts.location.id))
        {
            return self.give_up(Failure::LocationDown);
        }

        let fingerprint = fingerprint.to_owned();
        self.give_up(Failure::NeverReady { fingerprint })
    }
}
