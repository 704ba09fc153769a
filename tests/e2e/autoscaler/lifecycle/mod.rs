//! A machine's whole life, with davit and the autoscaler each holding only the chart's rights.

mod clean_up;
mod nodes;
mod tokens;

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{Autoscaler, Davit, World};
use support::{eventually, run_with_input};

const NAMESPACE: &str = "scaling";

/// Gives davit the rights that the chart derives from `config`.
fn grant_davit(world: &World, config: &Value) -> PathBuf {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    world.plane.apply(&namespace.to_string());
    let values = json!({"config": config, "autoscaler": {"enabled": false}});
    world.grant(NAMESPACE, "davit", &values)
}

fn configure(world: &World, config: &Value) {
    world.write("davit.yaml", format!("{config:#}"));
}

async fn start(world: &World, config: &Value) -> (Davit, Autoscaler) {
    configure(world, config);
    let mut command = world.davit_command();
    command
        .args(["serve", "--config=davit.yaml"])
        .env("KUBECONFIG", grant_davit(world, config))
        .envs([("POD_NAME", "davit-0"), ("POD_NAMESPACE", NAMESPACE)])
        .env("POD_UID", "0d6c1a52-7e1f-4b0c-9a55-3f2f6f1f0001");
    let davit = Davit::start(world, "davit", command).await;
    let autoscaler = world.autoscaler(&davit, &[]).await;
    (davit, autoscaler)
}

/// Waits until `kubectl get <what>` prints these words for the JSON path of each object.
async fn wait_for_objects(world: &World, what: &[&str], path: &str, expected: &[&str]) {
    let output = format!("--output=jsonpath={{range .items[*]}}{{{path}}} {{end}}");
    eventually(&format!("{what:?} to be {expected:?}"), async || {
        let found = world.plane.kubectl(&[&["get", &output], what].concat());
        ensure!(found.split_whitespace().eq(expected.to_vec()), "{found}");
        Ok(())
    })
    .await;
}

#[track_caller]
fn assert_never_forbidden(davit: &Davit, autoscaler: &Autoscaler) {
    for log in [davit.process.log(), autoscaler.process.log()] {
        assert_eq!(log.lines().find(|line| line.contains("forbidden")), None);
    }
}
