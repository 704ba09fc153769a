//! The metrics that add up over the life of the process.

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts};
use strum::{VariantArray, VariantNames};

use super::{Sink, hand_over};
use crate::fleet::{Event, EventKind};
use crate::model::{Class, Reason};
use crate::replace::Setback;
use crate::status::Report;

const CALL_SECONDS: [f64; 9] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const RPC_SECONDS: [f64; 9] = [0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0];
const BOOT_SECONDS: [f64; 11] = [
    10.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 900.0,
];

pub struct Counters {
    created: IntCounterVec,
    deleted: IntCounterVec,
    failures: IntCounterVec,
    stock_outs: IntCounterVec,
    never_joined: IntCounterVec,
    delete_failures: IntCounterVec,
    id_mismatches: IntCounterVec,
    replaced: IntCounterVec,
    given_up: IntCounterVec,
    time_to_running: HistogramVec,
    time_to_joined: HistogramVec,
    reloads: IntCounterVec,
    pub api_calls: IntCounterVec,
    pub api_duration: HistogramVec,
    pub rpcs: IntCounterVec,
    pub rpc_duration: HistogramVec,
}

impl Counters {
    pub fn new(sink: Sink<'_>) -> Self {
        let counter = |name: &str, labels: &[&str], help: &str| {
            hand_over(IntCounterVec::new(Opts::new(name, help), labels), sink)
        };
        let histogram = |name: &str, labels: &[&str], buckets: &[f64], help: &str| {
            let options = HistogramOpts::new(name, help).buckets(buckets.to_vec());
            hand_over(HistogramVec::new(options, labels), sink)
        };
        Self {
            created: counter(
                "davit_machines_created_total",
                &["group", "member"],
                "Orders that the cloud accepted.",
            ),
            deleted: counter(
                "davit_machines_deleted_total",
                &["group", "member"],
                "Machines that davit deleted.",
            ),
            failures: counter(
                "davit_failures_total",
                &["group", "member", "class"],
                "Orders that failed, with those that were not tried after a refusal.",
            ),
            stock_outs: counter(
                "davit_stock_outs_total",
                &["cloud", "machine_type", "location"],
                "Times that a type was found sold out in a location.",
            ),
            never_joined: counter(
                "davit_never_joined_total",
                &["group"],
                "Machines that were given up because they never became a Node.",
            ),
            delete_failures: counter(
                "davit_delete_failures_total",
                &["group"],
                "Deletes that failed for good or were refused.",
            ),
            id_mismatches: counter(
                "davit_id_mismatches_total",
                &["group"],
                "Nodes that could not be tied to their machine.",
            ),
            replaced: counter(
                "davit_machines_replaced_total",
                &["group", "reason"],
                "Replacements that ended with the old machine gone.",
            ),
            given_up: counter(
                "davit_replacements_given_up_total",
                &["group", "cause"],
                "Replacements that were put back, to be tried again later.",
            ),
            time_to_running: histogram(
                "davit_time_to_running_seconds",
                &["group"],
                &BOOT_SECONDS,
                "From the order until the machine runs.",
            ),
            time_to_joined: histogram(
                "davit_time_to_joined_seconds",
                &["group"],
                &BOOT_SECONDS,
                "From the order until the autoscaler shows the machine's Node.",
            ),
            reloads: counter(
                "davit_reloads_total",
                &["what", "result"],
                "Changed files that were taken or refused.",
            ),
            api_calls: counter(
                "davit_api_calls_total",
                &["cloud", "operation", "status"],
                "Calls to the cloud, by HTTP status.",
            ),
            api_duration: histogram(
                "davit_api_call_duration_seconds",
                &["cloud"],
                &CALL_SECONDS,
                "How long calls to the cloud take.",
            ),
            rpcs: counter(
                "davit_rpcs_total",
                &["method", "code"],
                "Calls from the autoscaler, by gRPC code.",
            ),
            rpc_duration: histogram(
                "davit_rpc_duration_seconds",
                &["method"],
                &RPC_SECONDS,
                "How long calls from the autoscaler take.",
            ),
        }
    }

    pub fn count(&self, Event { subject, kind }: &Event) {
        let [cloud, group, member, _] = subject.labels();
        let add =
            |counter: &IntCounterVec, labels: &[&str]| counter.with_label_values(labels).inc();
        let time = |histogram: &HistogramVec, after: &std::time::Duration| {
            let series = histogram.with_label_values(&[group]);
            series.observe(after.as_secs_f64());
        };
        match kind {
            EventKind::Accepted { .. } => add(&self.created, &[group, member]),
            EventKind::Deleted { .. } => add(&self.deleted, &[group, member]),
            EventKind::Failed { error, .. } => {
                add(&self.failures, &[group, member, error.class.name()]);
            }
            EventKind::StockOut {
                machine_type,
                location,
            } => add(&self.stock_outs, &[cloud, machine_type, location]),
            EventKind::NeverJoined => add(&self.never_joined, &[group]),
            EventKind::DeleteFailed(_) | EventKind::DeleteRefused(_) => {
                add(&self.delete_failures, &[group]);
            }
            EventKind::Mismatch(_) => add(&self.id_mismatches, &[group]),
            EventKind::Replaced { reason, .. } => add(&self.replaced, &[group, reason.name()]),
            EventKind::ReplacementGivenUp { setback, .. } => {
                add(&self.given_up, &[group, setback.name()])
            }
            EventKind::Running { after } => time(&self.time_to_running, after),
            EventKind::Joined {
                after: Some(after), ..
            } => time(&self.time_to_joined, after),
            _ => {}
        }
    }

    pub fn count_reload(&self, what: &str, ok: bool) {
        for (result, step) in [("ok", ok), ("error", !ok)] {
            let series = self.reloads.with_label_values(&[what, result]);
            series.inc_by(step.into());
        }
    }

    /// `increase()` misses the first step of a series that it has not seen at zero.
    pub fn start_at_zero(&self, report: &Report) {
        let start = |counter: &IntCounterVec, labels: &[&str]| {
            counter.with_label_values(labels);
        };
        for group in &report.groups {
            let name = &*group.name;
            start(&self.never_joined, &[name]);
            start(&self.delete_failures, &[name]);
            start(&self.id_mismatches, &[name]);
            self.time_to_running.with_label_values(&[name]);
            self.time_to_joined.with_label_values(&[name]);
            if group.takes_requests {
                for reason in Reason::VARIANTS {
                    start(&self.replaced, &[name, reason.name()]);
                }
                for cause in Setback::VARIANTS {
                    start(&self.given_up, &[name, cause]);
                }
            }
            for member in &group.members {
                start(&self.created, &[name, &member.id]);
                start(&self.deleted, &[name, &member.id]);
                for class in Class::VARIANTS {
                    start(&self.failures, &[name, &member.id, class.name()]);
                }
                // Until it is looked up, a type may be spelt otherwise than in the cloud.
                if member.closed.is_none() {
                    let pair = [&*group.cloud, &member.machine_type, &member.location];
                    start(&self.stock_outs, &pair);
                }
            }
        }
    }
}
