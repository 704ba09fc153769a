//! User data that joins a machine to a kubeadm, k3s or RKE2 cluster.
//!
//! A join is a set of files, of which one is the script to run. [`agent`] writes the
//! distribution's config, [`network`] what a private network needs, [`script`] the rest, and
//! [`format`] wraps them for the image.

mod agent;
mod file;
mod format;
mod network;
mod read;
mod script;

use secrecy::{ExposeSecret, SecretString};

use super::fingerprint::Fingerprint;
use super::{Subject, mask};
use crate::model::{Distribution, Group, Inherited, JoinNeeds, NodeIp, Offer, Text};
use file::Format;
pub use file::JoinFile;
use network::Network;
pub use read::read;

/// How many of a cluster's CA hashes a machine is given. A rotation needs two.
pub const MAX_CLUSTER_HASHES: usize = 8;

pub struct Join {
    distribution: Distribution,
    format: Format,
    /// As `host:port`.
    endpoint: String,
    /// `None` when each machine gets its own.
    token: Option<SecretString>,
    ca_cert_hashes: Vec<String>,
    skip_ca_verification: bool,
    /// `None` when the image has the distribution.
    release: Option<String>,
    controller_manager: bool,
    /// The cloud's [`afterburn_id`](crate::model::Dialect::afterburn_id).
    afterburn_id: &'static str,
    /// Set where Afterburn cannot tell the cloud by itself.
    afterburn_provider: Option<&'static str>,
    config_drive: bool,
    network: Network,
    /// The user's own.
    files: Vec<File>,
    pre_commands: Vec<String>,
    post_commands: Vec<String>,
}

/// A file on the machine.
#[derive(Clone)]
struct File {
    path: String,
    mode: u32,
    content: Vec<u8>,
    secret: bool,
}

/// What the machine and the cluster know each other by.
struct Trust<'a> {
    token: String,
    ca_cert_hashes: &'a [String],
}

impl Join {
    pub(super) fn needs_credentials(&self) -> Option<Distribution> {
        self.token.is_none().then_some(self.distribution)
    }

    pub(super) fn inherited(&self) -> Inherited {
        Inherited {
            kubelet: self.distribution.kubelet(),
            ..Inherited::default()
        }
    }

    pub(super) fn node_ip(&self) -> &[NodeIp] {
        &self.network.node_ip
    }

    pub(super) fn needs(&self) -> JoinNeeds {
        let sets_route =
            |command: &String| command.contains("route") || command.contains("netplan");
        JoinNeeds {
            distribution: self.distribution,
            endpoint: self.endpoint.clone(),
            release: self.release.clone(),
            has_pre_commands: !self.pre_commands.is_empty(),
            has_route: self.network.gateway.is_some() || self.pre_commands.iter().any(sets_route),
            has_controller_manager: self.controller_manager,
        }
    }

    pub(super) fn render(&self, subject: &Subject<'_>) -> Result<String, String> {
        let mut files = self.user_files();
        files.extend(self.own_files(subject, &self.trust(subject)?)?);
        Ok(self.wrap(&files))
    }

    pub(super) fn preview(&self, subject: &Subject<'_>) -> Result<String, String> {
        let from_cluster = ["<from the cluster>".to_owned()];
        let trust = Trust {
            token: mask::HIDDEN.to_owned(),
            ca_cert_hashes: self.hashes_or(&from_cluster),
        };
        let mut files = self.user_files();
        for file in &mut files {
            file.content = match file.secret {
                true => mask::HIDDEN.into(),
                false => mask::show(&file.content).into(),
            };
        }
        files.extend(self.own_files(subject, &trust)?);
        Ok(self.wrap(&files))
    }

    pub(super) fn fingerprint(&self, group: &Group, offer: &Offer) -> Text {
        let mut print = Fingerprint::new();
        print.add("distribution", [self.distribution.name()]);
        print.add("endpoint", [&self.endpoint]);
        print.add("caCertHash", &self.ca_cert_hashes);
        print.add("release", &self.release);
        for (switch, is_on) in [
            ("ignition", self.format == Format::Ignition),
            ("perMachineToken", self.token.is_none()),
            ("unsafeSkipCaVerification", self.skip_ca_verification),
            ("cloudControllerManager", self.controller_manager),
            ("configDrive", self.config_drive),
        ] {
            print.add("switch", is_on.then_some(switch));
        }
        if !self.controller_manager {
            print.add("providerID", [&group.provider_id]);
        }
        self.network.add_to(&mut print);
        for file in &self.files {
            print.add("file", [format!("{:o} {}", file.mode, file.path)]);
            if !file.secret {
                print.add_content("content", &file.content);
            }
        }
        for (setting, commands) in [("pre", &self.pre_commands), ("post", &self.post_commands)] {
            for command in commands {
                print.add_content(setting, command.as_bytes());
            }
        }
        print.add_node(group, offer);
        print.finish()
    }

    fn user_files(&self) -> Vec<File> {
        let mut files = self.files.clone();
        files.extend(script::of_commands(script::PRE, &self.pre_commands));
        files.extend(script::of_commands(script::POST, &self.post_commands));
        files
    }

    fn own_files(&self, subject: &Subject<'_>, trust: &Trust<'_>) -> Result<Vec<File>, String> {
        let mut files = vec![agent::config(self, subject, trust)?];
        files.extend(script::files(self, subject.group)?);
        files.extend(self.network.files());
        Ok(files)
    }

    fn hashes_or<'a>(&'a self, from_cluster: &'a [String]) -> &'a [String] {
        match self.ca_cert_hashes.is_empty() && !self.skip_ca_verification {
            true => from_cluster
                .get(..MAX_CLUSTER_HASHES)
                .unwrap_or(from_cluster),
            false => &self.ca_cert_hashes,
        }
    }

    fn trust<'a>(&'a self, subject: &Subject<'a>) -> Result<Trust<'a>, String> {
        if let Some(token) = &self.token {
            return Ok(Trust {
                token: token.expose_secret().to_owned(),
                ca_cert_hashes: &self.ca_cert_hashes,
            });
        }
        let credentials = subject.credentials.ok_or(
            "no token was made for the machine; `join.perMachineToken` needs the Kubernetes API",
        )?;
        let token = credentials.token.expose_secret();
        let ca_cert_hashes = self.hashes_or(&credentials.ca_cert_hashes);

        if self.distribution != Distribution::Kubeadm {
            // Only in this form does the token let the agent verify the cluster.
            let hash = ca_cert_hashes.first().ok_or(
                "the cluster's CA was not found; check the ConfigMap kube-root-ca.crt in kube-public",
            )?;
            return Ok(Trust {
                token: format!("K10{}::{token}", hash.trim_start_matches("sha256:")),
                ca_cert_hashes,
            });
        }

        if ca_cert_hashes.is_empty() && !self.skip_ca_verification {
            return Err("the cluster's CA was not found; set `join.caCertHash`".to_owned());
        }
        Ok(Trust {
            token: token.to_owned(),
            ca_cert_hashes,
        })
    }
}

impl File {
    fn text(path: impl Into<String>, mode: u32, lines: &[String]) -> Self {
        Self {
            path: path.into(),
            mode,
            content: (lines.join("\n") + "\n").into(),
            secret: false,
        }
    }
}
