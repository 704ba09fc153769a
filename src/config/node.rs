//! Validates the keys of a group that describe its Nodes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::devices;
use super::file::{EffectFile, GpuFile, GroupFile, KeyedTaint, KubeletFile, TaintFile};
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
    check_labels(&file.labels, &at.key("labels"));

    let taints = read_taints(&file.taints, &at.key("taints"));
    let startup_taints = read_taints(&file.startup_taints, &at.key("startupTaints"));
    for Taint { key, .. } in &startup_taints {
        if taints.iter().any(|taint| taint.key == *key) {
            at.key("startupTaints").error(format!(
                "{key} is under `taints` too; list it only under `taints` if it stays on the Node, \
                 or only here if an agent removes it"
            ));
        }
    }

    let mut declared_features = file.declared_features.to_vec();
    declared_features.sort();
    declared_features.dedup();

    let defaults = NodeSpec::default();
    let is_requestable = |name: &str| check_known(name, &REQUESTABLE);
    NodeSpec {
        labels: file.labels.clone(),
        taints,
        startup_taints,
        kubelet: read_kubelet(&file.kubelet, &at.key("kubelet")),
        memory_overhead: read_overhead(&file.memory_overhead, &at.key("memoryOverhead")),
        static_pods: read_map(&file.static_pods, is_requestable, &at.key("staticPods")),
        disk_overhead: read_overhead(&file.disk_overhead, &at.key("diskOverhead"))
            .unwrap_or(defaults.disk_overhead),
        resources: read_map(&file.resources, check_resource_name, &at.key("resources")),
        gpu: file.gpu.as_ref().map(|gpu| read_gpu(gpu, &at.key("gpu"))),
        devices: devices::read(&file.devices, &at.key("devices")),
        declared_features,
        gpu_label: gpu_label.to_owned(),
        ..defaults
    }
}

fn read_overhead(text: &Option<String>, at: &Place<'_>) -> Option<Amount> {
    let text = text.as_deref()?;
    warn_of_millibytes(text, at);
    at.parse(text)
}

fn read_gpu(file: &GpuFile, at: &Place<'_>) -> Gpu {
    at.key("type").check(check_label_value(&file.model));
    Gpu {
        model: file.model.clone(),
        count: file.count.unwrap_or(1),
    }
}

fn check_labels(labels: &BTreeMap<String, String>, at: &Place<'_>) {
    for (key, value) in labels {
        let at = at.key(key);
        at.check(check_label_key(key));
        at.check(check_label_value(value));
    }
}

fn read_taints(files: &[TaintFile], at: &Place<'_>) -> Vec<Taint> {
    let mut taints: Vec<Taint> = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let at = at.item(index);
        let Some(taint) = read_taint(file, &at) else {
            continue;
        };

        if taints.iter().any(|earlier| earlier.conflicts_with(&taint)) {
            at.error(
                "an earlier taint has the same key and effect, which Kubernetes refuses; keep one",
            );
        }
        taints.push(taint);
    }
    taints
}

fn read_taint(file: &TaintFile, at: &Place<'_>) -> Option<Taint> {
    match file {
        TaintFile::Keyed(file) => {
            let taint = keyed_taint(file);
            at.key("key").check(check_label_key(&taint.key));
            at.key("value").check(check_label_value(&taint.value));
            Some(taint)
        }
        TaintFile::Text(text) => {
            let taint: Taint = at.parse(text)?;
            at.check(check_label_key(&taint.key));
            at.check(check_label_value(&taint.value));
            Some(taint)
        }
    }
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

/// In a Kubernetes quantity `m` means a thousandth, even of a byte. It is usually a typo for `Mi`.
fn warn_of_millibytes(text: &str, at: &Place<'_>) {
    if let Some(number) = text.trim().strip_suffix('m') {
        at.warn(format!(
            "`m` is a thousandth of a byte, so this is next to nothing; write {number}Mi"
        ));
    }
}

fn read_kubelet(file: &KubeletFile, at: &Place<'_>) -> Kubelet {
    let is_reservable = |name: &str| check_known(name, &RESERVABLE);
    let is_signal = |name: &str| check_known(name, &EVICTION_SIGNALS);
    let kubelet = Kubelet {
        max_pods: file.max_pods,
        kube_reserved: read_map(&file.kube_reserved, is_reservable, &at.key("kubeReserved")),
        system_reserved: read_map(
            &file.system_reserved,
            is_reservable,
            &at.key("systemReserved"),
        ),
        eviction_hard: read_map(&file.eviction_hard, is_signal, &at.key("evictionHard")),
        volume_plugin_dir: file.volume_plugin_dir.clone(),
    };

    if let Some(path) = &file.volume_plugin_dir
        && !is_plain_absolute_path(path)
    {
        at.key("volumePluginDir")
            .error("write an absolute path of letters, digits, `.`, `_` and `-`");
    }
    kubelet
}

fn is_plain_absolute_path(path: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    path.starts_with('/') && path.chars().all(is_allowed)
}

/// Reads a map from resource names or eviction signals to amounts.
fn read_map<T: FromStr<Err: Display>>(
    texts: &BTreeMap<String, String>,
    check_key: impl Fn(&str) -> Result<(), String>,
    at: &Place<'_>,
) -> BTreeMap<String, T> {
    let mut amounts = BTreeMap::new();
    for (key, text) in texts {
        let at = at.key(key);
        at.check(check_key(key));

        let allows_thousandths = key == "cpu" || key.contains('/');
        if !allows_thousandths {
            warn_of_millibytes(text, &at);
        }
        if let Some(amount) = at.parse(text) {
            amounts.insert(key.clone(), amount);
        }
    }
    amounts
}

fn check_known(name: &str, known: &[&str]) -> Result<(), String> {
    if known.contains(&name) {
        return Ok(());
    }

    let suggestions = nearest(name, known.iter().copied());
    Err(format!(
        "the kubelet does not know this name; {suggestions}"
    ))
}

fn check_resource_name(name: &str) -> Result<(), String> {
    if let Some(page_size) = name.strip_prefix("hugepages-") {
        return match page_size.parse::<Quantity>() {
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
    }
    if name.contains('/') {
        return check_label_key(name);
    }

    let message = "name an extended resource such as example.com/fpga, or huge pages such as \
        hugepages-2Mi; CPU, memory, disk and pods come from the machine type and `kubelet`";
    Err(message.to_owned())
}
