//! Runs helm on the chart and reads what it renders.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use support::{Output, run_with_input};

pub const NAMESPACE: &str = "scaling";

pub fn chart_path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("charts/davit")
        .join(file)
}

pub fn chart_file(file: &str) -> String {
    std::fs::read_to_string(chart_path(file)).unwrap()
}

pub const BASE: &str = include_str!("values/base.yaml");
pub const ALONE: &str = include_str!("values/alone.yaml");
pub const EVERYTHING: &str = include_str!("values/everything.yaml");
pub const MONITORING: &str = "monitoring: {serviceMonitor: {enabled: true}, \
    prometheusRule: {enabled: true}, dashboard: {enabled: true}}";

/// Adds the chart, the base values and `values` over them to a helm command, and runs it.
pub fn with_values(helm: &mut Command, values: &str) -> Output {
    let base = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/chart/values/base.yaml");
    helm.arg(chart_path("")).arg("--values").arg(base);
    run_with_input(helm.args(["--values=-", "--namespace", NAMESPACE]), values)
}

pub fn template_on(kubernetes: &str, values: &str) -> Output {
    let args = ["template", "davit", "--kube-version", kubernetes];
    with_values(Command::new("helm").args(args), values)
}

pub fn template(values: &str) -> Output {
    template_on("1.34.1", values)
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn strings(list: &Value) -> Vec<&str> {
    items(list).map(|item| item.as_str().unwrap()).collect()
}

/// The objects of one render.
pub struct Release(pub Vec<Value>);

impl Release {
    #[track_caller]
    pub fn render(values: &str) -> Self {
        Self::parse(&template(values).success())
    }

    #[track_caller]
    pub fn render_on(kubernetes: &str, values: &str) -> Self {
        Self::parse(&template_on(kubernetes, values).success())
    }

    pub fn parse(manifests: &str) -> Self {
        Self(manifests.split("\n---\n").map(yaml).collect())
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.all(kind)
            .find(|object| object["metadata"]["name"] == name)
    }

    #[track_caller]
    pub fn file(&self, config_map: &str, key: &str) -> &str {
        let object = self.find("ConfigMap", config_map).unwrap();
        object["data"][key].as_str().unwrap()
    }

    pub fn pod(&self) -> &Value {
        &self.all("Deployment").next().unwrap()["spec"]["template"]
    }

    #[track_caller]
    pub fn container(&self, name: &str) -> &Value {
        items(&self.pod()["spec"]["containers"])
            .find(|container| container["name"] == name)
            .unwrap()
    }

    pub fn autoscaler_flags(&self) -> Vec<&str> {
        strings(&self.container("cluster-autoscaler")["args"])
    }

    /// Everything granted, sorted, as `<namespace or *> <verb> <resource>[/<name>]`.
    pub fn grants(&self) -> Vec<String> {
        let mut grants = Vec::new();
        for role in self.all("ClusterRole").chain(self.all("Role")) {
            let scope = role["metadata"]["namespace"].as_str().unwrap_or("*");
            for rule in items(&role["rules"]) {
                let name = rule["resourceNames"][0].as_str();
                let name = name.map_or(String::new(), |name| format!("/{name}"));
                for verb in strings(&rule["verbs"]) {
                    for resource in strings(&rule["resources"]) {
                        grants.push(format!("{scope} {verb} {resource}{name}"));
                    }
                }
            }
        }
        grants.sort();
        grants
    }

    pub fn is_granted(&self, grant: &str) -> bool {
        self.grants().iter().any(|given| given == grant)
    }
}
