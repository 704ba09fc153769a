//! Decides which calls to make now. Start-up, retries and the steady state all go through here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::absence::MAX_READS;
use super::chores::{BUSY_PROBE_EVERY, Chore};
use super::entry::{Cause, Entry, State};
use super::layout::Gate;
use super::outcome::{DOUBT_SETTLES, overdue};
use super::requests::is_ordered;
use super::store::keys_where;
use super::{Action, Draft, Fleet, Happening, Identity, Key, Step, Subject};
use crate::backend::Resize;
use crate::model::Text;

/// Calls in flight for each cloud.
const MAX_CREATES: usize = 16;
const MAX_DELETES: usize = 64;
/// The autoscaler deletes drained nodes one call each, and a pool should get them as one change.
const GATHER_DELETES: Duration = Duration::from_secs(1);
/// The pause before a listing that is to settle many machines. It doubles while they stay in question.
const RELIST_AFTER: Duration = Duration::from_secs(1);

pub struct Plan {
    pub actions: Vec<Action>,
    /// When to plan again if nothing happens before.
    pub wake: Option<Instant>,
    now: Instant,
    stamp: u64,
    load: BTreeMap<Text, Load>,
}

#[derive(Default)]
struct Load {
    creates: usize,
    deletes: usize,
    reads: usize,
    /// The machines that a listing could settle.
    in_question: usize,
}

impl Plan {
    /// Whether `time` has come. If not, the planner wakes for it.
    fn reached(&mut self, time: Instant) -> bool {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    fn start(&mut self, chore: &mut Chore) -> bool {
        let starts = !chore.running && chore.due.is_some_and(|due| self.reached(due));
        if starts {
            (chore.running, chore.due) = (true, None);
        }
        starts
    }

    fn push(&mut self, cloud: &Text, step: Step) {
        let (cloud, stamp) = (cloud.clone(), self.stamp);
        self.actions.push(Action { cloud, stamp, step });
    }

    fn load(&mut self, cloud: &Text) -> &mut Load {
        self.load.entry(cloud.clone()).or_default()
    }
}

impl Fleet {
    /// Returns the calls to make, and notes them as in flight.
    pub fn plan(&mut self, now: Instant) -> Plan {
        let (actions, load, stamp) = (Vec::new(), BTreeMap::new(), self.next_stamp());
        let mut plan = Plan {
            actions,
            wake: None,
            now,
            stamp,
            load,
        };
        if let Some(ends) = self.leadership.backlog_until(now) {
            plan.reached(ends);
            return plan;
        }
        if let Some(lapse) = self.leadership.next_lapse(now) {
            plan.reached(lapse);
        }
        self.cancel_lapsed_deletes(now);
        if std::mem::take(&mut self.may_exceed_maximum) {
            self.trim_to_maximum(now);
        }
        let active = self.is_active(now);
        if active {
            self.plan_entries(&mut plan);
        } else {
            self.stand_by(now);
        }
        self.plan_chores(active, &mut plan);
        plan
    }

    fn plan_entries(&mut self, plan: &mut Plan) {
        let mut waiting = Vec::new();
        for (key, entry) in self.store.unsettled() {
            let (load, is_delete) = (
                plan.load(&entry.cloud),
                matches!(entry.state, State::Deleting(_)),
            );
            load.creates += usize::from(entry.calls.write && !is_delete);
            load.deletes += usize::from(entry.calls.write && is_delete);
            load.reads += usize::from(entry.calls.read);
            load.in_question += usize::from(entry.is_in_question() && entry.absence.is_none());
            if !entry.calls.write {
                // Orders go in the order of their keys, and retries take turns.
                let is_retry = entry.machine.is_some() && entry.failures > 0;
                waiting.push((is_retry.then_some(entry.due), key));
            }
        }
        waiting.sort_unstable();
        for (_, key) in waiting {
            self.plan_entry(key, plan);
        }
        let pools = self
            .groups
            .values()
            .filter(|group| group.spec.pool && !group.resizing);
        for name in pools
            .map(|group| group.spec.name.clone())
            .collect::<Vec<_>>()
        {
            self.plan_pool(&name, plan);
        }
    }

    /// Whether a create or a delete is in flight or has yet to go out for the first time.
    pub fn has_writes_pending(&self, now: Instant) -> bool {
        self.store.unsettled().any(|(_, entry)| {
            let waits = match entry.state {
                State::Ordered => self.is_active(now) && self.takes_orders(&entry.cloud),
                State::Deleting(cause) => cause == Cause::Asked && self.may_write_to(entry),
                _ => false,
            };
            entry.calls.write || waits && entry.failures == 0
        })
    }

    /// Drops the orders that have not been sent, since another replica may be in charge by now.
    fn stand_by(&mut self, now: Instant) {
        if std::mem::take(&mut self.duty.active) {
            self.tell(Subject::default(), Happening::Standby);
        }
        for key in keys_where(self.store.unsettled(), |entry| {
            entry.machine.is_none() && !entry.calls.write
        }) {
            self.withdraw(key, now);
            self.store.remove(key);
        }
    }

    fn plan_chores(&mut self, active: bool, plan: &mut Plan) {
        for (name, cloud) in &mut self.clouds {
            // A standby takes one inventory for its readiness, and one for each new caller.
            if (active || !cloud.ever_resolved) && plan.start(&mut cloud.lookup) {
                let step = Step::Resolve {
                    urgent: !cloud.resolved,
                    kubernetes_version: self.kubernetes_version.clone(),
                };
                plan.push(name, step);
            }
            let wanted_after = self.duty.last_request.fresh_after;
            let is_awaited = !cloud.is_listed_after(wanted_after);
            let urgent = is_awaited || cloud.listed_with != cloud.info.credentials;
            // A routine listing can wait a long time for the API budget.
            if urgent && !cloud.listing_is_urgent && cloud.listing.due.is_some() {
                cloud.listing.running = false;
            }
            if plan.load(name).in_question <= MAX_READS {
                cloud.relistings = 0;
            } else if !cloud.listing.running
                && let Some(confirmed) = cloud.confirmed
            {
                let pause = RELIST_AFTER * (1 << cloud.relistings.min(10));
                cloud.listing.request(confirmed + pause);
            }
            // A caller that has left again is not worth the retries.
            let is_wanted = is_awaited && (self.leadership.has_callers() || cloud.error.is_none());
            if (active || is_wanted || !cloud.is_listed_after(0)) && plan.start(&mut cloud.listing)
            {
                // The listing does the probe's job, and sets its next time.
                cloud.probe.due = None;
                cloud.listing_is_urgent = urgent;
                cloud.relistings += u32::from(plan.load(name).in_question > MAX_READS);
                plan.push(name, Step::List { urgent });
            }
            if !active || cloud.listing.running {
                continue;
            }
            let resizing = self
                .groups
                .values()
                .any(|group| group.resizing && group.spec.cloud == *name);
            if resizing && cloud.probe.due.is_some() {
                cloud.probe.request(plan.now + BUSY_PROBE_EVERY);
            }
            if plan.start(&mut cloud.probe) {
                plan.push(name, Step::Probe);
            }
            if !cloud.resolved || urgent || cloud.is_another_project {
                continue;
            }
            if plan.start(&mut cloud.tidy) {
                plan.push(name, Step::Tidy);
            }
            if !cloud.tidy.running && plan.start(&mut cloud.survey) {
                plan.push(name, Step::Survey);
            }
        }
    }

    fn plan_entry(&mut self, key: Key, plan: &mut Plan) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let in_pool = self
            .groups
            .get(&entry.group)
            .is_some_and(|group| group.spec.pool);
        match (&entry.state, &entry.machine) {
            (State::Ordered, _) => self.plan_order(key, plan),
            (State::Withdrawn, _) => match entry.doubt {
                Some(doubt) if !plan.reached(doubt + DOUBT_SETTLES) => {}
                Some(_) if !in_pool => {
                    self.plan_read(key, Identity::Name(entry.name.clone()), plan)
                }
                _ => self.store.remove(key),
            },
            (_, None) => {}
            (_, Some(machine)) if entry.is_in_question() => {
                let is_left_to_listing =
                    entry.absence.is_none() && plan.load(&entry.cloud).in_question > MAX_READS;
                if !is_left_to_listing && self.has_credentials_for(entry) {
                    self.plan_read(key, Identity::Id(machine.id.clone()), plan);
                }
            }
            _ if !self.may_write_to(entry) => {}
            (State::Deleting(_), Some(machine))
                if !in_pool && plan.load(&entry.cloud).deletes < MAX_DELETES =>
            {
                let (cloud, machine) = (entry.cloud.clone(), machine.clone());
                if self.has_turn(key, plan) {
                    plan.load(&cloud).deletes += 1;
                    self.send(key, Step::Delete { key, machine }, plan);
                }
            }
            // Machines of groups that are not configured are reported and left alone.
            (State::Creating, Some(machine))
                if self.is_in_step(&entry.cloud) && !entry.calls.finish =>
            {
                let member = entry.member.as_ref().and_then(|id| self.members.get(id));
                let Some(member) = member.filter(|_| plan.reached(entry.due)) else {
                    return;
                };
                let holds_gate = |gate: Gate| gate.scout == key && Some(plan.now) < gate.opens;
                let machine = machine.clone();
                let step = match member.attaches_later() && member.gate.is_some_and(holds_gate) {
                    true => Step::Attach { key, machine },
                    false => Step::Finish { key, machine },
                };
                self.send(key, step, plan);
            }
            _ => {}
        }
    }

    fn may_write_to(&self, entry: &Entry) -> bool {
        entry.absence.is_none() && self.has_credentials_for(entry)
    }

    /// Whether a delete or a read is due. A retry is charged to the cloud's budget for those.
    fn has_turn(&mut self, key: Key, plan: &mut Plan) -> bool {
        let Some(entry) = self.store.get(key).filter(|entry| plan.reached(entry.due)) else {
            return false;
        };
        let can_wait = entry.absence.is_some();
        let cloud = self.clouds.get_mut(&entry.cloud);
        let Some(cloud) = cloud.filter(|_| entry.failures > 0 || can_wait) else {
            return true;
        };
        let has_turn = plan.reached(cloud.retries.next(can_wait, plan.now));
        if has_turn {
            cloud.retries.spend(plan.now);
        }
        has_turn
    }

    /// Whether the cloud has been listed since this davit became active.
    pub(super) fn is_in_step(&self, cloud: &str) -> bool {
        self.clouds
            .get(cloud)
            .is_some_and(|cloud| cloud.is_listed_after(self.duty.activated_at))
    }

    fn takes_orders(&self, cloud: &str) -> bool {
        let state = self.clouds.get(cloud);
        self.is_in_step(cloud)
            && state.is_some_and(|it| it.resolved && it.listed_with == it.info.credentials)
    }

    fn plan_order(&mut self, key: Key, plan: &mut Plan) {
        let now = plan.now;
        let Some(entry) = self.store.get(key).filter(|entry| !entry.calls.read) else {
            return;
        };
        let Some(member) = entry.member.as_ref().and_then(|id| self.members.get(id)) else {
            return;
        };
        let spec = &member.spec;
        if plan.reached(entry.since + spec.provision_time()) {
            return match entry.doubt.filter(|_| !spec.pool) {
                Some(_) => self.plan_read(key, Identity::Name(entry.name.clone()), plan),
                None => self.fail(key, &overdue(), entry.failures > 0, now),
            };
        }
        if !self.takes_orders(&entry.cloud) {
            return;
        }
        if let Some(closed) = self.closed(member, now).filter(|_| entry.is_unsent()) {
            return self.fail(key, &closed.error(), false, now);
        }
        // An order that may have landed must not be repeated in another project.
        if (self.clouds.get(&entry.cloud)).is_some_and(|it| it.is_another_project) {
            return;
        }
        let Some(offer) = member.offer.clone().filter(|_| !spec.pool) else {
            return;
        };
        let draft = Draft {
            name: entry.name.clone(),
            group: Arc::clone(spec),
            member: member.id.clone(),
            offer,
        };
        let (cloud, due, repeat) = (entry.cloud.clone(), entry.due, entry.doubt.is_some());
        if self.passes_gate(key, &draft.member, &cloud, plan) && plan.reached(due) {
            plan.load(&cloud).creates += 1;
            self.send(key, Step::Create { key, draft, repeat }, plan);
        }
    }

    /// The first order of a batch goes alone and ahead of any queue, and the rest wait for it.
    fn passes_gate(&mut self, key: Key, member: &str, cloud: &Text, plan: &mut Plan) -> bool {
        let has_turn = plan.load(cloud).creates < MAX_CREATES;
        let Some(gate) = self
            .members
            .get_mut(member)
            .and_then(|member| member.gate.as_mut())
        else {
            return has_turn;
        };
        if gate.opens.is_none() && !is_ordered(&self.store, gate.scout) {
            gate.scout = key;
        }
        key == gate.scout
            || has_turn && (key < gate.scout || gate.opens.is_some_and(|at| plan.reached(at)))
    }

    fn plan_read(&mut self, key: Key, identity: Identity, plan: &mut Plan) {
        let Some(entry) = self.store.get(key).filter(|entry| !entry.calls.read) else {
            return;
        };
        let cloud = entry.cloud.clone();
        if plan.load(&cloud).reads < MAX_READS && self.has_turn(key, plan) {
            plan.load(&cloud).reads += 1;
            self.send(key, Step::Confirm { key, identity }, plan);
        }
    }

    fn send(&mut self, key: Key, step: Step, plan: &mut Plan) {
        self.store.update(key, |entry| {
            match step {
                Step::Attach { .. } | Step::Finish { .. } => entry.calls.finish = true,
                Step::Confirm { .. } => entry.calls.read = true,
                _ => entry.calls.write = true,
            }
            if let Some(cloud) = self
                .clouds
                .get(&entry.cloud)
                .filter(|_| entry.machine.is_none())
            {
                entry.seen_with = cloud.info.credentials;
            }
            plan.push(&entry.cloud, step);
        });
    }

    /// A pool takes one change at a time: all waiting deletes, or else all waiting orders.
    fn plan_pool(&mut self, name: &Text, plan: &mut Plan) {
        let Some(group) = self.groups.get(name) else {
            return;
        };
        let spec = Arc::clone(&group.spec);
        let waiting = |state: State| -> Vec<(Key, &Entry)> {
            let entries = self.store.unsettled();
            entries
                .filter(|(_, entry)| {
                    entry.group == *name && entry.member.is_some() && entry.state == state
                })
                .collect()
        };
        let (deletes, orders) = (
            waiting(State::Deleting(Cause::Asked)),
            waiting(State::Ordered),
        );
        let (batch, change, pause) = if deletes.is_empty() {
            let entries = group.members.iter().flat_map(|id| self.store.of_member(id));
            let machines = entries.filter_map(|(_, entry)| entry.machine.as_ref());
            let (by, known) = (orders.len(), machines.map(|it| it.id.clone()).collect());
            (orders, Resize::Grow { by, known }, Duration::ZERO)
        } else {
            let machines = deletes
                .iter()
                .filter_map(|(_, entry)| entry.machine.as_ref());
            let ids = machines.map(|machine| machine.id.clone()).collect();
            (deletes, Resize::Remove(ids), GATHER_DELETES)
        };
        let allowed = match change {
            Resize::Grow { .. } => self.takes_orders(&spec.cloud),
            Resize::Remove(_) => batch
                .iter()
                .all(|(_, entry)| self.has_credentials_for(entry)),
        };
        let due = batch
            .iter()
            .map(|(_, entry)| entry.due.max(entry.since + pause))
            .min();
        if !allowed || !due.is_some_and(|due| plan.reached(due)) {
            return;
        }
        let keys: Vec<Key> = batch.into_iter().map(|(key, _)| key).collect();
        let credentials = self.clouds.get(&spec.cloud).map(|it| it.info.credentials);
        for &key in &keys {
            self.store.update(key, |entry| {
                (entry.calls.write, entry.seen_with) = (true, credentials.unwrap_or_default());
            });
        }
        if let Some(group) = self.groups.get_mut(name) {
            group.resizing = true;
        }
        plan.push(
            &spec.cloud.clone(),
            Step::Resize {
                keys,
                group: spec,
                change,
            },
        );
    }
}
