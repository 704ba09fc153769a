//! Answers "why is no node coming?" from a status.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::finding::FindingKind::*;
use super::finding::{Finding, FindingKind};
use super::words::{self, count, some_of, span};
use super::{
    GroupReport, Leftover, Level, MachineReport, Status, autoscaler, controls, cost, pods,
    replacement, volumes,
};

/// How long a failure stays in the verdict. It stays longer in the history.
const RECENT: SignedDuration = SignedDuration::from_mins(15);
const CERTIFICATE_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
const LOOK_ELSEWHERE: &str = "If a pod stays pending, `davit why pod` says why.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub level: Level,
    pub headline: String,
    /// The worst first.
    pub findings: Vec<Finding>,
}

impl Verdict {
    pub fn of(status: &Status) -> Self {
        let mut verdict = Self::default();
        verdict.judge_leadership(status);
        verdict.findings.extend(controls::findings(status));
        verdict.findings.extend(pods::findings(status));
        verdict.judge_clouds(status);
        for group in &status.fleet.groups {
            verdict.judge_group(group);
            if status.fleet.active {
                verdict.judge_minimum(group);
            }
        }
        for reason in &status.fleet.left_out {
            verdict.add(GroupLeftOut.problem("A group is left out").then(reason));
        }
        verdict.findings.extend(autoscaler::findings(status));
        verdict.judge_history(status);
        verdict.judge_machines(status);
        verdict.findings.extend(replacement::findings(status));
        verdict.findings.extend(volumes::findings(status));
        verdict.judge_upkeep(status);

        verdict.findings.sort_by_key(|found| Reverse(found.level));
        let worst = verdict.findings.first();
        verdict.level = worst.map_or(Level::Ok, |worst| worst.level);
        verdict.headline = headline(status, &verdict.findings);
        verdict
    }

    fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    fn judge_leadership(&mut self, status: &Status) {
        if !status.fleet.active {
            let remedy = "With several replicas, ask the one that the autoscaler's leader calls. \
                Otherwise read the autoscaler's log, and check the address and certificates in its \
                --cloud-config.";
            let finding = Standby.warning("A standby orders nothing and does not poll");
            return self.add(finding.then(remedy));
        }
        if on_the_way(status) > 0 || !status.fleet.groups.iter().any(has_room) {
            return;
        }

        let ago = |then| span(then, status.fleet.time);
        let asked = match status.last_scale_up {
            Some(then) => format!("davit was last asked to scale up {} ago", ago(then)),
            None => format!(
                "davit was never asked to scale up since it started {} ago",
                ago(status.started)
            ),
        };
        if status
            .pods
            .pending
            .is_none_or(|pending| pending.waiting > 0)
        {
            self.add(LastScaleUp.note(asked).then(LOOK_ELSEWHERE));
        }
        if let Some(why) = &status.autoscaler.unknown {
            let finding =
                AutoscalerUnknown.note("The autoscaler's backoff and health are not known");
            self.add(finding.because(why));
        }
    }

    fn judge_clouds(&mut self, status: &Status) {
        for cloud in &status.fleet.clouds {
            let name = &cloud.name;
            if let Some(error) = &cloud.error {
                let finding = CloudFailing.problem(format!("Calls to cloud {name} fail"));
                self.add(finding.because(error));
            } else if cloud.confirmed.is_none() {
                self.add(CloudNotListed.warning(format!("Cloud {name} has not been listed yet")));
            }

            for budget in &cloud.budgets {
                let (left, limit) = (budget.remaining, budget.limit);
                if left < limit / 10 {
                    let finding = ApiBudgetLow.warning(format!(
                        "Cloud {name} has {left} of {limit} calls left in its {} budget, so davit \
                         slows down",
                        budget.name
                    ));
                    self.add(finding.then("Every client of the project shares it."));
                }
            }
        }
    }

    fn judge_group(&mut self, group: &GroupReport) {
        let name = &group.name;
        for problem in &group.problems {
            let finding = GroupMisconfigured.problem(format!("Group {name} needs a change"));
            self.add(finding.because(problem));
        }
        self.findings.extend(cost::finding(group));

        let members = group.members.iter();
        let closed: Vec<_> = members
            .filter_map(|member| Some((&*member.id, member.closed.as_ref()?)))
            .collect();
        let reasons = closed.iter().map(|(_, why)| &why.reason);
        let reasons = reasons.sorted().dedup().join(", ");
        if let Some((_, first)) = closed.first() {
            if closed.len() == group.members.len() {
                let summary = format!("Group {name} cannot grow ({reasons})");
                return self.add(GroupUnavailable.problem(summary).because(&first.message));
            }
            let ids = some_of(closed.iter().map(|(id, _)| *id), closed.len());
            let summary = format!("Group {name} orders nothing from {ids} ({reasons})");
            self.add(MembersUnavailable.warning(summary));
        }

        if is_full(group) && !group.capped && !group.members.is_empty() {
            // A group of a fixed size is always full, and meant to be.
            let is_fixed = group.min_size == group.max_size;
            let level = if is_fixed { Level::Ok } else { Level::Warning };
            self.add(GroupFull.at(level, format!("Group {name} is {}", why_full(group))));
        }
    }

    fn judge_minimum(&mut self, group: &GroupReport) {
        let (name, size, min) = (&group.name, group.size, group.min_size);
        if size >= min {
            return;
        }

        let summary = format!("Group {name} has {size} of its minimum of {min}");
        let mut finding = BelowMinimum.warning(summary);
        if has_room(group) && group.failing.is_none() {
            finding =
                finding.then("The autoscaler fills it only with --enforce-node-group-min-size.");
        }
        self.add(finding);
    }

    /// The latest of each kind of trouble that nothing else in the status would show.
    fn judge_history(&mut self, status: &Status) {
        let now = status.fleet.time;
        for kind in [
            "failed",
            "order-refused",
            "retrying",
            "never-joined",
            "delete-failed",
            "delete-refused",
            "absent",
            "stalled",
        ] {
            let latest = status
                .history
                .iter()
                .find(|row| row.kind == kind && !row.resolved);
            if let Some(row) = latest.filter(|row| now.duration_since(row.time) < RECENT) {
                let summary = format!("{} had trouble {} ago", row.subject(), span(row.time, now));
                self.add(RecentFailure.warning(summary).because(&row.message));
            }
        }
    }

    fn judge_machines(&mut self, status: &Status) {
        type Test = fn(&MachineReport) -> bool;
        let mut report = |kind: FindingKind, level, applies: Test, what: &str, remedy: &str| {
            let machines = || status.machines.iter().filter(|machine| applies(machine));
            let total = machines().count();
            if total > 0 {
                let names = some_of(machines().map(|machine| &*machine.name), total);
                let summary = format!("{} {what}", count(total, "machine"));
                self.add(kind.at(level, summary).because(names).then(remedy));
            }
        };
        report(
            NeverJoined,
            Level::Problem,
            |machine| machine.unjoined,
            "started but never joined",
            "Check the user data, the join token and the route to the API server.",
        );
        report(
            NodeMismatch,
            Level::Problem,
            |machine| machine.mismatch,
            "with a Node that does not match",
            "Compare the Node's name and spec.providerID with the machine's name and id.",
        );
        report(
            Drift,
            Level::Ok,
            |machine| !machine.drift.is_empty(),
            "drifted from the config",
            "With `replace.drifted`, davit replaces them.",
        );

        let fallback = || status.machines.iter().filter(|machine| machine.fallback);
        if fallback().next().is_some() {
            let premiums = fallback().filter_map(|machine| machine.hourly_premium);
            let premium = premiums.reduce(|sum, premium| sum + premium);
            let cost = premium.map(|sum| format!(", at {}", words::premium(sum)));
            let machines = count(fallback().count(), "machine");
            let cost = cost.unwrap_or_default();
            self.add(Fallback.note(format!("{machines} on a fallback member{cost}")));
        }
    }

    fn judge_upkeep(&mut self, status: &Status) {
        let now = status.fleet.time;
        for reload in &status.reloads {
            if let Some(error) = &reload.error {
                let (what, ago) = (&reload.what, span(reload.time, now));
                let summary = format!(
                    "The new {what} was refused {ago} ago, and the last good one is in use"
                );
                self.add(ReloadRefused.problem(summary).because(error));
            }
        }

        let priorities = status.priorities.as_ref();
        if let Some(error) = priorities.and_then(|priorities| priorities.error.as_ref()) {
            let summary = "The autoscaler chooses by an old ranking, or by none";
            self.add(RankingStale.warning(summary).because(error));
        }

        match status.certificate_expiry {
            Some(end) if end <= now => {
                let summary = format!("davit's certificate expired {} ago", span(end, now));
                self.add(CertificateExpiry.problem(summary));
            }
            Some(end) if end.duration_since(now) < CERTIFICATE_NOTICE => {
                let summary = format!("davit's certificate expires in {}", span(now, end));
                self.add(CertificateExpiry.warning(summary));
            }
            _ => {}
        }

        let leftovers = &status.fleet.leftovers;
        if !leftovers.is_empty() {
            let prices = leftovers.iter().filter_map(|left| left.hourly_price);
            let cost = prices.reduce(|sum, price| sum + price);
            let cost = cost.map(|cost| format!(", costing {cost:.4} an hour"));
            let summary = format!(
                "{} in no group{}",
                count(leftovers.len(), "leftover"),
                cost.unwrap_or_default()
            );
            self.add(Leftovers.warning(summary).then(advice_on(leftovers)));
        }

        for group in &status.fleet.groups {
            let members = group.members.iter();
            let notices = members.flat_map(|member| &member.notices);
            for notice in notices.chain(&group.notices).sorted().dedup() {
                let summary = format!("Group {} has a notice", group.name);
                self.add(Notice.warning(summary).because(notice));
            }
        }
    }
}

/// Only the autoscaler's calls show Nodes, so a machine with none may have one all the same.
fn advice_on(leftovers: &[Leftover]) -> String {
    let rename = "If their group was renamed, list its old name in `formerNames`";
    let purge = "`davit purge --group NAME` removes those of a group that is no longer configured";
    match leftovers.iter().filter(|it| it.node.is_some()).count() {
        0 if leftovers.iter().all(|it| it.kind != "machine") => format!("{purge}."),
        0 => format!("{rename}; otherwise drain any Nodes that they have. Then {purge}."),
        nodes => format!(
            "They run {}. {rename}; otherwise drain those Nodes before you remove anything.",
            count(nodes, "Node")
        ),
    }
}

fn headline(status: &Status, findings: &[Finding]) -> String {
    let fleet = &status.fleet;
    let Some(last_call) = fleet.last_refresh else {
        let age = span(status.started, fleet.time);
        return format!("Standby: no autoscaler has called since davit started {age} ago.");
    };
    let last_call = span(last_call, fleet.time);
    if !fleet.active {
        return format!("Standby: the autoscaler last called {last_call} ago.");
    }
    let coming = on_the_way(status);
    let full = fleet.groups.iter().filter(|group| is_full(group));
    let (capped, full): (Vec<_>, Vec<_>) = full.partition(|group| group.capped);
    let failing = fleet.clouds.iter().filter(|cloud| cloud.error.is_some());

    let mut outlook = Vec::new();
    for finding in findings {
        if matches!(finding.kind, Paused | PodsFitNoGroup | PodsHeldBack) {
            outlook.push(finding.summary.clone());
        }
    }
    outlook.extend(failing.map(|cloud| format!("Cloud {} is failing", cloud.name)));
    outlook.extend((coming > 0).then(|| format!("{} on the way", count(coming, "machine"))));
    let autoscaler = &status.autoscaler;
    let those =
        |test: &dyn Fn(&GroupReport) -> bool| fleet.groups.iter().filter(|it| test(it)).collect();
    for (words, groups) in [
        ("No room in", full),
        ("The spend cap holds back", capped),
        (
            "The autoscaler avoids",
            those(&|it| autoscaler.holds_back(it)),
        ),
        (
            "After failed orders, the autoscaler may be avoiding",
            those(&|it| has_room(it) && coming == 0 && autoscaler.may_back_off(it, fleet.time)),
        ),
        ("Below the minimum:", those(&|it| it.size < it.min_size)),
    ] {
        let names = some_of(groups.iter().map(|it| &*it.name), groups.len());
        outlook.extend((!groups.is_empty()).then(|| format!("{words} {names}")));
    }
    let problem = findings
        .first()
        .filter(|worst| worst.level == Level::Problem);
    let outlook = match problem {
        _ if autoscaler.cluster_unhealthy => "It scales nothing while so many Nodes are unready",
        _ if !outlook.is_empty() => &outlook.join(". "),
        _ if fleet.groups.is_empty() => "No group is configured",
        Some(problem) => &problem.summary,
        None => "Every group can grow",
    };
    format!("Active: the autoscaler called {last_call} ago. {outlook}.")
}

pub(super) fn on_the_way(status: &Status) -> usize {
    let members = status.fleet.groups.iter().flat_map(|group| &group.members);
    members
        .map(|member| member.count("ordered") as usize + member.count("creating") as usize)
        .sum()
}

fn has_room(group: &GroupReport) -> bool {
    group.members.iter().any(|member| member.room > 0)
}

fn is_full(group: &GroupReport) -> bool {
    !has_room(group) && group.pause.is_none()
}

/// Why an open member of this group has no room.
pub(super) fn why_full(group: &GroupReport) -> String {
    if group.pause.is_some() {
        "paused".to_owned()
    } else if group.size >= group.max_size {
        format!("at its maximum of {}", group.max_size)
    } else if group.at_limits {
        "at its `limits`".to_owned()
    } else {
        "waiting for its last machine to join, or for cancelled orders to settle".to_owned()
    }
}
