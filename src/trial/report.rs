//! The result of a trial.

use serde::Serialize;

use super::compare::Difference;

#[derive(Default)]
pub struct TrialReport {
    pub milestones: Vec<Milestone>,
    pub differences: Vec<Difference>,
    /// The other Node whose pod the test pod has reached.
    pub reached_node: Option<String>,
    /// Why the trial did not complete.
    pub failure: Option<String>,
    /// What the clean-up has left behind, each with the reason.
    pub leftovers: Vec<String>,
}

/// The moment at which the trial reached a stage.
#[derive(Serialize)]
pub struct Milestone {
    #[serde(rename = "name")]
    pub stage: Stage,
    /// The time since the trial began.
    pub seconds: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// The cloud has accepted the order.
    Accepted,
    /// The cloud reports the machine as running.
    Running,
    /// The machine's Node exists.
    Registered,
    /// The Node is Ready, and has been compared with its template.
    Ready,
    /// The test pod has passed.
    Tested,
    /// The machine has been deleted.
    Removed,
}

impl TrialReport {
    pub fn has_reached(&self, stage: Stage) -> bool {
        let mut milestones = self.milestones.iter();
        milestones.any(|milestone| milestone.stage == stage)
    }

    pub fn mismatch_count(&self) -> usize {
        self.differences
            .iter()
            .filter(|difference| difference.is_mismatch)
            .count()
    }

    pub fn has_passed(&self) -> bool {
        self.failure.is_none() && self.mismatch_count() == 0
    }
}
