//! What is counted as billed and as saved. A server with an address costs 0.001 an hour more.

use super::*;
use crate::status::{GroupReport, MachineReport};

impl Rig {
    fn group_report(&self) -> GroupReport {
        FleetReport::of(&self.engine).groups.remove(0)
    }
}

#[track_caller]
fn assert_near(amount: f64, expected: f64) {
    assert!(
        (amount - expected).abs() < 1e-4,
        "{amount} is not {expected}"
    );
}

#[tokio::test(start_paused = true)]
async fn each_started_hour_is_billed_once_at_the_price_of_the_purchase() {
    let plain = || config(&[], &[group("a", json!({}))]);
    let mut rig = Rig::start(plain()).await;
    rig.cloud.set_price("cpx22", 600);
    rig.reload(plain()).await;
    let machines = rig.boot("a", 2).await;
    rig.join(&machines[0], "3Gi");
    rig.cloud.set_price("cpx22", 6000);
    rig.reload(plain()).await;

    assert_near(rig.group_report().hourly_cost, 2.0 * 0.011);
    assert_near(rig.group_report().monthly_cost, 2.0 * 6.6);
    rig.delete("a", node_ref(&machines[0]));
    rig.run(50 * MINUTE).await;
    assert_near(rig.group_report().billed, 2.0 * 0.011);
    rig.run(20 * MINUTE).await;
    assert_near(rig.group_report().billed, 3.0 * 0.011);

    // The process before has counted the hour that is running.
    let mut rig = rig.crash(plain()).await;
    rig.run(30 * MINUTE).await;
    assert_near(rig.group_report().billed, 0.0);
    rig.run(30 * MINUTE).await;
    assert_near(rig.group_report().billed, 0.011);
}

#[tokio::test(start_paused = true)]
async fn a_saving_adds_up_while_its_successor_runs_and_one_that_is_too_small_is_named() {
    let cheaper = |small_price: f64| {
        let prices = json!({"cx33": 7.3, "cx23": small_price});
        let types =
            json!({"machineType": ["cx33", "cx23"], "strategy": "cheapest", "price": prices});
        replacing(json!({"cheaper": true}), types)
    };
    let mut rig = Rig::start(cheaper(6.57)).await;
    let old = rig.boot("a-cx33-fsn1", 1).await.remove(0);
    rig.join(&old, "7Gi");
    rig.load(&old, "1");
    rig.run(15 * MINUTE).await;
    let saving = MachineReport::all(&rig.engine)
        .remove(0)
        .small_saving
        .unwrap();
    assert_eq!(&*saving.member, "a-cx23-fsn1");
    assert_near(saving.share, 0.1);

    rig.reload(cheaper(3.65)).await;
    rig.run(11 * MINUTE).await;
    let successor = rig.run_until_retiring().await;
    rig.load(&successor, "1");
    rig.delete("a-cx33-fsn1-retiring", node_ref(&old));
    rig.run(MINUTE).await;
    let before = rig.group_report().saved;
    rig.run(60 * MINUTE).await;

    // The cloud bills 600 of a month's 730 hours.
    assert_near(rig.group_report().saved - before, 3.0);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_leaves_the_config_for_a_while_is_not_billed_twice() {
    let of_group = |name| config(&[], &[group(name, json!({}))]);
    let mut rig = Rig::start(of_group("a")).await;
    rig.boot("a", 1).await;
    rig.run(10 * MINUTE).await;
    let first_hour = rig.group_report().billed;

    for name in ["b", "a"] {
        rig.reload(of_group(name)).await;
        rig.run(10 * MINUTE).await;
    }

    assert!(first_hour > 0.0);
    assert_near(rig.group_report().billed, first_hour);
}

#[tokio::test(start_paused = true)]
async fn the_price_of_the_purchase_counts_only_for_the_type_that_was_bought() {
    let mut rig = Rig::start(config(&[], &[group("a", json!({}))])).await;
    let machine = rig.boot("a", 1).await.remove(0);
    let listed = rig.group_report().hourly_cost;

    for (bought_as, expected) in [("cpx22", 0.002), ("cx23", listed)] {
        let labels = [
            ("davit/cluster", &*rig.engine.config().cluster.to_string()),
            ("davit/node-group", "a"),
            ("davit/price", "0.001"),
            ("davit/priced-type", bought_as),
        ];
        assert!(
            rig.cloud
                .relabel_server(machine.id.parse().unwrap(), &labels)
        );
        rig.run(20 * MINUTE).await;

        assert_near(rig.group_report().hourly_cost, expected);
    }
}
