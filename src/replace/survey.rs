//! Asks the scheduling model about a Node's pods, within a limit on the work of one plan.
//!
//! No RPC is answered while a plan is made. A large cluster is therefore surveyed over many plans,
//! and only a machine whose replacement is about to begin needs a verdict from this one.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::candidates::Outdated;
use super::group::{Context, Planner};
use super::restarts::moves_by_restart;
use super::snapshot::Host;
use super::{Member, Node, Snapshot, Wait, successor};
use crate::model::{MemberId, Reason, Text};
use crate::scheduling::{self, Objection, Packing, Pod, Stranded};

/// In objects looked at. In a large cluster each takes about a microsecond.
pub const EFFORT_FOR_STEPS: usize = 12_000;
const EFFORT_FOR_SURVEY: usize = 8_000;

#[derive(Clone)]
pub struct Verdict {
    /// The plan in which it was reached.
    round: usize,
    pub reason: Reason,
    /// Why the autoscaler would not drain the Node.
    pub objection: Option<Wait>,
    /// The member to buy the successor from.
    choice: Result<MemberId, Wait>,
}

pub struct Obstacle {
    pub wait: Wait,
    /// A pod has nowhere to go. Otherwise it may not be evicted.
    pub is_misfit: bool,
}

/// The other Nodes that a drained Node's pods can go to.
pub struct Surroundings<'a> {
    snapshot: &'a Snapshot<'a>,
    /// The names of the Nodes that are due themselves.
    outdated: BTreeSet<&'a Text>,
    /// The newest first, since those have the most room.
    open: OnceCell<Vec<&'a scheduling::Node>>,
    lasting: OnceCell<Vec<&'a scheduling::Node>>,
}

impl Verdict {
    /// Whether nothing is known to keep the pods off every member. None may be for sale, though.
    pub fn fits(&self) -> bool {
        !matches!(self.choice, Err(Wait::NoMember | Wait::NoFit(_)))
    }

    pub fn member<'a>(&self, cx: &Context<'a>) -> Result<&'a Member<'a>, Wait> {
        let id = self.choice.as_ref().map_err(Clone::clone)?;
        let mut members = cx.group.members.iter();
        members.find(|member| member.id == id).ok_or(Wait::NoMember)
    }
}

impl<'a> Surroundings<'a> {
    pub fn of(snapshot: &'a Snapshot<'a>, contexts: &[Context<'a>]) -> Self {
        let mut outdated = BTreeSet::new();
        for (host, why) in contexts.iter().flat_map(|cx| &cx.hosts) {
            if *why != Outdated::No {
                outdated.insert(&host.node.spec.name);
            }
        }
        Self {
            snapshot,
            outdated,
            open: OnceCell::new(),
            lasting: OnceCell::new(),
        }
    }

    pub fn is_outdated(&self, node: &Node) -> bool {
        self.outdated.contains(&node.spec.name)
    }

    /// Those that will stay, and so are worth planning with.
    pub fn lasting(&self) -> &[&'a scheduling::Node] {
        self.lasting.get_or_init(|| {
            let open = self.open().iter().copied();
            open.filter(|node| !self.outdated.contains(&node.name))
                .collect()
        })
    }

    /// A pod of a drain that has no place on the successor or on any open Node.
    pub fn stranded_by<'p>(
        &self,
        drain: &Packing<'p>,
        successor: Option<&scheduling::Node>,
    ) -> Option<Stranded<'p>> {
        let drained = &drain.scene.drained;
        let is_listed = |node: &&scheduling::Node| {
            let mut listed = drained.iter().copied().chain(successor);
            listed.any(|other| std::ptr::eq(other, *node))
        };
        let others = self.open().iter().copied().filter(|node| !is_listed(node));
        let nodes = Vec::from_iter(successor.into_iter().chain(others));

        // With no other Node at all, the reason is the old one's own taint.
        let first = nodes.first().or(drained.first())?;
        drain.onto(first, nodes.get(1..).unwrap_or_default()).err()
    }

    fn open(&self) -> &[&'a scheduling::Node] {
        self.open.get_or_init(|| {
            let machines = self
                .snapshot
                .groups
                .iter()
                .flat_map(|group| &group.machines);
            let ours = machines
                .filter(|machine| machine.is_live())
                .filter_map(|machine| machine.node);
            let others = self.snapshot.other_nodes.iter().map(|other| other.node);

            let mut open = Vec::from_iter(ours.chain(others).filter(is_open));
            open.sort_by_key(|node| Reverse(node.state.created));
            open.into_iter().map(|node| node.spec).collect()
        })
    }
}

pub fn is_open(node: &Node) -> bool {
    let state = node.state;
    state.is_ready() && state.tainted_for_deletion.is_none() && !state.marking.is_retiring
}

/// Renews the verdicts that the last plan asked for, the oldest first.
pub fn refresh_verdicts(contexts: &[Context], planner: &mut Planner) {
    let mut wanted = Vec::new();
    for cx in contexts {
        for (old, _) in &cx.hosts {
            let notes = planner.memory.notes(old.key());
            match notes.wants_verdict.take() {
                Some(reason) => wanted.push((
                    notes.verdict.as_ref().map(|last| last.round),
                    cx,
                    old,
                    reason,
                )),
                None => notes.verdict = None,
            }
        }
    }
    wanted.sort_by_key(|(round, ..)| *round);

    let mut effort = 0;
    for (_, cx, old, reason) in wanted {
        if effort >= EFFORT_FOR_SURVEY {
            break;
        }
        effort += examine(cx, old, reason, planner);
    }
}

/// An old verdict is good enough to wait, and never to buy.
pub fn verdict_on<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    reason: Reason,
    planner: &mut Planner,
) -> Result<Verdict, Wait> {
    let round = planner.memory.rounds;
    let notes = planner.memory.notes(old.key());
    notes.wants_verdict = Some(reason);

    let is_usable = notes.verdict.as_ref().is_some_and(|verdict| {
        let says_wait = verdict.objection.is_some() || verdict.choice.is_err();
        verdict.reason == reason
            && (verdict.round == round || says_wait && reason != Reason::Unready)
    });
    if !is_usable {
        if planner.effort_left == 0 {
            return Err(Wait::Pods);
        }
        let effort = examine(cx, old, reason, planner);
        planner.effort_left = planner.effort_left.saturating_sub(effort);
    }

    let verdict = planner.memory.notes(old.key()).verdict.as_deref();
    verdict.cloned().ok_or(Wait::Pods)
}

/// Returns the effort that it took.
fn examine<'a>(cx: &Context<'a>, old: &Host<'a>, reason: Reason, planner: &mut Planner) -> usize {
    let (objection, objection_effort) = objection_to_drain(cx, old);
    let (choice, choice_effort) = successor::choose(cx, old, reason, planner);

    let verdict = Verdict {
        round: planner.memory.rounds,
        reason,
        objection,
        choice: choice.map(|member| member.id.clone()),
    };
    planner.memory.notes(old.key()).verdict = Some(Box::new(verdict));
    objection_effort + choice_effort
}

/// What stands between the old Nodes and their drains, now that the real successor is there, if there
/// is to be one.
pub fn obstacle_to_drain(
    cx: &Context,
    old: &[Host],
    new: Option<&Host>,
    planner: &mut Planner,
) -> Result<Option<Obstacle>, Wait> {
    if planner.effort_left == 0 {
        return Err(Wait::Pods);
    }

    let mut objection = None;
    let mut objection_effort = 0;
    for host in old {
        let (found, effort) = objection_to_drain(cx, host);
        objection = objection.or(found);
        objection_effort += effort;
    }

    let drained = Vec::from_iter(old.iter().map(|host| host.node.spec));
    let packing = cx.snapshot.rules.drain(cx.snapshot.cluster, &drained);
    let successor = new.map(|new| new.node.spec);
    let stranded = planner.surroundings.stranded_by(&packing, successor);

    let effort = objection_effort + packing.scene.effort();
    planner.effort_left = planner.effort_left.saturating_sub(effort);

    if let Some(stranded) = stranded {
        let wait = Wait::Blocked(about(stranded.pod, &stranded.misfit));
        return Ok(Some(Obstacle {
            wait,
            is_misfit: true,
        }));
    }
    Ok(objection.map(|wait| Obstacle {
        wait,
        is_misfit: false,
    }))
}

/// A lasting objection is named before a used-up budget. Also returns the effort.
pub fn objection_to_drain(cx: &Context, old: &Host) -> (Option<Wait>, usize) {
    let Snapshot { rules, cluster, .. } = cx.snapshot;
    let mut found = None;
    let mut effort = 1;

    for pod in rules.evicted_from(cluster, &old.node.spec.name) {
        effort += 1 + cluster.budgets_in(&pod.template.namespace).count();
        match rules.objection_to(pod, cluster, cx.now) {
            Some(Objection::BudgetUsedUp(_)) if moves_by_restart(cx, old, pod) => {}
            Some(objection @ Objection::BudgetUsedUp(_)) => {
                found.get_or_insert_with(|| Wait::Disruptions(about(pod, &objection)));
            }
            Some(objection) => return (Some(Wait::Blocked(about(pod, &objection))), effort),
            None => {}
        }
    }
    (found, effort)
}

pub fn about(pod: &Pod, what: &impl std::fmt::Display) -> Text {
    format!("pod {} {what}", pod.full_name()).into()
}
