//! davit's templates against the real scheduler, with the test in the autoscaler's place.

use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use davit::testing::wire::{
    ExternalGrpcNode, NodeGroupDeleteNodesRequest, NodeGroupIncreaseSizeRequest,
    NodeGroupTemplateNodeInfoRequest, RefreshRequest, kubernetes,
};
use serde_json::json;
use tonic::transport::Channel;

use crate::harness::{Davit, Pods, World, cloudstack_group, hetzner_group};
use support::eventually;

async fn connect(davit: &Davit) -> CloudProviderClient<Channel> {
    let address = format!("http://{}", davit.grpc);
    let mut client = CloudProviderClient::connect(address).await.unwrap();
    eventually("a Refresh", async || {
        Ok(client.refresh(RefreshRequest {}).await?)
    })
    .await;
    client
}

/// A pod that needs every label and every resource that the template promises.
fn pod_that_fills(group: &str, template: kubernetes::Node) -> Pods {
    let mut pod = Pods::for_pool(group, 1);
    for (label, value) in template.metadata.unwrap().labels {
        if label != "kubernetes.io/hostname" {
            pod = pod.select(&label, &value);
        }
    }
    let allocatable = template.status.unwrap().allocatable;
    for resource in ["cpu", "memory", "ephemeral-storage"] {
        pod = pod.request(resource, &allocatable[resource].string);
    }
    pod
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn a_pod_that_fills_the_template_fits_the_node_which_outlives_a_crash() {
    let world = World::start("scheduler").await;
    let arm = json!({"machineType": "cax21", "location": "hel1"});
    let groups = [
        hetzner_group("small", json!({})),
        hetzner_group("arm", arm),
        cloudstack_group("vm", json!({})),
    ];
    let names = groups.each_ref().map(|it| it["name"].as_str().unwrap());
    let mut davit = world.davit(&groups).await;

    let mut client = connect(&davit).await;
    for group in names {
        let request = NodeGroupTemplateNodeInfoRequest { id: group.into() };
        let template = client.node_group_template_node_info(request).await.unwrap();
        let pod = pod_that_fills(group, template.into_inner().node_info.unwrap());
        world.create(&pod).await;
        let id = group.into();
        let request = NodeGroupIncreaseSizeRequest { delta: 1, id };
        client.node_group_increase_size(request).await.unwrap();
        world.wait_until_scheduled(&pod).await;
    }

    world.note("davit is killed");
    davit.restart(&world).await;
    let mut client = connect(&davit).await;
    for group in names {
        let node = ExternalGrpcNode {
            name: world.wait_for_size(group, 1).await.remove(0).name,
            ..ExternalGrpcNode::default()
        };
        let (id, nodes) = (group.into(), vec![node]);
        let request = NodeGroupDeleteNodesRequest { nodes, id };
        client.node_group_delete_nodes(request).await.unwrap();
        world.wait_for_size(group, 0).await;
    }
}
