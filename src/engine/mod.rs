//! Gives the fleet a clock, a lock and backends, and runs the reconciler.

mod calls;
mod fence;
mod log;
mod perform;
mod queries;
mod reconcile;
#[cfg(all(test, feature = "sim"))]
mod tests;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::{Backend, ClusterNode, Context};
use crate::clock::Clock;
use crate::clouds::Account;
use crate::config::Config;
use crate::fleet::{
    CloudInfo, ClusterView, Credentials, Event, Fleet, Layout, NodeRef, ObservedCapacity, Review,
};
use crate::model::{CloudError, CloudName, Distribution, JoinCredentials, Peers, Text};
use crate::replace::NodeState;
use crate::scheduling::ObjectName;
use crate::transport::{HttpTransport, Transport, TransportError};
pub use perform::{create, without_quotations};

/// With less, a request and its answer still fit into the autoscaler's deadline of five seconds.
const STALL: Duration = Duration::from_millis(2500);
/// A starved process runs in fits and starts, and a gap this long right after a stall is part of it.
const STUTTER: Duration = Duration::from_millis(250);

/// Hears every event. It is called on the path of RPCs, so it must not block.
pub trait Observer: Send + Sync {
    fn observe(&self, event: &Event);
}

/// Makes join credentials for one machine.
#[async_trait]
pub trait Issuer: Send + Sync {
    /// `valid_for` is the time that the machine has to join. It is asked again when an order is
    /// repeated. An error means that no create is sent.
    async fn issue(
        &self,
        machine: &str,
        distribution: Distribution,
        valid_for: Duration,
    ) -> Result<JoinCredentials, CloudError>;
}

/// Reads Nodes just before a call that depends on them.
#[async_trait]
pub trait Witness: Send + Sync {
    /// `None` if there is none or it cannot be read.
    async fn node(&self, name: &str) -> Option<(NodeRef, NodeState)>;

    /// All of the cluster's. `None` if they cannot be read.
    async fn nodes(&self) -> Option<Vec<ClusterNode>>;
}

/// Opens the way to the cloud with this name.
pub type Connector = Arc<
    dyn Fn(&CloudName, &dyn Account) -> Result<Arc<dyn Transport>, TransportError> + Send + Sync,
>;

pub type Backends = BTreeMap<CloudName, Arc<dyn Backend>>;

/// All that the engine takes from the outside world.
pub struct Wiring {
    pub clock: Clock,
    /// Decides machine names, so no two processes may share it.
    pub seed: u64,
    pub connector: Connector,
    pub observers: Vec<Arc<dyn Observer>>,
    pub issuer: Option<Arc<dyn Issuer>>,
    pub witness: Option<Arc<dyn Witness>>,
}

impl Wiring {
    /// The real clock and the real network.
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
            witness: None,
        }
    }

    /// Every cloud of the config is `cloud`.
    #[cfg(test)]
    pub fn simulated(clock: Clock, cloud: impl crate::transport::Transport + 'static) -> Self {
        let transport = Arc::new(cloud);
        Self {
            clock,
            connector: Arc::new(move |_, _| Ok(transport.clone())),
            ..Self::real()
        }
    }

    /// A backend for each cloud of a config. It makes no call.
    pub fn backends(&self, config: &Config) -> anyhow::Result<Backends> {
        let mut backends = BTreeMap::new();
        for (name, cloud) in &config.clouds {
            let transport = (self.connector)(name, cloud.account.as_ref())
                .with_context(|| format!("cannot set up a client for cloud {name}"))?;
            let (cluster, clock) = (config.cluster.clone(), self.clock);
            let context = Context {
                cluster,
                transport,
                clock,
            };
            backends.insert(name.clone(), cloud.account.connect(context));
        }
        Ok(backends)
    }
}

pub struct Engine {
    state: Mutex<State>,
    wiring: Wiring,
    /// Wakes the reconciler, which then reads all state afresh.
    nudge: Notify,
    /// Wakes the calls that wait for an outcome, or for the autoscaler's next call.
    progress: Notify,
}

struct State {
    fleet: Fleet,
    setup: Setup,
    /// A new config, which waits for the next Refresh.
    staged: Option<Setup>,
    /// When the process was last seen to run.
    heartbeat: Option<Instant>,
    /// No more calls will come.
    is_stopping: bool,
}

struct Setup {
    config: Arc<Config>,
    backends: Backends,
}

impl Setup {
    fn new(config: Config, wiring: &Wiring) -> anyhow::Result<Self> {
        let backends = wiring.backends(&config)?;
        Ok(Self {
            config: Arc::new(config),
            backends,
        })
    }

    fn layout(&self) -> Layout {
        let clouds = self.config.clouds.iter().map(|(name, cloud)| {
            let mut hasher = DefaultHasher::new();
            (cloud.account.endpoint(), cloud.account.credentials()).hash(&mut hasher);
            let info = CloudInfo {
                dialect: cloud.account.dialect(),
                prices: cloud.prices.clone(),
                credentials: Credentials(hasher.finish() as u32),
            };
            (name.clone(), info)
        });
        Layout {
            clouds: clouds.collect(),
            groups: self.config.groups.clone(),
            max_hourly_cost: self.config.max_hourly_cost,
        }
    }
}

impl State {
    fn apply_staged(&mut self) {
        if let Some(setup) = self.staged.take() {
            self.fleet.configure(setup.layout());
            self.setup = setup;
        }
    }
}

impl Engine {
    /// Makes no call until [`Engine::run`].
    pub fn new(config: Config, wiring: Wiring) -> anyhow::Result<Arc<Self>> {
        let setup = Setup::new(config, &wiring)?;
        let fleet = Fleet::new(setup.layout(), wiring.seed, Instant::now());
        Ok(Arc::new(Self {
            state: Mutex::new(State {
                fleet,
                setup,
                staged: None,
                heartbeat: None,
                is_stopping: false,
            }),
            wiring,
            nudge: Notify::new(),
            progress: Notify::new(),
        }))
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.state.lock().setup.config)
    }

    /// Takes a new config: in the next Refresh, or at once on standby. An error leaves the old one.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let cluster = self.config().cluster.clone();
        ensure!(
            config.cluster == cluster,
            "`cluster` has changed from {cluster:?} to {:?}, which would disown every machine; \
             change it back, or remove the machines under the old name and then restart davit",
            config.cluster
        );
        let setup = Setup::new(config, &self.wiring)?;
        self.state.lock().staged = Some(setup);
        self.nudge.notify_one();
        Ok(())
    }

    pub fn set_kubernetes_version(&self, version: Option<String>) {
        self.change_fleet(|fleet| fleet.set_kubernetes_version(version));
    }

    pub fn apply_observed_capacity(&self, observed: &ObservedCapacity) {
        self.with_fleet(|fleet| fleet.apply_observed_capacity(observed));
    }

    pub fn update_cluster(&self, update: impl FnOnce(&mut ClusterView, Timestamp)) {
        self.with_fleet(|fleet| fleet.update_cluster(update));
    }

    /// Takes the next step of each replacement.
    pub fn review_nodes(&self) -> Review {
        let review = self.with_fleet(Fleet::review_nodes);
        if review.has_calls {
            self.nudge.notify_one();
        }
        review
    }

    /// Lets the Nodes through the managed firewalls of every cloud.
    pub async fn admit_nodes(&self, peers: &Peers) -> Result<(), CloudError> {
        let backends = self.state.lock().setup.backends.clone();
        let mut outcome = Ok(());
        for backend in backends.values() {
            outcome = outcome.and(backend.admit(peers, None).await);
        }
        outcome
    }

    pub fn note_refused_patch(&self, node: Text) {
        self.with_fleet(|fleet| fleet.note_refused_patch(node));
    }

    pub fn note_restart(&self, pod: ObjectName, is_restarted: bool) {
        self.with_fleet(|fleet| fleet.note_restart(pod, is_restarted));
    }

    /// Takes a cluster that has been read once, in a process that no autoscaler calls.
    pub fn set_cluster(&self, view: ClusterView) {
        self.with_fleet(|fleet| fleet.set_cluster(view));
    }

    pub fn note_review_problem(&self, problem: Option<String>) {
        self.with_fleet(|fleet| fleet.note_review_problem(problem));
    }

    pub fn end_reviews(&self) {
        self.with_fleet(Fleet::end_reviews);
    }

    /// Runs `use_fleet` under the lock, then hands out the events that it caused.
    fn with_fleet<T>(&self, use_fleet: impl FnOnce(&mut Fleet) -> T) -> T {
        self.with_state(|state| use_fleet(&mut state.fleet))
    }

    /// The same, for a change that the reconciler has to act on.
    fn change_fleet<T>(&self, change: impl FnOnce(&mut Fleet) -> T) -> T {
        let result = self.with_fleet(change);
        self.nudge.notify_one();
        result
    }

    fn with_state<T>(&self, use_state: impl FnOnce(&mut State) -> T) -> T {
        let (result, events) = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            let had_backlog = state.fleet.view().has_backlog();
            state.fleet.advance(now, self.wiring.clock.now());
            // Whatever runs first after a stall has to learn of it before it acts.
            if let Some(last) = state.heartbeat {
                state.heartbeat = Some(now);
                if last + STALL < now {
                    state.fleet.note_stall(last);
                    self.nudge.notify_one();
                } else if last + STUTTER < now && had_backlog {
                    state.fleet.prolong_backlog();
                }
            }
            (use_state(&mut state), state.fleet.take_events())
        };
        for event in &events {
            log::write(event);
            for observer in &self.wiring.observers {
                observer.observe(event);
            }
        }
        result
    }
}
