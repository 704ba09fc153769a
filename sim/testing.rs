//! The internals that this crate's own integration tests and benchmarks need.
//!
//! This is not a public interface, and it may change in any release.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use prometheus::proto::MetricType;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

pub use crate::clock::Clock;
pub use crate::clouds::cloudstack::ini;
use crate::config::Config;
use crate::engine::{Engine, Wiring};
#[cfg(feature = "fuzz")]
pub use crate::fuzz::feed_parsers;
pub use crate::grpc::wire;
use crate::settings::Inputs;
pub use crate::sim::*;
pub use crate::transport::{HttpTransport, Transport, Trust};

/// Runs davit in this process with no socket on either side, so that it can use a paused clock. It
/// reconciles until the handle is dropped.
pub async fn embed(
    config: &Path,
    cloud: Arc<dyn Transport>,
    clock: Clock,
) -> anyhow::Result<(Routes, AbortOnDropHandle<()>)> {
    let connector = Arc::new(move |_: &_, _: &dyn crate::clouds::Account| Ok(Arc::clone(&cloud)));
    let wiring = Wiring {
        clock,
        connector,
        ..Wiring::real()
    };
    let config = Config::load(config, &Inputs::default())?;
    let engine = Engine::new(config, wiring)?;

    let reconciler = tokio::spawn(Arc::clone(&engine).run(Default::default()));
    let routes = crate::grpc::routes(engine).await?;
    Ok((routes, AbortOnDropHandle::new(reconciler)))
}

/// The label names of every metric. A histogram appears as its `_bucket` series.
pub fn metric_labels() -> BTreeMap<String, Vec<String>> {
    let all = RefCell::new(BTreeMap::new());

    crate::telemetry::each_metric(&|metric| {
        for (description, family) in metric.desc().into_iter().zip(metric.collect()) {
            let mut name = description.fq_name.clone();
            let mut labels = description.variable_labels.clone();
            if family.get_field_type() == MetricType::HISTOGRAM {
                name.push_str("_bucket");
                labels.push("le".to_owned());
            }
            all.borrow_mut().insert(name, labels);
        }
    });

    all.into_inner()
}

/// The millicores and MiB that pods request in the simulated and the end-to-end workloads.
pub const POD_SHAPES: [[u64; 2]; 7] = [
    [100, 256],
    [250, 512],
    [500, 1024],
    [300, 1536],
    [1000, 1024],
    [750, 2048],
    [1500, 3072],
];
