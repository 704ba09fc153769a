//! Works out what the autoscaler is told, so that it removes the old machines and no others.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::group::{Context, Decision};
use super::links::Links;
use super::{Group, Machine, Overlay, Stage, Step};
use crate::model::{Key, Reason};

pub fn overlay(contexts: &[Context], decisions: &[Vec<Decision>]) -> Overlay {
    let mut overlay = Overlay::default();
    for (cx, decisions) in contexts.iter().zip(decisions) {
        add_replacements(cx, decisions, &mut overlay);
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
        }
    }

    if moves.is_empty() {
        return;
    }

    // The scheduler spreads evicted pods over all successors, so the room for the next Node's pods
    // may be on one whose own predecessor is gone. Any other drain would also use up that room, but
    // it saves more than a move to a cheaper machine does.
    let is_roll = moves.iter().any(|reason| *reason != Reason::Cheaper);
    for (host, _) in &cx.hosts {
        let is_held =
            is_young_successor(cx.group, host.machine, cx.now) || is_roll && !cx.is_empty(host);
        if is_held && host.node.state.is_ready() && !overlay.retiring.contains(&host.key()) {
            overlay.held.insert(host.key());
        }
    }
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
    let Some(policy) = &group.spec.replace else {
        return false;
    };
    let longest = group.provision_time.saturating_add(policy.drain_timeout);
    machine.replaces.is_some() && machine.facts.is_some_and(|facts| facts.age(now) < longest)
}
