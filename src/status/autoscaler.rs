//! What the autoscaler says of itself in its status ConfigMap, and what that means for each group.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{some_of, span};
use super::{GroupReport, MemberReport, Status};
use crate::model::Text;

/// With the autoscaler's default flags.
pub const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(30);
/// The autoscaler writes in each loop, so a status that lags its calls by more is another's.
const MOST_LAG: SignedDuration = SignedDuration::from_mins(10);
/// The first lists of a large cluster take less.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerReport {
    /// Why davit does not know the rest.
    pub unknown: Option<String>,
    pub time: Option<Timestamp>,
    /// It has not finished a loop since it started, at `time`.
    pub initializing: bool,
    /// So many Nodes are unready that it scales nothing.
    pub cluster_unhealthy: bool,
    /// By id.
    pub members: BTreeMap<Text, MemberHealth>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberHealth {
    pub unhealthy: bool,
    /// The failure after which the autoscaler avoids it for now.
    pub backoff: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    time: String,
    autoscaler_status: String,
    cluster_wide: Conditions,
    node_groups: Vec<Conditions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Conditions {
    name: String,
    health: Condition,
    scale_up: Condition,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    status: String,
    backoff_info: BTreeMap<String, String>,
}

impl AutoscalerReport {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self {
            unknown: Some(why.into()),
            ..Self::default()
        }
    }

    pub fn parse(text: &str) -> Self {
        let written: Written = serde_saphyr::from_str(text).unwrap_or_default();
        // It ends with the name of the zone, which adds nothing to the offset.
        let (time, _) = written.time.rsplit_once(' ').unwrap_or_default();
        let Ok(time) = Timestamp::strptime("%F %T%.f %z", time) else {
            return Self::unknown("its status is not in the form that it has had since 1.30");
        };
        let health = |mut group: Conditions| {
            let error = group.scale_up.backoff_info.remove("errorMessage");
            let health = MemberHealth {
                unhealthy: group.health.status == "Unhealthy",
                backoff: (group.scale_up.status == "Backoff").then(|| error.unwrap_or_default()),
            };
            (group.name.into(), health)
        };
        Self {
            unknown: None,
            time: Some(time),
            initializing: written.autoscaler_status == "Initializing",
            cluster_unhealthy: written.cluster_wide.health.status == "Unhealthy",
            members: written.node_groups.into_iter().map(health).collect(),
        }
    }

    pub fn unless_stale(&self, last_call: Option<Timestamp>) -> Self {
        match self.time.zip(last_call) {
            Some((time, call)) if call.duration_since(time) > MOST_LAG => Self::unknown(format!(
                "its status is {} older than its last call; check --autoscaler-status",
                span(time, call)
            )),
            _ => self.clone(),
        }
    }

    /// Why the autoscaler would not ask for this member, with a label for metrics.
    pub fn avoids(&self, member: &MemberReport) -> Option<(&'static str, String)> {
        match self.members.get(&member.id)? {
            MemberHealth {
                unhealthy: true, ..
            } => {
                let why = "the autoscaler calls it unhealthy, for its unready or missing Nodes";
                Some(("unhealthy", why.to_owned()))
            }
            MemberHealth { backoff, .. } => {
                let error = backoff.as_ref()?;
                Some((
                    "backoff",
                    format!("the autoscaler backs off after: {error}"),
                ))
            }
        }
    }

    /// The group has room, but only in members that the autoscaler avoids.
    pub fn holds_back(&self, group: &GroupReport) -> bool {
        let mut open = group.members.iter().filter(|it| it.room > 0).peekable();
        open.peek().is_some() && open.all(|it| self.avoids(it).is_some())
    }

    pub fn may_back_off(&self, group: &GroupReport, now: Timestamp) -> bool {
        let is_recent = |last| now.duration_since(last) < LONGEST_BACKOFF;
        self.unknown.is_some() && group.failing.is_some_and(|it| is_recent(it.last))
    }
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let autoscaler = &status.autoscaler;
    let now = status.fleet.time;
    let mut findings = Vec::new();

    if let Some(started) = autoscaler.time
        && autoscaler.initializing
        && status.fleet.last_refresh.is_none()
        && now.duration_since(started) > LONGEST_START
    {
        let time = span(started, now);
        let finding = FindingKind::AutoscalerNotStarted
            .problem("The autoscaler has never started")
            .because(format!(
                "it has been initializing for {time}, and scales nothing"
            ))
            .then(
                "Look in its log for a resource that it is forbidden to list or that the cluster \
                 lacks. Grant that permission, or run the release made for the cluster's version.",
            );
        findings.push(finding);
    }
    if !status.fleet.active {
        return findings;
    }

    if autoscaler.cluster_unhealthy {
        let finding = FindingKind::ClusterUnhealthy
            .problem("The autoscaler scales nothing, since too many Nodes are unready")
            .then("Repair or delete them, or raise its --ok-total-unready-count.");
        findings.push(finding);
    }
    for group in &status.fleet.groups {
        findings.extend(known_backoff(autoscaler, group));
        findings.extend(possible_backoff(autoscaler, group, now));
    }
    findings
}

fn known_backoff(autoscaler: &AutoscalerReport, group: &GroupReport) -> Option<Finding> {
    let open = group.members.iter().filter(|member| member.room > 0);
    let avoided = open
        .filter_map(|member| Some((&*member.id, autoscaler.avoids(member)?.1)))
        .collect_vec();
    let (_, why) = avoided.first()?;
    let ids = some_of(avoided.iter().map(|(id, _)| *id), avoided.len());

    let kind = FindingKind::AutoscalerBackoff;
    if autoscaler.holds_back(group) {
        let finding = kind.problem(format!("Group {} cannot grow for now", group.name));
        return Some(finding.then(format!("For {ids}, {why}")));
    }
    let finding = kind.warning(format!("Group {} does not grow in {ids}", group.name));
    Some(finding.because(why))
}

fn possible_backoff(
    autoscaler: &AutoscalerReport,
    group: &GroupReport,
    now: Timestamp,
) -> Option<Finding> {
    let (why, failing) = autoscaler.unknown.as_ref().zip(group.failing)?;
    if !autoscaler.may_back_off(group, now) {
        return None;
    }

    let ago = span(failing.last, now);
    let finding = FindingKind::AutoscalerBackoff
        .warning(format!(
            "The last order of group {} failed {ago} ago",
            group.name
        ))
        .then(format!(
            "The autoscaler may back off for up to 30 min. davit cannot tell whether it does: {why}"
        ));
    Some(finding)
}
