//! Decides whether restarting a Deployment keeps it available during a drain, and builds the patch
//! that restarts it.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

/// `kubectl rollout restart` sets the same annotation, so GitOps tools leave it alone.
const RESTART_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";

/// Whether the Deployment has one replica, and a rollout keeps that pod until a new one is Ready.
pub fn surges_its_only_replica(deployment: &Deployment) -> bool {
    let Some(spec) = &deployment.spec else {
        return false;
    };
    let strategy = spec.strategy.as_ref();
    let Some(rolling) = strategy.and_then(|strategy| strategy.rolling_update.as_ref()) else {
        return false;
    };

    // Kubernetes rounds a percentage down here, so anything below 100% of one replica is zero.
    let may_be_unavailable = match &rolling.max_unavailable {
        Some(IntOrString::Int(count)) => *count > 0,
        Some(IntOrString::String(percent)) => percent == "100%",
        None => false,
    };
    // Without a surge, Kubernetes lets one replica be unavailable whatever `maxUnavailable` says.
    let may_surge = match &rolling.max_surge {
        Some(IntOrString::Int(count)) => *count != 0,
        Some(IntOrString::String(percent)) => percent != "0%",
        None => true,
    };

    spec.replicas == Some(1) && spec.paused != Some(true) && !may_be_unavailable && may_surge
}

pub fn restart_patch(at: Timestamp) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": {RESTART_ANNOTATION: at}}}}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_helps_only_where_the_old_pod_stays_until_the_new_one_is_ready() {
        let rolling = |unavailable: Value, surge: Value| json!({"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}});
        let usual = rolling("25%".into(), "25%".into());

        for (replicas, strategy, is_paused, helps) in [
            (1, usual.clone(), false, true),
            (1, rolling(0.into(), 1.into()), false, true),
            (2, usual.clone(), false, false),
            (1, usual, true, false),
            (1, rolling(1.into(), 1.into()), false, false),
            (1, rolling("100%".into(), 1.into()), false, false),
            (1, rolling("25%".into(), 0.into()), false, false),
            (1, json!({"type": "Recreate"}), false, false),
        ] {
            let spec = json!({"replicas": replicas, "strategy": strategy, "paused": is_paused});
            let deployment = serde_json::from_value(json!({"spec": spec})).unwrap();
            assert_eq!(surges_its_only_replica(&deployment), helps, "{spec}");
        }
    }
}
