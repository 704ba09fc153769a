//! Tests of the history and of the metrics.

mod alerts;
mod metrics_page;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use prost::Message;
use tower::{Layer, ServiceExt, service_fn};

use super::*;
use crate::fleet::{EventKind, Subject};
use crate::grpc::wire::{DESCRIPTORS, cloud_provider_server::SERVICE_NAME};
use crate::model::{Class, CloudError, Drift, Retirement};
use crate::status::{GroupReport, MemberReport};

const ORDERED: EventKind = EventKind::Ordered {
    asked: 1,
    granted: 1,
};

fn event(member: &str, machine: &str, kind: EventKind) -> Event {
    let subject = Subject {
        cloud: Some("main".into()),
        group: Some("g".into()),
        member: (!member.is_empty()).then(|| member.into()),
        machine: (!machine.is_empty()).then(|| machine.into()),
    };
    Event { subject, kind }
}

fn sold_out() -> CloudError {
    CloudError::new(Class::OutOfStock, "sold out")
}

fn failed(tried: bool) -> EventKind {
    EventKind::Failed {
        error: sold_out(),
        tried,
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Each row's member, its kind as the JSON spells it, and its count.
fn rows(journal: &Journal) -> Vec<String> {
    let mut rows = Vec::new();
    for row in journal.newest_first() {
        let kind = serde_json::to_value(row.kind).unwrap();
        rows.push(format!(
            "{} {} x{}",
            row.member,
            kind.as_str().unwrap(),
            row.count
        ));
    }
    rows
}

/// Whether each warning is resolved, newest first.
fn resolved(journal: &Journal) -> Vec<bool> {
    journal
        .newest_first()
        .iter()
        .filter(|row| row.warning)
        .map(|row| row.resolved)
        .collect()
}

/// The series without comments and buckets.
fn series(text: prometheus::Result<String>) -> Vec<String> {
    text.unwrap()
        .lines()
        .filter(|line| !line.starts_with('#') && !line.contains("_bucket"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_batch_of_untried_failures_is_one_row() {
    let mut journal = Journal::default();
    journal.record(&event("a", "", ORDERED), at(0));
    journal.record(&event("a", "a-0", failed(true)), at(0));
    for index in 1..5000 {
        journal.record(&event("a", &format!("a-{index}"), failed(false)), at(1));
        journal.record(&event("b", &format!("b-{index}"), failed(false)), at(1));
    }

    assert_eq!(
        rows(&journal),
        [
            "b failed-untried x4999",
            "a failed-untried x4999",
            "a failed x1",
            "a ordered x1"
        ]
    );
    assert_eq!(journal.newest_first()[0].machines.len(), 5);
}

#[test]
fn nothing_is_merged_across_an_order_or_a_long_pause() {
    let mut journal = Journal::default();
    journal.record(&event("a", "1", failed(true)), at(0));
    journal.record(&event("a", "", ORDERED), at(1));
    journal.record(&event("a", "", ORDERED), at(2));
    journal.record(&event("a", "2", failed(true)), at(3));
    journal.record(&event("a", "3", failed(true)), at(600));

    assert_eq!(rows(&journal).len(), 5);
    assert_eq!(journal.last_scale_up, Some(at(2)));
}

#[test]
fn a_warning_is_resolved_when_its_cause_has_gone() {
    let mut journal = Journal::default();
    let error = CloudError::new(Class::Denied, "bad token");
    journal.record(
        &event("a", "1", EventKind::Failed { error, tried: true }),
        at(0),
    );
    journal.record(&event("b", "2", failed(true)), at(700));

    journal.record(&event("", "", EventKind::CloudUp), at(701));
    assert_eq!(resolved(&journal), [false, true]);
    assert_eq!(journal.failing("g", at(701)).unwrap().since, at(0));
    assert!(journal.failing("g", at(700 + 35 * 60)).is_none());

    let after = Duration::ZERO;
    journal.record(&event("b", "3", EventKind::Running { after }), at(702));
    assert_eq!(resolved(&journal), [true, true]);
    assert!(journal.failing("g", at(702)).is_none());
}

#[test]
fn the_newest_hundred_rows_are_kept() {
    let mut journal = Journal::default();
    for second in 0..250 {
        journal.record(&event("a", "", ORDERED), at(second));
    }

    let times: Vec<_> = journal.newest_first().iter().map(|row| row.time).collect();
    assert_eq!(times, Vec::from_iter((150..250).rev().map(at)));
}

#[test]
fn events_move_their_counters() {
    let Shared {
        counters, registry, ..
    } = Shared::default();
    let joined = |after| EventKind::Joined {
        node: "n".into(),
        after,
    };

    for kind in [
        EventKind::Deleted {
            id: "1".into(),
            node: None,
        },
        EventKind::DeleteFailed(sold_out()),
        EventKind::DeleteRefused(String::new()),
        EventKind::NeverJoined,
        EventKind::Mismatch(String::new()),
        joined(Some(Duration::from_secs(40))),
        joined(None),
    ] {
        counters.count(&event("a", "a-1", kind));
    }

    assert_eq!(
        series(as_text(&registry)),
        [
            r#"davit_delete_failures_total{group="g"} 2"#,
            r#"davit_id_mismatches_total{group="g"} 1"#,
            r#"davit_machines_deleted_total{group="g",member="a"} 1"#,
            r#"davit_never_joined_total{group="g"} 1"#,
            r#"davit_time_to_joined_seconds_sum{group="g"} 40"#,
            r#"davit_time_to_joined_seconds_count{group="g"} 1"#,
        ]
    );
}

#[test]
fn gauges_show_drift_the_first_retirement_and_the_certificate() {
    let ends = |on| Retirement {
        what: "image".into(),
        on: at(on),
        ..Retirement::default()
    };
    let mut status = Status {
        certificate_expiry: Some(at(900)),
        ..Status::default()
    };
    status.fleet.groups.push(GroupReport {
        name: "g".into(),
        drifted: [(Drift::UserData, 2)].into(),
        members: vec![MemberReport {
            id: "a".into(),
            retirements: vec![ends(70), ends(50)],
            ..MemberReport::default()
        }],
        ..GroupReport::default()
    });

    let series = series(gauges_as_text(&status));

    for expected in [
        r#"davit_drifted_machines{group="g",reason="user-data"} 2"#,
        r#"davit_drifted_machines{group="g",reason="image"} 0"#,
        r#"davit_retirement_timestamp_seconds{group="g",member="a",what="image"} 50"#,
        "davit_tls_certificate_expiry_timestamp_seconds 900",
    ] {
        assert!(
            series.contains(&expected.to_owned()),
            "{expected} in {series:#?}"
        );
    }
}

#[test]
fn the_method_label_knows_every_method_of_the_service() {
    let descriptors = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap();

    let methods: BTreeSet<_> = descriptors
        .file
        .iter()
        .flat_map(|file| &file.service)
        .flat_map(|service| &service.method)
        .map(|method| method.name())
        .collect();

    assert_eq!(methods, BTreeSet::from(rpc::METHODS));
}

#[tokio::test]
async fn rpcs_are_counted_by_code_and_a_caller_cannot_invent_methods() {
    let telemetry = Telemetry::new();
    let service = service_fn(async |request: http::Request<Option<tonic::Code>>| {
        let Some(code) = request.into_body() else {
            return std::future::pending().await;
        };
        Ok::<_, Infallible>(tonic::Status::new(code, "").into_http::<()>())
    });
    let call = |path: String, answer| {
        let request = http::Request::post(path).body(answer).unwrap();
        let metered = telemetry.rpc_layer().layer(service);
        drop(metered.oneshot(request).now_or_never());
    };

    for answer in [Some(tonic::Code::Ok), Some(tonic::Code::Unavailable), None] {
        call(format!("/{SERVICE_NAME}/Refresh"), answer);
    }
    call(
        format!("/{SERVICE_NAME}/Invented"),
        Some(tonic::Code::Unimplemented),
    );
    call(
        "/another.Service/Refresh".to_owned(),
        Some(tonic::Code::Unimplemented),
    );

    let mut counted = series(as_text(&telemetry.0.registry));
    counted.retain(|line| line.starts_with("davit_rpcs"));
    assert_eq!(
        counted,
        [
            r#"davit_rpcs_total{code="Cancelled",method="Refresh"} 1"#,
            r#"davit_rpcs_total{code="OK",method="Refresh"} 1"#,
            r#"davit_rpcs_total{code="Unavailable",method="Refresh"} 1"#,
            r#"davit_rpcs_total{code="Unimplemented",method="other"} 2"#,
        ]
    );
}
