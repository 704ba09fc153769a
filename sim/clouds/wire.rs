//! The network in front of a simulated API: latency, faults, call counts and a loopback listener.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Api;
use crate::transport::{REQUEST_TIMEOUT, Transport, TransportError};

const MAX_REQUEST_BYTES: usize = 4 << 20;

/// What goes wrong with one exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The connection fails before the cloud sees the request.
    Unreachable,
    /// The cloud acts, and the connection fails before the reply.
    LostReply,
    /// The request takes this much longer to arrive, even if the caller has given up.
    LateRequest(Duration),
    /// The cloud acts at once, and the reply takes this much longer.
    LateReply(Duration),
    /// This status and body come back, and the cloud does not act.
    Refuse(u16, String),
    /// The cloud acts, but this status and body come back.
    Garble(u16, String),
}

/// Given the name of an operation, decides which fault to inject into the call, if any.
type FaultChooser = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

#[derive(Default)]
struct Conditions {
    latency: Duration,
    down: bool,
    /// Faults that wait for a call, each with the name of its operation.
    queued: Vec<(String, Fault)>,
    chooser: Option<FaultChooser>,
    calls: BTreeMap<String, u64>,
}

impl Conditions {
    fn next_fault(&mut self, operation: &str) -> Option<Fault> {
        if self.down {
            return Some(Fault::Unreachable);
        }

        if let Some(index) = self.queued.iter().position(|(name, _)| name == operation) {
            let (_, fault) = self.queued.remove(index);
            return Some(fault);
        }

        let chooser = self.chooser.as_mut()?;
        chooser(operation)
    }
}

/// A simulated cloud. Clones share it, and it dereferences to its API for set-up and inspection.
pub struct Simulator<A> {
    api: Arc<A>,
    conditions: Arc<Mutex<Conditions>>,
}

/// A listener on loopback, which closes when this is dropped.
pub struct Served {
    /// The API's base URL.
    pub endpoint: String,
    _task: AbortOnDropHandle<io::Result<()>>,
}

impl<A: Api> Simulator<A> {
    pub fn new(api: A) -> Self {
        Self {
            api: Arc::new(api),
            conditions: Arc::default(),
        }
    }

    /// Sets the round-trip time of every call. The cloud acts when half of it has passed.
    pub fn set_latency(&self, latency: Duration) {
        self.conditions.lock().latency = latency;
    }

    pub fn set_down(&self, down: bool) {
        self.conditions.lock().down = down;
    }

    /// Queues a fault for one coming call of `operation`.
    pub fn inject(&self, operation: &str, fault: Fault) {
        let queued = &mut self.conditions.lock().queued;
        queued.push((operation.to_owned(), fault));
    }

    /// Asks `chooser` about each call that has no queued fault.
    pub fn choose_faults(&self, chooser: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        self.conditions.lock().chooser = Some(Box::new(chooser));
    }

    /// Calls attempted so far, by operation.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        self.conditions.lock().calls.clone()
    }

    pub fn count(&self, operation: &str) -> u64 {
        let calls = &self.conditions.lock().calls;
        calls.get(operation).copied().unwrap_or(0)
    }

    pub fn total_calls(&self) -> u64 {
        self.conditions.lock().calls.values().sum()
    }

    pub fn reset_calls(&self) {
        self.conditions.lock().calls.clear();
    }

    /// Serves the API over HTTP on a free loopback port.
    pub async fn serve(&self) -> io::Result<Served> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let endpoint = format!("http://{}{}", listener.local_addr()?, A::BASE_PATH);

        let simulator = self.clone();
        let router = axum::Router::new().fallback(move |request| simulator.handle(request));
        let task = tokio::spawn(async move { axum::serve(listener, router).await });

        Ok(Served {
            endpoint,
            _task: AbortOnDropHandle::new(task),
        })
    }

    async fn handle(self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await else {
            return canned_response(413, String::new()).map(Body::from);
        };

        match self.exchange(Request::from_parts(head, body)).await {
            Some(response) => response.map(Body::from),
            // A body that fails makes the server cut the connection.
            None => Response::new(Body::from_stream(futures::stream::once(async {
                Err::<Bytes, _>(io::Error::other("simulated fault"))
            }))),
        }
    }

    /// Returns `None` if the connection is cut.
    async fn exchange(&self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let (latency, fault) = self.begin_call(self.api.operation(&request));

        // The request travels in a task of its own, so that it arrives even if the caller gives up.
        let api = Arc::clone(&self.api);
        let round_trip = tokio::spawn(async move {
            pause(latency / 2).await;
            let response = deliver(&*api, &request, fault).await;
            pause(latency / 2).await;
            response
        });

        match round_trip.await {
            Ok(response) => response,
            Err(error) => match error.try_into_panic() {
                // A panic in the simulator must fail the test, and not look like a network fault.
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => None,
            },
        }
    }

    /// Counts the call, and returns its latency and the fault to inject into it.
    fn begin_call(&self, operation: String) -> (Duration, Option<Fault>) {
        let mut conditions = self.conditions.lock();
        let fault = conditions.next_fault(&operation);
        *conditions.calls.entry(operation).or_default() += 1;
        (conditions.latency, fault)
    }
}

/// The same API with no socket in between, for tests on a paused clock.
#[async_trait]
impl<A: Api> Transport for Simulator<A> {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        match tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(request)).await {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(TransportError("connection reset".into())),
            Err(_) => Err(TransportError("operation timed out".into())),
        }
    }
}

impl<A> Clone for Simulator<A> {
    fn clone(&self) -> Self {
        Self {
            api: Arc::clone(&self.api),
            conditions: Arc::clone(&self.conditions),
        }
    }
}

impl<A> Deref for Simulator<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.api
    }
}

/// Hands the request to the API, unless the fault prevents it. Returns what the caller receives.
async fn deliver(
    api: &impl Api,
    request: &Request<Bytes>,
    fault: Option<Fault>,
) -> Option<Response<Bytes>> {
    match fault {
        None => Some(api.answer(request)),
        Some(Fault::Unreachable) => None,
        Some(Fault::Refuse(status, body)) => Some(canned_response(status, body)),

        Some(Fault::LostReply) => {
            api.answer(request);
            None
        }
        Some(Fault::Garble(status, body)) => {
            api.answer(request);
            Some(canned_response(status, body))
        }

        Some(Fault::LateRequest(delay)) => {
            sleep(delay).await;
            Some(api.answer(request))
        }
        Some(Fault::LateReply(delay)) => {
            let response = api.answer(request);
            sleep(delay).await;
            Some(response)
        }
    }
}

async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

fn canned_response(status: u16, body: String) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
}
