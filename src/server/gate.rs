//! Tracks the RPCs in flight, so that a shutdown knows when no more work can come in.

use std::convert::Infallible;
use std::time::Duration;

use http::Response;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tonic::body::Body;

/// No RPC waits for a cloud for more than five seconds, so only a slow client can reach this limit.
const RPC_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a shutdown lets RPCs finish. It covers the three seconds that an RPC may wait for the
/// first listing before it places its order.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(3500);

#[derive(Clone, Default)]
pub struct Gate {
    /// This token is cancelled once new RPCs are refused.
    pub closed: CancellationToken,
    /// This one is cancelled once the RPCs in flight have used up their grace period.
    aborted: CancellationToken,
    in_flight: TaskTracker,
}

impl Gate {
    /// Runs an RPC, unless the server is shutting down.
    pub async fn pass(
        self,
        rpc: impl Future<Output = Result<Response<Body>, Infallible>>,
    ) -> Result<Response<Body>, Infallible> {
        let shutting_down = || Status::unavailable("davit is shutting down").into_http();

        // The RPC is counted before the check, so that `close` cannot miss one that got through.
        let _in_flight = self.in_flight.token();
        if self.closed.is_cancelled() {
            return Ok(shutting_down());
        }

        tokio::select! {
            biased;
            () = self.aborted.cancelled() => Ok(shutting_down()),
            response = rpc => response,
            () = sleep(RPC_TIMEOUT) => {
                let message = format!("the request took more than {RPC_TIMEOUT:?} to arrive");
                Ok(Status::deadline_exceeded(message).into_http())
            }
        }
    }

    /// When this returns, the fleet has every order that was or will be answered with OK.
    pub async fn close(&self) {
        self.closed.cancel();
        self.in_flight.close();

        let finished = timeout(SHUTDOWN_GRACE, self.in_flight.wait()).await;
        if finished.is_err() {
            self.aborted.cancel();
            self.in_flight.wait().await;
        }
    }
}
