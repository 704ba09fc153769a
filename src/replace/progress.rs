//! The step that a replacement is in.
//!
//! It is stored as JSON in an annotation on the old Node, where other releases of davit read it.
//! The serialized names must therefore never change.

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
    /// davit chooses this name before it orders, so that no replica can buy a second successor.
    /// Several old machines may name the same one. A repair or a removal may have none.
    pub successor: Option<MachineName>,
    /// When this attempt began.
    pub began: Timestamp,
    /// When it entered the current step.
    pub since: Timestamp,
    /// How many earlier attempts failed for a cause other than a refusal by the cloud.
    pub failures: u8,
    /// How many earlier attempts the cloud refused.
    pub refusals: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    Ordering {
        member: MemberId,
    },
    Booting {
        /// The fingerprint of the successor's launch configuration.
        #[serde(rename = "make")]
        fingerprint: String,
    },
    Draining,
    GivenUp {
        #[serde(rename = "setback")]
        failure: Failure,
        /// When the backoff ends.
        until: Timestamp,
    },
}

/// Why an attempt was given up. The variants' names are also label values in metrics.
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
pub enum Failure {
    #[display("the cloud did not create its successor")]
    Refused,

    #[display(
        "its successor never became Ready; check the image, the user data and the new Node's taints"
    )]
    NeverReady {
        #[serde(rename = "make")]
        fingerprint: String,
    },

    #[display(
        "its successor has drifted from the config too; look for another tool that changes new \
         machines"
    )]
    StillDrifted {
        #[serde(rename = "make")]
        fingerprint: String,
    },

    #[display("its successor disappeared or stopped accepting pods before the drain")]
    SuccessorLost,

    #[display("other pods took the capacity that its pods needed")]
    RoomTaken,

    #[display("the autoscaler did not drain it; see the autoscaler's log for the cause")]
    NotDrained,

    #[display(
        "its successor did not join either; check that its location can reach the control plane"
    )]
    LocationDown,
}

impl Progress {
    pub fn is_under_way(&self) -> bool {
        self.failure().is_none()
    }

    /// Why the attempt was given up, if it was.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.step {
            Step::GivenUp { failure, .. } => Some(failure),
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

    /// Whether the current step has lasted for at least `time`.
    pub fn has_lasted(&self, time: Duration, now: Timestamp) -> bool {
        later(self.since, time) <= now
    }
}

impl Failure {
    /// The label value in metrics.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// The fingerprint of a launch configuration with which the next successor would fail too.
    pub fn bad_launch_config(&self) -> Option<&str> {
        match self {
            Self::NeverReady { fingerprint } | Self::StillDrifted { fingerprint } => {
                Some(fingerprint)
            }
            _ => None,
        }
    }
}

/// Adds a duration to a time, and saturates where that would overflow.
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
        let common_fields = r#""reason":"drifted","successor":"a-0123456789ab","began":"2027-01-01T00:00:00Z","since":"2027-01-01T00:01:00Z","failures":1,"refusals":2}"#;
        for step in [
            r#""ordering","member":"a""#,
            r#""booting","make":"1f 2""#,
            r#""draining""#,
            r#""given-up","setback":"not-drained","until":"2027-01-02T00:00:00Z""#,
            r#""given-up","setback":"room-taken","until":"2027-01-02T00:00:00Z""#,
            r#""given-up","setback":{"still-drifted":{"make":"1f 2"}},"until":"2027-01-02T00:00:00Z""#,
            r#""given-up","setback":{"never-ready":{"make":"1f 2"}},"until":"2027-01-02T00:00:00Z""#,
        ] {
            let text = format!(r#"{{"step":{step},{common_fields}"#);

            let progress: Progress = serde_json::from_str(&text).unwrap();
            assert_eq!(serde_json::to_string(&progress).unwrap(), text);
        }
    }
}
