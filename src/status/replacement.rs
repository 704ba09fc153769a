//! The machines that are due or being replaced, and what each waits for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{count, or_dash, span};
use super::{Level, Status, Table};
use crate::fleet::{Key, View};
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
    /// It is unlikely to go on by itself soon.
    pub stuck: bool,
}

impl ReplacementReport {
    /// Those that are under way come first.
    pub(super) fn all(fleet: View) -> Vec<Self> {
        let describe = |(key, row): (Key, &Row)| {
            let (entry, progress) = (fleet.machines.get(key)?, row.under_way());
            let step = match progress.map(|it| &it.step) {
                _ if row.wait == Wait::Delete => "deleting",
                Some(Step::Ordering { .. }) => "ordering",
                Some(Step::Booting { .. }) => "booting",
                Some(Step::Draining) => "draining",
                Some(Step::GivenUp { .. }) | None => "waiting",
            };
            Some(Self {
                machine: entry.name.text(),
                group: entry.group.text(),
                reason: row.reason,
                step: step.to_owned(),
                successor: row.successor().map(|it| it.text()),
                began: progress.map(|it| it.began),
                waits_for: row.wait.to_string(),
                stuck: row.is_stuck(),
            })
        };
        let mut all = Vec::from_iter(fleet.replacements.iter().filter_map(describe));
        all.sort_by_key(|it| (it.began.is_none(), !it.stuck));
        all
    }
}

pub(super) fn table(status: &Status) -> Table {
    let header = &["Machine", "Reason", "Step", "For", "Successor", "Waits for"];
    let mut table = Table::new("Replacements", header);
    for row in &status.fleet.replacements {
        let cells = [
            &*row.machine,
            row.reason.name(),
            &row.step,
            &row.began
                .map_or("-".to_owned(), |it| span(it, status.fleet.time)),
            or_dash(row.successor.as_deref().unwrap_or_default()),
            &row.waits_for,
        ];
        table.add(if row.stuck { Level::Warning } else { Level::Ok }, &cells);
    }
    table
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let (fleet, mut findings) = (&status.fleet, Vec::new());
    if let Some(problem) = &fleet.replacement_problem {
        let finding = FindingKind::Replacement.warning("Replacement is held up");
        findings.push(finding.because(problem));
    }
    for group in &fleet.groups {
        let rows = Vec::from_iter(
            fleet
                .replacements
                .iter()
                .filter(|it| it.group == group.name),
        );
        let Some(row) = rows.iter().find(|it| it.stuck).or(rows.first()) else {
            continue;
        };
        let machines = count(rows.len(), "machine");
        let summary = format!("Group {} has {machines} to replace", group.name);
        let level = if row.stuck { Level::Warning } else { Level::Ok };
        let wait = format!("{} waits for {}.", row.machine, row.waits_for);
        findings.push(FindingKind::Replacement.at(level, summary).then(wait));
    }
    findings
}
