//! One thing that an operator should know about, in a short form and in full.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::Level;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub level: Level,
    pub kind: FindingKind,
    /// What is the case, without its cause and its remedy.
    pub summary: String,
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
    /// It is from a later davit.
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
    /// Has the text go on from the summary with a colon.
    pub(super) fn because(mut self, cause: impl Display) -> Self {
        self.text = format!("{}: {cause}", self.summary);
        self
    }

    /// Adds whole sentences.
    pub(super) fn then(mut self, sentences: impl Display) -> Self {
        self.text = format!("{}. {sentences}", self.text.trim_end_matches('.'));
        self
    }
}
