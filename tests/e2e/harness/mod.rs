//! One cluster, two clouds, and the programs that run between them.
//!
//! Tests need `flavor = "multi_thread"`: the clouds must answer while a test waits for a command.

mod autoscaler;
mod chart;
mod davit;
mod init;
mod kubelets;
mod node;
mod pod_network;
mod pods;
mod practice;
mod release;
mod timeline;
mod tripwire;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ::davit::testing::cloudstack::{self, CloudStack};
use ::davit::testing::hetzner::{self, Hetzner};
use ::davit::testing::{Api, Clock, Served, SimMachine, Simulator};
use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

pub use autoscaler::{Autoscaler, SHORT_TIMERS};
pub use chart::extra_args;
pub use davit::Davit;
pub use kubelets::{Kubelets, Readiness};
pub use node::{Cloud, ProviderId, worker as stand_in_node};
use pod_network::PodNetwork;
pub use pods::Pods;
pub use practice::Practice;
pub use release::{Release, Replica};
use support::{ControlPlane, Options, PATIENCE, eventually, eventually_within, free_port};
pub use timeline::Timeline;
pub use tripwire::Tripwire;

const BOOT_TIME: Duration = Duration::from_secs(2);

/// Control planes side by side would starve each other past the autoscaler's short timers.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub struct World {
    pub kubelets: Kubelets,
    pub plane: ControlPlane,
    pub hetzner: Simulator<Hetzner>,
    pub cloudstack: Simulator<CloudStack>,
    pub hetzner_api: Served,
    pub cloudstack_api: Served,
    pub timeline: Timeline,
    /// `host:port` of davit's expander.
    expander: String,
    pod_network: PodNetwork,
    dir: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl World {
    /// A cluster with one tainted control plane Node, and two empty clouds.
    ///
    /// Files and logs go to `target/tmp/e2e/<name>`, and stay until the next run.
    pub async fn start(name: &str) -> Self {
        Self::start_with(name, Options::default()).await
    }

    pub async fn start_with(name: &str, options: Options) -> Self {
        let turn = ONE_AT_A_TIME.lock().await;
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("e2e/{name}"));
        if dir.exists() {
            fs::remove_dir_all(&dir).unwrap();
        }
        let plane = ControlPlane::start_with(options).await;
        plane.apply(&node::control_plane().to_string());

        let hetzner = Simulator::new(Hetzner::new(Clock::System));
        hetzner.set_boot_time(BOOT_TIME);
        let cloudstack = Simulator::new(CloudStack::new(Clock::System));
        cloudstack.configure(|settings| settings.boot_time = BOOT_TIME);
        let timeline = Timeline::start();
        let world = Self {
            kubelets: Kubelets::start(plane.client(), &hetzner, &cloudstack, timeline),
            hetzner_api: hetzner.serve().await.unwrap(),
            cloudstack_api: cloudstack.serve().await.unwrap(),
            pod_network: PodNetwork::start(&plane),
            plane,
            hetzner,
            cloudstack,
            timeline,
            expander: format!("127.0.0.1:{}", free_port()),
            dir,
            _turn: turn,
        };
        world.write("token", hetzner::TOKEN);
        let cloud_config = cloudstack::cloud_config(&world.cloudstack_api.endpoint);
        world.write("cloud-config", &cloud_config);

        // An autoscaler needs it even in the tests where nothing serves the expander.
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        world.write("expander.crt", made.cert.pem());
        world.write("expander.crt.key", made.signing_key.serialize_pem());
        world
    }

    pub fn note(&self, what: impl std::fmt::Display) {
        self.timeline.note(what);
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A config with the clouds that `groups` name, which are `hetzner` and `cloudstack`.
    pub fn config(&self, groups: &[Value]) -> Value {
        let mut clouds = json!({
            "hetzner": {"hetzner": {"endpoint": self.hetzner_api.endpoint, "tokenFile": "token"}},
            "cloudstack": {"cloudstack": {"configFile": "cloud-config"}},
        });
        let in_use = |name: &str| groups.iter().any(|group| group["cloud"] == name);
        let by_name = clouds.as_object_mut().unwrap();
        by_name.retain(|name, _| in_use(name));
        json!({"version": 1, "cluster": "e2e", "clouds": clouds, "nodeGroups": groups})
    }

    /// The machines in either cloud whose names are `<group>-...`.
    pub fn machines(&self, group: &str) -> Vec<SimMachine> {
        let mut machines = [self.hetzner.machines(), self.cloudstack.machines()].concat();
        machines.extend(self.kubelets.live_machines());
        machines.retain(|machine| is_of(group, &machine.name));
        machines
    }

    /// Waits until a group has exactly `size` machines, and these and no others have Nodes.
    pub async fn wait_for_size(&self, group: &str, size: usize) -> Vec<SimMachine> {
        let machines = eventually(&format!("{size} nodes in {group}"), async || {
            let machines = self.machines(group);
            let names = names(&machines);
            ensure!(names.len() == size, "the machines are {names:?}");
            let mut nodes = self.kubelets.node_names().await?;
            nodes.retain(|name| is_of(group, name));
            ensure!(nodes == names, "{names:?} have the Nodes {nodes:?}");
            Ok(machines)
        })
        .await;
        self.note(format!("{group} has size {size}"));
        machines
    }

    /// How many evictions the API server has granted.
    pub fn eviction_count(&self) -> u64 {
        let metrics = self.plane.kubectl(&["get", "--raw=/metrics"]);
        let is_granted_eviction = |line: &&str| {
            line.starts_with(r#"apiserver_request_total{code="201""#)
                && line.contains(r#"subresource="eviction""#)
        };
        let lines = metrics.lines().filter(is_granted_eviction);
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    /// Makes a group's Nodes an hour old. Both davit and the autoscaler take a young unready Node
    /// to be still starting, and a test would otherwise have to wait that time out.
    pub async fn age_nodes(&self, group: &str) {
        let created = format!("{:.0}", Timestamp::now() - Duration::from_hours(1));
        let nodes = self.plane.kubectl(&["get", "nodes", "--output=json"]);
        let nodes: Value = serde_json::from_str(&nodes).unwrap();

        let storage = self.plane.storage();
        for node in nodes["items"].as_array().unwrap() {
            if is_of(group, node["metadata"]["name"].as_str().unwrap()) {
                storage.backdate_node(node.clone(), &created).await;
            }
        }
    }

    /// Waits until any machine has been deleted, and returns all that have.
    pub async fn wait_for_a_deletion(&self) -> Vec<SimMachine> {
        self.wait_for_a_deletion_within(PATIENCE).await
    }

    pub async fn wait_for_a_deletion_within(&self, limit: Duration) -> Vec<SimMachine> {
        eventually_within(limit, "a machine to be deleted", async || {
            let deleted = self.kubelets.deleted_machines();
            ensure!(!deleted.is_empty(), "none has been");
            Ok(deleted)
        })
        .await
    }
}

/// Sorted.
pub fn names(machines: &[SimMachine]) -> Vec<String> {
    let mut names: Vec<_> = machines.iter().map(|it| it.name.clone()).collect();
    names.sort();
    names
}

fn is_of(group: &str, name: &str) -> bool {
    let rest = name.strip_prefix(group);
    rest.is_some_and(|rest| rest.starts_with('-'))
}

/// Up to five cpx22 in fsn1 with the label `pool=<name>`, and `changes` laid over that.
pub fn hetzner_group(name: &str, changes: Value) -> Value {
    let group = json!({
        "cloud": "hetzner",
        "machineType": "cpx22",
        "location": "fsn1",
        "image": "ubuntu-24.04",
        "hetzner": {"networks": ["nodes"], "sshKeys": ["ops"]},
    });
    overlay(overlay(pool(name), group), changes)
}

/// Up to five Small Instances in zone-1, likewise.
pub fn cloudstack_group(name: &str, changes: Value) -> Value {
    let group = json!({
        "cloud": "cloudstack",
        "machineType": "Small Instance",
        "location": "zone-1",
        "image": cloudstack::TEMPLATE,
        "cloudstack": {"networks": ["nodes"]},
    });
    overlay(overlay(pool(name), group), changes)
}

fn pool(name: &str) -> Value {
    json!({
        "name": name,
        "maxSize": 5,
        "labels": {"pool": name},
        "userData": user_data(name),
    })
}

/// User data from which [`Kubelets`] read the label `pool=<name>`. Nothing runs it.
pub fn user_data(name: &str) -> String {
    format!("#!/bin/sh\nkubelet --node-labels=pool={name}\n")
}

/// Replaces top-level keys, and removes those that `changes` sets to null.
fn overlay(mut base: Value, changes: Value) -> Value {
    let keys = base.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    keys.retain(|_, value| !value.is_null());
    base
}
