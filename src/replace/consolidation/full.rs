//! Adds capacity for pending pods to a group that is at its maximum, by replacing its smallest
//! machines with larger ones.
//!
//! Pending pods take a successor's capacity as soon as it joins, and the autoscaler drains no Node
//! whose pods have nowhere to go. davit therefore buys enough successors for all of the pods at
//! once, or none.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::amounts::Amounts;
use super::prices::Prices;
use super::targets::{can_be_bought, suits_pods_of};
use super::{FirstSteps, check};
use crate::model::{Reason, Size};
use crate::replace::activity::Activity;
use crate::replace::context::{Context, Planner};
use crate::replace::progress::later;
use crate::replace::snapshot::Worker;
use crate::replace::{Member, Snapshot, Stage, gates, orders, template};
use crate::scheduling::{Node, Packing, Pod, Scene};

// These two limits keep the work of one plan short.
const MAX_MACHINES: usize = 20;
const MAX_PODS: usize = 500;

/// While pods are still being created, it is not known how many successors they need. davit waits
/// until the newest is this old.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// Some of the smallest machines, each of which is to be replaced by a machine of `member`.
struct Upgrade<'a> {
    member: &'a Member<'a>,
    /// The Node that each successor will become.
    node: Node,
    sources: Vec<Worker<'a>>,
    /// One machine for each by which the group is above its maximum. These get no successor, and
    /// are removed once their pods fit elsewhere.
    surplus: Vec<Worker<'a>>,
    /// The pending pods that the successors can run.
    pending: Vec<&'a Pod>,
    added_cost: f64,
}

/// Returns `None` if the group is not full, no pod needs an upgrade, or no upgrade is possible now.
pub fn start_upgrade<'a>(
    context: &Context<'a>,
    eligible: &[&Worker<'a>],
    activity: &Activity,
    planner: &mut Planner,
) -> Option<FirstSteps> {
    let group = context.group;
    let is_full = group.live >= group.spec.max_size;
    let is_settled = group.billed == group.live && context.workers.len() == group.live as usize;
    if !is_full || !is_settled || activity.under_way() > 0 || planner.effort_for_savings == 0 {
        return None;
    }
    gates::check_group(context, Reason::Full, activity.unready, activity).ok()?;

    let pending = pods_needing_capacity(context)?;
    let smallest = smallest_sources(context, eligible, activity, planner);

    let mut upgrades: Vec<_> = group
        .members
        .iter()
        .filter(|member| can_be_bought(context, member, Reason::Full, planner))
        .filter_map(|member| Upgrade::of(context, member, &smallest, &pending))
        .collect();

    // The best upgrade serves the most pods, then exceeds the budget least, and then costs least.
    upgrades.sort_by(|one, other| one.added_cost.total_cmp(&other.added_cost));
    upgrades.sort_by_key(|upgrade| {
        let beyond_budget = upgrade
            .sources
            .len()
            .saturating_sub(context.budget as usize);
        (Reverse(upgrade.pending.len()), beyond_budget)
    });

    for upgrade in upgrades {
        if upgrade.fits(context, planner) {
            return upgrade.begin(context, activity, planner);
        }
        if planner.effort_for_savings == 0 {
            break;
        }
    }
    None
}

/// The machines that may be replaced, the smallest first.
fn smallest_sources<'a>(
    context: &Context,
    eligible: &[&Worker<'a>],
    activity: &Activity,
    planner: &mut Planner,
) -> Vec<Worker<'a>> {
    let mut workers: Vec<_> = eligible.iter().map(|worker| **worker).collect();
    workers.sort_by(|one, other| one.size().capacity().total_cmp(&other.size().capacity()));
    workers.truncate(2 * MAX_MACHINES);

    workers.retain(|worker| {
        worker.is_running()
            && worker.node.state.is_ready()
            && check::check_source(context, worker, Reason::Full, activity, planner).is_ok()
    });
    workers
}

/// The unschedulable pods that only lack capacity. `None` if there are none or too many, or if it
/// is too early to tell.
fn pods_needing_capacity<'a>(context: &Context<'a>) -> Option<Vec<&'a Pod>> {
    let Snapshot { rules, cluster, .. } = *context.snapshot;

    let mut unschedulable = cluster.pods.unschedulable().peekable();
    unschedulable.peek()?;

    let templates: Vec<_> = context
        .group
        .offered_members()
        .map(|member| Node::of_template(member.template))
        .collect();

    // A pod that may be pending for a cause other than capacity must not hold up the others.
    let needs_capacity = |pod: &&Pod| {
        let spec = pod.spec();
        rules.needs_node(spec)
            && spec.unknown_constraint.is_none()
            && spec.affinity.is_empty()
            && templates.iter().any(|node| spec.may_run_on(node))
    };

    let pending: Vec<_> = unschedulable
        .filter(needs_capacity)
        .take(MAX_PODS + 1)
        .collect();
    if pending.is_empty() || pending.len() > MAX_PODS {
        return None;
    }

    let are_still_arriving = pending
        .iter()
        .any(|pod| context.now < later(pod.created, QUIET_TIME));
    if are_still_arriving || may_run_on_joining_machine(context, &pending) {
        return None;
    }
    Some(pending)
}

/// Whether any of the pods may run on a machine of any group that is still joining. Such a pod may
/// find a place there, or else take the capacity that was bought for the others.
fn may_run_on_joining_machine(context: &Context, pods: &[&Pod]) -> bool {
    for group in &context.snapshot.groups {
        let mut joining_members = BTreeSet::new();
        for machine in group.live_machines() {
            let is_joining = machine
                .node
                .is_none_or(|node| node.state.is_joining(group.provision_time, context.now));
            if is_joining && machine.stage != Stage::Stopped {
                joining_members.insert(machine.member);
            }
        }

        for member in joining_members
            .into_iter()
            .filter_map(|index| group.members.get(index))
        {
            let node = Node::of_template(member.template);
            if pods.iter().any(|pod| pod.spec().may_run_on(&node)) {
                return true;
            }
        }
    }
    false
}

impl<'a> Upgrade<'a> {
    /// The upgrade to `member` with the fewest machines that add enough capacity, going by sums.
    fn of(
        context: &Context<'a>,
        member: &'a Member<'a>,
        smallest: &[Worker<'a>],
        pending: &[&'a Pod],
    ) -> Option<Self> {
        let Snapshot { rules, cluster, .. } = *context.snapshot;
        let group = context.group;

        let is_smaller = |worker: &&Worker| worker.size().capacity() < member.size().capacity();
        let node = template::node_of(member, smallest.iter().find(is_smaller)?);
        let free = Scene::new(cluster, rules, Vec::new()).free_on_new(&node);

        let mut pending = pending.to_vec();
        pending.retain(|pod| {
            pod.spec().may_run_on(&node)
                && free.covers(&pod.spec().requests)
                && cluster.volumes.are_reachable(pod, &node)
        });
        if pending.is_empty() {
            return None;
        }

        let replaceable = smallest
            .iter()
            .filter(is_smaller)
            .filter(|worker| suits_pods_of(context, member, &node, worker))
            .take(MAX_MACHINES);
        let prices = Prices::of(context);
        let excess = (group.live - group.spec.max_size) as usize;

        let mut sources = Vec::new();
        let mut surplus = Vec::new();
        let mut requested = Amounts::requested_by(pending.iter().copied());
        let mut capacity = Amounts::default();
        let mut growth = Size::default();
        let mut added_cost = 0.0;

        for worker in replaceable {
            requested = requested + Amounts::requested_by(context.pods_to_evict(worker));
            growth = growth - worker.size();
            if surplus.len() < excess {
                surplus.push(*worker);
                continue;
            }

            sources.push(*worker);
            capacity = capacity + Amounts::of(&free);
            growth = growth + member.size();
            added_cost += prices.of_member(member)? - prices.of_machine(worker);

            if capacity.covers(requested) && group.limits_left.holds(growth) > 0 {
                return Some(Self {
                    member,
                    node,
                    sources,
                    surplus,
                    pending,
                    added_cost,
                });
            }
        }
        None
    }

    /// Whether the scheduling model can place the evicted and the pending pods on the successors.
    fn fits(&self, context: &Context, planner: &mut Planner) -> bool {
        let Snapshot { rules, cluster, .. } = *context.snapshot;

        let mut drained = Vec::new();
        let mut pods = Vec::new();
        for worker in self.sources.iter().chain(&self.surplus) {
            drained.push(worker.node.spec);
            pods.extend(context.pods_to_evict(worker));
        }
        pods.extend(&self.pending);

        let successors: Vec<_> = (0..self.sources.len())
            .map(|number| self.node.numbered(number))
            .collect();

        let packing = Packing::new(Scene::new(cluster, rules, drained), pods);
        let fits = packing.as_scheduled(&Vec::from_iter(&successors)).is_some();
        planner.use_effort_for_savings(packing.scene.effort());
        fits
    }

    /// Orders a successor for every source, or for none.
    fn begin(
        &self,
        context: &Context<'a>,
        activity: &Activity,
        planner: &mut Planner,
    ) -> Option<FirstSteps> {
        let spending_before = planner.spending.clone();
        let mut steps = FirstSteps::new();

        for source in &self.sources {
            let order = orders::order(
                context,
                source,
                Reason::Full,
                self.member,
                activity,
                planner,
            );
            let Ok(start) = order else {
                planner.spending = spending_before;
                return None;
            };

            let last_attempt = planner.memory.stored(source.key());
            let progress = start.into_progress(context, Reason::Full, last_attempt);
            steps.insert(source.key(), progress);
        }
        Some(steps)
    }
}
