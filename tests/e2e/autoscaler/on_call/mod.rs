//! The commands for the person on call, against the installed chart and with a kubeconfig alone.

mod controls;
mod requests;
mod why;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{Autoscaler, Davit, Release, Replica, World, extra_args};
use support::{Options, Output, eventually, run};

async fn start_world(name: &str) -> World {
    let options = Options {
        controllers: &[
            "deployment",
            "replicaset",
            "disruption",
            "persistentvolume-binder",
        ],
        ..Options::default()
    };
    World::start_with(name, options).await
}

/// `flags` go to the autoscaler.
fn install<'a>(
    world: &'a World,
    mut config: Value,
    replicas: usize,
    flags: &[&str],
) -> Release<'a> {
    world.write("davit.yaml", format!("{config:#}"));
    for cloud in config["clouds"].as_object_mut().unwrap().values_mut() {
        cloud["hetzner"]["tokenFile"] = "HCLOUD_TOKEN".into();
    }

    let autoscaler = json!({"extraArgs": extra_args(flags)});
    let values = json!({"config": config, "replicas": replicas, "autoscaler": autoscaler});
    let user_data = crate::harness::user_data("general");
    Release::install(world, values, json!({"user-data": user_data}))
}

async fn start_leader(replica: &Replica<'_>) -> (Davit, Autoscaler) {
    let davit = replica.start_davit().await;
    replica.connect();
    let mut autoscaler = replica.start_autoscaler();
    autoscaler.wait_for_loops(1).await;
    (davit, autoscaler)
}

/// Runs the program as an administrator would on a laptop.
fn laptop(world: &World, args: &str) -> Output {
    let mut command = world.davit_command();
    command.env("KUBECONFIG", world.plane.kubeconfig());
    tokio::task::block_in_place(|| run(command.args(args.split(' '))))
}

/// The JSON that a command prints, and its exit status.
fn laptop_json(world: &World, args: &str) -> (Value, i32) {
    let output = laptop(world, &format!("{args} -o json"));
    let document = serde_json::from_str(&output.stdout).unwrap_or(output.stderr.into());
    (document, output.status.code().unwrap())
}

/// Waits until a command prints this, and returns its exit status.
async fn wait_for_words(world: &World, args: &str, words: &str) -> i32 {
    let output = eventually(&format!("`davit {args}` to say {words:?}"), async || {
        let output = laptop(world, args);
        ensure!(
            output.stdout.contains(words),
            "{}{}",
            output.stdout,
            output.stderr
        );
        Ok(output)
    })
    .await;

    world.note(format!("$ davit {args}\n{}", output.stdout));
    output.status.code().unwrap()
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

/// Applies a claim, and a volume for it that only Nodes with this label can reach.
fn create_volume(world: &World, name: &str, [key, value]: [&str; 2]) {
    let expression = json!({"key": key, "operator": "In", "values": [value]});
    let common = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "manual"});

    let mut volume = common.clone();
    volume["capacity"] = json!({"storage": "1Gi"});
    volume["csi"] = json!({"driver": "disks.example.com", "volumeHandle": name});
    volume["nodeAffinity"] =
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}});
    let mut claim = common;
    claim["resources"] = json!({"requests": {"storage": "1Gi"}});
    claim["volumeName"] = name.into();

    for (kind, spec) in [
        ("PersistentVolume", volume),
        ("PersistentVolumeClaim", claim),
    ] {
        let object =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        world.plane.apply(&object.to_string());
    }
}

fn mount(claim: &str) -> Value {
    json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])
}
