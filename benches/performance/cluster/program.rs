//! The davit program, with a stand-in for the autoscaler that calls it.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use davit::testing::SimMachine;
use davit::testing::hetzner::{self, Hetzner};
use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use davit::testing::wire::{NodeGroupsRequest, RefreshRequest};
use serde_json::{Value, json};
use support::{ControlPlane, Process, eventually, free_port};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;

use super::probe::Probe;
use crate::cloud::Cloud;
use crate::load::one_loop;

pub const GROUP: &str = "general";
/// It has 8 CPUs and 16 GiB.
pub const MACHINE_TYPE: &str = "cpx42";
pub const UNREADY_FOR: Duration = Duration::from_mins(10);
/// Each costs less, and is too small for a Node's pods. davit has to keep finding that out.
const CHEAPER_TYPES: [&str; 4] = ["cpx32", "cpx22", "cx33", "cx23"];
const SCAN_INTERVAL: Duration = Duration::from_secs(10);

pub struct Davit {
    pub probe: Probe,
    autoscaler: AbortOnDropHandle<()>,
    process: Process,
    config: Value,
    config_path: PathBuf,
    http: String,
}

impl Davit {
    /// Starts `DAVIT_BIN`, and returns after the stand-in's first loop.
    pub async fn start(plane: &ControlPlane, endpoint: &str, machines: &[SimMachine]) -> Self {
        let config = config(endpoint, machines.len());
        let config_path = plane.dir().join("davit.json");
        std::fs::write(&config_path, config.to_string()).unwrap();
        std::fs::write(plane.dir().join("token"), hetzner::TOKEN).unwrap();

        let binary = std::env::var("DAVIT_BIN").expect("DAVIT_BIN must name a build of davit");
        let grpc = format!("127.0.0.1:{}", free_port());
        let http = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(binary);
        command.args(["serve", "--listen", &grpc, "--http-listen", &http]);
        command.arg("--config").arg(&config_path);
        command.env_clear().env("KUBECONFIG", plane.kubeconfig());

        let url = format!("http://{grpc}");
        let probe = Probe::start(url.clone());
        let mut process = Process::spawn("davit", plane.dir(), &mut command);
        let channel = Endpoint::from_shared(url).unwrap().connect_lazy();
        let mut client = CloudProviderClient::new(channel);
        eventually("davit's first listing", async || {
            process.assert_running();
            client.refresh(RefreshRequest {}).await?;

            // A cloud that is slow to list has its groups left out for the time being.
            let reply = client.node_groups(NodeGroupsRequest {}).await?;
            anyhow::ensure!(!reply.get_ref().node_groups.is_empty(), "it has no group");
            Ok(())
        })
        .await;

        let nodes: Vec<_> = machines.iter().map(Hetzner::node).collect();
        one_loop(&mut client, &nodes).await;
        let autoscaler = tokio::spawn(async move {
            loop {
                sleep(SCAN_INTERVAL).await;
                one_loop(&mut client, &nodes).await;
            }
        });

        Self {
            probe,
            autoscaler: AbortOnDropHandle::new(autoscaler),
            process,
            config,
            config_path,
            http,
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Makes every machine drift, with a cap that the present bill is already above.
    pub fn change_image_under_spend_cap(&self) {
        let mut config = self.config.clone();
        config["nodeGroups"][0]["image"] = "debian-13".into();
        config["nodeGroups"][0]["maxHourlyCost"] = 0.1.into();
        std::fs::write(&self.config_path, config.to_string()).unwrap();
    }

    pub async fn status(&self) -> Value {
        assert!(
            !self.autoscaler.is_finished(),
            "a call of the stand-in failed"
        );

        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client.get(format!("http://{}/status", self.http)).send();
        let body = response.await.unwrap().text().await.unwrap();
        serde_json::from_str(&body).unwrap()
    }
}

fn config(endpoint: &str, size: usize) -> Value {
    let types = [&[MACHINE_TYPE][..], &CHEAPER_TYPES].concat();
    let unready_for = format!("{}s", UNREADY_FOR.as_secs());
    json!({
        "version": 1,
        "cluster": "bench",
        "clouds": {"main": {"hetzner": {"endpoint": endpoint, "tokenFile": "token"}}},
        "nodeGroups": [{
            "name": GROUP,
            "maxSize": size * 2,
            "machineType": types,
            "strategy": "cheapest",
            "location": "fsn1",
            "image": "ubuntu-24.04",
            "userData": "#cloud-config\n",
            "hetzner": {"sshKeys": ["ops"], "firewalls": []},
            "replace": {"cheaper": true, "drifted": true, "unreadyFor": unready_for},
        }],
    })
}
