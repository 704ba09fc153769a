//! The requests that the API refuses, and the errors that it gives for them.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_refused_create_changes_nothing() {
    let cloud = cloud();
    let overlapping = cloud.add_network("other", "10.0.0.0/8", &[("10.9.0.0/24", "eu-central")]);
    let elsewhere = cloud.add_primary_ip("elsewhere", "nbg1", &[]);
    let used = cloud.add_primary_ip("used", "fsn1", &[]);
    let first = json!({"public_net": {"ipv4": used}, "user_data": "x".repeat(32_768)});
    assert_eq!(cloud.create("taken", first).status, 201);
    cloud.set_sold_out("cx33", "fsn1", true);
    let before = cloud.inventory();

    let cases = [
        (json!({"name": "taken"}), 409, "uniqueness_error"),
        (json!({"name": "a_b"}), 422, "invalid_input"),
        (
            json!({"user_data": "x".repeat(32_769)}),
            422,
            "invalid_input",
        ),
        (json!({"labels": {"k": "a b"}}), 422, "invalid_input"),
        (
            json!({"labels": {"hetzner.cloud/k": "v"}}),
            422,
            "invalid_input",
        ),
        (json!({"image": "ubuntu-20.04"}), 422, "invalid_input"),
        (json!({"location": "ash"}), 422, "invalid_input"),
        (json!({"server_type": "cpx11"}), 422, "invalid_input"),
        (json!({"server_type": "cx99"}), 404, "not_found"),
        (json!({"location": "ams1"}), 404, "not_found"),
        (
            json!({"ssh_keys": [SSH_KEY_ID.to_string()]}),
            404,
            "not_found",
        ),
        (
            json!({"server_type": "cx33", "networks": [NETWORK_ID]}),
            412,
            "resource_unavailable",
        ),
        (
            json!({"server_type": "cpx11", "location": "ash", "networks": [NETWORK_ID]}),
            422,
            "no_subnet_available",
        ),
        (
            json!({"networks": [NETWORK_ID, overlapping]}),
            422,
            "networks_overlap",
        ),
        (
            json!({"public_net": {"ipv4": used}}),
            422,
            "primary_ip_assigned",
        ),
        (
            json!({"public_net": {"ipv4": elsewhere}}),
            422,
            "primary_ip_datacenter_mismatch",
        ),
        (
            json!({"public_net": {"ipv6": elsewhere}}),
            422,
            "primary_ip_version_mismatch",
        ),
    ];

    for (index, (order, status, code)) in cases.iter().enumerate() {
        assert_eq!(
            cloud.create("a", order.clone()).error(),
            (*status, *code),
            "case {index}"
        );
    }

    assert_eq!(cloud.inventory(), before);
    assert_eq!(cloud.refused_create_count(), cases.len() as u64);
    assert_eq!(cloud.refused_creates()[11].server_type, "cx33");
    assert_eq!(cloud.accepted_creates().len(), 1);

    cloud.set_available("cx33", "nbg1", false);
    assert_eq!(
        cloud
            .create("a", json!({"server_type": "cx33", "location": "nbg1"}))
            .status,
        201
    );
}

#[tokio::test(start_paused = true)]
async fn each_quota_binds_until_a_server_goes() {
    for (quota, limit, name) in [
        (Quota::Servers, 1, "server_limit"),
        (Quota::Cores, 3, "core_limit"),
        (Quota::DedicatedCores, 3, "dedicated_core_limit"),
        (Quota::PrimaryIps, 3, "primary_ip_limit"),
    ] {
        let cloud = cloud();
        cloud.set_quota(quota, Some(limit));
        let create = |name| cloud.create(name, json!({"server_type": "ccx13"}));
        let first = create("a").server();

        let refused = create("b");
        assert_eq!(refused.error(), (403, "resource_limit_exceeded"));
        assert_eq!(refused.body["error"]["details"]["limits"][0]["name"], name);

        assert_eq!(create("a").status, 409);
        cloud.set_name_checked_last(true);
        assert_eq!(create("a").status, 403);

        cloud.delete("servers", first);
        assert_eq!(create("b").status, 201);
    }
}

#[tokio::test(start_paused = true)]
async fn networks_fill_up() {
    let cloud = cloud();
    let small = cloud.add_network("small", "10.1.0.0/16", &[("10.1.0.0/30", "eu-central")]);

    let first = cloud.create("a", json!({"networks": [small]})).server();
    assert_eq!(
        cloud.create("b", json!({"networks": [small]})).error(),
        (422, "no_subnet_available")
    );

    cloud.delete("servers", first);
    assert_eq!(cloud.create("b", json!({"networks": [small]})).status, 201);

    let join = |n| cloud.create(&format!("s{n}"), json!({"networks": [NETWORK_ID]}));
    assert!((0..100).all(|n| join(n).status == 201));
    assert_eq!(join(100).error(), (403, "resource_limit_exceeded"));
}

#[tokio::test(start_paused = true)]
async fn placement_groups_hold_ten_and_a_project_fifty() {
    let cloud = cloud();
    let create_group = |n: u32| {
        cloud.send(
            "POST",
            "/placement_groups",
            json!({"name": format!("g{n}"), "type": "spread"}),
        )
    };
    let ids: Vec<Id> = (0..50)
        .map(|n| {
            create_group(n).body["placement_group"]["id"]
                .as_u64()
                .unwrap()
        })
        .collect();

    assert_eq!(create_group(0).error(), (409, "uniqueness_error"));
    assert_eq!(create_group(50).error(), (403, "resource_limit_exceeded"));

    let join = |n| cloud.create(&format!("s{n}"), json!({"placement_group": ids[0]}));
    assert!((0..10).all(|n| join(n).status == 201));
    assert_eq!(join(10).error().1, "placement_group_member_limit_reached");

    assert_eq!(cloud.delete("placement_groups", ids[0]).status, 422);

    assert_eq!(cloud.delete("placement_groups", ids[1]).status, 204);
    assert_eq!(create_group(50).status, 201);
}

#[tokio::test(start_paused = true)]
async fn an_assigned_primary_ip_cannot_be_deleted() {
    let cloud = cloud();
    let order =
        json!({"name": "egress", "type": "ipv4", "assignee_type": "server", "location": "fsn1"});
    let ip = cloud.send("POST", "/primary_ips", order).body["primary_ip"].take();
    let id = ip["id"].as_u64().unwrap();
    let server = cloud
        .create("a", json!({"public_net": {"ipv4": id}}))
        .server();
    assert_eq!(
        cloud.names("primary_ips", &format!("ip={}", ip["ip"].as_str().unwrap())),
        ["egress"]
    );
    assert_eq!(
        cloud.delete("primary_ips", id).error(),
        (422, "must_be_unassigned")
    );

    cloud.delete("servers", server);
    assert_eq!(cloud.delete("primary_ips", id).status, 204);
}

#[tokio::test(start_paused = true)]
async fn the_two_budgets_run_out_and_come_back_apart() {
    let cloud = cloud();
    assert_eq!(cloud.spend_budget(RateBudget::General, 3599), 3599);
    assert_eq!(cloud.get("/servers").headers["ratelimit-remaining"], "0");

    let refused = cloud.get("/servers");
    assert_eq!(refused.error(), (429, "rate_limit_exceeded"));
    assert_eq!(
        refused.headers["ratelimit-reset"], "1798765200",
        "an hour from now"
    );

    let actions = cloud.get("/servers/actions");
    assert_eq!(actions.headers["ratelimit-limit"], "7200");
    assert_eq!(actions.headers["ratelimit-remaining"], "7199");

    wait(2).await;
    assert_eq!(
        [(); 3].map(|()| cloud.get("/servers").status),
        [200, 200, 429]
    );

    cloud.set_rate_remaining(RateBudget::General, 7);
    assert_eq!(cloud.rate_remaining(RateBudget::General), 7);
}

#[tokio::test(start_paused = true)]
async fn tokens_and_routes_are_checked() {
    let cloud = cloud();
    let send = |token, method| cloud.send_as(token, method, "/servers", "{".into());

    let anonymous = send(None, "GET");
    assert_eq!(anonymous.error(), (401, "unauthorized"));
    assert!(anonymous.headers.contains_key("x-correlation-id"));
    assert!(!anonymous.headers.contains_key("ratelimit-limit"));

    assert_eq!(send(Some(READ_ONLY_TOKEN), "GET").status, 200);
    assert_eq!(
        send(Some(READ_ONLY_TOKEN), "POST").error(),
        (403, "forbidden")
    );

    assert_eq!(send(Some(TOKEN), "POST").error(), (400, "json_error"));
    assert_eq!(
        send(Some(TOKEN), "PATCH").error(),
        (405, "method_not_allowed")
    );
    assert_eq!(
        cloud.get("/server/1").body["error"]["message"],
        "api route not found"
    );
    assert_eq!(
        cloud.get("/servers/1").body["error"]["message"],
        "server not found"
    );
    assert_eq!(
        cloud.get("/actions").error(),
        (410, "deprecated_api_endpoint")
    );

    cloud.set_maintenance(true);
    assert_eq!(cloud.get("/servers").error(), (403, "maintenance"));

    cloud.set_token("rotated");
    assert_eq!(cloud.get("/servers").status, 401);
}
