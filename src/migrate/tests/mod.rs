//! Tests of `davit import` and of the drop-in mode, and the helpers that they share.

mod carry_over;
mod drop_in;
mod helm;
mod installers;
mod leniency;
mod manifests;
#[cfg(feature = "sim")]
mod takeover;
mod user_data;

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Parser;
use serde_json::{Value, json};

use super::import::Imported;
use super::manifest::Manifest;
use super::{DropIn, ImportArgs};
use crate::config::Config;
use crate::model::Group;
use crate::settings::{ConfigEnvironment, ConfigError, Inputs};

const HETZNER_K3S: &str = include_str!("fixtures/hetzner-k3s.yaml");
const KUBE_HETZNER: &str = include_str!("fixtures/kube-hetzner.yaml");
const HCLOUD_K8S: &str = include_str!("fixtures/hcloud-k8s.json");
const KOPS: &str = include_str!("fixtures/kops.yaml");
const CKS: &str = include_str!("fixtures/cks.yaml");

const TOKEN: &str = "tttttttttttttttttttttttttttttttttttttttttttttttttttttttttttttttt";
const ENDPOINT: &str = "http://127.0.0.1:9/v1";
const CKS_ID: &str = "7f1c2a9e-55b3-4c1d-9a70-0e6d4b8c3f21";
const CLOUD_CONFIG: &str =
    "[Global]\napi-url = http://127.0.0.1:9/client/api\napi-key = key\nsecret-key = secret\n";
const KOPS_SCRIPT: &str = "#!/bin/bash\nset -o errexit  \n\n\tcat > conf <<'EOF'\n\
                           Name: café 🚀 <no value> $(x) \\n\r\nEOF\n\n\n";
const POOL: &str = "--nodes=0:3:cx23:fsn1:pool";

#[derive(Parser)]
struct Command<T: clap::Args> {
    #[command(flatten)]
    args: T,
}

fn parse<T: clap::Args>(words: &[&str]) -> Result<T, clap::Error> {
    Command::try_parse_from(["davit"].iter().chain(words)).map(|command| command.args)
}

fn try_import(manifest: impl AsRef<[u8]>, flags: &[&str]) -> Result<Imported, String> {
    let args: ImportArgs = parse(&[&["-"], flags].concat()).unwrap();
    let mut objects = Manifest::default();
    let read = objects.add("input", manifest.as_ref());
    let imported = read.and_then(|()| args.convert(&objects));
    imported.map_err(|error| format!("{error:#}"))
}

fn import(manifest: impl AsRef<[u8]>) -> Imported {
    try_import(manifest, &[]).unwrap()
}

fn refusal(manifest: impl AsRef<[u8]>, flags: &[&str]) -> String {
    try_import(manifest, flags).err().expect("a refusal")
}

fn surroundings(directory: &Path, variables: &[(&str, &str)]) -> ConfigEnvironment {
    let common = [("HCLOUD_TOKEN", TOKEN), ("HCLOUD_ENDPOINT", ENDPOINT)];
    let variables = common.iter().chain(variables);
    ConfigEnvironment {
        directory: directory.to_owned(),
        variables: variables
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
    }
}

fn drop_in(flags: &[&str], variables: &[(&str, &str)]) -> Result<Config, String> {
    let args: DropIn = parse(flags).unwrap();
    let loaded = args.load(&surroundings(Path::new(""), variables), &Inputs::default());
    loaded.map_err(|error| format!("{error:#}"))
}

fn load(text: &str) -> Config {
    load_in(Path::new(""), text)
}

fn load_in(directory: &Path, text: &str) -> Config {
    Config::parse(text, &surroundings(directory, &[]), &Inputs::default()).unwrap()
}

/// Parses YAML with another parser than davit's own.
fn value(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

fn user_data(group: &Group) -> String {
    String::from_utf8(group.user_data.sample(group).to_vec()).unwrap()
}

/// The group in the form of a `--nodes` flag.
fn spec(group: &Group) -> String {
    let [pair] = group.pairs.as_slice() else {
        panic!("more than one member")
    };
    let min = group.min_size;
    let max = group.max_size;
    format!(
        "{min}:{max}:{}:{}:{}",
        pair.machine_type, pair.location, pair.member
    )
}

/// Leaves out the warnings that every import with no further flags gets.
fn origins(warnings: &[ConfigError]) -> Vec<&str> {
    let paths = warnings.iter().map(|warning| warning.path.as_str());
    paths
        .filter(|path| !["", "--cluster"].contains(path))
        .collect()
}

/// A working Deployment in `kube-system`, with `env` laid over its variables.
fn deployment(args: &[&str], env: Value) -> Value {
    let common = [
        json!({"name": "HCLOUD_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hcloud", "key": "token"}}}),
        json!({"name": "HCLOUD_ENDPOINT", "value": ENDPOINT}),
        json!({"name": "HCLOUD_CLOUD_INIT", "value": base64("#cloud-config\n")}),
        json!({"name": "HCLOUD_IMAGE", "value": "ubuntu-24.04"}),
    ];
    let env = [&common[..], env.as_array().unwrap()].concat();
    json!({
        "kind": "Deployment",
        "metadata": {"name": "scaler", "namespace": "kube-system"},
        "spec": {"template": {"spec": {"containers": [{"args": args, "env": env}]}}},
    })
}

fn container(deployment: &mut Value) -> &mut Value {
    &mut deployment["spec"]["template"]["spec"]["containers"][0]
}
