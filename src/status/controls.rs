//! The status's view of the pauses and reservations that operators have set.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{moment, span};
use super::{Status, WatchProblem};
use crate::fleet::{Freshness, Kind, View};
use crate::model::{Controls, Pause, Text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControlsReport {
    /// davit's watch of the ConfigMap is up to date, so a change takes effect within seconds.
    pub current: bool,
    /// Why davit cannot watch the ConfigMap.
    pub problem: Option<WatchProblem>,
    pub pauses: Vec<PauseReport>,
    /// The keys that davit does not understand.
    pub ignored_keys: Vec<String>,
    /// The groups that are paused or reserved, but are not in the config.
    pub unknown_groups: Vec<Text>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PauseReport {
    /// `None` if all groups are paused.
    pub group: Option<Text>,
    #[serde(flatten)]
    pub pause: Pause,
}

impl ControlsReport {
    pub(super) fn of(fleet: View) -> Self {
        let mut report = Self {
            current: *fleet.cluster.freshness(Kind::ConfigMaps) == Freshness::Current,
            problem: WatchProblem::of(fleet, &[Kind::ConfigMaps]),
            ..Self::default()
        };
        let Some(controls) = fleet.cluster.controls() else {
            return report;
        };

        for (group, pause) in controls.pauses(fleet.calendar) {
            report.pauses.push(PauseReport {
                group: group.map(|name| name.text()),
                pause: pause.clone(),
            });
        }
        for name in controls.groups(fleet.calendar) {
            if fleet.groups.get(name).is_none() {
                report.unknown_groups.push(name.text());
            }
        }
        report.ignored_keys.clone_from(&controls.ignored_keys);
        report
    }
}

/// Such as `paused by ops since 2027-01-01 10:00 UTC, for another 50 min`.
pub fn describe_pause(pause: &Pause, now: Timestamp) -> String {
    let mut text = "paused".to_owned();
    if !pause.by.is_empty() {
        text += &format!(" by {}", pause.by);
    }
    if let Some(since) = pause.since {
        text += &format!(" since {}", moment(since));
    }
    if let Some(until) = pause.until {
        text += &format!(", for another {}", span(now, until));
    }
    text
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let controls = &status.fleet.controls;
    let now = status.fleet.time;
    let mut findings = Vec::new();

    for PauseReport { group, pause } in &controls.pauses {
        let state = describe_pause(pause, now);
        let (summary, command) = match group {
            Some(name) if controls.unknown_groups.contains(name) => continue,
            Some(name) => (format!("Group {name} is {state}"), format!("resume {name}")),
            None => (format!("All groups are {state}"), "resume".to_owned()),
        };
        let advice = format!(
            "No machine is added, scaled down or replaced. To end the pause, run `davit {command}`."
        );
        findings.push(FindingKind::Paused.warning(summary).followed_by(advice));
    }

    for group in &status.fleet.groups {
        if let Some(reservation) = &group.reservation {
            findings.push(FindingKind::Reserved.note(format!(
                "Group {} has a minimum size of {}, reserved by {} for another {}",
                group.name,
                reservation.min_size,
                reservation.by,
                span(now, reservation.until)
            )));
        }
    }

    for name in &controls.unknown_groups {
        let summary =
            format!("A pause or reservation names the group {name}, which does not exist");
        let advice =
            format!("Remove it with `davit resume {name}` or `davit reserve {name} --cancel`.");
        findings.push(
            FindingKind::ControlIgnored
                .warning(summary)
                .followed_by(advice),
        );
    }
    for key in &controls.ignored_keys {
        let summary = format!(
            "davit does not understand the key {key} in ConfigMap {}, and ignores it",
            Controls::CONFIG_MAP
        );
        let advice = "Remove the key, and use `davit pause` or `davit reserve` instead.";
        findings.push(
            FindingKind::ControlIgnored
                .warning(summary)
                .followed_by(advice),
        );
    }

    // Outside a cluster there is no ConfigMap, so failing to watch it is not a problem.
    if let Some(problem) = &controls.problem
        && problem.expected
    {
        let summary = "`davit pause`, `resume` and `reserve` have no effect";
        findings.push(
            FindingKind::ControlsUnknown
                .warning(summary)
                .because(&problem.message),
        );
    }
    findings
}
