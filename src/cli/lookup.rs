//! How the commands that only read reach the clouds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};

use crate::config::Config;
use crate::engine::{Backends, Wiring};
use crate::kubernetes::{Connection, cluster_version};
use crate::status::printable;
use crate::transport::{Transport, TransportError};

#[derive(clap::Args)]
pub struct Lookup {
    /// The cluster's version, for images that hold {version} in groups that do not set it
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes_version: Option<String>,
    /// How long to wait for a cloud's first answer
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=30))]
    timeout: u64,
}

impl Lookup {
    /// The flag's, else the cluster's own where the config says to learn it.
    pub async fn kubernetes_version(&self, config: &Config) -> Option<String> {
        self.version_of(None, config).await
    }

    /// The same, for a command whose flags choose the cluster.
    pub async fn version_of(
        &self,
        cluster: Option<&Connection>,
        config: &Config,
    ) -> Option<String> {
        if self.kubernetes_version.is_some() {
            return self.kubernetes_version.clone();
        }
        // Only an image that needs the version makes this a fault, and its look-up says so.
        cluster_version(cluster, config)
            .await
            .unwrap_or_else(|error| {
                let error = printable(&error.message);
                eprintln!("warning: {error}, or pass --kubernetes-version");
                None
            })
    }

    pub fn backends(&self, config: &Config) -> anyhow::Result<Backends> {
        self.wiring().backends(config)
    }

    pub fn wiring(&self) -> Wiring {
        let mut wiring = Wiring::real();
        let (connect, patience) = (wiring.connector, Duration::from_secs(self.timeout));
        wiring.connector = Arc::new(move |cloud, account| {
            Ok(Arc::new(Impatient {
                inner: connect(cloud, account)?,
                patience,
                has_answered: AtomicBool::new(false),
            }))
        });
        wiring
    }
}

/// Gives up early on a cloud that is silent, and lets one that is only slow take its time.
struct Impatient {
    inner: Arc<dyn Transport>,
    patience: Duration,
    has_answered: AtomicBool,
}

#[async_trait]
impl Transport for Impatient {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let mut exchange = self.inner.send(request);
        let reply = match tokio::time::timeout(self.patience, &mut exchange).await {
            Ok(reply) => reply,
            Err(_) if self.has_answered.load(Ordering::Relaxed) => exchange.await,
            Err(_) => Err(TransportError(format!(
                "no answer in {} s; check the endpoint and any proxy, or raise --timeout",
                self.patience.as_secs()
            ))),
        };
        self.has_answered.fetch_or(reply.is_ok(), Ordering::Relaxed);
        reply
    }
}

fn version(given: &str) -> Result<String, &'static str> {
    let version = given.strip_prefix('v').unwrap_or(given);
    let numbers = version.split('.').map(|part| part.parse::<u32>().is_ok());
    (numbers.eq([true; 3]).then(|| version.to_owned())).ok_or("expected a version such as 1.34.1")
}
