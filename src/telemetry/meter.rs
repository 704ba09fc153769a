//! Counts and times the calls to the clouds.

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
        let named = request.extensions().get::<Operation>();
        let operation = named.map_or("other", |operation| operation.0);
        let start = Instant::now();
        let result = self.inner.send(request).await;

        let status = result.as_ref().ok().map(Response::status);
        let status = status.as_ref().map_or("no-reply", |status| status.as_str());
        let (counters, cloud) = (&self.telemetry.0.counters, &*self.cloud);
        let labels = [cloud, operation, status];
        counters.api_calls.with_label_values(&labels).inc();
        let duration = counters.api_duration.with_label_values(&[cloud]);
        duration.observe(start.elapsed().as_secs_f64());
        result
    }
}
