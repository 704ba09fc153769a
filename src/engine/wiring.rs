//! What the engine takes from the outside world. Tests and the simulation substitute their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use async_trait::async_trait;

use crate::backend::{Backend, ClusterNode, Context};
use crate::clock::Clock;
use crate::clouds::Account;
use crate::config::Config;
use crate::fleet::{Event, NodeRef};
use crate::model::{CloudError, CloudName, Distribution, JoinCredentials};
use crate::replace::NodeState;
use crate::transport::{HttpTransport, Transport, TransportError};

/// Receives every event of the fleet. It is called while RPCs are answered, so it must not block.
pub trait Observer: Send + Sync {
    fn observe(&self, event: &Event);
}

/// Issues the join credentials of one machine.
#[async_trait]
pub trait Issuer: Send + Sync {
    /// `valid_for` is the time that the machine has to join. The engine calls this again when it
    /// retries an order. After an error, it does not ask the cloud for the machine.
    async fn issue(
        &self,
        machine: &str,
        distribution: Distribution,
        valid_for: Duration,
    ) -> Result<JoinCredentials, CloudError>;
}

/// Reads Nodes from the API server just before a cloud call that depends on them.
#[async_trait]
pub trait NodeReader: Send + Sync {
    /// Returns `None` if the Node does not exist or cannot be read.
    async fn node(&self, name: &str) -> Option<(NodeRef, NodeState)>;

    /// Returns all Nodes of the cluster, or `None` if they cannot be read.
    async fn nodes(&self) -> Option<Vec<ClusterNode>>;
}

/// Creates the transport for the cloud with this name.
pub type Connector = Arc<
    dyn Fn(&CloudName, &dyn Account) -> Result<Arc<dyn Transport>, TransportError> + Send + Sync,
>;

pub type Backends = BTreeMap<CloudName, Arc<dyn Backend>>;

pub struct Wiring {
    pub clock: Clock,
    /// Machine names are drawn from this seed, so no two processes may share it.
    pub seed: u64,
    pub connector: Connector,
    pub observers: Vec<Arc<dyn Observer>>,
    pub issuer: Option<Arc<dyn Issuer>>,
    pub node_reader: Option<Arc<dyn NodeReader>>,
}

impl Wiring {
    /// Uses the real clock and the real network.
    pub fn real() -> Self {
        Self {
            clock: Clock::System,
            seed: fastrand::u64(..),
            connector: Arc::new(|_, account| {
                let transport = HttpTransport::new(account.endpoint(), &account.trust())?;
                Ok(Arc::new(transport))
            }),
            observers: Vec::new(),
            issuer: None,
            node_reader: None,
        }
    }

    /// Sends the requests for every configured cloud to `cloud`.
    #[cfg(test)]
    pub fn simulated(clock: Clock, cloud: impl Transport + 'static) -> Self {
        let transport = Arc::new(cloud);
        Self {
            clock,
            connector: Arc::new(move |_, _| Ok(transport.clone())),
            ..Self::real()
        }
    }

    /// Creates a backend for each cloud of a config, without calling any of them.
    pub fn backends(&self, config: &Config) -> anyhow::Result<Backends> {
        let mut backends = BTreeMap::new();
        for (name, cloud) in &config.clouds {
            let transport = (self.connector)(name, cloud.account.as_ref())
                .with_context(|| format!("cannot set up a client for cloud {name}"))?;

            let context = Context {
                cluster: config.cluster.clone(),
                transport,
                clock: self.clock,
            };
            backends.insert(name.clone(), cloud.account.connect(context));
        }
        Ok(backends)
    }
}
