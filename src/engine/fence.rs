//! Gathers the evidence that the fleet needs to clear a delete, and waits for its verdict.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

use super::Engine;
use crate::backend::{Fence, Result};
use crate::fleet::{Clearance, Entry, Evidence, Key};
use crate::model::{Class, CloudError};

/// What the API server said longer ago is no evidence.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between two reads of a Node.
const READ_PAUSE: Duration = Duration::from_secs(1);
const HELD_BACK: &str = "the delete was held back";

/// The fence of one call, which deletes the machines of these entries.
pub struct DeleteFence {
    pub engine: Arc<Engine>,
    pub keys: Vec<Key>,
}

#[async_trait]
impl Fence for DeleteFence {
    async fn check(&self) -> Result<()> {
        let engine = &self.engine;
        loop {
            let (began, progress) = (Instant::now(), engine.progress.notified());
            let read = async |key: &Key| (*key, self.read(*key).await);
            let evidence = join_all(self.keys.iter().map(read)).await;
            let (clearance, is_stopping) = engine.with_state(|state| {
                // The delete has been promised, and no other process would send it.
                let waits_for_volumes = !state.is_stopping;
                let clearance = state.fleet.clear_deletes(&evidence, waits_for_volumes);
                (clearance, state.is_stopping)
            });
            match clearance {
                Clearance::Go => return Ok(()),
                Clearance::Detaching => sleep_until(began + READ_PAUSE * 2).await,
                Clearance::Wait if !is_stopping => {
                    progress.await;
                    sleep_until(began + READ_PAUSE).await;
                }
                _ => return Err(CloudError::new(Class::Throttled, HELD_BACK)),
            }
        }
    }
}

impl DeleteFence {
    /// `None` if the API cannot be asked, or has no such Node.
    async fn read(&self, key: Key) -> Option<Evidence> {
        let engine = &self.engine;
        let name = engine.inspect(|fleet| fleet.machines.get(key).map(Entry::node_name))?;
        let witness = engine.wiring.witness.as_ref()?;
        if !engine.config().kubernetes.read_taints {
            return None;
        }
        let began = Instant::now();
        let (node, state) = timeout(READ_TIMEOUT, witness.node(&name)).await.ok()??;
        let age = (state.tainted_for_deletion).map(|time| engine.calendar().duration_since(time));
        let tainted_for = age.map(|age| age.try_into().unwrap_or_default());
        // After a stall, a reply that has lain in the socket is ready before the timer.
        (began.elapsed() <= READ_TIMEOUT).then_some(Evidence {
            node,
            tainted_for,
            is_detaching: state.has_volumes && state.is_ready(),
        })
    }
}
