//! Serves one connection, within limits on what a client may hold and for how long.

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
use super::listener::{Connection, Seat};
use super::tls::Acceptor;
use crate::engine::Engine;
use crate::fleet::Caller;

/// The autoscaler makes a dozen calls at once. A client holds back any beyond the limit.
const MAX_STREAMS: u32 = 128;
const MAX_HEADER_BYTES: u32 = 32 << 10;
/// From connecting to the first request's headers, on either port.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// It does not bind the leader, whose scan interval may be longer.
const IDLE: Duration = Duration::from_secs(10 * 60);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// From telling a client to go away to closing on it. It outlasts the gate's last calls.
const FAREWELL: Duration = Duration::from_secs(4);
/// The whole life of a connection to the HTTP port, which carries one request.
const HTTP_LIFETIME: Duration = Duration::from_secs(30);

pub async fn http(connection: Connection, router: axum::Router) {
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .keep_alive(false)
        .header_read_timeout(FIRST_REQUEST)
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
    let Connection { stream, peer, seat } = connection;
    let result = match tls {
        None => multiplex(stream, seat, gate, &engine, service).await,
        Some(tls) => {
            let handshake = gate.closed.run_until_cancelled(tls.accept(stream, &peer));
            let Some(stream) = handshake.await.flatten() else {
                return;
            };
            seat.keep();
            multiplex(stream, seat, gate, &engine, service).await
        }
    };
    if let Err(error) = result {
        tracing::debug!(%peer, "a gRPC connection failed: {error}");
    }
}

pub(super) async fn multiplex<S>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    seat: Seat,
    gate: Gate,
    engine: &Engine,
    service: S,
) -> hyper::Result<()>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    static LAST_CALLER: AtomicU64 = AtomicU64::new(0);
    let caller = Caller(LAST_CALLER.fetch_add(1, Ordering::Relaxed) + 1);
    let closed = gate.closed.clone();
    let idle_at = Arc::new(Mutex::new(Instant::now() + FIRST_REQUEST));
    let answer = service_fn({
        let idle_at = Arc::clone(&idle_at);
        move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(caller);
            seat.keep();
            *idle_at.lock() = Instant::now() + IDLE;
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
        let mut until = *idle_at.lock();
        if until <= Instant::now() {
            if !engine.is_leader(caller) {
                engine.hang_up(caller);
                break;
            }
            until = Instant::now() + IDLE;
        }
        tokio::select! {
            biased;
            // The caller has not left, so what it has asked for stands during the drain.
            () = closed.cancelled() => break,
            result = &mut served => {
                engine.hang_up(caller);
                return result;
            }
            () = sleep_until(until) => {}
        }
    }
    served.as_mut().graceful_shutdown();
    timeout(FAREWELL, served).await.unwrap_or(Ok(()))
}
