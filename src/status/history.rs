//! The history of recent orders and failures, and how the status shows it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{some_of, span};
use super::{Level, Status, Table};
use crate::model::{MachineName, Text};

/// How long a failure stays among the findings. It stays longer in the history.
const RECENT: SignedDuration = SignedDuration::from_mins(15);
/// The failures that become findings, because nothing else in the status would show them.
const REPORTED_KINDS: [HistoryKind; 8] = [
    HistoryKind::Failed,
    HistoryKind::OrderRefused,
    HistoryKind::Retrying,
    HistoryKind::NeverJoined,
    HistoryKind::DeleteFailed,
    HistoryKind::DeleteRefused,
    HistoryKind::Absent,
    HistoryKind::Stalled,
];

/// An event that happened `count` times in a row. Names that do not apply to it are empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryRow {
    /// When the event last happened.
    pub time: Timestamp,
    pub kind: HistoryKind,
    pub warning: bool,
    pub cloud: Text,
    pub group: Text,
    pub member: Text,
    /// The first few machines that the event happened to.
    pub machines: Vec<MachineName>,
    pub count: u32,
    pub message: String,
    /// For a failed order, the class of the cloud's error.
    pub class: Option<String>,
    /// A later event has shown that the cause is gone.
    pub resolved: bool,
}

/// Scripts match on these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HistoryKind {
    Ordered,
    /// The autoscaler asked for machines, and davit ordered none.
    OrderRefused,
    Cancelled,
    Retrying,
    Failed,
    /// The order was never sent, because the cloud had just rejected another like it.
    FailedUntried,
    Deleting,
    DeleteFailed,
    DeleteRefused,
    Vanished,
    Absent,
    Stalled,
    NeverJoined,
    Paused,
    IdMismatch,
    Notice,
    CloudDown,
    CloudUp,
    Replacing,
    Replaced,
    ReplacementCancelled,
    ReplacementGivenUp,
    /// A kind that only a later version of davit knows.
    #[default]
    #[serde(other)]
    Other,
}

impl HistoryRow {
    /// The most specific thing that the row is about.
    pub fn subject(&self) -> &str {
        [&self.member, &self.group, &self.cloud]
            .into_iter()
            .find(|name| !name.is_empty())
            .map_or("davit", |name| name)
    }

    pub fn is_unresolved_warning(&self) -> bool {
        self.warning && !self.resolved
    }

    fn describe_machines(&self) -> String {
        match (self.machines.as_slice(), self.count as usize) {
            ([], 1) => "-".to_owned(),
            ([], times) => format!("{times} times"),
            ([only], 1) => only.to_string(),
            ([only], times) => format!("{only}, {times} times"),
            // One machine can be retried many times, so the count is not a number of machines.
            ([first, ..], _) if self.kind == HistoryKind::Retrying => format!("{first} and others"),
            ([first, ..], total) => some_of([&**first], total),
        }
    }
}

pub(super) fn table(status: &Status) -> Table {
    let mut table = Table::new(
        "Orders and failures",
        &["Age", "Subject", "Machines", "Event"],
    );
    for row in &status.history {
        let level = Level::warning_if(row.is_unresolved_warning());
        let age = span(row.time, status.fleet.time);
        table.add(
            level,
            &[&age, row.subject(), &row.describe_machines(), &row.message],
        );
    }
    table
}

/// A finding for the latest unresolved failure of each kind, if it is recent.
pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let now = status.fleet.time;
    let mut findings = Vec::new();

    for kind in REPORTED_KINDS {
        let latest = status
            .history
            .iter()
            .find(|row| row.kind == kind && !row.resolved);
        if let Some(row) = latest
            && now.duration_since(row.time) < RECENT
        {
            let summary = format!(
                "{} had a failure {} ago",
                row.subject(),
                span(row.time, now)
            );
            findings.push(
                FindingKind::RecentFailure
                    .warning(summary)
                    .because(&row.message),
            );
        }
    }
    findings
}
