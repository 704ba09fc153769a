//! A machine that a claimed PersistentVolume is tied to stays, with or without pods, ready or not.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    QUIET_LOOPS, assert_nothing_replaced, change_user_data, reconfigure, row_of, start_autoscaler,
    start_world, waits_for,
};
use crate::harness::{Davit, Pods, Readiness, SHORT_TIMERS, World, hetzner_group, names};
use support::eventually;

const VOLUME: &str = "local-disk";
/// The name that a StatefulSet `db` gives to the claim `data` of its first pod.
const CLAIM: &str = "data-db-0";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_roll_leaves_a_node_with_a_local_volume_until_it_is_forced() {
    let world = start_world("volume-roll").await;
    let replace = json!({"drifted": true, "minAge": 0});
    let mut groups = [hetzner_group(
        "db",
        json!({"minSize": 1, "maxSize": 1, "replace": replace}),
    )];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&[("db", 1)]).await;
    let node = &world.wait_for_size("db", 1).await[0].name;
    let pods = deploy_with_volume(&world, node).await;
    let autoscaler = start_autoscaler(&world, &davit, &groups, SHORT_TIMERS).await;

    change_user_data(&mut groups[0]);
    reconfigure(&world, &groups);
    let pod = &world.pod_names(&pods).await[0];
    wait_until_stuck(&world, &davit, node, &[VOLUME, pod], 1).await;
    assert_eq!(davit.status().await["protected"], protection_of(node));

    world.delete(&pods).await;
    world.wait_until_running(&pods).await;
    assert_ne!(&world.pod_names(&pods).await[0], pod);
    assert_eq!(world.wait_until_scheduled(&pods).await, [node.as_str()]);

    // The volume protects its Node without a pod too.
    world
        .plane
        .kubectl(&["scale", "deployment/db", "--replicas=0"]);
    let check = async || assert_nothing_replaced(&world, 1).await;
    autoscaler.check_during_loops(QUIET_LOOPS, check).await;
    wait_until_stuck(&world, &davit, node, &[VOLUME], 1).await;

    world
        .plane
        .kubectl(&["annotate", "node", node, "davit/replace=force"]);
    assert_eq!(names(&world.wait_for_a_deletion().await), [node.as_str()]);
    assert_eq!(world.hetzner.accepted_create_count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn the_empty_node_of_a_stateful_set_stays_until_its_volume_is_deleted() {
    let world = start_world("volume-scale-down").await;
    // The protection must not depend on a `replace` section, nor on the permissions that it brings.
    let groups = [hetzner_group("db", json!({}))];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&[("db", 2)]).await;
    let nodes = names(&world.wait_for_size("db", 2).await);
    let (node, spare) = (&nodes[0], &nodes[1]);

    create_local_volume(&world, node);
    let pods = Pods::for_pool("db", 1);
    world.plane.apply(&stateful_set(&pods).to_string());
    world.wait_until_running(&pods).await;
    world
        .plane
        .kubectl(&["scale", "statefulset/db", "--replicas=0"]);

    // The spare Node is just as empty, so its end shows that scale-down is at work.
    let autoscaler = start_autoscaler(&world, &davit, &groups, SHORT_TIMERS).await;
    world.wait_for_a_deletion().await;
    let check = async || {
        let deleted = names(&world.kubelets.deleted_machines());
        assert_eq!(deleted, [spare.as_str()], "{node} has the volume");
    };
    autoscaler.check_during_loops(QUIET_LOOPS, check).await;
    assert_eq!(davit.status().await["protected"], protection_of(node));

    world
        .plane
        .kubectl(&["delete", "persistentvolumeclaim", CLAIM]);
    world.plane.kubectl(&["delete", "persistentvolume", VOLUME]);
    world.wait_for_size("db", 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_dead_node_with_a_local_volume_is_not_repaired() {
    let world = start_world("volume-repair").await;
    let replace = json!({"unreadyFor": "2s"});
    let groups = [hetzner_group(
        "db",
        json!({"minSize": 3, "maxSize": 3, "replace": replace}),
    )];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&[("db", 3)]).await;
    let nodes = names(&world.wait_for_size("db", 3).await);
    let node = &nodes[0];
    world.age_nodes("db").await;
    let pods = deploy_with_volume(&world, node).await;
    let flags = [SHORT_TIMERS, &["--scale-down-unready-time=1s"]].concat();
    let autoscaler = start_autoscaler(&world, &davit, &groups, &flags).await;

    world.kubelets.set_readiness(node, Readiness::Unknown).await;
    let pod = &world.pod_names(&pods).await[0];
    wait_until_stuck(&world, &davit, node, &[VOLUME, pod], 3).await;

    // The taint manager does this after five minutes.
    world.delete_on_node(&pods, node).await;
    let check = async || assert_nothing_replaced(&world, 3).await;
    autoscaler.check_during_loops(QUIET_LOOPS, check).await;
    assert_eq!(names(&world.machines("db")), nodes);
    assert_eq!(davit.status().await["protected"], protection_of(node));
}

/// Waits until the Node's replacement is stuck on all of `causes`, and fails if one begins.
async fn wait_until_stuck(world: &World, davit: &Davit, node: &str, causes: &[&str], size: u64) {
    eventually("the status to name the volume", async || {
        assert_nothing_replaced(world, size).await;

        let status = davit.status().await;
        let row = row_of(&status, node);
        let names_causes = causes.iter().all(|cause| waits_for(row).contains(cause));
        ensure!(row["stuck"] == true && names_causes, "{row}");
        Ok(())
    })
    .await;
}

fn protection_of(node: &str) -> Value {
    let claim = format!("default/{CLAIM}");
    json!([{"machine": node, "group": "db", "volume": VOLUME, "claim": claim}])
}

/// Runs a Deployment of one pod that has a local volume on the Node.
async fn deploy_with_volume(world: &World, node: &str) -> Pods {
    create_local_volume(world, node);

    let mut pods = Pods::new("db", 1);
    pods.spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": CLAIM}}]);
    world.deploy(&pods);
    world.wait_until_running(&pods).await;
    pods
}

/// The volume and the claim are as k3s's default storage class makes them.
fn create_local_volume(world: &World, node: &str) {
    let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": VOLUME},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local-path",
            "hostPath": {"path": "/var/lib/rancher/k3s/storage/db", "type": "DirectoryOrCreate"},
            "claimRef": {"namespace": "default", "name": CLAIM},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}},
        },
    });
    world.plane.apply(&volume.to_string());

    let mut claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": CLAIM},
        "spec": claim_spec(),
    });
    claim["spec"]["volumeName"] = VOLUME.into();
    world.plane.apply(&claim.to_string());
}

fn claim_spec() -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "local-path",
        "resources": {"requests": {"storage": "1Gi"}},
    })
}

fn stateful_set(pods: &Pods) -> Value {
    let labels = json!({"app": "db"});
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pods.spec},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}],
        },
    })
}
