use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;

use anyhow::ensure;
use davit::testing::wire::NodeGroupsRequest;
use davit::testing::wire::cloud_provider_client::CloudProviderClient;

use crate::world::{World, assert_has};
use support::{Process, eventually, run};

/// Returns it with its directions.
pub async fn serve(world: &World, nodes: usize) -> (Process, String) {
    let args =
        format!("demo --serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0 --nodes {nodes}");
    let name = format!("demo-{nodes}");
    let mut demo = Process::spawn(&name, world.dir(), &mut world.command(&args));
    let directions = eventually("the directions", async || {
        demo.assert_running();
        ensure!(demo.log().contains("Ctrl-C"));
        Ok(demo.log())
    })
    .await;
    (demo, directions)
}

fn assert_tidy(world: &World) {
    for file in std::fs::read_dir(world.dir()).unwrap() {
        let name = file.unwrap().file_name();
        assert!(
            !name.to_string_lossy().starts_with("davit-demo"),
            "{name:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tells_its_story_whatever_the_variables_say() {
    let world = World::new().await;
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let mut demo = world.command("demo");
    demo.env("HCLOUD_ENDPOINT", world.hetzner_endpoint())
        .env("HCLOUD_TOKEN", "mine");
    for name in ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"] {
        demo.env(name, format!("http://{}", proxy.local_addr().unwrap()));
    }

    let text = run(&mut demo).success();
    let mut rest = text.as_str();
    for step in [
        "asks for 2 more nodes in batch",
        "asks for 3 more nodes in general-cx33-fsn1",
        "3 running",
        "general-cx33-fsn1 failed: ",
        "asks for 2 more nodes in general-cx33-nbg1",
        ": booting",
        "removes 1 node from batch-retiring",
        "removes 1 node from batch-retiring",
        "removes 2 nodes from batch",
        "Both clouds are empty again",
    ] {
        assert_has(rest, step);
        rest = rest.split_once(step).unwrap().1;
    }
    assert_eq!(world.total_calls(), 0);
    assert_eq!(proxy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_tidy(&world);
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_prints_directions_that_work() {
    let world = World::new().await;
    let (mut demo, text) = serve(&world, 3).await;

    let commands: Vec<_> = text
        .lines()
        .filter_map(|line| line.split_once("  davit "))
        .collect();
    assert_eq!(commands.len(), 3);
    for (_, args) in commands {
        eventually(args, async || {
            let text = world.davit(args).success();
            ensure!(text.contains("Medium Instance"), "{text}");
            Ok(())
        })
        .await;
    }

    let address = |before: &str| {
        let (_, rest) = text.split_once(before).unwrap();
        rest.split('/').next().unwrap().to_owned()
    };
    let stock = address("POST http://");
    let config = text
        .split_whitespace()
        .find(|it| it.ends_with("/davit.yaml"))
        .unwrap();
    for (path, status, in_stock) in [
        ("sell-out/cx33", 200, false),
        ("restock/moon", 404, false),
        ("restock/all", 200, true),
    ] {
        let (mut stream, mut reply) =
            (std::net::TcpStream::connect(&stock).unwrap(), String::new());
        write!(stream, "POST /{path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert_has(&reply, &format!("HTTP/1.0 {status}"));
        let types = world
            .davit(&format!("types --in-stock cx* --config={config}"))
            .success();
        assert_eq!(types.contains("cx33"), in_stock);
    }

    let args = format!("status --watch --url={}", address("Status page  http://"));
    let watch = Process::spawn("watch", world.dir(), &mut world.command(&args));
    eventually("a second status", async || {
        ensure!(watch.log().matches("Groups\n").count() > 1);
        Ok(())
    })
    .await;
    drop(watch);

    let mut words = text.split_whitespace();
    let file = words
        .find_map(|word| word.strip_prefix("--cloud-config="))
        .unwrap();
    let settings: serde_json::Value =
        serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let grpc = format!("http://{}", settings["address"].as_str().unwrap());
    let mut client = CloudProviderClient::connect(grpc).await.unwrap();
    let groups = eventually("the groups", async || {
        Ok(client.node_groups(NodeGroupsRequest {}).await?)
    })
    .await;
    assert_eq!(groups.into_inner().node_groups.len(), 5);

    let nodes = format!("nodes --url={}", address("Status page  http://"));
    eventually("the scripted autoscaler to give way", async || {
        let text = world.davit(&nodes).success();
        ensure!(text.starts_with("0 nodes"), "{text}");
        Ok(())
    })
    .await;
    assert!(demo.terminate().await.success());
    assert_tidy(&world);
}
