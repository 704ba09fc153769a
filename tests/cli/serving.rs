use anyhow::{Context, ensure};
use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use davit::testing::wire::{NodeGroupIncreaseSizeRequest, RefreshRequest};
use serde_json::Value;
use tonic::transport::Channel;

use crate::world::World;
use support::{Process, eventually};

/// A `davit serve` of the world's config, and an autoscaler's connection to it.
pub struct Serving {
    pub process: Process,
    pub url: String,
    pub client: CloudProviderClient<Channel>,
}

impl Serving {
    pub async fn start(world: &World) -> Self {
        let args = "serve --config davit.yaml --log-format json \
            --listen 127.0.0.1:0 --http-listen 127.0.0.1:0";
        let mut process = Process::spawn("davit", world.dir(), &mut world.command(args));
        let listening: Value = eventually("davit to listen", async || {
            process.assert_running();
            let log = process.log();
            let line = log.lines().find(|line| line.contains("listening"));
            Ok(serde_json::from_str(line.context("not yet")?)?)
        })
        .await;
        let [grpc, url] =
            ["grpc", "http"].map(|key| format!("http://{}", listening[key].as_str().unwrap()));
        let client = CloudProviderClient::connect(grpc).await.unwrap();
        Self {
            process,
            url,
            client,
        }
    }

    pub async fn refresh(&mut self) {
        eventually("a Refresh", async || {
            Ok(self.client.refresh(RefreshRequest {}).await?)
        })
        .await;
    }

    pub async fn increase(&mut self, id: &str, delta: i32) -> Result<(), tonic::Status> {
        let request = NodeGroupIncreaseSizeRequest {
            id: id.into(),
            delta,
        };
        self.client
            .node_group_increase_size(request)
            .await
            .map(drop)
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false);
        let request = client.build().unwrap().get(format!("{}{path}", self.url));
        request.send().await.unwrap().error_for_status().unwrap()
    }

    /// Waits until the answer at `path` holds `expected`, and returns it.
    pub async fn wait_for(&self, path: &str, expected: &str) -> String {
        eventually(expected, async || {
            let text = self.get(path).await.text().await?;
            ensure!(text.contains(expected), "{text}");
            Ok(text)
        })
        .await
    }

    /// Three orders that meet a stock-out, and go to a dearer member.
    pub async fn fail_over(&mut self, world: &World) {
        world.hetzner.set_sold_out("cx33", "fsn1", true);
        self.refresh().await;
        self.increase("general-cx33-fsn1", 3).await.unwrap();
        self.wait_for("/status", "failed-untried").await;
        self.refresh().await;
        self.increase("general-cpx32-fsn1", 3).await.unwrap();
        let series =
            r#"davit_machines{group="general",member="general-cpx32-fsn1",state="running"}"#;
        self.wait_for("/metrics", &format!("{series} 3")).await;
    }
}
