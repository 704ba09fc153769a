//! Creating, finishing, listing and deleting servers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::{Rig, id, server_json};
use crate::backend::Unfenced;
use crate::backend::contract::{A_WHILE, USER_DATA};
use crate::model::{Class, Phase};
use crate::sim::Fault;
use crate::sim::hetzner::{FIREWALL_ID, NETWORK_ID, NewServer, SSH_KEY_ID, ServerStatus};

const SUBNET: &str = "name: pool, hetzner: {subnet: 10.0.1.0/24}";
const POWER_ON: &str = "POST /servers/{id}/actions/poweron";
const OWNERSHIP_LABELS: &[(&str, &str)] = &[
    ("davit/cluster", "davit-test"),
    ("davit/node-group", "pool"),
];

#[tokio::test(start_paused = true)]
async fn one_call_carries_every_setting() {
    let rig = Rig::default();
    let placement_group = rig.cloud.add_placement_group("mine", &[]);
    let group = format!(
        "name: Pool_A, hetzner: {{networks: [nodes, {NETWORK_ID}], firewalls: nodes, \
         sshKeys: {SSH_KEY_ID}, placementGroup: mine, publicIPv6: false, serverLabels: {{tier: 8}}}}"
    );
    let backend = rig.start_with(&[&group]).await;

    let machine = backend.create(&backend.order("m-1")).await.unwrap();

    let expected = json!({
        "name": "m-1",
        "server_type": "cx23",
        "location": "fsn1",
        "image": machine.image,
        "user_data": USER_DATA,
        "networks": [NETWORK_ID],
        "firewalls": [{"firewall": FIREWALL_ID}],
        "ssh_keys": ["ops"],
        "placement_group": placement_group,
        "start_after_create": true,
        "public_net": {"enable_ipv4": true, "enable_ipv6": false},
        "labels": {
            "davit/cluster": "davit-test",
            "davit/node-group": "Pool_A",
            "davit/user-data": "0123456789abcdef",
            "davit/price": "0.01",
            "davit/priced-type": "cx23",
            "tier": "8",
        },
    });
    assert_eq!(rig.cloud.create_request(id(&machine.id)), Some(expected));
    assert_eq!(rig.cloud.total_calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_joins_its_subnet_before_it_starts() {
    let rig = Rig::default();
    let storage = rig
        .cloud
        .add_network("storage", "10.1.0.0/16", &[("10.1.0.0/24", "eu-central")]);
    let group = "name: a, hetzner: {networks: [storage, nodes], subnet: 10.0.1.0/24, \
                 publicIPv4: false, publicIPv6: false}";
    let backend = rig.start_with(&[group]).await;

    let machine = backend.launch(&backend.order("m-1")).await.unwrap();

    let interfaces = &server_json(&rig, &machine)["private_net"];
    assert_eq!(
        [&interfaces[0]["network"], &interfaces[1]["network"]],
        [storage, NETWORK_ID]
    );
    assert!(interfaces[1]["ip"].as_str().unwrap().starts_with("10.0.1."));
    assert_eq!(rig.cloud.count(POWER_ON), 1);
}

#[tokio::test(start_paused = true)]
async fn any_failed_action_fails_the_server_for_good() {
    for group in ["name: pool", SUBNET] {
        for command in ["create_server", "attach_to_network", "start_server"] {
            let rig = Rig::default();
            let backend = rig.start_with(&[group]).await;
            rig.cloud.fail_actions(command, 1);
            let machine = backend.create(&backend.order("m-1")).await.unwrap();

            for _ in 0..2 {
                let error = backend.finish_in_time(&machine).await.unwrap_err();
                assert_eq!(error.class, Class::Failed, "{group} {command}: {error}");
                assert!(error.message.starts_with(command), "{error}");
            }
            assert_eq!(rig.machines(), [("m-1".to_owned(), false)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_backend_sees_that_a_start_failed() {
    let rig = Rig::default();
    let old = rig.start().await;
    rig.cloud.fail_actions("start_server", 1);
    old.create(&old.order("m-1")).await.unwrap();
    sleep(A_WHILE).await;

    let new = rig.connect();
    let machine = new.listed().await.remove("m-1").unwrap();

    assert_eq!(machine.phase, Phase::Unfinished);
    assert_eq!(new.finish(&machine).await.unwrap_err().class, Class::Failed);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_seen_while_the_server_seems_to_boot() {
    let rig = Rig::default();
    let backend = rig.start().await;
    rig.cloud.fail_actions("create_server", 1);
    let machine = backend.create(&backend.order("m-1")).await.unwrap();
    rig.cloud
        .patch_server(id(&machine.id), &json!({"status": "initializing"}));

    let error = backend.finish_in_time(&machine).await.unwrap_err();

    assert_eq!(error.class, Class::Failed);
}

#[tokio::test(start_paused = true)]
async fn a_failed_action_is_the_cause_while_the_server_goes_and_after() {
    for is_removed in [false, true] {
        let rig = Rig::default();
        let backend = rig.start().await;
        rig.cloud.fail_actions("create_server", 1);
        let machine = backend.create(&backend.order("m-1")).await.unwrap();
        sleep(A_WHILE).await;
        let server = id(&machine.id);
        rig.cloud
            .patch_server(server, &json!({"status": "deleting"}));
        if is_removed {
            rig.cloud.remove_server(server);
        }

        let error = backend.finish_in_time(&machine).await.unwrap_err();

        assert_eq!(error.class, Class::Gone, "{error}");
        assert!(error.message.starts_with("create_server"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_in_an_action_is_one_even_if_the_server_is_removed() {
    for is_removed in [false, true] {
        let rig = Rig::default();
        let backend = rig.start().await;
        rig.cloud.fail_actions("create_server", 1);
        let machine = backend.create(&backend.order("m-1")).await.unwrap();

        let action = json!({
            "id": 600_000_000_000_001_u64, "command": "create_server", "status": "error",
            "progress": 100, "started": "", "finished": "", "resources": [],
            "error": {"code": "resource_unavailable", "message": "error during placement"},
        });
        let reply = json!({"actions": [action]}).to_string();
        rig.cloud.inject("GET /actions", Fault::Refuse(200, reply));
        if is_removed {
            rig.cloud.remove_server(id(&machine.id));
        }

        let error = backend.finish_in_time(&machine).await.unwrap_err();

        assert_eq!(error.class, Class::OutOfStock, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_half_made_server_is_finished_without_a_resolve() {
    let rig = Rig::default();
    let old = rig.start_with(&[SUBNET]).await;
    old.create(&old.order("m-1")).await.unwrap();
    sleep(A_WHILE).await;

    let new = rig.connect_with(&[SUBNET]);
    let machine = new.listed().await.remove("m-1").unwrap();

    assert_eq!(new.finish(&machine).await.unwrap().phase, Phase::Running);
    assert_eq!(
        server_json(&rig, &machine)["private_net"][0]["network"],
        NETWORK_ID
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_started_without_its_network_is_attached() {
    let rig = Rig::default();
    let old = rig
        .start_with(&["name: pool, hetzner: {networks: []}"])
        .await;
    let machine = old.create(&old.order("m-1")).await.unwrap();

    let finished = rig.connect().finish(&machine).await.unwrap();

    assert_eq!(finished.phase, Phase::Running);
    assert_eq!(
        server_json(&rig, &machine)["private_net"][0]["network"],
        NETWORK_ID
    );
}

#[tokio::test(start_paused = true)]
async fn without_a_history_only_a_fresh_unattached_server_is_started() {
    for (minutes, networks, phase) in [
        (2, &[][..], Phase::Unfinished),
        (2, &[NETWORK_ID], Phase::Stopped),
        (30, &[], Phase::Stopped),
        (600, &[], Phase::Stopped),
    ] {
        let rig = Rig::default();
        rig.cloud.add_server(NewServer {
            labels: OWNERSHIP_LABELS,
            networks,
            age: Duration::from_secs(minutes * 60),
            status: ServerStatus::Off,
            ..NewServer::named("m-1")
        });

        let mut machine = rig
            .connect_with(&[SUBNET])
            .listed()
            .await
            .remove("m-1")
            .unwrap();
        assert_eq!(machine.phase, phase, "{minutes} {networks:?}");

        machine.phase = Phase::Unfinished;
        rig.connect_with(&[SUBNET]).finish(&machine).await.unwrap();
        assert_eq!(
            rig.cloud.count(POWER_ON),
            u64::from(phase == Phase::Unfinished)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_lags_causes_no_second_start() {
    let rig = Rig::default();
    let backend = rig.start_with(&[SUBNET]).await;
    rig.cloud.set_listing_lag(Duration::from_secs(20));

    let orders = ["a", "b", "c"].map(|name| backend.order(name));
    let launches = orders.iter().map(|order| backend.launch(order));
    for machine in futures::future::try_join_all(launches).await.unwrap() {
        assert_eq!(machine.phase, Phase::Running);
    }
    assert_eq!(rig.cloud.count(POWER_ON), 3);
}

#[tokio::test(start_paused = true)]
async fn each_status_of_an_old_server_has_its_phase() {
    let rig = Rig::default();
    let server = id(&rig.add("m-1"));
    rig.cloud.make_server_odd(server);
    let backend = rig.connect();

    for (status, phase) in [
        ("initializing", Phase::Unfinished),
        ("starting", Phase::Running),
        ("migrating", Phase::Running),
        ("rebuilding", Phase::Running),
        ("unknown", Phase::Running),
        ("hibernating", Phase::Running),
        ("stopping", Phase::Stopped),
        ("off", Phase::Stopped),
        ("deleting", Phase::Deleting),
    ] {
        rig.cloud.patch_server(server, &json!({"status": status}));
        let machine = &backend.listed().await["m-1"];
        assert_eq!((machine.phase, &machine.image), (phase, &None), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn ownership_does_not_rest_on_the_selector() {
    let rig = Rig::default();
    let patch = json!({"labels": {"davit/cluster": "staging"}});
    rig.cloud.patch_server(id(&rig.add("m-1")), &patch);

    assert!(rig.connect().listed().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_machines_of_a_listing_share_what_they_have_in_common() {
    let rig = Rig::default();
    for n in 0..51 {
        rig.add(&format!("m-{n}"));
    }

    let listed = rig.connect().listed().await;

    let first = &listed["m-0"];
    let last = &listed["m-50"];
    assert!(Arc::ptr_eq(&first.machine_type, &last.machine_type));
    assert!(Arc::ptr_eq(&first.location, &last.location));
    assert!(Arc::ptr_eq(&first.group.text(), &last.group.text()));
    assert!(Arc::ptr_eq(
        first.image.as_ref().unwrap(),
        last.image.as_ref().unwrap()
    ));
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_fails_late_shows_as_a_change() {
    let rig = Rig::default();
    rig.add("m-1");
    let backend = rig.start().await;
    let machine = backend.listed().await.remove("m-1").unwrap();
    rig.cloud.fail_actions("delete_server", 1);

    backend.delete(&machine, &Unfenced).await.unwrap();
    sleep(A_WHILE).await;

    assert_eq!(backend.changed().await, Ok(true));
    assert!(backend.listed().await.contains_key("m-1"));
}
