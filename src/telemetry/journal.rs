//! The latest orders and failures, with repeats folded so that one batch cannot push out the rest.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use crate::fleet::{Event, EventKind, Severity, Subject};
use crate::model::{Class, GroupName, MachineName};
use crate::status::{Failing, HistoryRow, LONGEST_BACKOFF};

const ROWS: usize = 100;
const NAMES_IN_A_ROW: usize = 5;
/// A repeat that comes later than this gets a row of its own.
const FOLD_WITHIN: SignedDuration = SignedDuration::from_mins(2);
const ORDERED: &str = "ordered";
/// If the autoscaler has not asked again this long after its longest backoff, no pod is waiting.
const NEXT_TRY_WITHIN: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Journal {
    /// Newest first.
    rows: VecDeque<HistoryRow>,
    pub last_scale_up: Option<Timestamp>,
    failing: BTreeMap<GroupName, Failing>,
}

impl Journal {
    pub fn note(&mut self, Event { subject, kind }: &Event, now: Timestamp) {
        self.resolve(subject, kind);
        match (&subject.group, kind) {
            (Some(group), EventKind::Failed { .. }) => {
                let since = self.failing(group, now).map_or(now, |it| it.since);
                self.failing
                    .insert(group.clone(), Failing { since, last: now });
            }
            (Some(group), EventKind::Running { .. }) => drop(self.failing.remove(group)),
            _ => {}
        }
        let Some(name) = name_of(kind) else {
            return;
        };
        if name == ORDERED {
            self.last_scale_up = Some(now);
        }
        let class = match kind {
            EventKind::Failed { error, .. } => Some(error.class.name().to_owned()),
            _ => None,
        };
        let row = HistoryRow {
            warning: class.is_some() || kind.severity() == Severity::Warning,
            class,
            ..row_about(subject, name, kind.to_string())
        };
        self.add(row, subject.machine.as_ref(), now);
    }

    pub fn failing(&self, group: &str, now: Timestamp) -> Option<Failing> {
        let failing = self.failing.get(group).copied();
        failing.filter(|it| now.duration_since(it.last) < LONGEST_BACKOFF + NEXT_TRY_WITHIN)
    }

    /// Marks the troubles that this event shows to be over.
    fn resolve(&mut self, subject: &Subject, event: &EventKind) {
        let [cloud, group, member, machine] = subject.labels();
        let is_denied = |row: &HistoryRow| row.class.as_deref() == Some(Class::Denied.name());
        for row in self.rows.iter_mut().filter(|it| it.warning && !it.resolved) {
            let (in_cloud, in_group) = (*row.cloud == *cloud, *row.group == *group);
            let names_it = row.machines.iter().any(|it| **it == *machine);
            row.resolved = match (event, &*row.kind) {
                (EventKind::CloudUp, "cloud-down" | "retrying") => in_cloud,
                (EventKind::CloudUp, _) => in_cloud && is_denied(row),
                (EventKind::Running { .. }, "order-refused") => true,
                (EventKind::Running { .. }, "failed" | "failed-untried") => {
                    *row.member == *member || in_cloud && is_denied(row)
                }
                (EventKind::Running { .. } | EventKind::Deleted { .. }, "retrying") => names_it,
                (EventKind::Joined { after: Some(_), .. }, "never-joined" | "paused") => in_group,
                (EventKind::Deleted { .. }, "delete-failed" | "delete-refused") => {
                    names_it || in_group && row.machines.is_empty()
                }
                _ => false,
            };
        }
    }

    /// The autoscaler asked for machines, and nothing was ordered.
    pub fn note_refusal(&mut self, reason: &str, now: Timestamp) {
        self.last_scale_up = Some(now);
        let message = format!("scale-up refused: {reason}");
        let row = HistoryRow {
            warning: true,
            ..row_about(&Subject::default(), "order-refused", message)
        };
        self.add(row, None, now);
    }

    pub fn newest_first(&self) -> Vec<HistoryRow> {
        self.rows.iter().cloned().collect()
    }

    fn add(&mut self, new: HistoryRow, machine: Option<&MachineName>, now: Timestamp) {
        let mut row = self.take_repeated(&new, now).unwrap_or(new);
        (row.time, row.resolved) = (now, false);
        row.count = row.count.saturating_add(1);
        if let Some(machine) = machine
            && !row.machines.contains(machine)
            && row.machines.len() < NAMES_IN_A_ROW
        {
            row.machines.push(machine.clone());
        }
        self.rows.push_front(row);
        self.rows.truncate(ROWS);
    }

    /// An order starts a new batch, so nothing is folded across one.
    fn take_repeated(&mut self, new: &HistoryRow, now: Timestamp) -> Option<HistoryRow> {
        let rows = self.rows.iter().enumerate();
        let (position, _) = rows
            .take_while(|(_, row)| now.duration_since(row.time) <= FOLD_WITHIN)
            .filter(|(_, row)| {
                (&row.cloud, &row.group, &row.member) == (&new.cloud, &new.group, &new.member)
            })
            .take_while(|(_, row)| row.kind != ORDERED)
            .find(|(_, row)| row.kind == new.kind && row.message == new.message)?;
        self.rows.remove(position)
    }
}

fn row_about(subject: &Subject, kind: &str, message: String) -> HistoryRow {
    let [cloud, group, member, _] = subject.labels();
    HistoryRow {
        kind: kind.to_owned(),
        cloud: cloud.into(),
        group: group.into(),
        member: member.into(),
        message,
        ..HistoryRow::default()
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
