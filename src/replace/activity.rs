//! Counts what a group has under way, and finds the backoffs that stop it. The gates compare these
//! counts with the group's limits, and add each replacement that they let begin.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::context::Context;
use super::group::Decision;
use super::progress::later;
use super::{Failure, Memory, Progress, Step, Wait, backoff};
use crate::model::{Key, Reason};

#[derive(Default)]
pub struct Activity {
    /// Replacements under way that are not repairs.
    pub replacements: u32,
    pub repairs: u32,
    /// Successors that do not accept pods yet.
    pub unjoined: u32,
    /// Healthy Nodes that have the hard taint, and whose drain has not begun.
    pub awaiting_drain: u32,
    /// Nodes that are NotReady, and are neither being replaced nor successors.
    pub unready: u32,
    /// How many machines can go without a successor before the group is at its minimum.
    pub above_minimum: u32,
    /// The backoff that stops every roll and consolidation in the group.
    pub backoff: Option<Wait>,
    /// `backoff` is for a launch configuration that another machine would most likely fail with
    /// too.
    pub has_bad_launch_config: bool,
    /// Backoffs that stop only the candidates with one reason.
    backoff_by_reason: BTreeMap<Reason, Wait>,
    /// The creation time of the newest machine that has the current config and accepts pods. Such
    /// a machine proves that the config works.
    config_proven_at: Option<Timestamp>,
}

impl Activity {
    /// `decided` holds the group's machines that are not waiting to begin.
    pub fn of(context: &Context, decided: &[Decision], memory: &Memory) -> Self {
        let mut activity = Self {
            above_minimum: context.group.live.saturating_sub(context.group.min_size),
            config_proven_at: config_proven_at(context, memory),
            ..Self::default()
        };

        let busy = activity.count_under_way(context, decided);
        for (worker, _) in &context.workers {
            if !worker.node.state.is_ready() && !busy.contains(&worker.key()) {
                activity.unready += 1;
            }
        }

        activity.find_backoffs(context, memory);
        activity
    }

    pub fn add(&mut self, reason: Reason, step: &Step) {
        if reason == Reason::Unready {
            self.repairs += 1;
        } else {
            self.replacements += 1;
        }

        if *step != Step::Draining {
            self.unjoined += 1;
        }
    }

    pub fn under_way(&self) -> u32 {
        self.replacements + self.repairs
    }

    pub fn is_config_proven(&self) -> bool {
        self.config_proven_at.is_some()
    }

    pub fn is_config_proven_since(&self, time: Timestamp) -> bool {
        self.config_proven_at.is_some_and(|proven| proven >= time)
    }

    /// The backoff that stops all of the group's candidates with this reason.
    pub fn group_backoff_for(&self, reason: Reason) -> Option<&Wait> {
        self.backoff
            .as_ref()
            .or(self.backoff_by_reason.get(&reason))
    }

    /// The backoff that a failed attempt still imposes on its own machine.
    pub fn backoff_after(&self, context: &Context, attempt: &Progress) -> Option<Wait> {
        let Step::GivenUp { failure, until } = &attempt.step else {
            return None;
        };
        if *until <= context.now {
            return None;
        }

        // A backoff for a bad launch configuration ends early when that configuration changes, or
        // when a later machine joins.
        if let Some(fingerprint) = failure.bad_launch_config()
            && (!context.may_still_order(fingerprint) || self.is_config_proven_since(attempt.began))
        {
            return None;
        }

        Some(Wait::Backoff {
            failure: failure.clone(),
            until: *until,
        })
    }

    /// Returns the keys of the old machines and their successors.
    fn count_under_way(&mut self, context: &Context, decided: &[Decision]) -> BTreeSet<Key> {
        let mut busy = BTreeSet::new();

        for decision in decided {
            let Some(progress) = decision.under_way() else {
                continue;
            };
            let is_draining = progress.step == Step::Draining;

            self.add(progress.reason, &progress.step);
            busy.insert(decision.machine.key);

            // A successor that several old machines share has to join only once.
            let successor = context.links.live_successor_in(progress);
            if let Some(successor) = successor {
                let is_shared = !busy.insert(successor.key);
                if is_shared && !is_draining {
                    self.unjoined -= 1;
                }
            }

            if decision.machine.is_live() && successor.is_none_or(|new| new.facts.is_some()) {
                self.above_minimum = self.above_minimum.saturating_sub(1);
            }

            if is_draining
                && progress.reason != Reason::Unready
                && let Some(node) = decision.machine.node
                && node.state.tainted_for_deletion.is_none()
            {
                self.awaiting_drain += 1;
            }
        }
        busy
    }

    fn find_backoffs(&mut self, context: &Context, memory: &Memory) {
        let mut undrained = Vec::new();

        for (worker, _) in &context.workers {
            let Some(attempt) = memory.stored(worker.key()) else {
                continue;
            };
            let Some(failure) = attempt.failure() else {
                continue;
            };
            if *failure == Failure::NotDrained {
                undrained.push((attempt.since, attempt.reason));
            }

            let Some(backoff) = self.backoff_after(context, attempt) else {
                continue;
            };
            if failure.bad_launch_config().is_some() {
                self.has_bad_launch_config = true;
                self.backoff = Some(backoff);
            } else if *failure == Failure::Refused {
                self.backoff_by_reason.insert(attempt.reason, backoff);
            }
        }

        // Whatever has kept two Nodes from being drained would keep the next one too, such as
        // pending pods that take any new capacity. Each attempt costs a machine.
        undrained.sort();
        if let [.., _, (last_failed_at, reason)] = undrained[..] {
            self.back_off_after_failed_drains(last_failed_at, reason, context.now);
        }
    }

    fn back_off_after_failed_drains(
        &mut self,
        failed_at: Timestamp,
        reason: Reason,
        now: Timestamp,
    ) {
        let until = later(failed_at, backoff::AFTER_SECOND_UNDRAINED);
        if until <= now {
            return;
        }

        let backoff = Wait::Backoff {
            failure: Failure::NotDrained,
            until,
        };
        if reason == Reason::Cheaper {
            // All machines of one merge fail together. That must stop only savings, and not the
            // replacements that give pending pods a place.
            self.backoff_by_reason.entry(reason).or_insert(backoff);
        } else {
            self.backoff.get_or_insert(backoff);
        }
    }
}

fn config_proven_at(context: &Context, memory: &Memory) -> Option<Timestamp> {
    // The old Nodes may have a taint that the config does not list, so a new Node is compared with
    // its predecessor, or else with any Node that has a step.
    let any_old = context
        .workers
        .iter()
        .find(|(worker, _)| memory.stored(worker.key()).is_some())
        .map(|(worker, _)| worker.machine);

    let mut newest = None;
    for (new, _) in &context.workers {
        let old = context.links.predecessor_of(new.machine).or(any_old);
        if new.has_current_config() && context.accepts_pods(new, old) {
            newest = newest.max(Some(new.facts.created));
        }
    }
    newest
}
