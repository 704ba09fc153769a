//! Moves the only replica of a Deployment off a retiring Node by a restart, before the drain.
//!
//! An eviction ends the old pod first. A rolling restart waits until the new pod is Ready, and the
//! Node's hard taint makes that pod land elsewhere.

use std::time::Duration;

use jiff::Timestamp;

use super::context::{Context, Planner};
use super::progress::later;
use super::snapshot::Worker;
use super::{Progress, ReplacementState, Wait};
use crate::scheduling::{Cluster, ObjectName, Pod};

/// A Deployment's default `progressDeadlineSeconds`. After that the drain goes on as usual.
const LONGEST_RESTART: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restart {
    pub pod: ObjectName,
    pub deployment: ObjectName,
    /// When the Node retired. Using this as the time of the restart makes a repeated patch
    /// harmless.
    pub at: Timestamp,
}

/// Adds the restarts that the Node needs to the plan. Fails while its drain waits for one of them.
pub fn restart_single_replicas(
    context: &Context,
    old: &Worker,
    progress: &Progress,
    planner: &mut Planner,
) -> Result<(), Wait> {
    let remembered = planner.memory.of_machine(old.key());
    let waiting_since = remembered.first_in_queue_since(progress.since);
    let timeout = LONGEST_RESTART.min(context.policy.drain_timeout / 2);
    if later(waiting_since, timeout) <= context.now {
        return Ok(());
    }

    let mut outcome = Ok(());
    for pod in context.pods_to_evict(old) {
        let Some(deployment) = deployment_to_restart(context, pod) else {
            continue;
        };
        outcome = Err(Wait::Restart(deployment.to_string().into()));

        if !context.snapshot.restarts.contains_key(&pod.full_name()) {
            planner.restarts.push(Restart {
                pod: pod.full_name(),
                deployment,
                at: progress.since,
            });
        }
    }
    outcome
}

/// Whether a restart will move the pod, so that it needs no eviction.
pub fn moves_by_restart(context: &Context, old: &Worker, pod: &Pod) -> bool {
    // The pod has outlasted the attempt that tried the restart, so a restart does not move it.
    let was_tried = context.snapshot.restarts.contains_key(&pod.full_name());
    if was_tried && !old.node.state.replacement.is_retiring {
        return false;
    }

    deployment_to_restart(context, pod).is_some()
}

/// The pod's Deployment, unless something shows that a restart would not help.
fn deployment_to_restart(context: &Context, pod: &Pod) -> Option<ObjectName> {
    if !context.policy.restarts_single_replicas {
        return None;
    }
    let deployment = pod.template.deployment()?;

    let cluster = context.snapshot.cluster;
    let restart_helps = match context.snapshot.restarts.get(&pod.full_name()) {
        Some(was_restarted) => *was_restarted,
        None => {
            !pod.template.is_unready
                && !has_exclusive_volume(pod, cluster)
                && !tolerates_hard_taint(pod)
                && replica_count(pod, cluster) == 1
        }
    };

    restart_helps.then_some(deployment)
}

/// Whether the pod may have a volume that its new replica could not mount at the same time.
fn has_exclusive_volume(pod: &Pod, cluster: &Cluster) -> bool {
    pod.claim_names().any(|name| {
        let claim = cluster.volumes.claim(&name);
        claim.is_none_or(|claim| !claim.is_shareable && !claim.is_ephemeral)
    })
}

/// Whether the pod's new replica could land on the same retiring Node.
fn tolerates_hard_taint(pod: &Pod) -> bool {
    let retiring = ReplacementState {
        is_retiring: true,
        ..ReplacementState::default()
    };
    retiring.taints().all(|taint| pod.spec().tolerates(&taint))
}

fn replica_count(pod: &Pod, cluster: &Cluster) -> usize {
    let mut count = 0;
    for (template, nodes) in cluster.pods.replicas_in(&pod.template.namespace) {
        if !template.is_terminating && template.workload == pod.template.workload {
            count += nodes.len();
        }
    }
    count
}
