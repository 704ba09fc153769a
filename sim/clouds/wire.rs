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

type Chooser = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

#[derive(Default)]
struct Conditions {
    latency: Duration,
    down: bool,
    queued: Vec<(String, Fault)>,
    chooser: Option<Chooser>,
    calls: BTreeMap<String, u64>,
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

    /// The round trip of every call. The cloud acts halfway.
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
            return canned(413, String::new()).map(Body::from);
        };
        match self.exchange(Request::from_parts(head, body)).await {
            Some(response) => response.map(Body::from),
            // A body that fails makes the server cut the connection.
            None => Response::new(Body::from_stream(futures::stream::once(async {
                Err::<Bytes, _>(io::Error::other("simulated fault"))
            }))),
        }
    }

    /// `None` is a cut connection. A request on its way arrives even if the caller goes away.
    async fn exchange(&self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let (latency, fault) = self.admit(self.api.operation(&request));
        let api = Arc::clone(&self.api);
        let journey = tokio::spawn(async move {
            pause(latency / 2).await;
            if let Some(Fault::LateRequest(delay)) = fault {
                sleep(delay).await;
            }
            let response = match fault {
                Some(Fault::Unreachable) => None,
                Some(Fault::Refuse(status, body)) => Some(canned(status, body)),
                Some(Fault::LostReply) => {
                    api.answer(&request);
                    None
                }
                Some(Fault::Garble(status, body)) => {
                    api.answer(&request);
                    Some(canned(status, body))
                }
                Some(Fault::LateReply(delay)) => {
                    let response = api.answer(&request);
                    sleep(delay).await;
                    Some(response)
                }
                Some(Fault::LateRequest(_)) | None => Some(api.answer(&request)),
            };
            pause(latency / 2).await;
            response
        });
        match journey.await {
            Ok(response) => response,
            Err(error) => match error.try_into_panic() {
                // A fault in the simulator must fail the test, not pass for a network fault.
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => None,
            },
        }
    }

    fn admit(&self, operation: String) -> (Duration, Option<Fault>) {
        let conditions = &mut *self.conditions.lock();
        let position = conditions
            .queued
            .iter()
            .position(|(on, _)| *on == operation);
        let fault = match (position, &mut conditions.chooser) {
            _ if conditions.down => Some(Fault::Unreachable),
            (Some(position), _) => Some(conditions.queued.remove(position).1),
            (None, Some(chooser)) => chooser(&operation),
            (None, None) => None,
        };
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

async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

fn canned(status: u16, body: String) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
}
