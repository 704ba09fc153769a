//! User data that joins a machine to a kubeadm, k3s or RKE2 cluster.
//!
//! A join is a set of files, of which one is the script to run. [`agent`] writes the
//! distribution's config, [`network`] what a private network needs, [`script`] the rest, and
//! [`format`] wraps them for the image.

mod agent;
mod extra_files;
mod file;
mod format;
mod network;
mod read;
mod script;

use secrecy::{ExposeSecret, SecretString};

use super::fingerprint::Fingerprint;
use super::{RenderError, Subject, mask};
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
    /// The user's own files.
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

/// The token that authenticates the machine, and the CA hashes with which it verifies the cluster.
struct Credentials<'a> {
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

    pub(super) fn render(&self, subject: &Subject<'_>) -> Result<String, RenderError> {
        let credentials = self.credentials(subject)?;

        let mut files = self.user_files();
        files.extend(self.own_files(subject, &credentials)?);
        Ok(self.wrap(&files))
    }

    pub(super) fn preview(&self, subject: &Subject<'_>) -> Result<String, RenderError> {
        let from_cluster = ["<from the cluster>".to_owned()];
        let credentials = Credentials {
            token: mask::HIDDEN.to_owned(),
            ca_cert_hashes: self.hashes_or(&from_cluster),
        };

        let mut files = self.user_files();
        for file in &mut files {
            file.content = if file.secret {
                mask::HIDDEN.into()
            } else {
                mask::show(&file.content).into()
            };
        }

        files.extend(self.own_files(subject, &credentials)?);
        Ok(self.wrap(&files))
    }

    pub(super) fn fingerprint(&self, group: &Group, offer: &Offer) -> Text {
        let mut fingerprint = Fingerprint::new();
        fingerprint.add("distribution", [self.distribution.name()]);
        fingerprint.add("endpoint", [&self.endpoint]);
        fingerprint.add("caCertHash", &self.ca_cert_hashes);
        fingerprint.add("release", &self.release);

        for (switch, is_on) in [
            ("ignition", self.format == Format::Ignition),
            ("perMachineToken", self.token.is_none()),
            ("unsafeSkipCaVerification", self.skip_ca_verification),
            ("cloudControllerManager", self.controller_manager),
            ("configDrive", self.config_drive),
        ] {
            if is_on {
                fingerprint.add("switch", [switch]);
            }
        }
        if !self.controller_manager {
            fingerprint.add("providerID", [&group.provider_id]);
        }
        self.network.add_to(&mut fingerprint);

        for file in &self.files {
            fingerprint.add("file", [format!("{:o} {}", file.mode, file.path)]);
            if !file.secret {
                fingerprint.add_content("content", &file.content);
            }
        }
        for (setting, commands) in [("pre", &self.pre_commands), ("post", &self.post_commands)] {
            for command in commands {
                fingerprint.add_content(setting, command.as_bytes());
            }
        }

        fingerprint.add_node(group, offer);
        fingerprint.finish()
    }

    fn user_files(&self) -> Vec<File> {
        let mut files = self.files.clone();
        files.extend(script::of_commands(script::PRE, &self.pre_commands));
        files.extend(script::of_commands(script::POST, &self.post_commands));
        files
    }

    fn own_files(
        &self,
        subject: &Subject<'_>,
        credentials: &Credentials<'_>,
    ) -> Result<Vec<File>, RenderError> {
        let mut files = vec![agent::config(self, subject, credentials)?];
        files.extend(script::files(self, subject.group)?);
        files.extend(self.network.files());
        Ok(files)
    }

    /// The configured CA hashes, or those from the cluster if the config leaves them to davit.
    fn hashes_or<'a>(&'a self, from_cluster: &'a [String]) -> &'a [String] {
        if !self.ca_cert_hashes.is_empty() || self.skip_ca_verification {
            return &self.ca_cert_hashes;
        }
        from_cluster
            .get(..MAX_CLUSTER_HASHES)
            .unwrap_or(from_cluster)
    }

    fn credentials<'a>(&'a self, subject: &Subject<'a>) -> Result<Credentials<'a>, RenderError> {
        if let Some(token) = &self.token {
            return Ok(Credentials {
                token: token.expose_secret().to_owned(),
                ca_cert_hashes: &self.ca_cert_hashes,
            });
        }

        let per_machine = subject.credentials.ok_or(RenderError::NoToken)?;
        let token = per_machine.token.expose_secret();
        let ca_cert_hashes = self.hashes_or(&per_machine.ca_cert_hashes);

        if self.distribution != Distribution::Kubeadm {
            // Only in this form does the token let the agent verify the cluster.
            let hash = ca_cert_hashes.first().ok_or(RenderError::NoCaForAgent)?;
            return Ok(Credentials {
                token: format!("K10{}::{token}", hash.trim_start_matches("sha256:")),
                ca_cert_hashes,
            });
        }

        if ca_cert_hashes.is_empty() && !self.skip_ca_verification {
            return Err(RenderError::NoCaForKubeadm);
        }
        Ok(Credentials {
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
