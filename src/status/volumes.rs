//! The status's view of the machines that davit protects because they hold local volumes.

use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{count, some_of};
use super::{Level, Status, Table, WatchProblem};
use crate::fleet::{Kind, View};
use crate::model::Text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProtectedReport {
    pub machine: Text,
    pub group: Text,
    /// One of the PersistentVolumes that are tied to the machine's Node.
    pub volume: Text,
    /// That volume's claim, as `namespace/name`.
    pub claim: String,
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

/// Why davit cannot watch for local volumes, if any group protects them.
pub(super) fn problem(fleet: View) -> Option<WatchProblem> {
    if !fleet
        .groups
        .iter()
        .any(|group| group.spec.holds.local_volumes)
    {
        return None;
    }
    WatchProblem::of(fleet, &Kind::FOR_LOCAL_VOLUMES)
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
        let level = Level::warning_if(problem.denied);
        let summary = "Local volumes are not protected from scale-down";
        let finding = FindingKind::LocalVolumes.at(level, summary);
        findings.push(finding.because(&problem.message));
    }

    let protected = &status.fleet.protected;
    if !protected.is_empty() {
        let summary = format!(
            "Local PersistentVolumes protect {} from scale-down, replacement and repair",
            count(protected.len(), "machine")
        );
        let names = some_of(protected.iter().map(|row| &*row.machine), protected.len());
        let advice = "To release a machine, delete its PersistentVolumeClaims, or annotate its Node \
            with davit/replace=force.";
        let finding = FindingKind::LocalVolumes.note(summary);
        findings.push(finding.because(names).followed_by(advice));
    }
    findings
}
