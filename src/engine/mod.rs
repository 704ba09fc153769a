//! Gives the fleet a clock, a lock and backends, and runs the reconciler.
//!
//! Other modules read the fleet through [`Engine::inspect`]. They change it only through the
//! commands in [`calls`] and [`cluster`], so no `&mut Fleet` leaves this module.

mod calls;
mod cluster;
mod fence;
mod log;
mod perform;
mod queries;
mod reconcile;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod wiring;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::config::Config;
use crate::fleet::{CloudInfo, Credentials, Fleet, Layout};
pub use cluster::Observation;
pub use perform::{create, redact_user_data};
pub use wiring::{Backends, Connector, Issuer, NodeReader, Observer, Wiring};

/// A longer gap between two heartbeats is a stall. After a shorter one, a request and its answer
/// still fit into the autoscaler's deadline of five seconds.
const STALL: Duration = Duration::from_millis(2500);
/// A process that is starved of CPU runs in bursts, so a gap of this length right after a stall
/// counts as part of that stall.
const STALL_CONTINUATION: Duration = Duration::from_millis(250);

pub struct Engine {
    state: Mutex<State>,
    wiring: Wiring,
    /// Wakes the reconciler, which then plans from the current state.
    wake_reconciler: Notify,
    /// Wakes whatever waits for the outcome of a cloud call, or for the autoscaler's next call.
    progress: Notify,
}

struct State {
    fleet: Fleet,
    setup: Setup,
    /// A reloaded config, which takes effect in the next Refresh.
    staged: Option<Setup>,
    /// When the process was last seen to run. It is `None` until the reconciler starts.
    heartbeat: Option<Instant>,
    /// Whether the server is shutting down, so that the autoscaler will not call again.
    is_stopping: bool,
}

/// A config, with the backends that were created from it.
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
        let mut clouds = BTreeMap::new();
        for (name, cloud) in &self.config.clouds {
            let mut hasher = DefaultHasher::new();
            cloud.account.endpoint().hash(&mut hasher);
            cloud.account.credentials().hash(&mut hasher);

            let info = CloudInfo {
                dialect: cloud.account.dialect(),
                prices: cloud.prices.clone(),
                credentials: Credentials(hasher.finish() as u32),
            };
            clouds.insert(name.clone(), info);
        }

        Layout {
            clouds,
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
    /// The engine calls no cloud until [`Engine::run`].
    pub fn new(config: Config, wiring: Wiring) -> anyhow::Result<Arc<Self>> {
        let setup = Setup::new(config, &wiring)?;
        let fleet = Fleet::new(setup.layout(), wiring.seed, Instant::now());
        let state = State {
            fleet,
            setup,
            staged: None,
            heartbeat: None,
            is_stopping: false,
        };

        Ok(Arc::new(Self {
            state: Mutex::new(state),
            wiring,
            wake_reconciler: Notify::new(),
            progress: Notify::new(),
        }))
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.state.lock().setup.config)
    }

    /// Stages a new config. It takes effect in the next Refresh, or at once on a standby replica.
    /// After an error, the old config stays in force.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let cluster = self.config().cluster.clone();
        ensure!(
            config.cluster == cluster,
            "`cluster` has changed from {cluster:?} to {:?}, so davit would no longer recognize any \
             of its machines; change it back, or delete the machines under the old name and then \
             restart davit",
            config.cluster
        );

        let setup = Setup::new(config, &self.wiring)?;
        self.state.lock().staged = Some(setup);
        self.wake_reconciler.notify_one();
        Ok(())
    }

    /// Runs `use_fleet` under the lock, and then publishes the events that it caused.
    fn with_fleet<T>(&self, use_fleet: impl FnOnce(&mut Fleet) -> T) -> T {
        self.with_state(|state| use_fleet(&mut state.fleet))
    }

    /// Like [`Self::with_fleet`], for a change that the reconciler has to act on.
    fn change_fleet<T>(&self, change: impl FnOnce(&mut Fleet) -> T) -> T {
        let result = self.with_fleet(change);
        self.wake_reconciler.notify_one();
        result
    }

    fn with_state<T>(&self, use_state: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        self.advance_time(&mut state);
        let result = use_state(&mut state);
        let events = state.fleet.take_events();
        drop(state);

        for event in &events {
            log::write(event);
            for observer in &self.wiring.observers {
                observer.observe(event);
            }
        }
        result
    }

    /// Sets the fleet's time and detects stalls. This happens on every use of the fleet, because
    /// whatever runs first after a stall has to learn of it before it acts.
    fn advance_time(&self, state: &mut State) {
        let now = Instant::now();
        let had_backlog = state.fleet.view().has_backlog();
        state.fleet.advance(now, self.wiring.clock.now());

        let Some(last_heartbeat) = state.heartbeat else {
            return;
        };
        state.heartbeat = Some(now);

        if last_heartbeat + STALL < now {
            state.fleet.note_stall(last_heartbeat);
            self.wake_reconciler.notify_one();
        } else if last_heartbeat + STALL_CONTINUATION < now && had_backlog {
            state.fleet.prolong_backlog();
        }
    }
}
