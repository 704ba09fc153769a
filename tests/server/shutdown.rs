//! Signals, and what the next start makes of a crash.

use std::time::Duration;

use anyhow::ensure;
use davit::testing::{Api, Fault, wire};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::process::assert_holds;
use crate::site::Site;
use support::eventually;

const HANG: Fault = Fault::LateReply(Duration::from_secs(3600));

#[tokio::test]
async fn accepted_orders_and_deletes_go_out_and_new_calls_are_refused() {
    let site = Site::new().await;
    let mut davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;
    autoscaler.increase("general", 1).await.unwrap();
    let old = site.servers(1).await.remove(0);
    davit.logs("running after").await;

    // More than go out at once, so some still wait in davit when the signal comes.
    site.hetzner.set_latency(Duration::from_millis(600));
    autoscaler.increase("general", 40).await.unwrap();
    let node = wire::ExternalGrpcNode {
        provider_id: format!("hcloud://{}", old.id),
        name: old.name.clone(),
        ..Default::default()
    };
    let delete = wire::NodeGroupDeleteNodesRequest {
        id: "general".to_owned(),
        nodes: vec![node],
    };
    let deleted = autoscaler.rpc.node_group_delete_nodes(delete).await;
    deleted.unwrap();
    davit.process.signal("TERM");
    davit.logs("draining").await;

    autoscaler.increase("general", 1).await.unwrap_err();
    assert!(davit.process.wait().await.success());
    assert_eq!(site.hetzner.accepted_create_count(), 41);
    assert_eq!(site.hetzner.count("DELETE /servers/{id}"), 1);
    assert!(!site.servers(40).await.iter().any(|it| it.id == old.id));
}

#[tokio::test]
async fn a_call_that_began_before_the_signal_is_carried_out() {
    let site = Site::new().await;
    let mut davit = site.start(&[]).await;
    let order = davit.autoscaler().await.hold_order("general", 3).await;
    davit.process.signal("TERM");
    davit.logs("draining").await;

    order.send().await.unwrap();
    assert!(davit.process.wait().await.success());
    assert_eq!(site.hetzner.server_count(), 3);
}

#[tokio::test]
async fn silent_and_stuck_clients_do_not_hold_the_exit() {
    let site = Site::new().await;
    let mut davit = site.start(&[]).await;
    let _silent = TcpStream::connect(davit.grpc).await.unwrap();
    let mut slow = TcpStream::connect(davit.http).await.unwrap();
    slow.write_all(b"GET /healthz HT").await.unwrap();
    let stuck = davit.autoscaler().await.hold_order("general", 1).await;

    davit.process.signal("INT");
    assert!(davit.process.wait().await.success());
    assert_holds(stuck.send().await.unwrap_err().message(), "shutting down");
    assert_eq!(site.hetzner.server_count(), 0);
}

#[tokio::test]
async fn probes_pass_during_a_drain_and_a_second_signal_ends_it() {
    let site = Site::new().await;
    let mut davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;
    site.hetzner.inject("POST /servers", HANG);
    autoscaler.increase("general", 1).await.unwrap();

    davit.process.signal("TERM");
    davit.logs("draining").await;
    assert_eq!(davit.get("/healthz").await.0, 200);
    assert_eq!(davit.process.terminate().await.code(), Some(1));
    assert_holds(&davit.process.log(), "a second signal");
    assert_eq!(davit.lines("calls unanswered"), [""; 0]);
}

#[tokio::test]
async fn a_server_that_a_kill_left_outside_its_subnet_is_finished_by_the_next_start() {
    killed_during("POST /servers").await;
}

#[tokio::test]
async fn a_server_that_a_kill_left_attached_but_off_is_started_by_the_next_start() {
    killed_during("POST /servers/{id}/actions/attach_to_network").await;
}

async fn killed_during(operation: &str) {
    let mut site = Site::new().await;
    let subnet = "user-data\n    hetzner: {networks: [nodes], subnet: 10.0.2.0/24}";
    site.edit_config("user-data", subnet);
    site.hetzner.inject(operation, HANG);
    let mut first = site.start(&[]).await;
    let mut autoscaler = first.autoscaler().await;
    autoscaler.increase("general", 1).await.unwrap();
    eventually(operation, async || {
        ensure!(site.hetzner.count(operation) == 1);
        Ok(())
    })
    .await;
    first.process.kill();
    let left = site.servers(1).await.remove(0);
    assert!(!left.running);

    let second = site.start(&[]).await;
    let mut autoscaler = second.autoscaler().await;
    eventually("the server to run", async || {
        autoscaler.refresh().await;
        ensure!(site.hetzner.machines()[0].running);
        Ok(())
    })
    .await;
    let server = site.hetzner.server_json(left.id.parse().unwrap()).unwrap();
    assert_holds(server["private_net"][0]["ip"].as_str().unwrap(), "10.0.2.");
    assert_eq!(site.hetzner.accepted_create_count(), 1);
    assert_eq!(autoscaler.instances("general").await.len(), 1);
}
