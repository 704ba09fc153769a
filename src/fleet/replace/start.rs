//! Decides whether the replacement of a machine that is due may begin.

use std::time::Duration;

use jiff::Timestamp;

use super::progress::{later, whole_seconds};
use super::roll::{FRESH, Health, Host, Need, Roll};
use super::{Progress, ReplacementStep as Step, Setback, Wait};
use crate::fleet::{Entry, Stage};
use crate::model::{MachineName, MemberId, Options, Reason, names};

/// More would make the autoscaler call their member unhealthy.
const MAX_UNJOINED: u32 = 3;
/// How old the word may be that nobody has stopped a machine which is to be repaired.
const READ_LASTS: Duration = Duration::from_secs(60);
/// On top of its unneeded time, the autoscaler needs a few loops to remove a Node.
const SCALE_DOWN_LAG: Duration = Duration::from_secs(30);
/// How long a group waits after a drain that did not happen, if that was not its first.
const REST: Duration = Duration::from_hours(1);
/// How long a group waits between two repairs of Nodes that have never been Ready.
const NEVER_READY_PAUSE: Duration = Duration::from_hours(6);

/// What a group has under way, with the starts of this review.
pub struct Load {
    budget: u32,
    replacements: u32,
    repairs: u32,
    /// Successors that are not Ready yet.
    unjoined: u32,
    /// Nodes that are unready, and neither being replaced nor successors.
    unready: u32,
    health: Health,
    /// A machine of the present config takes pods.
    is_proven: bool,
    /// The setbacks that stop more than their own machine: those of one reason, or all but repairs.
    pauses: Vec<(Option<Reason>, Wait)>,
}

impl Load {
    fn has_bad_make(&self) -> bool {
        self.pauses.iter().any(
            |(_, wait)| matches!(wait, Wait::Pause { setback, .. } if setback.bad_make().is_some()),
        )
    }
}

impl<'a> Roll<'a, '_> {
    pub fn load(&self) -> Load {
        let is_ours =
            |key| (self.view.machines.get(key)).is_some_and(|it| it.group == self.group.spec.name);
        let rows = self.out.rows.iter().filter(|(key, _)| is_ours(**key));
        let under_way = Vec::from_iter(rows.filter_map(|(_, row)| row.under_way()));
        let count =
            |test: fn(&Progress) -> bool| under_way.iter().filter(|it| test(it)).count() as u32;
        let is_successor = |host: &Host| {
            (under_way.iter()).any(|it| it.successor.as_ref() == Some(&host.entry.name))
        };
        let first_old = self.hosts.values().find(|it| it.under_way().is_some());
        let mut load = Load {
            budget: self.budget(),
            replacements: count(|it| it.reason != Reason::Unready),
            repairs: count(|it| it.reason == Reason::Unready),
            unjoined: count(|it| it.step != Step::Draining),
            unready: 0,
            health: Health::default(),
            is_proven: self.hosts.values().any(|it| self.is_proof(it, first_old)),
            pauses: Vec::from_iter(self.rest().map(|wait| (None, wait))),
        };
        for host in self.hosts.values() {
            load.health.count(host.state, Some(host.entry), self.view);
            if !host.state.is_ready() && host.under_way().is_none() && !is_successor(host) {
                load.unready += 1;
            }
            if let Some(progress) = host.progress()
                && let Some(wait) = self.pause_of(host, progress)
            {
                match progress.setback() {
                    Some(Setback::Refused) => load.pauses.push((Some(progress.reason), wait)),
                    Some(it) if it.bad_make().is_some() => load.pauses.push((None, wait)),
                    _ => {}
                }
            }
        }
        load
    }

    /// What keeps two Nodes from a drain, such as pods that wait for any new room, would keep the
    /// next one too, and each try costs a machine.
    fn rest(&self) -> Option<Wait> {
        let setback = Setback::NotDrained;
        let tries = self.hosts.values().filter_map(Host::progress);
        let undrained = Vec::from_iter(tries.filter(|it| it.setback() == Some(&setback)));
        let until = later(undrained.iter().map(|it| it.since).max()?, REST);
        (undrained.len() > 1 && self.view.calendar < until)
            .then_some(Wait::Pause { setback, until })
    }

    /// A share is taken of the group's size without its successors, and at most of its maximum.
    pub fn budget(&self) -> u32 {
        let under_way = self.hosts.values().filter_map(Host::under_way);
        let successors = under_way.filter_map(|it| self.successor_of(it));
        let live = successors.filter(|(_, it)| it.is_live() && !it.is_successor_order());
        let size = (self.view.live_in(self.group)).saturating_sub(live.count() as u32);
        self.policy.budget.of(size.min(self.group.spec.max_size))
    }

    /// A pause for a bad make ends early with a new make, or with a later machine that has joined.
    fn pause_of(&self, old: &Host, progress: &Progress) -> Option<Wait> {
        let Step::GivenUp { setback, until } = progress.step.clone() else {
            return None;
        };
        let is_mended = setback.bad_make().is_some_and(|make| {
            let mut members = self.view.groups.members_of(self.group);
            !members.any(|it| it.pair.is_some() && it.make().fingerprint() == make)
                || self.is_proven_since(progress.began, old)
        });
        (self.view.calendar < until && !is_mended).then_some(Wait::Pause { setback, until })
    }

    /// Whether `new` shows that machines of the present config can take the pods of `old`.
    fn is_proof(&self, new: &Host, old: Option<&Host>) -> bool {
        self.takes_pods(new, old) && is_of_present_config(new)
    }

    fn is_proven_since(&self, time: Timestamp, old: &Host) -> bool {
        (self.hosts.values()).any(|it| it.machine.created >= time && self.is_proof(it, Some(old)))
    }

    pub fn start(
        &mut self,
        old: &Host<'a>,
        reason: Reason,
        load: &mut Load,
    ) -> Result<Progress, Wait> {
        let blocked = |why: &str| Err(Wait::Blocked(why.to_owned()));
        if old.state.tainted_for_deletion.is_some() {
            return Err(Wait::ScaleDown);
        }
        if old.state.is_scale_down_disabled {
            return blocked("its Node has the annotation scale-down-disabled");
        }
        if let Some(volume) = self.view.local_volume_of(old.entry) {
            return blocked(&volume.why_it_holds());
        }
        if let Some(why) = &old.machine.undeletable {
            return blocked(why);
        }
        require(
            !self.view.replacements.refused.contains_key(old.node),
            Wait::Patch,
        )?;
        let earlier = old.progress();
        // An earlier setback of a healthy machine does not hold up its repair.
        let binding = earlier.filter(|it| reason != Reason::Unready || it.reason == reason);
        if let Some(wait) = binding.and_then(|it| self.pause_of(old, it)) {
            return Err(wait);
        }
        let (step, successor) = match reason {
            Reason::Unready => self.start_repair(old, load)?,
            _ => self.start_replacement(old, reason, load)?,
        };
        let now = whole_seconds(self.view.calendar);
        Ok(Progress {
            step,
            reason,
            successor,
            began: now,
            since: now,
            failures: binding.map_or(0, |it| it.failures),
            refusals: binding.map_or(0, |it| it.refusals),
        })
    }

    fn start_replacement(
        &mut self,
        old: &Host<'a>,
        reason: Reason,
        load: &mut Load,
    ) -> Result<Start, Wait> {
        let (view, policy) = (self.view, self.policy);
        require(
            old.machine.age(view.calendar) >= policy.min_age,
            Wait::MinAge,
        )?;
        require(
            reason != Reason::Cheaper || self.has_outlasted_scale_down(old),
            Wait::ScaleDown,
        )?;
        require(policy.allows(view.calendar), Wait::Window)?;
        if let Some((_, wait)) = load
            .pauses
            .iter()
            .find(|(of, _)| of.is_none_or(|it| it == reason))
        {
            return Err(wait.clone());
        }
        let (budget, under_way) = (load.budget, load.replacements + load.repairs);
        let unready = load.unready.saturating_sub((!old.state.is_ready()).into());
        require(unready < budget, Wait::UnreadyNodes(budget))?;
        require(under_way + unready < budget, Wait::Budget(budget))?;
        require(
            load.is_proven || load.replacements == 0,
            Wait::FirstSuccessor,
        )?;
        require(load.unjoined < MAX_UNJOINED, Wait::Joiners)?;
        let start = self.choose_start(old, reason);
        // A machine whose pods are being read keeps its turn.
        if matches!(start, Ok(_) | Err(Wait::Pods)) {
            (load.replacements, load.unjoined) = (load.replacements + 1, load.unjoined + 1);
        }
        start
    }

    fn choose_start(&mut self, old: &Host<'a>, reason: Reason) -> Result<Start, Wait> {
        let (workload, is_fresh) = self
            .pods_of(old.node, self.reading_pause(FRESH))
            .ok_or(Wait::Pods)?;
        if let Some(blocker) = &workload.blocker {
            return Err(Wait::Blocked(blocker.clone()));
        }
        let is_spare = self.view.live_in(self.group) > self.group.spec.min_size;
        let may_just_go = !workload.has_pods && is_spare && reason != Reason::Requested;
        require(
            !may_just_go || self.has_outlasted_scale_down(old),
            Wait::ScaleDown,
        )?;
        let start = match self.find_successor(old) {
            Some(start) => start,
            None => self.ordering(old, &self.choose_member(old, reason, workload)?.id),
        };
        if !is_fresh {
            self.pods_of(old.node, FRESH);
            return Err(Wait::Pods);
        }
        Ok(start)
    }

    /// A repair needs no successor, but gets one if there is room, since the pods have to fit somewhere.
    fn start_repair(&mut self, old: &Host<'a>, load: &mut Load) -> Result<Start, Wait> {
        for (of, Health { unready, total }) in [("group", load.health), ("cluster", self.cluster)] {
            require(
                unready <= total.div_ceil(3),
                Wait::Breaker { of, unready, total },
            )?;
        }
        if let Some(until) = self.never_ready_pause(old) {
            return Err(Wait::NeverReadyAgain { until });
        }
        require(load.repairs < load.budget, Wait::Budget(load.budget))?;
        load.repairs += 1;
        let read = self
            .view
            .replacements
            .get(old.key)
            .and_then(|it| it.read_after);
        let Some((stamp, _)) = read.filter(|(_, asked)| self.view.now < *asked + READ_LASTS) else {
            self.out.needs.push((old.key, Need::Read));
            return Err(Wait::Cloud);
        };
        require(!old.entry.predates(stamp), Wait::Cloud)?;
        let (workload, _) = self.pods_of(old.node, FRESH).ok_or(Wait::Pods)?;
        // Another machine of the same make would most likely not become Ready either.
        let is_futile = old.state.was_never_ready() || load.has_bad_make();
        let member = self.choose_member(old, Reason::Unready, workload).ok();
        let ordering = member
            .filter(|_| !is_futile)
            .map(|it| self.ordering(old, &it.id));
        Ok((self.find_successor(old).or(ordering)).unwrap_or((Step::Draining, None)))
    }

    /// The autoscaler fills the minimum with another machine of the same make, so without a pause a
    /// make whose Nodes never become Ready would be bought again and again.
    fn never_ready_pause(&self, old: &Host) -> Option<Timestamp> {
        let last = *(self.view.replacements.never_ready_repairs).get(&self.group.spec.name)?;
        let until = later(last, NEVER_READY_PAUSE);
        let is_paused = old.state.was_never_ready()
            && self.view.calendar < until
            && is_of_present_config(old)
            && !self.is_proven_since(last, old);
        is_paused.then_some(until)
    }

    /// The autoscaler removes a Node whose pods fit elsewhere at no cost, so it has the first turn.
    fn has_outlasted_scale_down(&self, old: &Host) -> bool {
        let (own, flags) = (self.group.spec.options, self.view.groups.default_options());
        let unneeded = own.unneeded_time.or(flags.unneeded_time);
        let wait = unneeded
            .unwrap_or(Options::UNNEEDED_TIME)
            .saturating_add(SCALE_DOWN_LAG);
        let row = self.view.replacements.get(old.key);
        self.view.held_until(old.entry).is_none()
            && row.is_some_and(|it| self.view.now - it.due_since >= wait)
    }

    /// A name that the cloud has refused is used again, since a create for it may yet land.
    fn ordering(&self, old: &Host, member: &MemberId) -> Start {
        let refused = old.progress().filter(|it| {
            it.setback() == Some(&Setback::Refused) && self.successor_of(it).is_none()
        });
        let name = refused.and_then(|it| it.successor.clone());
        let group = &self.group.spec.name;
        let name = name.filter(|it| names::is_name_in(it, group));
        let derived = || names::successor_name(group, &old.machine.id, self.view.calendar).into();
        let member = member.clone();
        (
            Step::Ordering { member },
            Some(name.unwrap_or_else(derived)),
        )
    }

    /// A young machine that was bought for this one, in a try that the Node no longer tells of.
    fn find_successor(&self, old: &Host) -> Option<Start> {
        let (reference, now) = (old.machine.reference(), self.view.calendar);
        let given_up = old.progress().filter(|it| it.failures > 0);
        let is_its = |entry: &Entry| {
            entry.is_live()
                && entry.stage() != Stage::Stopped
                && entry.replaces() == Some(&reference)
                && given_up.is_none_or(|it| it.successor.as_ref() != Some(&entry.name))
                && (entry.machine()).is_none_or(|it| it.age(now) < self.provision_time())
        };
        let (_, entry) = self
            .view
            .entries_in(self.group)
            .find(|(_, it)| is_its(it))?;
        let member = self.view.member_of(entry)?;
        let is_outdated =
            (entry.machine()).is_some_and(|it| member.make().outdates(it, now).is_some());
        let member = member.id.clone();
        (!is_outdated).then(|| (Step::Ordering { member }, Some(entry.name.clone())))
    }
}

/// The first step, and the successor's name.
type Start = (Step, Option<MachineName>);

/// What cannot be compared is no drift, but it is no match either.
fn is_of_present_config(host: &Host) -> bool {
    let (machine, member) = (host.machine, host.member);
    !machine.adopted
        && member.pair.is_some()
        && machine.user_data_hash.as_ref() == member.make().user_data_hash
        && member.drift_of(machine).is_empty()
}

fn require(holds: bool, otherwise: Wait) -> Result<(), Wait> {
    holds.then_some(()).ok_or(otherwise)
}
