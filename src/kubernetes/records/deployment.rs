//! Whether the restart of a Deployment helps, and the patch that asks for one.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

/// The one that `kubectl rollout restart` sets, which GitOps tools leave alone.
const RESTART_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";

/// Whether it has one replica, and keeps that until a new one is Ready.
pub fn surges_its_only_replica(deployment: &Deployment) -> bool {
    let Some(spec) = &deployment.spec else {
        return false;
    };
    let strategy = spec.strategy.as_ref();
    let Some(rolling) = strategy.and_then(|strategy| strategy.rolling_update.as_ref()) else {
        return false;
    };

    // A percentage of one replica is rounded down, and with no surge Kubernetes takes it as one.
    let is_zero = |amount: &Option<IntOrString>| match amount {
        Some(IntOrString::Int(count)) => *count == 0,
        Some(IntOrString::String(percent)) => percent == "0%",
        None => false,
    };
    let may_be_unavailable = match &rolling.max_unavailable {
        Some(IntOrString::Int(count)) => *count > 0,
        Some(IntOrString::String(percent)) => percent == "100%",
        None => false,
    };

    spec.replicas == Some(1)
        && spec.paused != Some(true)
        && !may_be_unavailable
        && !is_zero(&rolling.max_surge)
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
