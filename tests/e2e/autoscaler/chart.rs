//! The programs with the arguments, files and rights that the chart gives them.

use serde_json::{Value, json};

use crate::harness::{
    Autoscaler, Pods, Release, SHORT_TIMERS, World, cloudstack_group, extra_args, hetzner_group,
    user_data,
};
use support::{Authority, Options, Process};

async fn start(name: &str) -> World {
    let options = Options {
        controllers: Release::CONTROLLERS,
        ..Options::default()
    };
    World::start_with(name, options).await
}

/// Two clouds, whose keys and user data come from the Secret.
fn install<'a>(world: &'a World, mut values: Value) -> Release<'a> {
    let general = json!({
        "machineType": ["cx23", "cpx22"],
        "location": ["fsn1", "nbg1"],
        "userData": null,
        "userDataFile": "general.sh",
    });
    values["config"] = world.config(&[
        hetzner_group("general", general),
        cloudstack_group("batch", json!({"minSize": 1})),
    ]);
    let hetzner = &mut values["config"]["clouds"]["hetzner"]["hetzner"];
    hetzner.as_object_mut().unwrap().remove("tokenFile");
    let cloud_config = std::fs::read_to_string(world.dir().join("cloud-config")).unwrap();
    let files = json!({"general.sh": user_data("general"), "cloud-config": cloud_config});
    Release::install(world, values, files)
}

#[track_caller]
fn assert_never_forbidden(process: &Process) {
    let log = process.log();
    let denial = log.lines().find(|line| line.contains(" is forbidden: "));
    assert_eq!(denial, None);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_release_scales_up_and_down_as_its_service_account() {
    let world = start("chart").await;
    let release = install(
        &world,
        json!({"autoscaler": {"extraArgs": extra_args(SHORT_TIMERS)}}),
    );
    let [replica] = release.replicas().await;
    // As in a pod, the autoscaler is started second, and does not wait until davit is ready.
    let (davit, autoscaler) =
        tokio::join!(biased; replica.start_davit(), async { replica.start_autoscaler() });
    world.wait_for_size("batch", 1).await;

    world.hetzner.set_sold_out("cx23", "fsn1", true);
    let pods = Pods::for_pool("general", 3);
    world.create(&pods).await;
    world.wait_until_scheduled(&pods).await;
    let mut servers = world.wait_for_size("general", 3).await;
    for server in &servers {
        // The second member, by the chart's priorities.
        assert_eq!((&*server.machine_type, &*server.location), ("cx23", "nbg1"));
    }

    // A drain needs rights that the removal of an empty node does not.
    let drained = servers.remove(1).name;
    let tenant = Pods::new("tenant", 1).request("cpu", "100m");
    world.create(&tenant.on_node(&drained)).await;
    world.delete_on_node(&pods, &drained).await;
    assert_eq!(world.wait_for_size("general", 2).await, servers);
    world.delete(&pods).await;
    world.wait_for_size("general", 0).await;
    assert_never_forbidden(&autoscaler.process);
    assert_never_forbidden(&davit.process);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn the_second_replica_carries_on_when_the_leader_dies() {
    let world = start("chart-replicas").await;
    let values = json!({"replicas": 2, "autoscaler": {"extraArgs": extra_args(SHORT_TIMERS)}});
    let release = install(&world, values);
    let [first, second] = release.replicas().await;
    let (old_davit, new_davit) = (first.start_davit().await, second.start_davit().await);
    let leader = first.start_autoscaler();

    let before = Pods::for_pool("general", 2);
    world.create(&before).await;
    world.wait_until_scheduled(&before).await;
    world.wait_for_size("batch", 1).await;
    assert!(old_davit.process.log().contains("now active"));
    assert!(!new_davit.process.log().contains("now active"));

    drop(leader);
    release.set_lease_holder(&first);
    world.note("the leading autoscaler is killed, and its davit runs on");
    let successor = second.start_autoscaler();
    let after = Pods::new("after", 1).select("pool", "general");
    world.create(&after).await;
    new_davit.wait_for_log("now active").await;
    world.note(format!("{} is active", second.name()));
    let transitions = release.get("leases")["items"][0]["spec"]["leaseTransitions"].take();
    assert_eq!(transitions, 1);

    world.wait_until_scheduled(&after).await;
    world.delete(&before).await;
    world.delete(&after).await;
    world.wait_for_size("general", 0).await;
    assert_eq!(world.hetzner.count("POST /servers"), 3);
    assert_eq!(world.hetzner.count("DELETE /servers/{id}"), 3);
    assert_eq!(world.cloudstack.deploys().len(), 1);
    assert_never_forbidden(&successor.process);
    assert_never_forbidden(&new_davit.process);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn davit_alone_serves_only_the_autoscaler_that_has_the_charts_certificate() {
    let world = start("chart-alone").await;
    let release = install(&world, json!({"autoscaler": {"enabled": false}}));
    let [replica] = release.replicas().await;
    let davit = replica.start_davit().await;

    // The container that the official chart makes of the values in the notes.
    let (_, values) = release.notes.split_once("with these values:").unwrap();
    let values: Value = serde_saphyr::from_str(values).unwrap();
    let mut args = vec![
        format!(
            "--cloud-provider={}",
            values["cloudProvider"].as_str().unwrap()
        ),
        "--namespace=scaling".to_owned(),
    ];
    for (flag, value) in values["extraArgs"].as_object().unwrap() {
        let value = value.as_str().map_or(value.to_string(), str::to_owned);
        let (flag, _number) = flag.split_once('_').unwrap_or((flag, ""));
        args.push(format!("--{flag}={value}"));
    }
    let container = json!({"args": args, "volumeMounts": values["extraVolumeMounts"]});
    let official = || {
        let mut command = world.autoscaler_command();
        replica.configure(&mut command, &container, &values["extraVolumes"]);
        command.arg("--kubeconfig").arg(world.plane.kubeconfig());
        command.args(SHORT_TIMERS);
        command
    };
    let pods = Pods::for_pool("general", 2);
    world.create(&pods).await;

    let command = official();
    let foreign = Authority::new("another cluster").issue("cluster-autoscaler", &[]);
    let mounted = |file: &str| format!("{}/etc/autoscaler/{file}", replica.name());
    world.write(&mounted("tls.crt"), foreign.certificate);
    world.write(&mounted("tls.key"), foreign.key);
    let mut stranger = Autoscaler::spawn(&world, "foreign-autoscaler", command);
    stranger
        .wait_for_log("Failed to refresh cloud provider")
        .await;
    stranger.wait_for_loops(3).await;
    drop(stranger);
    assert!(!davit.process.log().contains("now active"));
    assert_eq!(world.hetzner.count("POST /servers"), 0);
    world.note("an autoscaler with another authority's certificate gets nothing");

    let _autoscaler = Autoscaler::spawn(&world, "autoscaler", official());
    world.note("an autoscaler starts with the chart's certificate");
    world.wait_until_scheduled(&pods).await;
    for server in world.wait_for_size("general", 2).await {
        assert_eq!((&*server.machine_type, &*server.location), ("cx23", "fsn1"));
    }
    world.delete(&pods).await;
    world.wait_for_size("general", 0).await;
    assert_never_forbidden(&davit.process);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn the_values_of_init_scale_a_group_and_the_status_shows_a_backoff() {
    let world = start("init").await;
    let config = world.config(&[hetzner_group("general", json!({}))]);
    let endpoint = config["clouds"]["hetzner"]["hetzner"]["endpoint"]
        .as_str()
        .unwrap();
    let mut init = std::process::Command::new(env!("CARGO_BIN_EXE_davit"));
    init.env_clear().current_dir(world.dir());
    init.envs([
        ("HCLOUD_ENDPOINT", endpoint),
        ("HCLOUD_TOKEN", davit::testing::hetzner::TOKEN),
    ]);
    world.write("general.sh", user_data("general"));
    init.args([
        "init",
        "--yes",
        "--format=helm",
        "--output=-",
        "--machine-type=cx23",
        "--cloud=hetzner",
        "--location=fsn1",
        "--network=nodes",
    ]);
    init.args([
        "--user-data-file=general.sh",
        "--cluster",
        config["cluster"].as_str().unwrap(),
    ]);
    let mut values: Value = serde_saphyr::from_str(&support::run(&mut init).success()).unwrap();
    values["autoscaler"]["extraArgs"] = extra_args(SHORT_TIMERS);
    let release = Release::install(&world, values, json!({"general.sh": user_data("general")}));
    let [replica] = release.replicas().await;
    let (davit, _autoscaler) = (replica.start_davit().await, replica.start_autoscaler());
    let pods = Pods::new("first", 1);
    world.create(&pods).await;
    world.wait_until_scheduled(&pods).await;

    world.hetzner.set_sold_out("cx23", "fsn1", true);
    world
        .create(&Pods::new("more", 2).request("cpu", "1500m"))
        .await;
    support::eventually("the backoff", async || {
        let status = davit.status().await;
        let backoff = &status["autoscaler"]["members"]["general"]["backoff"];
        anyhow::ensure!(
            backoff.as_str().is_some_and(|it| !it.is_empty()),
            "{}",
            status["autoscaler"]
        );
        Ok(())
    })
    .await;
    let metrics = davit.get("/metrics").await.unwrap();
    assert!(
        metrics.contains(
            r#"davit_member_avoided{group="general",member="general",reason="backoff"} 1"#
        )
    );
    assert_never_forbidden(&davit.process);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_cnis_taint_costs_no_second_server_whether_or_not_the_group_lists_it() {
    const TAINT: &str = "node.cilium.io/agent-not-ready";
    let world = start("cni-taint").await;
    world.kubelets.edit_new_nodes(|_, node| {
        node["spec"]["taints"] = json!([{"key": TAINT, "value": "true", "effect": "NoExecute"}]);
    });
    let listed = json!({"taints": [format!("{TAINT}=true:NoExecute")]});
    let mut config = world.config(&[
        hetzner_group("listed", listed),
        hetzner_group("silent", json!({})),
    ]);
    config["clouds"]["hetzner"]["hetzner"]["tokenFile"] = "HCLOUD_TOKEN".into();
    let values = json!({"config": config, "autoscaler": {"extraArgs": {"scan-interval": "1s"}}});
    let release = Release::install(&world, values, json!({}));
    let [replica] = release.replicas().await;
    let (_davit, _autoscaler) = (replica.start_davit().await, replica.start_autoscaler());

    let pods = ["listed", "silent"].map(|group| Pods::for_pool(group, 1));
    for (pods, group) in pods.iter().zip(["listed", "silent"]) {
        world.create(pods).await;
        world.wait_for_size(group, 1).await;
    }
    tokio::time::sleep(std::time::Duration::from_secs(30)).await;

    for server in ["listed", "silent"]
        .into_iter()
        .flat_map(|group| world.machines(group))
    {
        world
            .plane
            .kubectl(&["taint", "node", &server.name, &format!("{TAINT}-")]);
    }
    for pods in &pods {
        world.wait_until_scheduled(pods).await;
    }
    assert_eq!(world.hetzner.count("POST /servers"), 2);
}
