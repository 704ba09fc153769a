//! The kinds of row in the status's history, and which events get a row.

use super::EventKind;

/// Its names are the values of `kind` in the status's JSON, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum HistoryKind {
    Ordered,
    /// davit refused a scale-up. No event has this kind, because a refusal changes nothing.
    OrderRefused,
    Cancelled,
    Retrying,
    Failed,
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
}

impl HistoryKind {
    /// Returns `None` for routine progress, and for events whose effect the status already shows.
    pub fn of(event: &EventKind) -> Option<Self> {
        let kind = match event {
            EventKind::Ordered { .. } => Self::Ordered,
            EventKind::Cancelled => Self::Cancelled,
            EventKind::Retrying { .. } => Self::Retrying,
            EventKind::Failed { tried: true, .. } => Self::Failed,
            EventKind::Failed { tried: false, .. } => Self::FailedUntried,
            EventKind::Deleting => Self::Deleting,
            EventKind::DeleteFailed(_) => Self::DeleteFailed,
            EventKind::DeleteRefused(_) => Self::DeleteRefused,
            EventKind::Vanished => Self::Vanished,
            EventKind::Absent(_) => Self::Absent,
            EventKind::Stalled { .. } => Self::Stalled,
            EventKind::NeverJoined => Self::NeverJoined,
            EventKind::Paused { .. } => Self::Paused,
            EventKind::Mismatch(_) => Self::IdMismatch,
            EventKind::Notice(_) => Self::Notice,
            EventKind::CloudDown(_) => Self::CloudDown,
            EventKind::CloudUp => Self::CloudUp,
            EventKind::Replacing { .. } => Self::Replacing,
            EventKind::Replaced { .. } => Self::Replaced,
            EventKind::ReplacementCancelled => Self::ReplacementCancelled,
            EventKind::ReplacementGivenUp { .. } => Self::ReplacementGivenUp,
            _ => return None,
        };
        Some(kind)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}
