use std::process::Command;

use davit::testing::hetzner::{ROOT_PASSWORD, RateBudget};
use serde_json::Value;

use crate::serving::Serving;
use crate::world::{BATCH, GENERAL, HOSTILE, World, assert_harmless, assert_has};
use support::{free_port, run_with_input};

fn status(world: &World, davit: &Serving, flags: &str) -> String {
    let args = format!("status --url {} {flags}", davit.url);
    world.davit(args.trim_end()).success()
}

#[tokio::test(flavor = "multi_thread")]
async fn says_whether_anyone_has_called_or_asked() {
    let world = World::new().await;
    world.configure(&[GENERAL, BATCH].concat());
    let mut davit = Serving::start(&world).await;
    assert!(status(&world, &davit, "").starts_with("Standby: no autoscaler has called"));
    davit.wait_for("/metrics", "\ndavit_active 0\n").await;

    davit.refresh().await;
    let text = status(&world, &davit, "");
    assert!(text.starts_with("Active: "), "{text}");
    assert_has(&text, "Every group can grow");
    assert_has(&text, "never asked to scale up");
    davit.wait_for("/metrics", "\ndavit_active 1\n").await;

    davit.increase("batch", 3).await.unwrap_err();
    let text = status(&world, &davit, "");
    assert_has(&text, "scale-up refused: ");
    assert!(!text.contains("never asked"), "{text}");

    davit.increase("batch", 2).await.unwrap();
    assert_has(
        &status(&world, &davit, ""),
        "Group batch is at its maximum of 2",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_out_shows_in_the_status_and_the_metrics() {
    let world = World::new().await;
    world.configure(GENERAL);
    world.hetzner.set_rate_limit(RateBudget::General, 5000);
    let mut davit = Serving::start(&world).await;
    davit.fail_over(&world).await;

    let text = status(&world, &davit, "--machines");
    assert_has(&text, "cannot order general-cx33-fsn1 (out-of-stock)");
    assert_has(&text, "resource_unavailable");
    assert_has(
        &text,
        "3 machines on a fallback type or location, at 0.0423 more an hour",
    );
    assert_has(&text, "/5000");

    let document = status(&world, &davit, "--output json");
    assert!(!document.contains(ROOT_PASSWORD));
    assert_harmless(&document);
    let document: Value = serde_json::from_str(&document).unwrap();
    let rows = document["history"].as_array().unwrap().iter();
    let rows: Vec<_> = rows
        .map(|row| {
            (
                row["kind"].as_str().unwrap(),
                row["count"].as_u64().unwrap(),
            )
        })
        .collect();
    assert_eq!(
        rows,
        [
            ("ordered", 1),
            ("failed-untried", 2),
            ("failed", 1),
            ("ordered", 1)
        ]
    );
    for machine in document["machines"].as_array().unwrap() {
        assert_has(&text, machine["name"].as_str().unwrap());
    }

    let metrics = davit.get("/metrics").await.text().await.unwrap();
    for series in [
        r#"davit_stock_outs_total{cloud="main",location="fsn1",machine_type="cx33"} 1"#,
        r#"davit_stock_outs_total{cloud="main",location="nbg1",machine_type="cx33"} 0"#,
        r#"davit_failures_total{class="out-of-stock",group="general",member="general-cx33-fsn1"} 3"#,
        r#"davit_failures_total{class="quota",group="general",member="general-cx33-fsn1"} 0"#,
        r#"davit_member_closed{group="general",member="general-cx33-fsn1",reason="out-of-stock"} 1"#,
        r#"davit_member_room{group="general",member="general-cpx32-fsn1"} 7"#,
        r#"davit_machines_created_total{group="general",member="general-cpx32-fsn1"} 3"#,
        r#"davit_time_to_running_seconds_count{group="general"} 3"#,
        r#"davit_api_calls_total{cloud="main",operation="POST /servers",status="412"} 1"#,
        r#"davit_api_calls_total{cloud="main",operation="POST /servers",status="201"} 3"#,
        r#"davit_rpcs_total{code="OK",method="NodeGroupIncreaseSize"} 2"#,
        r#"davit_never_joined_total{group="general"} 0"#,
        r#"davit_cloud_up{cloud="onprem"} 1"#,
    ] {
        assert_has(&metrics, &format!("\n{series}\n"));
    }
    assert!(!metrics.contains(r#"operation="other""#), "{metrics}");

    // An order that fails on a fallback type or location costs nothing.
    world.hetzner.set_sold_out("cpx32", "nbg1", true);
    davit.increase("general-cpx32-nbg1", 1).await.unwrap();
    davit
        .wait_for(
            "/metrics",
            r#"member="general-cpx32-nbg1",state="failed"} 1"#,
        )
        .await;
    assert_has(
        &status(&world, &davit, ""),
        "3 machines on a fallback type or location",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_reload_shows_and_a_removed_group_leaves_no_gauge() {
    let world = World::new().await;
    world.configure(&[GENERAL, BATCH].concat());
    world.add_own_server("general-1", "general", ["cx33", "fsn1"]);
    let mut davit = Serving::start(&world).await;
    davit
        .wait_for("/metrics", r#"davit_group_max_size{group="general"} 10"#)
        .await;

    world.configure(&BATCH.replace("maxSize", "maxSiz"));
    davit.process.signal("HUP");
    davit
        .wait_for("/metrics", r#"davit_reload_ok{what="config"} 0"#)
        .await;
    let text = status(&world, &davit, "");
    assert_has(&text, "problem: The new config was refused");
    assert_has(&text, "maxSiz");

    world.configure(BATCH);
    davit.process.signal("HUP");
    davit
        .wait_for("/metrics", r#"davit_reload_ok{what="config"} 1"#)
        .await;
    davit.refresh().await;
    let metrics = davit
        .wait_for(
            "/metrics",
            r#"davit_leftovers{cloud="main",kind="machine"} 1"#,
        )
        .await;
    for line in metrics
        .lines()
        .filter(|line| line.contains(r#"group="general""#))
    {
        assert!(
            line.contains("_total{") || line.starts_with("davit_time_to_"),
            "{line}"
        );
    }
    assert_has(
        &status(&world, &davit, ""),
        "1 leftover cloud resource in no group, costing 0.0",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clouds_text_stays_text() {
    let world = World::new().await;
    world.configure(GENERAL);
    world.add_own_server(HOSTILE, "general", ["cx33", "fsn1"]);
    world.refuse("POST /servers", HOSTILE);
    let mut davit = Serving::start(&world).await;
    davit.refresh().await;
    davit.increase("general-cx33-fsn1", 1).await.unwrap();
    let page = davit.wait_for("/", "invalid_input").await;
    assert!(
        !page.contains("<script") && !page.contains("<img"),
        "{page}"
    );

    for flags in ["", "--machines", "--output json"] {
        let text = status(&world, &davit, flags);
        assert_has(&text, "<img src=x>");
        assert_harmless(&text);
    }
    let document: Value = serde_json::from_str(&status(&world, &davit, "--output json")).unwrap();
    assert_eq!(document["machines"][0]["name"], HOSTILE);

    let page = davit.get("/").await;
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(
        policy.starts_with("default-src 'none'; style-src 'sha256-"),
        "{policy}"
    );
    assert_eq!(page.headers()["x-content-type-options"], "nosniff");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_address_is_explained() {
    let world = World::new().await;
    let nobody = format!("status --url 127.0.0.1:{}", free_port());
    assert_has(&world.davit(&nobody).failure(), "kubectl port-forward");

    let stranger = format!("status --url {}", world.hetzner_endpoint());
    assert_has(&world.davit(&stranger).failure(), "answers 40");
    let json = davit::testing::Fault::Refuse(200, "{}".to_owned());
    world.hetzner.choose_faults(move |_| Some(json.clone()));
    assert_has(&world.davit(&stranger).failure(), "is not davit's status");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs promtool"]
async fn prometheus_finds_no_fault_with_the_metrics() {
    let world = World::new().await;
    world.configure(&[GENERAL, BATCH].concat());
    let mut davit = Serving::start(&world).await;
    davit.fail_over(&world).await;
    let metrics = davit.get("/metrics").await.text().await.unwrap();
    run_with_input(
        Command::new("promtool").args(["check", "metrics"]),
        &metrics,
    )
    .success();
}
