//! Findings about one group: whether it can grow, and whether it has its minimum size.

use itertools::Itertools;

use super::finding::{Finding, FindingKind};
use super::words::{count, some_of};
use super::{GroupReport, Level, cost};

impl GroupReport {
    /// Whether davit would order a machine of any member now.
    pub(super) fn can_grow(&self) -> bool {
        self.members.iter().any(|member| member.room > 0)
    }

    /// Whether the group cannot grow, for a reason other than a pause.
    pub(super) fn is_full(&self) -> bool {
        !self.can_grow() && self.pause.is_none()
    }

    /// Why an available member has no remaining capacity. The text completes "the group is ...".
    pub(super) fn why_full(&self) -> String {
        if self.pause.is_some() {
            "paused".to_owned()
        } else if self.size >= self.max_size {
            format!("at its maximum of {}", self.max_size)
        } else if self.at_limits {
            "at its CPU or memory `limits`".to_owned()
        } else {
            "waiting for its newest machine to join, or for the outcome of cancelled orders"
                .to_owned()
        }
    }
}

/// `is_active` is false on a standby, whose view of the group's size may be out of date.
pub(super) fn findings(group: &GroupReport, is_active: bool) -> Vec<Finding> {
    let mut findings = Vec::new();

    for problem in &group.problems {
        let summary = format!("Group {} has a configuration problem", group.name);
        findings.push(
            FindingKind::GroupMisconfigured
                .problem(summary)
                .because(problem),
        );
    }
    findings.extend(cost::finding(group));
    findings.extend(unavailable_members(group));
    findings.extend(full(group));
    if is_active {
        findings.extend(below_minimum(group));
    }
    findings
}

fn unavailable_members(group: &GroupReport) -> Option<Finding> {
    let mut ids = Vec::new();
    let mut causes = Vec::new();
    for member in &group.members {
        if let Some(cause) = &member.closed {
            ids.push(&*member.id);
            causes.push(cause);
        }
    }

    let first_cause = causes.first()?;
    let name = &group.name;
    let reasons = causes
        .iter()
        .map(|cause| &cause.reason)
        .sorted()
        .dedup()
        .join(", ");

    if causes.len() == group.members.len() {
        let summary = format!("Group {name} cannot grow ({reasons})");
        let finding = FindingKind::GroupUnavailable.problem(summary);
        return Some(finding.because(&first_cause.message));
    }

    let ids = some_of(ids, causes.len());
    let summary = format!("Group {name} cannot order {ids} ({reasons})");
    let finding = FindingKind::MembersUnavailable.warning(summary);
    Some(finding.followed_by("Its other types and locations are still available."))
}

fn full(group: &GroupReport) -> Option<Finding> {
    // A spend cap, and a group with no available member, have findings of their own.
    let has_available_member = group.members.iter().any(|member| member.closed.is_none());
    if !group.is_full() || group.capped || !has_available_member {
        return None;
    }

    // A group of a fixed size is always full, and is meant to be.
    let level = Level::warning_if(group.min_size != group.max_size);
    let summary = format!("Group {} is {}", group.name, group.why_full());
    let finding = FindingKind::GroupFull.at(level, summary);

    if level == Level::Warning && group.size >= group.max_size {
        return Some(finding.followed_by("Raise `maxSize` if it needs more machines."));
    }
    Some(finding)
}

fn below_minimum(group: &GroupReport) -> Option<Finding> {
    if group.size >= group.min_size {
        return None;
    }

    let finding = FindingKind::BelowMinimum.warning(format!(
        "Group {} has {}, which is below its minimum of {}",
        group.name,
        count(group.size as usize, "machine"),
        group.min_size
    ));
    if group.can_grow() && group.failing.is_none() {
        return Some(finding.followed_by(
            "The autoscaler only adds the missing ones if it runs with --enforce-node-group-min-size.",
        ));
    }
    Some(finding)
}
