//! davit takes over a fleet as the in-tree Hetzner provider leaves it. That provider is not run.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use davit::testing::hetzner::{NETWORK_ID, NewServer, TOKEN};
use serde_json::{Value, json};

use crate::harness::{Davit, Pods, World, user_data};
use support::{run, run_with_input};

const GROUP_LABEL: &str = "hcloud/node-group";
const NODES: [&str; 2] = [
    "--nodes=0:5:CPX22:FSN1:workers",
    "--nodes=1:3:cpx32:nbg1:storage",
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_the_same_flags_and_variables() {
    let world = World::start("drop-in").await;
    let mut serve = world.davit_command();
    serve.arg("serve").args(NODES).envs(variables(&world));
    take_over(&world, serve).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_an_imported_config() {
    let world = World::start("import").await;
    let mut import = world.davit_command();
    import.args(["import", "-", "--user-data-dir=user-data"]);
    let config = run_with_input(&mut import, &deployment(&world).to_string()).success();
    assert!(config.contains(&world.hetzner_api.endpoint), "{config}");
    world.write("davit.yaml", config);
    let command = |verb: &str| {
        let mut command = world.davit_command();
        command.args([verb, "--config=davit.yaml"]);
        command.env("HCLOUD_TOKEN", TOKEN);
        command
    };
    run(&mut command("check")).success();
    world.note("the Deployment is imported, and the config checked");
    take_over(&world, command("serve")).await;
}

fn variables(world: &World) -> [(&'static str, String); 5] {
    let pool = |name: &str| json!({"cloudInit": user_data(name), "labels": {"pool": name}});
    let cluster_config = json!({
        "imagesForArch": {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04"},
        "nodeConfigs": {"workers": pool("workers"), "storage": pool("storage")},
    });
    let cluster_config = BASE64_STANDARD.encode(cluster_config.to_string());
    [
        ("HCLOUD_TOKEN", TOKEN.into()),
        ("HCLOUD_ENDPOINT", world.hetzner_api.endpoint.clone()),
        ("HCLOUD_CLUSTER_CONFIG", cluster_config),
        ("HCLOUD_NETWORK", "nodes".into()),
        ("HCLOUD_SSH_KEY", "ops".into()),
    ]
}

fn deployment(world: &World) -> Value {
    let token = json!({"secretKeyRef": {"name": "hcloud", "key": "token"}});
    let env = variables(world).map(|(name, value)| match name {
        "HCLOUD_TOKEN" => json!({"name": name, "valueFrom": token}),
        _ => json!({"name": name, "value": value}),
    });
    let container = json!({
        "name": "cluster-autoscaler",
        "image": "registry.k8s.io/autoscaling/cluster-autoscaler:v1.31.5",
        "command": ["./cluster-autoscaler", "--cloud-provider=hetzner"],
        "args": NODES,
        "env": env,
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "cluster-autoscaler", "namespace": "kube-system"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    })
}

/// Two busy workers, an idle server that is its group's minimum, and an idle one in no group.
async fn build_fleet(world: &World) -> Pods {
    world.kubelets.edit_new_nodes(|server, node| {
        if let Some(group) = server.labels.get(GROUP_LABEL) {
            node["metadata"]["labels"]["pool"] = group.as_str().into();
        }
    });
    for (name, server_type, location, group) in [
        ("workers-1f3a9c0e5b7d2468", "cpx22", "fsn1", Some("workers")),
        ("workers-7c41d09be2a5f3", "cpx22", "fsn1", Some("workers")),
        ("storage-52be8f17a6c3d094", "cpx32", "nbg1", Some("storage")),
        ("static-1", "cpx22", "fsn1", None),
    ] {
        world.hetzner.add_server(NewServer {
            server_type,
            location,
            labels: group.map(|group| (GROUP_LABEL, group)).as_slice(),
            networks: &[NETWORK_ID],
            ..NewServer::named(name)
        });
    }
    let pods = Pods::for_pool("workers", 2);
    world.create(&pods).await;
    world.wait_until_scheduled(&pods).await;
    world.wait_for_size("static", 1).await;
    pods
}

async fn take_over(world: &World, serve: Command) {
    let old_pods = build_fleet(world).await;
    let ids = |group: &str| -> Vec<String> {
        let servers = world.machines(group).into_iter();
        servers.map(|server| server.id).collect()
    };
    let before = ["workers", "storage", "static"].map(ids);
    world.note("this is the fleet as the in-tree provider left it");

    let davit = Davit::start(world, "davit", serve).await;
    let flags = ["--enforce-node-group-min-size"];
    let mut autoscaler = world.autoscaler(&davit, &flags).await;
    autoscaler.wait_for_loops(8).await;
    assert_eq!(["workers", "storage", "static"].map(ids), before);
    assert_eq!(world.hetzner.count("POST /servers"), 0);
    assert_eq!(world.hetzner.count("DELETE /servers/{id}"), 0);
    world.note("8 loops later no server has been created or deleted");

    let new_pods = Pods::new("more", 1).select("pool", "workers");
    world.create(&new_pods).await;
    world.wait_until_scheduled(&new_pods).await;
    let new = world.wait_for_size("workers", 3).await.remove(2);
    // Installers, and the way back, go by the label and the name.
    assert_eq!(new.labels[GROUP_LABEL], "workers");
    let suffix = new.name.strip_prefix("workers-").unwrap();
    assert!(suffix.chars().all(|it| it.is_ascii_hexdigit()));
    assert_eq!(new.user_data, user_data("workers").as_bytes());

    world.delete(&old_pods).await;
    world.delete(&new_pods).await;
    world.wait_for_size("workers", 0).await;
    autoscaler.wait_for_loops(3).await;
    assert_eq!(["storage", "static"].map(ids), before[1..]);
    assert_eq!(world.hetzner.count("POST /servers"), 1);
    assert_eq!(world.hetzner.count("DELETE /servers/{id}"), 3);
}
