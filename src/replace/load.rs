//! What a group has under way and what it may still buy, as a plan adds to both.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::group::{Context, Decision};
use super::progress::later;
use super::snapshot::Host;
use super::{Member, Memory, Progress, Setback, Snapshot, Step, Wait, backoff};
use crate::model::{GroupName, Key, Reason, affordable};

pub struct Load {
    pub replacements: u32,
    pub repairs: u32,
    /// Successors that do not take pods yet.
    pub unjoined: u32,
    /// Healthy Nodes that are closed to pods, and whose drain has not begun.
    pub awaiting_drain: u32,
    /// Nodes that are unready, and neither being replaced nor successors.
    pub unready: u32,
    /// How many machines may go with no successor before the group is at its minimum.
    pub spare: u32,
    /// When the newest machine of the present config that takes pods was created.
    newest_proof: Option<Timestamp>,
    /// The setback that stops all but repairs.
    pub pause: Option<Wait>,
    /// A refusal stops the other machines that are due for the same reason.
    pub pauses_by_reason: BTreeMap<Reason, Wait>,
    /// A new machine would most likely not join.
    pub has_bad_make: bool,
}

/// What this plan has ordered or is about to, so that it does not spend the same room twice.
#[derive(Clone)]
pub struct Purse {
    cluster_left: Option<f64>,
    /// How many machines, and their price an hour.
    by_group: BTreeMap<GroupName, (u32, f64)>,
}

impl Load {
    /// `decided` are the group's machines that are not waiting to begin.
    pub fn of(cx: &Context, decided: &[Decision], memory: &Memory) -> Self {
        let mut load = Self {
            replacements: 0,
            repairs: 0,
            unjoined: 0,
            awaiting_drain: 0,
            unready: 0,
            spare: cx.group.live.saturating_sub(cx.group.min_size),
            newest_proof: None,
            pause: None,
            pauses_by_reason: BTreeMap::new(),
            has_bad_make: false,
        };

        let busy = load.count_under_way(cx, decided);
        for (host, _) in &cx.hosts {
            if !host.node.state.is_ready() && !busy.contains(&host.key()) {
                load.unready += 1;
            }
        }
        load.find_proof(cx, memory);
        load.find_pauses(cx, memory);
        load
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

    /// Returns the old machines and their successors.
    fn count_under_way(&mut self, cx: &Context, decided: &[Decision]) -> BTreeSet<Key> {
        let mut busy = BTreeSet::new();
        for decision in decided {
            let Some(progress) = decision.under_way() else {
                continue;
            };
            self.add(progress.reason, &progress.step);
            busy.insert(decision.machine.key);

            let successor = cx.links.successor_in(progress).filter(|new| new.is_live());
            let is_shared = successor.is_some_and(|new| !busy.insert(new.key));
            if is_shared && progress.step != Step::Draining {
                self.unjoined -= 1;
            }
            if decision.machine.is_live() && successor.is_none_or(|new| new.facts.is_some()) {
                self.spare = self.spare.saturating_sub(1);
            }

            let node = decision.machine.node;
            let is_waiting = node.is_some_and(|node| node.state.tainted_for_deletion.is_none());
            if progress.step == Step::Draining && progress.reason != Reason::Unready && is_waiting {
                self.awaiting_drain += 1;
            }
        }
        busy
    }

    fn find_proof(&mut self, cx: &Context, memory: &Memory) {
        // The old Nodes may have a taint that the config does not list.
        let hosts = cx.hosts.iter().map(|(host, _)| host);
        let old = hosts
            .clone()
            .find(|host| memory.stored(host.key()).is_some());
        let is_proof = |new: &&Host| {
            let old = cx
                .links
                .predecessor_of(new.machine)
                .or(old.map(|old| old.machine));
            new.is_of_present_config() && cx.takes_pods(new, old)
        };

        self.newest_proof = hosts.filter(is_proof).map(|new| new.facts.created).max();
    }

    fn find_pauses(&mut self, cx: &Context, memory: &Memory) {
        let mut undrained = Vec::new();
        for progress in cx
            .hosts
            .iter()
            .filter_map(|(host, _)| memory.stored(host.key()))
        {
            let Some(setback) = progress.setback() else {
                continue;
            };
            if *setback == Setback::NotDrained {
                undrained.push((progress.since, progress.reason));
            }

            let Some(wait) = self.pause_of(cx, progress) else {
                continue;
            };
            if setback.bad_make().is_some() {
                self.has_bad_make = true;
                self.pause = Some(wait);
            } else if *setback == Setback::Refused {
                self.pauses_by_reason.insert(progress.reason, wait);
            }
        }

        // What keeps two Nodes from a drain, such as pods that wait for any new room, would keep
        // the next one too, and each try costs a machine.
        undrained.sort();
        let [.., _, (last, reason)] = undrained[..] else {
            return;
        };
        let until = later(last, backoff::AFTER_SECOND_UNDRAINED);
        if until <= cx.now {
            return;
        }

        let setback = Setback::NotDrained;
        let pause = Wait::Pause { setback, until };
        if reason == Reason::Cheaper {
            // All machines of one merge fail together, which must not keep pods pending.
            self.pauses_by_reason.entry(reason).or_insert(pause);
        } else {
            self.pause.get_or_insert(pause);
        }
    }

    /// A pause for a bad launch configuration ends early with another, or with a later machine that
    /// has joined.
    pub fn pause_of(&self, cx: &Context, progress: &Progress) -> Option<Wait> {
        let Step::GivenUp { setback, until } = progress.step.clone() else {
            return None;
        };
        let is_fixed = |make| !cx.still_makes(make) || self.is_proven_since(progress.began);
        if until <= cx.now || setback.bad_make().is_some_and(is_fixed) {
            return None;
        }
        Some(Wait::Pause { setback, until })
    }

    pub fn is_proven(&self) -> bool {
        self.newest_proof.is_some()
    }

    pub fn is_proven_since(&self, time: Timestamp) -> bool {
        self.newest_proof.is_some_and(|created| created >= time)
    }
}

impl Purse {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            cluster_left: snapshot.budget_left,
            by_group: BTreeMap::new(),
        }
    }

    pub fn check(&self, cx: &Context, member: &Member, reason: Reason) -> Result<(), Wait> {
        let group = cx.group;
        let surge = match reason {
            // In a full group no Node can be drained until every pending pod has a place.
            Reason::Full => group.spec.max_size,
            // A merge is how a group that is above its maximum returns to it.
            Reason::Cheaper => cx.budget.max(cx.excess + 1),
            _ => cx.budget,
        };
        let (ordered, spent) = self
            .by_group
            .get(&group.spec.name)
            .copied()
            .unwrap_or_default();

        if let Some(why) = member.unavailable {
            return Err(Wait::NoRoom(why.into()));
        }
        if group.billed + ordered >= group.spec.max_size + surge {
            return Err(Wait::NoRoom(
                "the group has passed its maximum by the budget".into(),
            ));
        }

        let of_group = group.budget_left.map(|left| left - spent);
        for left in of_group.into_iter().chain(self.cluster_left) {
            if affordable(member.hourly, Some(left)) == 0 {
                return Err(Wait::NoRoom("the spend cap does not buy one".into()));
            }
        }
        if group.allowance <= ordered {
            return Err(Wait::Joiners);
        }
        Ok(())
    }

    pub fn spend(&mut self, cx: &Context, member: &Member, reason: Reason) -> Result<(), Wait> {
        self.check(cx, member, reason)?;

        let price = member.hourly.unwrap_or(0.0);
        let (ordered, spent) = self.by_group.entry(cx.group.spec.name.clone()).or_default();
        *ordered += 1;
        *spent += price;
        if let Some(left) = &mut self.cluster_left {
            *left -= price;
        }
        Ok(())
    }
}
