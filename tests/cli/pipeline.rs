//! Checking and rendering with no token, side file or cloud.

use serde_json::Value;
use support::{Output, run_with_input};

use crate::world::{World, assert_has};

/// The groups' keys are on line 7.
fn check(world: &World, flags: &str, defaults: &str, keys: &str) -> Output {
    let endpoint = world.hetzner_endpoint();
    let values = format!(
        "replicas: 2
config:
  version: 1
  cluster: prod
  clouds: {{main: {{hetzner: {{tokenFile: absent, endpoint: '{endpoint}'}}}}}}
  defaults: {{maxSize: 3, machineType: cx23, location: fsn1, image: a, {defaults}}}
  nodeGroups: [{{name: a, {keys}}}]
"
    );
    let args = format!("{flags} --values=- --no-secrets");
    run_with_input(&mut world.command(&args), &values)
}

const JOIN: &str = "join: {distribution: k3s, release: v1.34.1+k3s1, endpoint: '10.0.0.2:6443', tokenFile: absent}";

#[tokio::test(flavor = "multi_thread")]
async fn values_are_checked_and_rendered_with_nothing_at_hand() {
    let world = World::new().await;
    let keys = "taints: ['a=b:NoSchedule'], hetzner: {sshKeys: ops}";
    check(&world, "check --strict", "userDataFile: absent", keys).success();
    assert_has(
        &check(&world, "render a", JOIN, keys).success(),
        "a=b:NoSchedule",
    );
    assert_eq!(world.total_calls(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_has_its_line_and_key() {
    let world = World::new().await;
    for (defaults, keys, line, key) in [
        ("userData: x", "maxSzie: 1", 7, "nodeGroups[0].maxSzie"),
        ("userData: x, minSize: few", "", 6, "defaults.minSize"),
        (
            "userData: x",
            "labels: {a: 010}",
            7,
            "nodeGroups[0].labels.a",
        ),
    ] {
        let output = check(&world, "check --output=json", defaults, keys);
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        output.failure();
        let fault = &report["faults"][0];
        assert_eq!(fault["line"], line, "{report}");
        assert!(fault["key"].as_str().unwrap().ends_with(key), "{report}");
        assert!(fault["file"].is_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_work_is_a_warning_that_strict_refuses() {
    let world = World::new().await;
    let private = "hetzner: {networks: nodes, publicIPv4: false, publicIPv6: false}";
    for (defaults, keys, expected) in [
        ("userData: ' '", "", "blank"),
        (
            "userData: I2Nsb3VkLWNvbmZpZwpydW5jbWQ6IFtdCg==",
            "",
            "base64",
        ),
        (r##"userData: "#cloud-config\na: [""##, "", "not valid YAML"),
        (r##"userData: "#!/bin/sh\r\ntrue\r\n""##, "", "CRLF"),
        (JOIN, private, "set `join.gateway`"),
        (JOIN, "maxSize: 300, hetzner: {networks: nodes}", "100"),
        (JOIN, "machineType: [cx23, cax11]", "arch"),
        (JOIN, "kubelet: {kubeReserved: {memory: 500m}}", "500Mi"),
    ] {
        let output = check(&world, "check", defaults, keys);
        assert_has(&format!("{}{}", output.stdout, output.stderr), expected);
        output.success();
        check(&world, "check --strict", defaults, keys).failure();
    }
}
