//! Plans one group: first the replacements under way, and then those that may begin.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::candidates::{self, Outdated};
use super::links::Links;
use super::load::{Load, Purse};
use super::snapshot::Host;
use super::{
    Group, Health, Machine, Member, Memory, Need, Progress, RETIRING_TAINT, Restart, Site,
    Snapshot, Stage, Step, Surroundings, Wait, consolidation, gates, steps, survey,
};
use crate::model::{Key, Policy, Reason};

/// Kubernetes and the controller manager take these off a Node that is fit for pods.
const START_UP_TAINTS: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

/// What is known of one group. Planning does not change it.
pub struct Context<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub now: Timestamp,
    pub group: &'a Group<'a>,
    pub policy: &'a Policy,
    pub health: &'a Health<'a>,
    pub links: Links<'a>,
    /// Each with why it is due.
    pub hosts: Vec<(Host<'a>, Outdated)>,
    /// The successors of the replacements under way.
    awaited: BTreeSet<Key>,
    /// How many machines it replaces at a time.
    pub budget: u32,
    /// By how many machines it is above its maximum, not counting those successors.
    pub excess: u32,
    /// The fingerprints of the launch configurations that it would order now.
    makes: BTreeSet<String>,
    /// A failed look-up hides some of them.
    has_unknown_make: bool,
}

/// What planning changes, across all groups.
pub struct Planner<'a> {
    pub surroundings: Surroundings<'a>,
    pub memory: Memory,
    pub purse: Purse,
    /// How many more objects this plan may look at for its steps.
    pub effort_left: usize,
    /// The same for its search for savings.
    pub effort_for_savings: usize,
    /// By the old machine.
    pub needs: Vec<(Key, Need)>,
    pub restarts: Vec<Restart>,
}

/// What becomes of one machine.
pub struct Decision<'a> {
    pub machine: &'a Machine<'a>,
    /// The step that its Node shows, and the one that it is to show.
    pub stored: Option<Progress>,
    pub next: Option<Progress>,
    /// `None` if it is not due.
    pub reason: Option<Reason>,
    pub wait: Wait,
    pub is_outdated: bool,
    /// The autoscaler may drain it in this loop. [`super::turns`] decides that, and the next.
    pub is_released: bool,
    /// Its drain has begun, or is about to.
    pub is_drain_imminent: bool,
}

impl<'a> Context<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        group: &'a Group<'a>,
        health: &'a Health,
        memory: &Memory,
    ) -> Option<Self> {
        let policy = group.spec.policy()?;
        let now = snapshot.now;

        let mut hosts = Vec::new();
        for host in group
            .machines
            .iter()
            .filter_map(|machine| group.host(machine))
        {
            hosts.push((host, candidates::why_outdated(&host, group, policy, now)));
        }

        let links = Links::of(group);
        let steps = hosts
            .iter()
            .filter_map(|(host, _)| memory.stored(host.key()));
        let under_way = steps.filter(|progress| progress.is_under_way());
        let successors = under_way.filter_map(|progress| links.successor_in(progress));
        let made = successors.filter(|new| new.is_live() && new.facts.is_some());
        let awaited = BTreeSet::from_iter(made.map(|new| new.key));

        // A share is taken of the group's size without its successors, and at most of its maximum.
        let size = group.live.saturating_sub(awaited.len() as u32);
        let budget = policy.budget.of(size.min(group.spec.max_size));

        let mut makes = BTreeSet::new();
        let mut has_unknown_make = false;
        for member in group.members.iter().filter(|member| member.is_offered()) {
            if member
                .make
                .offer
                .is_some_and(|offer| offer.problem.is_none())
            {
                makes.insert(member.make.fingerprint());
            }
            has_unknown_make |= member.awaits_lookup();
        }

        Some(Self {
            snapshot,
            now,
            group,
            policy,
            health,
            links,
            hosts,
            awaited,
            budget,
            excess: size.saturating_sub(group.spec.max_size),
            makes,
            has_unknown_make,
        })
    }

    /// Whether the group would order this launch configuration now, or may.
    pub fn still_makes(&self, fingerprint: &str) -> bool {
        self.has_unknown_make || self.makes.is_empty() || self.makes.contains(fingerprint)
    }

    pub fn site_of(&self, host: &Host) -> Site {
        self.group.site(&host.facts.location.id)
    }

    /// Whether its location is failing.
    pub fn is_cut_off(&self, member: &Member) -> bool {
        let site = member.location().map(|id| self.group.site(id));
        site.is_some_and(|site| self.health.is_failing(&site))
    }

    /// Whether a drain of it would have no pod to move.
    pub fn is_empty(&self, host: &Host) -> bool {
        let Snapshot { rules, cluster, .. } = self.snapshot;
        rules
            .evicted_from(cluster, &host.node.spec.name)
            .next()
            .is_none()
    }

    /// Whether `new` is Ready, and has no taint that both the group and `old` lack.
    pub fn takes_pods(&self, new: &Host, old: Option<&Machine>) -> bool {
        let old_node = old.and_then(|old| old.node);
        let spec = &self.group.spec.node;
        let is_lasting = |key: &str| {
            let of_group = spec.inherited.taints.iter().chain(&spec.taints);
            let of_old = old_node.iter().flat_map(|node| node.spec.hard_taints());
            let is_start_up = spec.is_startup_taint(key)
                || START_UP_TAINTS.iter().any(|prefix| key.starts_with(prefix));
            !is_start_up && of_group.chain(of_old).any(|taint| taint.key == key)
        };

        let state = new.node.state;
        let mut taints = new.node.spec.hard_taints();
        state.is_ready()
            && state.tainted_for_deletion.is_none()
            && taints.all(|taint| taint.key == RETIRING_TAINT || is_lasting(&taint.key))
    }
}

impl<'a> Planner<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, contexts: &[Context<'a>], memory: Memory) -> Self {
        Self {
            surroundings: Surroundings::of(snapshot, contexts),
            purse: Purse::new(snapshot),
            effort_left: survey::EFFORT_FOR_STEPS,
            effort_for_savings: consolidation::EFFORT,
            memory,
            needs: Vec::new(),
            restarts: Vec::new(),
        }
    }
}

impl<'a> Decision<'a> {
    /// Leaves the step as it is.
    fn new(machine: &'a Machine<'a>, stored: Option<Progress>) -> Self {
        Self {
            machine,
            next: stored.clone(),
            stored,
            reason: None,
            wait: Wait::Record,
            is_outdated: false,
            is_released: false,
            is_drain_imminent: false,
        }
    }

    pub fn under_way(&self) -> Option<&Progress> {
        self.stored
            .as_ref()
            .filter(|progress| progress.is_under_way())
    }

    fn set_reason(&mut self, reason: Reason) {
        self.reason = Some(reason);
        self.is_outdated = matches!(
            reason,
            Reason::Removal | Reason::Requested | Reason::Drifted | Reason::Age
        );
    }
}

pub fn decide<'a>(cx: &Context<'a>, planner: &mut Planner) -> Vec<Decision<'a>> {
    let mut decisions = leaving_machines(cx, &planner.memory);

    let mut queue = Vec::new();
    let mut idle = Vec::new();
    for (old, outdated) in &cx.hosts {
        gates::note_purchases(cx, old, &mut planner.memory);
        let stored = planner.memory.stored(old.key()).cloned();
        let mut decision = Decision::new(old.machine, stored.clone());

        if let Some(progress) = stored.as_ref().filter(|progress| progress.is_under_way()) {
            decision.set_reason(progress.reason);
            match steps::advance(cx, old, *outdated, progress, planner) {
                steps::Advance::Stay(wait) => decision.wait = wait,
                steps::Advance::Enter(next) => decision.next = Some(next),
                steps::Advance::Cancel => decision.next = None,
                steps::Advance::Reapply if progress.reason.is_consolidation() => {
                    idle.push((old, decision));
                    continue;
                }
                steps::Advance::Reapply => {
                    queue.push((old, progress.reason, decision));
                    continue;
                }
            }

            // If it does not go through, the next saving has to settle anew.
            let notes = planner.memory.notes(old.key());
            notes.saving_since = None;
            notes.saving_wait = None;
        } else if !cx.group.is_current || *outdated == Outdated::Unknown {
            decision.reason = planner.memory.notes(old.key()).due.map(|due| due.reason);
            decision.is_outdated = old.node.state.marking.is_outdated;
            decision.wait = Wait::Cloud;
        } else if !cx.awaited.contains(&old.key())
            && let Some(reason) = candidates::reason_for(cx, old, *outdated, &mut planner.memory)
        {
            decision.set_reason(reason);
            queue.push((old, reason, decision));
            continue;
        } else {
            decision.next = stored.filter(|progress| candidates::is_worth_keeping(cx, progress));
            if cx.policy.cheaper && !cx.awaited.contains(&old.key()) {
                idle.push((old, decision));
                continue;
            }
        }
        decisions.push(decision);
    }

    queue.sort_by_key(|(old, reason, decision)| {
        let is_new = decision.under_way().is_none();
        (
            is_new,
            *reason,
            old.node.state.is_ready(),
            old.facts.created,
        )
    });
    let mut load = Load::of(cx, &decisions, &planner.memory);
    for (old, reason, mut decision) in queue {
        match gates::start(cx, old, reason, &mut load, planner) {
            Ok(first) => decision.next = Some(first),
            Err(wait) => hold_back(&mut decision, wait, &mut load, &mut planner.memory, cx.now),
        }
        decisions.push(decision);
    }

    if cx.policy.cheaper && cx.group.is_current && !cx.group.is_paused {
        consolidate(cx, &mut idle, &decisions, &mut load, planner);
    }
    decisions.extend(idle.into_iter().map(|(_, decision)| decision));
    decisions
}

/// `idle` are the machines that are not due, and those with an inherited step of a consolidation.
fn consolidate<'a>(
    cx: &Context<'a>,
    idle: &mut [(&Host<'a>, Decision<'a>)],
    others: &[Decision],
    load: &mut Load,
    planner: &mut Planner,
) {
    let is_resuming = idle
        .iter()
        .any(|(_, decision)| decision.under_way().is_some());
    let free = idle
        .iter()
        .filter(|(_, decision)| decision.under_way().is_some() == is_resuming);
    let free = Vec::from_iter(free.map(|(host, _)| *host));
    let mut steps = consolidation::start(cx, &free, is_resuming, others, load, planner);

    for (host, decision) in idle {
        let wait = planner
            .memory
            .notes(host.key())
            .saving_wait
            .as_deref()
            .cloned();
        if let Some(first) = steps.remove(&host.key()) {
            decision.set_reason(first.reason);
            decision.next = Some(first);
        } else if decision.under_way().is_some() {
            let wait = wait.unwrap_or(Wait::Settling);
            hold_back(decision, wait, load, &mut planner.memory, cx.now);
        } else if let Some(wait) = wait {
            decision.set_reason(Reason::Cheaper);
            decision.wait = wait;
        }
    }
}

/// An inherited step that fails a gate stays for as long as its successor may still turn up.
fn hold_back(
    decision: &mut Decision,
    wait: Wait,
    load: &mut Load,
    memory: &mut Memory,
    now: Timestamp,
) {
    if let Some(progress) = decision.under_way() {
        if !memory.notes(decision.machine.key).listing_may_lag(now) {
            decision.next = None;
        } else if !wait.keeps_its_turn() {
            load.add(progress.reason, &progress.step);
        }
    }
    decision.wait = wait;
}

/// An old machine uses the budget until it is gone, which may be after its Node.
fn leaving_machines<'a>(cx: &Context<'a>, memory: &Memory) -> Vec<Decision<'a>> {
    let mut decisions = Vec::new();
    for machine in cx
        .group
        .machines
        .iter()
        .filter(|machine| machine.stage == Stage::Leaving)
    {
        let mut decision = Decision::new(machine, memory.stored(machine.key).cloned());
        decision.reason = decision.under_way().map(|progress| progress.reason);
        decision.is_outdated = machine
            .node
            .is_some_and(|node| node.state.marking.is_outdated);
        decision.wait = Wait::Delete;

        if decision
            .under_way()
            .is_some_and(|progress| progress.step == Step::Draining)
        {
            decision.is_released = true;
        }
        decisions.push(decision);
    }
    decisions
}
