//! Finds the differences between a real Node and its group's template.

use std::fmt;

use serde::Serialize;

use super::TAINT_KEY;
use crate::kubernetes::TrialNode;
use crate::model::{Breakdown, Claim, Dialect, Group, Machine, Quantity, Template};

const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The prefixes of the trial's own taint, and of the taints that only describe a Node's state. The
/// autoscaler ignores the latter when it plans.
const IGNORED_TAINTS: [&str; 5] = [
    TAINT_KEY,
    "node.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];
const ABSENT: &str = "none";

/// Scripts read the JSON form of this, so never rename or remove a field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub what: String,
    /// The value in the template.
    pub template: String,
    /// The value on the Node.
    pub node: String,
    /// The config key to change.
    pub key: &'static str,
    pub remedy: &'static str,
    /// Whether it would make the autoscaler plan wrongly. Any other difference is only a note.
    pub is_mismatch: bool,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = if self.is_mismatch { "mismatch" } else { "note" };
        write!(
            formatter,
            "{level}: {}: the template has {}, but the Node has {}. See `{}`: {}.",
            self.what, self.template, self.node, self.key, self.remedy
        )
    }
}

/// What the trial's Node should look like.
pub struct Expected<'a> {
    pub group: &'a Group,
    pub template: &'a Template,
    pub machine: &'a Machine,
    pub dialect: &'a Dialect,
}

impl Expected<'_> {
    /// Whether the Node has the machine's name or id. A Node with the right name and a wrong id counts
    /// too, because it would keep davit from finding the machine's Node.
    pub fn is_node_of_machine(&self, node: &TrialNode) -> bool {
        let host_name = node.name.split('.').next();
        host_name == Some(&self.machine.name) || self.has_machine_id(node)
    }

    fn has_machine_id(&self, node: &TrialNode) -> bool {
        let claim = (self.dialect.claim)(&node.provider_id);
        claim == Claim::Machine(self.machine.id.to_lowercase())
    }

    pub fn differences(&self, node: &TrialNode) -> Vec<Difference> {
        let mut differences = Vec::new();
        differences.extend(self.compare_provider_id(node));
        for (key, value) in &self.template.labels {
            differences.extend(self.compare_label(key, value, node));
        }
        differences.extend(self.compare_taints(node));
        for (name, breakdown) in &self.template.resources {
            differences.extend(compare_resource(name, breakdown, node));
        }
        differences
    }

    fn compare_provider_id(&self, node: &TrialNode) -> Option<Difference> {
        let expected = self.group.guess_provider_id(self.machine);
        if node.provider_id == expected {
            return None;
        }

        let claim = (self.dialect.claim)(&node.provider_id);
        let is_mismatch = claim != Claim::Nothing && !self.has_machine_id(node);
        let remedy = if is_mismatch {
            "the Node's providerID is that of another machine, so give the kubelet the right one"
        } else {
            "davit still matches the Node to its machine, so changing this is optional"
        };

        let actual = if node.provider_id.is_empty() {
            ABSENT
        } else {
            &node.provider_id
        };
        Some(Difference {
            what: "providerID".to_owned(),
            template: expected,
            node: actual.to_owned(),
            key: "providerID",
            remedy,
            is_mismatch,
        })
    }

    fn compare_label(&self, key: &str, expected: &str, node: &TrialNode) -> Option<Difference> {
        let actual = node.labels.get(key).map(String::as_str);
        if actual == Some(expected) {
            return None;
        }

        // A missing label of the cloud's is only a note, because the trial's taint may keep the
        // DaemonSet that sets it off the Node.
        let is_configured = self.group.node.labels.contains_key(key);
        let is_mismatch = is_configured || actual.is_some();
        let remedy = if is_mismatch {
            "set the label to the Node's value, or make the user data set the template's value"
        } else {
            "a cloud controller manager or CSI driver sets this label, so pods that select it need \
             one to be running"
        };

        Some(Difference {
            what: format!("label {key}"),
            template: expected.to_owned(),
            node: actual.unwrap_or(ABSENT).to_owned(),
            key: "labels",
            remedy,
            is_mismatch,
        })
    }

    fn compare_taints(&self, node: &TrialNode) -> Vec<Difference> {
        let template_taints = self.template.taints.iter();
        let expected: Vec<String> = template_taints.map(ToString::to_string).collect();

        let mut differences = Vec::new();
        for taint in &expected {
            if !node.taints.contains(taint) {
                differences.push(missing_taint(taint));
            }
        }
        for taint in &node.taints {
            let is_ignored = IGNORED_TAINTS
                .iter()
                .any(|prefix| taint.starts_with(prefix));
            if !is_ignored && !expected.contains(taint) {
                differences.push(self.unexpected_taint(taint));
            }
        }
        differences
    }

    fn unexpected_taint(&self, taint: &str) -> Difference {
        let taint_key = taint.split(['=', ':']).next().unwrap_or_default();
        let (key, remedy) = if taint.starts_with(UNINITIALIZED_TAINT) {
            (
                "join.cloudControllerManager",
                "no cloud controller manager has initialised the Node; run one, or set this to false",
            )
        } else if self.group.node.is_startup_taint(taint_key) {
            (
                "startupTaints",
                "the agent that should remove the taint has not done so; check that it tolerates \
                 every taint",
            )
        } else {
            (
                "taints",
                "add the taint to the group, or fix whatever should remove it from the Node",
            )
        };

        Difference {
            what: "taint".to_owned(),
            template: ABSENT.to_owned(),
            node: taint.to_owned(),
            key,
            remedy,
            is_mismatch: blocks_scheduling(taint),
        }
    }
}

fn missing_taint(taint: &str) -> Difference {
    Difference {
        what: "taint".to_owned(),
        template: taint.to_owned(),
        node: ABSENT.to_owned(),
        key: "taints",
        remedy: "remove the taint from the group, or make the user data set it",
        is_mismatch: blocks_scheduling(taint),
    }
}

fn blocks_scheduling(taint: &str) -> bool {
    !taint.ends_with(":PreferNoSchedule")
}

/// Reports only a shortfall. A Node may have more than its template, which is small on purpose.
fn compare_resource(name: &str, template: &Breakdown, node: &TrialNode) -> Option<Difference> {
    // The template deducts the requests of static pods, but a Node's allocatable includes them.
    let mut reserves = template.reserves.iter();
    let static_pods = reserves.find(|(reason, _)| *reason == "staticPods");
    let static_pod_requests = static_pods.map_or(Quantity::ZERO, |(_, amount)| *amount);
    let expected = template.allocatable().plus(static_pod_requests);

    let actual = node.allocatable.get(name);
    if actual.copied().unwrap_or_default() >= expected {
        return None;
    }

    let capacity = node.capacity.get(name);
    let has_less_capacity = capacity.is_some_and(|capacity| *capacity < template.capacity);
    let lacks_device = actual.is_none() && name.contains('/');
    let (key, remedy) = match name {
        "memory" if has_less_capacity => ("memoryOverhead", "raise it"),
        "ephemeral-storage" if has_less_capacity => ("diskOverhead", "raise it"),
        "cpu" | "memory" | "ephemeral-storage" => (
            "kubelet",
            "copy the node's kubeReserved, systemReserved and evictionHard into it",
        ),
        "pods" => ("kubelet.maxPods", "set it to the Node's value"),
        _ if lacks_device => (
            "resources",
            "the device plugin has not run on the Node, perhaps because it does not tolerate the \
             trial's taint",
        ),
        _ => ("resources", "set it to the Node's value"),
    };

    Some(Difference {
        what: format!("allocatable {name}"),
        template: expected.to_string(),
        node: actual.map_or(ABSENT.to_owned(), ToString::to_string),
        key,
        remedy,
        is_mismatch: !lacks_device,
    })
}
