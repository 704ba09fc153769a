//! Reads the autoscaler's status ConfigMap, and reports what its backoff and health mean for each group.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::words::{some_of, span};
use super::{GroupReport, MemberReport, Status};
use crate::model::Text;

/// The autoscaler's longest backoff with its default flags.
pub const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(30);
/// The autoscaler writes its status in every loop. One that lags its calls by more than this must
/// have been written by another autoscaler.
const MAX_LAG: SignedDuration = SignedDuration::from_mins(10);
/// Even in a large cluster, the autoscaler lists all objects and starts in less time than this.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerReport {
    /// Why davit has no usable status from the autoscaler. If this is set, the other fields are empty.
    pub unknown: Option<String>,
    /// When the autoscaler wrote its status.
    pub time: Option<Timestamp>,
    /// The autoscaler started at `time`, and has not finished a loop since.
    pub initializing: bool,
    /// So many Nodes are NotReady that the autoscaler has stopped scaling.
    pub cluster_unhealthy: bool,
    /// The health of each member, by id.
    pub members: BTreeMap<Text, MemberHealth>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberHealth {
    pub unhealthy: bool,
    /// The error that made the autoscaler back off from the member.
    pub backoff: Option<String>,
}

/// Why the autoscaler does not ask for machines of a member at present.
#[derive(Clone, Copy, derive_more::Display)]
pub enum Avoidance<'a> {
    #[display("the autoscaler reports it as unhealthy, because its Nodes are NotReady or missing")]
    Unhealthy,
    #[display("the autoscaler is backing off after this error: {error}")]
    Backoff { error: &'a str },
}

/// The YAML document in the status ConfigMap, reduced to what davit uses.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusDocument {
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

impl Avoidance<'_> {
    /// The name in metrics, and in the JSON of `davit why`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unhealthy => "unhealthy",
            Self::Backoff { .. } => "backoff",
        }
    }
}

impl Conditions {
    fn is_unhealthy(&self) -> bool {
        self.health.status == "Unhealthy"
    }

    fn backoff_error(&self) -> Option<String> {
        if self.scale_up.status != "Backoff" {
            return None;
        }

        let error = self.scale_up.backoff_info.get("errorMessage");
        Some(error.cloned().unwrap_or_default())
    }
}

impl AutoscalerReport {
    pub fn unknown(cause: impl Into<String>) -> Self {
        Self {
            unknown: Some(cause.into()),
            ..Self::default()
        }
    }

    pub fn parse(text: &str) -> Self {
        let document: StatusDocument = serde_saphyr::from_str(text).unwrap_or_default();

        // The time ends with the name of its zone, which adds nothing to the offset before it.
        let (time, _zone) = document.time.rsplit_once(' ').unwrap_or_default();
        let Ok(time) = Timestamp::strptime("%F %T%.f %z", time) else {
            return Self::unknown(
                "the autoscaler's status ConfigMap is not in the format of autoscaler 1.30 and later",
            );
        };

        let mut members = BTreeMap::new();
        for node_group in document.node_groups {
            let health = MemberHealth {
                unhealthy: node_group.is_unhealthy(),
                backoff: node_group.backoff_error(),
            };
            members.insert(node_group.name.into(), health);
        }

        Self {
            unknown: None,
            time: Some(time),
            initializing: document.autoscaler_status == "Initializing",
            cluster_unhealthy: document.cluster_wide.is_unhealthy(),
            members,
        }
    }

    /// This report, or an unknown one if it is much older than the autoscaler's last call to davit.
    pub fn unless_stale(&self, last_call: Option<Timestamp>) -> Self {
        if let (Some(written), Some(last_call)) = (self.time, last_call)
            && last_call.duration_since(written) > MAX_LAG
        {
            return Self::unknown(format!(
                "the autoscaler's status ConfigMap is {} older than its last call to davit; check \
                 that --autoscaler-status names the right ConfigMap",
                span(written, last_call)
            ));
        }
        self.clone()
    }

    pub fn avoids(&self, member: &MemberReport) -> Option<Avoidance<'_>> {
        let health = self.members.get(&member.id)?;
        if health.unhealthy {
            return Some(Avoidance::Unhealthy);
        }

        let error = health.backoff.as_deref()?;
        Some(Avoidance::Backoff { error })
    }

    /// Whether the group could grow, but only in members that the autoscaler avoids.
    pub(super) fn avoids_all_of(&self, group: &GroupReport) -> bool {
        group.can_grow() && orderable_members(group).all(|member| self.avoids(member).is_some())
    }

    /// Whether the autoscaler's status is unknown, and an order failed recently enough for a backoff.
    pub(super) fn may_back_off(&self, group: &GroupReport, now: Timestamp) -> bool {
        let failed_recently = group
            .failing
            .is_some_and(|failing| now.duration_since(failing.last) < LONGEST_BACKOFF);
        self.unknown.is_some() && failed_recently
    }
}

fn orderable_members(group: &GroupReport) -> impl Iterator<Item = &MemberReport> {
    group.members.iter().filter(|member| member.room > 0)
}

pub(super) fn findings(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::from_iter(stuck_initializing(status));
    if !status.fleet.active {
        return findings;
    }

    let autoscaler = &status.autoscaler;
    if autoscaler.cluster_unhealthy {
        let finding = FindingKind::ClusterUnhealthy
            .problem("The autoscaler has stopped scaling because too many Nodes are NotReady")
            .followed_by("Repair or delete them, or raise its --ok-total-unready-count.");
        findings.push(finding);
    }

    for group in &status.fleet.groups {
        findings.extend(known_backoff(autoscaler, group));
        findings.extend(possible_backoff(autoscaler, group, status.fleet.time));
    }
    findings
}

fn stuck_initializing(status: &Status) -> Option<Finding> {
    let now = status.fleet.time;
    let started = status.autoscaler.time?;
    let is_stuck = status.autoscaler.initializing
        && status.fleet.last_refresh.is_none()
        && now.duration_since(started) > LONGEST_START;
    if !is_stuck {
        return None;
    }

    let finding = FindingKind::AutoscalerNotStarted
        .problem("The autoscaler has never started")
        .because(format!("it has been initializing for {}, and scales nothing", span(started, now)))
        .followed_by(
            "Look in its log for a resource that it is forbidden to list or that the cluster lacks. \
             Grant that RBAC permission, or run the autoscaler release for the cluster's version.",
        );
    Some(finding)
}

fn known_backoff(autoscaler: &AutoscalerReport, group: &GroupReport) -> Option<Finding> {
    let avoided: Vec<&MemberReport> = orderable_members(group)
        .filter(|member| autoscaler.avoids(member).is_some())
        .collect();
    let avoidance = autoscaler.avoids(avoided.first()?)?;
    let ids = some_of(avoided.iter().map(|member| &*member.id), avoided.len());

    if autoscaler.avoids_all_of(group) {
        let summary = format!("Group {} cannot grow for now", group.name);
        let finding = FindingKind::AutoscalerBackoff.problem(summary);
        return Some(finding.followed_by(format!("For {ids}, {avoidance}")));
    }

    let summary = format!("Group {} cannot use {ids} for now", group.name);
    Some(
        FindingKind::AutoscalerBackoff
            .warning(summary)
            .because(avoidance),
    )
}

fn possible_backoff(
    autoscaler: &AutoscalerReport,
    group: &GroupReport,
    now: Timestamp,
) -> Option<Finding> {
    if !autoscaler.may_back_off(group, now) {
        return None;
    }
    let cause = autoscaler.unknown.as_ref()?;
    let ago = span(group.failing?.last, now);

    let finding = FindingKind::AutoscalerBackoff
        .warning(format!(
            "The last order of group {} failed {ago} ago",
            group.name
        ))
        .followed_by(format!(
            "The autoscaler may back off for up to 30 min. davit cannot check whether it is doing \
             so: {cause}"
        ));
    Some(finding)
}
