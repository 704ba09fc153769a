//! The latest orders and failures, with repeats folded so that one batch cannot push out the rest.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::fleet::{Event, EventKind, Severity, Subject};
use crate::status::HistoryRow;

const ROWS: usize = 100;
const NAMES_IN_A_ROW: usize = 5;
/// A repeat that comes later than this gets a row of its own.
const FOLD_WITHIN: SignedDuration = SignedDuration::from_mins(2);
const ORDERED: &str = "ordered";

#[derive(Default)]
pub struct Journal {
    /// Newest first.
    rows: VecDeque<HistoryRow>,
    pub last_scale_up: Option<Timestamp>,
}

impl Journal {
    pub fn note(&mut self, Event { subject, kind }: &Event, now: Timestamp) {
        let Some(name) = name_of(kind) else {
            return;
        };
        if name == ORDERED {
            self.last_scale_up = Some(now);
        }
        let untried = matches!(kind, EventKind::Failed { .. });
        let warning = untried || kind.severity() == Severity::Warning;
        self.add(subject, name, warning, kind.to_string(), now);
    }

    /// The autoscaler asked for machines, and nothing was ordered.
    pub fn note_refusal(&mut self, reason: &str, now: Timestamp) {
        self.last_scale_up = Some(now);
        let message = format!("scale-up refused: {reason}");
        self.add(&Subject::default(), "order-refused", true, message, now);
    }

    pub fn newest_first(&self) -> Vec<HistoryRow> {
        self.rows.iter().cloned().collect()
    }

    fn add(&mut self, of: &Subject, kind: &str, warning: bool, message: String, now: Timestamp) {
        let [cloud, group, member, _] = of.labels();
        let earlier = self.take_repeated([cloud, group, member], kind, &message, now);
        let mut row = earlier.unwrap_or_else(|| HistoryRow {
            kind: kind.to_owned(),
            warning,
            cloud: cloud.into(),
            group: group.into(),
            member: member.into(),
            message,
            ..HistoryRow::default()
        });
        row.time = now;
        row.count = row.count.saturating_add(1);
        if let Some(machine) = &of.machine
            && !row.machines.contains(machine)
            && row.machines.len() < NAMES_IN_A_ROW
        {
            row.machines.push(machine.clone());
        }
        self.rows.push_front(row);
        self.rows.truncate(ROWS);
    }

    /// An order starts a new batch, so nothing is folded across one.
    fn take_repeated(
        &mut self,
        of: [&str; 3],
        kind: &str,
        message: &str,
        now: Timestamp,
    ) -> Option<HistoryRow> {
        let rows = self.rows.iter().enumerate();
        let (position, _) = rows
            .take_while(|(_, row)| now.duration_since(row.time) <= FOLD_WITHIN)
            .filter(|(_, row)| [&*row.cloud, &*row.group, &*row.member] == of)
            .take_while(|(_, row)| row.kind != ORDERED)
            .find(|(_, row)| row.kind == kind && row.message == message)?;
        self.rows.remove(position)
    }
}

/// `None` for routine progress, and for what the report already shows.
fn name_of(kind: &EventKind) -> Option<&'static str> {
    Some(match kind {
        EventKind::Ordered { .. } => ORDERED,
        EventKind::Cancelled => "cancelled",
        EventKind::Retrying { .. } => "retrying",
        EventKind::Failed { tried: true, .. } => "failed",
        EventKind::Failed { tried: false, .. } => "failed-untried",
        EventKind::Deleting => "deleting",
        EventKind::DeleteFailed(_) => "delete-failed",
        EventKind::DeleteRefused(_) => "delete-refused",
        EventKind::Vanished => "vanished",
        EventKind::Absent(_) => "absent",
        EventKind::Stalled { .. } => "stalled",
        EventKind::NeverJoined => "never-joined",
        EventKind::Paused { .. } => "paused",
        EventKind::Mismatch(_) => "id-mismatch",
        EventKind::Notice(_) => "notice",
        EventKind::CloudDown(_) => "cloud-down",
        EventKind::Replacing { .. } => "replacing",
        EventKind::Replaced { .. } => "replaced",
        EventKind::ReplacementCancelled => "replacement-cancelled",
        EventKind::ReplacementGivenUp { .. } => "replacement-given-up",
        EventKind::CloudUp => "cloud-up",
        _ => return None,
    })
}
