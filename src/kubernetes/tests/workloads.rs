use serde_json::{Value, from_value, json};

use crate::fleet::Workload;
use crate::kubernetes::{DrainRules, workload};

fn pod(metadata: Value, spec: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "1", "controller": true});
    let mut pod = json!({
        "metadata": {"name": "p", "namespace": "shop", "ownerReferences": [owner]},
        "spec": {"containers": []},
    });
    for (part, changes) in [("metadata", metadata), ("spec", spec)] {
        pod[part]
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
    }
    pod
}

fn workload_of(pods: &[Value]) -> Workload {
    let labels = json!({"zone": "x", "pool": "a", "type": "c2", "kubernetes.io/arch": "arm64"});
    let budget = |app: &str, allowed: u32| {
        let counts = json!({"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
        let spec = json!({"selector": {"matchLabels": {app: "yes"}}});
        from_value(
            json!({"metadata": {"name": app, "namespace": "shop"}, "spec": spec, "status": counts}),
        )
        .unwrap()
    };
    workload::of(
        &from_value(json!({"metadata": {"labels": labels}})).unwrap(),
        &from_value::<Vec<_>>(json!(pods)).unwrap(),
        &[budget("tight", 0), budget("loose", 1), budget("other", 1)],
        DrainRules::default(),
        "2027-01-01T12:00:00Z".parse().unwrap(),
    )
}

#[test]
fn a_pod_blocks_its_node_where_the_autoscaler_or_the_api_server_would_not_evict_it() {
    let annotated = |key: &str, value| json!({"annotations": {format!("cluster-autoscaler.kubernetes.io/{key}"): value}});
    let volume = |kind| json!({"volumes": [{"name": "v", "emptyDir": {"medium": kind}}]});
    let system = |created| json!({"namespace": "kube-system", "creationTimestamp": created});
    let none = || json!({});
    for (metadata, spec, expected) in [
        (none(), none(), None),
        (
            json!({"ownerReferences": []}),
            none(),
            Some("has no controller"),
        ),
        (
            annotated("safe-to-evict", "false"),
            none(),
            Some("not safe to evict"),
        ),
        (
            annotated("safe-to-evict", "on-completion"),
            none(),
            Some("until it completes"),
        ),
        (
            json!({"ownerReferences": []}),
            json!({"priority": -11}),
            None,
        ),
        (
            json!({"ownerReferences": []}),
            json!({"priority": -10}),
            Some("has no controller"),
        ),
        (none(), volume(""), Some("local storage")),
        (none(), volume("Memory"), None),
        (annotated("safe-to-evict", "true"), volume(""), None),
        (
            annotated("safe-to-evict-local-volumes", "u,v"),
            volume(""),
            None,
        ),
        (annotated("daemonset-pod", "true"), volume(""), None),
        (
            json!({"deletionTimestamp": "2027-01-01T11:00:00Z"}),
            volume(""),
            None,
        ),
        (
            json!({"labels": {"tight": "yes"}}),
            none(),
            Some("budget tight, which allows none"),
        ),
        (
            json!({"labels": {"tight": "yes"}, "namespace": "elsewhere"}),
            none(),
            None,
        ),
        (json!({"labels": {"loose": "yes"}}), none(), None),
        (
            json!({"labels": {"loose": "yes", "other": "yes"}}),
            none(),
            Some("more than one"),
        ),
        (
            system("2027-01-01T11:30:00Z"),
            none(),
            Some("has no disruption budget"),
        ),
        (system("2027-01-01T10:30:00Z"), none(), None),
    ] {
        let pod = pod(metadata, spec);
        let blocker = workload_of(std::slice::from_ref(&pod)).blocker;
        let agrees = match (&blocker, expected) {
            (Some(blocker), Some(words)) => blocker.contains(words),
            (blocker, words) => blocker.is_none() && words.is_none(),
        };
        assert!(agrees, "{blocker:?} for {pod}");
    }
}

#[test]
fn requests_count_daemons_and_sidecars_and_only_evicted_pods_pin_labels() {
    let container = |cpu: &str, policy: Option<&str>| json!({"name": "c", "restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
    let spread = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
    let app = json!({
        "initContainers": [container("100m", Some("Always")), container("2", None)],
        "containers": [container("500m", None)],
        "nodeSelector": {"pool": "a"},
        "topologySpreadConstraints": [spread],
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}],
    });
    let daemon = pod(
        json!({"annotations": {"kubernetes.io/config.mirror": "1"}}),
        json!({"containers": [container("50m", None)], "nodeSelector": {"type": "c2"}}),
    );
    assert!(!workload_of(std::slice::from_ref(&daemon)).has_pods);
    let filler = json!({"containers": [container("8", None)], "priority": -11});
    let workload = workload_of(&[pod(json!({}), app), daemon, pod(json!({}), filler)]);
    let requests = workload
        .requests
        .iter()
        .map(|(name, it)| format!("{name}={it}"));
    assert_eq!(Vec::from_iter(requests), ["cpu=2150m", "pods=2"]);
    assert_eq!(Vec::from_iter(workload.labels.keys()), ["pool", "zone"]);
    assert!(workload.has_pods && workload.has_volumes);
}
