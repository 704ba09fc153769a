//! A CKS cluster whose jobs count the real API server's Nodes.

use std::time::Duration;

use davit::testing::cloudstack::{NewCluster, NodeRole, Release};
use serde_json::json;

use crate::harness::{Autoscaler, Davit, Pods, ProviderId, World, names};
use support::{eventually, run};

/// The release is one that does not take a cordoned Node for Ready.
async fn start(name: &str, workers: usize) -> (World, Davit, Autoscaler) {
    let world = World::start(name).await;
    world.plane.kubectl(&["delete", "node", "control"]);
    world.cloudstack.configure(|it| it.release = Release::V4_20);
    // CKS joins its nodes with plain kubeadm: no providerID, and no label from the cloud.
    world.kubelets.set_provider_id("cks", ProviderId::EMPTY);
    world.kubelets.edit_new_nodes(|vm, node| {
        let labels = node["metadata"]["labels"].as_object_mut().unwrap();
        labels.retain(|key, _| key.starts_with("kubernetes.io/"));
        if vm.name.starts_with("cks-control-") {
            let role = "node-role.kubernetes.io/control-plane";
            labels.insert(role.into(), "".into());
            node["spec"]["taints"] = json!([{"key": role, "effect": "NoSchedule"}]);
        }
    });
    world
        .cloudstack
        .add_cluster(NewCluster::new("cks", workers));
    world.wait_for_size("cks-control", 1).await;
    world.wait_for_size("cks-node", workers).await;
    let group = json!({
        "name": "workers",
        "cloud": "cloudstack",
        "minSize": 1,
        "maxSize": 5,
        "cloudstack": {"kubernetesCluster": "cks"},
    });
    let davit = world.davit_in_cluster(&world.config(&[group])).await;
    let cordon = "--cordon-node-before-terminating=true";
    let autoscaler = world.autoscaler(&davit, &[cordon]).await;
    (world, davit, autoscaler)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn it_gains_and_loses_workers_and_none_is_cordoned_while_it_grows() {
    let (world, _davit, mut autoscaler) = start("cks", 1).await;
    let control = world.machines("cks-control");
    // The first worker is idle for many times the autoscaler's unneeded time while the others boot.
    (world.cloudstack).configure(|it| it.boot_time = Duration::from_secs(20));
    let first = Pods::new("first", 1).request("cpu", "3");
    world.create(&first).await;
    world.wait_until_scheduled(&first).await;
    world
        .create(&Pods::new("second", 1).request("cpu", "3"))
        .await;
    world.wait_for_size("cks-node", 2).await;
    let pods = Pods::new("web", 1).request("cpu", "3");
    world.create(&pods).await;
    eventually("the third worker's VM", async || {
        anyhow::ensure!(world.machines("cks-node").len() == 3, "there is none");
        Ok(())
    })
    .await;
    world.delete(&Pods::new("second", 1)).await;
    world.delete(&first).await;

    let busy = world.wait_until_scheduled(&pods).await;
    assert_eq!(names(&world.wait_for_size("cks-node", 1).await), busy);
    autoscaler.wait_for_loops(3).await;
    assert_eq!(world.cloudstack.cluster("cks")["state"], "Running");
    assert_eq!(
        world
            .cloudstack
            .cluster_nodes("cks", NodeRole::Worker)
            .len(),
        1
    );
    assert_eq!(world.machines("cks-control"), control);
    assert_eq!(world.cloudstack.count("deployVirtualMachine"), 0);
    assert_eq!(world.cloudstack.count("destroyVirtualMachine"), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn status_and_check_name_the_node_that_would_jam_a_scale_up() {
    let (world, davit, _autoscaler) = start("cks-jam", 1).await;
    let worker = world.machines("cks-node").remove(0).name;
    world.plane.kubectl(&["cordon", &worker]);
    world.create(&Pods::new("web", 1)).await;
    let words = format!("Node {worker} is cordoned");
    eventually("the refusal", async || {
        anyhow::ensure!(
            davit.status().await.to_string().contains(&words),
            "there is none"
        );
        Ok(())
    })
    .await;
    assert_eq!(world.cloudstack.count("scaleKubernetesCluster"), 0);

    let mut check = world.davit_command();
    check.env("KUBECONFIG", world.plane.kubeconfig());
    let report = run(check.args(["check", "--config=davit.yaml"])).success();
    assert!(report.contains(&words), "{report}");
}
