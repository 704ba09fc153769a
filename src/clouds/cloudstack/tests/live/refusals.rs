//! The cloud's own refusals, none of which may leave anything behind.

use std::time::Duration;

use super::*;
use crate::backend::Unfenced;
use crate::backend::contract::persist;
use crate::model::{Class, CloudError};

/// The refusal of one order, which has to come from one deploy.
async fn refusal(rig: &Rig, backend: &Started) -> CloudError {
    let before = rig.inventory();
    rig.cloud.reset_calls();

    let error = backend.launch(&backend.order(&name(99))).await.unwrap_err();
    assert_eq!(
        (rig.cloud.count(DEPLOY), rig.inventory()),
        (1, before),
        "{error}"
    );
    error
}

fn assert_binds(backend: &Started, error: &CloudError) {
    let draws = &backend.offers[GROUP].draws;
    let limit = error.limit.as_ref();
    assert!(
        limit.is_some_and(|limit| draws.contains_key(limit)),
        "{error:?} {draws:?}"
    );
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn each_quota_is_named() {
    let Some(_) = TARGET.optional("test-admin-api-key") else {
        return;
    };
    let section = json!({"networks": [TARGET.require("test-network")], "anyPublicIP": true});
    for (resource_type, limit) in [("0", "user_vm"), ("8", "cpu"), ("1", "public_ip")] {
        let rig = Rig::default();
        let backend = start_with(&rig, json!({"cloudstack": section})).await;
        launch(&backend, 1).await;
        rig.cloud.limit(resource_type, 1);

        let error = refusal(&rig, &backend).await;
        assert_eq!(
            (error.class, error.limit.as_deref()),
            (Class::Quota, Some(limit)),
            "{error}"
        );
        assert_binds(&backend, &error);
    }
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn an_offering_that_no_host_fits_is_out_of_stock() {
    let Some(offering) = TARGET.optional("test-oversized-offering") else {
        return;
    };
    let rig = Rig::default();
    let backend = start_with(&rig, json!({"machineType": offering})).await;

    let error = refusal(&rig, &backend).await;
    assert_eq!(error.class, Class::OutOfStock, "{error}");
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_full_network_fails_the_order_at_once() {
    let Some(network) = TARGET.optional("test-small-network") else {
        return;
    };
    let rig = Rig::default();
    let backend = start_with(&rig, json!({"cloudstack": {"networks": [network]}})).await;
    let mut count = 0;
    while backend.launch(&backend.order(&name(count))).await.is_ok() {
        count += 1;
        assert!(count < 16, "`test-small-network` is not small");
    }

    let error = refusal(&rig, &backend).await;
    assert_eq!(error.class, Class::NetworkFull, "{error}");
    assert_binds(&backend, &error);
    assert_eq!(rig.machines().len() as u64, count);
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_throttled_call_is_repeated_when_the_cloud_allows() {
    let rig = Rig::default();
    let capability = &rig.cloud.call("listCapabilities", &[]).unwrap()["capability"];
    let Some(limit) = capability["apilimitmax"]
        .as_u64()
        .filter(|limit| *limit <= 1000)
    else {
        return eprintln!("LEFT OUT, because the cloud has no rate limit that is soon reached");
    };
    let backend = rig.start().await;
    let order = backend.order(&name(1));
    let mut errors = Vec::new();

    // The interval may end between the suite's last call and davit's.
    for _ in 0..5 {
        let is_throttled = |_| rig.cloud.send_once("listZones", &[]).is_err();
        assert!(
            (0..limit * 10).any(is_throttled),
            "the limit is not reached"
        );

        errors.extend(
            backend
                .exists("11111111-2222-4333-8444-555555555555")
                .await
                .err(),
        );
        if !errors.is_empty() {
            break;
        }
    }
    assert_eq!(errors[0].class, Class::Throttled, "{errors:?}");

    let machine = persist(|| backend.create(&order)).await.unwrap();
    assert_eq!(rig.cloud.count(DEPLOY), 1);

    let machine = persist(|| backend.finish_in_time(&machine)).await.unwrap();
    persist(|| backend.delete(&machine, &Unfenced))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_wrong_key_and_an_expired_signature_are_denied() {
    let mut rig = Rig::default();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cloud-config");
    std::fs::write(
        &path,
        TARGET.cloud_config(ENDPOINT) + "secret-key = wrong\n",
    )
    .unwrap();
    let account = json!({"cloudstack": {"configFile": path}}).to_string();
    let text = Rig::config_text(&["name: a"]).replace(Live::ACCOUNT, &account);
    let wrong_key = rig.connect_to(&text);
    rig.clock = Clock::Simulated {
        epoch: jiff::Timestamp::now() - Duration::from_mins(11),
        start: tokio::time::Instant::now(),
    };

    for backend in [wrong_key, rig.connect()] {
        let error = backend.resolve(None).await.unwrap_err();
        assert_eq!(error.class, Class::Denied, "{error}");
        assert!(
            error
                .message
                .contains("check the keys, this machine's clock"),
            "{error}"
        );
    }
}
