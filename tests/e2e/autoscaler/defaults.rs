//! What `davit init` and the chart give. Only the timers are shortened.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use davit::testing::cloudstack::Offering;
use serde_json::{Value, json};

use super::bill::{TYPES, sell_twelve_types, summary};
use crate::harness::{Autoscaler, Cloud, Davit, Pods, World};
use support::{Options, eventually, eventually_within};

const THREE_LOCATIONS: &str = "--location=fsn1,nbg1,hel1";
const REGION: &str = "topology.kubernetes.io/region";
/// davit reads the stock every five minutes.
const PATIENCE: Duration = Duration::from_mins(10);

struct Site {
    autoscaler: Autoscaler,
    davit: Davit,
    world: World,
}

async fn start_world(name: &str) -> World {
    let options = Options {
        controllers: &["deployment", "replicaset", "daemonset", "disruption"],
        ..Options::default()
    };
    let world = World::start_with(name, options).await;
    sell_twelve_types(&world);
    world
}

impl Site {
    async fn start(world: World, mut config: Value, flags: &[&str]) -> Self {
        config["nodeGroups"][0]["replace"]["minAge"] = "5s".into();
        let davit = world.davit_in_cluster(&config).await;

        let flags = [&["--scale-down-unneeded-time=10s"], flags].concat();
        let mut autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, &flags);
        autoscaler.wait_for_loops(1).await;
        Self {
            autoscaler,
            davit,
            world,
        }
    }

    async fn on_hetzner(name: &str, answers: &[&str]) -> Self {
        let world = start_world(name).await;
        let config = world.init(Cloud::Hetzner, answers);
        Self::start(world, config, &[]).await
    }

    /// Waits until the pods run on just these machines, such as `2 cx23, 1 cx53`.
    async fn wait_for(&self, pods: &Pods, expected: &str) {
        eventually_within(PATIENCE, expected, async || {
            let machines = summary(&self.world.machines("general"));
            ensure!(machines == expected, "there are {machines}");
            ensure!(
                self.world.ready_count(pods).await? == pods.count,
                "not all pods run"
            );
            Ok(())
        })
        .await;
        self.world
            .note(format!("RESULT {} pods run on {expected}", pods.count));
    }

    async fn scale(&self, count: usize, expected: &str) {
        let pods = one_cpu_pods(count);
        self.world.deploy(&pods);
        self.wait_for(&pods, expected).await;
    }

    fn locations(&self) -> Vec<String> {
        let machines = self.world.machines("general").into_iter();
        let mut locations = Vec::from_iter(machines.map(|machine| machine.location));
        locations.sort();
        locations
    }
}

fn one_cpu_pods(count: usize) -> Pods {
    Pods::new("web", count).sized([1000, 512]).without_budget()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn ten_machines_come_to_hold_160_pods() {
    let site = Site::on_hetzner("ten-machines", &[THREE_LOCATIONS]).await;
    site.scale(18, "1 cx23, 1 cx53").await;
    site.scale(40, "2 cx23, 1 cx33, 2 cx53").await;
    site.scale(160, "10 cx53").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn without_prices_cloudstack_wastes_nothing_and_strands_no_pod() {
    let world = start_world("unpriced").await;
    world
        .cloudstack
        .add_offering(Offering::new("Huge Instance", 16, 32_768));
    let config = world.init(Cloud::CloudStack, &["--location=zone-1"]);
    let site = Site::start(world, config, &[]).await;

    site.scale(18, "1 Huge Instance, 1 Small Instance").await;
    let pods = one_cpu_pods(40);
    site.world.deploy(&pods);
    site.world.wait_until_running(&pods).await;
    let machines = site.world.machines("general");
    assert_eq!(machines.iter().map(|machine| machine.cpus).sum::<u32>(), 40);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn expensive_machines_go_after_a_stock_out() {
    let world = start_world("after-stock-out").await;
    let set_sold_out = |world: &World, is_sold_out: bool| {
        for (name, ..) in TYPES.iter().filter(|(name, ..)| *name != "ccx13") {
            world.hetzner.set_sold_out(name, "fsn1", is_sold_out);
            world.hetzner.set_available(name, "fsn1", !is_sold_out);
        }
    };
    set_sold_out(&world, true);
    let config = world.init(Cloud::Hetzner, &["--location=fsn1"]);
    let mut site = Site::start(world, config, &[]).await;
    site.scale(14, "7 ccx13").await;

    // A restart reads the stock at once.
    set_sold_out(&site.world, false);
    site.davit.restart(&site.world).await;
    eventually_within(PATIENCE, "the ccx13 to go", async || {
        let machines = summary(&site.world.machines("general"));
        ensure!(!machines.contains("ccx"), "there are {machines}");
        Ok(())
    })
    .await;

    site.world.wait_until_running(&one_cpu_pods(14)).await;
    assert!((2..=3).contains(&site.world.machines("general").len()));
    assert!(site.world.eviction_count() <= 20);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn two_small_pods_do_not_keep_the_machine_of_a_burst() {
    let site = Site::on_hetzner("after-burst", &[THREE_LOCATIONS]).await;
    let small = Pods::new("small", 2).sized([100, 128]);
    site.scale(15, "1 cx53").await;
    site.world.deploy(&small);
    site.world.wait_until_running(&small).await;

    site.world.deploy(&one_cpu_pods(0));
    site.wait_for(&small, "1 cx23").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_merge_survives_a_crash_after_each_drain() {
    let world = start_world("merge-crash").await;
    let config = world.init(Cloud::Hetzner, &[THREE_LOCATIONS]);
    let mut site = Site::start(world, config, &[]).await;
    for index in 0..4 {
        let pods = Pods::new(&format!("app{index}"), 1).sized([1900, 512]);
        site.world.deploy(&pods);
        site.world.wait_until_running(&pods).await;
    }

    for drained in 1..4 {
        eventually_within(PATIENCE, "a drain", async || {
            ensure!(
                site.world.kubelets.deleted_machines().len() >= drained,
                "none has ended"
            );
            Ok(())
        })
        .await;
        site.davit.restart(&site.world).await;
    }

    site.wait_for(&Pods::new("app0", 1), "1 cx43").await;
    let taints = ["get", "nodes", "--output=jsonpath={..taints}"];
    // The last old Node outlives its machine by a moment.
    eventually_within(Duration::from_secs(15), "the taints to go", async || {
        let found = site.world.plane.kubectl(&taints);
        ensure!(!found.contains("davit-"), "{found}");
        Ok(())
    })
    .await;
    assert_eq!(site.world.hetzner.accepted_create_count(), 5);
    assert_eq!(site.world.eviction_count(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_zone_spread_gets_every_location_and_keeps_it() {
    for policy in ["DoNotSchedule", "ScheduleAnyway"] {
        let mut site = Site::on_hetzner(&format!("spread-{policy}"), &[THREE_LOCATIONS]).await;
        let world = &site.world;

        // A real Node registers some time before it takes pods.
        let starting = json!([{"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}]);
        world
            .kubelets
            .edit_new_nodes(move |_, node| node["spec"]["taints"] = starting.clone());

        let mut pods = Pods::new("web", 6).sized([100, 128]);
        pods.spec["topologySpreadConstraints"] = json!([{
            "maxSkew": 1,
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": policy,
            "labelSelector": {"matchLabels": {"app": "web"}},
        }]);
        world.deploy(&pods);
        world.wait_for_size("general", 3).await;
        assert_eq!(site.locations(), ["fsn1", "hel1", "nbg1"]);

        let selector = format!("--selector={REGION}");
        world.plane.kubectl(&[
            "taint",
            "nodes",
            &selector,
            "node.cilium.io/agent-not-ready-",
        ]);
        let hosts = BTreeSet::from_iter(world.wait_until_scheduled(&pods).await);
        if policy == "DoNotSchedule" {
            assert_eq!(hosts.len(), 3);
        }

        site.autoscaler.wait_for_loops(12).await;
        let later = BTreeSet::from_iter(site.world.nodes_of(&pods).await.unwrap());
        assert!(later == hosts && site.world.eviction_count() == 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_minimum_of_three_is_in_three_locations() {
    let world = start_world("spread-minimum").await;
    let mut config = world.init(Cloud::Hetzner, &[THREE_LOCATIONS]);
    config["nodeGroups"][0]["minSize"] = 3.into();
    let mut site = Site::start(world, config, &[]).await;

    site.world.wait_for_size("general", 3).await;
    site.autoscaler.wait_for_loops(10).await;
    assert_eq!(site.locations(), ["fsn1", "hel1", "nbg1"]);
    assert_eq!(site.world.hetzner.accepted_create_count(), 3);
}

/// The cooldown is the stock ten minutes unless the chart changes it, and the test is shorter.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn neither_growth_elsewhere_nor_a_large_daemon_set_keeps_an_empty_node() {
    let world = start_world("empty-nodes").await;
    let mut config = world.init(Cloud::Hetzner, &["--location=fsn1"]);
    let mut ci = config["nodeGroups"][0].clone();
    ci["name"] = "ci".into();
    ci["labels"] = json!({"pool": "ci"});
    ci["userData"] = crate::harness::user_data("ci").into();
    ci.as_object_mut().unwrap().remove("userDataFile");
    config["nodeGroups"][0]["labels"] = json!({"pool": "general"});
    config["nodeGroups"].as_array_mut().unwrap().push(ci);

    let labels = json!({"app": "agent"});
    let spec = Pods::new("agent", 0)
        .sized([1200, 128])
        .select("pool", "general")
        .spec;
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let daemon_set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "agent"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    world.plane.apply(&daemon_set.to_string());
    let site = Site::start(world, config, &[]).await;
    let world = &site.world;

    let web = Pods::for_pool("general", 1).sized([100, 128]);
    world.create(&web).await;
    site.wait_for(&web, "1 cx23").await;
    world.delete(&web).await;

    let job = Pods::for_pool("ci", 1);
    world.create(&job).await;
    world.wait_for_size("ci", 1).await;
    world.wait_for_size("general", 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn scaling_goes_on_when_the_expander_is_down() {
    let world = start_world("no-expander").await;
    let config = world.init(Cloud::Hetzner, &[THREE_LOCATIONS]);
    let nowhere = format!("--grpc-expander-url=127.0.0.1:{}", support::free_port());
    let site = Site::start(
        world,
        config,
        &[&nowhere, "--expander=priority,grpc,least-waste"],
    )
    .await;

    site.scale(16, "1 cx53").await;
    assert!(site.autoscaler.process.log().contains("GRPC call failed"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_burst_of_5000_pods_over_36_members_is_ordered() {
    let world = start_world("large-burst").await;
    world.kubelets.set_joining("general", false);
    world
        .hetzner
        .set_quota(davit::testing::hetzner::Quota::Servers, None);
    let mut config = world.init(Cloud::Hetzner, &[THREE_LOCATIONS, "--max-size=500"]);
    config["nodeGroups"][0]["hetzner"]["spread"] = false.into();
    // A network holds 100 servers. If the autoscaler gives up on the expander after its 5 s,
    // `least-waste` orders more than that.
    config["nodeGroups"][0]["hetzner"]["networks"] = json!([]);

    let mut pods = Pods::new("batch", 5000).sized([100, 128]);
    pods.spec["containers"][0]["args"] = json!(["x".repeat(1500)]);
    world.create(&pods).await;
    world.wait_until_unschedulable(&pods).await;

    // Without the tiers, every member is an option.
    let site = Site::start(world, config, &["--expander=grpc,least-waste"]).await;
    eventually("the burst to be ordered", async || {
        let cpus: u32 = site
            .world
            .machines("general")
            .iter()
            .map(|machine| machine.cpus)
            .sum();
        ensure!(cpus >= 500, "{cpus} CPUs are");
        Ok(())
    })
    .await;

    let log = site.autoscaler.process.log();
    assert!(log.contains("to server with 36 options") && !log.contains("filtered out all options"));
    let status = std::fs::read_to_string(format!("/proc/{}/status", site.davit.process.id()));
    let status = status.unwrap_or_default();
    let peak = status.lines().find(|line| line.starts_with("VmHWM"));
    let answered = !log.contains("GRPC call failed");
    site.world.note(format!(
        "RESULT {peak:?}, answered in time: {answered}, {}",
        summary(&site.world.machines("general"))
    ));
}
