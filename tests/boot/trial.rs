//! `davit trial` against a guest that really joins.

use serde_json::{Value, json};

use crate::site::{Site, TOKEN};
use support::{Output, run};

fn trial(site: &Site, args: &str, keys: Value) -> Output {
    let mut command = site.davit(&format!("trial general --yes{args}"), keys);
    let output = tokio::task::block_in_place(|| run(&mut command));
    eprintln!("{}{}", output.stderr, output.stdout);
    assert_eq!(site.hetzner.server_count(), 0);
    assert_eq!(site.get("nodes")["items"], json!([]));
    output
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn a_node_that_davit_joins_matches_its_template() {
    let site = Site::start("trial").await;
    let keys = json!({
        "join": site.kubeadm_join(),
        "labels": {"pool": "general"},
        "taints": [{"key": "pool", "effect": "NoExecute"}],
        "kubelet": {"systemReserved": {"memory": "256Mi", "ephemeral-storage": "1Gi"}},
        "staticPods": {"cpu": "250m"},
    });
    let report = trial(&site, " --output json", keys).success();
    let report: Value = serde_json::from_str(&report).unwrap();
    let steps = report["steps"].as_array().unwrap().iter();
    let steps = Vec::from_iter(steps.map(|it| &it["name"]));
    assert_eq!(
        steps,
        [
            "accepted",
            "running",
            "registered",
            "ready",
            "tested",
            "removed"
        ]
    );
    assert_eq!([&report["passed"], &report["compared"]], [true, true]);
    let tokens = site.get("secrets --namespace=kube-system");
    assert_eq!(
        tokens["items"].as_array().unwrap().len(),
        1,
        "only the test's own"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn a_wrong_label_is_named() {
    let site = Site::start("wrong-label").await;
    let script = format!(
        "#!/bin/sh\n\
         sed -i 's/--config=/--node-labels=pool=generel &/' /etc/systemd/system/kubelet.service\n\
         systemctl daemon-reload\n\
         kubeadm join {} --token {TOKEN} --discovery-token-unsafe-skip-ca-verification\n",
        site.plane.url().trim_start_matches("https://")
    );
    let output = trial(
        &site,
        "",
        json!({"userData": script, "labels": {"pool": "general"}}),
    );
    let mismatches = output
        .stdout
        .lines()
        .filter(|it| it.starts_with("mismatch"));
    let expected =
        "mismatch: label pool: the template has general, but the Node has generel. See `labels`";
    assert!(mismatches.map(|it| it.starts_with(expected)).eq([true]));
    output.failure();
}
