//! A k3s-like cluster on the simulated Hetzner, on which the manual's commands work as they are written.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::time::Duration;

use davit::testing::hetzner::{FIREWALL_ID, NETWORK_ID, NewServer, TOKEN};
use davit::testing::{Api, SimMachine};
use futures::FutureExt;
use regex_lite::Regex;
use serde_json::{Value, json};
use support::{Options, eventually};

use super::{Autoscaler, Davit, Release, Replica, World};

const WORKER: &str = "worker-1";
const WORKERS_RELEASE: &str = "v1.34.1+k3s1";
const NAMESPACE: &str = "davit";
const SYNC_PERIOD: Duration = Duration::from_secs(2);

pub struct Practice {
    world: World,
}

/// The containers of one of the chart's pods. Dropping it stops them.
struct RunningPod<'a> {
    replica: Replica<'a>,
    autoscaler: Option<Autoscaler>,
    _davit: Davit,
}

impl Practice {
    /// The cluster has a control plane Node and one worker, and davit is not installed.
    pub async fn start(name: &str) -> Self {
        let options = Options {
            controllers: &[
                "daemonset",
                "deployment",
                "disruption",
                "garbagecollector",
                "job",
                "namespace",
                "replicaset",
            ],
            ..Options::default()
        };
        let world = World::start_with(name, options).await;
        world.kubelets.edit_new_nodes(register_as_k3s);

        let root_certificate = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "kube-root-ca.crt", "namespace": "kube-public"},
            "data": {"ca.crt": world.plane.ca_certificate()},
        });
        world.plane.apply(&root_certificate.to_string());

        let worker = world.hetzner.add_server(NewServer {
            networks: &[NETWORK_ID],
            ..NewServer::named(WORKER)
        });
        world.hetzner.attach_firewall(FIREWALL_ID, worker);
        let server = world.hetzner.server_json(worker).unwrap();
        let address = json!({"type": "InternalIP", "address": server["private_net"][0]["ip"]});

        eventually("the worker's Node", async || {
            let names = world.kubelets.node_names().await?;
            anyhow::ensure!(names.iter().any(|name| name == WORKER), "it has not joined");
            Ok(())
        })
        .await;
        let patch = json!({"status": {"addresses": [address]}}).to_string();
        let arguments = [
            "patch",
            "node",
            WORKER,
            "--subresource=status",
            "-p",
            &patch,
        ];
        world.plane.kubectl(&arguments);

        let practice = Self { world };
        practice.prepare_folder();
        practice
    }

    /// A shell script that enters a folder like a checkout, and points every tool at this cluster.
    pub fn setup_script(&self) -> PathBuf {
        self.world.dir().join("practice.sh")
    }

    /// Holds the log of each pod's containers.
    pub fn log_folder(&self) -> PathBuf {
        self.world.dir().to_owned()
    }

    pub fn machine_count(&self) -> usize {
        self.world.hetzner.machines().len()
    }

    fn prepare_folder(&self) {
        let world = &self.world;
        let token = world.write("checkout/HCLOUD_TOKEN", TOKEN);
        let checkout = token.parent().unwrap();
        let charts = concat!(env!("CARGO_MANIFEST_DIR"), "/charts");
        symlink(charts, checkout.join("charts")).unwrap();

        // The chart's flags have to suit the autoscaler at hand, whichever release the cluster has.
        let tag = world.autoscaler_tag();
        let wrapper = format!(
            "#!/bin/sh\n\
             case $1 in install | upgrade) set -- \"$@\" --set autoscaler.image.tag={tag} ;; esac\n\
             PATH=$PRACTICE_TOOLS exec helm \"$@\"\n"
        );
        let helm = world.write("bin/helm", wrapper);
        fs::set_permissions(&helm, fs::Permissions::from_mode(0o755)).unwrap();
        symlink(env!("CARGO_BIN_EXE_davit"), helm.with_file_name("davit")).unwrap();

        let tools = std::env::var("PATH").unwrap();
        let programs = helm.parent().unwrap().display();
        let variables = [
            ("PATH", format!("{programs}:{tools}")),
            ("PRACTICE_TOOLS", tools),
            ("KUBECONFIG", world.plane.kubeconfig().display().to_string()),
            ("HCLOUD_ENDPOINT", world.hetzner_api.endpoint.clone()),
            ("IMAGE", "registry.example.com/davit".to_owned()),
        ];

        // The reader's own settings must not lead a command to a real cloud or cluster.
        let mut script = "unset HCLOUD_TOKEN \"${!HELM_@}\" \"${!CLOUDSTACK_@}\"\n".to_owned();
        for (name, value) in variables {
            script += &format!("export {name}={}\n", quoted(&value));
        }
        script += &format!("cd {}\n", quoted(&checkout.display().to_string()));
        fs::write(self.setup_script(), script).unwrap();
    }

    /// Does a kubelet's work for the chart's pods in the namespace `davit`, until it is dropped.
    pub async fn run_pods(&self) {
        let release = Release::installed(&self.world, NAMESPACE);
        let mut running = BTreeMap::new();

        loop {
            // A bad config or a half-removed release costs a round, as a crash loop would.
            let round = AssertUnwindSafe(sync_pods(&release, &mut running));
            if round.catch_unwind().await.is_err() {
                self.world
                    .note("davit's pod could not start, and will be tried again");
            }
            tokio::time::sleep(SYNC_PERIOD).await;
        }
    }
}

async fn sync_pods<'a>(release: &'a Release<'a>, running: &mut BTreeMap<String, RunningPod<'a>>) {
    let listing = release.get("pods");
    let mut wanted = BTreeMap::new();
    for pod in listing["items"].as_array().unwrap() {
        let is_davit = pod["metadata"]["labels"]["app.kubernetes.io/name"] == "davit";
        if is_davit && pod["spec"]["nodeName"].is_string() {
            let name = pod["metadata"]["name"].as_str().unwrap();
            wanted.insert(name.to_owned(), pod);
        }
    }
    running.retain(|name, _| wanted.contains_key(name));

    for (name, pod) in wanted {
        if let Some(started) = running.get(&name) {
            started.replica.update_files();
            continue;
        }

        let replica = release.replica(pod.clone());
        let davit = replica.start_davit().await;
        replica.connect();
        let started = RunningPod {
            replica,
            autoscaler: None,
            _davit: davit,
        };
        running.insert(name, started);
    }

    // Two autoscalers on one host would share an identity, and so would both lead.
    let has_autoscaler = running.values().any(|pod| pod.autoscaler.is_some());
    if !has_autoscaler && let Some(pod) = running.values_mut().next() {
        pod.autoscaler = Some(pod.replica.start_autoscaler());
    }
}

/// Gives a new Node what k3s would take from the machine's user data, which is never run.
fn register_as_k3s(machine: &SimMachine, node: &mut Value) {
    let user_data = String::from_utf8_lossy(&machine.user_data);
    let version = Regex::new("INSTALL_K3S_VERSION='([^']+)'").unwrap();
    let release = version
        .captures(&user_data)
        .map(|found| found[1].to_owned());

    node["status"]["nodeInfo"] = json!({
        "kubeletVersion": release.as_deref().unwrap_or(WORKERS_RELEASE),
        "architecture": node["metadata"]["labels"]["kubernetes.io/arch"],
        "operatingSystem": "linux",
        "osImage": "Ubuntu 24.04.3 LTS",
    });
    node["metadata"]["annotations"] = json!({
        "k3s.io/node-args": json!(["agent", "--flannel-iface", "enp7s0"]).to_string(),
        "k3s.io/node-env": json!({"K3S_URL": "https://10.0.0.2:6443"}).to_string(),
    });

    // k3s replaces the kubelet's eviction thresholds with 5 % of the disk, and none for memory.
    let disk = node["status"]["capacity"]["ephemeral-storage"]
        .as_str()
        .unwrap();
    let disk_kib: u64 = disk.trim_end_matches("Ki").parse().unwrap();
    node["status"]["allocatable"] = node["status"]["capacity"].clone();
    node["status"]["allocatable"]["ephemeral-storage"] =
        format!("{}Ki", disk_kib * 95 / 100).into();

    let agent = agent_config(&user_data).unwrap_or_default();
    for label in texts(&agent["node-label+"]) {
        let (key, value) = label.split_once('=').unwrap();
        node["metadata"]["labels"][key] = value.into();
    }
    for taint in texts(&agent["node-taint+"]) {
        let taints = node["spec"]["taints"].as_array_mut().unwrap();
        taints.push(super::node::taint(taint));
    }
}

fn agent_config(user_data: &str) -> Option<Value> {
    let cloud_config: Value = serde_saphyr::from_str(user_data).ok()?;
    let files = cloud_config["write_files"].as_array()?;
    let agent = files
        .iter()
        .find(|file| file["path"] == "/etc/davit/agent.yaml")?;
    serde_saphyr::from_str(agent["content"].as_str()?).ok()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
