//! `davit purge` in a script.

use davit::testing::Api;
use serde_json::Value;

use crate::world::{GENERAL, World, assert_has};

#[tokio::test(flavor = "multi_thread")]
async fn it_fails_when_it_cannot_ask_and_reports_as_json() {
    let world = World::new().await;
    world.configure(GENERAL);
    world.add_own_server("general-0123456789ab", "general", ["cx33", "fsn1"]);
    assert_has(&world.davit("purge --config=davit.yaml").failure(), "--yes");
    world.davit("purge --config=davit.yaml --dry-run").success();
    assert_eq!(world.hetzner.machines().len(), 1);

    let report = world
        .davit("purge --config=davit.yaml --yes --output=json")
        .success();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["removed"][0]["name"], "general-0123456789ab");
    assert_eq!(world.hetzner.machines(), []);
}
