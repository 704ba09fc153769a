//! Asks the scheduling model whether a Node's pods can move, within a limit on the work of one
//! plan.
//!
//! davit answers no RPC while it makes a plan. It therefore surveys a large cluster over many
//! plans, and needs a verdict from the current plan only for a replacement that is about to begin.
//! Work is measured as effort: the number of objects looked at, each of which takes about a
//! microsecond in a large cluster.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::candidates::Outdated;
use super::context::{Context, Planner};
use super::restarts::moves_by_restart;
use super::snapshot::Worker;
use super::{Member, Node, Snapshot, Wait, successor};
use crate::model::{MemberId, Reason, Text};
use crate::scheduling::{self, Objection, Packing, Pod, Stranded};

pub const EFFORT_FOR_STEPS: usize = 12_000;
const EFFORT_FOR_SURVEY: usize = 8_000;

/// Whether a candidate can be drained, and which successor would run its pods.
#[derive(Clone)]
pub struct Verdict {
    /// The number of the plan that reached it.
    plan: usize,
    pub reason: Reason,
    /// Why the autoscaler would not drain the Node.
    pub objection: Option<Wait>,
    /// The member to buy the successor from.
    choice: Result<MemberId, Wait>,
}

/// What keeps a Node from being drained now.
pub enum Obstacle {
    /// A pod has nowhere to go. The text names the pod and the cause.
    Misfit(Text),
    /// A pod may not be evicted.
    Objection(Wait),
}

/// The Nodes that a drained Node's pods can go to. The lists are built on first use.
pub struct Destinations<'a> {
    snapshot: &'a Snapshot<'a>,
    /// The names of the Nodes that are replacement candidates themselves, or may be.
    outdated: BTreeSet<&'a Text>,
    schedulable: OnceCell<Vec<&'a scheduling::Node>>,
    staying: OnceCell<Vec<&'a scheduling::Node>>,
}

impl Verdict {
    /// Whether the pods may fit some member, even if that member cannot be bought now.
    pub fn pods_may_fit(&self) -> bool {
        !matches!(self.choice, Err(Wait::NoMember | Wait::NoFit(_)))
    }

    pub fn member<'a>(&self, context: &Context<'a>) -> Result<&'a Member<'a>, Wait> {
        let id = self.choice.as_ref().map_err(Clone::clone)?;
        context.group.member(id).ok_or(Wait::NoMember)
    }

    /// A verdict from an earlier plan is good enough to keep waiting, but never to buy. A repair
    /// always needs a new one.
    fn is_usable(&self, reason: Reason, current_plan: usize) -> bool {
        if self.reason != reason {
            return false;
        }

        let says_wait = self.objection.is_some() || self.choice.is_err();
        self.plan == current_plan || (says_wait && reason != Reason::Unready)
    }
}

impl Obstacle {
    pub fn into_wait(self) -> Wait {
        match self {
            Self::Misfit(message) => Wait::Blocked(message),
            Self::Objection(wait) => wait,
        }
    }
}

impl<'a> Destinations<'a> {
    pub fn of(snapshot: &'a Snapshot<'a>, contexts: &[Context<'a>]) -> Self {
        let outdated = contexts
            .iter()
            .flat_map(|context| &context.workers)
            .filter(|(_, outdated)| *outdated != Outdated::No)
            .map(|(worker, _)| &worker.node.spec.name)
            .collect();

        Self {
            snapshot,
            outdated,
            schedulable: OnceCell::new(),
            staying: OnceCell::new(),
        }
    }

    pub fn is_outdated(&self, node: &Node) -> bool {
        self.outdated.contains(&node.spec.name)
    }

    /// The schedulable Nodes that are not candidates, and so are worth planning with.
    pub fn staying(&self) -> &[&'a scheduling::Node] {
        self.staying.get_or_init(|| {
            self.schedulable()
                .iter()
                .copied()
                .filter(|node| !self.outdated.contains(&node.name))
                .collect()
        })
    }

    /// Finds a pod of the drain that fits neither the successor nor any other schedulable Node.
    pub fn find_stranded_pod<'p>(
        &self,
        drain: &Packing<'p>,
        successor: Option<&scheduling::Node>,
    ) -> Option<Stranded<'p>> {
        let drained = &drain.scene.drained;

        let mut nodes = Vec::from_iter(successor);
        for &node in self.schedulable() {
            let mut excluded = drained.iter().copied().chain(successor);
            if !excluded.any(|other| std::ptr::eq(other, node)) {
                nodes.push(node);
            }
        }

        // If there is no other Node, the pods are tried on the drained one, whose taint is the
        // cause.
        let first = nodes.first().or(drained.first())?;
        let others = nodes.get(1..).unwrap_or_default();
        drain.onto(first, others).err()
    }

    /// The newest Nodes come first, because they have the most free capacity.
    fn schedulable(&self) -> &[&'a scheduling::Node] {
        self.schedulable.get_or_init(|| {
            let snapshot = self.snapshot;
            let managed = snapshot
                .groups
                .iter()
                .flat_map(|group| group.live_machines())
                .filter_map(|machine| machine.node);
            let unmanaged = snapshot.other_nodes.iter().map(|other| other.node);

            let mut nodes: Vec<_> = managed
                .chain(unmanaged)
                .filter(Node::is_schedulable)
                .collect();
            nodes.sort_by_key(|node| Reverse(node.state.created));
            nodes.into_iter().map(|node| node.spec).collect()
        })
    }
}

/// Renews the verdicts that the last plan asked for, the oldest first, and drops the others.
pub fn refresh_verdicts(contexts: &[Context], planner: &mut Planner) {
    let mut wanted = Vec::new();
    for context in contexts {
        for (old, _) in &context.workers {
            let remembered = planner.memory.of_machine(old.key());
            let Some(reason) = remembered.wants_verdict.take() else {
                remembered.verdict = None;
                continue;
            };

            let last_plan = remembered.verdict.as_ref().map(|verdict| verdict.plan);
            wanted.push((last_plan, context, old, reason));
        }
    }
    wanted.sort_by_key(|(last_plan, ..)| *last_plan);

    let mut effort = 0;
    for (_, context, old, reason) in wanted {
        if effort >= EFFORT_FOR_SURVEY {
            break;
        }
        effort += renew_verdict(context, old, reason, planner);
    }
}

/// Fails with [`Wait::Pods`] if a new verdict is needed and this plan has no effort left.
pub fn verdict_on<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    planner: &mut Planner,
) -> Result<Verdict, Wait> {
    let current_plan = planner.memory.plan_count;
    let remembered = planner.memory.of_machine(old.key());
    remembered.wants_verdict = Some(reason);

    if let Some(verdict) = remembered.verdict.as_deref()
        && verdict.is_usable(reason, current_plan)
    {
        return Ok(verdict.clone());
    }
    if planner.effort_for_steps == 0 {
        return Err(Wait::Pods);
    }

    let effort = renew_verdict(context, old, reason, planner);
    planner.use_effort_for_steps(effort);

    let verdict = planner.memory.of_machine(old.key()).verdict.as_deref();
    verdict.cloned().ok_or(Wait::Pods)
}

/// Stores a new verdict in the machine's memory, and returns the effort that it took.
fn renew_verdict<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    reason: Reason,
    planner: &mut Planner,
) -> usize {
    let (objection, objection_effort) = objection_to_drain(context, old);
    let (choice, choice_effort) = successor::choose(context, old, reason, planner);

    let verdict = Verdict {
        plan: planner.memory.plan_count,
        reason,
        objection,
        choice: choice.map(|member| member.id.clone()),
    };
    planner.memory.of_machine(old.key()).verdict = Some(Box::new(verdict));

    objection_effort + choice_effort
}

/// Checks the drain of the `old` Nodes against the real successor, if they have one.
///
/// Fails with [`Wait::Pods`] if this plan has no effort left.
pub fn obstacle_to_drain(
    context: &Context,
    old: &[Worker],
    new: Option<&Worker>,
    planner: &mut Planner,
) -> Result<Option<Obstacle>, Wait> {
    if planner.effort_for_steps == 0 {
        return Err(Wait::Pods);
    }

    let mut first_objection = None;
    for worker in old {
        let (objection, effort) = objection_to_drain(context, worker);
        first_objection = first_objection.or(objection);
        planner.use_effort_for_steps(effort);
    }

    let Snapshot { rules, cluster, .. } = context.snapshot;
    let drained: Vec<_> = old.iter().map(|worker| worker.node.spec).collect();
    let packing = rules.drain(cluster, &drained);

    let successor = new.map(|new| new.node.spec);
    let stranded = planner.destinations.find_stranded_pod(&packing, successor);
    planner.use_effort_for_steps(packing.scene.effort());

    if let Some(stranded) = stranded {
        let message = about_pod(stranded.pod, &stranded.misfit);
        return Ok(Some(Obstacle::Misfit(message)));
    }
    Ok(first_objection.map(Obstacle::Objection))
}

/// Returns why the autoscaler would not drain the Node, and the effort of finding out.
///
/// An exhausted PodDisruptionBudget often recovers by itself, so any other objection is named
/// first.
pub fn objection_to_drain(context: &Context, old: &Worker) -> (Option<Wait>, usize) {
    let Snapshot { rules, cluster, .. } = context.snapshot;
    let mut exhausted_budget = None;
    let mut effort = 1;

    for pod in context.pods_to_evict(old) {
        effort += 1 + cluster.budgets_in(&pod.template.namespace).count();

        let Some(objection) = rules.objection_to(pod, cluster, context.now) else {
            continue;
        };
        if !matches!(objection, Objection::BudgetExhausted(_)) {
            return (Some(Wait::Blocked(about_pod(pod, &objection))), effort);
        }

        if exhausted_budget.is_none() && !moves_by_restart(context, old, pod) {
            exhausted_budget = Some(Wait::Disruptions(about_pod(pod, &objection)));
        }
    }
    (exhausted_budget, effort)
}

/// Makes a sentence of a misfit or an objection.
pub fn about_pod(pod: &Pod, problem: &impl Display) -> Text {
    format!("pod {} {problem}", pod.full_name()).into()
}
