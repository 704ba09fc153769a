//! How Hetzner's errors are classified, and which members each limit applies to.

use serde_json::json;

use super::Rig;
use crate::backend::contract::Started;
use crate::backend::{Find, Unfenced};
use crate::model::{Class, CloudError};
use crate::sim::Fault;
use crate::sim::hetzner::{Hetzner, Quota, READ_ONLY_TOKEN, TOKEN};

const CREATE: &str = "POST /servers";

fn refusal(status: u16, code: &str, message: &str, details: serde_json::Value) -> Fault {
    let body = json!({"error": {"code": code, "message": message, "details": details}});
    Fault::Refuse(status, body.to_string())
}

async fn refused(backend: &Started, member: &str) -> CloudError {
    let order = backend.order_of(member, "refused");
    backend.launch(&order).await.unwrap_err()
}

/// The members that take as much of the refusal's limit as the refused one does.
fn affected<'a>(backend: &'a Started, member: &str, error: &CloudError) -> Vec<&'a str> {
    let limit = error.limit.as_ref().unwrap();
    let least = backend.offers[member].draws[limit];
    let offers = backend.offers.iter();
    let affected = offers.filter(|(_, offer)| offer.draws.get(limit) >= Some(&least));
    affected.map(|(id, _)| &**id).collect()
}

#[tokio::test(start_paused = true)]
async fn each_code_has_its_class() {
    let rig = Rig::default();
    let backend = rig.start().await;

    for (status, code, class) in [
        (412, "resource_unavailable", Class::OutOfStock),
        (422, "placement_error", Class::OutOfStock),
        (403, "resource_limit_exceeded", Class::Quota),
        (
            422,
            "placement_group_member_limit_reached",
            Class::PlacementGroupFull,
        ),
        (422, "no_subnet_available", Class::NetworkFull),
        (422, "ip_not_available", Class::Invalid),
        (422, "invalid_input", Class::Invalid),
        (404, "not_found", Class::Invalid),
        // No server has the name, so the listing is behind.
        (409, "uniqueness_error", Class::Unknown),
        (422, "networks_overlap", Class::Invalid),
        (422, "unsupported_error", Class::Invalid),
        (422, "service_error", Class::Invalid),
        (423, "protected", Class::Invalid),
        (423, "locked", Class::Throttled),
        (409, "conflict", Class::Throttled),
        (429, "rate_limit_exceeded", Class::Throttled),
        (502, "bad_gateway", Class::Unknown),
        (504, "timeout", Class::Unknown),
        (500, "server_error", Class::Unknown),
        (503, "unavailable", Class::Unknown),
        (403, "maintenance", Class::OutOfStock),
        (401, "unauthorized", Class::Denied),
        (403, "token_readonly", Class::Denied),
        (403, "forbidden", Class::Denied),
        (400, "json_error", Class::Invalid),
        (405, "method_not_allowed", Class::Invalid),
        (410, "deprecated_api_endpoint", Class::Invalid),
        (423, "resource_locked", Class::Invalid),
        (422, "invalid_server_type", Class::Invalid),
        (422, "unknown_error", Class::Invalid),
        (422, "primary_ip_assigned", Class::Throttled),
        (422, "novel", Class::Invalid),
        (500, "novel", Class::Unknown),
        (500, "service_error", Class::Unknown),
    ] {
        rig.cloud.inject(CREATE, Hetzner::refusal(status, code));
        let error = refused(&backend, "pool").await;
        assert_eq!(error.class, class, "{status} {code}");
        assert!(error.message.contains(code) || status == 409, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_names_the_field_and_hides_the_token() {
    let rig = Rig::default();
    let backend = rig.start().await;
    let fields = json!({"fields": [{"name": "image", "messages": ["image not found"]}]});
    rig.cloud
        .inject(CREATE, refusal(422, "invalid_input", TOKEN, fields));

    let expected = "invalid_input: <hidden> (image: image not found)";
    assert_eq!(refused(&backend, "pool").await.message, expected);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_path_is_not_a_missing_server() {
    let rig = Rig::default();
    let backend = rig.start().await;
    let machine = backend.create(&backend.order("m-1")).await.unwrap();
    let fault = refusal(404, "not_found", "api route not found", json!(null));
    rig.cloud.choose_faults(move |_| Some(fault.clone()));

    assert!(backend.find(Find::Id(&machine.id)).await.is_err());
    assert!(backend.delete(&machine, &Unfenced).await.is_err());
    let error = backend.finish(&machine).await.unwrap_err();
    assert_eq!(error.class, Class::Unknown);
}

#[tokio::test(start_paused = true)]
async fn maintenance_refuses_an_order_and_only_delays_the_rest() {
    let rig = Rig::default();
    let groups = ["name: pool", "name: spread, hetzner: {spread: true}"];
    let backend = rig.start_with(&groups).await;
    let machine = backend.create(&backend.order("m-1")).await.unwrap();
    rig.cloud.set_maintenance(true);

    for member in ["pool", "spread"] {
        assert_eq!(refused(&backend, member).await.class, Class::OutOfStock);
    }
    for error in [
        backend.list().await.unwrap_err(),
        backend.finish(&machine).await.unwrap_err(),
        backend.delete(&machine, &Unfenced).await.unwrap_err(),
    ] {
        assert_eq!(error.class, Class::Throttled, "{error}");
    }

    rig.cloud.set_maintenance(false);
    backend.launch(&backend.order("m-2")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_read_only_token_is_denied() {
    let rig = Rig::default();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, READ_ONLY_TOKEN).unwrap();
    let text = Rig::config_text(&["name: pool"]);
    let text = text.replace("tokenFile: token", &format!("tokenFile: {:?}", file.path()));
    let mut reader = rig.connect_to(&text);
    reader.refresh().await;

    let error = refused(&reader, "pool").await;

    assert_eq!(error.class, Class::Denied);
    assert!(error.message.contains("read and write"), "{error}");
}

const MEMBERS: [&str; 4] = [
    "name: dedicated, machineType: ccx23",
    "name: large, machineType: cx33",
    "name: private, hetzner: {publicIPv4: false, publicIPv6: false}",
    "name: small, hetzner: {networks: []}",
];

#[tokio::test(start_paused = true)]
async fn a_quota_affects_the_members_that_use_it() {
    let rig = Rig::default();
    let backend = rig.start_with(&MEMBERS).await;
    let all = ["dedicated", "large", "private", "small"];

    for (quota, member, expected) in [
        (Quota::Servers, "large", &all[..]),
        (Quota::Cores, "large", &["dedicated", "large"]),
        (Quota::DedicatedCores, "dedicated", &["dedicated"]),
        (Quota::PrimaryIps, "small", &["dedicated", "large", "small"]),
    ] {
        rig.cloud.set_quota(quota, Some(0));
        let error = refused(&backend, member).await;
        assert_eq!(error.class, Class::Quota);
        assert_eq!(affected(&backend, member, &error), expected, "{quota:?}");
        rig.cloud.set_quota(quota, None);
    }

    for (name, expected) in [
        ("shared_core_limit", &all[1..]),
        ("novel_limit", &all),
        // The member has no firewall, so the limit is treated as the one on servers.
        ("firewalls_per_server", &all),
    ] {
        let limits = json!({"limits": [{"name": name}]});
        rig.cloud.inject(
            CREATE,
            refusal(403, "resource_limit_exceeded", "no", limits),
        );
        let error = refused(&backend, "small").await;
        assert_eq!(affected(&backend, "small", &error), expected, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_network_affects_the_members_in_it() {
    let rig = Rig::default();
    rig.cloud
        .add_network("other", "10.1.0.0/16", &[("10.1.0.0/24", "eu-central")]);
    let groups = [
        "name: both, hetzner: {networks: [other, nodes]}",
        "name: nodes",
        "name: other, hetzner: {networks: other}",
        "name: subnet, hetzner: {subnet: 10.0.1.0/24}",
    ];
    let backend = rig.start_with(&groups).await;
    rig.cloud.set_network_limit(0);

    // With a chosen subnet the refusal comes from `finish`.
    for member in ["nodes", "subnet"] {
        let error = refused(&backend, member).await;
        assert_eq!(error.class, Class::NetworkFull);
        assert_eq!(
            affected(&backend, member, &error),
            ["both", "nodes", "subnet"]
        );
    }

    rig.cloud.inject(
        "POST /servers/{id}/actions/attach_to_network",
        Hetzner::refusal(422, "no_subnet_available"),
    );
    let error = refused(&backend, "subnet").await;
    assert_eq!(affected(&backend, "subnet", &error), ["subnet"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_placement_group_affects_the_members_in_it() {
    let rig = Rig::default();
    rig.cloud.add_placement_group("mine", &[]);
    let groups = ["name: in, hetzner: {placementGroup: mine}", "name: out"];
    let backend = rig.start_with(&groups).await;
    for n in 0..10 {
        backend
            .create(&backend.order(&format!("m-{n}")))
            .await
            .unwrap();
    }

    let error = refused(&backend, "in").await;

    assert_eq!(error.class, Class::PlacementGroupFull);
    assert_eq!(affected(&backend, "in", &error), ["in"]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_cannot_be_read_is_named_and_the_rest_are_listed() {
    let rig = Rig::default();
    let ids = ["m-1", "m-2"].map(|name| rig.add(name));
    let patch = json!({"server_type": 7});
    rig.cloud.patch_server(super::id(&ids[0]), &patch);

    let listing = rig.connect().list().await.unwrap();

    assert_eq!(listing.machines.len(), 1);
    let [row] = &listing.unreadable[..] else {
        panic!("{listing:?}");
    };
    assert_eq!(*row.id, ids[0]);
    assert!(row.to_string().contains("m-1"), "{row}");
}

#[tokio::test(start_paused = true)]
async fn empty_labels_may_come_as_a_list() {
    let rig = Rig::default();
    let group = json!({
        "id": 7, "name": "theirs", "type": "spread", "labels": [], "servers": [],
    });
    let pagination = json!({
        "page": 1, "per_page": 50, "previous_page": null, "next_page": null, "last_page": 1,
        "total_entries": 1,
    });
    let reply = json!({"placement_groups": [group], "meta": {"pagination": pagination}});
    let reply = Fault::Refuse(200, reply.to_string());
    rig.cloud.inject("GET /placement_groups", reply);

    let group = "name: pool, hetzner: {placementGroup: theirs}";
    assert_eq!(rig.start_with(&[group]).await.offers["pool"].problem, None);
}
