//! The counters and histograms, which add up over the life of the process.
//!
//! The help texts are published as the manual's reference of metrics, so they are written for users.

use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts};
use strum::{VariantArray, VariantNames};

use super::{Sink, publish};
use crate::fleet::{Event, EventKind};
use crate::model::{Class, Reason};
use crate::replace::Failure;
use crate::status::{FleetReport, GroupReport, MemberReport};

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
    api_calls: IntCounterVec,
    api_duration: HistogramVec,
    rpcs: IntCounterVec,
    rpc_duration: HistogramVec,
}

impl Counters {
    pub fn new(sink: Sink<'_>) -> Self {
        let counter = |name: &str, labels: &[&str], help: &str| {
            publish(IntCounterVec::new(Opts::new(name, help), labels), sink)
        };
        let histogram = |name: &str, labels: &[&str], buckets: &[f64], help: &str| {
            let options = HistogramOpts::new(name, help).buckets(buckets.to_vec());
            publish(HistogramVec::new(options, labels), sink)
        };

        Self {
            created: counter(
                "davit_machines_created_total",
                &["group", "member"],
                "Orders for machines that the cloud accepted.",
            ),
            deleted: counter(
                "davit_machines_deleted_total",
                &["group", "member"],
                "Machines that davit deleted.",
            ),
            failures: counter(
                "davit_failures_total",
                &["group", "member", "class"],
                "Failed orders, by the class of the error. This includes orders that were never sent \
                 because the cloud had just rejected another like them.",
            ),
            stock_outs: counter(
                "davit_stock_outs_total",
                &["cloud", "machine_type", "location"],
                "Times that a machine type was found to be sold out in a location. A stock-out counts \
                 once, however many orders it fails.",
            ),
            never_joined: counter(
                "davit_never_joined_total",
                &["group"],
                "Machines that the autoscaler gave up on because they never registered as a Node.",
            ),
            delete_failures: counter(
                "davit_delete_failures_total",
                &["group"],
                "Machine deletes that failed permanently or were refused.",
            ),
            id_mismatches: counter(
                "davit_id_mismatches_total",
                &["group"],
                "Nodes that davit could not match to their machine by providerID or name.",
            ),
            replaced: counter(
                "davit_machines_replaced_total",
                &["group", "reason"],
                "Completed replacements, by the reason for replacing the machine.",
            ),
            given_up: counter(
                "davit_replacements_given_up_total",
                &["group", "cause"],
                "Replacements that failed and were undone, by cause. davit tries them again later.",
            ),
            time_to_running: histogram(
                "davit_time_to_running_seconds",
                &["group"],
                &BOOT_SECONDS,
                "The time from ordering a machine until it is running.",
            ),
            time_to_joined: histogram(
                "davit_time_to_joined_seconds",
                &["group"],
                &BOOT_SECONDS,
                "The time from ordering a machine until the autoscaler reports its Node.",
            ),
            reloads: counter(
                "davit_reloads_total",
                &["what", "result"],
                "Reloads of the `config` or the `certificate`, by result: `ok` or `error`.",
            ),
            api_calls: counter(
                "davit_api_calls_total",
                &["cloud", "operation", "status"],
                "Calls to the cloud's API, by HTTP status. A call that got no response has the status \
                 `no-reply`.",
            ),
            api_duration: histogram(
                "davit_api_call_duration_seconds",
                &["cloud"],
                &CALL_SECONDS,
                "The duration of calls to the cloud's API.",
            ),
            rpcs: counter(
                "davit_rpcs_total",
                &["method", "code"],
                "gRPC calls from the autoscaler, by status code. Health checks, reflection and unknown \
                 methods have the method `other`.",
            ),
            rpc_duration: histogram(
                "davit_rpc_duration_seconds",
                &["method"],
                &RPC_SECONDS,
                "The duration of gRPC calls from the autoscaler.",
            ),
        }
    }

    pub fn count(&self, Event { subject, kind }: &Event) {
        let [cloud, group, member, _] = subject.labels();

        match kind {
            EventKind::Accepted { .. } => increment(&self.created, &[group, member]),
            EventKind::Deleted { .. } => increment(&self.deleted, &[group, member]),
            EventKind::Failed { error, .. } => {
                increment(&self.failures, &[group, member, error.class.name()]);
            }
            EventKind::StockOut {
                machine_type,
                location,
            } => increment(&self.stock_outs, &[cloud, machine_type, location]),
            EventKind::NeverJoined => increment(&self.never_joined, &[group]),
            EventKind::DeleteFailed(_) | EventKind::DeleteRefused(_) => {
                increment(&self.delete_failures, &[group]);
            }
            EventKind::Mismatch(_) => increment(&self.id_mismatches, &[group]),
            EventKind::Replaced { reason, .. } => {
                increment(&self.replaced, &[group, reason.name()])
            }
            EventKind::ReplacementGivenUp { failure, .. } => {
                increment(&self.given_up, &[group, failure.name()])
            }
            EventKind::Running { after } => observe(&self.time_to_running, group, *after),
            EventKind::Joined {
                after: Some(after), ..
            } => observe(&self.time_to_joined, group, *after),
            _ => {}
        }
    }

    pub fn count_api_call(&self, cloud: &str, operation: &str, status: &str, duration: Duration) {
        increment(&self.api_calls, &[cloud, operation, status]);
        observe(&self.api_duration, cloud, duration);
    }

    pub fn count_rpc(&self, method: &str, code: &str, duration: Duration) {
        increment(&self.rpcs, &[method, code]);
        observe(&self.rpc_duration, method, duration);
    }

    pub fn count_reload(&self, what: &str, succeeded: bool) {
        create_series(&self.reloads, &[what, "ok"]);
        create_series(&self.reloads, &[what, "error"]);

        let result = if succeeded { "ok" } else { "error" };
        increment(&self.reloads, &[what, result]);
    }

    /// Creates the series of every configured group and member. Prometheus' `increase()` misses the
    /// first step of a series that it has not seen at zero.
    pub fn start_at_zero(&self, report: &FleetReport) {
        for group in &report.groups {
            self.start_group(group);
            for member in &group.members {
                self.start_member(group, member);
            }
        }
    }

    fn start_group(&self, group: &GroupReport) {
        let name = &*group.name;
        create_series(&self.never_joined, &[name]);
        create_series(&self.delete_failures, &[name]);
        create_series(&self.id_mismatches, &[name]);
        self.time_to_running.with_label_values(&[name]);
        self.time_to_joined.with_label_values(&[name]);

        if group.takes_requests {
            for reason in Reason::VARIANTS {
                create_series(&self.replaced, &[name, reason.name()]);
            }
            for cause in Failure::VARIANTS {
                create_series(&self.given_up, &[name, cause]);
            }
        }
    }

    fn start_member(&self, group: &GroupReport, member: &MemberReport) {
        create_series(&self.created, &[&group.name, &member.id]);
        create_series(&self.deleted, &[&group.name, &member.id]);
        for class in Class::VARIANTS {
            create_series(&self.failures, &[&group.name, &member.id, class.name()]);
        }

        // An unavailable member may not have been looked up yet, and the config may spell its type
        // differently from the cloud.
        if member.closed.is_none() {
            create_series(
                &self.stock_outs,
                &[&group.cloud, &member.machine_type, &member.location],
            );
        }
    }
}

fn increment(counter: &IntCounterVec, labels: &[&str]) {
    counter.with_label_values(labels).inc();
}

fn observe(histogram: &HistogramVec, label: &str, duration: Duration) {
    histogram
        .with_label_values(&[label])
        .observe(duration.as_secs_f64());
}

/// Looking a series up creates it at zero if it does not exist.
fn create_series(counter: &IntCounterVec, labels: &[&str]) {
    counter.with_label_values(labels);
}
