//! Renders the chart for the autoscaler under test, without installing it.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::World;
use support::{run, run_with_input};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit");

impl World {
    /// Applies the RBAC of a release, and returns a kubeconfig for its ServiceAccount.
    pub fn grant(&self, namespace: &str, release: &str, values: &Value) -> PathBuf {
        let manifests = self.render(namespace, release, values, "rbac.yaml");
        self.plane.apply(&manifests);
        self.plane.service_account_kubeconfig(namespace, release)
    }

    pub(super) fn render(
        &self,
        namespace: &str,
        release: &str,
        values: &Value,
        template: &str,
    ) -> String {
        let mut helm = self.plane.command("helm");
        helm.args(["template", release, CHART, "--namespace", namespace])
            .args(["--kube-version=1.34.0", "--values=-"])
            .arg("--set=credentials.existingSecret=cloud")
            .arg(format!("--set=fullnameOverride={release}"))
            .arg(format!(
                "--set=autoscaler.image.tag={}",
                self.autoscaler_tag()
            ))
            .arg(format!("--show-only=templates/{template}"));
        run_with_input(&mut helm, &values.to_string()).success()
    }

    /// The chart's flags and rights follow the release, which the autoscaler tells only in its log.
    pub(super) fn autoscaler_tag(&self) -> String {
        let flags = ["--v=1", "--address=127.0.0.1:0", "--kubeconfig=missing"];
        let log = run(self.autoscaler_command().args(flags)).failure();
        let (_, rest) = log.split_once("Cluster Autoscaler ").expect(&log);
        format!("v{}", rest.lines().next().unwrap())
    }
}

/// Turns flags into the chart's `autoscaler.extraArgs`. Of two with one name, the later stands.
pub fn extra_args(flags: &[&str]) -> Value {
    let mut args = json!({});
    for flag in flags.iter().map(|flag| flag.trim_start_matches('-')) {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        args[name] = value.into();
    }
    args
}
