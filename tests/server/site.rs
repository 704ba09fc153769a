//! What surrounds a davit: the simulated clouds, and files that change as a pod's volume does.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use davit::testing::cloudstack::{self, CloudStack};
use davit::testing::hetzner::{self, Hetzner};
use davit::testing::{Api, Clock, Served, SimMachine, Simulator};
use tempfile::TempDir;

use crate::process::Davit;
use support::{Authority, eventually};

pub const CONFIG: &str = "davit.yaml";
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_davit");
pub const TLS_FLAGS: [&str; 3] = [
    "--tls-cert=tls.crt",
    "--tls-key=tls.key",
    "--tls-client-ca=ca.crt",
];
const BOOT_TIME: Duration = Duration::from_millis(100);

pub struct Site {
    pub hetzner: Simulator<Hetzner>,
    pub cloudstack: Simulator<CloudStack>,
    pub hetzner_api: Served,
    pub cloudstack_api: Served,
    /// davit's whole environment.
    pub variables: Vec<(&'static str, String)>,
    directory: TempDir,
    files: BTreeMap<String, String>,
    version: u32,
}

impl Site {
    /// The group `general` on Hetzner.
    pub async fn new() -> Self {
        let hetzner = Simulator::new(Hetzner::new(Clock::System));
        hetzner.set_boot_time(BOOT_TIME);
        let cloudstack = Simulator::new(CloudStack::new(Clock::System));
        cloudstack.configure(|settings| {
            (settings.boot_time, settings.failure_time) = (BOOT_TIME, BOOT_TIME);
        });
        let mut site = Self {
            hetzner_api: hetzner.serve().await.unwrap(),
            cloudstack_api: cloudstack.serve().await.unwrap(),
            hetzner,
            cloudstack,
            variables: Vec::new(),
            directory: TempDir::new().unwrap(),
            files: BTreeMap::new(),
            version: 0,
        };
        let config = hetzner_config(&site.hetzner_api.endpoint);
        let cloud_config = cloudstack::cloud_config(&site.cloudstack_api.endpoint);
        site.swap(&[
            (CONFIG, &config),
            ("token", hetzner::TOKEN),
            ("cloud-config", &cloud_config),
            ("user-data", "# first\n"),
        ]);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn file(&self, name: &str) -> &str {
        &self.files[name]
    }

    /// Changes files as the kubelet does: all are written anew, and one symlink is renamed.
    pub fn swap(&mut self, changes: &[(&str, &str)]) {
        for (name, text) in changes {
            self.files.insert((*name).to_owned(), (*text).to_owned());
        }
        let old = self.path(&format!("..{}", self.version));
        self.version += 1;
        let new = format!("..{}", self.version);
        fs::create_dir(self.path(&new)).unwrap();
        for (name, text) in &self.files {
            fs::write(self.path(&new).join(name), text).unwrap();
        }
        symlink(new, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
        for name in self.files.keys() {
            if !self.path(name).is_symlink() {
                symlink(Path::new("..data").join(name), self.path(name)).unwrap();
            }
        }
        if old.exists() {
            fs::remove_dir_all(old).unwrap();
        }
    }

    pub fn edit_config(&mut self, from: &str, to: &str) {
        assert!(self.file(CONFIG).contains(from), "the config lacks {from}");
        let config = self.file(CONFIG).replace(from, to);
        self.swap(&[(CONFIG, &config)]);
    }

    /// Writes the files that [`TLS_FLAGS`] name.
    pub fn certify(&mut self, authority: &Authority) {
        let server = authority.issue("davit", &["127.0.0.1"]);
        self.swap(&[
            ("tls.crt", &server.certificate),
            ("tls.key", &server.key),
            ("ca.crt", &authority.certificate()),
        ]);
    }

    /// Inherits no variable, so that no real token, endpoint or proxy can reach the program.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).env_clear();
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn serve(&self, flags: &[&str]) -> Command {
        let mut command = self.command(PROGRAM);
        command.args(["serve", "--config", CONFIG]).args(flags);
        command.args(["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"]);
        command
    }

    pub async fn start(&self, flags: &[&str]) -> Davit {
        Davit::start(&mut self.serve(flags)).await
    }

    /// Waits until Hetzner has exactly `count` servers.
    pub async fn servers(&self, count: usize) -> Vec<SimMachine> {
        eventually("the servers", async || {
            let servers = self.hetzner.machines();
            ensure!(servers.len() == count, "there are {}", servers.len());
            Ok(servers)
        })
        .await
    }
}

pub fn hetzner_config(endpoint: &str) -> String {
    format!(
        "version: 1
cluster: test
clouds:
  main:
    hetzner: {{tokenFile: token, endpoint: '{endpoint}'}}
nodeGroups:
  - name: general
    maxSize: 50
    machineType: cx23
    location: fsn1
    image: ubuntu-24.04
    userDataFile: user-data
"
    )
}

/// The group `general` on the CloudStack that the file `cloud-config` names.
pub fn cloudstack_config() -> String {
    format!(
        "version: 1
cluster: test
clouds:
  main:
    cloudstack: {{configFile: cloud-config}}
nodeGroups:
  - name: general
    maxSize: 50
    machineType: Medium Instance
    location: zone-1
    image: {}
    userDataFile: user-data
    cloudstack: {{networks: [nodes]}}
",
        cloudstack::TEMPLATE
    )
}
