//! A Prometheus registry that makes the metrics it holds.

use prometheus::core::Collector;
use prometheus::proto::Metric;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, TextEncoder};

#[derive(Default)]
pub struct Registry(Vec<Box<dyn Collector>>);

impl Registry {
    pub fn counter(&mut self, name: &str, labels: &[&str], help: &str) -> IntCounterVec {
        self.keep(IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&mut self, name: &str, labels: &[&str], help: &str) -> GaugeVec {
        self.keep(GaugeVec::new(Opts::new(name, help), labels))
    }

    pub fn histogram(
        &mut self,
        name: &str,
        labels: &[&str],
        buckets: &[f64],
        help: &str,
    ) -> HistogramVec {
        let options = HistogramOpts::new(name, help).buckets(buckets.to_vec());
        self.keep(HistogramVec::new(options, labels))
    }

    /// Writes the metrics that have a series, one at a time so that only one is copied at once.
    pub fn write(&self, text: &mut String) -> prometheus::Result<()> {
        for mut family in self.0.iter().flat_map(|metric| metric.collect()) {
            family.mut_metric().sort_by(|a, b| values(a).cmp(values(b)));
            if !family.get_metric().is_empty() {
                TextEncoder::new().encode_utf8(&[family], text)?;
            }
        }
        Ok(())
    }

    #[cfg(feature = "sim")]
    pub fn labels(&self) -> std::collections::BTreeMap<String, Vec<String>> {
        let metrics = self.0.iter();
        let described = metrics.flat_map(|metric| metric.desc().into_iter().zip(metric.collect()));
        let series = described.map(|(about, family)| {
            let (mut name, mut labels) = (about.fq_name.clone(), about.variable_labels.clone());
            if family.get_field_type() == prometheus::proto::MetricType::HISTOGRAM {
                name.push_str("_bucket");
                labels.push("le".to_owned());
            }
            (name, labels)
        });
        series.collect()
    }

    fn keep<M: Collector + Clone + 'static>(&mut self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("names of metrics and labels are valid constants");
        self.0.push(Box::new(metric.clone()));
        metric
    }
}

fn values(series: &Metric) -> impl Iterator<Item = &str> {
    series.get_label().iter().map(|label| label.value())
}
