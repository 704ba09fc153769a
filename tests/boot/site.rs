//! A control plane that kubeadm has prepared, and a simulated Hetzner whose servers are guests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use davit::testing::hetzner::{self, Hetzner};
use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use davit::testing::wire::{NodeGroupIncreaseSizeRequest, RefreshRequest};
use davit::testing::{Api, Clock, Served, Simulator};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

use crate::guest::{BOOT_TIME, Boot, Guest, built};
use crate::image;
use crate::network::{self, API_NAME, CONTROL_PLANE, Network, SERVICE_ADDRESS};
use support::{ControlPlane, Options, Process, eventually, eventually_within, free_port, run};

pub const TOKEN: &str = "abcdef.0123456789abcdef";

type Guests = Arc<Mutex<BTreeMap<String, Arc<Guest>>>>;

pub struct Site {
    _hypervisor: AbortOnDropHandle<()>,
    guests: Guests,
    pub hetzner: Simulator<Hetzner>,
    pub served: Served,
    pub plane: ControlPlane,
    dhcp: Vec<Process>,
    /// What every guest can run.
    pub images: Vec<PathBuf>,
    /// The config, the consoles and the logs. They stay until the next run.
    pub dir: PathBuf,
}

impl Site {
    pub async fn start(name: &str) -> Self {
        let mut site = Self::without_private_dhcp(name, "").await;
        site.start_private_dhcp();
        site
    }

    pub async fn without_private_dhcp(name: &str, vendor_data: &'static str) -> Self {
        network::set_up();
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("boot")
            .join(name);
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("token"), hetzner::TOKEN).unwrap();
        let plane = ControlPlane::start_with(Options {
            controllers: &["*", "bootstrapsigner", "tokencleaner"],
            hosts: &[CONTROL_PLANE, API_NAME, SERVICE_ADDRESS],
            ..Options::default()
        })
        .await;
        prepare_for_kubeadm(&plane);
        let hetzner = Simulator::new(Hetzner::new(Clock::System));
        hetzner.set_boot_time(Duration::from_secs(2));
        let guests = Guests::default();
        let images = vec![
            image::of_static_program("pause", &built("pause"), plane.dir()),
            image::of_busybox(&built("busybox"), plane.dir()),
        ];
        let hypervisor = follow(
            hetzner.clone(),
            guests.clone(),
            dir.clone(),
            vendor_data,
            images.clone(),
        );
        Self {
            _hypervisor: AbortOnDropHandle::new(tokio::spawn(hypervisor)),
            guests,
            served: hetzner.serve().await.unwrap(),
            hetzner,
            plane,
            dhcp: vec![Network::Public.start_dhcp(&dir)],
            images,
            dir,
        }
    }

    pub fn start_private_dhcp(&mut self) {
        self.dhcp.push(Network::Private.start_dhcp(&self.dir));
    }

    pub fn api_port(&self) -> String {
        self.plane.url().rsplit(':').next().unwrap().to_owned()
    }

    /// The `join` section of a kubeadm node with a token of its own, on the private network.
    pub fn kubeadm_join(&self) -> Value {
        json!({
            "distribution": "kubeadm",
            "endpoint": self.plane.url(),
            "perMachineToken": true,
            "nodeIP": "private",
        })
    }

    /// A config whose one group, `general`, has these keys.
    pub fn config(&self, endpoint: &str, keys: Value) -> Value {
        let mut group = json!({
            "name": "general",
            "maxSize": 1,
            "machineType": "cx23",
            "location": "fsn1",
            "image": "ubuntu-24.04",
            "hetzner": {"networks": ["nodes"]},
        });
        let keys = keys.as_object().unwrap().clone();
        group.as_object_mut().unwrap().extend(keys);
        json!({
            "version": 1,
            "cluster": "boot",
            "clouds": {"main": {"hetzner": {"tokenFile": "token", "endpoint": endpoint}}},
            "nodeGroups": [group],
        })
    }

    pub fn davit(&self, args: &str, keys: Value) -> Command {
        let config = self.config(&self.served.endpoint, keys).to_string();
        fs::write(self.dir.join("davit.yaml"), config).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_davit"));
        command.env_clear().current_dir(&self.dir);
        command.env("KUBECONFIG", self.plane.kubeconfig());
        command.args(args.split(' ')).arg("--config=davit.yaml");
        command
    }

    /// Orders one machine as the autoscaler would. Returns davit and the connection to it, both of
    /// which have to last.
    pub async fn order(&self, keys: Value) -> (Process, CloudProviderClient<Channel>) {
        let address = format!("127.0.0.1:{}", free_port());
        let args = format!("serve --listen {address} --http-listen 127.0.0.1:0");
        let davit = Process::spawn("davit", &self.dir, &mut self.davit(&args, keys));
        let mut client = eventually("davit", async || {
            let mut client = CloudProviderClient::connect(format!("http://{address}")).await?;
            client.refresh(RefreshRequest {}).await?;
            Ok(client)
        })
        .await;
        let request = NodeGroupIncreaseSizeRequest {
            id: "general".into(),
            delta: 1,
        };
        client.node_group_increase_size(request).await.unwrap();
        (davit, client)
    }

    /// The one server's name and guest.
    pub async fn guest(&self) -> (String, Arc<Guest>) {
        eventually_within(BOOT_TIME, "a server", async || {
            let first = self.guests.lock().clone().pop_first();
            first.context("none is ordered")
        })
        .await
    }

    pub fn has_guest(&self) -> bool {
        !self.guests.lock().is_empty()
    }

    pub fn get(&self, what: &str) -> Value {
        let args = Vec::from_iter(["get", "--output=json"].into_iter().chain(what.split(' ')));
        serde_json::from_str(&self.plane.kubectl(&args)).unwrap()
    }

    pub async fn ready_node(&self, name: &str) -> Value {
        eventually_within(BOOT_TIME, "a Ready Node", async || {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let nodes = self.get(&format!("nodes --field-selector=metadata.name={name}"));
            let node = &nodes["items"][0];
            let mut conditions = node["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
            ensure!(is_ready, "{}", node["status"]["conditions"]);
            Ok(node.clone())
        })
        .await
    }
}

/// Gives the cluster what `kubeadm join` reads, and lets the API server call kubelets.
fn prepare_for_kubeadm(plane: &ControlPlane) {
    let version = run(Command::new("kubeadm").args(["version", "-o=short"])).success();
    let api_version = "kubeadm.k8s.io/v1beta4";
    let init = json!({
        "apiVersion": api_version,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": CONTROL_PLANE},
        "nodeRegistration": {"criSocket": "unix:///run/containerd/containerd.sock"},
        "bootstrapTokens": [{"token": TOKEN}],
    });
    let cluster = json!({
        "apiVersion": api_version,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": version.trim().split(['-', '+']).next(),
    });
    let config = plane.dir().join("kubeadm.yaml");
    fs::write(&config, format!("{init}\n---\n{cluster}")).unwrap();
    for phase in ["upload-config all", "bootstrap-token"] {
        let mut kubeadm = plane.command("kubeadm");
        kubeadm.args(["init", "phase"]).args(phase.split(' '));
        kubeadm.arg("--kubeconfig").arg(plane.kubeconfig());
        run(kubeadm.arg("--config").arg(&config)).success();
    }
    let binding = "create clusterrolebinding kubelets --clusterrole=system:kubelet-api-admin \
                   --user=kube-apiserver";
    plane.kubectl(&Vec::from_iter(binding.split(' ')));
}

/// Starts a guest for each server that runs, and ends it when the server is deleted.
async fn follow(
    hetzner: Simulator<Hetzner>,
    guests: Guests,
    logs: PathBuf,
    vendor_data: &str,
    images: Vec<PathBuf>,
) {
    loop {
        let servers = hetzner.machines();
        (guests.lock()).retain(|name, _| servers.iter().any(|it| it.name == *name));
        for server in servers.iter().filter(|it| it.running) {
            // A test that adds a server by hand boots its guest too.
            let Some(request) = hetzner.create_request(server.id.parse().unwrap()) else {
                continue;
            };
            let mut networks = Vec::new();
            if request["public_net"]["enable_ipv4"] == true {
                networks.push(Network::Public);
            }
            if request["networks"].is_array() {
                networks.push(Network::Private);
            }
            let boot = Boot {
                name: &server.name,
                id: &server.id,
                user_data: &server.user_data,
                vendor_data,
                networks: &networks,
                files: &images,
            };
            let start = || Arc::new(Guest::boot(&boot, &logs));
            guests
                .lock()
                .entry(server.name.clone())
                .or_insert_with(start);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
