//! `davit init`, `davit types` and `davit schema`.

use serde_json::Value;
use support::run_with_input;

use crate::world::{BATCH, GENERAL, World, assert_harmless, assert_has};

const JOIN: &str = "--join=k3s --join-endpoint=10.0.0.2:6443 --release=v1.34.1+k3s1 \
                    --controller-manager=no --network=nodes";

fn on_hetzner(world: &World) -> String {
    format!(
        "init --token-file=token --api-url={}",
        world.hetzner_endpoint()
    )
}

fn read(world: &World, name: &str) -> String {
    std::fs::read_to_string(world.dir().join(name)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_give_a_config_that_passes_check() {
    let world = World::new().await;
    // A wrong answer is asked again.
    let answers = "prod\nmoon\nfsn1, nbg1\n\nseven\n7\nk3s\n10.0.0.2:6443\nv1.34.1+k3s1\nno\n\nnodes\n\nprivat\nprivate\n";
    world.hetzner.add_snapshot("ubuntu-2gb-fsn1-1", "x86", &[]);
    run_with_input(&mut world.command(&on_hetzner(&world)), answers).success();
    let config = read(&world, "davit.yaml");
    assert_has(&config, "location: [fsn1, nbg1]");
    for line in [
        "maxSize: 7",
        "image: ubuntu-2",
        "nodeIP: private",
        "managedFirewall: true",
        "perMachineToken: true",
    ] {
        assert_has(&config, line);
    }
    assert!(!config.contains("2gb"));
    assert_harmless(&config);
    world.davit("check --strict --config davit.yaml").success();
    assert!(config.starts_with("# yaml-language-server: $schema=davit.schema.json\n"));
    assert_eq!(
        read(&world, "davit.schema.json"),
        world.davit("schema").success()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn flags_answer_on_both_clouds_and_nothing_is_overwritten() {
    let world = World::new().await;
    let cloudstack =
        "init --cloud-config=cloud-config --location=zone-1 --root-disk=40 --ssh-key=none";
    let cloudstack = format!(
        "{cloudstack} --image={}",
        world
            .cloudstack
            .template_id(davit::testing::cloudstack::TEMPLATE)
    );
    let hetzner = on_hetzner(&world) + " --location=fsn1 --node-ip=private";
    world.cloudstack.inject(
        "listSSHKeyPairs",
        davit::testing::Fault::Refuse(432, r#"{"errorresponse": {"errorcode": 432, "errortext": "The given command does not exist or it is not available for the user"}}"#.to_owned()),
    );
    for (start, format, source) in [
        (hetzner, "helm", "--values=values.yaml"),
        (cloudstack, "config", "--config=davit.yaml"),
    ] {
        let init = format!("{start} --yes --cluster=010 --format={format} {JOIN}");
        world.davit(&init).success();
        world.davit(&format!("check {source}")).success();
        assert_has(&world.davit(&init).failure(), "--force");
        world.davit(&format!("{init} --force")).success();
    }
    let unanswered = format!("{} --yes --output=other.yaml", on_hetzner(&world));
    assert_has(&world.davit(&unanswered).failure(), "--cluster");
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_cluster_nothing_that_could_break_a_node_is_guessed() {
    let world = World::new().await;
    let init = |flags: &str| {
        let start = on_hetzner(&world) + " --yes --cluster=prod --location=fsn1";
        world.davit(&format!("{start} {flags}")).failure()
    };

    assert_has(&init(JOIN), "--node-ip");
    let join = format!("{JOIN} --node-ip=private");
    assert_has(
        &init(&join.replace(" --controller-manager=no", "")),
        "--controller-manager",
    );
    assert_has(
        &init(&join.replace("10.0.0.2", "127.0.0.1")),
        "join.endpoint",
    );
    assert_has(
        &init(&join.replace("=k3s", "=kubeadm --image=ubuntu-24.04")),
        "has no kubeadm",
    );
    assert!(!world.dir().join("davit.yaml").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn types_are_listed_and_filtered() {
    let world = World::new().await;
    world.configure(&format!("{GENERAL}{BATCH}"));
    world.hetzner.set_available("cx33", "fsn1", false);
    let types = |filters: &str| {
        world
            .davit(&format!("types --config=davit.yaml {filters}"))
            .success()
    };
    assert_has(&types("--cloud=onprem"), "Medium Instance");
    let found = types("--location=fsn1 --min-cpu=4 --max-memory=8Gi --arch=amd64 --in-stock");
    assert_has(&found, "cpx32");
    for other in ["cx33", "cx23", "cx43", "cax21"] {
        assert!(!found.contains(other), "{found}");
    }
    let json: Value = serde_json::from_str(&types("cx33 --output=json")).unwrap();
    assert_has(&json.to_string(), "\"available\":false");
}
