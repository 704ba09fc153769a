//! Scaling goes on in a large project, on a spent API budget, and while one group has a problem.

use serde_json::json;

use super::*;
use crate::sim::hetzner::{Id, RateBudget};

const LARGE: &str = "
version: 1
cluster: test
clouds: {main: {hetzner: {endpoint: 'http://127.0.0.1:9/v1'}}}
defaults: {maxSize: 5000, location: fsn1, image: ubuntu-24.04, userData: x}
nodeGroups:
  - {name: a, machineType: cx33}
  - {name: b, machineType: cpx22}
  - {name: walled, machineType: cpx22, hetzner: {firewalls: nodes}}
  - {name: subnet, machineType: cpx22, hetzner: {networks: nodes, subnet: 10.0.1.0/24}}
";
const SECOND: Duration = Duration::from_secs(1);

fn add_servers(cloud: &Hetzner, count: usize) -> Vec<Id> {
    let add = |n| {
        cloud.add_server(NewServer {
            labels: &[("davit/cluster", "test"), ("davit/node-group", "a")],
            server_type: "cx33",
            location: "fsn1",
            ..NewServer::named(&format!("a-{n}"))
        })
    };
    (0..count).map(add).collect()
}

impl Server {
    /// Runs a loop each second until `is_done`, and returns how many that took.
    async fn loop_until(&self, is_done: impl AsyncFn() -> bool) -> u64 {
        for seconds in 0..3600 {
            if self.call::<()>("Refresh", ()).await.is_ok() && is_done().await {
                return seconds;
            }
            sleep(SECOND).await;
        }
        panic!("an hour has passed");
    }

    async fn size(&self, id: &str) -> i32 {
        let reply: wire::NodeGroupTargetSizeResponse = self.about("NodeGroupTargetSize", id).await;
        reply.target_size
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_listing_ends_although_one_call_in_twenty_fails() {
    let server = Server::start_with(LARGE, |cloud| {
        add_servers(cloud, 5000);
        let mut calls = 0;
        cloud.choose_faults(move |_| {
            calls += 1;
            (calls % 20 == 0).then(|| Fault::Refuse(502, String::new()))
        });
    });
    let server = server.await;

    server
        .loop_until(async || server.size("a").await == 5000)
        .await;

    assert!(server.cloud.count("GET /servers") < 2 * 110);
}

#[tokio::test(start_paused = true)]
async fn a_listing_ends_on_a_spent_budget() {
    let server = Server::start_with(LARGE, |cloud| {
        add_servers(cloud, 1000);
        cloud.set_rate_remaining(RateBudget::General, 0);
    });
    let server = server.await;

    let seconds = server
        .loop_until(async || server.size("a").await == 1000)
        .await;
    assert!(seconds < 60, "{seconds}");
}

#[tokio::test(start_paused = true)]
async fn an_order_goes_ahead_of_a_thousand_deletes_on_a_low_budget() {
    let mut ids = Vec::new();
    let server = Server::start_with(LARGE, |cloud| ids = add_servers(cloud, 1000)).await;

    server
        .loop_until(async || server.size("a").await == 1000)
        .await;
    server.cloud.set_rate_remaining(RateBudget::General, 5);
    let node = |(n, id)| wire::ExternalGrpcNode {
        name: format!("a-{n}"),
        provider_id: format!("hcloud://{id}"),
        ..Default::default()
    };
    let request = wire::NodeGroupDeleteNodesRequest {
        id: "a".into(),
        nodes: ids.into_iter().enumerate().map(node).collect(),
    };
    server
        .call::<()>("NodeGroupDeleteNodes", request)
        .await
        .unwrap();
    server
        .loop_until(async || server.cloud.server_count() < 990)
        .await;

    let start = Instant::now();
    server.increase("b", 1).await.unwrap();
    server
        .loop_until(async || server.cloud.accepted_create_count() == 1)
        .await;

    assert!(start.elapsed() <= 20 * SECOND, "{:?}", start.elapsed());
    assert!(server.cloud.server_count() > 900);
}

#[tokio::test(start_paused = true)]
async fn a_failing_look_up_stops_only_the_group_that_needs_it() {
    let server = Server::start_with(LARGE, |cloud| {
        let refusal = || Fault::Refuse(500, String::new());
        cloud.choose_faults(move |call| (call == "GET /firewalls").then(refusal));
    });
    let server = server.await;
    server.increase("b", 1).await.unwrap();
    assert_eq!(server.cloud.accepted_create_count(), 1);
    assert_eq!(
        server.increase("walled", 1).await,
        Err(Code::ResourceExhausted)
    );

    server.cloud.choose_faults(|_| None);
    server
        .loop_until(async || server.increase("walled", 1).await.is_ok())
        .await;
    assert_eq!(server.cloud.accepted_create_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn odd_rows_take_no_cloud_out() {
    let server = Server::start_with(LARGE, |cloud| {
        let ids = add_servers(cloud, 4);
        cloud.patch_server(ids[0], &json!({"private_net": null}));
        let group = json!({"id": 7, "name": "x", "type": "spread", "labels": [], "servers": []});
        cloud.patch_server(ids[1], &json!({"placement_group": group}));
        cloud.patch_server(ids[2], &json!({"server_type": 7}));
    });
    let server = server.await;

    server.increase("b", 1).await.unwrap();

    assert_eq!(server.cloud.accepted_create_count(), 1);
    assert_eq!(server.size("a").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_full_network_costs_one_server() {
    let server = Server::start_with(LARGE, |cloud| cloud.set_network_limit(0)).await;

    server.increase("subnet", 6).await.unwrap();
    let codes = async || {
        let errors = server.statuses("subnet").await.into_iter();
        Vec::from_iter(errors.filter_map(|status| Some(status.error_info?.error_code)))
    };
    server.loop_until(async || codes().await.len() == 6).await;

    assert_eq!(codes().await, ["network-full"; 6]);
    assert_eq!(server.cloud.accepted_create_count(), 1);
}
