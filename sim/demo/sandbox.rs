//! What the demo runs davit against: both simulated clouds on loopback, a cluster in memory, and a
//! temporary directory with a config for them.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tempfile::TempDir;

use crate::clock::Clock;
use crate::config::Config;
use crate::grpc::wire::ExternalGrpcNode;
use crate::kubernetes::fake::FakeCluster;
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::cloudstack::{self, CloudStack};
use crate::sim::hetzner::{self, Hetzner};
use crate::sim::{Api, Served, Simulator};

const CONFIG_FILE: &str = "davit.yaml";
/// How far the maximum size of the group `general` is above the demo's number of nodes.
const SPARE_CAPACITY: usize = 7;

/// Dropping the sandbox stops the clouds and removes the directory.
pub struct Sandbox {
    pub hetzner: Simulator<Hetzner>,
    pub cloudstack: Simulator<CloudStack>,
    pub cluster: Arc<FakeCluster>,
    config: String,
    directory: TempDir,
    hetzner_listener: Served,
    _cloudstack_listener: Served,
}

impl Sandbox {
    /// Starts the clouds, and writes a config in which the group `general` can have at least
    /// `machines` machines.
    pub async fn new(machines: usize) -> anyhow::Result<Self> {
        let hetzner = Simulator::new(Hetzner::new(Clock::System));
        let cloudstack = Simulator::new(CloudStack::new(Clock::System));
        hetzner.set_network_limit(usize::MAX);
        cloudstack.configure(|settings| settings.may_expunge = true);
        let hetzner_listener = hetzner.serve().await?;
        let cloudstack_listener = cloudstack.serve().await?;

        let max_size = machines + SPARE_CAPACITY;
        let config = include_str!("davit.yaml")
            .replace("HETZNER_ENDPOINT", &hetzner_listener.endpoint)
            .replace("MAX_SIZE", &max_size.to_string());
        let cloud_config = cloudstack::cloud_config(&cloudstack_listener.endpoint);

        let directory = TempDir::with_prefix("davit-demo-").context(
            "cannot create a temporary directory; set TMPDIR to one that you may write to",
        )?;
        let sandbox = Self {
            hetzner,
            cloudstack,
            cluster: Arc::default(),
            config,
            directory,
            hetzner_listener,
            _cloudstack_listener: cloudstack_listener,
        };

        sandbox.write(CONFIG_FILE, &sandbox.config)?;
        sandbox.write("token", hetzner::TOKEN)?;
        sandbox.write("cloud-config", &cloud_config)?;
        Ok(sandbox)
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        self.parse(&self.config)
    }

    /// The config in which the group `batch` has new user data, and replaces its drifted machines.
    pub fn config_with_new_user_data(&self) -> anyhow::Result<Config> {
        // `batch` is the last group in the file, so these keys become part of it.
        let batch_keys = "    userData: \"#cloud-config\\npackages: [nfs-common]\\n\"\n    \
                    replace: {drifted: true, minAge: 0}\n";
        self.parse(&format!("{}{batch_keys}", self.config))
    }

    /// Parses a config without the environment's variables, so that none of them can point the demo
    /// at a real cloud or supply a real token.
    fn parse(&self, text: &str) -> anyhow::Result<Config> {
        let surroundings = ConfigEnvironment {
            directory: self.directory.path().to_owned(),
            ..ConfigEnvironment::default()
        };
        Ok(Config::parse(text, &surroundings, &Inputs::default())?)
    }

    /// A Node for each running machine, as its kubelet and the cloud controller manager would
    /// register it.
    pub fn nodes(&self) -> Vec<ExternalGrpcNode> {
        let clouds = [
            (self.hetzner.machines(), "hcloud://"),
            (self.cloudstack.machines(), "external-cloudstack://"),
        ];

        let mut nodes = Vec::new();
        for (machines, prefix) in clouds {
            for machine in machines.into_iter().filter(|machine| machine.running) {
                nodes.push(ExternalGrpcNode {
                    provider_id: format!("{prefix}{}", machine.id),
                    name: machine.name,
                    ..ExternalGrpcNode::default()
                });
            }
        }
        nodes
    }

    pub fn machine_count(&self) -> usize {
        self.hetzner.machines().len() + self.cloudstack.machines().len()
    }

    pub fn hetzner_endpoint(&self) -> &str {
        &self.hetzner_listener.endpoint
    }

    pub fn config_path(&self) -> PathBuf {
        self.directory.path().join(CONFIG_FILE)
    }

    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<PathBuf> {
        let path = self.directory.path().join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
