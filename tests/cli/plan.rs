//! `davit plan` with no cluster. The end-to-end tests add the pods.

use serde_json::{Value, json};

use crate::world::{BATCH, GENERAL, HOSTILE, World, assert_harmless, assert_has};

const PLAN: &str = "plan --config davit.yaml";

#[tokio::test(flavor = "multi_thread")]
async fn the_config_that_runs_changes_nothing() {
    let world = World::new().await;
    world.add_own_server("one", "general", ["cx33", "fsn1"]);
    world.configure(&[GENERAL, BATCH].concat());

    let text = world.davit(PLAN).success();

    assert_has(&text, "Group general: 1 machine, from 0 to 10. No change.");
    assert_has(&text, "Cost: unchanged");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_names_replacements_purchases_leftovers_and_limits_and_only_reads() {
    let world = World::new().await;
    world.add_own_server("small", "general", ["cx23", "fsn1"]);
    world.add_own_server(HOSTILE, "gone", ["cx33", "fsn1"]);
    for name in ["one", "two"] {
        world.add_own_server(name, "tight", ["cx33", "fsn1"]);
    }
    let tight = GENERAL.replace("general", "tight").replace("10", "1");
    world.configure(&format!(
        "{GENERAL}\n    minSize: 3\n    replace: {{drifted: true}}{tight}\n    limits: {{cpu: 4}}\n    maxHourlyCost: 0.02"
    ));
    let before = world.hetzner.inventory();

    let output = world.davit(PLAN);

    assert_eq!(output.status.code(), Some(3), "{}", output.stderr);
    assert_harmless(&output.stdout);
    insta::assert_snapshot!(output.stdout);
    assert_eq!(world.hetzner.inventory(), before);

    let plan: Value =
        serde_json::from_str(&world.davit(&format!("{PLAN} -o json")).stdout).unwrap();
    assert_eq!(
        plan["groups"][0]["purchases"],
        json!({"general-cx33-fsn1": 2})
    );
    assert_eq!(plan["leftovers"], json!({"gone": [HOSTILE]}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cloud_that_cannot_be_read_is_an_error_and_no_empty_plan() {
    let world = World::new().await;
    world.configure(GENERAL);
    world.hetzner.set_token("another");

    let output = world.davit(PLAN);

    assert_eq!(output.status.code(), Some(1));
    assert_has(&output.stderr, "cloud main cannot be read");
}
