//! Where the pods of a window's sources can go: to a successor, or to Nodes outside the window.

use std::collections::BTreeSet;

use super::amounts::Amounts;
use super::prices::Prices;
use super::window::{Mask, Source, mask_of};
use crate::model::{Key, Reason, Size, Strategy, names};
use crate::replace::context::{Context, Planner};
use crate::replace::snapshot::Worker;
use crate::replace::successor::{EFFORT_PER_TEMPLATE, has_same_arch, is_in_same_location};
use crate::replace::{self, Member, template};
use crate::scheduling::{Node, Resources, Scene};

/// At most this many other machines of the group may take pods, and as many Nodes outside it.
const MAX_NEIGHBOURS: usize = 8;

/// At most this many pending pods are tried on each member.
const MAX_PENDING_PODS: usize = 100;

/// A member that a move could buy.
pub struct Successor<'a> {
    pub member: &'a Member<'a>,
    pub size: Size,
    pub cost: f64,
    pub free: Amounts,
    /// The sources that it may replace.
    pub can_replace: Mask,
    /// The sources in its location.
    pub same_location: Mask,
}

/// A Node that stays, and may take some of a move's pods.
#[derive(Clone, Copy)]
pub struct Neighbour<'a> {
    pub node: &'a Node,
    /// `None` if the Node is not in the group.
    pub machine: Option<Key>,
}

impl<'a> Neighbour<'a> {
    pub fn in_group(worker: &Worker<'a>) -> Self {
        Self {
            node: worker.node.spec,
            machine: Some(worker.key()),
        }
    }
}

/// An empty machine of any group is about to be scaled down, so it is never a neighbour.
pub fn neighbours_of<'a>(
    context: &Context<'a>,
    sources: &[Source],
    planner: &Planner,
) -> Vec<Neighbour<'a>> {
    let mut neighbours = neighbours_in_group(context, sources, planner);
    neighbours.extend(neighbours_outside_group(context, sources, planner));
    neighbours
}

fn neighbours_in_group<'a>(
    context: &Context<'a>,
    sources: &[Source],
    planner: &Planner,
) -> Vec<Neighbour<'a>> {
    let in_window: BTreeSet<_> = sources.iter().map(|source| source.worker.key()).collect();

    // The machines after the window come first, so that each machine of a large group gets a turn.
    let last_source = sources.last().map(|source| source.worker.key());
    let window_end = context
        .workers
        .iter()
        .position(|(worker, _)| Some(worker.key()) == last_source);
    let (before, after) = context.workers.split_at(window_end.unwrap_or(0));

    after
        .iter()
        .chain(before)
        .map(|(worker, _)| worker)
        .filter(|worker| !in_window.contains(&worker.key()))
        .filter(|worker| will_stay(&worker.node, planner) && !context.is_empty(worker))
        .take(MAX_NEIGHBOURS)
        .map(Neighbour::in_group)
        .collect()
}

fn neighbours_outside_group<'a>(
    context: &Context<'a>,
    sources: &[Source],
    planner: &Planner,
) -> Vec<Neighbour<'a>> {
    let snapshot = context.snapshot;

    // A Node that is named like one of davit's machines is in a cloud that cannot be listed, and
    // may be about to go too.
    let unmanaged = snapshot
        .other_nodes
        .iter()
        .map(|other| other.node)
        .filter(|node| !names::is_machine_name(&node.spec.name));

    let of_other_groups = snapshot
        .groups
        .iter()
        .filter(|group| !std::ptr::eq(*group, context.group))
        .flat_map(|group| group.workers())
        .filter(|worker| !context.is_empty(worker))
        .map(|worker| worker.node);

    // Nodes with other taints, such as the control plane and dedicated groups, would use up the few
    // places without taking any pod.
    let own_taints = match sources.first() {
        Some(source) => source.worker.node.spec.taints.as_slice(),
        None => &[],
    };

    unmanaged
        .chain(of_other_groups)
        .filter(|node| will_stay(node, planner))
        .filter(|node| {
            node.spec
                .hard_taints()
                .all(|taint| own_taints.contains(taint))
        })
        .take(MAX_NEIGHBOURS)
        .map(|node| Neighbour {
            node: node.spec,
            machine: None,
        })
        .collect()
}

fn will_stay(node: &replace::Node, planner: &Planner) -> bool {
    node.is_schedulable() && !planner.destinations.is_outdated(node)
}

/// The members that can be bought for no more than all sources together cost, the cheapest first.
pub fn successors_for<'a>(
    context: &Context<'a>,
    sources: &[Source<'a>],
    prices: Prices,
    scene: &Scene,
    planner: &Planner,
) -> Vec<Successor<'a>> {
    let Some(first_source) = sources.first() else {
        return Vec::new();
    };
    let total_cost: f64 = sources.iter().map(|source| source.cost).sum();
    let ignores_order = context.group.spec.strategy == Strategy::Cheapest;

    let mut successors = Vec::new();
    for (index, member) in context.group.members.iter().enumerate() {
        let cost = match prices.of_member(member) {
            Some(cost) if cost <= total_cost => cost,
            _ => continue,
        };
        if !can_be_bought(context, member, Reason::Cheaper, planner) {
            continue;
        }

        let is_local = |source: &Source| is_in_same_location(&source.worker, member);
        let example = sources.iter().find(|source| is_local(source));
        let node = template::node_of(member, &example.unwrap_or(first_source).worker);
        scene.spend(EFFORT_PER_TEMPLATE);

        let free = scene.free_on_new(&node);
        if is_wanted_by_pending_pod(context, member, &node, &free) {
            continue;
        }

        let can_replace = mask_of(sources, |source| {
            let worker = &source.worker;
            let is_no_later_in_list = index <= worker.machine.member;

            (ignores_order || is_no_later_in_list)
                && prices.is_known_for(worker)
                && suits_pods_of(context, member, &node, worker)
        });

        successors.push(Successor {
            member,
            size: member.size(),
            cost,
            free: Amounts::of(&free),
            can_replace,
            same_location: mask_of(sources, is_local),
        });
    }

    successors.sort_by(|one, other| one.cost.total_cmp(&other.cost));
    successors
}

/// Pods that are pending because the group is full would take the successor before any drain.
fn is_wanted_by_pending_pod(
    context: &Context,
    member: &Member,
    node: &Node,
    free: &Resources,
) -> bool {
    let group = context.group;
    let is_full = group.live >= group.spec.max_size || group.limits_left.holds(member.size()) == 0;
    if !is_full {
        return false;
    }

    let pending = context.snapshot.cluster.pods.unschedulable();
    pending
        .take(MAX_PENDING_PODS)
        .any(|pod| pod.spec().may_run_on(node) && free.covers(&pod.spec().requests))
}

pub fn can_be_bought(
    context: &Context,
    member: &Member,
    reason: Reason,
    planner: &Planner,
) -> bool {
    member.is_offered()
        && !member.is_sold_out()
        && !context.is_in_failing_location(member)
        && planner
            .spending
            .check_order(context, member, reason)
            .is_ok()
}

/// Whether each pod of `old` is allowed on the member's `node`, whatever the pod's size.
pub fn suits_pods_of(context: &Context, member: &Member, node: &Node, old: &Worker) -> bool {
    if !has_same_arch(old, member) {
        return false;
    }

    // In the old machine's location, the successor has the labels that volumes are tied to.
    let keeps_location = is_in_same_location(old, member);
    let volumes = &context.snapshot.cluster.volumes;

    context.pods_to_evict(old).all(|pod| {
        let spec = pod.spec();
        let can_change_location =
            || spec.location_spread_key().is_none() && volumes.are_reachable(pod, node);

        spec.may_run_on(node) && (keeps_location || can_change_location())
    })
}
