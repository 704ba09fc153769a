//! The JSON document that davit serves at `/status`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    AutoscalerReport, FleetReport, GroupReport, HistoryRow, MachineReport, NodeRow, PodsReport,
    ReplacementReport, Verdict,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub verdict: Verdict,
    /// The version of davit.
    pub version: String,
    pub started: Timestamp,
    /// When the autoscaler last asked this process for machines.
    pub last_scale_up: Option<Timestamp>,
    pub certificate_expiry: Option<Timestamp>,
    /// `None` unless davit maintains the priority expander's ConfigMap.
    pub priorities: Option<PrioritiesReport>,
    pub autoscaler: AutoscalerReport,
    /// The last reload of each kind of file.
    pub reloads: Vec<ReloadReport>,
    #[serde(flatten)]
    pub fleet: FleetReport,
    /// The latest orders and failures, newest first.
    pub history: Vec<HistoryRow>,
    pub machines: Vec<MachineReport>,
    pub pods: PodsReport,
    /// The Nodes that are on none of those machines.
    pub other_nodes: Vec<NodeRow>,
}

impl Status {
    pub fn group(&self, name: &str) -> Option<&GroupReport> {
        self.fleet.groups.iter().find(|group| *group.name == *name)
    }

    /// Finds a machine by its own name or that of its Node.
    pub fn machine(&self, name: &str) -> Option<&MachineReport> {
        self.machines
            .iter()
            .find(|machine| *machine.name == *name || machine.node.as_deref() == Some(name))
    }

    pub fn replacement_of(&self, machine: &str) -> Option<&ReplacementReport> {
        self.fleet
            .replacements
            .iter()
            .find(|row| *row.machine == *machine)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReloadReport {
    pub what: String,
    pub time: Timestamp,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PrioritiesReport {
    /// Why the ConfigMap could not be brought up to date.
    pub error: Option<String>,
}
