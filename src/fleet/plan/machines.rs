//! Plans the next call for one machine or order.

use std::sync::Arc;

use super::Planner;
use crate::fleet::commands::{UNKNOWN_OUTCOME_SETTLES, overdue};
use crate::fleet::machines::MAX_READS;
use crate::fleet::{CloudCall, Draft, Identity, Key, Stage};

/// The most creates that are in flight to one cloud.
const MAX_CREATES: usize = 16;
/// The most deletes that are in flight to one cloud.
const MAX_DELETES: usize = 64;

impl Planner<'_> {
    pub(super) fn plan_entry(&mut self, key: Key) {
        let view = self.fleet.view();
        let Some(entry) = view.machines.get(key) else {
            return;
        };
        let Some(load) = self.load.get(&entry.cloud) else {
            return;
        };

        match entry.stage() {
            Stage::Ordered => self.plan_order(key),
            Stage::Withdrawn => self.plan_withdrawn(key),
            _ if entry.needs_confirmation() => {
                let is_left_to_listing = entry.absence().is_none() && load.in_question > MAX_READS;
                if !is_left_to_listing && view.clouds.has_credentials_for(entry) {
                    self.plan_read(key);
                }
            }
            _ if !view.clouds.may_write_to(entry) => {}
            Stage::Deleting | Stage::Broken if load.deletes < MAX_DELETES => self.plan_delete(key),
            Stage::Creating => self.plan_finish(key),
            _ => {}
        }
    }

    /// Fails an order that is overdue or that is certain to be refused, and otherwise sends it.
    fn plan_order(&mut self, key: Key) {
        let view = self.fleet.view();
        let Some(entry) = view.machines.get(key).filter(|entry| !entry.calls.read) else {
            return;
        };
        let Some(member) = view.member_of(entry) else {
            return;
        };

        let deadline = entry.since + member.spec.provision_time();
        if self.timer.reached(deadline) {
            // An order that may have created a machine is looked up before it is called failed.
            if entry.unknown_outcome().is_some() && !member.spec.pool {
                self.plan_read(key);
            } else {
                let tried = entry.calls.failures > 0;
                self.fleet.fail(&[key], &overdue(), tried);
            }
            return;
        }

        if !view.clouds.takes_orders(&entry.cloud) {
            return;
        }
        if entry.is_unsent()
            && let Some(unavailability) = view.unavailability(member)
        {
            let error = unavailability.error();
            self.fleet.fail(&[key], &error, false);
            return;
        }

        // A pool's orders go out together, as one resize.
        if member.spec.pool {
            return;
        }
        // An order that may have created a machine must not be repeated in another project.
        if view.clouds.is_another_project(&entry.cloud) {
            return;
        }
        // A growing pool counts the cluster's Ready Nodes, so no other machine may join meanwhile.
        if self.has_growing_pool && entry.is_unsent() {
            return;
        }

        let Some(offer) = member.offer.clone() else {
            return;
        };
        let draft = Draft {
            name: entry.name.clone(),
            group: Arc::clone(&member.spec),
            member: member.id.clone(),
            offer,
            replaces: entry.replaces().cloned(),
        };
        self.plan_create(key, draft);
    }

    /// Sends an order once its canary, the limit on calls in flight and its backoff allow it.
    fn plan_create(&mut self, key: Key, draft: Draft) {
        let fleet = &mut *self.fleet;
        let Some(entry) = fleet.machines.get(key) else {
            return;
        };
        let Some(load) = self.load.get_mut(&entry.cloud) else {
            return;
        };

        let has_slot = load.creates < MAX_CREATES;
        let timer = &mut self.timer;
        let may_pass =
            fleet
                .groups
                .let_order_pass(&draft.member, key, has_slot, &fleet.machines, timer);
        if !may_pass || !timer.reached(entry.calls.next_attempt) {
            return;
        }

        load.creates += 1;
        let cloud = entry.cloud.clone();
        let repeat = entry.unknown_outcome().is_some();
        self.send(cloud, &[key], CloudCall::Create { key, draft, repeat });
    }

    /// Drops a withdrawn order. If a create for it had an unknown outcome, davit first waits until
    /// that create can no longer reach the cloud, and then looks the name up.
    fn plan_withdrawn(&mut self, key: Key) {
        let Some(entry) = self.fleet.machines.get(key) else {
            return;
        };

        if let Some(at) = entry.unknown_outcome() {
            if !self.timer.reached(at + UNKNOWN_OUTCOME_SETTLES) {
                return;
            }
            // A pool names its machines itself, so there is no name to look up.
            if !self.fleet.groups.is_pool(&entry.group) {
                self.plan_read(key);
                return;
            }
        }

        self.fleet.machines.remove(key);
    }

    fn plan_finish(&mut self, key: Key) {
        let view = self.fleet.view();
        let Some(entry) = view.machines.get(key) else {
            return;
        };
        if entry.calls.finish || !view.clouds.is_synced(&entry.cloud) {
            return;
        }
        // A machine whose group is not configured has no member. It is reported and left alone.
        let (Some(member), Some(machine)) = (view.member_of(entry), entry.machine()) else {
            return;
        };
        if !self.timer.reached(entry.calls.next_attempt) {
            return;
        }

        let machine = machine.clone();
        let is_canary = member.is_waiting_for(key, view.now);
        let call = if is_canary && member.attaches_later() {
            CloudCall::Attach { key, machine }
        } else {
            CloudCall::Finish { key, machine }
        };

        let cloud = entry.cloud.clone();
        self.send(cloud, &[key], call);
    }

    fn plan_delete(&mut self, key: Key) {
        let Some(entry) = self.fleet.machines.get(key) else {
            return;
        };
        // A pool's deletes go out together, as one resize.
        if self.fleet.groups.is_pool(&entry.group) {
            return;
        }
        let Some(machine) = entry.machine().cloned() else {
            return;
        };

        let cloud = entry.cloud.clone();
        if self.take_turn(key)
            && let Some(load) = self.load.get_mut(&cloud)
        {
            load.deletes += 1;
            self.send(cloud, &[key], CloudCall::Delete { key, machine });
        }
    }

    fn plan_read(&mut self, key: Key) {
        let Some(entry) = self.fleet.machines.get(key) else {
            return;
        };
        let load = self.load.get(&entry.cloud);
        let has_slot = load.is_some_and(|load| load.reads < MAX_READS);
        if entry.calls.read || !has_slot {
            return;
        }

        let identity = match entry.machine() {
            Some(machine) => Identity::Id(machine.id.clone()),
            None => Identity::Name(entry.name.clone()),
        };

        let cloud = entry.cloud.clone();
        if self.take_turn(key)
            && let Some(load) = self.load.get_mut(&cloud)
        {
            load.reads += 1;
            self.send(cloud, &[key], CloudCall::Confirm { key, identity });
        }
    }

    /// Whether a delete or a read may go out now. Any but the first attempt on a machine that is not
    /// absent is charged to the cloud's budget for retries.
    fn take_turn(&mut self, key: Key) -> bool {
        let Some(entry) = self.fleet.machines.get(key) else {
            return false;
        };
        if !self.timer.reached(entry.calls.next_attempt) {
            return false;
        }

        let can_wait = entry.absence().is_some();
        if entry.calls.failures == 0 && !can_wait {
            return true;
        }
        self.fleet
            .clouds
            .take_retry(&entry.cloud, can_wait, &mut self.timer)
    }
}
