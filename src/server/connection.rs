//! Serves one HTTP or gRPC connection, and limits what its client may hold and for how long.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until, timeout};
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::gate::Gate;
use super::listener::{Connection, Slot};
use super::tls::Acceptor;
use crate::engine::Engine;
use crate::fleet::Caller;

/// The autoscaler makes a dozen calls at once. A client queues any calls beyond this limit.
const MAX_STREAMS: u32 = 128;
const MAX_HEADER_BYTES: u32 = 32 << 10;
/// The time that a client of either port has to send the headers of its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The leader is exempt from this timeout, because its scan interval may be longer.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The time between sending GOAWAY and closing the connection. It is longer than the time that the
/// gate gives the last RPCs.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(4);
/// The whole lifetime of a connection to the HTTP port, which carries one request.
const HTTP_LIFETIME: Duration = Duration::from_secs(30);

pub async fn http(connection: Connection, router: axum::Router) {
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .keep_alive(false)
        .header_read_timeout(FIRST_REQUEST_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES as usize)
        .serve_connection(
            TokioIo::new(connection.stream),
            TowerToHyperService::new(router),
        );

    if let Ok(Err(error)) = timeout(HTTP_LIFETIME, served).await {
        tracing::debug!(peer = %connection.peer, "an HTTP connection failed: {error}");
    }
}

pub async fn grpc<S>(
    connection: Connection,
    tls: Option<Arc<Acceptor>>,
    gate: Gate,
    engine: Arc<Engine>,
    service: S,
) where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    let Connection { stream, peer, slot } = connection;

    let result = match tls {
        None => serve_http2(stream, slot, gate, &engine, service).await,
        Some(tls) => {
            let handshake = gate.closed.run_until_cancelled(tls.accept(stream, &peer));
            let Some(stream) = handshake.await.flatten() else {
                return;
            };

            slot.protect();
            serve_http2(stream, slot, gate, &engine, service).await
        }
    };

    if let Err(error) = result {
        tracing::debug!(%peer, "a gRPC connection failed: {error}");
    }
}

/// Serves the RPCs of one caller until it disconnects, it is idle for too long, or the gate closes.
pub(super) async fn serve_http2<S>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    slot: Slot,
    gate: Gate,
    engine: &Engine,
    service: S,
) -> hyper::Result<()>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    let caller = next_caller();
    let gate_closed = gate.closed.clone();
    let idle_deadline = Arc::new(Mutex::new(Instant::now() + FIRST_REQUEST_TIMEOUT));

    let answer = service_fn({
        let idle_deadline = Arc::clone(&idle_deadline);
        move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(caller);
            slot.protect();
            *idle_deadline.lock() = Instant::now() + IDLE_TIMEOUT;

            let rpc = service.clone().oneshot(request.map(Body::new));
            gate.clone().pass(rpc)
        }
    });

    let mut served = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .serve_connection(TokioIo::new(stream), answer)
    );

    loop {
        let mut next_check = *idle_deadline.lock();
        if next_check <= Instant::now() {
            let is_leader = engine.inspect(|fleet| fleet.leadership.is_leader(caller));
            if !is_leader {
                engine.hang_up(caller);
                break;
            }
            next_check = Instant::now() + IDLE_TIMEOUT;
        }

        tokio::select! {
            biased;
            // This is no hang-up: what the caller has asked for still stands during the shutdown.
            () = gate_closed.cancelled() => break,
            result = &mut served => {
                engine.hang_up(caller);
                return result;
            }
            () = sleep_until(next_check) => {}
        }
    }

    served.as_mut().graceful_shutdown();
    timeout(GOAWAY_TIMEOUT, served).await.unwrap_or(Ok(()))
}

fn next_caller() -> Caller {
    static LAST_CALLER: AtomicU64 = AtomicU64::new(0);
    Caller(LAST_CALLER.fetch_add(1, Ordering::Relaxed) + 1)
}
