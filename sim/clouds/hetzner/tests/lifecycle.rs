//! A server's life, from its create through its actions to its delete.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_server_boots_through_its_actions() {
    let cloud = cloud();
    let created = cloud.create("a", json!({"networks": [NETWORK_ID], "user_data": "join"}));
    let id = created.server();
    let next = &created.body["next_actions"];

    assert_eq!(created.status, 201);
    assert_eq!(created.body["root_password"], ROOT_PASSWORD);
    assert_eq!(created.body["server"]["created"], "2027-01-01T00:00:00Z");
    assert_eq!(
        [&next[0]["command"], &next[1]["command"]],
        ["attach_to_network", "start_server"]
    );
    assert!(!created.body.to_string().contains("\"deprecated\""));
    assert!(!created.body.to_string().contains("datacenter"));

    wait(3).await;
    assert_eq!(cloud.status(id), "initializing");

    wait(11).await;
    assert_eq!(cloud.status(id), "starting");
    assert_eq!(cloud.outcome(&created.body["action"]), "success");
    assert_eq!(cloud.outcome(&next[1]), "running");

    wait(1).await;
    assert_eq!(cloud.outcome(&next[1]), "success");
    assert_eq!(
        cloud.server_json(id).unwrap()["private_net"][0]["ip"],
        "10.0.2.1"
    );
    assert_eq!(cloud.create_request(id).unwrap()["user_data"], "join");

    let machine = &cloud.machines()[0];
    assert!(machine.running);
    assert_eq!(
        (machine.memory_mib, &machine.user_data[..]),
        (4096, &b"join"[..])
    );

    let keyed = cloud.create("b", json!({"ssh_keys": ["ops", SSH_KEY_ID]}));
    assert_eq!(
        (keyed.status, &keyed.body["root_password"]),
        (201, &Value::Null)
    );
}

#[tokio::test(start_paused = true)]
async fn a_chosen_subnet_takes_three_steps() {
    let cloud = cloud();
    let id = cloud
        .create("a", json!({"start_after_create": false}))
        .server();
    let attach = |range| {
        cloud.act(
            id,
            "attach_to_network",
            json!({"network": NETWORK_ID, "ip_range": range}),
        )
    };

    assert_eq!(attach("10.0.1.0/24").error(), (423, "locked"));

    wait(60).await;
    assert_eq!(cloud.status(id), "off");
    assert_eq!(attach("10.0.9.0/24").error(), (422, "service_error"));
    assert_eq!(attach("10.0.1.0/24").status, 201);
    assert_eq!(cloud.act(id, "poweron", Value::Null).status, 201);

    wait(14).await;
    assert_eq!(
        cloud.status(id),
        "starting",
        "the start waits for the attach"
    );

    wait(1).await;
    assert_eq!(cloud.status(id), "running");
    assert_eq!(
        cloud.server_json(id).unwrap()["private_net"][0]["ip"],
        "10.0.1.1"
    );
    assert_eq!(
        attach("10.0.1.0/24").error(),
        (422, "server_already_attached")
    );

    let listed = cloud.get(&format!("/servers/{id}/actions"));
    assert_eq!(listed.body["meta"]["pagination"]["total_entries"], 2);
}

#[tokio::test(start_paused = true)]
async fn any_failed_action_of_a_create_leaves_a_stopped_server() {
    for command in ["create_server", "attach_to_network", "start_server"] {
        let cloud = cloud();
        cloud.fail_actions(command, 1);

        let [first, second] =
            ["a", "b"].map(|name| cloud.create(name, json!({"networks": [NETWORK_ID]})));
        assert_eq!(first.body["next_actions"][1]["status"], "running");

        wait(15).await;
        assert_eq!(
            cloud.outcome(&first.body["next_actions"][1]),
            "error",
            "{command}"
        );
        assert_eq!(cloud.status(first.server()), "off", "{command}");
        assert_eq!(cloud.status(second.server()), "running", "{command}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_without_an_interface_cannot_start() {
    let cloud = cloud();
    let created = cloud.create(
        "a",
        json!({"public_net": {"enable_ipv4": false, "enable_ipv6": false}}),
    );

    wait(15).await;
    assert_eq!(cloud.outcome(&created.body["next_actions"][0]), "error");
    assert_eq!(cloud.status(created.server()), "off");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_succeeds_before_the_server_is_off() {
    let cloud = cloud();
    let [soft, hard] = ["a", "b"].map(|name| cloud.add_server(NewServer::named(name)));

    let shutdown = cloud.act(soft, "shutdown", Value::Null);
    cloud.act(hard, "poweroff", Value::Null);

    wait(2).await;
    assert_eq!(cloud.outcome(&shutdown.body["action"]), "success");
    assert_eq!([cloud.status(soft), cloud.status(hard)], ["running", "off"]);

    wait(11).await;
    assert_eq!(cloud.status(soft), "off");
}

#[tokio::test(start_paused = true)]
async fn a_delete_gives_back_all_that_the_create_took() {
    let cloud = cloud();
    let address = cloud.add_primary_ip("egress", "fsn1", &[]);
    let group = cloud.add_placement_group("spread", &[]);
    let before = cloud.inventory();

    let extras = json!({
        "networks": [NETWORK_ID],
        "firewalls": [{"firewall": FIREWALL_ID}],
        "placement_group": group,
        "public_net": {"ipv4": address},
    });
    let created = cloud.create("a", extras);
    let id = created.server();
    assert_eq!(
        cloud.inventory().len(),
        before.len() + 2,
        "the server and its IPv6 address"
    );
    assert_eq!(cloud.primary_ip_json(address).unwrap()["assignee_id"], id);

    assert_eq!(
        cloud.delete("servers", id).body["action"]["command"],
        "delete_server"
    );
    assert_eq!(cloud.delete("servers", id).error(), (404, "not_found"));

    wait(15).await;
    assert_eq!(cloud.outcome(&created.body["action"]), "error");
    assert_eq!(cloud.inventory(), before);

    cloud.send(
        "PUT",
        &format!("/primary_ips/{address}"),
        json!({"auto_delete": true}),
    );
    let id = cloud
        .create("a", json!({"public_net": {"ipv4": address}}))
        .server();
    cloud.delete("servers", id);
    assert_eq!(cloud.primary_ip_json(address), None);
}

#[tokio::test(start_paused = true)]
async fn a_delete_can_be_refused_or_fail() {
    let cloud = cloud();
    let id = cloud.add_server(NewServer::named("a"));

    cloud.protect_server(id, true);
    assert_eq!(cloud.delete("servers", id).error(), (423, "protected"));

    cloud.protect_server(id, false);
    cloud.lock_server(id, true);
    assert_eq!(cloud.delete("servers", id).error(), (423, "locked"));

    cloud.lock_server(id, false);
    cloud.fail_actions("delete_server", 1);
    let delete = cloud.delete("servers", id);
    wait(2).await;
    assert_eq!(cloud.outcome(&delete.body["action"]), "error");
    assert_eq!(cloud.status(id), "running");
}

#[tokio::test(start_paused = true)]
async fn an_update_replaces_the_labels_and_frees_the_name() {
    let cloud = cloud();
    let id = cloud.create("a", json!({"labels": {"old": "1"}})).server();

    let updated = cloud.send(
        "PUT",
        &format!("/servers/{id}"),
        json!({"name": "b", "labels": {"new": ""}}),
    );

    assert_eq!(updated.body["server"]["labels"], json!({"new": ""}));
    assert_eq!(
        [cloud.server_id("a"), cloud.server_id("b")],
        [None, Some(id)]
    );
}

#[tokio::test(start_paused = true)]
async fn old_actions_are_forgotten() {
    let cloud = cloud();
    let path = format!(
        "/actions/{}",
        cloud.create("a", json!({})).body["action"]["id"]
    );

    wait(3600).await;
    assert_eq!(cloud.get(&path).status, 200);

    wait(60).await;
    let gone = cloud.get(&path);
    assert_eq!((gone.status, gone.body), (404, Value::Null));
}
