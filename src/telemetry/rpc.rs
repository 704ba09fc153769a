//! A tower layer that counts and times the autoscaler's gRPC calls.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{Request, Response};
use tokio::time::Instant;
use tonic::{Code, Status};
use tower::{Layer, Service};

use super::Telemetry;
use crate::grpc::wire::cloud_provider_server::SERVICE_NAME;

const INCREASE: &str = "NodeGroupIncreaseSize";
/// Only these become label values. Otherwise a caller could create any number of series by inventing
/// paths.
pub(super) const METHODS: [&str; 15] = [
    "Refresh",
    "Cleanup",
    "NodeGroups",
    "NodeGroupForNode",
    "NodeGroupTargetSize",
    "NodeGroupNodes",
    "NodeGroupTemplateNodeInfo",
    "NodeGroupGetOptions",
    INCREASE,
    "NodeGroupDeleteNodes",
    "NodeGroupDecreaseTargetSize",
    "PricingNodePrice",
    "PricingPodPrice",
    "GPULabel",
    "GetAvailableGPUTypes",
];

#[derive(Clone)]
pub struct RpcLayer(pub(super) Telemetry);

#[derive(Clone)]
pub struct Counted<S> {
    inner: S,
    telemetry: Telemetry,
}

impl<S> Layer<S> for RpcLayer {
    type Service = Counted<S>;

    fn layer(&self, inner: S) -> Counted<S> {
        let telemetry = self.0.clone();
        Counted { inner, telemetry }
    }
}

impl<S, In, Out> Service<Request<In>> for Counted<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let call = Call {
            telemetry: self.telemetry.clone(),
            method: method_label(request.uri().path()),
            start: Instant::now(),
            code: Code::Cancelled,
        };
        let reply = self.inner.call(request);

        Box::pin(async move {
            let reply = reply.await;

            // A unary call that fails has its status in the headers, not in trailers.
            let status = match &reply {
                Ok(response) => Status::from_header_map(response.headers()),
                Err(_) => Some(Status::unknown("the call was not served")),
            };
            call.end(status);
            reply
        })
    }
}

fn method_label(path: &str) -> &'static str {
    let Some((SERVICE_NAME, method)) = path.trim_start_matches('/').split_once('/') else {
        return "other";
    };
    METHODS
        .into_iter()
        .find(|known| *known == method)
        .unwrap_or("other")
}

/// A call in progress. It is counted when it is dropped, so that one whose caller gives up counts too.
struct Call {
    telemetry: Telemetry,
    method: &'static str,
    start: Instant,
    code: Code,
}

impl Call {
    fn end(mut self, status: Option<Status>) {
        self.code = status.as_ref().map_or(Code::Ok, Status::code);

        if let Some(failure) = status
            && failure.code() != Code::Ok
            && self.method == INCREASE
        {
            let mut notes = self.telemetry.0.notes.lock();
            let now = notes.clock.now();
            notes.journal.record_refusal(failure.message(), now);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let code = match self.code {
            Code::Ok => "OK".to_owned(),
            other => format!("{other:?}"),
        };

        let counters = &self.telemetry.0.counters;
        counters.count_rpc(self.method, &code, self.start.elapsed());
    }
}
