//! The machines that stay for the data on their disks.

use serde::{Deserialize, Serialize};

use super::verdict::Finding;
use super::words::{count, some_of};
use super::{Level, Status, Table};
use crate::fleet::{Freshness, Kind, View};
use crate::model::Text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProtectedReport {
    pub machine: Text,
    pub group: Text,
    /// One of the PersistentVolumes that are tied to it.
    pub volume: Text,
    /// That volume's claim, as `namespace/name`.
    pub claim: String,
}

/// Why davit does not know of new local volumes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProtectionProblem {
    pub message: String,
    /// The API server answers, and refuses.
    pub denied: bool,
}

impl ProtectedReport {
    pub(super) fn all(fleet: View) -> Vec<Self> {
        let mut reports = Vec::new();
        for (_, entry) in fleet.machines.iter().filter(|(_, entry)| entry.is_live()) {
            if let Some(volume) = fleet.local_volume_of(entry) {
                reports.push(Self {
                    machine: entry.name.text(),
                    group: entry.group.text(),
                    volume: volume.name.clone(),
                    claim: volume.claim.clone().unwrap_or_default().to_string(),
                });
            }
        }
        reports
    }
}

impl ProtectionProblem {
    pub(super) fn of(fleet: View) -> Option<Self> {
        if !fleet
            .groups
            .iter()
            .any(|group| group.spec.holds.local_volumes)
        {
            return None;
        }

        for kind in Kind::FOR_LOCAL_VOLUMES {
            if let Freshness::Failed { problem, is_denied } = fleet.cluster.freshness(kind) {
                return Some(Self {
                    message: problem.clone(),
                    denied: *is_denied,
                });
            }
        }
        None
    }
}

pub(super) fn table(status: &Status) -> Table {
    let header = &["Machine", "PersistentVolume", "Claim"];
    let mut table = Table::new("Machines with local volumes", header);
    for row in &status.fleet.protected {
        table.add(Level::Ok, &[&row.machine, &row.volume, &row.claim]);
    }
    table
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();

    if let Some(problem) = &status.fleet.protection_problem {
        let level = if problem.denied {
            Level::Warning
        } else {
            Level::Ok
        };
        let text = format!(
            "Local volumes are not protected from scale-down: {}",
            problem.message
        );
        findings.push(Finding { level, text });
    }

    let protected = &status.fleet.protected;
    if !protected.is_empty() {
        let names = protected.iter().map(|row| &*row.machine);
        let text = format!(
            "Claimed local volumes keep {} from scale-down, replacement and repair: {}. To let one \
             go, delete its claims, or annotate its Node with davit/replace=force.",
            count(protected.len(), "machine"),
            some_of(names, protected.len())
        );
        let level = Level::Ok;
        findings.push(Finding { level, text });
    }
    findings
}
