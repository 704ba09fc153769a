//! The next call for one machine or order.

use std::sync::Arc;

use super::Planner;
use crate::fleet::commands::{UNKNOWN_OUTCOME_SETTLES, overdue};
use crate::fleet::machines::MAX_READS;
use crate::fleet::{Draft, Identity, Key, Stage, Step};

/// Calls in flight for each cloud.
const MAX_CREATES: usize = 16;
const MAX_DELETES: usize = 64;

impl Planner<'_> {
    /// `None` only ends the planning of this entry early.
    pub(super) fn plan_entry(&mut self, key: Key) -> Option<()> {
        let view = self.fleet.view();
        let entry = view.machines.get(key)?;
        let (cloud, in_pool) = (entry.cloud.clone(), view.groups.is_pool(&entry.group));
        let load = self.load.get(&cloud)?;
        match (entry.stage(), entry.machine()) {
            (Stage::Ordered, _) => self.plan_order(key)?,
            (Stage::Withdrawn, _) => match entry.unknown_outcome() {
                Some(at) if !self.timer.reached(at + UNKNOWN_OUTCOME_SETTLES) => {}
                Some(_) if !in_pool => self.plan_read(key)?,
                _ => self.fleet.machines.remove(key),
            },
            _ if entry.is_in_question() => {
                let is_left_to_listing = entry.absence().is_none() && load.in_question > MAX_READS;
                if !is_left_to_listing && view.clouds.has_credentials_for(entry) {
                    self.plan_read(key);
                }
            }
            _ if !view.clouds.may_write_to(entry) => {}
            (Stage::Deleting | Stage::Broken, Some(machine))
                if !in_pool && load.deletes < MAX_DELETES =>
            {
                let machine = machine.clone();
                if self.take_turn(key) {
                    self.load.get_mut(&cloud)?.deletes += 1;
                    self.send(cloud, &[key], Step::Delete { key, machine });
                }
            }
            (Stage::Creating, Some(machine))
                if view.clouds.is_in_step(&cloud) && !entry.calls.finish =>
            {
                // Machines of groups that are not configured are reported and left alone.
                let member = view.member_of(entry)?;
                if self.timer.reached(entry.calls.due) {
                    let machine = machine.clone();
                    let is_canary = member.is_waiting_for(key, view.now);
                    let step = match is_canary && member.attaches_later() {
                        true => Step::Attach { key, machine },
                        false => Step::Finish { key, machine },
                    };
                    self.send(cloud, &[key], step);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn plan_order(&mut self, key: Key) -> Option<()> {
        let view = self.fleet.view();
        let entry = view.machines.get(key).filter(|it| !it.calls.read)?;
        let (member, repeat) = (view.member_of(entry)?, entry.unknown_outcome().is_some());
        let deadline = entry.since + member.spec.provision_time();
        if self.timer.reached(deadline) {
            if repeat && !member.spec.pool {
                return self.plan_read(key);
            }
            let tried = entry.calls.failures > 0;
            self.fleet.fail(&[key], &overdue(), tried);
            return None;
        }
        if !view.clouds.takes_orders(&entry.cloud) {
            return None;
        }
        if entry.is_unsent()
            && let Some(error) = view.unavailability(member).map(|it| it.error())
        {
            self.fleet.fail(&[key], &error, false);
            return None;
        }
        // An order that may have landed must not be repeated in another project.
        if member.spec.pool || view.clouds.is_another_project(&entry.cloud) {
            return None;
        }
        if self.has_growing_pool && entry.is_unsent() {
            return None;
        }
        let draft = Draft {
            name: entry.name.clone(),
            group: Arc::clone(&member.spec),
            member: member.id.clone(),
            offer: member.offer.clone()?,
            replaces: entry.replaces().cloned(),
        };
        let (cloud, due) = (entry.cloud.clone(), entry.calls.due);
        let (load, timer) = (self.load.get_mut(&cloud)?, &mut self.timer);
        let (groups, machines) = (&mut self.fleet.groups, &self.fleet.machines);
        let has_turn = load.creates < MAX_CREATES;
        let may_pass = groups.let_order_pass(&draft.member, key, has_turn, machines, timer);
        if may_pass && timer.reached(due) {
            load.creates += 1;
            self.send(cloud, &[key], Step::Create { key, draft, repeat });
        }
        Some(())
    }

    fn plan_read(&mut self, key: Key) -> Option<()> {
        let entry = self.fleet.machines.get(key).filter(|it| !it.calls.read)?;
        let identity = match entry.machine() {
            Some(machine) => Identity::Id(machine.id.clone()),
            None => Identity::Name(entry.name.clone()),
        };
        let cloud = entry.cloud.clone();
        if self.load.get(&cloud)?.reads < MAX_READS && self.take_turn(key) {
            self.load.get_mut(&cloud)?.reads += 1;
            self.send(cloud, &[key], Step::Confirm { key, identity });
        }
        Some(())
    }

    /// Whether a delete or a read is due. A retry is charged to the cloud's budget for those.
    fn take_turn(&mut self, key: Key) -> bool {
        self.fleet.machines.get(key).is_some_and(|entry| {
            let can_wait = entry.absence().is_some();
            let is_free = entry.calls.failures == 0 && !can_wait;
            self.timer.reached(entry.calls.due)
                && (is_free
                    || (self.fleet.clouds).take_retry(&entry.cloud, can_wait, &mut self.timer))
        })
    }
}
