//! Coordinates partners: the machines that one consolidation merges or removes together.
//!
//! All partners get the hard taint before the first drain, so that no pod moves twice. They are
//! then drained one at a time, so that a workload with no PodDisruptionBudget keeps some replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::Context;
use super::progress::later;
use super::snapshot::Worker;
use super::{Memory, Progress, Step, Wait};
use crate::model::{Reason, Size};

/// A replica that is still not Ready after this long would not be Ready on its old Node either.
const WAIT_FOR_REPLICAS: Duration = Duration::from_mins(2);

struct Partner<'a, 'm> {
    worker: Worker<'a>,
    progress: &'m Progress,
}

/// The machines whose stored step belongs to the same move as `progress`, its own machine included.
fn partners_in<'a, 'm>(
    context: &Context<'a>,
    progress: &Progress,
    memory: &'m Memory,
) -> Vec<Partner<'a, 'm>> {
    let mut partners = Vec::new();
    for &(worker, _) in &context.workers {
        if let Some(stored) = memory.stored(worker.key())
            && stored.reason == Reason::Cheaper
            && stored.began == progress.began
            && stored.successor == progress.successor
        {
            partners.push(Partner {
                worker,
                progress: stored,
            });
        }
    }
    partners
}

/// The machines whose pods must all fit somewhere before the first of them is drained.
pub fn drained_together<'a>(
    context: &Context<'a>,
    old: &Worker<'a>,
    progress: &Progress,
    memory: &Memory,
) -> Vec<Worker<'a>> {
    if progress.reason != Reason::Cheaper {
        return vec![*old];
    }

    partners_in(context, progress, memory)
        .into_iter()
        .map(|partner| partner.worker)
        .collect()
}

/// Whether a partner has dropped out. The saving was calculated for all of them together, so the
/// rest of the move then has to be judged again.
pub fn has_any_failed(context: &Context, progress: &Progress, memory: &Memory) -> bool {
    if progress.reason != Reason::Cheaper {
        return false;
    }

    // A partner whose Node cannot be patched cannot even record that it has given up.
    partners_in(context, progress, memory)
        .iter()
        .any(|partner| !partner.progress.is_under_way() || partner.worker.machine.is_patch_refused)
}

/// Checks that `old` is the next of its partners to be drained.
pub fn check_turn(
    context: &Context,
    old: &Worker,
    progress: &Progress,
    memory: &mut Memory,
) -> Result<(), Wait> {
    let priority = |worker: &Worker| (largest_pod(context, worker), worker.key());
    let is_ahead = |partner: &Partner| {
        partner.progress.step != Step::Draining
            || partner.worker.node.state.tainted_for_deletion.is_some()
            || priority(&partner.worker) > priority(old)
    };
    let has_partner_ahead = partners_in(context, progress, memory)
        .iter()
        .filter(|partner| partner.worker.key() != old.key())
        .any(is_ahead);

    let remembered = memory.of_machine(old.key());
    if has_partner_ahead {
        remembered.last_queued = Some(context.now);
        return Err(Wait::EarlierDrains);
    }

    if let Some(last_queued) = remembered.last_queued
        && context.now < later(last_queued, WAIT_FOR_REPLICAS)
        && has_unready_replica_elsewhere(context, old)
    {
        return Err(Wait::Replicas);
    }
    Ok(())
}

/// The size of the largest pod to evict. The Node with the largest pod is drained first, while the
/// most capacity is free.
pub fn largest_pod(context: &Context, worker: &Worker) -> f64 {
    let mut largest = 0.0_f64;
    for pod in context.pods_to_evict(worker) {
        let requests = &pod.spec().requests;
        let size = Size {
            cpus: requests.get("cpu").as_f64(),
            memory_bytes: requests.get("memory").as_f64(),
        };
        largest = largest.max(size.capacity());
    }
    largest
}

/// Whether a workload with a pod on `old` has a replica elsewhere that is not Ready.
fn has_unready_replica_elsewhere(context: &Context, old: &Worker) -> bool {
    let workloads: BTreeSet<_> = context
        .pods_to_evict(old)
        .map(|pod| pod.template.workload_id())
        .collect();
    let namespaces: BTreeSet<_> = workloads
        .iter()
        .map(|workload| workload.namespace)
        .collect();

    for namespace in namespaces {
        for (template, nodes) in context.snapshot.cluster.pods.replicas_in(namespace) {
            if template.is_unready
                && !template.is_terminating
                && workloads.contains(&template.workload_id())
                && nodes.iter().any(|node| *node != old.node.spec.name)
            {
                return true;
            }
        }
    }
    false
}
