//! What a group's nodes are like. It feeds both the template node and the machine's user data.

use std::collections::BTreeMap;
use std::fmt;

use strum::{EnumString, IntoStaticStr, VariantNames};

use super::{Amount, Quantity};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub kubelet: Kubelet,
    /// What firmware and kernel take of the nominal memory, where it is configured.
    pub memory_overhead: Option<Amount>,
    /// What other partitions and the file system take of the nominal disk.
    pub disk_overhead: Amount,
    /// What the node's static pods request. The autoscaler adds only DaemonSets to a template.
    pub static_pods: BTreeMap<String, Quantity>,
    /// Extended resources and huge pages.
    pub resources: BTreeMap<String, Quantity>,
    /// Wins over what the cloud says of the type.
    pub gpu: Option<Gpu>,
    /// The key of the label that holds a node's GPU type.
    pub gpu_label: String,
    /// Where `least-waste` could fill two sizes equally well, it is to take the larger.
    pub larger_wins_ties: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubelet {
    pub max_pods: u32,
    pub kube_reserved: BTreeMap<String, Quantity>,
    pub system_reserved: BTreeMap<String, Quantity>,
    /// The kubelet's default thresholds with the configured ones laid over them.
    pub eviction_hard: BTreeMap<String, Amount>,
    pub volume_plugin_dir: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// A valid label value.
    pub model: String,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantNames,
)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// As the kubelet's `--register-with-taints` spells it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect.name()),
            value => write!(f, "{}={value}:{}", self.key, self.effect.name()),
        }
    }
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            labels: BTreeMap::new(),
            taints: Vec::new(),
            kubelet: Kubelet::default(),
            memory_overhead: None,
            static_pods: BTreeMap::new(),
            disk_overhead: Amount::permille(100),
            resources: BTreeMap::new(),
            gpu: None,
            larger_wins_ties: false,
            gpu_label: "davit/gpu-type".to_owned(),
        }
    }
}

impl Default for Kubelet {
    fn default() -> Self {
        let thresholds = [
            ("memory.available", Amount::Fixed(Quantity::mebibytes(100))),
            ("nodefs.available", Amount::permille(100)),
            ("nodefs.inodesFree", Amount::permille(50)),
            ("imagefs.available", Amount::permille(150)),
            ("imagefs.inodesFree", Amount::permille(50)),
        ];
        Self {
            max_pods: 110,
            kube_reserved: BTreeMap::new(),
            system_reserved: BTreeMap::new(),
            eviction_hard: thresholds
                .map(|(signal, at)| (signal.to_owned(), at))
                .into(),
            volume_plugin_dir: None,
        }
    }
}
