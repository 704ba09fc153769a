//! Works out what the autoscaler is told, so that it removes the old machines and no others.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::group::{Context, Decision};
use super::links::Links;
use super::snapshot::Host;
use super::{Group, Machine, Memory, Overlay, Snapshot, Stage, Step, survey};
use crate::model::{Key, Reason};
use crate::scheduling::{Scene, hosts_of_replicas};

pub fn overlay(contexts: &[Context], decisions: &[Vec<Decision>], memory: &Memory) -> Overlay {
    let mut overlay = Overlay::default();
    for (cx, decisions) in contexts.iter().zip(decisions) {
        add_replacements(cx, decisions, &mut overlay);
        add_consolidation(cx, memory, &mut overlay);
        add_unready_successors(cx, &mut overlay);
        add_failing_locations(cx, &mut overlay);
    }
    overlay
}

fn add_replacements(cx: &Context, decisions: &[Decision], overlay: &mut Overlay) {
    let mut moves = Vec::new();

    for decision in decisions {
        let Some(progress) = decision.under_way() else {
            continue;
        };
        let successor = cx.links.successor_in(progress).filter(|new| new.is_live());

        if decision.is_released {
            overlay.retiring.insert(decision.machine.key);
        } else if progress.step == Step::Draining {
            overlay.held.insert(decision.machine.key);
        }
        if let Some(successor) = successor {
            overlay.held.insert(successor.key);
            if decision.machine.is_live() && !decision.is_released {
                overlay.surplus.insert(successor.key);
            }
            if progress.step == Step::Draining && progress.reason != Reason::Unready {
                moves.push(progress.reason);
            }
        } else if progress.reason == Reason::Removal {
            moves.push(progress.reason);
        }
    }

    if moves.is_empty() {
        return;
    }

    // The scheduler spreads evicted pods over all successors, so the room for the next Node's pods
    // may be on one whose own predecessor is gone. Any other drain would also use up that room. A
    // saving knows which room it needs, and reserves only that.
    let is_roll = moves.iter().any(|reason| *reason != Reason::Cheaper);
    for (host, _) in &cx.hosts {
        let is_held =
            is_young_successor(cx.group, host.machine, cx.now) || is_roll && !cx.is_empty(host);
        if is_held && host.node.state.is_ready() && !overlay.retiring.contains(&host.key()) {
            overlay.held.insert(host.key());
        }
    }
}

/// The autoscaler's own scale-down would move pods to machines that are about to go, and it does not
/// count a spread with `ScheduleAnyway`.
fn add_consolidation(cx: &Context, memory: &Memory, overlay: &mut Overlay) {
    let Some(notes) = memory.groups.get(&cx.group.spec.name) else {
        return;
    };

    let mut by_location = BTreeMap::<_, Vec<&Host>>::new();
    for (host, _) in &cx.hosts {
        if !host.node.state.is_ready() || overlay.retiring.contains(&host.key()) {
            continue;
        }
        if notes.reserved.contains(&host.key()) && !cx.is_empty(host) {
            overlay.held.insert(host.key());
        }
        if survey::is_open(&host.node) {
            by_location
                .entry(&host.facts.location.id)
                .or_default()
                .push(host);
        }
    }

    for hosts in by_location.values() {
        if let [only] = hosts[..]
            && has_spread_replica(cx, only)
        {
            overlay.held.insert(only.key());
        }
    }
}

/// Whether it runs one of several replicas that ask for a spread over locations.
fn has_spread_replica(cx: &Context, host: &Host) -> bool {
    let Snapshot { rules, cluster, .. } = *cx.snapshot;
    let pods = rules.evicted_from(cluster, &host.node.spec.name);
    let spread = pods.filter(|pod| pod.spec().location_spread_key().is_some());

    let scene = Scene::new(cluster, rules, vec![host.node.spec]);
    let elsewhere = hosts_of_replicas(&scene, spread.map(|pod| pod.template.family()));
    elsewhere.values().any(|hosts| !hosts.is_empty())
}

/// One that has been given up on and never joins has to be removed before any healthy machine.
fn add_unready_successors(cx: &Context, overlay: &mut Overlay) {
    for new in cx
        .group
        .machines
        .iter()
        .filter(|new| new.is_live() && new.stage != Stage::Stopped)
    {
        if let Some(old) = cx.links.predecessor_of(new)
            && !overlay.retiring.contains(&old.key)
            && !cx
                .group
                .host(new)
                .is_some_and(|new| cx.takes_pods(&new, Some(old)))
        {
            overlay.surplus.insert(new.key);
        }
    }
}

/// The autoscaler would order there, and leave the pods pending for a whole provision time.
fn add_failing_locations(cx: &Context, overlay: &mut Overlay) {
    if cx.policy.unready_for.is_none() {
        return;
    }

    let mut cut_off = Vec::new();
    let mut has_alternative = false;
    for member in cx.group.members.iter().filter(|member| member.is_offered()) {
        let Some(site) = member.location().map(|id| cx.group.site(id)) else {
            continue;
        };
        if cx.health.is_failing(&site) && !cx.health.has_ready_node(&site) {
            cut_off.push(member.id.clone());
        } else {
            has_alternative = true;
        }
    }
    if has_alternative {
        overlay.cut_off.extend(cut_off);
    }
}

/// While the Nodes cannot be read, as just after a start, the machines' labels alone decide.
pub fn overlay_without_nodes(groups: &[Group], now: Timestamp) -> Overlay {
    let mut successors = BTreeSet::<Key>::new();
    for group in groups {
        let links = Links::of(group);
        for new in group.machines.iter().filter(|new| new.is_live()) {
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

/// Whether it was bought in a replacement that may still be under way.
fn is_young_successor(group: &Group, machine: &Machine, now: Timestamp) -> bool {
    let Some(policy) = group.spec.policy() else {
        return false;
    };
    let longest = group.provision_time.saturating_add(policy.drain_timeout);
    machine.replaces.is_some() && machine.facts.is_some_and(|facts| facts.age(now) < longest)
}
