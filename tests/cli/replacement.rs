//! What `check` and `purge` say before machines are replaced or removed.

use davit::testing::hetzner::NewServer;
use serde_json::{Value, json};

use crate::world::{GENERAL, World, assert_has};

const CHECK: &str = "check --config davit.yaml";

#[tokio::test(flavor = "multi_thread")]
async fn check_counts_the_machines_that_a_config_finds_outdated() {
    let world = World::new().await;
    world.add_own_server("fits", "general", ["cx33", "fsn1"]);
    world.add_own_server("small", "general", ["cx23", "fsn1"]);
    world.add_own_server("far", "workers", ["cx33", "hel1"]);
    let stopped = world.add_own_server("stopped", "general", ["cx23", "fsn1"]);
    assert!(world.hetzner.stop_server(stopped));
    world.configure(&format!(
        "{GENERAL}\n    formerNames: workers\n    replace: {{drifted: true}}"
    ));
    let text = world.davit(CHECK).success();
    assert_has(&text, "has 2 machines to replace (2 drifted). `davit plan`");
    let text = world.davit(&format!("{CHECK} -o json")).success();
    let findings: Value = serde_json::from_str(&text).unwrap();
    let expected = json!({"budget": 1, "due": {"far": "drifted", "small": "drifted"}});
    assert_eq!(findings["groups"][0]["replaces"], expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_counts_a_server_whose_snapshot_was_deleted() {
    let world = World::new().await;
    let old = world
        .hetzner
        .add_snapshot("old", "x86", &[("role", "node")]);
    world.hetzner.add_server(NewServer {
        server_type: "cx33",
        image: Some(&old.to_string()),
        labels: &[("davit/cluster", "prod"), ("davit/node-group", "general")],
        ..NewServer::named("old")
    });
    world
        .hetzner
        .add_snapshot("new", "x86", &[("role", "node")]);
    assert!(world.hetzner.remove_image(old));

    let group = GENERAL.replace("ubuntu-24.04", "role=node");
    world.configure(&format!("{group}\n    replace: {{drifted: true}}"));
    assert_has(
        &world.davit(CHECK).success(),
        "has 1 machine to replace (1 drifted)",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cks_group_is_refused_with_the_reason() {
    let world = World::new().await;
    world.configure("\n  - {name: a, cloud: onprem, maxSize: 2, cloudstack: {kubernetesCluster: shop}, replace: {}}");
    assert_has(
        &world.davit(CHECK).failure(),
        "CKS creates its workers itself",
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn purge_says_which_machines_have_nodes() {
    let (world, plane) = (World::new().await, support::ControlPlane::start().await);
    world.configure(GENERAL);
    for name in ["busy", "idle"] {
        world.add_own_server(name, "old", ["cx33", "fsn1"]);
    }
    plane.apply(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "busy"}}).to_string(),
    );
    let mut purge = world.command("purge --config davit.yaml --dry-run");
    assert_has(
        &support::run(&mut purge).success(),
        "Cannot check whether the machines have Nodes",
    );
    purge.env("KUBECONFIG", plane.kubeconfig());
    assert_has(
        &support::run(&mut purge).success(),
        "which may run pods: busy. Drain them first",
    );
}
