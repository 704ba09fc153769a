//! Scaling CKS clusters, and the states that they go through.

use super::*;

async fn scale(cloud: &CloudStack, id: &str, field: (&str, &str)) -> Value {
    cloud
        .run("scaleKubernetesCluster", &[("id", id), field])
        .await
}

#[tokio::test(start_paused = true)]
async fn size_changes_only_when_the_one_job_succeeds() {
    let cloud = cloud();
    let id = cloud.add_cluster(NewCluster {
        etcd_nodes: 1,
        external_nodes: 1,
        ..NewCluster::new("prod", 1)
    });
    let first = cloud.cluster_nodes(&id, NodeRole::Worker);

    let growing = cloud.call("scaleKubernetesCluster", &[("id", &id), ("size", "4")]);
    wait(1).await;

    let cluster =
        &cloud.call("listKubernetesClusters", &[("name", "prod")])["kubernetescluster"][0];
    assert_eq!(
        (&cluster["state"], &cluster["size"]),
        (&json!("Scaling"), &json!(2))
    );
    assert_eq!(cluster["virtualmachines"][0]["isetcdnode"], true);
    assert_eq!(
        cluster["virtualmachines"][5]["name"],
        "prod-node-1a2ce8bd4c9"
    );
    assert_error(
        &scale(&cloud, &id, ("size", "2")).await,
        530,
        "state and can not be scaled",
    );
    assert_eq!(cloud.result(&growing).await["kubernetescluster"]["size"], 4);

    scale(&cloud, &id, ("size", "2")).await;
    assert_eq!(cloud.cluster_nodes(&id, NodeRole::Worker), first);
    assert_eq!(cloud.machines().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_job_checks_sizes_and_nodes_but_lets_a_control_node_go() {
    let cloud = cloud();
    let id = cloud.add_cluster(NewCluster {
        control_nodes: 2,
        ..NewCluster::new("prod", 2)
    });
    let workers = cloud.cluster_nodes(&id, NodeRole::Worker);
    let control = cloud.cluster_nodes(&id, NodeRole::Control);
    let stranger = cloud.add_vm(NewVm::new("stranger"));

    for (field, fragment) in [
        (("size", "0"), "cannot be scaled"),
        (("size", "9"), "can not exceed 10"),
        (("nodeids", &*stranger), "Invalid node ids"),
        (("nodeids", &workers.join(",")), "all worker nodes"),
    ] {
        assert_error(&scale(&cloud, &id, field).await, 530, fragment);
    }

    let destroyed = cloud
        .run("destroyVirtualMachine", &[("id", &workers[0])])
        .await;
    assert_error(&destroyed, 530, "part of a Kubernetes cluster");

    let result = scale(
        &cloud,
        &id,
        ("nodeids", &format!("{},{}", workers[0], control[0])),
    )
    .await;
    assert_eq!(result["kubernetescluster"]["size"], 1);
    assert_eq!(result["kubernetescluster"]["controlnodes"], 1);
    assert_eq!(cloud.vm(&workers[0]), None);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_member_or_a_failed_job_raises_an_alert() {
    let cloud = cloud();
    let id = cloud.add_cluster(NewCluster::new("prod", 2));
    let worker = &cloud.cluster_nodes(&id, NodeRole::Worker)[0];

    cloud.stop_vm(worker);
    wait(30).await;
    assert_error(
        &scale(&cloud, &id, ("nodeids", worker)).await,
        530,
        "Alert state",
    );

    cloud.set_vm_state(worker, VmState::Running);
    wait(30).await;
    assert_eq!(cloud.cluster(&id)["state"], "Running");

    cloud.set_sold_out("Medium Instance", "zone-1", true);
    assert_error(
        &scale(&cloud, &id, ("size", "4")).await,
        530,
        "Unable to create a deployment",
    );

    wait(60).await;
    assert_eq!(cloud.cluster(&id)["state"], "Alert");
    assert_eq!(cloud.cluster(&id)["size"], 2);
    assert_eq!(cloud.cluster_nodes(&id, NodeRole::Worker).len(), 3);
}
