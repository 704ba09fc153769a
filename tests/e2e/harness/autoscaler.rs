use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{Davit, World, extra_args, hetzner_group};
use support::{Process, eventually, free_port};

/// Flags that turn the autoscaler's minutes into seconds.
pub const SHORT_TIMERS: &[&str] = &[
    "--scan-interval=1s",
    "--scale-down-unneeded-time=3s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-failure=1s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=1s",
];

/// The real cluster-autoscaler.
pub struct Autoscaler {
    pub process: Process,
    /// `host:port` of its metrics.
    address: String,
}

impl World {
    /// The program in `CLUSTER_AUTOSCALER_BIN`, with no flag and an empty environment.
    pub fn autoscaler_command(&self) -> Command {
        let path = std::env::var_os("CLUSTER_AUTOSCALER_BIN");
        let path = path.expect("CLUSTER_AUTOSCALER_BIN must name a cluster-autoscaler binary");
        let mut command = Command::new(std::path::absolute(path).unwrap());
        command.env_clear().current_dir(self.dir());
        command
    }

    /// Starts an autoscaler with the chart's flags and rights, and waits for its first loop.
    ///
    /// [`SHORT_TIMERS`] and then `flags` go through the chart's `extraArgs`.
    pub async fn autoscaler(&self, davit: &Davit, flags: &[&str]) -> Autoscaler {
        let mut autoscaler = self.spawn_autoscaler(&davit.grpc, flags);
        autoscaler.wait_for_loops(1).await;
        self.note("the autoscaler is running");
        autoscaler
    }

    /// The same without the wait, for the gRPC server at `address`.
    pub fn spawn_autoscaler(&self, address: &str, flags: &[&str]) -> Autoscaler {
        let config = self.config(&[hetzner_group("unused", json!({}))]);
        self.spawn_autoscaler_for(address, &config, &[SHORT_TIMERS, flags].concat())
    }

    /// The same with the chart's flags for this config, and no shorter timers.
    pub fn spawn_autoscaler_for(
        &self,
        address: &str,
        config: &Value,
        flags: &[&str],
    ) -> Autoscaler {
        self.write("externalgrpc.yaml", format!("address: {address}\n"));
        let alone = ["--leader-elect=false"];
        let values = json!({
            "config": config,
            "autoscaler": {"extraArgs": extra_args(&[&alone, flags].concat())},
        });
        let deployment = self.render("kube-system", "autoscaler", &values, "deployment.yaml");
        let objects: Vec<Value> = serde_saphyr::from_str_multiple(&deployment).unwrap();
        let deployment = objects
            .iter()
            .find(|it| it["kind"] == "Deployment")
            .unwrap();
        let containers = deployment["spec"]["template"]["spec"]["containers"].as_array();
        let mut containers = containers.unwrap().iter();
        let container = containers.find(|it| it["name"] == "cluster-autoscaler");
        let args = container.unwrap()["args"].as_array().unwrap();

        let mut command = self.autoscaler_command();
        command.args(args.iter().map(|arg| arg.as_str().unwrap()));
        command.arg("--cloud-config=externalgrpc.yaml");
        command.args([
            "--grpc-expander-cert=expander.crt",
            "--grpc-expander-url",
            &self.expander,
        ]);
        // A test may name an expander that nothing serves.
        command.args(
            flags
                .iter()
                .filter(|flag| flag.starts_with("--grpc-expander-url")),
        );
        let kubeconfig = self.grant("kube-system", "autoscaler", &values);
        command.arg("--kubeconfig").arg(kubeconfig);
        Autoscaler::spawn(self, "autoscaler", command)
    }
}

impl Autoscaler {
    /// Runs `command` with its metrics on loopback, and a log that shows each loop.
    pub fn spawn(world: &World, name: &str, mut command: Command) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        command.args(["--v=4", &format!("--address={address}")]);
        Self {
            process: Process::spawn(name, world.dir(), &mut command),
            address,
        }
    }

    /// Waits until `count` more loops have run from start to end.
    pub async fn wait_for_loops(&mut self, count: usize) {
        let target = self.loops_started() + count + 1;
        eventually("the autoscaler's loops", async || {
            self.process.assert_running();
            let started = self.loops_started();
            ensure!(started >= target, "{started} of {target} have started");
            Ok(())
        })
        .await;
    }

    /// Runs `check` again and again, until `count` more loops have run from start to end.
    pub async fn check_during_loops(&self, count: usize, mut check: impl AsyncFnMut()) {
        let target = self.loops_started() + count + 1;
        eventually("the autoscaler's loops", async || {
            check().await;
            let started = self.loops_started();
            ensure!(started >= target, "{started} of {target} have started");
            Ok(())
        })
        .await;
    }

    pub async fn wait_for_log(&mut self, text: &str) {
        eventually(&format!("the autoscaler to log {text:?}"), async || {
            self.process.assert_running();
            ensure!(self.process.log().contains(text), "it has not");
            Ok(())
        })
        .await;
    }

    /// In seconds, by its own metrics.
    pub async fn mean_loop_time(&self) -> f64 {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client
            .get(format!("http://{}/metrics", self.address))
            .send();
        let text = response.await.unwrap().text().await.unwrap();
        let [sum, count] = ["sum", "count"].map(|part| {
            let series = format!("duration_seconds_{part}{{function=\"main\"}} ");
            let value = text.lines().find_map(|it| Some(it.split_once(&series)?.1));
            value.unwrap().parse::<f64>().unwrap()
        });
        sum / count
    }

    fn loops_started(&self) -> usize {
        self.process.log().matches("Starting main loop").count()
    }
}
