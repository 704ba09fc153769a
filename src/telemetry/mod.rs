//! Observes the engine's events and calls, and turns them into Prometheus metrics and the status.

mod counters;
mod gauges;
mod journal;
mod meter;
mod rpc;
#[cfg(all(test, feature = "sim"))]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};

use crate::clock::Clock;
use crate::engine::{Engine, Observer, Wiring};
use crate::fleet::Event;
use crate::status::{
    AutoscalerReport, FleetReport, MachineReport, NodeRow, PodsReport, PrioritiesReport,
    ReloadReport, Status, Verdict,
};
use counters::Counters;
use journal::Journal;
pub use rpc::RpcLayer;

/// A handle to one set of metrics. Clones share it, and there is no global registry.
#[derive(Clone, Default)]
pub struct Telemetry(Arc<Shared>);

struct Shared {
    registry: Registry,
    counters: Counters,
    notes: Mutex<Notes>,
}

/// Receives each metric as it is created.
type Sink<'a> = &'a dyn Fn(Box<dyn Collector>);

/// Passes a new metric to the sink, and returns a handle to it.
fn publish<M: Collector + Clone + 'static>(metric: prometheus::Result<M>, sink: Sink<'_>) -> M {
    let metric = metric.expect("names of metrics and labels are valid constants");
    sink(Box::new(metric.clone()));
    metric
}

fn register(registry: &Registry, metric: Box<dyn Collector>) {
    registry.register(metric).expect("names are unique");
}

impl Default for Shared {
    fn default() -> Self {
        let registry = Registry::new();
        Self {
            counters: Counters::new(&|metric| register(&registry, metric)),
            registry,
            notes: Mutex::default(),
        }
    }
}

/// The parts of the status that the engine does not know.
#[derive(Default)]
struct Notes {
    clock: Clock,
    started: Timestamp,
    journal: Journal,
    reloads: BTreeMap<&'static str, ReloadReport>,
    certificate_expiry: Option<Timestamp>,
    priorities: Option<PrioritiesReport>,
    autoscaler: Option<AutoscalerReport>,
}

impl Telemetry {
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the engine that is built from `wiring` report its events and its calls to the clouds.
    pub fn attach(&self, wiring: &mut Wiring) {
        let mut notes = self.0.notes.lock();
        notes.clock = wiring.clock;
        notes.started = wiring.clock.now();

        wiring.observers.push(self.0.clone());
        wiring.connector = meter::around(Arc::clone(&wiring.connector), self.clone());
    }

    pub fn rpc_layer(&self) -> RpcLayer {
        RpcLayer(self.clone())
    }

    /// `what` is a label, such as `config` or `certificate`. The error is shown in the status.
    pub fn record_reload(&self, what: &'static str, result: Result<(), String>) {
        self.0.counters.count_reload(what, result.is_ok());

        let mut notes = self.0.notes.lock();
        let reload = ReloadReport {
            what: what.to_owned(),
            time: notes.clock.now(),
            error: result.err(),
        };
        notes.reloads.insert(what, reload);
    }

    /// `error` says why the priority expander's ConfigMap is not current.
    pub fn set_priorities_error(&self, error: Option<String>) {
        self.0.notes.lock().priorities = Some(PrioritiesReport { error });
    }

    /// Takes the text of the autoscaler's status ConfigMap, or the reason why it cannot be read.
    pub fn set_autoscaler_status(&self, text: Result<String, String>) {
        let report = match text {
            Ok(text) => AutoscalerReport::parse(&text),
            Err(cause) => AutoscalerReport::unknown(cause),
        };
        self.0.notes.lock().autoscaler = Some(report);
    }

    pub fn set_certificate_expiry(&self, expiry: Timestamp) {
        self.0.notes.lock().certificate_expiry = Some(expiry);
    }

    /// All metrics in Prometheus' text format. Their size does not grow with the number of machines.
    pub fn metrics(&self, engine: &Engine) -> prometheus::Result<String> {
        let status = self.summary(engine);
        self.0.counters.start_at_zero(&status.fleet);

        let gauges = gauges_as_text(&status)?;
        let counters = as_text(&self.0.registry)?;
        Ok(gauges + &counters)
    }

    pub fn status(&self, engine: &Engine) -> Status {
        let mut status = self.summary(engine);
        status.machines = MachineReport::all(engine);
        status.other_nodes = NodeRow::others(engine, &status.machines);
        status.verdict = Verdict::of(&status);
        status
    }

    /// The status without the verdict, and without the parts that grow with the number of machines.
    fn summary(&self, engine: &Engine) -> Status {
        // Reading the engine can deliver events to `observe`, so the notes must not be locked here.
        let mut fleet = FleetReport::of(engine);
        let autoscaler = match &self.0.notes.lock().autoscaler {
            Some(report) => report.unless_stale(fleet.last_refresh),
            None => {
                AutoscalerReport::unknown("the autoscaler's status ConfigMap has not been read yet")
            }
        };
        let pods = PodsReport::of(engine, &fleet, &autoscaler);

        let notes = self.0.notes.lock();
        for group in &mut fleet.groups {
            group.failing = notes.journal.failing(&group.name, fleet.time);
        }

        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: notes.started,
            last_scale_up: notes.journal.last_scale_up,
            certificate_expiry: notes.certificate_expiry,
            priorities: notes.priorities.clone(),
            autoscaler,
            reloads: notes.reloads.values().cloned().collect(),
            history: notes.journal.newest_first(),
            fleet,
            pods,
            ..Status::default()
        }
    }
}

impl Observer for Shared {
    fn observe(&self, event: &Event) {
        self.counters.count(event);

        let mut notes = self.notes.lock();
        let now = notes.clock.now();
        notes.journal.record(event, now);
    }
}

fn as_text(registry: &Registry) -> prometheus::Result<String> {
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// Encodes each gauge in a registry of its own, so that only one is in memory at a time.
fn gauges_as_text(status: &Status) -> prometheus::Result<String> {
    let texts = RefCell::new(Vec::new());
    gauges::collect(status, &|gauge| {
        let registry = Registry::new();
        register(&registry, gauge);
        texts.borrow_mut().push(as_text(&registry));
    });
    texts.into_inner().into_iter().collect()
}

/// Every metric that davit has, for the tests of the manual, the alerts and the dashboard.
#[cfg(feature = "sim")]
pub fn each_metric(sink: Sink<'_>) {
    Counters::new(sink);
    gauges::collect(&Status::default(), sink);
}
