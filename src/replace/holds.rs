//! Works out the [`Overlay`], which steers the autoscaler to remove the old machines and no others.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::context::Context;
use super::group::Decision;
use super::links::Links;
use super::snapshot::Worker;
use super::{Group, Machine, Memory, Overlay, Snapshot, Stage, Step};
use crate::model::Reason;
use crate::scheduling::{Scene, nodes_of_replicas};

/// `decisions` has one list for each of the `contexts`.
pub fn overlay(contexts: &[Context], decisions: &[Vec<Decision>], memory: &Memory) -> Overlay {
    let mut overlay = Overlay::default();
    for (context, decisions) in contexts.iter().zip(decisions) {
        add_replacements(context, decisions, &mut overlay);
        hold_capacity_for_drains(context, decisions, &mut overlay);
        hold_for_consolidation(context, memory, &mut overlay);
        add_unready_successors(context, &mut overlay);
        add_failing_locations(context, &mut overlay);
    }
    overlay
}

/// Adds the old machine and the successor of each replacement that is under way.
fn add_replacements(context: &Context, decisions: &[Decision], overlay: &mut Overlay) {
    for decision in decisions {
        let Some(progress) = decision.under_way() else {
            continue;
        };

        if decision.is_released {
            overlay.retiring.insert(decision.machine.key);
        } else if progress.step == Step::Draining {
            overlay.held.insert(decision.machine.key);
        }

        if let Some(successor) = context.links.live_successor_in(progress) {
            overlay.held.insert(successor.key);
            if decision.machine.is_live() && !decision.is_released {
                overlay.surplus.insert(successor.key);
            }
        }
    }
}

/// Holds the Nodes whose capacity the coming drains need.
///
/// The scheduler spreads evicted pods over all successors, so the capacity for the next Node's pods
/// may be on a successor whose own predecessor is gone. A scale-down of any Node with pods would
/// also use up that capacity. A saving knows which Nodes it needs, and reserves only those.
fn hold_capacity_for_drains(context: &Context, decisions: &[Decision], overlay: &mut Overlay) {
    let mut has_drain = false;
    let mut holds_nodes_with_pods = false;

    for progress in decisions.iter().filter_map(Decision::under_way) {
        let needs_capacity = if context.links.live_successor_in(progress).is_some() {
            progress.step == Step::Draining && progress.reason != Reason::Unready
        } else {
            progress.reason == Reason::Removal
        };

        if needs_capacity {
            has_drain = true;
            holds_nodes_with_pods |= progress.reason != Reason::Cheaper;
        }
    }
    if !has_drain {
        return;
    }

    for (worker, _) in &context.workers {
        if !worker.node.state.is_ready() || overlay.retiring.contains(&worker.key()) {
            continue;
        }

        if is_young_successor(context.group, worker.machine, context.now)
            || (holds_nodes_with_pods && !context.is_empty(worker))
        {
            overlay.held.insert(worker.key());
        }
    }
}

/// Holds the Nodes that a move has reserved, and the last Node of a location if it has a replica of
/// a spread workload.
///
/// The autoscaler's own scale-down would move pods to machines that are about to go, and it ignores
/// a topology spread with `ScheduleAnyway`.
fn hold_for_consolidation(context: &Context, memory: &Memory, overlay: &mut Overlay) {
    let Some(remembered) = memory.groups.get(&context.group.spec.name) else {
        return;
    };

    let mut by_location = BTreeMap::<_, Vec<&Worker>>::new();
    for (worker, _) in &context.workers {
        if !worker.node.state.is_ready() || overlay.retiring.contains(&worker.key()) {
            continue;
        }

        if remembered.reserved.contains(&worker.key()) && !context.is_empty(worker) {
            overlay.held.insert(worker.key());
        }
        if worker.node.is_schedulable() {
            let location = &worker.facts.location.id;
            by_location.entry(location).or_default().push(worker);
        }
    }

    for workers in by_location.values() {
        if let [only] = workers[..]
            && has_spread_replica(context, only)
        {
            overlay.held.insert(only.key());
        }
    }
}

/// Whether the worker runs one of several replicas that ask to be spread over locations.
fn has_spread_replica(context: &Context, worker: &Worker) -> bool {
    let spread_workloads = context
        .pods_to_evict(worker)
        .filter(|pod| pod.spec().location_spread_key().is_some())
        .map(|pod| pod.template.workload_id());

    let Snapshot { rules, cluster, .. } = *context.snapshot;
    let scene = Scene::new(cluster, rules, vec![worker.node.spec]);

    let other_replicas = nodes_of_replicas(&scene, spread_workloads);
    other_replicas.values().any(|nodes| !nodes.is_empty())
}

/// Counts successors that do not accept pods as surplus. If davit has given up on one and it never
/// joins, the autoscaler has to remove it before any healthy machine.
fn add_unready_successors(context: &Context, overlay: &mut Overlay) {
    for new in context.group.live_machines() {
        let Some(old) = context.links.predecessor_of(new) else {
            continue;
        };
        if new.stage == Stage::Stopped || overlay.retiring.contains(&old.key) {
            continue;
        }

        let worker = context.group.worker(new);
        let accepts_pods = worker.is_some_and(|worker| context.accepts_pods(&worker, Some(old)));
        if !accepts_pods {
            overlay.surplus.insert(new.key);
        }
    }
}

/// Makes the members in a failed location unavailable, if the group has others. The autoscaler
/// would otherwise order there, and leave the pods pending for a whole provision time.
fn add_failing_locations(context: &Context, overlay: &mut Overlay) {
    if context.policy.unready_for.is_none() {
        return;
    }

    let mut cut_off = Vec::new();
    let mut has_alternative = false;
    for member in context.group.offered_members() {
        let Some(location) = member.location() else {
            continue;
        };

        let site = context.group.site(location);
        if context.health.is_failing(&site) && !context.health.has_ready_node(&site) {
            cut_off.push(member.id.clone());
        } else {
            has_alternative = true;
        }
    }

    if has_alternative {
        overlay.cut_off.extend(cut_off);
    }
}

/// The overlay for when the Nodes cannot be read, such as just after a start. It relies on the
/// machines' labels alone.
pub fn overlay_without_nodes(groups: &[Group], now: Timestamp) -> Overlay {
    let mut successors = BTreeSet::new();
    for group in groups {
        let links = Links::of(group);
        for new in group.live_machines() {
            if links.predecessor_of(new).is_some() && is_young_successor(group, new, now) {
                successors.insert(new.key);
            }
        }
    }

    Overlay {
        held: successors.clone(),
        surplus: successors,
        ..Overlay::default()
    }
}

/// Whether the machine was bought for a replacement so recently that it may still be under way.
fn is_young_successor(group: &Group, machine: &Machine, now: Timestamp) -> bool {
    let Some(policy) = group.spec.policy() else {
        return false;
    };

    let longest = group.provision_time.saturating_add(policy.drain_timeout);
    machine.replaces.is_some() && machine.facts.is_some_and(|facts| facts.age(now) < longest)
}
