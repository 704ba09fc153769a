//! Checks the keys of a group that describe its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use super::file::{EffectFile, GroupFile, KeyedTaint, KubeletFile, TaintFile};
use crate::model::names::{check_label_key, check_label_value};
use crate::model::{Amount, Effect, Gpu, Kubelet, NodeSpec, Quantity, Taint, nearest};
use crate::settings::Place;

const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
const REQUESTABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];
const EVICTION_SIGNALS: [&str; 8] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

pub fn read(file: &GroupFile, gpu_label: &str, at: &Place<'_>) -> NodeSpec {
    let defaults = NodeSpec::default();
    let amount = |key: &str, text: &Option<String>| {
        warn_of_millibytes(text.as_deref()?, &at.key(key));
        at.key(key).parse::<Amount>(text.as_deref()?)
    };
    check_labels(&file.labels, &at.key("labels"));

    let taints = read_taints(&file.taints, &at.key("taints"));
    let startup_taints = read_taints(&file.startup_taints, &at.key("startupTaints"));
    for Taint { key, .. } in &startup_taints {
        if taints.iter().any(|taint| taint.key == *key) {
            at.key("startupTaints").fault(format!(
                "{key} is under `taints` too; keep it there if it stays on the Node, or else here"
            ));
        }
    }

    NodeSpec {
        labels: file.labels.clone(),
        taints,
        startup_taints,
        kubelet: read_kubelet(&file.kubelet, &at.key("kubelet")),
        memory_overhead: amount("memoryOverhead", &file.memory_overhead),
        static_pods: read_map(
            &file.static_pods,
            |name| one_of(name, &REQUESTABLE),
            &at.key("staticPods"),
        ),
        disk_overhead: amount("diskOverhead", &file.disk_overhead)
            .unwrap_or(defaults.disk_overhead),
        resources: read_map(&file.resources, check_resource_name, &at.key("resources")),
        gpu: file.gpu.as_ref().map(|gpu| {
            at.key("gpu")
                .key("type")
                .check(check_label_value(&gpu.model));
            Gpu {
                model: gpu.model.clone(),
                count: gpu.count.unwrap_or(1),
            }
        }),
        devices: super::devices::read(&file.devices, &at.key("devices")),
        declared_features: BTreeSet::from_iter(file.declared_features.to_vec())
            .into_iter()
            .collect(),
        gpu_label: gpu_label.to_owned(),
        ..defaults
    }
}

fn check_labels(labels: &BTreeMap<String, String>, at: &Place<'_>) {
    for (key, value) in labels {
        at.key(key).check(check_label_key(key));
        at.key(key).check(check_label_value(value));
    }
}

fn read_taints(files: &[TaintFile], at: &Place<'_>) -> Vec<Taint> {
    let mut taints: Vec<Taint> = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let at = at.item(index);
        let (taint, places) = match file {
            TaintFile::Keyed(file) => (keyed_taint(file), [at.key("key"), at.key("value")]),
            TaintFile::Spelt(text) => match at.parse::<Taint>(text) {
                Some(taint) => (taint, [at.clone(), at.clone()]),
                None => continue,
            },
        };
        places[0].check(check_label_key(&taint.key));
        places[1].check(check_label_value(&taint.value));
        if taints.iter().any(|other| other.conflicts_with(&taint)) {
            at.fault(
                "an earlier taint has the same key and effect, which Kubernetes refuses; keep one",
            );
        }
        taints.push(taint);
    }
    taints
}

fn keyed_taint(file: &KeyedTaint) -> Taint {
    Taint {
        key: file.key.clone(),
        value: file.value.clone().unwrap_or_default(),
        effect: match file.effect {
            EffectFile::NoSchedule => Effect::NoSchedule,
            EffectFile::PreferNoSchedule => Effect::PreferNoSchedule,
            EffectFile::NoExecute => Effect::NoExecute,
        },
    }
}

/// Kubernetes' `m` is a thousandth, also of a byte.
fn warn_of_millibytes(text: &str, at: &Place<'_>) {
    if let Some(number) = text.trim().strip_suffix('m') {
        at.warn(format!(
            "`m` is a thousandth of a byte, so this is next to nothing; write {number}Mi"
        ));
    }
}

fn read_kubelet(file: &KubeletFile, at: &Place<'_>) -> Kubelet {
    let reserved = |key: &str, map| read_map(map, |name| one_of(name, &RESERVABLE), &at.key(key));
    let is_signal = |name: &str| one_of(name, &EVICTION_SIGNALS);
    let kubelet = Kubelet {
        max_pods: file.max_pods,
        kube_reserved: reserved("kubeReserved", &file.kube_reserved),
        system_reserved: reserved("systemReserved", &file.system_reserved),
        eviction_hard: read_map(&file.eviction_hard, is_signal, &at.key("evictionHard")),
        volume_plugin_dir: file.volume_plugin_dir.clone(),
    };

    let is_plain_path = |path: &str| {
        path.starts_with('/')
            && path
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    };
    if !file.volume_plugin_dir.as_deref().is_none_or(is_plain_path) {
        at.key("volumePluginDir")
            .fault("write an absolute path of letters, digits, `.`, `_` and `-`");
    }
    kubelet
}

fn read_map<T: FromStr<Err = String>>(
    map: &BTreeMap<String, String>,
    check_key: impl Fn(&str) -> Result<(), String>,
    at: &Place<'_>,
) -> BTreeMap<String, T> {
    let entry = |(key, text): (&String, &String)| {
        at.key(key).check(check_key(key));
        if key != "cpu" && !key.contains('/') {
            warn_of_millibytes(text, &at.key(key));
        }
        Some((key.clone(), at.key(key).parse(text)?))
    };
    map.iter().filter_map(entry).collect()
}

fn one_of(name: &str, known: &[&str]) -> Result<(), String> {
    if known.contains(&name) {
        return Ok(());
    }
    Err(format!(
        "the kubelet does not know this name; {}",
        nearest(name, known.iter().copied())
    ))
}

fn check_resource_name(name: &str) -> Result<(), String> {
    match name.strip_prefix("hugepages-") {
        Some(size) => size.parse::<Quantity>().map(drop),
        None if name.contains('/') => check_label_key(name),
        None => Err(
            "name an extended resource such as example.com/fpga, or huge pages such as \
                     hugepages-2Mi; CPU, memory, disk and pods come from the type and `kubelet`"
                .to_owned(),
        ),
    }
}
