use davit::testing::wire::NodeGroupTemplateNodeInfoRequest;
use davit::testing::wire::cloud_provider_client::CloudProviderClient;

use super::*;
use crate::harness::{Pods, hetzner_group};
use support::{Options, run};

const DRIFTED: &str = "--selector=davit/drifted=true";
const REASONS: &str = ".metadata.annotations.davit/drift-reasons";

async fn template_memory(davit: &Davit, group: &str) -> String {
    let client = CloudProviderClient::connect(format!("http://{}", davit.grpc)).await;
    let request = NodeGroupTemplateNodeInfoRequest { id: group.into() };
    let template = client.unwrap().node_group_template_node_info(request).await;
    let status = template.unwrap().into_inner().node_info.unwrap().status;
    status.unwrap().capacity["memory"].string.clone()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, a control plane and helm"]
async fn a_new_image_marks_five_nodes_and_a_drain_rolls_them() {
    let options = Options {
        controllers: &["deployment", "replicaset"],
        ..Options::default()
    };
    let world = World::start_with("roll", options).await;
    world.kubelets.keep_nodes(true);
    let version = world.plane.client().apiserver_version().await.unwrap();
    let minor = format!("{}.{}", version.major, version.minor);
    let snapshot = (world.hetzner).add_snapshot("next", "x86", &[("kubernetes", &minor)]);
    let mut config = world.config(&[hetzner_group("general", json!({"maxSize": 10}))]);
    config["kubernetes"] = json!({"labelDrift": true, "deleteNodes": true, "learnCapacity": true, "learnVersion": true});
    let (davit, autoscaler) = start(&world, &config).await;
    assert_eq!(template_memory(&davit, "general").await, "3788Mi");

    let web = Pods::for_pool("general", 5);
    let labels = json!({"app": "general"});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {
            "replicas": 5,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": web.spec},
        },
    });
    world.plane.apply(&deployment.to_string());
    world.wait_until_scheduled(&web).await;
    let old = world.wait_for_size("general", 5).await;
    eventually("the capacity to be learned", async || {
        ensure!(template_memory(&davit, "general").await == "3814Mi");
        Ok(())
    })
    .await;
    wait_for_objects(&world, &["nodes", DRIFTED], ".metadata.name", &[]).await;

    config["nodeGroups"][0]["image"] = "kubernetes={minor}".into();
    configure(&world, &config);
    world.note("the image is changed");
    let mut check = world.davit_command();
    check.args(["check", "--config=davit.yaml"]);
    assert!(run(&mut check).failure().contains("KUBECONFIG is not set"));
    run(check.env("KUBECONFIG", world.plane.kubeconfig())).success();
    wait_for_objects(&world, &["nodes", DRIFTED], REASONS, &["image"; 5]).await;
    world.note("five Nodes are labelled as drifted");
    let status: Value = davit.get("/status").await.unwrap().parse().unwrap();
    assert_eq!(status["groups"][0]["drifted"], json!({"image": 5}));

    let drain = [
        "drain",
        DRIFTED,
        "--ignore-daemonsets",
        "--delete-emptydir-data",
    ];
    world.note(format!("kubectl drain:\n{}", world.plane.kubectl(&drain)));
    wait_for_objects(&world, &["nodes", DRIFTED], ".metadata.name", &[]).await;
    let mut hosts = world.wait_until_scheduled(&web).await;
    let new = world.wait_for_size("general", 5).await;
    assert!(new.iter().all(|it| it.image == snapshot.to_string()));
    let mut names: Vec<_> = new.into_iter().map(|machine| machine.name).collect();
    hosts.sort();
    names.sort();
    assert_eq!(hosts, names);
    assert!(old.iter().all(|machine| !names.contains(&machine.name)));
    assert_never_forbidden(&davit, &autoscaler);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, a control plane and helm"]
async fn a_group_of_fixed_size_is_rolled_by_raising_its_bounds() {
    let world = World::start("roll-fixed").await;
    let sized = |size: u32, image: &str| {
        let changes = json!({"minSize": size, "maxSize": size, "image": image});
        let mut config = world.config(&[hetzner_group("fixed", changes)]);
        config["kubernetes"] = json!({"labelDrift": true});
        config
    };
    let _running = start(&world, &sized(2, "ubuntu-24.04")).await;
    world.wait_for_size("fixed", 2).await;

    configure(&world, &sized(4, "debian-12"));
    world.wait_for_size("fixed", 4).await;
    wait_for_objects(&world, &["nodes", DRIFTED], REASONS, &["image"; 2]).await;
    let keep = "cluster-autoscaler.kubernetes.io/scale-down-disabled=true";
    let fresh = "--selector=pool=fixed,!davit/drifted";
    world.plane.kubectl(&["annotate", "nodes", fresh, keep]);
    world.plane.kubectl(&["drain", DRIFTED]);
    configure(&world, &sized(2, "debian-12"));
    let machines = world.wait_for_size("fixed", 2).await;
    assert!(machines.iter().all(|machine| machine.image == "debian-12"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, a control plane and helm"]
async fn a_stock_out_shows_in_the_cluster_once_the_rights_are_granted() {
    let mut world = World::start("events").await;
    world.hetzner.set_sold_out("cpx22", "fsn1", true);
    let changes = json!({"location": ["fsn1", "nbg1"]});
    let mut config = world.config(&[hetzner_group("general", changes)]);
    // The chart would otherwise grant the right to list Nodes, which these features need.
    for feature in [
        "readTaints",
        "deleteNodes",
        "learnCapacity",
        "countPods",
        "controls",
    ] {
        config["kubernetes"][feature] = false.into();
    }
    config["nodeGroups"][0]["protectLocalVolumes"] = false.into();
    let (davit, _autoscaler) = start(&world, &config).await;

    config["kubernetes"] = json!({"labelDrift": true, "events": true, "learnVersion": true});
    config["nodeGroups"][0]["minSize"] = 1.into();
    configure(&world, &config);
    world.wait_for_size("general", 1).await;
    let complaints = ["may not list nodes", "may not create events.k8s.io events"];
    for complaint in complaints {
        world.note(davit.wait_for_log(complaint).await);
    }

    world.plane.stop_api_server();
    world.note(davit.wait_for_log("cannot reach the Kubernetes API").await);
    davit.get("/readyz").await.unwrap();
    let log = davit.process.log();
    for complaint in complaints {
        assert_eq!(log.matches(complaint).count(), 1, "{log}");
    }
    assert!(!log.contains("ERROR"), "{log}");
    world.plane.restart_api_server().await;
    grant_davit(&world, &config);

    let location = r".metadata.labels.topology\.kubernetes\.io/region";
    let fallback = ["nodes", "--selector=davit/fallback=true"];
    wait_for_objects(&world, &fallback, location, &["nbg1"]).await;
    let about_davit = "--field-selector=involvedObject.name=davit-0";
    let events = ["events", "--namespace", NAMESPACE, about_davit];
    wait_for_objects(&world, &events, ".reason", &["OutOfStock"]).await;
    world.note(world.plane.kubectl(&[&["get"], &events[..]].concat()));

    config["nodeGroups"][0]["location"] = json!(["nbg1", "fsn1"]);
    configure(&world, &config);
    wait_for_objects(&world, &fallback, location, &[]).await;
}
