//! The machines that are merged or removed together, and how they keep in step.
//!
//! All of them get the hard taint before the first drain, so that no pod moves twice. They are then
//! drained one at a time, so that a workload with no disruption budget keeps some replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use super::group::Context;
use super::progress::later;
use super::snapshot::Host;
use super::{Memory, Progress, Step, Wait};
use crate::model::{Reason, Size};

/// A replica that is still not Ready after this would not be on its old Node either.
const WAIT_FOR_REPLICAS: Duration = Duration::from_mins(2);

/// The machines whose step belongs to the same move, with those steps. It includes the machine itself.
fn of<'a, 'm>(
    cx: &Context<'a>,
    progress: &Progress,
    memory: &'m Memory,
) -> Vec<(Host<'a>, &'m Progress)> {
    let mut partners = Vec::new();
    for (host, _) in &cx.hosts {
        if let Some(other) = memory.stored(host.key())
            && other.reason == Reason::Cheaper
            && other.began == progress.began
            && other.successor == progress.successor
        {
            partners.push((*host, other));
        }
    }
    partners
}

/// The machines that have to find room together before the first of them is drained.
pub fn to_be_drained<'a>(
    cx: &Context<'a>,
    old: &Host<'a>,
    progress: &Progress,
    memory: &Memory,
) -> Vec<Host<'a>> {
    if progress.reason != Reason::Cheaper {
        return vec![*old];
    }
    of(cx, progress, memory)
        .into_iter()
        .map(|(host, _)| host)
        .collect()
}

/// The saving was worked out for all of them, so what is left of it has to be looked at anew.
pub fn has_one_given_up(cx: &Context, progress: &Progress, memory: &Memory) -> bool {
    // One whose Node cannot be patched cannot even give up.
    let is_out =
        |(host, step): &(Host, &Progress)| !step.is_under_way() || host.machine.is_patch_refused;
    progress.reason == Reason::Cheaper && of(cx, progress, memory).iter().any(is_out)
}

/// What the drain of this one waits for.
pub fn check_turn(
    cx: &Context,
    old: &Host,
    progress: &Progress,
    memory: &mut Memory,
) -> Result<(), Wait> {
    let rank = |host: &Host| (largest_pod(cx, host), host.key());
    let is_ahead = |(other, step): &(Host, &Progress)| {
        let is_being_drained = other.node.state.tainted_for_deletion.is_some();
        other.key() != old.key()
            && (step.step != Step::Draining || is_being_drained || rank(other) > rank(old))
    };
    let has_to_wait = of(cx, progress, memory).iter().any(is_ahead);

    let notes = memory.notes(old.key());
    if has_to_wait {
        notes.last_queued = Some(cx.now);
        return Err(Wait::EarlierDrains);
    }

    let is_next = notes
        .last_queued
        .is_some_and(|at| cx.now < later(at, WAIT_FOR_REPLICAS));
    if is_next && has_unready_replica_elsewhere(cx, old) {
        return Err(Wait::Replicas);
    }
    Ok(())
}

/// The Node with the largest pod is drained first, while there is the most room.
pub fn largest_pod(cx: &Context, host: &Host) -> f64 {
    let pods = cx
        .snapshot
        .rules
        .evicted_from(cx.snapshot.cluster, &host.node.spec.name);
    let sizes = pods.map(|pod| Size {
        cpus: pod.spec().requests.get("cpu").as_f64(),
        memory_bytes: pod.spec().requests.get("memory").as_f64(),
    });
    sizes.map(Size::capacity).fold(0.0, f64::max)
}

fn has_unready_replica_elsewhere(cx: &Context, old: &Host) -> bool {
    let cluster = cx.snapshot.cluster;
    let name = &old.node.spec.name;
    let pods = cx.snapshot.rules.evicted_from(cluster, name);
    let families = BTreeSet::from_iter(pods.map(|pod| pod.template.family()));
    let namespaces = BTreeSet::from_iter(families.iter().map(|family| family.namespace));

    let mut replicas = namespaces
        .into_iter()
        .flat_map(|namespace| cluster.pods.replicas_in(namespace));
    replicas.any(|(template, nodes)| {
        template.is_unready
            && !template.is_terminating
            && families.contains(&template.family())
            && nodes.iter().any(|node| node != name)
    })
}
