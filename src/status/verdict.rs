//! Answers "why is no node coming?" from a status.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::words::{self, count, some_of, span};
use super::{
    GroupReport, Leftover, Level, MachineReport, Status, autoscaler, cost, replacement, volumes,
};

/// How long a failure stays in the verdict. It stays longer in the history.
const RECENT: SignedDuration = SignedDuration::from_mins(15);
const CERTIFICATE_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
const LOOK_ELSEWHERE: &str = "If pods wait for a group that has room, ask the autoscaler why: see \
    the events in `kubectl describe pod`, and the ConfigMap cluster-autoscaler-status.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub level: Level,
    pub headline: String,
    /// The worst first.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub level: Level,
    pub text: String,
}

impl Verdict {
    pub fn of(status: &Status) -> Self {
        let mut verdict = Self::default();
        verdict.judge_leadership(status);
        verdict.judge_clouds(status);
        for group in &status.fleet.groups {
            verdict.judge_group(group);
            if status.fleet.active {
                verdict.judge_minimum(group);
            }
        }
        for reason in &status.fleet.left_out {
            verdict.add(Level::Problem, format!("A group is left out. {reason}"));
        }
        verdict.findings.extend(autoscaler::findings(status));
        verdict.judge_history(status);
        verdict.judge_machines(status);
        verdict.findings.extend(replacement::findings(status));
        verdict.findings.extend(volumes::findings(status));
        verdict.judge_upkeep(status);
        verdict.findings.sort_by_key(|found| Reverse(found.level));
        verdict.level = (verdict.findings.first()).map_or(Level::Ok, |worst| worst.level);
        verdict.headline = headline(status, verdict.findings.first());
        verdict
    }

    fn add(&mut self, level: Level, text: String) {
        self.findings.push(Finding { level, text });
    }

    fn judge_leadership(&mut self, status: &Status) {
        let ago = |then| span(then, status.fleet.time);
        if !status.fleet.active {
            let text = "A standby orders nothing and does not poll. With several replicas, ask the \
                one that the autoscaler's leader calls. Otherwise read the autoscaler's log, and \
                check the address and certificates in its --cloud-config.";
            return self.add(Level::Warning, text.to_owned());
        }
        if on_the_way(status) > 0 || !status.fleet.groups.iter().any(has_room) {
            return;
        }
        let asked = match status.last_scale_up {
            Some(then) => format!("davit was last asked to scale up {} ago", ago(then)),
            None => format!(
                "davit was never asked to scale up since it started {} ago",
                ago(status.started)
            ),
        };
        self.add(Level::Ok, format!("{asked}. {LOOK_ELSEWHERE}"));
        if let Some(why) = &status.autoscaler.unknown {
            self.add(
                Level::Ok,
                format!("The autoscaler's backoff and health are not known, since {why}"),
            );
        }
    }

    fn judge_clouds(&mut self, status: &Status) {
        for cloud in &status.fleet.clouds {
            let name = &cloud.name;
            if let Some(error) = &cloud.error {
                let text = format!("Calls to cloud {name} fail: {error}");
                self.add(Level::Problem, text);
            } else if cloud.confirmed.is_none() {
                let text = format!("Cloud {name} has not been listed yet.");
                self.add(Level::Warning, text);
            }
            for budget in &cloud.budgets {
                let (left, limit) = (budget.remaining, budget.limit);
                if left < limit / 10 {
                    let text = format!(
                        "Cloud {name} has {left} of {limit} calls left in its {} budget, so davit \
                         slows down. Every client of the project shares it.",
                        budget.name
                    );
                    self.add(Level::Warning, text);
                }
            }
        }
    }

    fn judge_group(&mut self, group: &GroupReport) {
        let name = &group.name;
        for problem in &group.problems {
            self.add(Level::Problem, format!("Group {name}: {problem}"));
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
                let text = format!("Group {name} cannot grow ({reasons}): {}", first.message);
                return self.add(Level::Problem, text);
            }
            let ids = some_of(closed.iter().map(|(id, _)| *id), closed.len());
            let text = format!("Group {name} orders nothing from {ids} ({reasons}).");
            self.add(Level::Warning, text);
        }
        if !has_room(group) && !group.capped && !group.members.is_empty() {
            // A group of a fixed size is always full, and meant to be.
            let is_fixed = group.min_size == group.max_size;
            let level = if is_fixed { Level::Ok } else { Level::Warning };
            self.add(level, format!("Group {name} is {}.", why_full(group)));
        }
    }

    fn judge_minimum(&mut self, group: &GroupReport) {
        let (name, size, min) = (&group.name, group.size, group.min_size);
        if size < min {
            let hint = match has_room(group) && group.failing.is_none() {
                true => " The autoscaler fills it only with --enforce-node-group-min-size.",
                false => "",
            };
            let text = format!("Group {name} has {size} of its minimum of {min}.{hint}");
            self.add(Level::Warning, text);
        }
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
                let (ago, subject) = (span(row.time, now), row.subject());
                let text = format!("{ago} ago, {subject}: {}", row.message);
                self.add(Level::Warning, text);
            }
        }
    }

    fn judge_machines(&mut self, status: &Status) {
        let mut report = |level, applies: fn(&MachineReport) -> bool, what: &str, remedy: &str| {
            let machines = || status.machines.iter().filter(|machine| applies(machine));
            let total = machines().count();
            if total > 0 {
                let names = some_of(machines().map(|machine| &*machine.name), total);
                let total = count(total, "machine");
                self.add(level, format!("{total} {what}: {names}. {remedy}"));
            }
        };
        report(
            Level::Problem,
            |machine| machine.unjoined,
            "started but never joined",
            "Check the user data, the join token and the route to the API server.",
        );
        report(
            Level::Problem,
            |machine| machine.mismatch,
            "with a Node that does not match",
            "Compare the Node's name and spec.providerID with the machine's name and id.",
        );
        report(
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
            self.add(Level::Ok, format!("{machines} on a fallback member{cost}."));
        }
    }

    fn judge_upkeep(&mut self, status: &Status) {
        let now = status.fleet.time;
        for reload in &status.reloads {
            if let Some(error) = &reload.error {
                let (what, ago) = (&reload.what, span(reload.time, now));
                let text = format!(
                    "The new {what} was refused {ago} ago, and the last good one is in use: {error}"
                );
                self.add(Level::Problem, text);
            }
        }
        if let Some(error) = status.priorities.as_ref().and_then(|it| it.error.as_ref()) {
            let text = format!("The autoscaler chooses by an old ranking, or by none: {error}");
            self.add(Level::Warning, text);
        }
        match status.certificate_expiry {
            Some(end) if end <= now => {
                let text = format!("davit's certificate expired {} ago.", span(end, now));
                self.add(Level::Problem, text);
            }
            Some(end) if end.duration_since(now) < CERTIFICATE_NOTICE => {
                let text = format!("davit's certificate expires in {}.", span(now, end));
                self.add(Level::Warning, text);
            }
            _ => {}
        }
        let leftovers = &status.fleet.leftovers;
        if !leftovers.is_empty() {
            let prices = leftovers.iter().filter_map(|left| left.hourly_price);
            let cost = prices.reduce(|sum, price| sum + price);
            let cost = cost.map(|cost| format!(", costing {cost:.4} an hour"));
            let text = format!(
                "{} in no group{}. {}",
                count(leftovers.len(), "leftover"),
                cost.unwrap_or_default(),
                advice_on(leftovers)
            );
            self.add(Level::Warning, text);
        }
        for group in &status.fleet.groups {
            let members = group.members.iter();
            let notices = members.flat_map(|member| &member.notices);
            for notice in notices.chain(&group.notices).sorted().dedup() {
                self.add(Level::Warning, format!("Group {}: {notice}", group.name));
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

fn headline(status: &Status, worst: Option<&Finding>) -> String {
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
    let full = fleet.groups.iter().filter(|group| !has_room(group));
    let (capped, full): (Vec<_>, Vec<_>) = full.partition(|group| group.capped);
    let failing = fleet.clouds.iter().filter(|cloud| cloud.error.is_some());

    let mut outlook =
        Vec::from_iter(failing.map(|cloud| format!("Cloud {} is failing", cloud.name)));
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
    let problem = worst.filter(|it| it.level == Level::Problem);
    let outlook = match problem {
        _ if autoscaler.cluster_unhealthy => "It scales nothing while so many Nodes are unready",
        _ if !outlook.is_empty() => &outlook.join(". "),
        _ if fleet.groups.is_empty() => "No group is configured",
        Some(problem) => gist(&problem.text),
        None => "Every group can grow",
    };
    format!("Active: the autoscaler called {last_call} ago. {outlook}.")
}

/// A finding without its details and its remedy.
fn gist(text: &str) -> &str {
    let ends = text.match_indices(": ").chain(text.match_indices(". "));
    // A finding about a group begins with its name and a colon.
    let is_name =
        |end: &usize| text.starts_with("Group ") && text[..*end].matches(' ').count() == 1;
    let end = ends.map(|(end, _)| end).filter(|end| !is_name(end)).min();
    text[..end.unwrap_or(text.len())].trim_end_matches('.')
}

fn on_the_way(status: &Status) -> usize {
    let members = status.fleet.groups.iter().flat_map(|group| &group.members);
    members
        .map(|member| member.count("ordered") as usize + member.count("creating") as usize)
        .sum()
}

fn has_room(group: &GroupReport) -> bool {
    group.members.iter().any(|member| member.room > 0)
}

/// Why an open member of this group has no room.
pub(super) fn why_full(group: &GroupReport) -> String {
    if group.size >= group.max_size {
        format!("at its maximum of {}", group.max_size)
    } else if group.at_limits {
        "at its `limits`".to_owned()
    } else {
        "waiting for its last machine to join, or for cancelled orders to settle".to_owned()
    }
}
