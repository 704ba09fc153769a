//! What this crate's own integration tests and benchmarks need. Not an interface.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use prometheus::proto::MetricType;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

pub use crate::clock::Clock;
use crate::config::Config;
use crate::engine::{Engine, Wiring};
#[cfg(feature = "fuzz")]
pub use crate::fuzz::feed_parsers;
pub use crate::grpc::wire;
pub use crate::live::{LiveCloud, TARGET};
use crate::settings::Inputs;
pub use crate::sim::*;
pub use crate::transport::{HttpTransport, Transport, Trust};

/// davit with no socket on either side, so that it can run on a paused clock. It reconciles until
/// the handle is dropped.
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
    let engine = Engine::new(Config::load(config, &Inputs::default())?, wiring)?;
    let reconciler = tokio::spawn(Arc::clone(&engine).run(Default::default()));
    Ok((
        crate::grpc::routes(engine).await?,
        AbortOnDropHandle::new(reconciler),
    ))
}

/// Every metric with its labels. A histogram is there as its `_bucket`.
pub fn metric_labels() -> BTreeMap<String, Vec<String>> {
    let all = RefCell::new(BTreeMap::new());
    crate::telemetry::each_metric(&|metric| {
        for (about, family) in metric.desc().into_iter().zip(metric.collect()) {
            let (mut name, mut labels) = (about.fq_name.clone(), about.variable_labels.clone());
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
