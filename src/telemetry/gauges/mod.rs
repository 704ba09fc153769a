//! The metrics that describe one moment. Each scrape builds them afresh from the status, so that no
//! series outlives its group or member.
//!
//! The help texts are published as the manual's reference of metrics, so they are written for users.

mod costs;
mod groups;
mod process;

use jiff::Timestamp;
use prometheus::{GaugeVec, Opts};

use super::{Sink, publish};
use crate::status::Status;

/// Passes every gauge to `sink`, one at a time, because all of them together can take tens of
/// megabytes.
pub fn collect(status: &Status, sink: Sink<'_>) {
    let gauges = Gauges { sink };
    gauges.process(status);
    gauges.clouds(&status.fleet);
    gauges.leftovers(&status.fleet);
    gauges.groups(&status.fleet);
    gauges.members(&status.fleet);
    gauges.retirements(&status.fleet);
    gauges.autoscaler(status);
    gauges.costs(&status.fleet);
    gauges.replacements(&status.fleet);
    gauges.bills(&status.fleet);
    gauges.pods(status);
}

struct Gauges<'s> {
    sink: Sink<'s>,
}

impl Gauges<'_> {
    /// Builds one gauge. Values in `series` that have the same labels are added up.
    fn add<'a, const N: usize>(
        &self,
        name: &str,
        labels: [&str; N],
        help: &str,
        series: impl IntoIterator<Item = ([&'a str; N], impl Into<f64>)>,
    ) {
        let gauge = GaugeVec::new(Opts::new(name, help), &labels).inspect(|gauge| {
            for (label_values, value) in series {
                gauge.with_label_values(&label_values).add(value.into());
            }
        });
        publish(gauge, self.sink);
    }
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}
