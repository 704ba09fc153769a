//! The latest orders and failures, with repeats folded so that one batch cannot push out the rest.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::fleet::{Event, Happening, Severity, Subject};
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
    pub fn note(&mut self, Event { subject, happening }: &Event, now: Timestamp) {
        let Some(kind) = kind(happening) else {
            return;
        };
        if kind == ORDERED {
            self.last_scale_up = Some(now);
        }
        let untried = matches!(happening, Happening::Failed { .. });
        let warning = untried || happening.severity() == Severity::Warning;
        self.add(subject, kind, warning, happening.to_string(), now);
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
        let earlier = self.take_repeated(of, kind, &message, now);
        let mut row = earlier.unwrap_or_else(|| HistoryRow {
            kind: kind.to_owned(),
            warning,
            cloud: of.cloud.clone(),
            group: of.group.clone(),
            member: of.member.clone(),
            message,
            ..HistoryRow::default()
        });
        row.time = now;
        row.count = row.count.saturating_add(1);
        let is_new = !of.machine.is_empty() && !row.machines.contains(&of.machine);
        if is_new && row.machines.len() < NAMES_IN_A_ROW {
            row.machines.push(of.machine.clone());
        }
        self.rows.push_front(row);
        self.rows.truncate(ROWS);
    }

    /// An order starts a new batch, so nothing is folded across one.
    fn take_repeated(
        &mut self,
        of: &Subject,
        kind: &str,
        message: &str,
        now: Timestamp,
    ) -> Option<HistoryRow> {
        let rows = self.rows.iter().enumerate();
        let (position, _) = rows
            .take_while(|(_, row)| now.duration_since(row.time) <= FOLD_WITHIN)
            .filter(|(_, row)| {
                (&row.cloud, &row.group, &row.member) == (&of.cloud, &of.group, &of.member)
            })
            .take_while(|(_, row)| row.kind != ORDERED)
            .find(|(_, row)| row.kind == kind && row.message == message)?;
        self.rows.remove(position)
    }
}

/// `None` for routine progress, and for what the report already shows.
fn kind(happening: &Happening) -> Option<&'static str> {
    Some(match happening {
        Happening::Ordered { .. } => ORDERED,
        Happening::Cancelled => "cancelled",
        Happening::Retrying { .. } => "retrying",
        Happening::Failed { tried: true, .. } => "failed",
        Happening::Failed { tried: false, .. } => "failed-untried",
        Happening::Deleting => "deleting",
        Happening::DeleteFailed(_) => "delete-failed",
        Happening::DeleteRefused(_) => "delete-refused",
        Happening::Vanished => "vanished",
        Happening::Absent(_) => "absent",
        Happening::Stalled { .. } => "stalled",
        Happening::NeverJoined => "never-joined",
        Happening::Paused { .. } => "paused",
        Happening::Mismatch(_) => "id-mismatch",
        Happening::Notice(_) => "notice",
        Happening::CloudDown(_) => "cloud-down",
        Happening::CloudUp => "cloud-up",
        _ => return None,
    })
}
