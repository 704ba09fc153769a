//! The kubelet settings that decide how much of a Node is allocatable to pods.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value;

use super::{Amount, Quantity};

/// A setting that is absent or empty is left to the cluster, or else to the kubelet's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kubelet {
    pub max_pods: Option<u32>,
    pub kube_reserved: BTreeMap<String, Quantity>,
    pub system_reserved: BTreeMap<String, Quantity>,
    pub eviction_hard: BTreeMap<String, Amount>,
    pub volume_plugin_dir: Option<String>,
}

impl Kubelet {
    pub const DEFAULT_MAX_PODS: u32 = 110;

    /// The kubelet uses these only if it is given no threshold at all.
    pub fn default_eviction_hard() -> BTreeMap<String, Amount> {
        let thresholds = [
            ("memory.available", Amount::Fixed(Quantity::mebibytes(100))),
            ("nodefs.available", Amount::permille(100)),
            ("nodefs.inodesFree", Amount::permille(50)),
            ("imagefs.available", Amount::permille(150)),
            ("imagefs.inodesFree", Amount::permille(50)),
        ];
        thresholds
            .map(|(signal, threshold)| (signal.to_owned(), threshold))
            .into()
    }

    /// Reads a KubeletConfiguration. A value that the kubelet would refuse is left out.
    pub fn from_configuration(configuration: &Value) -> Self {
        let max_pods = configuration["maxPods"].as_u64();
        Self {
            max_pods: max_pods.and_then(|count| count.try_into().ok()),
            kube_reserved: read_object(&configuration["kubeReserved"]),
            system_reserved: read_object(&configuration["systemReserved"]),
            eviction_hard: read_object(&configuration["evictionHard"]),
            volume_plugin_dir: None,
        }
    }

    /// Applies a kubelet flag, which replaces the whole setting. Returns `false` for a flag that is
    /// not one of these settings.
    pub fn apply_flag(&mut self, name: &str, value: &str) -> bool {
        match name {
            "max-pods" => self.max_pods = value.parse().ok(),
            "kube-reserved" => self.kube_reserved = read_pairs(value, '='),
            "system-reserved" => self.system_reserved = read_pairs(value, '='),
            "eviction-hard" => self.eviction_hard = read_pairs(value, '<'),
            _ => return false,
        }
        true
    }

    /// These settings, with `base` for each key that they lack.
    pub fn over(&self, base: &Self) -> Self {
        let mut merged = base.clone();
        if merged.eviction_hard.is_empty() {
            merged.eviction_hard = Self::default_eviction_hard();
        }

        merged.max_pods = self.max_pods.or(base.max_pods);
        merged.kube_reserved.extend(self.kube_reserved.clone());
        merged.system_reserved.extend(self.system_reserved.clone());
        merged.eviction_hard.extend(self.eviction_hard.clone());
        merged.volume_plugin_dir.clone_from(&self.volume_plugin_dir);
        merged
    }

    /// The sum of `kubeReserved` and `systemReserved` for a resource.
    pub fn reserved(&self, resource: &str) -> Quantity {
        let kube = self
            .kube_reserved
            .get(resource)
            .copied()
            .unwrap_or_default();
        let system = self
            .system_reserved
            .get(resource)
            .copied()
            .unwrap_or_default();
        kube.plus(system)
    }

    pub fn pod_limit(&self) -> u32 {
        self.max_pods.unwrap_or(Self::DEFAULT_MAX_PODS)
    }
}

fn read_object<T: FromStr>(object: &Value) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        let text = match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        if let Ok(parsed) = text.parse() {
            map.insert(key.clone(), parsed);
        }
    }
    map
}

fn read_pairs<T: FromStr>(text: &str, separator: char) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for pair in text.split(',') {
        if let Some((key, value)) = pair.split_once(separator)
            && let Ok(parsed) = value.trim().parse()
        {
            map.insert(key.trim().to_owned(), parsed);
        }
    }
    map
}
