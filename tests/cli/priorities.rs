use std::process::Command;

use serde_json::Value;

use crate::world::{BATCH, GENERAL, World, assert_has};
use support::run;

const PRIORITIES: &str = "priorities --config davit.yaml";

fn groups() -> String {
    let odd = BATCH
        .replace("batch", "Batch_1")
        .replace("Medium Instance", "[Gr\u{f6}\u{df}e (M), 12345678]");
    let pool = "\n  - {name: cks, cloud: onprem, maxSize: 3, minSize: 1, cloudstack: {kubernetesCluster: prod}}";
    [GENERAL, &BATCH.replace("batch", "Single.v1"), &odd, pool].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn follow_the_configured_order_and_need_no_cloud() {
    let world = World::new().await;
    world.configure(&groups());
    insta::assert_snapshot!(world.davit(PRIORITIES).success());
    assert_eq!(world.total_calls(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_namespace_is_checked_and_stays_text() {
    let world = World::new().await;
    world.configure(GENERAL);
    let text = world
        .davit(&format!("{PRIORITIES} --namespace 123"))
        .success();
    assert_has(&text, "namespace: \"123\"");
    let refusal = world
        .davit(&format!("{PRIORITIES} --namespace Kube_System"))
        .failure();
    assert_has(&refusal, "lower-case");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs helm"]
async fn are_those_of_the_chart() {
    let world = World::new().await;
    world.configure(&groups());
    let ours = world
        .davit(&format!("{PRIORITIES} --namespace scaling"))
        .success();
    let ours: Value = serde_saphyr::from_str(&ours).unwrap();

    let mut helm = Command::new("helm");
    helm.current_dir(world.dir())
        .args([
            "template",
            "davit",
            concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit"),
        ])
        .args(["--namespace=scaling", "--kube-version=1.34.0"])
        .args([
            "--set-file=config=davit.yaml",
            "--set=credentials.existingSecret=cloud",
        ]);
    let manifests: Vec<Value> = serde_saphyr::from_multiple(&run(&mut helm).success()).unwrap();
    let theirs = manifests
        .iter()
        .find(|found| found["metadata"]["name"] == ours["metadata"]["name"]);
    let theirs = theirs.unwrap();
    assert_eq!(ours["data"], theirs["data"]);
    assert_eq!(
        ours["metadata"]["namespace"],
        theirs["metadata"]["namespace"]
    );
}
