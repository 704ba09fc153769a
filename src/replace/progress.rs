//! The step that a replacement is in. It is kept as JSON on the old Node, so it is a stored format.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use crate::model::{MachineName, MemberId, Reason};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    #[serde(flatten)]
    pub step: Step,
    pub reason: Reason,
    /// Chosen before the order, so that no replica can buy a second one. Several old machines may
    /// name the same one. A repair and a removal may have none.
    pub successor: Option<MachineName>,
    pub began: Timestamp,
    /// When it entered its step.
    pub since: Timestamp,
    /// Earlier tries that have cost a machine.
    pub failures: u8,
    /// Earlier tries that the cloud has turned down.
    pub refusals: u8,
}

/// `make` is the fingerprint of what the successor was made of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    Ordering { member: MemberId },
    Booting { make: String },
    Draining,
    GivenUp { setback: Setback, until: Timestamp },
}

#[derive(
    Clone,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantNames,
    derive_more::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Setback {
    #[display("the cloud did not make its successor")]
    Refused,
    #[display(
        "its successor never became Ready; check the image, the user data and the new Node's taints"
    )]
    NeverReady { make: String },
    #[display(
        "its successor differs from the config too; look for another tool that changes new machines"
    )]
    StillDrifted { make: String },
    #[display("its successor was lost")]
    SuccessorLost,
    #[display("other pods took the room for its own")]
    RoomTaken,
    #[display("the autoscaler did not drain it; its log says why")]
    NotDrained,
    #[display("its successor did not join either, so its location may have lost the control plane")]
    LocationDown,
}

impl Progress {
    pub fn is_under_way(&self) -> bool {
        self.setback().is_none()
    }

    /// Why it was given up.
    pub fn setback(&self) -> Option<&Setback> {
        match &self.step {
            Step::GivenUp { setback, .. } => Some(setback),
            _ => None,
        }
    }

    pub fn enter(&self, step: Step, now: Timestamp) -> Self {
        Self {
            step,
            since: whole_seconds(now),
            ..self.clone()
        }
    }

    pub fn has_lasted(&self, time: Duration, now: Timestamp) -> bool {
        later(self.since, time) <= now
    }
}

impl Setback {
    /// A label in metrics.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// What the next successor would fail with too.
    pub fn bad_make(&self) -> Option<&str> {
        match self {
            Self::NeverReady { make } | Self::StillDrifted { make } => Some(make),
            _ => None,
        }
    }
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_keeps_its_stored_form() {
        let rest = r#""reason":"drifted","successor":"a-0123456789ab","began":"2027-01-01T00:00:00Z","since":"2027-01-01T00:01:00Z","failures":1,"refusals":2}"#;
        for step in [
            r#""ordering","member":"a""#,
            r#""booting","make":"1f 2""#,
            r#""draining""#,
            r#""given-up","setback":"not-drained","until":"2027-01-02T00:00:00Z""#,
            r#""given-up","setback":{"never-ready":{"make":"1f 2"}},"until":"2027-01-02T00:00:00Z""#,
        ] {
            let text = format!(r#"{{"step":{step},{rest}"#);
            let progress: Progress = serde_json::from_str(&text).unwrap();
            assert_eq!(serde_json::to_string(&progress).unwrap(), text);
        }
    }
}
