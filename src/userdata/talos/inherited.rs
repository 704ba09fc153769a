//! Reads the labels, taints and kubelet settings that a worker.yaml gives each Node.
//!
//! The autoscaler's template for the group has to show them too.

use std::collections::BTreeMap;

use serde_json::Value;

use super::worker::Worker;
use crate::model::{Inherited, Kubelet, Taint};
use crate::userdata::node::kubelet_may_set;

/// What Talos reserves on a worker whose config reserves nothing for the system.
const SYSTEM_RESERVED: &str = "cpu=50m,memory=384Mi,ephemeral-storage=256Mi,pid=100";

pub fn of(worker: &Worker) -> Inherited {
    let flags = flags_of(worker);
    Inherited {
        labels: labels(worker, &flags),
        taints: taints(worker, &flags),
        kubelet: kubelet(worker, &flags),
    }
}

/// A flag that is given several times has its values joined, as the kubelet does with lists.
fn flags_of(worker: &Worker) -> BTreeMap<&str, String> {
    let mut flags = BTreeMap::new();
    for (name, value) in worker.kubelet_flags().as_object().into_iter().flatten() {
        let values = match value {
            Value::Array(values) => values.as_slice(),
            single => std::slice::from_ref(single),
        };
        let texts = Vec::from_iter(values.iter().map(text_of));
        flags.insert(name.as_str(), texts.join(","));
    }
    flags
}

fn kubelet(worker: &Worker, flags: &BTreeMap<&str, String>) -> Kubelet {
    let mut kubelet = Kubelet::from_configuration(worker.kubelet_configuration());
    if kubelet.system_reserved.is_empty() {
        kubelet.apply_flag("system-reserved", SYSTEM_RESERVED);
    }

    for (name, value) in flags {
        kubelet.apply_flag(name, value);
    }
    kubelet
}

fn labels(worker: &Worker, flags: &BTreeMap<&str, String>) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    if let Some(list) = flags.get("node-labels") {
        for (key, value) in list.split(',').filter_map(|pair| pair.split_once('=')) {
            labels.insert(key.trim().to_owned(), value.trim().to_owned());
        }
    }
    for (key, value) in worker.labels().as_object().into_iter().flatten() {
        labels.insert(key.clone(), text_of(value));
    }

    labels.retain(|key, _| kubelet_may_set(key));
    labels
}

fn taints(worker: &Worker, flags: &BTreeMap<&str, String>) -> Vec<Taint> {
    let mut written = Vec::new();

    if let Some(list) = flags.get("register-with-taints") {
        written.extend(list.split(',').map(str::to_owned));
    } else {
        let configured = worker.kubelet_configuration()["registerWithTaints"].as_array();
        for taint in configured.into_iter().flatten() {
            let [key, value, effect] = ["key", "value", "effect"].map(|part| text_of(&taint[part]));
            written.push(format!("{key}={value}:{effect}"));
        }
    }

    for (key, setting) in worker.taints().as_object().into_iter().flatten() {
        let setting = text_of(setting);
        let (value, effect) = setting.rsplit_once(':').unwrap_or(("", &setting));
        written.push(format!("{key}={value}:{effect}"));
    }
    written
        .iter()
        .filter_map(|text| text.parse().ok())
        .collect()
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
