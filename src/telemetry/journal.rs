//! Keeps the latest orders and failures for the status's history.
//!
//! Repeats of an event share one row, so that one large batch cannot push out everything else.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use crate::fleet::{Event, EventKind, Severity, Subject};
use crate::model::{Class, GroupName, MachineName};
use crate::status::{Failing, HistoryKind, HistoryRow, LONGEST_BACKOFF};

const MAX_ROWS: usize = 100;
const MAX_NAMES_PER_ROW: usize = 5;
/// A repeat that comes later than this gets a row of its own.
const MERGE_WITHIN: SignedDuration = SignedDuration::from_mins(2);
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
    pub fn record(&mut self, event: &Event, now: Timestamp) {
        for row in &mut self.rows {
            if row.is_unresolved_warning() {
                row.resolved = resolves(event, row);
            }
        }
        self.track_failures(event, now);

        let Some(kind) = history_kind(&event.kind) else {
            return;
        };
        if kind == HistoryKind::Ordered {
            self.last_scale_up = Some(now);
        }

        let mut row = new_row(&event.subject, kind, event.kind.to_string());
        row.warning = event.kind.severity() == Severity::Warning;
        if let EventKind::Failed { error, .. } = &event.kind {
            row.warning = true;
            row.class = Some(error.class.name().to_owned());
        }
        self.add(row, event.subject.machine.as_ref(), now);
    }

    /// Records that the autoscaler asked for machines, and davit ordered none.
    pub fn record_refusal(&mut self, reason: &str, now: Timestamp) {
        self.last_scale_up = Some(now);

        let message = format!("scale-up refused: {reason}");
        let mut row = new_row(&Subject::default(), HistoryKind::OrderRefused, message);
        row.warning = true;
        self.add(row, None, now);
    }

    /// The group's current run of failed orders. A run ends when the autoscaler stops trying.
    pub fn failing(&self, group: &str, now: Timestamp) -> Option<Failing> {
        self.failing
            .get(group)
            .copied()
            .filter(|failing| now.duration_since(failing.last) < LONGEST_BACKOFF + NEXT_TRY_WITHIN)
    }

    pub fn newest_first(&self) -> Vec<HistoryRow> {
        self.rows.iter().cloned().collect()
    }

    /// A failed order starts or extends its group's run of failures, and a running machine ends it.
    fn track_failures(&mut self, event: &Event, now: Timestamp) {
        let Some(group) = &event.subject.group else {
            return;
        };

        match event.kind {
            EventKind::Failed { .. } => {
                let since = self
                    .failing(group, now)
                    .map_or(now, |failing| failing.since);
                self.failing
                    .insert(group.clone(), Failing { since, last: now });
            }
            EventKind::Running { .. } => {
                self.failing.remove(group);
            }
            _ => {}
        }
    }

    fn add(&mut self, new: HistoryRow, machine: Option<&MachineName>, now: Timestamp) {
        let mut row = self.take_repeated(&new, now).unwrap_or(new);
        row.time = now;
        row.resolved = false;
        row.count = row.count.saturating_add(1);

        if let Some(machine) = machine
            && !row.machines.contains(machine)
            && row.machines.len() < MAX_NAMES_PER_ROW
        {
            row.machines.push(machine.clone());
        }

        self.rows.push_front(row);
        self.rows.truncate(MAX_ROWS);
    }

    /// Removes and returns the recent row that `new` repeats, if there is one.
    fn take_repeated(&mut self, new: &HistoryRow, now: Timestamp) -> Option<HistoryRow> {
        for (position, row) in self.rows.iter().enumerate() {
            if now.duration_since(row.time) > MERGE_WITHIN {
                return None;
            }
            if row.cloud != new.cloud || row.group != new.group || row.member != new.member {
                continue;
            }

            // An order starts a new batch, so nothing is merged across one.
            if row.kind == HistoryKind::Ordered {
                return None;
            }
            if row.kind == new.kind && row.message == new.message {
                return self.rows.remove(position);
            }
        }
        None
    }
}

/// Whether the event shows that the problem in the row is over.
fn resolves(event: &Event, row: &HistoryRow) -> bool {
    use HistoryKind::*;

    let [cloud, group, member, machine] = event.subject.labels();
    let same_cloud = *row.cloud == *cloud;
    let same_group = *row.group == *group;
    let same_member = *row.member == *member;
    let same_machine = row.machines.iter().any(|name| **name == *machine);

    // Any success in a cloud shows that its credentials work again.
    let was_denied_here = same_cloud && row.class.as_deref() == Some(Class::Denied.name());

    match (&event.kind, row.kind) {
        (EventKind::CloudUp, CloudDown | Retrying) => same_cloud,
        (EventKind::CloudUp, _) => was_denied_here,
        (EventKind::Running { .. }, OrderRefused) => true,
        (EventKind::Running { .. }, Failed | FailedUntried) => same_member || was_denied_here,
        (EventKind::Running { .. } | EventKind::Deleted { .. }, Retrying) => same_machine,
        (EventKind::Joined { after: Some(_), .. }, NeverJoined | Paused) => same_group,
        (EventKind::Deleted { .. }, DeleteFailed | DeleteRefused) => {
            same_machine || (same_group && row.machines.is_empty())
        }
        _ => false,
    }
}

fn new_row(subject: &Subject, kind: HistoryKind, message: String) -> HistoryRow {
    let [cloud, group, member, _] = subject.labels();
    HistoryRow {
        kind,
        cloud: cloud.into(),
        group: group.into(),
        member: member.into(),
        message,
        ..HistoryRow::default()
    }
}

/// `None` for routine progress, and for what the rest of the status already shows.
fn history_kind(event: &EventKind) -> Option<HistoryKind> {
    let kind = match event {
        EventKind::Ordered { .. } => HistoryKind::Ordered,
        EventKind::Cancelled => HistoryKind::Cancelled,
        EventKind::Retrying { .. } => HistoryKind::Retrying,
        EventKind::Failed { tried: true, .. } => HistoryKind::Failed,
        EventKind::Failed { tried: false, .. } => HistoryKind::FailedUntried,
        EventKind::Deleting => HistoryKind::Deleting,
        EventKind::DeleteFailed(_) => HistoryKind::DeleteFailed,
        EventKind::DeleteRefused(_) => HistoryKind::DeleteRefused,
        EventKind::Vanished => HistoryKind::Vanished,
        EventKind::Absent(_) => HistoryKind::Absent,
        EventKind::Stalled { .. } => HistoryKind::Stalled,
        EventKind::NeverJoined => HistoryKind::NeverJoined,
        EventKind::Paused { .. } => HistoryKind::Paused,
        EventKind::Mismatch(_) => HistoryKind::IdMismatch,
        EventKind::Notice(_) => HistoryKind::Notice,
        EventKind::CloudDown(_) => HistoryKind::CloudDown,
        EventKind::CloudUp => HistoryKind::CloudUp,
        EventKind::Replacing { .. } => HistoryKind::Replacing,
        EventKind::Replaced { .. } => HistoryKind::Replaced,
        EventKind::ReplacementCancelled => HistoryKind::ReplacementCancelled,
        EventKind::ReplacementGivenUp { .. } => HistoryKind::ReplacementGivenUp,
        _ => return None,
    };
    Some(kind)
}
