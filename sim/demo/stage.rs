//! Both simulated clouds on loopback, and a directory with a config for them.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tempfile::TempDir;

use crate::clock::Clock;
use crate::config::Config;
use crate::grpc::wire::ExternalGrpcNode;
use crate::kubernetes::fake::FakeCluster;
use crate::settings::{Inputs, Surroundings};
use crate::sim::cloudstack::{self, CloudStack};
use crate::sim::hetzner::{self, Hetzner};
use crate::sim::{Api, Served, SimMachine, Simulator};

const CONFIG_FILE: &str = "davit.yaml";
const SPARE_ROOM: usize = 7;

/// Dropping it stops the clouds and removes the directory.
pub struct Stage {
    pub hetzner: Simulator<Hetzner>,
    pub cloudstack: Simulator<CloudStack>,
    pub cluster: Arc<FakeCluster>,
    config: String,
    directory: TempDir,
    listeners: [Served; 2],
}

impl Stage {
    /// The group `general` can have at least so many machines.
    pub async fn new(machines: usize) -> anyhow::Result<Self> {
        let hetzner = Simulator::new(Hetzner::new(Clock::System));
        let cloudstack = Simulator::new(CloudStack::new(Clock::System));
        hetzner.set_network_limit(usize::MAX);
        cloudstack.configure(|settings| settings.may_expunge = true);
        let (first, second) = (hetzner.serve().await?, cloudstack.serve().await?);
        let config = include_str!("davit.yaml").replace("HETZNER_ENDPOINT", &first.endpoint);
        let config = config.replace("MAX_SIZE", &(machines + SPARE_ROOM).to_string());
        let keys = cloudstack::cloud_config(&second.endpoint);

        let directory = TempDir::with_prefix("davit-demo-").context(
            "cannot create a temporary directory; set TMPDIR to one that you may write to",
        )?;
        let stage = Self {
            hetzner,
            cloudstack,
            cluster: Arc::default(),
            config,
            directory,
            listeners: [first, second],
        };
        stage.write(CONFIG_FILE, &stage.config)?;
        stage.write("token", hetzner::TOKEN)?;
        stage.write("cloud-config", &keys)?;
        Ok(stage)
    }

    /// It is read with no variables, so that none can bring in a real cloud or its token.
    pub fn config(&self) -> anyhow::Result<Config> {
        self.parse(&self.config)
    }

    /// The same, with other user data for the group `batch`, which replaces its drifted machines.
    pub fn next_config(&self) -> anyhow::Result<Config> {
        let more = "    userData: \"#cloud-config\\npackages: [nfs-common]\\n\"\n    \
                    replace: {drifted: true, minAge: 0}\n";
        self.parse(&format!("{}{more}", self.config))
    }

    fn parse(&self, text: &str) -> anyhow::Result<Config> {
        let surroundings = Surroundings {
            directory: self.directory.path().to_owned(),
            ..Surroundings::default()
        };
        Ok(Config::parse(text, &surroundings, &Inputs::default())?)
    }

    /// A Node for each machine that runs, as its kubelet and controller manager would make it.
    pub fn nodes(&self) -> Vec<ExternalGrpcNode> {
        let nodes = |machines: Vec<SimMachine>, prefix: &'static str| {
            let running = machines.into_iter().filter(|machine| machine.running);
            running.map(move |machine| ExternalGrpcNode {
                provider_id: format!("{prefix}{}", machine.id),
                name: machine.name,
                ..ExternalGrpcNode::default()
            })
        };
        let servers = nodes(self.hetzner.machines(), "hcloud://");
        let vms = nodes(self.cloudstack.machines(), "external-cloudstack://");
        servers.chain(vms).collect()
    }

    pub fn machine_count(&self) -> usize {
        self.hetzner.machines().len() + self.cloudstack.machines().len()
    }

    pub fn hetzner_endpoint(&self) -> &str {
        &self.listeners[0].endpoint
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
