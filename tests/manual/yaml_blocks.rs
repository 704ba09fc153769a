//! Every YAML block is loaded by the program that would read it.
//!
//! A line `<!-- check: KIND -->` above the block says what it is. `docs/contributing/making-changes.md`
//! lists the kinds.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use support::run_with_input;

use crate::page::{Block, Page, check_all_pages, in_repository};
use crate::program::davit;

/// `davit check --no-secrets` calls no cloud. If it ever did, it would find nothing here.
const HETZNER_ENDPOINT: &str = "http://127.0.0.1:1/v1";

fn refused_blocks(page: &Page, check: fn(&Block) -> Result<()>) -> Vec<String> {
    let mut errors = Vec::new();
    for block in &page.blocks {
        if block.language == "yaml"
            && let Err(error) = check(block)
        {
            errors.push(page.error_at(block.line, &format!("{error:#}")));
        }
    }
    errors
}

fn load(block: &Block) -> Result<()> {
    let text = &block.text;
    let marker = block.marker.as_deref();
    match marker.context("put a line `<!-- check: KIND -->` above this block")? {
        "config" => check_with_davit("--config", text),
        "values" => check_with_davit("--values", &complete_values(text)?),
        "top" => check_config(hetzner_config(), &parse(text)?),
        "group" => check_config(hetzner_config(), &as_node_groups(text)?),
        "cloudstack-group" => check_config(cloudstack_config(), &as_node_groups(text)?),
        "manifest" => documents_in(text)?.iter().try_for_each(check_manifest),
        "yaml" => documents_in(text).map(drop),
        other => bail!("there is no check called {other}"),
    }
}

fn render_with_helm(block: &Block) -> Result<()> {
    if block.marker.as_deref() != Some("values") {
        return Ok(());
    }

    let mut helm = Command::new("helm");
    helm.args(["template", "davit", "--kube-version=1.34.1", "--values=-"]);
    helm.arg(in_repository("charts/davit"));
    run_to_success(&mut helm, &complete_values(&block.text)?)
}

fn parse(text: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(text)?)
}

fn documents_in(text: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(text)?)
}

/// The group's keys are under `defaults`, so that davit's own rules merge a block's groups over them.
fn hetzner_config() -> Value {
    json!({
        "version": 1,
        "cluster": "prod",
        "clouds": {"main": {"hetzner": {"endpoint": HETZNER_ENDPOINT}}},
        "defaults": {
            "cloud": "main",
            "maxSize": 100,
            "machineType": "cx33",
            "location": "fsn1",
            "image": "ubuntu-24.04",
            "labels": {"pool": "general"},
            "userDataFile": "join.yaml",
        },
        "nodeGroups": [{"name": "general"}],
    })
}

fn cloudstack_config() -> Value {
    let mut config = hetzner_config();
    config["clouds"]["main"] = json!({"cloudstack": {"configFile": "cloud-config"}});
    config["defaults"]["machineType"] = json!("Medium Instance");
    config["defaults"]["location"] = json!("zone-1");
    config
}

/// The block holds either the keys of one group or a list of groups.
fn as_node_groups(text: &str) -> Result<Value> {
    let keys = parse(text)?;
    if keys.is_array() {
        return Ok(json!({"nodeGroups": keys}));
    }

    let mut group = json!({"name": "general"});
    json_patch::merge(&mut group, &keys);
    Ok(json!({"nodeGroups": [group]}))
}

/// A config that has a `version` is meant to be whole, so it gets no help from the minimal one.
fn complete_values(text: &str) -> Result<String> {
    let given = parse(text)?;

    let mut values = json!({"credentials": {"existingSecret": "davit"}});
    if given.pointer("/config/version").is_none() {
        values["config"] = hetzner_config();
    }
    json_patch::merge(&mut values, &given);
    Ok(values.to_string())
}

fn check_config(mut config: Value, changes: &Value) -> Result<()> {
    json_patch::merge(&mut config, changes);
    check_with_davit("--config", &config.to_string())
}

fn check_with_davit(flag: &str, text: &str) -> Result<()> {
    let mut command = davit();
    command.env("HCLOUD_ENDPOINT", HETZNER_ENDPOINT);
    command.args(["check", "--no-secrets", "--strict", flag, "-"]);
    run_to_success(&mut command, text)
}

fn run_to_success(command: &mut Command, input: &str) -> Result<()> {
    let output = run_with_input(command, input);
    ensure!(
        output.status.success(),
        "{}{}",
        output.stdout,
        output.stderr
    );
    Ok(())
}

fn check_manifest(object: &Value) -> Result<()> {
    let api_version = object["apiVersion"].as_str().context("no apiVersion")?;
    let kind = object["kind"].as_str().context("no kind")?;
    ensure!(object["metadata"].is_object(), "no metadata");

    match kind {
        "ClusterRole" => check_fields::<ClusterRole>(object),
        "ConfigMap" => check_fields::<ConfigMap>(object),
        "DaemonSet" => check_fields::<DaemonSet>(object),
        "Deployment" => check_fields::<Deployment>(object),
        "Job" => check_fields::<Job>(object),
        "Namespace" => check_fields::<Namespace>(object),
        "NetworkPolicy" => check_fields::<NetworkPolicy>(object),
        "Pod" => check_fields::<Pod>(object),
        "PodDisruptionBudget" => check_fields::<PodDisruptionBudget>(object),
        "Role" => check_fields::<Role>(object),
        "Secret" => check_fields::<Secret>(object),
        "StatefulSet" => check_fields::<StatefulSet>(object),
        _ if is_custom_resource(api_version) => Ok(()),
        _ => bail!("add the kind {kind} to `check_manifest`"),
    }
}

/// No schema is at hand for another project's resources.
fn is_custom_resource(api_version: &str) -> bool {
    let (group, _) = api_version.split_once('/').unwrap_or_default();
    group.contains('.') && !group.ends_with(".k8s.io")
}

fn check_fields<Kind: DeserializeOwned>(object: &Value) -> Result<()> {
    let mut unknown = Vec::new();
    let _: Kind = serde_ignored::deserialize(object, |field| unknown.push(field.to_string()))?;
    ensure!(unknown.is_empty(), "unknown fields: {unknown:?}");
    Ok(())
}

#[test]
fn every_yaml_block_loads() {
    check_all_pages(|page| refused_blocks(page, load));
}

#[test]
#[ignore = "needs helm"]
fn every_block_of_helm_values_renders() {
    check_all_pages(|page| refused_blocks(page, render_with_helm));
}

/// The errors of one block with this text above it.
fn errors_of(above: &str, yaml: &str, check: fn(&Block) -> Result<()>) -> String {
    let markdown = format!("{above}\n```yaml\n{yaml}\n```\n");
    refused_blocks(&Page::parse("example.md", &markdown), check).concat()
}

#[test]
fn a_block_needs_a_marker_directly_above_it() {
    for above in ["", "<!-- check: yaml -->\n\nA paragraph."] {
        let errors = errors_of(above, "key: value", load);
        assert!(errors.contains("put a line"), "{above}: {errors}");
    }
}

#[test]
fn each_kind_of_block_is_refused_for_its_own_mistake() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeSelecter: {}}}";

    for (kind, yaml, expected) in [
        ("config", "{version: 1, clustre: prod}", "clustre"),
        ("values", "config: {maxHourlyCosts: 4}", "maxHourlyCosts"),
        ("top", "kubernetes: {event: true}", "event"),
        ("group", "hetzner: {network: [nodes]}", "network"),
        ("group", "- {name: batch, minSize: 101}", "minSize"),
        ("cloudstack-group", "cloudstack: {cpu: 2}", "cpu"),
        ("manifest", pod, "nodeSelecter"),
        ("yaml", "key: [open", "example.md:2"),
        ("toml", "key: value", "no check called toml"),
    ] {
        let errors = errors_of(&format!("<!-- check: {kind} -->"), yaml, load);
        assert!(errors.contains(expected), "{kind}: {errors}");
    }
}

#[test]
#[ignore = "needs helm"]
fn helm_refuses_a_value_that_the_chart_does_not_have() {
    let errors = errors_of("<!-- check: values -->", "replicaz: 2", render_with_helm);

    assert!(errors.contains("replicaz"), "{errors}");
}
