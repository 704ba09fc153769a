//! davit and Karpenter, each set up for the same cloud, types and timers.

use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use davit::testing::hetzner;
use serde_json::json;

use super::sell_twelve_types;
use crate::harness::{Autoscaler, Cloud, Davit, World};
use support::{Options, Process, eventually, free_port};

pub const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
/// The unneeded time, the minimum age and `consolidateAfter`.
const TIMER: &str = "10s";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Davit,
    Karpenter,
}

/// The processes come first, so that they end before their cluster.
pub struct Arena {
    _davit: Option<(Autoscaler, Davit)>,
    _karpenter: Option<Process>,
    pub world: World,
}

impl Contender {
    /// Karpenter takes part if the user has supplied it.
    pub fn all() -> Vec<Self> {
        let karpenter = std::env::var_os("KARPENTER_BIN").map(|_| Self::Karpenter);
        [Self::Davit].into_iter().chain(karpenter).collect()
    }

    /// It has nothing more to do if it does nothing for this long.
    pub fn longest_pause(self) -> Duration {
        match self {
            Self::Davit => Duration::from_secs(80),
            // After a search in vain, it may search again only five minutes later.
            Self::Karpenter => Duration::from_mins(6),
        }
    }

    pub async fn start(self, name: &str) -> Arena {
        let options = Options {
            controllers: &["deployment", "replicaset"],
            ..Options::default()
        };
        let world = World::start_with(&format!("{name}-{self:?}"), options).await;
        sell_twelve_types(&world);

        let mut arena = Arena {
            _davit: None,
            _karpenter: None,
            world,
        };
        match self {
            Self::Davit => arena._davit = Some(start_davit(&arena.world).await),
            Self::Karpenter => arena._karpenter = Some(start_karpenter(&arena.world).await),
        }
        arena
    }
}

/// With what `davit init` writes and the chart's flags, but for the timers.
async fn start_davit(world: &World) -> (Autoscaler, Davit) {
    let locations = format!("--location={}", LOCATIONS.join(","));
    let mut config = world.init(Cloud::Hetzner, &[&locations, "--max-size=100"]);
    config["nodeGroups"][0]["replace"]["minAge"] = TIMER.into();
    if let Ok(share) = std::env::var("MIN_SAVING") {
        config["nodeGroups"][0]["replace"]["minSaving"] = share.into();
    }

    let davit = world.davit_in_cluster(&config).await;
    let timer = format!("--scale-down-unneeded-time={TIMER}");
    let mut autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, &[&timer]);
    autoscaler.wait_for_loops(2).await;
    (autoscaler, davit)
}

/// Its budget is 100 %, since with its default it merges nothing in a cluster of this size.
async fn start_karpenter(world: &World) -> Process {
    let crds = std::env::var("KARPENTER_CRDS").expect("KARPENTER_CRDS must name its CRDs' folder");
    world.plane.kubectl(&["create", "-f", &crds]);
    world
        .plane
        .kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);

    let class = json!({
        "apiVersion": "karpenter.hetzner.cloud/v1",
        "kind": "HCloudNodeClass",
        "metadata": {"name": "general"},
        "spec": {
            "locations": LOCATIONS,
            "imageSelector": {"family": "ubuntu"},
            "networkID": world.hetzner.add_network("karpenter", "10.9.0.0/16", &[("10.9.0.0/20", "eu-central")]),
            "placementGroupStrategy": "none",
            "userData": "kubelet --register-with-taints=karpenter.sh/unregistered:NoExecute",
        },
    });
    let node = json!({
        "nodeClassRef": {"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "general"},
        "requirements": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": LOCATIONS}],
    });
    let disruption = json!({"consolidateAfter": TIMER, "budgets": [{"nodes": "100%"}]});
    let pool = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": "general"},
        "spec": {"template": {"spec": node}, "disruption": disruption},
    });
    world.plane.apply(&class.to_string());
    world.plane.apply(&pool.to_string());

    let mut command = Command::new(std::env::var_os("KARPENTER_BIN").unwrap());
    command
        .env_clear()
        .env("KUBECONFIG", world.plane.kubeconfig());
    command.env("HCLOUD_ENDPOINT", &world.hetzner_api.endpoint);
    command
        .env("HCLOUD_TOKEN", hetzner::TOKEN)
        .env("CLUSTER_NAME", "e2e");
    command.arg("--disable-leader-election");
    command.arg(format!("--metrics-port={}", free_port()));
    command.arg(format!("--health-probe-port={}", free_port()));
    let mut process = Process::spawn("karpenter", world.dir(), &mut command);

    eventually("the NodePool to be Ready", async || {
        process.assert_running();
        let query = r#"--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}"#;
        ensure!(
            world.plane.kubectl(&["get", "nodepool/general", query]) == "True",
            "it is not"
        );
        Ok(())
    })
    .await;
    process
}
