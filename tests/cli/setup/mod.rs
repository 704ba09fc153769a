//! `davit init` and `davit check` with a real API server that has a worker.

mod fixtures;

use std::path::PathBuf;
use std::process::Command;

use davit::testing::hetzner::TOKEN;
use serde_json::json;
use support::{ControlPlane, Options, run, run_with_input};

use crate::world::{World, assert_harmless, assert_has};
use fixtures::Worker;

type Fixture = fn(&World) -> Worker;

/// It may not call a kubelet, since the API server would then dial the made-up Node's address.
const READER: &str = "
apiVersion: v1
kind: ServiceAccount
metadata: {name: reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: [''], resources: [nodes, pods, configmaps], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: reader, namespace: default}]
";

struct Cluster {
    plane: ControlPlane,
    kubeconfig: PathBuf,
}

impl Cluster {
    async fn start() -> Self {
        let options = Options {
            scheduler: false,
            ..Options::default()
        };
        let plane = ControlPlane::start_with(options).await;
        plane.apply(READER);
        let kubeconfig = plane.service_account_kubeconfig("default", "reader");
        Self { plane, kubeconfig }
    }

    /// Replaces the cluster's worker. Returns the clouds, in which it has a machine.
    async fn with(&self, fixture: Fixture, has_controller_manager: bool) -> World {
        self.plane.kubectl(&[
            "delete",
            "nodes,pods,configmaps",
            "--selector=fixture",
            "--all-namespaces",
            "--force",
        ]);

        let world = World::new().await;
        let mut worker = fixture(&world);
        if has_controller_manager {
            worker.initialise_by_controller_manager();
        }

        let mut objects = [vec![worker.node], worker.objects].concat();
        for object in &mut objects {
            object["metadata"]["labels"]["fixture"] = "true".into();
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let mut kubectl = self.plane.command("kubectl");
        run_with_input(
            kubectl.args(["create", "--validate=false", "-f-"]),
            &list.to_string(),
        )
        .success();
        world
    }

    /// With the kubeconfig and the credentials of one cloud, and nothing else.
    fn davit(&self, world: &World, args: &str) -> Command {
        let mut command = world.command(args);
        command.env("KUBECONFIG", &self.kubeconfig);
        if world.hetzner.server_count() > 0 {
            let _ = std::fs::remove_file(world.dir().join("cloud-config"));
            command.env("HCLOUD_TOKEN", TOKEN);
            command.env("HCLOUD_ENDPOINT", world.hetzner_endpoint());
        }
        command
    }

    /// Takes the suggestion for three questions, and has no answer to a fourth.
    fn init(&self, world: &World) -> String {
        let output = run_with_input(&mut self.davit(world, "init"), "\n\n\n");
        assert!(
            output.stderr.starts_with("Reading the context test"),
            "{}",
            output.stderr
        );
        output.success();
        std::fs::read_to_string(world.dir().join("davit.yaml")).unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn init_copies_the_worker_of_each_kind_of_cluster_and_check_agrees() {
    let cluster = Cluster::start().await;
    let kinds: [(&str, Fixture); 7] = [
        ("hetzner_k3s", fixtures::hetzner_k3s),
        ("kube_hetzner", fixtures::kube_hetzner),
        ("plain_k3s", fixtures::plain_k3s),
        ("rke2", fixtures::rke2),
        ("kubeadm", fixtures::kubeadm),
        ("talos", fixtures::talos),
        ("cloudstack", fixtures::kubeadm_on_cloudstack),
    ];

    for (name, fixture) in kinds {
        let mut configs = Vec::new();
        for has_controller_manager in [true, false] {
            let world = cluster.with(fixture, has_controller_manager).await;
            world
                .cloudstack
                .configure(|settings| settings.may_expunge = true);
            let config = cluster.init(&world);
            assert_harmless(&config);

            let checked = run(&mut cluster.davit(&world, "check --strict --config=davit.yaml"));
            assert!(
                !checked.stderr.contains("not compared"),
                "{name}: {}",
                checked.stderr
            );
            checked.success();
            configs.push(world.steady(&config));
        }

        let expected = configs[0].replace(
            "cloudControllerManager: true",
            "cloudControllerManager: false",
        );
        assert_eq!(configs[1], expected, "{name}");
        insta::assert_snapshot!(name, configs[0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn check_names_each_difference_that_would_break_a_node() {
    let cluster = Cluster::start().await;
    let cases: [(Fixture, &str, &str, &str); 9] = [
        (
            fixtures::plain_k3s,
            "perMachineToken: true",
            "perMachineToken: true\n      nodeIP: private",
            "would be cut off; remove `join.nodeIP`",
        ),
        (
            fixtures::plain_k3s,
            "Manager: false",
            "Manager: true",
            "new Nodes would wait for one",
        ),
        (
            fixtures::plain_k3s,
            "release: v1.34.1",
            "release: v1.99.1",
            "does not support nodes that run",
        ),
        (
            fixtures::hetzner_k3s,
            "nodeIP: private",
            "",
            "set `join.nodeIP: private`",
        ),
        (
            fixtures::kube_hetzner,
            "systemReserved",
            "# systemReserved",
            "reserves 300m of cpu",
        ),
        (
            fixtures::kube_hetzner,
            "firewalls: [nodes]",
            "firewalls: []",
            "is behind a firewall",
        ),
        (
            fixtures::kubeadm,
            "{memory.available:",
            "{pid.available: 5%} # ",
            "add those of Node worker-1: memory.available: 300Mi",
        ),
        (
            fixtures::rke2,
            "staticPods",
            "# staticPods",
            "the static pods of Node worker-1",
        ),
        (
            fixtures::rke2,
            "nodeIP: [",
            "nodeIP: private # [",
            "an address of each family",
        ),
    ];

    for (fixture, right, wrong, expected) in cases {
        let world = cluster.with(fixture, false).await;
        let config = cluster.init(&world);
        assert_has(&config, right);
        world.write("davit.yaml", &config.replace(right, wrong));

        let checked = run(&mut cluster.davit(&world, "check --strict --config=davit.yaml"));
        assert_has(&format!("{}{}", checked.stdout, checked.stderr), expected);
        checked.failure();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn init_writes_nothing_for_a_node_that_it_cannot_find() {
    let cluster = Cluster::start().await;
    let world = cluster.with(fixtures::hetzner_k3s, true).await;
    let refusal = run(&mut cluster.davit(&world, "init --yes --like=other")).failure();
    assert_has(&refusal, "has no Node \"other\"");

    let mut init = cluster.davit(&world, "init --yes");
    world
        .hetzner
        .remove_server(world.hetzner.server_id(fixtures::NAME).unwrap());
    assert_has(&run(&mut init).failure(), "cannot find the machine of Node");
    assert!(!world.dir().join("davit.yaml").exists());
}
