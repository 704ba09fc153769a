//! Moves the only replica of a Deployment off a retiring Node by a restart, before the drain.
//!
//! An eviction ends the old pod first. A rolling restart waits until the new pod is Ready, and the
//! Node's hard taint makes that pod land elsewhere.

use std::time::Duration;

use jiff::Timestamp;

use super::group::{Context, Planner};
use super::progress::later;
use super::snapshot::Host;
use super::{Marking, Progress, Snapshot, Wait};
use crate::scheduling::{ObjectName, Pod};

/// A Deployment's default `progressDeadlineSeconds`. After that the drain goes on as usual.
const LONGEST_RESTART: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restart {
    pub pod: ObjectName,
    pub deployment: ObjectName,
    /// When the Node retired. As the time of the restart, it makes a repeated one change nothing.
    pub at: Timestamp,
}

/// Asks for the restarts that the Node needs, and says which one its drain waits for.
pub fn check(
    cx: &Context,
    old: &Host,
    progress: &Progress,
    planner: &mut Planner,
) -> Result<(), Wait> {
    let Snapshot { rules, cluster, .. } = cx.snapshot;
    let last_queued = planner.memory.notes(old.key()).last_queued;
    let began = progress.since.max(last_queued.unwrap_or_default());
    let patience = LONGEST_RESTART.min(cx.policy.drain_timeout / 2);
    if later(began, patience) <= cx.now {
        return Ok(());
    }

    let mut outcome = Ok(());
    for pod in rules.evicted_from(cluster, &old.node.spec.name) {
        let Some(deployment) = deployment_to_restart(cx, pod) else {
            continue;
        };
        outcome = Err(Wait::Restart(deployment.to_string().into()));

        if !cx.snapshot.restarts.contains_key(&pod.full_name()) {
            planner.restarts.push(Restart {
                pod: pod.full_name(),
                deployment,
                at: progress.since,
            });
        }
    }
    outcome
}

/// Whether the pod needs no eviction. One that has outlasted the try with its restart does.
pub fn moves_by_restart(cx: &Context, old: &Host, pod: &Pod) -> bool {
    let was_restarted = cx.snapshot.restarts.contains_key(&pod.full_name());
    if was_restarted && !old.node.state.marking.is_retiring {
        return false;
    }
    deployment_to_restart(cx, pod).is_some()
}

/// The pod's Deployment, unless something shows that a restart would not help.
fn deployment_to_restart(cx: &Context, pod: &Pod) -> Option<ObjectName> {
    if !cx.policy.restarts_single_replicas {
        return None;
    }
    let deployment = pod.template.deployment()?;
    let Snapshot {
        cluster, restarts, ..
    } = cx.snapshot;
    if let Some(is_restarted) = restarts.get(&pod.full_name()) {
        return is_restarted.then_some(deployment);
    }

    let needs_volume_to_itself = pod.claim_names().any(|name| {
        let claim = cluster.volumes.claim(&name);
        claim.is_none_or(|claim| !claim.is_shareable && !claim.is_ephemeral)
    });
    let retiring = Marking {
        is_retiring: true,
        ..Marking::default()
    };
    let may_return = retiring.taints().all(|taint| pod.spec().tolerates(&taint));
    if pod.template.is_unready || needs_volume_to_itself || may_return {
        return None;
    }

    let mut replicas = 0;
    for (template, nodes) in cluster.pods.replicas_in(&pod.template.namespace) {
        if !template.is_terminating && template.workload == pod.template.workload {
            replicas += nodes.len();
        }
    }
    (replicas == 1).then_some(deployment)
}
