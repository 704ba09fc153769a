//! Takes a replacement that is under way to its next step.

use std::time::Duration;

use super::roll::{FRESH, Host, Need, Roll};
use super::{Progress, ReplacementStep as Step, Setback, Wait};
use crate::fleet::{Entry, Key, Stage};
use crate::model::{Class, MemberId, Reason, names};

/// The autoscaler waits up to 12 minutes for a drain that it has begun.
const LONGEST_DRAIN: Duration = Duration::from_mins(15);
/// After a restart, a listing that lags may not show the successor yet.
const LISTING_LAG: Duration = Duration::from_mins(2);

type Next = (Option<Progress>, Wait);

impl<'a> Roll<'a, '_> {
    pub fn advance(&mut self, old: &Host<'a>, progress: &Progress) -> Next {
        let stay = |wait| (Some(progress.clone()), wait);
        if self.view.local_volume_of(old.entry).is_some() {
            return (None, Wait::Record);
        }
        let is_being_drained = old.state.tainted_for_deletion.is_some();
        let limit = self.policy.drain_timeout + LONGEST_DRAIN;
        if progress.step == Step::Draining
            && is_being_drained
            && !progress.has_lasted(limit, self.view.calendar)
        {
            return stay(Wait::Drain);
        }
        if self.has_recovered(old, progress) {
            return (None, Wait::Record);
        }
        if !self.is_cloud_current() {
            return stay(Wait::Cloud);
        }
        if !self.still_applies(old, progress) {
            return (None, Wait::Record);
        }
        let next = match &progress.step {
            Step::Ordering { member } => self.order(old, progress, member),
            Step::Booting { make } => self.await_successor(old, progress, make),
            Step::Draining => self.await_drain(progress),
            Step::GivenUp { .. } => Err(Wait::Record),
        };
        next.map_or_else(stay, |next| (Some(next), Wait::Record))
    }

    /// This needs no word from the cloud, and must not wait for one.
    fn has_recovered(&self, old: &Host, progress: &Progress) -> bool {
        progress.reason == Reason::Unready && old.state.is_ready()
    }

    fn still_applies(&self, old: &Host, progress: &Progress) -> bool {
        match progress.reason {
            Reason::Unready => old.runs() && self.policy.unready_for.is_some(),
            Reason::Cheaper => old.runs() && self.policy.cheaper,
            _ => self.reason_of(old).is_some(),
        }
    }

    /// What is known of the successor, in whatever stage.
    pub fn successor_of(&self, progress: &Progress) -> Option<(Key, &'a Entry)> {
        let named = self.view.machines.with_name(progress.successor.as_ref()?);
        let mut ours = named.filter(|(_, it)| it.group == self.group.spec.name);
        ours.find(|(_, it)| it.stage() != Stage::Failed)
    }

    fn order(
        &mut self,
        old: &Host,
        progress: &Progress,
        member: &MemberId,
    ) -> Result<Progress, Wait> {
        let now = self.view.calendar;
        let (successor, row) = (
            self.successor_of(progress),
            self.view.replacements.get(old.key),
        );
        let is_ordered = row.is_some_and(|it| it.ordered_in.as_ref() == Some(progress));
        let member = self.view.groups.published(member);
        let name = progress.successor.as_ref();
        // Anyone who may annotate the Node can have written these.
        let order = member.zip(name).filter(|(member, name)| {
            member.spec.name == self.group.spec.name
                && names::is_name_in(name, &member.spec.name)
                && !progress.has_lasted(self.provision_time(), now)
                && self.room_for(member).is_ok()
        });
        let is_ordering = match order.filter(|_| successor.is_none() && !is_ordered) {
            Some((member, name)) => {
                let need = Need::Order(member.id.clone(), name.clone());
                self.out.needs.push((old.key, need));
                true
            }
            None => false,
        };
        if progress.reason == Reason::Unready {
            return Ok(progress.enter(Step::Draining, now));
        }
        let successor = successor.map(|(_, entry)| entry);
        match successor.filter(|it| it.is_live()) {
            Some(entry) if entry.machine().is_some() => {
                let make = self.view.member_of(entry).map(|it| it.make().fingerprint());
                let make = make.unwrap_or_default();
                Ok(progress.enter(Step::Booting { make }, now))
            }
            Some(_) => Err(Wait::Order),
            None if is_ordering || successor.is_some_and(|it| it.stage() == Stage::Withdrawn) => {
                Err(Wait::Order)
            }
            None => {
                let mut next = progress.give_up(Setback::Refused, now);
                // It may be the name that is refused: CloudStack keeps that of a destroyed VM, and an
                // earlier join token has its id from it.
                // Only the replica that sent the order knows that no create is on its way.
                let member = member.filter(|_| is_ordered);
                let closed = member.and_then(|it| self.view.unavailability(it));
                next.successor.take_if(|_| {
                    closed.is_some_and(|it| {
                        it.was_refused && matches!(it.class, Class::Invalid | Class::Failed)
                    })
                });
                Ok(next)
            }
        }
    }

    fn await_successor(
        &mut self,
        old: &Host,
        progress: &Progress,
        make: &str,
    ) -> Result<Progress, Wait> {
        let (now, make) = (self.view.calendar, make.to_owned());
        let successor = self.successor_of(progress);
        let new = successor.and_then(|(key, _)| self.hosts.get(&key));
        if let Some(new) = new.filter(|it| it.runs() && it.key != old.key)
            && self.takes_pods(new, Some(old))
        {
            let is_drifted = new.member.make().outdates(new.machine, now) == Some(Reason::Drifted);
            // A change of the config since the order is no fault of the successor's.
            if is_drifted && new.member.make().fingerprint() == make {
                return Ok(progress.give_up(Setback::StillDrifted { make }, now));
            }
            return Ok(progress.enter(Step::Draining, now));
        }
        let setback = match successor.map(|(_, entry)| entry).filter(|it| !it.is_live()) {
            // The autoscaler has deleted it as unregistered.
            Some(entry) if entry.is_released() => Setback::NeverReady { make },
            Some(entry) if entry.node.sighting.is_some() => Setback::SuccessorLost,
            Some(_) => Setback::Refused,
            None if progress.has_lasted(self.provision_time(), now) => Setback::NeverReady { make },
            None => return Err(Wait::Successor),
        };
        Ok(progress.give_up(setback, now))
    }

    fn await_drain(&mut self, progress: &Progress) -> Result<Progress, Wait> {
        let (now, hosts) = (self.view.calendar, self.hosts);
        let successor = self.successor_of(progress);
        let new = successor.and_then(|(key, _)| hosts.get(&key));
        if progress.reason != Reason::Unready
            && !new.is_some_and(|it| it.state.is_ready())
            && (successor.is_some() || progress.has_lasted(LISTING_LAG, now))
        {
            return Ok(progress.give_up(Setback::SuccessorLost, now));
        }
        if !progress.has_lasted(self.policy.drain_timeout, now) {
            return Err(Wait::Drain);
        }
        let mut setback = Setback::NotDrained;
        if let Some(new) = new.filter(|_| progress.failures == 0) {
            let is_patient = !progress.has_lasted(self.policy.drain_timeout + FRESH * 2, now);
            match self.pods_of(new.node, FRESH) {
                Some((workload, true)) if workload.has_pods => setback = Setback::RoomTaken,
                None | Some((_, false)) if is_patient => return Err(Wait::Pods),
                _ => {}
            }
        }
        Ok(progress.give_up(setback, now))
    }
}
