//! The one loop that talks to the clouds: plan, start the calls, record what comes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::perform::perform;
use super::{Engine, STUTTER};
use crate::fleet::{Outcome, Step};
use crate::model::CloudName;

/// Inside a pod's default grace period of 30 s, with time left for the servers to close.
const DRAIN: Duration = Duration::from_secs(20);
const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Calls {
    running: FuturesUnordered<Abortable<BoxFuture<'static, Outcome>>>,
    /// By cloud. A new listing ends the one before it.
    listings: BTreeMap<CloudName, AbortHandle>,
}

impl Engine {
    /// Reconciles until `stop`, and then until the orders and deletes that were accepted have gone
    /// out. Dropping the future ends every call, as a crash would.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        tokio::select! {
            biased;
            () = self.beat() => {}
            () = self.reconcile(stop) => {}
        }
    }

    /// Takes the lock at short intervals, so that a longer gap can only be a stall.
    async fn beat(&self) {
        self.state.lock().heartbeat = Some(Instant::now());
        loop {
            let has_backlog = self.inspect(|fleet| fleet.has_backlog());
            sleep(if has_backlog { STUTTER / 5 } else { HEARTBEAT }).await;
        }
    }

    async fn reconcile(self: &Arc<Self>, stop: CancellationToken) {
        let mut calls = Calls::default();
        while !stop.is_cancelled() {
            self.turn(&mut calls, stop.cancelled()).await;
        }
        self.state.lock().is_stopping = true;
        let drained = async {
            while self.inspect(|fleet| fleet.has_writes_pending()) {
                self.turn(&mut calls, std::future::pending()).await;
            }
        };
        if timeout(DRAIN, drained).await.is_err() {
            tracing::warn!(
                "stopping with calls unanswered; the next start finds their machines by their marks"
            );
        }
    }

    async fn turn(self: &Arc<Self>, calls: &mut Calls, stop: impl Future<Output = ()>) {
        let wake = self.with_state(|state| {
            if !state.fleet.view().is_active() {
                state.apply_staged();
            }
            let plan = state.fleet.plan();
            for action in plan.actions {
                let Some(backend) = state.setup.backends.get(&action.cloud) else {
                    continue;
                };
                let listed = matches!(action.step, Step::List { .. }).then(|| action.cloud.clone());
                let call = perform(action, Arc::clone(backend), &state.setup.config, self);
                let (call, handle) = abortable(call);
                calls.running.push(call);
                if let Some(earlier) = listed.and_then(|it| calls.listings.insert(it, handle)) {
                    earlier.abort();
                }
            }
            plan.wake
        });
        // Planning can fail an order or cancel a delete too.
        self.progress.notify_waiters();
        let mut ended = tokio::select! {
            biased;
            () = stop => None,
            Some(ended) = calls.running.next() => Some(ended),
            () = self.nudge.notified() => None,
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => None,
        };
        while let Some(result) = ended {
            if let Ok(outcome) = result {
                self.with_fleet(|fleet| fleet.record(outcome));
            }
            ended = calls.running.next().now_or_never().flatten();
        }
    }
}
