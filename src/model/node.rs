//! The labels, taints and resources of a group's Nodes. Both the template node and the machines'
//! user data are built from them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use itertools::chain;
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::{Amount, Devices, Kubelet, Quantity};

/// The taints that common controller managers, CNIs and CSI drivers remove once they run on a Node.
/// The chart has the same list.
pub const KNOWN_STARTUP_TAINTS: [&str; 6] = [
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "cni.istio.io/not-ready",
    "efs.csi.aws.com/agent-not-ready",
    "s3.csi.aws.com/agent-not-ready",
    "s3.csi.scality.com/agent-not-ready",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Taints that a Node registers with and soon loses. The template node never has them.
    pub startup_taints: Vec<Taint>,
    pub kubelet: Kubelet,
    pub inherited: Inherited,
    /// How much of the nominal memory the firmware and kernel use, if configured.
    pub memory_overhead: Option<Amount>,
    /// How much of the nominal disk other partitions and the file system use.
    pub disk_overhead: Amount,
    /// What the node's static pods request. The autoscaler adds only DaemonSets to a template.
    pub static_pods: BTreeMap<String, Quantity>,
    /// Extended resources and huge pages.
    pub resources: BTreeMap<String, Quantity>,
    /// Overrides the GPUs that the cloud lists for the type.
    pub gpu: Option<Gpu>,
    pub devices: Vec<Devices>,
    /// What the kubelet reports in `status.declaredFeatures`.
    pub declared_features: Vec<String>,
    /// The key of the label that holds a node's GPU type.
    pub gpu_label: String,
    /// Adjust the template so that the `least-waste` expander picks the larger of two sizes that it
    /// could fill equally well.
    pub larger_wins_ties: bool,
}

/// What a node gets from its distribution or its Talos config, unless the group says otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inherited {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub kubelet: Kubelet,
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

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write `key=value:Effect` or `key:Effect`, where the effect is NoSchedule, PreferNoSchedule or \
     NoExecute"
)]
pub struct ParseTaintError;

impl Effect {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Taint {
    /// Whether Kubernetes would reject a Node that has both taints.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl FromStr for Taint {
    type Err = ParseTaintError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (pair, effect) = text.trim().rsplit_once(':').unwrap_or_default();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = match &*effect.to_lowercase() {
            "noschedule" => Effect::NoSchedule,
            "prefernoschedule" => Effect::PreferNoSchedule,
            "noexecute" => Effect::NoExecute,
            _ => return Err(ParseTaintError),
        };

        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect,
        })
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
            startup_taints: Vec::new(),
            kubelet: Kubelet::default(),
            inherited: Inherited::default(),
            memory_overhead: None,
            static_pods: BTreeMap::new(),
            disk_overhead: Amount::permille(100),
            resources: BTreeMap::new(),
            gpu: None,
            devices: Vec::new(),
            declared_features: Vec::new(),
            larger_wins_ties: false,
            gpu_label: "davit/gpu-type".to_owned(),
        }
    }
}

impl NodeSpec {
    /// The taints that a Node has when it registers. Of two that conflict, the later one wins.
    pub fn initial_taints(&self) -> Vec<Taint> {
        let mut taints = Vec::new();
        for taint in chain!(&self.inherited.taints, &self.taints, &self.startup_taints) {
            taints.retain(|earlier: &Taint| !earlier.conflicts_with(taint));
            taints.push(taint.clone());
        }
        taints
    }

    /// The taints that a Node keeps once its agents have removed the startup taints.
    pub fn lasting_taints(&self) -> Vec<Taint> {
        let mut taints = self.initial_taints();
        taints.retain(|taint| !self.is_startup_taint(&taint.key));
        taints
    }

    pub fn is_startup_taint(&self, key: &str) -> bool {
        let is_listed = self.startup_taints.iter().any(|taint| taint.key == key);
        is_listed || KNOWN_STARTUP_TAINTS.contains(&key)
    }

    /// The labels that davit sets once the Node has joined, because a kubelet is not allowed to.
    pub fn role_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.labels.iter().filter(|(key, _)| is_role_label(key))
    }

    /// The settings that the kubelet is expected to run with.
    pub fn effective_kubelet(&self) -> Kubelet {
        self.kubelet.over(&self.inherited.kubelet)
    }
}

/// Whether this is a node role label that davit may set. Control plane roles are excluded, because
/// they would attract privileged pods to a worker.
pub fn is_role_label(key: &str) -> bool {
    let role = key.strip_prefix("node-role.kubernetes.io/");
    role.is_some_and(|role| !["control-plane", "master", "etcd"].contains(&role))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_knows_the_same_startup_taints() {
        let template = include_str!("../../charts/davit/templates/_autoscaler.tpl");
        let lines = KNOWN_STARTUP_TAINTS.map(|key| format!("\n  \"{key}\""));
        assert!(template.contains(&format!("$keys := list{} -", lines.concat())));
    }
}
