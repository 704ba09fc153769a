use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::world::{BATCH, GENERAL, World, assert_has};

const PRIORITIES: &str = "priorities --config davit.yaml";

fn groups() -> String {
    let odd = BATCH
        .replace("batch", "Batch_1")
        .replace("Medium Instance", "[Gr\u{f6}\u{df}e (M), 12345678]");
    let pool = "\n  - {name: cks, cloud: onprem, maxSize: 3, minSize: 1, cloudstack: {kubernetesCluster: prod}}";
    [GENERAL, &BATCH.replace("batch", "Single.v1"), &odd, pool].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn offline_they_follow_the_configured_order() {
    let world = World::new().await;
    world.configure(&groups());
    insta::assert_snapshot!(world.davit(&format!("{PRIORITIES} --offline")).success());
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

/// The patterns of each tier, the best first, less the one for all others.
fn tiers(world: &World, flags: &str) -> Value {
    let text = world.davit(&format!("{PRIORITIES}{flags}")).success();
    let config_map: Value = serde_saphyr::from_str(&text).unwrap();
    let text = config_map["data"]["priorities"].as_str().unwrap();
    let tiers: BTreeMap<u32, Vec<String>> = serde_saphyr::from_str(text).unwrap();
    let tiers = tiers.into_values().skip(1).rev();
    tiers.map(|it| it.join(" ")).collect()
}

const JOIN: &str = "image: ubuntu-24.04, cloud: main, maxSize: 9,
      join: {distribution: k3s, endpoint: '10.0.0.2:6443', tokenFile: missing}";

#[tokio::test(flavor = "multi_thread")]
async fn they_follow_prices_and_need_no_join_token() {
    let world = World::new().await;
    world.configure(&format!(
        "
  - {{name: no, machineType: cx33, location: [fsn1, nbg1], {JOIN}}}
  - {{name: 010, machineType: ccx33, location: fsn1, {JOIN}}}
  - {{name: 1.10, machineType: cpx32, location: fsn1, priority: -1, {JOIN}}}"
    ));
    let expected = json!(["^no-cx33-fsn1$", "^no-cx33-nbg1$", "^010$", r"^1\.10$"]);
    assert_eq!(tiers(&world, ""), expected);

    world.hetzner.set_down(true);
    let expected = json!(["^010$ ^no-cx33-fsn1$", "^no-cx33-nbg1$", r"^1\.10$"]);
    assert_eq!(tiers(&world, ""), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn they_follow_stock_and_machines_unless_they_are_to_last() {
    let world = World::new().await;
    let requirements = "requirements: {include: cx*, maxCpu: 8}, location: fsn1";
    world.configure(&format!(
        "\n  - {{name: a, {requirements}, replace: {{cheaper: false}}, {JOIN}}}"
    ));
    world.hetzner.set_available("cx43", "fsn1", false);
    world.add_own_server("a-1", "a", ["cx43", "fsn1"]);
    let expected = json!(["^a-cx33-fsn1$", "^a-cx23-fsn1$", "^a-cx43-fsn1$"]);
    assert_eq!(tiers(&world, ""), expected);
    let expected = json!(["^a-cx23-fsn1$ ^a-cx33-fsn1$ ^a-cx43-fsn1$"]);
    assert_eq!(tiers(&world, " --lasting"), expected);

    let refusal = world.davit(&format!("{PRIORITIES} --offline")).failure();
    assert_has(&refusal, "without reading the machine types of cloud main");
}

#[tokio::test(flavor = "multi_thread")]
async fn unpriced_offerings_tie_so_that_the_pods_decide_the_size() {
    let world = World::new().await;
    let requirements = "requirements: {exclude: fixed*}";
    world.configure(&BATCH.replace("machineType: Medium Instance", requirements));
    let sizes = ["large", "medium", "small"].map(|it| format!("^batch-{it}-instance-zone-1$"));
    assert_eq!(tiers(&world, ""), json!([sizes.join(" ")]));
}
