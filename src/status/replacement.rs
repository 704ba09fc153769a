//! The status's view of replacement: the candidates, the replacements in progress, and what each is
//! waiting for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{count, or_dash, span};
use super::{Level, Status, Table};
use crate::fleet::View;
use crate::model::{Reason, Text};
use crate::replace::{Row, Step, Wait};

/// The steps of a replacement, in order.
pub const STEPS: [&str; 5] = ["waiting", "ordering", "booting", "draining", "deleting"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplacementReport {
    pub machine: Text,
    pub group: Text,
    pub reason: Reason,
    /// One of [`STEPS`].
    pub step: String,
    pub successor: Option<Text>,
    pub began: Option<Timestamp>,
    pub waits_for: String,
    /// The replacement is unlikely to proceed soon without help.
    pub stuck: bool,
}

impl ReplacementReport {
    /// Replacements in progress come first, and within each kind the stuck ones.
    pub(super) fn all(fleet: View) -> Vec<Self> {
        let mut reports = Vec::new();
        for (key, row) in fleet.replacements.iter() {
            let Some(entry) = fleet.machines.get(key) else {
                continue;
            };

            reports.push(Self {
                machine: entry.name.text(),
                group: entry.group.text(),
                reason: row.reason,
                step: step_name(row).to_owned(),
                successor: row.successor().map(|name| name.text()),
                began: row.under_way().map(|progress| progress.began),
                waits_for: row.wait.to_string(),
                stuck: row.is_stuck(),
            });
        }

        reports.sort_by_key(|report| (report.began.is_none(), !report.stuck));
        reports
    }
}

/// One of [`STEPS`].
fn step_name(row: &Row) -> &'static str {
    if row.wait == Wait::Delete {
        return "deleting";
    }

    match row.under_way().map(|progress| &progress.step) {
        Some(Step::Ordering { .. }) => "ordering",
        Some(Step::Booting { .. }) => "booting",
        Some(Step::Draining) => "draining",
        Some(Step::GivenUp { .. }) | None => "waiting",
    }
}

pub(super) fn table(status: &Status) -> Table {
    let header = &[
        "Machine",
        "Reason",
        "Step",
        "Elapsed",
        "Successor",
        "Waits for",
    ];
    let mut table = Table::new("Replacements", header);

    for row in &status.fleet.replacements {
        let elapsed = match row.began {
            Some(began) => span(began, status.fleet.time),
            None => "-".to_owned(),
        };
        let cells = [
            &*row.machine,
            row.reason.name(),
            &row.step,
            &elapsed,
            or_dash(row.successor.as_deref().unwrap_or_default()),
            &row.waits_for,
        ];
        table.add(Level::warning_if(row.stuck), &cells);
    }
    table
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let fleet = &status.fleet;
    let mut findings = Vec::new();

    if let Some(problem) = &fleet.replacement_problem {
        let finding = FindingKind::Replacement.warning("davit cannot replace machines");
        findings.push(finding.because(problem));
    }

    for group in &fleet.groups {
        let rows: Vec<_> = fleet
            .replacements
            .iter()
            .filter(|row| row.group == group.name)
            .collect();
        let Some(example) = rows.iter().find(|row| row.stuck).or(rows.first()) else {
            continue;
        };

        let summary = format!(
            "Group {} has {} to replace",
            group.name,
            count(rows.len(), "machine")
        );
        let finding = FindingKind::Replacement
            .at(Level::warning_if(example.stuck), summary)
            .followed_by(format!(
                "{} waits for {}.",
                example.machine, example.waits_for
            ));
        findings.push(finding);
    }
    findings
}
