use serde_json::json;

use crate::harness::{Pods, World, hetzner_group, names};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_group_grows_from_zero_fails_over_and_returns_to_zero() {
    let world = World::start("hetzner").await;
    // The spare's larger type wastes more, so it is the autoscaler's second choice.
    let spare = json!({"machineType": "cpx32", "location": "nbg1"});
    let groups = [
        hetzner_group("general", json!({})),
        hetzner_group("spare", spare),
    ];
    let davit = world.davit(&groups).await;
    let _autoscaler = world.autoscaler(&davit, &["--expander=least-waste"]).await;

    let web = Pods::new("web", 3).request("memory", "3Gi");
    let web = web.select("topology.kubernetes.io/region", "fsn1");
    world.create(&web).await;
    let nodes = world.wait_until_scheduled(&web).await;
    assert_eq!(nodes, names(&world.wait_for_size("general", 3).await));

    world.hetzner.set_sold_out("cpx22", "fsn1", true);
    world.note("cpx22 sells out in fsn1");
    let batch = Pods::new("batch", 1).request("memory", "3Gi");
    world.create(&batch).await;
    let nodes = world.wait_until_scheduled(&batch).await;
    assert_eq!(nodes, names(&world.wait_for_size("spare", 1).await));
    assert_eq!(world.hetzner.refused_create_count(), 1);

    world.delete(&web).await;
    world.delete(&batch).await;
    world.wait_for_size("general", 0).await;
    world.wait_for_size("spare", 0).await;
    assert_eq!(world.hetzner.accepted_create_count(), 4);
}
