//! Listings: their paging, selectors and lag, and the catalogue that they show.

use super::*;

#[tokio::test(start_paused = true)]
async fn pages_are_offsets_so_a_delete_hides_a_live_server() {
    let cloud = cloud();
    let ids: Vec<Id> = (0..60)
        .map(|n| cloud.add_server(NewServer::named(&format!("s{n}"))))
        .collect();

    assert_eq!(cloud.names("servers", "")[0], "s59");
    assert_eq!(
        cloud.get("/servers?page=0&per_page=99").body["meta"]["pagination"],
        json!({"page": 1, "per_page": 50, "previous_page": null, "next_page": 2, "last_page": 2, "total_entries": 60})
    );
    assert!(cloud.names("servers", "page=9").is_empty());

    cloud.remove_between_pages(ids[0]);
    assert_eq!(cloud.names("servers", "sort=id:asc&per_page=50")[49], "s49");
    assert_eq!(
        cloud.names("servers", "sort=id:asc&per_page=50&page=2")[0],
        "s51"
    );
}

#[tokio::test(start_paused = true)]
async fn selectors_follow_hetzner_and_not_kubernetes() {
    let cloud = cloud();
    for (name, labels) in [
        ("a", &[("x/k", "a")][..]),
        ("b", &[("x/k", "b")]),
        ("none", &[]),
    ] {
        cloud.add_server(NewServer {
            labels,
            ..NewServer::named(name)
        });
    }
    let query = |selector| {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .append_pair("sort", "name")
            .append_pair("label_selector", selector)
            .finish()
    };

    for (selector, expected) in [
        ("x/k=a", "a"),
        ("x/k==a", "a"),
        ("x/k!=a", "b"),
        ("x/k", "a b"),
        ("!x/k", "none"),
        ("x/k notin (a)", "b none"),
        ("x/k in (a, b),x/k!=b", "a"),
    ] {
        assert_eq!(
            cloud.names("servers", &query(selector)).join(" "),
            expected,
            "{selector}"
        );
    }

    for selector in ["k=", "k in (a", "k,", "a b"] {
        let refused = cloud.get(&format!("/servers?{}", query(selector)));
        assert_eq!(refused.error(), (422, "invalid_input"), "{selector}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_listing_shows_the_past_and_a_get_the_present() {
    let cloud = cloud();
    let old = cloud.add_server(NewServer::named("old"));
    cloud.set_listing_lag(Duration::from_secs(20));
    let new = cloud.create("new", json!({})).server();
    cloud.delete("servers", old);

    wait(19).await;
    assert_eq!(cloud.names("servers", ""), ["old"]);
    assert_eq!(cloud.status(new), "running");

    wait(1).await;
    assert_eq!(cloud.names("servers", ""), ["new"]);
    assert_eq!(cloud.names("servers", "status=initializing"), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn an_announced_end_comes_when_its_notice_is_over() {
    let cloud = cloud();
    let notice = Duration::from_secs(60);
    cloud.retire_type("cx33", None, notice);
    cloud.retire_image("debian-12", notice);

    assert!(cloud.names("images", "name=debian-12").is_empty());
    assert_eq!(
        cloud
            .names(
                "images",
                "name=debian-12&include_deprecated=true&architecture=arm"
            )
            .len(),
        1
    );

    let created = cloud.create("a", json!({"server_type": "cx33", "image": "debian-12"}));
    let server_type = &created.body["server"]["server_type"];
    assert_eq!(
        server_type["locations"][0]["deprecation"]["unavailable_after"],
        "2027-01-01T00:01:00Z"
    );

    wait(60).await;
    assert!(cloud.names("server_types", "name=cx33").is_empty());
    assert_eq!(
        cloud
            .get(&format!("/server_types/{}", server_type["id"]))
            .status,
        200
    );
    for order in [
        json!({"server_type": "cx33"}),
        json!({"image": "debian-12"}),
    ] {
        assert_eq!(cloud.create("b", order).error(), (422, "invalid_input"));
    }
    assert_eq!(super::cloud().names("server_types", "name=cx33"), ["cx33"]);
}

#[tokio::test(start_paused = true)]
async fn an_image_name_means_the_one_of_the_types_architecture() {
    let cloud = cloud();
    let created = cloud.create("a", json!({"server_type": "cax11"}));
    assert_eq!(created.body["server"]["image"]["architecture"], "arm");

    let snapshot = cloud.add_snapshot("talos", "arm", &[("os", "talos")]);
    assert_eq!(
        cloud.names("images", "type=snapshot&label_selector=os%3Dtalos"),
        ["-"]
    );
    assert_eq!(
        cloud.create("b", json!({"image": snapshot})).error(),
        (422, "invalid_input")
    );
    assert_eq!(
        cloud
            .create(
                "b",
                json!({"image": snapshot.to_string(), "server_type": "cax11"})
            )
            .status,
        201
    );
}

#[tokio::test(start_paused = true)]
async fn prices_are_decimal_strings() {
    let cloud = cloud();
    let cx23 = &cloud.get("/server_types?name=cx23").body["server_types"][0];
    assert_eq!(
        cx23["prices"][0]["price_hourly"],
        json!({"net": "0.0100000000", "gross": "0.0119000000"})
    );

    let ipv4 = &cloud.get("/pricing").body["pricing"]["primary_ips"][0];
    assert_eq!(ipv4["prices"][0]["price_hourly"]["net"], "0.0010000000");
}

#[tokio::test(start_paused = true)]
async fn an_odd_server_keeps_its_other_fields() {
    let cloud = cloud();
    let id = cloud.add_server(NewServer::named("a"));
    cloud.make_server_odd(id);
    cloud.patch_server(id, &json!({"status": "hibernating"}));

    let server = &cloud.get("/servers").body["servers"][0];
    assert!(server["image"].is_null());
    let shown = [
        &server["status"],
        &server["server_type"]["cpu_type"],
        &server["server_type"]["name"],
    ];
    assert_eq!(shown, ["hibernating", "burstable", "cx23"]);
}
