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

/// For each port. Both together stay well inside the usual limit of 1,024 open files.
pub const MAX_CONNECTIONS: usize = 128;
/// An error such as a lack of file descriptors would come again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Socket,
    pub address: Address,
}

pub struct Connection {
    pub stream: Stream,
    pub peer: Address,
    pub seat: Seat,
}

/// A connection's place under the limit. A newcomer may take it until it is kept, so that silent
/// connections cannot lock out the autoscaler or the kubelet's probes.
#[derive(Clone, Default)]
pub struct Seat(Arc<AtomicBool>);

impl Seat {
    pub fn keep(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_kept(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Listener {
    pub async fn bind(address: &Address, flag: &str) -> anyhow::Result<Self> {
        let socket = Socket::bind(address).await.with_context(|| {
            format!("cannot listen on {address}; free it or choose another with {flag}")
        })?;
        let address = socket.address()?;
        Ok(Self { socket, address })
    }

    /// Gives each connection a task. At `stop` it closes the port and waits for those tasks.
    pub async fn run<F>(self, stop: CancellationToken, serve: impl Fn(Connection) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { socket, address } = self;
        let mut tasks = JoinSet::new();
        let mut seats = Seats::default();
        let (failures, overflows) = (Throttle::default(), Throttle::default());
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
                    if let Some(skipped) = failures.admit() {
                        tracing::warn!(%address, skipped, "cannot accept a connection: {error}");
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            if seats.are_full() {
                if let Some(skipped) = overflows.admit() {
                    tracing::warn!(
                        %address, %peer, skipped,
                        "closing a connection, because {MAX_CONNECTIONS} are open"
                    );
                }
                if !seats.free_one() {
                    continue;
                }
            }

            let seat = Seat::default();
            let task = tasks.spawn(serve(Connection {
                stream,
                peer,
                seat: seat.clone(),
            }));
            seats.0.push_back((seat, task));
        }
        drop(socket);
        while tasks.join_next().await.is_some() {}
    }
}

/// The open connections, oldest first.
#[derive(Default)]
struct Seats(VecDeque<(Seat, AbortHandle)>);

impl Seats {
    fn are_full(&mut self) -> bool {
        self.0.retain(|(_, task)| !task.is_finished());
        self.0.len() >= MAX_CONNECTIONS
    }

    fn free_one(&mut self) -> bool {
        let oldest = self.0.iter().position(|(seat, _)| !seat.is_kept());
        let freed = oldest.and_then(|index| self.0.remove(index));
        freed.map(|(_, task)| task.abort()).is_some()
    }
}
