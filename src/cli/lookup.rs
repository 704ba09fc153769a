//! The flags of the commands that look things up in a cloud, and the connections that they use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};

use super::cluster::ClusterFlags;
use crate::config::Config;
use crate::engine::{Backends, Wiring};
use crate::kubernetes::{Connection, cluster_version};
use crate::status::printable;
use crate::transport::{Transport, TransportError};

#[derive(clap::Args)]
pub struct Lookup {
    /// The Kubernetes version that replaces {version} in image names, unless the group sets its own
    #[arg(long, value_name = "VERSION", value_parser = parse_version)]
    kubernetes_version: Option<String>,
    /// How long to wait for the first response from a cloud's API
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=30))]
    timeout: u64,
}

impl Lookup {
    /// The version from the flag, or else that of the default cluster if the config says to read it.
    pub async fn kubernetes_version(&self, config: &Config) -> Option<String> {
        self.kubernetes_version_of(None, config).await
    }

    /// Like [`Self::kubernetes_version`], for a command whose flags choose the cluster.
    pub async fn kubernetes_version_in(
        &self,
        flags: &ClusterFlags,
        config: &Config,
    ) -> Option<String> {
        match flags.connect().await {
            Ok(cluster) if !flags.is_switched_off() => {
                self.kubernetes_version_of(cluster.as_ref(), config).await
            }
            // The command reports an unusable kubeconfig itself.
            _ => self.kubernetes_version.clone(),
        }
    }

    async fn kubernetes_version_of(
        &self,
        cluster: Option<&Connection>,
        config: &Config,
    ) -> Option<String> {
        if self.kubernetes_version.is_some() {
            return self.kubernetes_version.clone();
        }

        match cluster_version(cluster, config).await {
            Ok(version) => version,
            // This is only a warning. If an image needs the version, its look-up fails and says so.
            Err(error) => {
                let error = printable(&error.message);
                eprintln!("warning: {error}, or pass --kubernetes-version");
                None
            }
        }
    }

    pub fn backends(&self, config: &Config) -> anyhow::Result<Backends> {
        self.wiring().backends(config)
    }

    /// The real clock and network, with `--timeout` applied.
    pub fn wiring(&self) -> Wiring {
        let mut wiring = Wiring::real();
        let connect = wiring.connector;
        let timeout = Duration::from_secs(self.timeout);

        wiring.connector = Arc::new(move |cloud, account| {
            Ok(Arc::new(FirstResponseTimeout {
                inner: connect(cloud, account)?,
                timeout,
                has_responded: AtomicBool::new(false),
            }))
        });
        wiring
    }
}

/// Gives up early on a cloud that never responds. A cloud that has responded once may be slow.
struct FirstResponseTimeout {
    inner: Arc<dyn Transport>,
    timeout: Duration,
    has_responded: AtomicBool,
}

#[async_trait]
impl Transport for FirstResponseTimeout {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let mut exchange = self.inner.send(request);
        let response = match tokio::time::timeout(self.timeout, &mut exchange).await {
            Ok(response) => response,
            Err(_) if self.has_responded.load(Ordering::Relaxed) => exchange.await,
            Err(_) => Err(TransportError(format!(
                "no answer in {} s; check the endpoint and any proxy, or raise --timeout",
                self.timeout.as_secs()
            ))),
        };

        if response.is_ok() {
            self.has_responded.store(true, Ordering::Relaxed);
        }
        response
    }
}

fn parse_version(text: &str) -> Result<String, &'static str> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let parts: Vec<&str> = version.split('.').collect();

    if parts.len() != 3 || parts.iter().any(|part| part.parse::<u32>().is_err()) {
        return Err("expected a version such as 1.34.1");
    }
    Ok(version.to_owned())
}
