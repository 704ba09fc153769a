//! How a real Node differs from its group's template.

use serde::Serialize;

use super::TAINT_KEY;
use crate::kubernetes::TrialNode;
use crate::model::{Breakdown, Claim, Dialect, Group, Machine, Quantity, Template};

const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// Taints that tell of a Node's state, and that the autoscaler leaves out of its plans.
const STATE_TAINTS: [&str; 5] = [
    "node.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    TAINT_KEY,
];
const ABSENT: &str = "none";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub what: String,
    pub template: String,
    pub node: String,
    /// The config key to change.
    pub key: &'static str,
    pub remedy: &'static str,
    /// The autoscaler would plan wrongly. The others are only worth knowing.
    pub is_mismatch: bool,
}

pub struct Expected<'a> {
    pub group: &'a Group,
    pub template: &'a Template,
    pub machine: &'a Machine,
    pub dialect: &'a Dialect,
}

impl Expected<'_> {
    /// Whether davit would take this for the machine's Node, or be stopped by it.
    pub fn is_about(&self, node: &TrialNode) -> bool {
        node.name.split('.').next() == Some(&self.machine.name) || self.is_named_in(node)
    }

    fn is_named_in(&self, node: &TrialNode) -> bool {
        (self.dialect.claim)(&node.provider_id) == Claim::Machine(self.machine.id.to_lowercase())
    }

    pub fn differences(&self, node: &TrialNode) -> Vec<Difference> {
        let mut found = Vec::from_iter(self.provider_id(node));
        found.extend(self.labels(node));
        found.extend(self.taints(node));
        let resources = self.template.resources.iter();
        found.extend(resources.filter_map(|(name, it)| resource(name, it, node)));
        found
    }

    fn provider_id(&self, node: &TrialNode) -> Option<Difference> {
        let expected = self.group.guess_provider_id(self.machine);
        let claim = (self.dialect.claim)(&node.provider_id);
        let is_mismatch = claim != Claim::Nothing && !self.is_named_in(node);
        (node.provider_id != expected).then(|| Difference {
            what: "providerID".to_owned(),
            template: expected,
            node: or_absent(Some(&node.provider_id).filter(|it| !it.is_empty())),
            key: "providerID",
            remedy: match is_mismatch {
                true => "the Node claims another machine, so give the kubelet the right id",
                false => "davit ties the two anyway; set it to the Node's form if you like",
            },
            is_mismatch,
        })
    }

    fn labels(&self, node: &TrialNode) -> impl Iterator<Item = Difference> {
        self.template.labels.iter().filter_map(|(key, value)| {
            let actual = node.labels.get(key);
            let is_own = self.group.node.labels.contains_key(key);
            // A DaemonSet that sets the label may be kept off by the trial's taint.
            let is_mismatch = is_own || actual.is_some();
            (actual != Some(value)).then(|| Difference {
                what: format!("label {key}"),
                template: value.clone(),
                node: or_absent(actual),
                key: "labels",
                remedy: match is_mismatch {
                    true => "give it the Node's value, or have the user data set the template's",
                    false => {
                        "a controller manager or CSI driver sets it; pods that select it need one"
                    }
                },
                is_mismatch,
            })
        })
    }

    fn taints(&self, node: &TrialNode) -> Vec<Difference> {
        let expected = Vec::from_iter(self.template.taints.iter().map(ToString::to_string));
        let difference = |taint: &String, on_node: bool| {
            let (here, there) = (taint.clone(), ABSENT.to_owned());
            let (template, node) = if on_node {
                (there, here)
            } else {
                (here, there)
            };
            let (key, remedy) = match on_node {
                true if taint.starts_with(UNINITIALIZED_TAINT) => (
                    "join.cloudControllerManager",
                    "no controller manager has taken the Node up; run one, or set this to false",
                ),
                true if self
                    .group
                    .node
                    .is_startup_taint(taint.split(['=', ':']).next().unwrap_or_default()) =>
                {
                    (
                        "startupTaints",
                        "the agent that should remove it has not; check that it tolerates every taint",
                    )
                }
                true => ("taints", "add it, or see to whatever should remove it"),
                false => ("taints", "remove it, or have the user data set it"),
            };
            Difference {
                what: "taint".to_owned(),
                template,
                node,
                key,
                remedy,
                is_mismatch: !taint.ends_with(":PreferNoSchedule"),
            }
        };
        let missing = expected.iter().filter(|it| !node.taints.contains(it));
        let extra = node.taints.iter().filter(|taint| {
            !expected.contains(taint) && !STATE_TAINTS.iter().any(|it| taint.starts_with(it))
        });
        let missing = missing.map(|it| difference(it, false));
        missing
            .chain(extra.map(|it| difference(it, true)))
            .collect()
    }
}

/// A Node may have more than its template, which errs small on purpose.
fn resource(name: &str, template: &Breakdown, node: &TrialNode) -> Option<Difference> {
    // Static pods are on the Node as pods, and not taken from what it calls allocatable.
    let of_static_pods = template.reserves.iter().find(|it| it.0 == "staticPods");
    let promised = (template.allocatable()).plus(of_static_pods.map_or(Quantity::ZERO, |it| it.1));
    let actual = node.allocatable.get(name);
    if actual.copied().unwrap_or_default() >= promised {
        return None;
    }
    let is_smaller = (node.capacity.get(name)).is_some_and(|it| *it < template.capacity);
    let (key, remedy) = match name {
        "memory" if is_smaller => ("memoryOverhead", "raise it"),
        "ephemeral-storage" if is_smaller => ("diskOverhead", "raise it"),
        "cpu" | "memory" | "ephemeral-storage" => (
            "kubelet",
            "copy the node's kubeReserved, systemReserved and evictionHard into it",
        ),
        "pods" => ("kubelet.maxPods", "give it the Node's value"),
        _ if actual.is_none() && name.contains('/') => (
            "resources",
            "its device plugin has not run here, perhaps for the trial's taint",
        ),
        _ => ("resources", "give it the Node's value"),
    };
    Some(Difference {
        what: format!("allocatable {name}"),
        template: promised.to_string(),
        node: or_absent(actual),
        key,
        remedy,
        is_mismatch: actual.is_some() || !name.contains('/'),
    })
}

fn or_absent(value: Option<impl ToString>) -> String {
    value.map_or(ABSENT.to_owned(), |it| it.to_string())
}
