//! The clouds' real controller managers, held against davit's templates and against the stand-in
//! that the other tests use. `run`, beside this file, starts them.

mod load_balancers;

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::ensure;
use davit::testing::{SimMachine, cloudstack, hetzner};
use serde_json::{Value, json};
use support::{Process, eventually, run};

use crate::harness::{
    Cloud, Davit, ProviderId, Readiness, World, cloudstack_group, hetzner_group, stand_in_node,
};
use load_balancers::WithLoadBalancer;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers=true";
const SERVICE: &str = "
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: LoadBalancer, ports: [{port: 80}]}
";

/// Whether the controller manager writes this label, and not the kubelet or a CSI driver.
fn is_of_controller_manager(key: &str) -> bool {
    key.contains("instance")
        || key.contains("kubernetes.io/region")
        || key.contains("kubernetes.io/zone")
}

/// A cluster in which Nodes register as a kubelet with `--cloud-provider=external` has them.
async fn start(name: &str) -> World {
    let links = run(Command::new("ip").args(["-o", "link", "show", "up"])).success();
    assert_eq!(
        links.lines().count(),
        1,
        "a controller manager could get out; use the script `run`"
    );

    let world = World::start(name).await;
    world.plane.kubectl(&["delete", "node", "control"]);
    world.kubelets.keep_nodes(true);
    world.kubelets.edit_new_nodes(|_, node| {
        node["spec"] =
            json!({"taints": [{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]});
        let labels = node["metadata"]["labels"].as_object_mut().unwrap();
        labels.retain(|key, _| !is_of_controller_manager(key));
    });
    world
}

fn controller_manager(world: &World, variable: &str) -> Command {
    let mut command = Command::new(std::env::var_os(variable).expect(variable));
    command.env_clear().current_dir(world.dir());
    command.args([
        "--leader-elect=false",
        "--secure-port=0",
        "--node-monitor-period=1s",
    ]);
    command.arg("--kubeconfig").arg(world.plane.kubeconfig());
    command
}

/// Orders two machines of the group `general`, and holds their initialised Nodes against the stand-in
/// and the template.
async fn grow(
    world: &World,
    davit: &Davit,
    cloud: Cloud,
    form: ProviderId,
) -> Vec<(SimMachine, Value)> {
    davit.order(&[("general", 2)]).await;
    let mut check = world.davit_command();
    let report = run(check.args(["check", "--config=davit.yaml", "--output=json"])).success();
    let report: Value = serde_json::from_str(&report).unwrap();
    let template = &report["groups"][0]["members"][0];

    let mut nodes = Vec::new();
    for machine in world.wait_for_size("general", 2).await {
        let node = eventually("the Node to be initialised", async || {
            let node = world
                .plane
                .kubectl(&["get", "node", &machine.name, "--output=json"]);
            ensure!(!node.contains(UNINITIALIZED), "it has the taint");
            Ok(serde_json::from_str::<Value>(&node)?)
        })
        .await;

        let stand_in = stand_in_node(cloud, &machine, form);
        assert_eq!(node["spec"]["providerID"], stand_in["spec"]["providerID"]);
        assert_eq!(node["metadata"]["labels"], stand_in["metadata"]["labels"]);
        for (key, value) in template["labels"].as_object().unwrap() {
            if key != "kubernetes.io/hostname" {
                assert_eq!(node["metadata"]["labels"][key], *value, "{key}");
            }
        }
        nodes.push((machine, node));
    }
    nodes
}

fn address<'a>(node: &'a Value, kind: &str) -> &'a Value {
    let mut addresses = node["status"]["addresses"].as_array().unwrap().iter();
    &addresses.find(|address| address["type"] == kind).unwrap()["address"]
}

/// Both machines become targets, and the label that davit sets before a drain takes one out.
async fn check_targets(
    world: &World,
    nodes: &[(SimMachine, Value)],
    targets: impl Fn() -> BTreeSet<String>,
) {
    let expect = async |nodes: &[(SimMachine, Value)]| {
        let ids = BTreeSet::from_iter(nodes.iter().map(|(machine, _)| machine.id.clone()));
        // CloudStack's controller manager looks at changed labels only every 100 s.
        support::eventually_within(
            support::PATIENCE * 3,
            "the load balancer's targets",
            async || {
                ensure!(targets() == ids, "they are {:?}", targets());
                Ok(())
            },
        )
        .await;
    };

    world.plane.apply(SERVICE);
    expect(nodes).await;
    world
        .plane
        .kubectl(&["label", "node", &nodes[0].0.name, EXCLUDED]);
    expect(&nodes[1..]).await;
}

async fn wait_for_nodes(world: &World, names: &[&str]) {
    eventually("a Node to be removed", async || {
        ensure!(world.kubelets.node_names().await? == names, "it is there");
        Ok(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/e2e/controller_managers/run"]
async fn hetzners_agrees_with_the_template_and_the_stand_in() {
    let world = start("hetzner-controller-manager").await;
    let cloud = WithLoadBalancer::new(&world.hetzner);
    let served = cloud.serve().await.unwrap();
    let mut command = controller_manager(&world, "HCLOUD_CCM_BIN");
    command.args([
        "--cloud-provider=hcloud",
        "--allow-untagged-cloud",
        "--webhook-secure-port=0",
    ]);
    command.envs([
        ("HCLOUD_ENDPOINT", &*served.endpoint),
        ("HCLOUD_TOKEN", hetzner::TOKEN),
        ("HCLOUD_NETWORK", "nodes"),
        // That check would ask the metadata service.
        ("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "true"),
        ("HCLOUD_NETWORK_ROUTES_ENABLED", "false"),
        ("HCLOUD_METRICS_ENABLED", "false"),
        ("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1"),
    ]);
    let _manager = Process::spawn("controller-manager", world.dir(), &mut command);

    let davit = world
        .davit(&[hetzner_group("general", json!({"location": "hel1"}))])
        .await;
    let nodes = grow(&world, &davit, Cloud::Hetzner, ProviderId::HETZNER).await;
    for (machine, node) in &nodes {
        let server = world
            .hetzner
            .server_json(machine.id.parse().unwrap())
            .unwrap();
        assert_eq!(*address(node, "InternalIP"), server["private_net"][0]["ip"]);
        assert_eq!(
            *address(node, "ExternalIP"),
            server["public_net"]["ipv4"]["ip"]
        );
    }
    check_targets(&world, &nodes, || cloud.targets()).await;

    world.hetzner.remove_server(nodes[0].0.id.parse().unwrap());
    world
        .kubelets
        .set_readiness(&nodes[0].0.name, Readiness::Unknown)
        .await;
    wait_for_nodes(&world, &[&nodes[1].0.name]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/e2e/controller_managers/run"]
async fn cloudstacks_agrees_too_but_leaves_the_node_of_a_deleted_vm_to_davit() {
    let world = start("cloudstack-controller-manager").await;
    let cloud = WithLoadBalancer::new(&world.cloudstack);
    let served = cloud.serve().await.unwrap();
    world.write("manager.ini", cloudstack::cloud_config(&served.endpoint));
    let mut command = controller_manager(&world, "CLOUDSTACK_CCM_BIN");
    command.args([
        "--cloud-provider=external-cloudstack",
        "--cloud-config=manager.ini",
    ]);
    let manager = Process::spawn("controller-manager", world.dir(), &mut command);

    let mut davit = world.davit(&[cloudstack_group("general", json!({}))]).await;
    let nodes = grow(&world, &davit, Cloud::CloudStack, ProviderId::APACHE).await;
    for (machine, node) in &nodes {
        let vm = world.cloudstack.vm(&machine.id).unwrap();
        assert_eq!(*address(node, "InternalIP"), vm["nic"][0]["ipaddress"]);
    }
    check_targets(&world, &nodes, || cloud.targets()).await;

    let (gone, kept) = (&nodes[0].0, &nodes[1].0);
    world.cloudstack.remove_vm(&gone.id);
    world
        .kubelets
        .set_readiness(&gone.name, Readiness::Unknown)
        .await;
    eventually("the controller manager to look for the VM", async || {
        ensure!(manager.log().contains("instance not found"), "it has not");
        Ok(())
    })
    .await;
    assert_eq!(world.kubelets.node_names().await.unwrap().len(), 2);

    davit.process.kill();
    let davit = world
        .davit_in_cluster(&world.config(&[cloudstack_group("general", json!({}))]))
        .await;
    let _calls = davit.keep_calling().await;
    wait_for_nodes(&world, &[&kept.name]).await;
}
