//! The real engine and Hetzner backend, between a simulated cloud and a cluster in memory.

mod against_scheduler;
mod chart;
mod firewalls;
mod local_volumes;
mod nodes;
mod ownership;
mod priorities;
mod replacement;
mod scheduling;
mod tokens;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fake::FakeCluster;
use crate::clock::Clock;
use crate::config::Config;
use crate::engine::{Engine, Wiring};
use crate::fleet::{Caller, Instance, Node, NodeRef};
use crate::model::{Options, Template};
use crate::replace::NodeState;
use crate::scheduling::{HOSTNAME_LABEL, Resources};
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::hetzner::{Hetzner, TOKEN};
use crate::sim::{Api, SimMachine, Simulator};

const LOOP_SECONDS: u64 = 5;
const AUTOSCALER: Caller = Caller(1);

struct Rig {
    cloud: Simulator<Hetzner>,
    cluster: Arc<FakeCluster>,
    clock: Clock,
    engine: Arc<Engine>,
    tasks: JoinSet<()>,
    seed: u64,
}

fn group(name: &str, changes: Value) -> Value {
    let mut group = json!({
        "name": name,
        "maxSize": 500,
        "machineType": "cpx22",
        "location": "fsn1",
        "image": "ubuntu-24.04",
        "userData": "#!/bin/sh\n",
    });

    let keys = group.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    keys.retain(|_, value| !value.is_null());
    group
}

/// Of the features that watch or delete objects in the cluster, only `features` are on.
fn config(features: &[&str], groups: &[Value]) -> Config {
    parse(&config_file("prod", features, groups))
}

fn config_file(cluster: &str, features: &[&str], groups: &[Value]) -> Value {
    let mut kubernetes = json!({});
    for name in ["deleteNodes", "learnCapacity", "countPods", "controls"] {
        kubernetes[name] = false.into();
    }
    for name in features {
        kubernetes[name] = true.into();
    }

    json!({
        "version": 1,
        "cluster": cluster,
        "kubernetes": kubernetes,
        "clouds": {"main": {"hetzner": {"endpoint": "http://127.0.0.1:1/v1"}}},
        "nodeGroups": groups,
    })
}

fn parse(file: &Value) -> Config {
    let surroundings = ConfigEnvironment {
        variables: [("HCLOUD_TOKEN".to_owned(), TOKEN.to_owned())].into(),
        ..ConfigEnvironment::default()
    };

    let config = Config::parse(&file.to_string(), &surroundings, &Inputs::default());
    config.unwrap_or_else(|errors| panic!("{errors}"))
}

impl Rig {
    async fn start(config: Config) -> Self {
        let clock = Clock::simulated();
        let cluster = Arc::new(FakeCluster::default());
        cluster.world().version = "v1.34.1+k3s1".to_owned();
        let cloud = Simulator::new(Hetzner::new(clock));
        let mut rig = Self::launch(cloud, cluster, clock, 1, config).await;
        rig.run(5).await;
        rig
    }

    async fn launch(
        cloud: Simulator<Hetzner>,
        cluster: Arc<FakeCluster>,
        clock: Clock,
        seed: u64,
        config: Config,
    ) -> Self {
        let mut wiring = Wiring {
            seed,
            ..Wiring::simulated(clock, cloud.clone())
        };
        let mut controllers = cluster.attach(&config.cluster, &mut wiring);

        // In these tests, davit writes the ranking only if a group has requirements.
        if config
            .groups
            .iter()
            .any(|group| group.requirements.is_some())
        {
            let priorities = super::Priorities::new("kube-system".to_owned(), drop);
            controllers.keep_priorities(priorities, &mut wiring);
        }
        let engine = Engine::new(config, wiring).unwrap();

        let mut tasks = JoinSet::new();
        let guard = controllers.guard_ownership(&engine);
        tasks.spawn(async { panic!("{:?}", guard.await) });
        tasks.spawn(controllers.start(&engine).await);
        tasks.spawn(Arc::clone(&engine).run(CancellationToken::new()));

        Self {
            cloud,
            cluster,
            clock,
            engine,
            tasks,
            seed,
        }
    }

    /// Kills davit, and starts another that no autoscaler has called yet.
    async fn crash(mut self, config: Config) -> Self {
        self.tasks.shutdown().await;
        Self::launch(self.cloud, self.cluster, self.clock, self.seed + 1, config).await
    }

    /// Plays the autoscaler's loops for a while, without changing any size.
    async fn run(&mut self, seconds: u64) {
        for _ in 0..seconds.div_ceil(LOOP_SECONDS) {
            self.engine.refresh(AUTOSCALER).await.unwrap();
            let nodes: Vec<Node> = self.cluster.world().nodes.values().cloned().collect();
            for node in nodes {
                self.engine.observe_node(AUTOSCALER, &node.reference);
            }
            sleep(Duration::from_secs(LOOP_SECONDS)).await;
            assert!(self.tasks.try_join_next().is_none(), "a task has ended");
        }
    }

    async fn reload(&mut self, config: Config) {
        self.engine.reload(config).unwrap();
        self.run(15).await;
    }

    async fn order(&self, member: &str, count: u32) {
        let count = NonZeroU32::new(count).unwrap();
        self.engine
            .increase(AUTOSCALER, member, count)
            .await
            .unwrap();
    }

    /// Returns the new machines once they run.
    async fn boot(&mut self, member: &str, count: u32) -> Vec<SimMachine> {
        let before = self.cloud.machines().len();
        self.order(member, count).await;
        self.run(40).await;
        let machines = self.cloud.machines().split_off(before);
        assert_eq!(machines.len(), count as usize);
        machines
    }

    /// Registers a Node with the given memory.
    fn join(&self, machine: &SimMachine, memory: &str) {
        let cpus = machine.cpus.to_string();
        let sizes = [
            ("cpu", &*cpus),
            ("memory", memory),
            ("ephemeral-storage", "70Gi"),
            ("pods", "110"),
        ];
        let capacity =
            Resources::from_iter(sizes.map(|(name, size)| (name, size.parse().unwrap())));
        let labels = [
            (HOSTNAME_LABEL, &*machine.name),
            ("kubernetes.io/arch", "amd64"),
            ("topology.kubernetes.io/region", &machine.location),
        ];
        let spec = crate::scheduling::Node {
            name: machine.name.as_str().into(),
            labels: labels.into_iter().collect(),
            taints: Vec::new(),
            allocatable: capacity.clone(),
        };

        let node = Node {
            reference: node_ref(machine),
            spec: Arc::new(spec),
            uid: format!("uid-{}", machine.id),
            state: NodeState {
                created: self.clock.now(),
                ..NodeState::default()
            },
            capacity,
            ..Node::default()
        };
        let nodes = &mut self.cluster.world().nodes;
        nodes.insert(machine.name.clone(), node);
    }

    fn delete(&self, member: &str, node: NodeRef) {
        if let Some(node) = self.cluster.world().nodes.get_mut(&node.name) {
            node.state.tainted_for_deletion = Some(self.clock.now());
        }
        let engine = &self.engine;
        engine.note_call(AUTOSCALER);
        engine.delete_nodes(AUTOSCALER, member, &[node]).unwrap();
    }

    fn target_size(&self, member: &str) -> u32 {
        self.engine.inspect(|fleet| fleet.target_size(member))
    }

    fn instances(&self, member: &str) -> Vec<Instance> {
        self.engine.inspect(|fleet| fleet.instances(member))
    }

    fn template(&self, member: &str) -> Arc<Template> {
        self.engine.inspect(|fleet| fleet.template(member))
    }

    fn options(&self, member: &str) -> Options {
        self.engine.inspect(|fleet| fleet.options(member))
    }

    fn calls(&self, name: &str) -> usize {
        let calls = &self.cluster.world().calls;
        calls.iter().filter(|call| **call == name).count()
    }
}

fn node_ref(machine: &SimMachine) -> NodeRef {
    NodeRef {
        name: machine.name.clone(),
        provider_id: format!("hcloud://{}", machine.id),
        ..NodeRef::default()
    }
}

/// What the autoscaler makes up for a machine that has no Node.
fn unregistered(machine: &SimMachine) -> NodeRef {
    NodeRef {
        fake: true,
        ..node_ref(machine)
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_feature_on_the_cluster_is_never_called() {
    let mut config = config(&[], &[group("a", json!({"protectLocalVolumes": false}))]);
    config.kubernetes.read_taints = false;
    let mut rig = Rig::start(config).await;
    let machines = rig.boot("a", 2).await;
    rig.join(&machines[0], "3814Mi");
    rig.cloud.set_sold_out("cpx22", "fsn1", true);
    rig.order("a", 1).await;
    rig.run(10).await;
    rig.delete("a", node_ref(&machines[0]));
    rig.delete("a", unregistered(&machines[1]));
    rig.run(3600).await;

    assert_eq!(rig.cloud.server_count(), 0);
    assert_eq!(rig.cluster.world().calls, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn groups_scale_while_the_api_server_is_down_and_tries_back_off() {
    let all = "learnCapacity learnVersion labelDrift deleteNodes events";
    let all: Vec<&str> = all.split(' ').collect();
    let groups = [group("a", json!({}))];
    let rig = Rig::start(config(&all, &groups)).await;
    rig.cluster.world().down = true;
    let mut rig = rig.crash(config(&all, &groups)).await;
    rig.run(5).await;
    let machines = rig.boot("a", 2).await;
    rig.delete("a", unregistered(&machines[0]));
    rig.run(300).await;
    assert_eq!(rig.cloud.server_count(), 1);

    rig.cluster.world().calls.clear();
    rig.run(600).await;
    // Both the watch and the search for Nodes with no machine list them.
    for (call, jobs) in [("version", 1), ("nodes", 2), ("node", 1), ("post_event", 1)] {
        assert_eq!(rig.calls(call), 10 * jobs, "{call}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_image_follows_the_clusters_version() {
    let groups = [group("a", json!({"image": "k8s={version}"}))];
    let rig = Rig::start(config(&[], &groups)).await;
    let snapshot = |version| rig.cloud.add_snapshot(version, "x86", &[("k8s", version)]);
    let [old, new] = ["1.34.1", "1.35.0"].map(|version| snapshot(version).to_string());
    let mut rig = rig.crash(config(&["learnVersion"], &groups)).await;
    rig.engine.refresh(AUTOSCALER).await.unwrap();
    assert_eq!(rig.boot("a", 1).await[0].image, old);

    rig.cluster.world().version = "v1.35.0".to_owned();
    rig.run(310).await;
    assert_eq!(rig.boot("a", 1).await[0].image, new);

    rig.reload(config(&[], &groups)).await;
    assert!(
        crate::status::FleetReport::of(&rig.engine).groups[0].members[0]
            .closed
            .is_some()
    );
}

#[tokio::test(start_paused = true)]
async fn each_problem_gets_one_event_in_ten_minutes() {
    let groups = [
        group("a", json!({})),
        group("b", json!({"location": "nbg1"})),
    ];
    let mut rig = Rig::start(config(&["events"], &groups)).await;

    for machine in rig.boot("a", 4).await {
        rig.delete("a", unregistered(&machine));
    }
    rig.cloud.set_sold_out("cpx22", "nbg1", true);
    let reasons = |rig: &Rig| -> Vec<String> {
        let events = &rig.cluster.world().events;
        events
            .iter()
            .map(|event| event.reason.to_string())
            .collect()
    };

    for _ in 0..3 {
        rig.order("b", 1).await;
        rig.run(210).await;
    }

    assert_eq!(rig.cloud.refused_create_count(), 3);
    assert_eq!(reasons(&rig), ["NeverJoined", "GroupPaused", "OutOfStock"]);
    let text = rig.cluster.world().events[2].text.clone();
    assert_eq!(text, "Node group b: cpx22 is sold out in nbg1");

    rig.order("b", 1).await;
    rig.run(10).await;
    assert_eq!(reasons(&rig)[3..], ["OutOfStock"]);
}
