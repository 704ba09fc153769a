//! Too much, too many and too large. The timeouts are tested on a paused clock, in `src/server`.

use std::net::SocketAddr;

use anyhow::ensure;
use davit::testing::hetzner::NewServer;
use davit::testing::wire;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;

use crate::client::Client;
use crate::process::assert_holds;
use crate::site::{Site, TLS_FLAGS};
use support::{Authority, eventually};

const MAX_CONNECTIONS: usize = 128;

async fn crowd(address: SocketAddr, count: usize) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(TcpStream::connect(address).await.unwrap());
    }
    streams
}

/// All that the server sends until it closes or resets the connection.
async fn rest_of(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn silent_connections_lock_out_neither_the_autoscaler_nor_probes() {
    let (mut site, ours) = (Site::new().await, Authority::new("ours"));
    site.certify(&ours);
    let davit = site.start(&TLS_FLAGS).await;
    let identity = ours.issue("autoscaler", &[]);
    let connect = || Client::tls(davit.grpc, &ours, Some(&identity));
    let mut before = connect().await.unwrap();

    for port in [davit.grpc, davit.http] {
        let mut silent = crowd(port, MAX_CONNECTIONS + 10).await;
        let warning = davit.logs(&format!("are open address={port}")).await;
        assert_holds(&warning, "because 128 are open");
        assert_eq!(rest_of(&mut silent[0]).await, "");
        before.ping().await.unwrap();
        connect().await.unwrap();
        assert_eq!(davit.get("/healthz").await.0, 200);
    }
}

#[tokio::test]
async fn a_client_past_the_limit_is_turned_away_until_another_leaves() {
    let site = Site::new().await;
    let davit = site.start(&[]).await;
    let mut clients = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        let mut client = Client::plain(davit.grpc).await;
        client.ping().await.unwrap();
        clients.push(client);
    }
    // A server that speaks HTTP/2 begins with its settings.
    assert_eq!(rest_of(&mut crowd(davit.grpc, 1).await[0]).await, "");
    clients[0].ping().await.unwrap();

    clients.pop();
    eventually("a free place", async || {
        let mut stream = TcpStream::connect(davit.grpc).await?;
        ensure!(stream.read(&mut [0]).await? == 1);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn oversized_requests_and_noise_are_refused() {
    let site = Site::new().await;
    let davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;

    let huge = autoscaler.increase(&"x".repeat(4 << 20), 1).await;
    let huge = huge.unwrap_err();
    assert_eq!(huge.code(), Code::OutOfRange);
    assert_holds(huge.message(), "4194304");
    let many = autoscaler.increase("general", i32::MAX).await.unwrap_err();
    assert_eq!(many.code(), Code::InvalidArgument);

    let answer = async |port, request: String| {
        let mut stream = TcpStream::connect(port).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        rest_of(&mut stream).await
    };
    let padded = |bytes| format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(bytes));
    assert_holds(&answer(davit.http, padded(30 << 10)).await, " 200 ");
    assert_holds(&answer(davit.http, padded(32 << 10)).await, " 431 ");
    assert_holds(&answer(davit.http, "\0\u{1}\n\n".into()).await, " 400 ");
    answer(davit.grpc, padded(100)).await;

    autoscaler.ping().await.unwrap();
    assert_eq!(site.hetzner.count("POST /servers"), 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_file_descriptors_neither_ends_nor_spins_the_server() {
    let site = Site::new().await;
    let serve = site.serve(&[]);
    let mut limited = site.command("/bin/sh");
    limited.args(["-c", r#"ulimit -n 40 && exec "$0" "$@""#]);
    limited.arg(serve.get_program()).args(serve.get_args());
    let davit = crate::process::Davit::start(&mut limited).await;
    davit.autoscaler().await;

    let silent = crowd(davit.grpc, 60).await;
    davit.logs("cannot accept a connection").await;
    // In hundredths of a second. A busy machine only makes it smaller.
    let processor_time = || -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", davit.process.id())).unwrap();
        let times = stat.split(' ').skip(13).take(2);
        times.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    let before = processor_time();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(processor_time() - before < 20);

    drop(silent);
    Client::plain(davit.grpc).await.ping().await.unwrap();
}

#[tokio::test]
async fn text_from_outside_cannot_forge_a_line_of_the_log() {
    let site = Site::new().await;
    let id = site.hetzner.add_server(NewServer {
        labels: &[("davit/cluster", "test"), ("davit/node-group", "general")],
        ..NewServer::named("a")
    });
    let davit = site.start(&["--log-level=debug"]).await;
    let node = Some(wire::ExternalGrpcNode {
        name: "a\nforged\u{1b}[2J\u{9b}".to_owned(),
        provider_id: format!("hcloud://{id}"),
        ..Default::default()
    });
    let request = wire::NodeGroupForNodeRequest { node };
    let mut client = davit.autoscaler().await;
    client.rpc.node_group_for_node(request).await.unwrap();
    assert_holds(
        &davit.logs("its Node is").await,
        r"a\nforged\u{1b}[2J\u{9b}",
    );
}
