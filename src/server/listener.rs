//! Accepts connections on one port, up to a limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::logging::Throttle;
use super::socket::{Address, Socket, Stream};

/// The limit applies to each port. Together they stay well inside the usual limit of 1,024 open files.
const MAX_CONNECTIONS: usize = 128;
/// Without a pause, an error such as a lack of file descriptors would repeat in a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Socket,
    pub address: Address,
}

pub struct Connection {
    pub stream: Stream,
    pub peer: Address,
    pub slot: Slot,
}

/// A connection's place under the limit. A new connection may take the slot until it is protected,
/// so that silent connections cannot lock out the autoscaler or the kubelet's probes.
#[derive(Clone, Default)]
pub struct Slot(Arc<AtomicBool>);

impl Slot {
    pub fn protect(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_protected(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Listener {
    /// `flag` is the command-line flag that sets the address, for the error message.
    pub async fn bind(address: &Address, flag: &str) -> anyhow::Result<Self> {
        let socket = Socket::bind(address).await.with_context(|| {
            format!("cannot listen on {address}; free it or choose another with {flag}")
        })?;
        let address = socket.address()?;
        Ok(Self { socket, address })
    }

    /// Serves each connection in a task. At `stop` it closes the port and waits for those tasks.
    pub async fn run<F>(self, stop: CancellationToken, serve: impl Fn(Connection) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { socket, address } = self;
        let mut tasks = JoinSet::new();
        let mut open = OpenConnections::default();
        let failure_log = Throttle::default();
        let overflow_log = Throttle::default();

        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = tasks.join_next() => continue,
                accepted = socket.accept() => accepted,
            };

            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    if let Some(skipped) = failure_log.admit() {
                        tracing::warn!(%address, skipped, "cannot accept a connection: {error}");
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };

            if open.is_full() {
                if let Some(skipped) = overflow_log.admit() {
                    tracing::warn!(
                        %address, %peer, skipped,
                        "closing a connection, because {MAX_CONNECTIONS} are open"
                    );
                }
                if !open.close_oldest_unprotected() {
                    continue;
                }
            }

            let slot = Slot::default();
            let task = tasks.spawn(serve(Connection {
                stream,
                peer,
                slot: slot.clone(),
            }));
            open.0.push_back((slot, task));
        }

        drop(socket);
        while tasks.join_next().await.is_some() {}
    }
}

/// The slot and the task of each open connection, oldest first.
#[derive(Default)]
struct OpenConnections(VecDeque<(Slot, AbortHandle)>);

impl OpenConnections {
    fn is_full(&mut self) -> bool {
        self.0.retain(|(_, task)| !task.is_finished());
        self.0.len() >= MAX_CONNECTIONS
    }

    /// Returns false if every connection is protected.
    fn close_oldest_unprotected(&mut self) -> bool {
        let Some(oldest) = self.0.iter().position(|(slot, _)| !slot.is_protected()) else {
            return false;
        };

        if let Some((_, task)) = self.0.remove(oldest) {
            task.abort();
        }
        true
    }
}
