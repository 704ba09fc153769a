//! The contract for calls that the cloud refuses, and for replies that do not come from its API.

use super::{Fixture, GROUP, Rig, SimulatedFixture, Started, USER_DATA, persist};
use crate::backend::{Find, Unfenced};
use crate::model::{Class, CloudError, Machine, Phase};
use crate::sim::Fault;

const HTML: &str = "<html><body><h1>Not Found</h1></body></html>";

/// What proxies, load balancers and broken servers answer.
fn bad_replies() -> impl Iterator<Item = (u16, String)> {
    let replies = [
        (200, ""),
        (200, "{}"),
        (200, "null"),
        (200, "[]"),
        (200, "{\"serv"),
        (200, HTML),
        (204, ""),
        (302, ""),
        (404, HTML),
        (404, ""),
        (500, "{}"),
        (502, HTML),
        (503, ""),
    ];
    replies
        .into_iter()
        .map(|(status, body)| (status, body.to_owned()))
}

/// Makes each call that asks the cloud about a machine, and expects all to fail.
async fn errors(backend: &Started, machine: &Machine) -> Vec<CloudError> {
    let errors = [
        ("resolve", backend.resolve(None).await.err()),
        ("list", backend.list().await.err()),
        (
            "find by id",
            backend.find(Find::Id(&machine.id)).await.err(),
        ),
        (
            "find by name",
            backend.find(Find::Name(&machine.name)).await.err(),
        ),
        ("finish", backend.finish_in_time(machine).await.err()),
        ("delete", backend.delete(machine, &Unfenced).await.err()),
    ];

    errors
        .into_iter()
        .map(|(call, error)| error.unwrap_or_else(|| panic!("{call} succeeded")))
        .collect()
}

pub async fn a_bad_reply_is_never_absence<F: Fixture>() {
    let refusals = bad_replies().map(|(status, body)| Fault::Refuse(status, body));
    for fault in refusals.chain([Fault::Unreachable]) {
        let rig = Rig::<F>::default();
        let backend = rig.start().await;
        let machine = backend.create(&backend.order("m-1")).await.unwrap();

        let always = fault.clone();
        rig.cloud.choose_faults(move |_| Some(always.clone()));
        for error in errors(&backend, &machine).await {
            assert!(error.class.is_transient(), "{fault:?}: {error:?}");
        }
        assert_ne!(backend.changed().await, Ok(false), "{fault:?}");

        rig.cloud.choose_faults(|_| None);
        let finished = persist(|| backend.finish_in_time(&machine)).await;
        assert_eq!(finished.unwrap().phase, Phase::Running);
    }
}

pub async fn a_bad_reply_to_a_create_is_no_refusal<F: Fixture>() {
    for (status, body) in bad_replies() {
        let rig = Rig::<F>::default();
        let backend = rig.start().await;

        rig.cloud.inject(F::CREATE, Fault::Garble(status, body));
        let error = backend.create(&backend.order("m-1")).await.unwrap_err();

        assert_eq!(error.class, Class::Unknown, "{status}: {error}");
        assert!(backend.find(Find::Name("m-1")).await.unwrap().is_some());
    }
}

pub async fn a_lost_reply_to_a_delete_is_repeated<F: Fixture>() {
    let refusals = bad_replies().map(|(status, body)| Fault::Refuse(status, body));
    for fault in refusals.chain([Fault::LostReply]) {
        let rig = Rig::<F>::default();
        rig.add("m-1");
        let backend = rig.connect();
        let machine = backend.listed().await.remove("m-1").unwrap();
        rig.cloud.inject(F::DELETE, fault.clone());

        let deleted = persist(|| backend.delete(&machine, &Unfenced)).await;

        assert_eq!(deleted, Ok(()));
        assert_eq!(rig.machines(), [], "{fault:?}");
    }
}

/// Fails each call of a machine's life in turn, before or after the cloud has acted.
pub async fn any_one_call_may_fail<F: Fixture>() {
    for fault in [
        Fault::Unreachable,
        Fault::LostReply,
        Fault::Refuse(429, String::new()),
    ] {
        for position in 1.. {
            let rig = Rig::<F>::default();
            let before = rig.inventory();
            let backend = rig.start().await;

            let mut calls = 0;
            let chosen = fault.clone();
            rig.cloud.choose_faults(move |_| {
                calls += 1;
                (calls == position).then(|| chosen.clone())
            });

            let order = backend.order("m-1");
            let create = || async {
                match backend.find(Find::Name("m-1")).await? {
                    Some(machine) => Ok(machine),
                    None => backend.create(&order).await,
                }
            };
            let case = format!("{fault:?} at call {position}");
            let machine = persist(create).await.expect(&case);
            let machine = persist(|| backend.finish_in_time(&machine))
                .await
                .expect(&case);
            assert_eq!(rig.machines(), [("m-1".to_owned(), true)], "{case}");

            persist(|| backend.delete(&machine, &Unfenced))
                .await
                .expect(&case);
            persist(|| backend.list()).await.expect(&case);
            persist(|| backend.tidy()).await.expect(&case);
            assert_eq!(rig.inventory(), before, "{case}");

            if rig.cloud.total_calls() < position {
                break;
            }
        }
    }
}

/// The refusal may come from `create` or from `finish`. Either way, nothing is left behind.
async fn refusal<F: Fixture>(rig: &Rig<F>, backend: &Started) -> CloudError {
    let before = rig.inventory();
    let error = backend.launch(&backend.order("m-1")).await.unwrap_err();
    backend.list().await.unwrap();
    backend.tidy().await.unwrap();
    assert_eq!(rig.inventory(), before);
    error
}

pub async fn a_stock_out_is_named<F: SimulatedFixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start().await;

    F::sell_out(&rig.cloud);
    let error = refusal(&rig, &backend).await;

    assert_eq!(error.class, Class::OutOfStock, "{error}");
}

pub async fn a_quota_is_named_with_its_limit<F: SimulatedFixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start().await;

    F::exhaust_quota(&rig.cloud);
    let error = refusal(&rig, &backend).await;

    assert_eq!(error.class, Class::Quota, "{error}");
    let draws = &backend.offers[GROUP].draws;
    assert!(draws.contains_key(&error.limit.unwrap()), "{draws:?}");
}

pub async fn bad_credentials_are_denied<F: SimulatedFixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start().await;
    let machine = backend.create(&backend.order("m-1")).await.unwrap();

    F::revoke_credentials(&rig.cloud);
    let mut errors = errors(&backend, &machine).await;
    errors.push(backend.create(&backend.order("m-2")).await.unwrap_err());

    for error in errors {
        assert_eq!(error.class, Class::Denied, "{error}");
    }
}

/// An error page may echo the request, and a reply that cannot be decoded may hold a password.
pub async fn no_error_shows_a_secret<F: SimulatedFixture>() {
    let mut secrets = F::secrets();
    secrets.push(USER_DATA.to_owned());
    let echo = secrets.join(" ");
    for fault in [
        Fault::Unreachable,
        Fault::Refuse(200, format!("{echo:?}")),
        Fault::Refuse(400, echo.clone()),
        Fault::Refuse(502, format!("<html>{echo}</html>")),
    ] {
        let rig = Rig::<F>::default();
        let backend = rig.start().await;
        let order = backend.order("m-1");
        let machine = backend.create(&order).await.unwrap();

        rig.cloud.choose_faults(move |_| Some(fault.clone()));
        let mut errors = errors(&backend, &machine).await;
        errors.push(backend.create(&backend.order("m-2")).await.unwrap_err());

        let shown = format!("{errors:?} {machine:?} {order:?} {:?}", backend.offers);
        for secret in &secrets {
            assert!(!shown.contains(secret), "{shown}");
        }
    }
}
