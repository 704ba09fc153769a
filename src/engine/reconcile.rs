//! The reconciler, which is the one loop that talks to the clouds. It asks the fleet for a plan,
//! starts the calls, and records their outcomes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::perform::perform;
use super::{Engine, STALL_CONTINUATION, State};
use crate::fleet::{Action, CloudCall, Outcome};
use crate::model::CloudName;

/// How long a shutdown waits for the clouds. It fits into a pod's default grace period of 30 s, with
/// time left for the servers to close.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// The cloud calls that are in flight.
#[derive(Default)]
struct Calls {
    running: FuturesUnordered<Abortable<BoxFuture<'static, Outcome>>>,
    /// The latest listing of each cloud. A new listing aborts the one before it.
    listings: BTreeMap<CloudName, AbortHandle>,
}

impl Engine {
    /// Reconciles until `stop`, and then until the accepted orders and deletes have been sent.
    /// Dropping the future ends every call, as a crash would.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        tokio::select! {
            biased;
            () = self.keep_heartbeat() => {}
            () = self.reconcile(stop) => {}
        }
    }

    /// Takes the lock at short intervals, so that a longer gap can only be a stall.
    async fn keep_heartbeat(&self) {
        self.state.lock().heartbeat = Some(Instant::now());

        loop {
            let interval = if self.inspect(|fleet| fleet.has_backlog()) {
                STALL_CONTINUATION / 5
            } else {
                HEARTBEAT_INTERVAL
            };
            sleep(interval).await;
        }
    }

    async fn reconcile(self: &Arc<Self>, stop: CancellationToken) {
        let mut calls = Calls::default();
        while !stop.is_cancelled() {
            self.reconcile_once(&mut calls, stop.cancelled()).await;
        }

        self.state.lock().is_stopping = true;
        let finish_writes = async {
            while self.inspect(|fleet| fleet.has_writes_pending()) {
                let never = std::future::pending();
                self.reconcile_once(&mut calls, never).await;
            }
        };
        if timeout(SHUTDOWN_TIMEOUT, finish_writes).await.is_err() {
            tracing::warn!(
                "stopping with cloud calls unanswered; after a restart, davit finds any machines \
                 that they created by their ownership labels"
            );
        }
    }

    /// Starts the calls of one plan, waits for a reason to plan again, and records all the outcomes
    /// that are ready by then.
    async fn reconcile_once(self: &Arc<Self>, calls: &mut Calls, stop: impl Future<Output = ()>) {
        let next_plan_at = self.with_state(|state| {
            // A standby gets no Refresh in which a reloaded config could take effect.
            if !state.fleet.view().is_active() {
                state.apply_staged();
            }

            let plan = state.fleet.plan();
            for action in plan.actions {
                self.start_call(action, state, calls);
            }
            plan.wake
        });

        // Planning alone can fail an order or cancel a delete, which an RPC may be waiting for.
        self.progress.notify_waiters();

        let timer = sleep_until(next_plan_at.unwrap_or_else(Instant::now));
        let mut ended = tokio::select! {
            biased;
            () = stop => None,
            Some(ended) = calls.running.next() => Some(ended),
            () = self.wake_reconciler.notified() => None,
            () = timer, if next_plan_at.is_some() => None,
        };

        while let Some(result) = ended {
            // An aborted listing has no outcome.
            if let Ok(outcome) = result {
                self.with_fleet(|fleet| fleet.record(outcome));
            }
            ended = calls.running.next().now_or_never().flatten();
        }
    }

    fn start_call(self: &Arc<Self>, action: Action, state: &State, calls: &mut Calls) {
        let Some(backend) = state.setup.backends.get(&action.cloud) else {
            return;
        };
        let listed_cloud = match action.call {
            CloudCall::List { .. } => Some(action.cloud.clone()),
            _ => None,
        };

        let call = perform(action, Arc::clone(backend), &state.setup.config, self);
        let (call, handle) = abortable(call);
        calls.running.push(call);

        if let Some(cloud) = listed_cloud
            && let Some(earlier_listing) = calls.listings.insert(cloud, handle)
        {
            earlier_listing.abort();
        }
    }
}
