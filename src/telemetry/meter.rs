//! Counts and times davit's calls to the clouds' APIs.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use tokio::time::Instant;

use super::Telemetry;
use crate::backend::Operation;
use crate::engine::Connector;
use crate::model::CloudName;
use crate::transport::{Transport, TransportError};

/// Wraps a connector so that every transport that it creates is metered.
pub fn around(connector: Connector, telemetry: Telemetry) -> Connector {
    Arc::new(move |cloud, account| {
        Ok(Arc::new(Metered {
            inner: connector(cloud, account)?,
            cloud: cloud.clone(),
            telemetry: telemetry.clone(),
        }))
    })
}

struct Metered {
    inner: Arc<dyn Transport>,
    cloud: CloudName,
    telemetry: Telemetry,
}

#[async_trait]
impl Transport for Metered {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let operation = request
            .extensions()
            .get::<Operation>()
            .map_or("other", |operation| operation.0);

        let start = Instant::now();
        let result = self.inner.send(request).await;

        let status = result.as_ref().ok().map(Response::status);
        let status = status.as_ref().map_or("no-reply", |status| status.as_str());
        let counters = &self.telemetry.0.counters;
        counters.count_api_call(&self.cloud, operation, status, start.elapsed());
        result
    }
}
