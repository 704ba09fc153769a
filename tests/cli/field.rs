//! Configs as people have written them, from `tests/data/field`.

use std::process::Command;

use serde_json::{Value, json};
use support::{Output, run};

use crate::world::assert_has;

fn davit(args: &str, case: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_davit"));
    command
        .env_clear()
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/field"));
    command.args(args.split(' ')).arg("--no-secrets");
    run(command.arg(format!("--config={case}.yaml")))
}

fn talos_documents(case: &str) -> Vec<Value> {
    let text = davit("render general", case).success();
    let documents = text.split("---\n");
    documents
        .map(|text| serde_saphyr::from_str(text).unwrap())
        .collect()
}

#[test]
fn each_group_that_could_never_join_is_named() {
    let said = davit("check", "never-joins");
    let said = format!("{}{}", said.stdout, said.stderr);
    for (index, remedy) in ["9345", "127.0.0.1", "{version}", "#cloud-config"]
        .into_iter()
        .enumerate()
    {
        let place = format!("nodeGroups[{index}]");
        let is_named = said
            .lines()
            .any(|line| line.contains(&place) && line.contains(remedy));
        assert!(is_named, "{place}: {said}");
    }
}

#[test]
fn a_dual_stack_node_gets_an_address_of_each_family() {
    let user_data = davit("render general", "dual-stack").success();
    assert_has(&user_data, "2000::/3");
    assert_has(&user_data, "10.0.0.0/8");
}

#[test]
fn talos_1_14_gets_its_own_documents_and_none_of_the_old_keys() {
    let documents = talos_documents("talos-1.14");
    let of_kind = |kind: &str| {
        documents
            .iter()
            .find(|document| document["kind"] == kind)
            .unwrap()
    };

    let machine = &documents[0]["machine"];
    assert_eq!(
        [machine.get("kubelet"), machine.get("nodeLabels")],
        [None; 2]
    );
    let node = of_kind("KubeNodeConfig");
    assert_eq!(node["labels"]["pool"], "general");
    assert_eq!(node["nodeIP"]["validSubnets"], json!(["10.0.0.0/16"]));
    assert_eq!(
        of_kind("KubeletConfig")["config"]["systemReserved"]["memory"],
        "384Mi"
    );
}

#[test]
fn what_a_talos_file_sets_and_the_group_does_not_is_kept() {
    let kubelet =
        talos_documents("talos-own-settings")[0]["machine"]["kubelet"]["extraConfig"].take();
    assert_eq!(kubelet["maxPods"], 250);
    assert_eq!(
        kubelet["kubeReserved"],
        json!({"cpu": "100m", "memory": "512Mi"})
    );
    assert_eq!(kubelet["systemReserved"]["memory"], "300Mi");
    assert_eq!(kubelet["registerWithTaints"][0]["key"], "workload");
}

/// The template of the case's one member, with the simulator in place of its cloud.
async fn template_of(case: &str) -> Value {
    let world = crate::world::World::new().await;
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/field");
    let read = |name: String| std::fs::read_to_string(format!("{folder}/{name}"));
    world
        .hetzner
        .add_snapshot("talos", "x86", &[("os", "talos")]);

    let config = read(format!("{case}.yaml")).unwrap();
    world.write(
        "davit.yaml",
        &config.replace("http://127.0.0.1:9/v1", world.hetzner_endpoint()),
    );
    let worker = format!("{case}.worker.yaml");
    if let Ok(text) = read(worker.clone()) {
        world.write(&worker, &text);
    }

    let report = world
        .davit("check --config=davit.yaml --output=json")
        .success();
    let mut report: Value = serde_json::from_str(&report).unwrap();
    report["groups"][0]["members"][0].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_template_has_the_talos_files_taint_and_limits() {
    let template = template_of("talos-own-settings").await;
    assert_has(&template["taints"].to_string(), "workload");
    assert_eq!(template["resources"]["pods"]["allocatable"], "250");
    assert_eq!(template["resources"]["cpu"]["allocatable"], "3800m");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_template_lacks_a_taint_that_the_cni_takes_off() {
    assert_eq!(template_of("cni-taint").await["taints"], json!([]));
}
