//! The last check before a delete goes out. It reads each machine's Node, and waits until the fleet
//! allows or cancels the delete.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

use super::Engine;
use crate::backend::{Fence, Result};
use crate::fleet::{Clearance, Entry, Evidence, Key};
use crate::model::{Class, CloudError};

/// An answer from the API server that took longer than this is too old to count as evidence.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between two reads of a Node.
const READ_INTERVAL: Duration = Duration::from_secs(1);
const NOT_SENT: &str =
    "the delete was not sent, because it was cancelled or davit is shutting down";

/// The fence of one cloud call, which deletes the machines with these keys.
pub struct DeleteFence {
    pub engine: Arc<Engine>,
    pub keys: Vec<Key>,
}

#[async_trait]
impl Fence for DeleteFence {
    async fn check(&self) -> Result<()> {
        loop {
            let began = Instant::now();
            let progress = self.engine.progress.notified();

            let read = async |key: &Key| (*key, self.read_node(*key).await);
            let evidence = join_all(self.keys.iter().map(read)).await;

            let (clearance, is_stopping) = self.engine.with_state(|state| {
                // During a shutdown, davit stops waiting for volumes to detach. It has promised the
                // delete to the autoscaler, and no other process would send it.
                let waits_for_volumes = !state.is_stopping;
                let clearance = state.fleet.clear_deletes(&evidence, waits_for_volumes);
                (clearance, state.is_stopping)
            });

            match clearance {
                Clearance::Go => return Ok(()),
                Clearance::Detaching => sleep_until(began + READ_INTERVAL * 2).await,
                Clearance::Wait if !is_stopping => {
                    progress.await;
                    sleep_until(began + READ_INTERVAL).await;
                }
                Clearance::Wait | Clearance::Cancelled => {
                    return Err(CloudError::new(Class::Throttled, NOT_SENT));
                }
            }
        }
    }
}

impl DeleteFence {
    /// Returns `None` if the API server cannot be asked, or has no such Node.
    async fn read_node(&self, key: Key) -> Option<Evidence> {
        let engine = &self.engine;
        let name = engine.inspect(|fleet| fleet.machines.get(key).map(Entry::node_name))?;
        let reader = engine.wiring.node_reader.as_ref()?;
        if !engine.config().kubernetes.read_taints {
            return None;
        }

        let began = Instant::now();
        let answer = timeout(READ_TIMEOUT, reader.node(&name)).await.ok()?;
        let (node, state) = answer?;

        let tainted_for = state.tainted_for_deletion.map(|tainted_at| {
            let age = engine.calendar().duration_since(tainted_at);
            age.try_into().unwrap_or_default()
        });

        // The timeout is not enough. After a stall, an old reply that has been waiting in the
        // socket is ready before the timer fires.
        if began.elapsed() > READ_TIMEOUT {
            return None;
        }
        Some(Evidence {
            node,
            tainted_for,
            is_detaching: state.has_volumes && state.is_ready(),
        })
    }
}
