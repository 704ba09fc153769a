use std::process::Command;

use davit::testing::SimMachine;
use regex_lite::Regex;

use super::*;
use crate::harness::hetzner_group;
use support::{Options, Output, run};

const TOKENS: [&str; 3] = [
    "secrets",
    "--namespace=kube-system",
    "--field-selector=type=bootstrap.kubernetes.io/token",
];

fn kubeadm(world: &World) -> Command {
    let mut command = Command::new("kubeadm");
    command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
    command.env("HOME", world.dir()).current_dir(world.dir());
    command
}

/// What `kubeadm init` leaves in a cluster for joining machines.
fn publish_cluster(world: &World) {
    let defaults = run(kubeadm(world).args(["config", "print", "init-defaults"])).success();
    let group = find(&defaults, r"system:bootstrappers:\S+");
    let kubectl = |line: &str| world.plane.kubectl(&line.split(' ').collect::<Vec<_>>());
    let publish = |namespace: &str, name: &str, key: &str, content: Value, readers: &str| {
        let metadata = json!({"namespace": namespace, "name": name});
        let data = json!({key: content.to_string()});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        world.plane.apply(&map.to_string());
        let rule = format!("--verb=get --resource=configmaps --resource-name={name}");
        kubectl(&format!("-n {namespace} create role {name} {rule}"));
        kubectl(&format!(
            "-n {namespace} create rolebinding {name} --role={name} {readers}"
        ));
    };

    let own: Value = kubectl("config view --raw --output=json").parse().unwrap();
    let clusters = json!([{"name": "", "cluster": own["clusters"][0]["cluster"]}]);
    let info = json!({"apiVersion": "v1", "kind": "Config", "clusters": clusters});
    let anyone = "--user=system:anonymous";
    publish("kube-public", "cluster-info", "kubeconfig", info, anyone);

    let joiners = format!("--group={group}");
    let version = run(kubeadm(world).args(["version", "--output=short"])).success();
    let cluster = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": version.trim(),
        "certificatesDir": world.dir().join("pki"),
        "encryptionAlgorithm": "ECDSA-P256",
    });
    let key = "ClusterConfiguration";
    publish("kube-system", "kubeadm-config", key, cluster, &joiners);
    let kubelet =
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
    publish(
        "kube-system",
        "kubelet-config",
        "kubelet",
        kubelet,
        &joiners,
    );
}

fn find(text: &str, pattern: &str) -> String {
    let found = Regex::new(pattern).unwrap().find(text);
    found.expect(pattern).as_str().to_owned()
}

fn token_of(machine: &SimMachine) -> String {
    let user_data = String::from_utf8_lossy(&machine.user_data);
    find(&user_data, r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b")
}

/// Has kubeadm check the signature of `cluster-info` and the CA's hash, and then read the cluster's
/// settings with the token. This phase is the one that does so and leaves the host alone: it only
/// writes certificates, to the test's directory.
fn discover(world: &World, machine: &SimMachine, patience: &str) -> Output {
    let user_data = String::from_utf8_lossy(&machine.user_data);
    let dir = world.dir().display();
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "caCertPath": format!("{dir}/pki/ca.crt"),
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": world.plane.url().trim_start_matches("https://"),
            "token": token_of(machine),
            "caCertHashes": [find(&user_data, "sha256:[0-9a-f]{64}")],
        }},
        "nodeRegistration": {"name": machine.name, "criSocket": format!("unix://{dir}/no.sock")},
        "controlPlane": {"localAPIEndpoint": {"advertiseAddress": "192.0.2.1"}},
        "timeouts": {"discovery": patience},
    });
    world.write("join.json", config.to_string());
    let _ = std::fs::remove_dir_all(world.dir().join("pki"));
    let phase = ["join", "phase", "control-plane-prepare", "certs"];
    run(kubeadm(world)
        .args(phase)
        .args(["--config=join.json", "--v=1"]))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, a control plane, helm and kubeadm"]
async fn kubeadm_accepts_each_machines_token_until_it_has_joined_even_across_a_crash() {
    let options = Options {
        scheduler: false,
        controllers: &["bootstrapsigner"],
        ..Options::default()
    };
    let world = World::start_with("tokens", options).await;
    publish_cluster(&world);
    world.kubelets.set_joining("general", false);
    let endpoint = world.plane.url().replace("https://", "");
    let join = json!({"distribution": "kubeadm", "endpoint": endpoint, "perMachineToken": true});
    let changes = json!({"minSize": 2, "userData": null, "join": join});
    let config = world.config(&[hetzner_group("general", changes)]);
    let (mut davit, autoscaler) = start(&world, &config).await;
    let machines = eventually("two machines", async || {
        let machines = world.machines("general");
        ensure!(machines.len() == 2);
        Ok(machines)
    })
    .await;
    let tokens: Vec<String> = machines.iter().map(token_of).collect();
    assert_ne!(tokens[0], tokens[1]);

    world.note("davit is killed");
    davit.restart(&world).await;
    for machine in &machines {
        let discovery = discover(&world, machine, "2m");
        let said = discovery.stderr.clone();
        discovery.success();
        world.note(find(
            &said,
            "Cluster info signature and contents are valid and TLS.*",
        ));
    }
    let expiries = "--output=jsonpath={.items[*].data.expiration}";
    let expiries = world
        .plane
        .kubectl(&[&["get", expiries], &TOKENS[..]].concat());
    assert_eq!(expiries.split_whitespace().count(), 2);

    world.kubelets.set_joining("general", true);
    world.wait_for_size("general", 2).await;
    wait_for_objects(&world, &TOKENS, ".metadata.name", &[]).await;
    world.note("the tokens are removed");
    let refusal = discover(&world, &machines[0], "3s").failure();
    world.note(find(&refusal, "could not find a JWS signature"));
    let log = davit.process.log();
    assert!(tokens.iter().all(|token| !log.contains(&token[7..])));
    assert_never_forbidden(&davit, &autoscaler);
}
