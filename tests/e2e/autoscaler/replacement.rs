//! Rolls, repairs and savings, with Deployments under a disruption budget of one.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use super::bill::{TYPES, twelve_types};
use crate::harness::{
    Autoscaler, Davit, Pods, SHORT_TIMERS, World, cloudstack_group, hetzner_group, names, user_data,
};
use support::{Options, eventually, eventually_within};

/// A roll takes about a minute for each machine, and stock is read every few minutes.
const PATIENCE: Duration = Duration::from_secs(12 * 60);
/// Before 1.35 the autoscaler takes a younger unready Node to be starting, and leaves it alone.
const START_UP_TIME: Duration = Duration::from_secs(15 * 60);

/// Three full Nodes in a group whose minimum and maximum are 3.
struct Scene {
    autoscaler: Autoscaler,
    davit: Davit,
    world: World,
    group: Value,
    pods: Pods,
    old: Vec<String>,
}

async fn start_world(name: &str) -> World {
    let controllers = &["deployment", "replicaset", "disruption"];
    World::start_with(
        name,
        Options {
            controllers,
            ..Options::default()
        },
    )
    .await
}

impl Scene {
    async fn start(
        name: &str,
        group_of: fn(&str, Value) -> Value,
        replace: Value,
        flags: &[&str],
    ) -> Self {
        let world = start_world(name).await;
        let mut group = group_of(
            "web",
            json!({"minSize": 3, "maxSize": 3, "replace": replace}),
        );
        group["replace"]["minAge"] = 0.into();
        let config = world.config(std::slice::from_ref(&group));
        let davit = world.davit_in_cluster(&config).await;
        let autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, flags);
        let machines = world.wait_for_size("web", 3).await;
        let cpu = format!("{}m", machines[0].cpus * 950);
        let pods = Pods::for_pool("web", 3)
            .request("cpu", &cpu)
            .request("memory", "100Mi");
        world.deploy(&pods);
        world.wait_until_scheduled(&pods).await;
        eventually("the pods to run", async || {
            ensure!(world.ready_count(&pods).await? == 3, "they do not");
            Ok(())
        })
        .await;
        let old = names(&machines);
        Self {
            autoscaler,
            davit,
            world,
            group,
            pods,
            old,
        }
    }

    fn change_user_data(&mut self, comment: &str) {
        self.group["userData"] = format!("{}# {comment}\n", user_data("web")).into();
        let config = self.world.config(std::slice::from_ref(&self.group));
        self.world.write("davit.yaml", format!("{config:#}"));
        self.world.note("the user data changes");
    }

    /// Follows the roll to its end, and kills davit once in each of these steps.
    async fn follow_roll(&mut self, mut kill_in: Vec<&str>) {
        let (world, began) = (&self.world, Instant::now());
        loop {
            let machines = names(&world.machines("web"));
            assert!(machines.len() <= 4, "{machines:?}");
            let ready = world.ready_count(&self.pods).await.unwrap();
            assert!(ready >= 2, "only {ready} pods are ready");
            let status = self.davit.status().await;
            if ready == 3 && !machines.iter().any(|it| self.old.contains(it)) {
                break;
            }
            assert!(began.elapsed() < PATIENCE, "{:#}", status["replacements"]);
            if kill_in
                .first()
                .is_some_and(|it| status["replacements"][0]["step"] == *it)
            {
                world.note(format!("davit is killed while {}", kill_in.remove(0)));
                self.davit.restart(world).await;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        world.note(format!(
            "RESULT the roll took {} s",
            began.elapsed().as_secs()
        ));
        assert_eq!(kill_in, [""; 0]);
        self.autoscaler.wait_for_loops(2).await;
        world.wait_for_size("web", 3).await;
        assert_eq!(names(&world.kubelets.deleted_machines()), self.old);
        self.assert_no_taint("davit-");
    }

    fn assert_no_taint(&self, part: &str) {
        let taints = ["get", "nodes", "--output=jsonpath={..taints}"];
        let taints = self.world.plane.kubectl(&taints);
        assert!(!taints.contains(part), "{taints}");
    }

    async fn wait_for_setback(&self, words: &str) {
        eventually("the replacement to be given up", async || {
            let status = self.davit.status().await;
            let first = &status["replacements"][0];
            let waits_for = first["waitsFor"].as_str().unwrap_or_default();
            ensure!(
                first["stuck"] == true && waits_for.contains(words),
                "{first}"
            );
            Ok(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn new_user_data_rolls_three_full_nodes_with_the_charts_own_flags() {
    let mut scene = Scene::start("roll", hetzner_group, json!({"drifted": true}), &[]).await;
    scene.change_user_data("new");
    scene.follow_roll(Vec::new()).await;
    assert_eq!(scene.world.hetzner.accepted_create_count(), 6);
    let events = ["get", "events", "-A", "--output=jsonpath={..reason}"];
    let events = scene.world.plane.kubectl(&events);
    for reason in ["Replacing", "Retiring", "Replaced"] {
        assert_eq!(
            events.split(' ').filter(|it| *it == reason).count(),
            3,
            "{events}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_roll_outlasts_davits_death_in_any_step() {
    let replace = json!({"drifted": true});
    let mut scene = Scene::start("roll-killed", hetzner_group, replace, SHORT_TIMERS).await;
    scene.world.hetzner.set_latency(Duration::from_millis(300));
    scene.change_user_data("new");
    scene
        .follow_roll(vec!["ordering", "draining", "booting", "draining"])
        .await;
    assert_eq!(scene.world.hetzner.accepted_create_count(), 6);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn cloudstack_rolls_too() {
    let replace = json!({"drifted": true});
    let mut scene = Scene::start("roll-vms", cloudstack_group, replace, SHORT_TIMERS).await;
    scene.change_user_data("new");
    scene.follow_roll(vec!["booting"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn user_data_that_never_joins_costs_one_machine_and_no_old_node() {
    roll_in_vain("never-joins", support::PATIENCE, |scene| {
        scene.world.kubelets.set_joining("web", false)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_successor_that_stays_uninitialised_costs_one_machine_and_no_old_node() {
    roll_in_vain(
        "stays-uninitialised",
        START_UP_TIME + PATIENCE,
        keep_uninitialised,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn an_uninitialised_successor_of_another_type_costs_no_old_node_either() {
    roll_in_vain("other-type", START_UP_TIME + PATIENCE, |scene| {
        keep_uninitialised(scene);
        scene.group["machineType"] = "cpx32".into();
    })
    .await;
}

fn keep_uninitialised(scene: &mut Scene) {
    scene.world.kubelets.edit_new_nodes(|_, node| {
        let key = "node.cloudprovider.kubernetes.io/uninitialized";
        node["spec"]["taints"] = json!([{"key": key, "effect": "NoSchedule"}]);
    });
}

async fn roll_in_vain(name: &str, removal_time: Duration, spoil_new_machines: fn(&mut Scene)) {
    // The autoscaler counts a Node with a start-up taint as unready.
    let timers = [
        "--max-node-provision-time=30s",
        "--scale-down-unready-time=5s",
    ];
    let flags = [SHORT_TIMERS, &timers].concat();
    let replace = json!({"drifted": true, "budget": 3});
    let mut scene = Scene::start(name, hetzner_group, replace, &flags).await;
    // Idle Nodes would be the first to go, if the successor counted towards the minimum.
    scene.world.plane.kubectl(&["delete", "deployment", "web"]);
    scene.world.delete(&scene.pods).await;
    spoil_new_machines(&mut scene);
    scene.change_user_data("broken");
    scene.wait_for_setback("never became Ready").await;
    let deleted = scene.world.wait_for_a_deletion_within(removal_time).await;
    assert!(deleted[0].marks.contains_key("davit/replaces"));
    scene.davit.restart(&scene.world).await;
    scene.wait_for_setback("never became Ready").await;
    scene.autoscaler.wait_for_loops(15).await;
    assert_eq!(names(&scene.world.machines("web")), scene.old);
    assert_eq!(scene.world.hetzner.accepted_create_count(), 4);
    scene.assert_no_taint("davit-retiring");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_dead_node_at_the_minimum_is_replaced() {
    let replace = json!({"unreadyFor": "5s"});
    let scene = Scene::start("repair", hetzner_group, replace, SHORT_TIMERS).await;
    let (world, dead) = (&scene.world, &scene.old[0]);
    world.kubelets.kill(dead).await;
    // The taint manager does this after five minutes.
    world.delete_on_node(&scene.pods, dead).await;
    let deleted = world.wait_for_a_deletion_within(START_UP_TIME + PATIENCE);
    assert_eq!(names(&deleted.await), [dead.as_str()]);
    world.wait_for_size("web", 3).await;
    eventually("the third pod to run again", async || {
        ensure!(world.ready_count(&scene.pods).await? == 3, "it does not");
        Ok(())
    })
    .await;
    assert_eq!(world.hetzner.accepted_create_count(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_blocked_node_buys_nothing_and_a_drain_that_does_not_happen_is_put_back() {
    let replace = json!({"drainTimeout": "15s"});
    let scene = Scene::start("blocked", hetzner_group, replace, SHORT_TIMERS).await;
    let (world, node) = (&scene.world, &scene.old[0]);
    // Only the autoscaler's simulation can tell that this pod fits nowhere else.
    let pinned = Pods::new("pinned", 1)
        .request("cpu", "10m")
        .select("kubernetes.io/hostname", node);
    world.deploy(&pinned);
    world.wait_until_scheduled(&pinned).await;
    let annotate = |text| {
        world
            .plane
            .kubectl(&["annotate", "pods", "--selector=app=pinned", text])
    };
    annotate("cluster-autoscaler.kubernetes.io/safe-to-evict=false");
    world
        .plane
        .kubectl(&["annotate", "node", node, "davit/replace=true"]);
    scene
        .wait_for_setback("is annotated as not safe to evict")
        .await;
    assert_eq!(world.hetzner.accepted_create_count(), 3);

    annotate("cluster-autoscaler.kubernetes.io/safe-to-evict-");
    scene.wait_for_setback("did not drain it").await;
    scene.assert_no_taint("davit-retiring");
    world.wait_for_size("web", 3).await;
    assert!(names(&world.machines("web")).contains(node));
    assert_eq!(world.hetzner.accepted_create_count(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn pods_leave_a_dear_family_and_the_last_ends_on_the_smallest_type() {
    let world = start_world("cheaper").await;
    let group = twelve_types(&world, json!({"replace": {"cheaper": true, "minAge": 0}}));
    let is_cheap = |name: &str| name.starts_with("cx");
    let set_sold_out = |sold_out: bool| {
        for (name, ..) in TYPES.iter().filter(|it| is_cheap(it.0)) {
            world.hetzner.set_sold_out(name, "fsn1", sold_out);
            world.hetzner.set_available(name, "fsn1", !sold_out);
        }
    };
    let wait_for_types = async |pods: &Pods, count, goal: &dyn Fn(&[String]) -> bool| {
        let types = eventually_within(PATIENCE, "the pods to move", async || {
            let machines = world.machines("general").into_iter();
            let types = Vec::from_iter(machines.map(|it| it.machine_type));
            ensure!(goal(&types), "there are {types:?}");
            ensure!(world.ready_count(pods).await? == count, "not all run");
            Ok(types)
        });
        let types = types.await;
        world.note(format!("RESULT {count} pods are on {types:?}"));
    };
    set_sold_out(true);
    let config = world.config(&[group]);
    let davit = world.davit_in_cluster(&config).await;
    let _autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, SHORT_TIMERS);
    let pods = Pods::new("web", 7);
    world.deploy(&pods);
    wait_for_types(&pods, 7, &|types| !types.iter().any(|it| is_cheap(it))).await;

    set_sold_out(false);
    wait_for_types(&pods, 7, &|types| types.iter().all(|it| is_cheap(it))).await;

    world.deploy(&Pods::new("web", 1));
    wait_for_types(&pods, 1, &|types| types == ["cx23"]).await;
}
