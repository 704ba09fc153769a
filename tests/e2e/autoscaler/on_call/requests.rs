//! `davit replace` and `remove`, `kubectl delete node`, and the restart of single replicas.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, reflector, watcher};

use super::*;
use crate::harness::{Cloud, Pods, hetzner_group, names, user_data};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn nodes_are_replaced_removed_and_deleted_with_no_replace_section_and_no_shorter_timer() {
    let world = start_world("requests").await;
    let mut config = world.init(Cloud::Hetzner, &["--machine-type=cx23", "--location=fsn1"]);
    config["nodeGroups"][0]
        .as_object_mut()
        .unwrap()
        .remove("replace");
    let release = install(&world, config, 1, &[]);
    let [replica] = release.replicas().await;
    let (davit, _autoscaler) = start_leader(&replica).await;

    let pods = |count| Pods::new("web", count).without_budget();
    world.deploy(&pods(2));
    world.wait_until_running(&pods(2)).await;
    let old = names(&world.wait_for_size("general", 2).await);

    let (receipt, code) = laptop_json(&world, &format!("replace {}", old[0]));
    assert_eq!((&receipt["state"], code), (&json!("done"), 0), "{receipt}");
    let successor = receipt["successor"].as_str().unwrap();
    let mut expected = [successor, &old[1]];
    expected.sort();
    assert_eq!(names(&world.machines("general")), expected);
    world.wait_until_running(&pods(2)).await;

    let remove = format!("remove {}", old[1]);
    let blocked = laptop(&world, &remove);
    assert_eq!(blocked.status.code(), Some(3));
    assert_has(
        &blocked.stdout,
        "waits for capacity for its pods on the other Nodes",
    );
    laptop(&world, &format!("{remove} --cancel")).success();
    assert_has(
        &laptop(&world, "remove general-0").failure(),
        "davit has no Node",
    );

    let small = pods(2).request("cpu", "600m").request("memory", "100Mi");
    world
        .plane
        .kubectl(&["delete", "deployment/web", "--wait=false"]);
    world
        .plane
        .kubectl(&["delete", "replicasets,pods", "--all"]);
    let tenant = small.on_node(&old[1]);
    world.create(&tenant).await;
    let text = laptop(&world, &remove).success();
    world.note(format!("$ davit {remove}\n{text}"));
    assert_eq!(names(&world.machines("general")), [successor]);
    assert_eq!(world.eviction_count(), 3);

    // The provision time is the default of 15 minutes, and this waits for three at most.
    world.plane.kubectl(&["delete", "node", successor]);
    world.note("the last Node is deleted");
    world.wait_for_size("general", 0).await;
    assert_eq!(world.hetzner.accepted_create_count(), 3);

    let metrics = davit.get("/metrics").await.unwrap();
    for expected in [
        r#"davit_never_joined_total{group="general"} 0"#,
        r#"davit_machines_replaced_total{group="general",reason="requested"} 1"#,
        r#"davit_machines_replaced_total{group="general",reason="removal"} 1"#,
        r#"davit_billed_cost_total{group="general"} 0.033"#,
    ] {
        assert_has(&metrics, expected);
    }
    assert!(!davit.process.log().contains("may not"));
}

/// Ends with the first change after which no pod of the app is Ready.
async fn until_down(world: &World, app: &str) {
    let (store, writer) = reflector::store();
    let selection = watcher::Config::default().labels(&format!("app={app}"));
    let events = watcher(kube::Api::<Pod>::all(world.plane.client()), selection);
    let mut events = events.reflect(writer).boxed();

    let is_ready = |pod: &Pod| {
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        phase == Some("Running") && pod.metadata.deletion_timestamp.is_none()
    };
    while let Some(event) = events.try_next().await.unwrap() {
        let is_listing = matches!(event, watcher::Event::Init | watcher::Event::InitApply(_));
        if !is_listing && !store.state().iter().any(|pod| is_ready(pod)) {
            return;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_single_replica_is_ready_throughout_a_roll_and_one_with_its_own_volume_is_drained() {
    let world = start_world("single-replicas").await;
    let replace = json!({"drifted": true, "minAge": 0, "restartSingleReplicas": true});
    let mut group = hetzner_group("general", json!({"replace": replace}));
    let config = world.config(std::slice::from_ref(&group));
    let release = install(&world, config.clone(), 1, &[]);
    let [replica] = release.replicas().await;
    let (_davit, _autoscaler) = start_leader(&replica).await;

    create_volume(&world, "disk", ["topology.kubernetes.io/region", "fsn1"]);
    let guarded = Pods::new("guarded", 1).max_unavailable(0);
    let plain = Pods::new("plain", 1).without_budget();
    let mut stateful = Pods::new("stateful", 1).sized([100, 64]).without_budget();
    stateful.spec["volumes"] = mount("disk");
    for pods in [&guarded, &plain, &stateful] {
        world.deploy(pods);
        world.wait_until_running(pods).await;
    }
    let old = names(&world.wait_for_size("general", 2).await);

    let roll = async {
        // The watches have to be open before anything moves.
        tokio::time::sleep(Duration::from_secs(1)).await;
        group["userData"] = format!("{}# new\n", user_data("general")).into();
        let mut config = world.config(&[group]);
        config["clouds"]["hetzner"]["hetzner"]["tokenFile"] = "HCLOUD_TOKEN".into();
        world.write(
            &format!("{}/etc/davit/davit.yaml", replica.name()),
            config.to_string(),
        );

        support::eventually_within(Duration::from_mins(8), "the roll", async || {
            ensure!(names(&world.kubelets.deleted_machines()) == old);
            Ok(())
        })
        .await;
    };
    tokio::select! {
        () = roll => {}
        () = until_down(&world, "guarded") => panic!("guarded was down"),
        () = until_down(&world, "plain") => panic!("plain was down"),
    }

    world.wait_until_running(&stateful).await;
    assert_eq!(world.hetzner.accepted_create_count(), 4);
    let generation = [
        "get",
        "deployment/stateful",
        "-ojsonpath={.metadata.generation}",
    ];
    assert_eq!(world.plane.kubectl(&generation), "1");
    assert!(world.eviction_count() >= 1);
}
