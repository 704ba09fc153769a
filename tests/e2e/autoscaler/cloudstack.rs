use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::harness::{Pods, ProviderId, World, cloudstack_group, names};

const SHORT_PROVISION_TIME: &str = "--max-node-provision-time=10s";
const WELL_PAST_PROVISION_TIME: Duration = Duration::from_secs(30);
/// How long the autoscaler can go on with a list of instances that it has read.
const INSTANCE_CACHE: Duration = Duration::from_secs(120);

const FORMS: [(&str, ProviderId); 7] = [
    ("apache", ProviderId::APACHE),
    ("shared", ProviderId::SHARED),
    ("capi", ProviderId("cloudstack:///{id}")),
    ("zoned", ProviderId("cloudstack://{location}/{id}")),
    ("intree", ProviderId("cloudstack://{id}")),
    ("bare", ProviderId("{id}")),
    ("empty", ProviderId::EMPTY),
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_group_grows_from_zero_and_returns_to_zero() {
    let world = World::start("cloudstack").await;
    let davit = world.davit(&[cloudstack_group("batch", json!({}))]).await;
    let _autoscaler = world.autoscaler(&davit, &[]).await;

    let zone = world.cloudstack.zone_id("zone-1");
    let pods = Pods::for_pool("batch", 3)
        .select("node.kubernetes.io/instance-type", "SmallInstance")
        .select("topology.csi.cloudstack.apache.org/zone", &zone);
    world.create(&pods).await;
    let nodes = world.wait_until_scheduled(&pods).await;
    assert_eq!(nodes, names(&world.wait_for_size("batch", 3).await));

    world.delete(&pods).await;
    world.wait_for_size("batch", 0).await;
    assert_eq!(world.cloudstack.deploys().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn no_provider_id_form_loses_a_healthy_vm() {
    let world = World::start("provider-ids").await;
    let mut groups = vec![cloudstack_group("stray", json!({"maxSize": 1}))];
    world.kubelets.set_joining("stray", false);
    for (group, form) in FORMS {
        groups.push(cloudstack_group(group, json!({})));
        world.kubelets.set_provider_id(group, form);
    }
    let mut davit = world.davit(&groups).await;
    let mut autoscaler = world.autoscaler(&davit, &[SHORT_PROVISION_TIME]).await;

    for (group, _) in FORMS {
        world.create(&Pods::for_pool(group, 2)).await;
    }
    let mut healthy = Vec::new();
    for (group, _) in FORMS {
        world.wait_until_scheduled(&Pods::for_pool(group, 2)).await;
        healthy.push(world.wait_for_size(group, 2).await);
    }
    let assert_none_lost = |when: &str| {
        assert_eq!(FORMS.map(|(group, _)| world.machines(group)), healthy[..]);
        world.note(format!("all 14 healthy VMs are still there {when}"));
    };
    sleep(WELL_PAST_PROVISION_TIME).await;
    autoscaler.wait_for_loops(2).await;
    assert_none_lost("30 s later");

    // A new davit has seen no Node yet when a new autoscaler first lists the instances.
    drop(autoscaler);
    world.note("davit and the autoscaler are killed");
    davit.restart(&world).await;
    let mut autoscaler = world.autoscaler(&davit, &[SHORT_PROVISION_TIME]).await;
    sleep(WELL_PAST_PROVISION_TIME).await;
    autoscaler.wait_for_loops(2).await;
    assert_none_lost("30 s after the restart");

    world.create(&Pods::for_pool("stray", 1)).await;
    let deleted = world.wait_for_a_deletion().await;
    assert!(deleted.iter().all(|vm| vm.name.starts_with("stray-")));
    assert_none_lost("when the one that never joined is gone");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn under_a_shared_or_empty_id_the_drained_node_is_the_one_deleted() {
    let world = World::start("drain").await;
    let groups = ["shared", "empty"];
    world.kubelets.set_provider_id("shared", ProviderId::SHARED);
    world.kubelets.set_provider_id("empty", ProviderId::EMPTY);
    let config = groups.map(|group| cloudstack_group(group, json!({})));
    let davit = world.davit(&config).await;
    let mut autoscaler = world.autoscaler(&davit, &[]).await;

    for group in groups {
        let pods = Pods::for_pool(group, 3);
        world.create(&pods).await;
        world.wait_until_scheduled(&pods).await;
        let mut vms = world.wait_for_size(group, 3).await;

        // Neither the oldest nor the newest, which a guess would pick.
        let drained = vms.remove(1).name;
        let tenant = Pods::new(&format!("tenant-of-{group}"), 1).request("cpu", "100m");
        let tenant = tenant.request("memory", "100Mi").on_node(&drained);
        world.create(&tenant).await;
        world.delete_on_node(&pods, &drained).await;

        assert_eq!(world.wait_for_size(group, 2).await, vms);
        assert!(world.nodes_of(&tenant).await.unwrap().is_empty());
        world.note(format!("{drained} was drained, and its VM deleted"));
    }
    autoscaler.wait_for_loops(5).await;
    assert_eq!(world.kubelets.deleted_machines().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn under_a_shared_or_empty_id_a_node_removed_by_hand_stalls_nothing() {
    let world = World::start("removed-by-hand").await;
    let groups = ["shared", "empty", "later"];
    world.kubelets.set_provider_id("shared", ProviderId::SHARED);
    world.kubelets.set_provider_id("empty", ProviderId::EMPTY);
    let config = groups.map(|group| cloudstack_group(group, json!({})));
    let davit = world.davit(&config).await;
    // A group with fewer Nodes than instances stops every loop once the provision time is over. The
    // autoscaler must read the instances again before that, so this is about as short as it can be.
    let provision_time = INSTANCE_CACHE + Duration::from_secs(20);
    let flag = format!("--max-node-provision-time={provision_time:?}");
    let mut autoscaler = world.autoscaler(&davit, &[&flag]).await;

    let mut fleets = Vec::new();
    for group in ["shared", "empty"] {
        let pods = Pods::for_pool(group, 2);
        world.create(&pods).await;
        world.wait_until_scheduled(&pods).await;
        fleets.push((group, world.wait_for_size(group, 2).await));
    }
    autoscaler.wait_for_loops(3).await;
    for (_, vms) in &mut fleets {
        let node = vms.remove(0).name;
        world.plane.kubectl(&["delete", "node", &node]);
        world.note(format!("cluster: {node} is removed by hand"));
    }

    sleep(provision_time).await;
    autoscaler.wait_for_loops(3).await;
    let later = Pods::for_pool("later", 1);
    world.create(&later).await;
    world.wait_until_scheduled(&later).await;
    assert!(!autoscaler.process.log().contains("target size was fixed"));
    world.note("the provision time is over, and no loop has been skipped");

    // This spares a second such wait for the two VMs to be deleted as unregistered.
    drop(autoscaler);
    let _autoscaler = world.autoscaler(&davit, &[SHORT_PROVISION_TIME]).await;
    for (group, vms) in fleets {
        assert_eq!(world.wait_for_size(group, 1).await, vms);
    }
}
