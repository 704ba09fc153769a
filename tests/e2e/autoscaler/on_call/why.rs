//! `davit why`, `nodes` and `plan`, in situations whose true cause the test has set up.

use super::*;
use crate::harness::{Pods, SHORT_TIMERS, hetzner_group, names};

const REGION: &str = "topology.kubernetes.io/region";

/// Waits until the group gives this cause for the first of the pods, with these words.
async fn expect_cause(world: &World, pods: &Pods, group: &str, [cause, words]: [&str; 2]) {
    let args = format!("why pod {}-0", pods.app);
    eventually(
        &format!("{} to be pending for {cause}", pods.app),
        async || {
            let (answer, code) = laptop_json(world, &args);
            let mut groups = answer["groups"].as_array().into_iter().flatten();
            let line = groups
                .find(|line| line["group"] == group)
                .unwrap_or(&Value::Null);
            let text = line["text"].as_str().unwrap_or_default();
            ensure!(line["cause"] == cause && text.contains(words), "{answer:#}");
            ensure!(
                code == if cause == "on-its-way" { 0 } else { 3 },
                "{code}: {answer:#}"
            );

            world.note(format!("RESULT {cause}: {text}"));
            Ok(())
        },
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn why_pod_names_what_rules_a_group_out_or_holds_it_back() {
    let world = start_world("why-pod").await;
    let config = world.config(&[
        hetzner_group("general", json!({"machineType": ["cx23", "cx43"]})),
        hetzner_group("tainted", json!({"taints": ["gpu=yes:NoSchedule"]})),
        hetzner_group("full", json!({"maxSize": 1})),
        hetzner_group("limited", json!({"limits": {"cpu": 1}})),
        hetzner_group("capped", json!({"maxHourlyCost": 0.001})),
        hetzner_group("paused", json!({})),
        hetzner_group("sold-out", json!({"machineType": "cx33"})),
        hetzner_group("backoff", json!({"machineType": "cpx32"})),
        hetzner_group("slow", json!({})),
        hetzner_group("broken", json!({"image": "no-such-image"})),
    ]);
    world.hetzner.set_sold_out("cx33", "fsn1", true);
    world.kubelets.set_joining("slow", false);
    let flags = [SHORT_TIMERS, &["--initial-node-group-backoff-duration=20m"]].concat();
    let release = install(&world, config, 1, &flags);
    let [replica] = release.replicas().await;
    let (mut davit, _autoscaler) = start_leader(&replica).await;
    wait_for_words(&world, "why pod", "No pod is unschedulable").await;
    laptop(&world, "pause paused").success();

    let tenant = Pods::new("tenant", 1).select("pool", "full");
    world.create(&tenant).await;
    world.wait_until_scheduled(&tenant).await;
    create_volume(&world, "far", [REGION, "hel1"]);

    let in_general = |app: &str, key: &str, value: Value| {
        let mut pods = Pods::new(app, 1).select("pool", "general");
        pods.spec[key] = value;
        pods
    };
    let near_tenant =
        json!([{"topologyKey": REGION, "labelSelector": {"matchLabels": {"app": "tenant"}}}]);
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": near_tenant}});
    let spread = json!([{
        "topologyKey": "example.com/rack",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "spread"}},
    }]);
    let huge = Pods::new("huge", 1)
        .select("pool", "general")
        .request("cpu", "64");
    let for_pool = |pool| Pods::for_pool(pool, 1);

    let situations = [
        (
            huge,
            "general",
            ["resource", "requests 64 of cpu, and only 8 would"],
        ),
        (
            Pods::new("picky", 1).select("disk", "ssd"),
            "general",
            ["node-selector", "affinity on disk"],
        ),
        (
            for_pool("tainted"),
            "tainted",
            ["taint", "gpu=yes:NoSchedule"],
        ),
        (
            in_general("far", "volumes", mount("far")),
            "general",
            ["volume-topology", "PersistentVolume far"],
        ),
        (
            in_general("lost", "volumes", mount("lost")),
            "general",
            ["unbound-claim", "default/lost"],
        ),
        (
            in_general("apart", "affinity", apart),
            "general",
            ["anti-affinity", REGION],
        ),
        (
            in_general("spread", "topologySpreadConstraints", spread),
            "general",
            ["spread-label", "example.com/rack"],
        ),
        (for_pool("full"), "full", ["max-size", "raise `maxSize`"]),
        (for_pool("limited"), "limited", ["limits", "`limits`"]),
        (
            for_pool("capped"),
            "capped",
            ["spend-cap", "raise `maxHourlyCost`"],
        ),
        (for_pool("paused"), "paused", ["paused", "paused by admin"]),
        (
            for_pool("sold-out"),
            "sold-out",
            ["out-of-stock", "tries again in"],
        ),
        (
            for_pool("broken"),
            "broken",
            ["unresolved", "no-such-image"],
        ),
        (for_pool("slow"), "slow", ["on-its-way", "slow-"]),
    ];
    for (pods, ..) in &situations {
        world.create(pods).await;
    }
    for (pods, group, expected) in &situations {
        expect_cause(&world, pods, group, *expected).await;
    }

    // A restart ends davit's own pause after a stock-out, and the autoscaler's backoff stays.
    world.hetzner.set_sold_out("cpx32", "fsn1", true);
    let backoff = for_pool("backoff");
    world.create(&backoff).await;
    expect_cause(&world, &backoff, "backoff", ["out-of-stock", "cpx32"]).await;
    wait_for_words(&world, "status", "Group backoff cannot grow").await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    world.hetzner.set_sold_out("cpx32", "fsn1", false);
    davit.restart(&world).await;
    expect_cause(
        &world,
        &backoff,
        "backoff",
        ["backoff", "the autoscaler is backing off"],
    )
    .await;

    let mut gated = for_pool("gated");
    gated.spec["schedulingGates"] = json!([{"name": "example.com/quota"}]);
    world.create(&gated).await;
    wait_for_words(&world, "why pod gated-0", "check its scheduling gates").await;
    wait_for_words(
        &world,
        "why pod default/tenant-0",
        "is scheduled to the Node full-",
    )
    .await;
    assert_eq!(wait_for_words(&world, "why pod", "default/huge-0").await, 3);
    assert_has(
        &laptop(&world, "why pod nobody").failure(),
        "there is no pod",
    );

    wait_for_words(&world, "status", "7 pending pods fit no group").await;
    let metrics = davit.get("/metrics").await.unwrap();
    assert_has(&metrics, r#"davit_pending_pods{state="unfit"} 7"#);
    assert_eq!(davit.status().await["verdict"]["level"], "problem");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn why_node_names_what_keeps_a_node_and_plan_what_a_config_would_do() {
    let world = start_world("why-node").await;
    let small_saving = json!({
        "machineType": ["cx33", "cx23"],
        "location": "fsn1",
        "price": {"cx33": 0.010, "cx23": 0.009},
        "strategy": "cheapest",
        "replace": {"cheaper": true, "minAge": 0},
    });
    let mut groups = ["pinned", "busy", "alone", "data", "idle", "shielded"]
        .map(|name| hetzner_group(name, json!({})))
        .to_vec();
    groups.push(hetzner_group("minimum", json!({"minSize": 1})));
    groups.push(hetzner_group("young", json!({"minLifetime": "3h"})));
    groups.push(hetzner_group("large", small_saving));

    let release = install(&world, world.config(&groups), 1, &["--scan-interval=1s"]);
    let [replica] = release.replicas().await;
    let davit = replica.start_davit().await;
    replica.connect();
    let members = [
        "pinned", "busy", "alone", "data", "idle", "shielded", "minimum", "young",
    ];
    let mut orders = members.map(|member| (member, 1)).to_vec();
    orders.push(("large-cx33-fsn1", 1));
    davit.order(&orders).await;
    for group in &groups {
        world
            .wait_for_size(group["name"].as_str().unwrap(), 1)
            .await;
    }
    let node = |group: &str| names(&world.machines(group)).remove(0);

    let small = |group: &str| {
        Pods::for_pool(group, 1)
            .request("cpu", "100m")
            .request("memory", "64Mi")
    };
    for pods in [
        Pods::for_pool("busy", 1),
        small("alone"),
        small("large"),
        small("pinned"),
    ] {
        world.create(&pods).await;
        world.wait_until_running(&pods).await;
    }
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    let container =
        json!({"name": "agent", "image": "agent", "resources": {"requests": {"cpu": "250m"}}});
    let agent = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "agent", "ownerReferences": [owner]},
        "spec": {"nodeName": node("busy"), "containers": [container]},
    });
    world.plane.apply(&agent.to_string());

    let not_safe = "cluster-autoscaler.kubernetes.io/safe-to-evict=false";
    world
        .plane
        .kubectl(&["annotate", "--overwrite", "pod/pinned-0", not_safe]);
    let disabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled=true";
    world
        .plane
        .kubectl(&["annotate", "node", &node("shielded"), disabled]);
    create_volume(&world, "local", ["kubernetes.io/hostname", &node("data")]);
    wait_for_words(
        &world,
        &format!("why node {}", node("idle")),
        "no autoscaler is calling",
    )
    .await;
    let _autoscaler = replica.start_autoscaler();

    for (group, words) in [
        (
            "pinned",
            "pod default/pinned-0 is annotated as not safe to evict",
        ),
        // The chart has the DaemonSet's 250m left out, so it is 1500m of 1750m.
        ("busy", "request 86% of its CPU"),
        (
            "alone",
            "pod default/alone-0 has no other Node to go to because of its node selector on pool",
        ),
        ("data", "the local volume local of the claim default/local"),
        ("idle", "the autoscaler has found it unneeded for"),
        ("shielded", "scale-down-disabled"),
        ("minimum", "at its minimum of 1; lower `minSize`"),
        ("young", "`minLifetime` or `holdPaidHour` holds it"),
        ("large", "large-cx23-fsn1 could run its pods and save 10%"),
    ] {
        wait_for_words(&world, &format!("why node {}", node(group)), words).await;
    }
    assert_has(
        &laptop(&world, "why node nothing").failure(),
        "there is no Node",
    );

    wait_for_words(&world, "nodes", "█████████░ 88%").await;
    let (list, _) = laptop_json(&world, "nodes");
    let rows = list["nodes"].as_array().unwrap();
    let busy = rows.iter().find(|row| row["name"] == node("busy")).unwrap();
    assert_eq!(
        (&busy["usage"]["pods"], &busy["machineType"]),
        (&json!(2), &json!("cpx22"))
    );
    assert_eq!(rows.len(), groups.len() + 1);

    // A new type for three groups, a minimum for one, and one group less.
    for group in &mut groups[..2] {
        group["machineType"] = "cx33".into();
        group["replace"] = json!({"drifted": true});
    }
    groups[2]["machineType"] = "cx33".into();
    groups[6]["minSize"] = 2.into();
    groups.pop();
    world.write("next.yaml", world.config(&groups).to_string());
    let writes = world.hetzner.accepted_create_count();

    assert_eq!(
        wait_for_words(&world, "plan --config next.yaml", "Cost: from").await,
        3
    );
    let text = laptop(&world, "plan --config next.yaml").stdout;
    for expected in [
        format!(
            "blocked  {} (drifted) would wait for its Node to become drainable: pod default/pinned-0",
            node("pinned")
        ),
        format!("replace  1 machine (drifted) with busy: {}", node("busy")),
        "keep     1 machine that would differ".to_owned(),
        "buy      1 of minimum".to_owned(),
        "Left over: 1 machine of the group large".to_owned(),
    ] {
        assert_has(&text, &expected);
    }
    assert_eq!(world.hetzner.accepted_create_count(), writes);
    laptop(&world, "plan --config davit.yaml").success();

    // The installed config names files that only the cluster's Secret has.
    let installed = release.kubectl(&["get", "configmap/davit", "-ojsonpath={.data.davit\\.yaml}"]);
    world.write("installed.yaml", installed);
    let output = laptop(&world, "plan --config installed.yaml");
    assert_has(&output.stderr, "Reading from the Secrets of davit's pod");
    assert!(!output.stderr.contains(davit::testing::hetzner::TOKEN));
    assert_eq!(
        output.success(),
        laptop(&world, "plan --config davit.yaml").stdout
    );
}
