use std::process::Command;

use ::davit::testing::wire::cloud_provider_client::CloudProviderClient;
use ::davit::testing::wire::{NodeGroupIncreaseSizeRequest, RefreshRequest};
use anyhow::Context;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::World;
use support::{Process, eventually, free_port, run};

/// A running `davit serve`.
pub struct Davit {
    pub process: Process,
    /// `host:port` for the autoscaler.
    pub grpc: String,
    /// `host:port` of the probes, metrics and status.
    pub http: String,
    name: String,
    command: Command,
}

impl World {
    /// The program with none of the developer's tokens, proxies or kubeconfig.
    pub fn davit_command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_davit"));
        command.env_clear().env("NO_COLOR", "1");
        command.env("HOME", self.dir()).current_dir(self.dir());
        command
    }

    /// Serves these groups from the file `davit.yaml`.
    pub async fn davit(&self, groups: &[Value]) -> Davit {
        self.write("davit.yaml", format!("{:#}", self.config(groups)));
        let mut command = self.davit_command();
        command.args(["serve", "--config=davit.yaml"]);
        Davit::start(self, "davit", command).await
    }

    /// Serves a config with the chart's rights, the priority ConfigMap and the expander.
    pub async fn davit_in_cluster(&self, config: &Value) -> Davit {
        self.write("davit.yaml", format!("{config:#}"));
        let values = json!({"config": config});
        let kubeconfig = self.grant("kube-system", "davit", &values);
        (self.plane).apply(&self.render("kube-system", "davit", &values, "configmaps.yaml"));
        let mut command = self.davit_command();
        command.env("KUBECONFIG", kubeconfig);
        command.args([
            "serve",
            "--config=davit.yaml",
            "--keep-priorities=kube-system",
            "--expander-cert=expander.crt",
        ]);
        command.args(["--expander-listen", &self.expander]);
        Davit::start(self, "davit", command).await
    }

    /// Applies the ConfigMap that `davit priorities` prints for `davit.yaml`.
    pub fn apply_priorities(&self) {
        let args = ["priorities", "--config=davit.yaml"];
        let config_map = run(self.davit_command().args(args)).success();
        self.plane.apply(&config_map);
    }
}

impl Davit {
    /// Runs a `serve` command on free ports, and waits until it is ready.
    pub async fn start(world: &World, name: &str, mut command: Command) -> Self {
        let [grpc, http] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        command.args(["--listen", &grpc, "--http-listen", &http]);
        Self::start_at(world, name, command, grpc, http).await
    }

    /// The same for a command that already names its addresses.
    pub async fn start_at(
        world: &World,
        name: &str,
        mut command: Command,
        grpc: String,
        http: String,
    ) -> Self {
        let mut davit = Self {
            process: Process::spawn(name, world.dir(), &mut command),
            grpc,
            http,
            name: name.to_owned(),
            command,
        };
        davit.wait_until_ready(world).await;
        davit
    }

    /// Kills it if it still runs, and starts it again on the same ports.
    pub async fn restart(&mut self, world: &World) {
        self.process.kill();
        self.process = Process::spawn(&self.name, world.dir(), &mut self.command);
        self.wait_until_ready(world).await;
    }

    /// Orders machines by member, before any autoscaler runs. They cost no scan interval, and the
    /// autoscaler starts with no cooldown after a scale-up.
    pub async fn order(&self, orders: &[(&str, i32)]) {
        let address = format!("http://{}", self.grpc);
        let mut client = CloudProviderClient::connect(address).await.unwrap();
        eventually("davit's first listing", async || {
            client.refresh(RefreshRequest {}).await?;
            Ok(())
        })
        .await;

        for &(member, delta) in orders {
            let id = member.to_owned();
            let request = NodeGroupIncreaseSizeRequest { id, delta };
            client.node_group_increase_size(request).await.unwrap();
        }
    }

    /// Keeps davit active as an autoscaler's loops would, until the result is dropped.
    pub async fn keep_calling(&self) -> AbortOnDropHandle<()> {
        let address = format!("http://{}", self.grpc);
        let mut client = CloudProviderClient::connect(address).await.unwrap();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                client.refresh(RefreshRequest {}).await.unwrap();
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }))
    }

    /// The body of a successful answer on the HTTP port.
    pub async fn get(&self, path: &str) -> anyhow::Result<String> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        let response = client.get(format!("http://{}{path}", self.http)).send();
        let response = response.await?;
        let (status, body) = (response.status(), response.text().await?);
        anyhow::ensure!(status.is_success(), "{path}: {status}: {body}");
        Ok(body)
    }

    pub async fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").await.unwrap()).unwrap()
    }

    /// Waits for a line of the log that holds `text`, and returns it.
    pub async fn wait_for_log(&self, text: &str) -> String {
        eventually(&format!("{} to log {text:?}", self.name), async || {
            let log = self.process.log();
            let line = log.lines().find(|line| line.contains(text));
            line.map(str::to_owned).context("it has not")
        })
        .await
    }

    async fn wait_until_ready(&mut self, world: &World) {
        eventually("davit to be ready", async || {
            self.process.assert_running();
            self.get("/readyz").await
        })
        .await;
        world.note(format!("{} is ready", self.name));
    }
}
