//! A finding is one line of the verdict: something that an operator should know about.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::Level;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub level: Level,
    pub kind: FindingKind,
    /// What happened, without the cause or the advice.
    pub summary: String,
    /// The summary, followed by the cause and the advice.
    pub text: String,
}

/// Scripts match on these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Standby,
    LastScaleUp,
    AutoscalerUnknown,
    AutoscalerNotStarted,
    ClusterUnhealthy,
    AutoscalerBackoff,
    CloudFailing,
    CloudNotListed,
    ApiBudgetLow,
    Paused,
    Reserved,
    ControlsUnknown,
    ControlIgnored,
    PodsFitNoGroup,
    PodsHeldBack,
    PodsUnknown,
    GroupLeftOut,
    GroupMisconfigured,
    GroupUnavailable,
    MembersUnavailable,
    GroupFull,
    BelowMinimum,
    SpendCap,
    Notice,
    RecentFailure,
    NeverJoined,
    NodeMismatch,
    Drift,
    Fallback,
    Replacement,
    LocalVolumes,
    ReloadRefused,
    RankingStale,
    CertificateExpiry,
    Leftovers,
    /// A kind that only a later version of davit knows.
    #[default]
    #[serde(other)]
    Other,
}

impl FindingKind {
    pub(super) fn at(self, level: Level, summary: impl Into<String>) -> Finding {
        let summary = summary.into();
        Finding {
            level,
            kind: self,
            text: format!("{summary}."),
            summary,
        }
    }

    pub(super) fn note(self, summary: impl Into<String>) -> Finding {
        self.at(Level::Ok, summary)
    }

    pub(super) fn warning(self, summary: impl Into<String>) -> Finding {
        self.at(Level::Warning, summary)
    }

    pub(super) fn problem(self, summary: impl Into<String>) -> Finding {
        self.at(Level::Problem, summary)
    }
}

impl Finding {
    /// Sets the text to the summary, a colon and the cause.
    pub(super) fn because(mut self, cause: impl Display) -> Self {
        self.text = format!("{}: {cause}", self.summary);
        self
    }

    /// Appends whole sentences to the text.
    pub(super) fn followed_by(mut self, sentences: impl Display) -> Self {
        self.text = format!("{}. {sentences}", self.text.trim_end_matches('.'));
        self
    }
}
