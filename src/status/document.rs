//! The document at `/status`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    AutoscalerReport, GroupReport, MachineReport, NodeRow, PodsReport, ReplacementReport, Report,
    Verdict,
};
use crate::model::{MachineName, Text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub verdict: Verdict,
    /// davit's own.
    pub version: String,
    pub started: Timestamp,
    /// When the autoscaler last asked this process for machines.
    pub last_scale_up: Option<Timestamp>,
    pub certificate_expiry: Option<Timestamp>,
    /// `None` unless davit keeps the priority expander's ConfigMap.
    pub priorities: Option<PrioritiesReport>,
    pub autoscaler: AutoscalerReport,
    /// The last reload of each kind of file.
    pub reloads: Vec<ReloadReport>,
    #[serde(flatten)]
    pub fleet: Report,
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

    /// By its own name or that of its Node.
    pub fn machine(&self, name: &str) -> Option<&MachineReport> {
        let mut machines = self.machines.iter();
        machines.find(|machine| *machine.name == *name || machine.node.as_deref() == Some(name))
    }

    pub fn replacement_of(&self, machine: &str) -> Option<&ReplacementReport> {
        let mut rows = self.fleet.replacements.iter();
        rows.find(|row| *row.machine == *machine)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReloadReport {
    pub what: String,
    pub time: Timestamp,
    pub error: Option<String>,
}

/// One thing that happened `count` times in a row. The names that do not apply are empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryRow {
    /// Of the last time.
    pub time: Timestamp,
    pub kind: String,
    pub warning: bool,
    pub cloud: Text,
    pub group: Text,
    pub member: Text,
    /// The first few that it happened to.
    pub machines: Vec<MachineName>,
    pub count: u32,
    pub message: String,
    /// Of a failure.
    pub class: Option<String>,
    /// What has happened since shows that its cause is gone.
    pub resolved: bool,
}

impl HistoryRow {
    /// The narrowest thing that it is about.
    pub fn subject(&self) -> &str {
        let mut names = [&self.member, &self.group, &self.cloud].into_iter();
        names
            .find(|name| !name.is_empty())
            .map_or("davit", |name| name)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PrioritiesReport {
    /// Why the ConfigMap could not be brought up to date.
    pub error: Option<String>,
}
