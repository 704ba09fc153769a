//! The verdict at the top of the status, which answers "why is no Node coming?".
//!
//! Topics with a module of their own produce their findings there. This module has the rest, and
//! puts them all in order.

use std::cmp::Reverse;

use itertools::{Itertools, chain};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingKind};
use super::headline::headline;
use super::words::{self, count, some_of, span};
use super::{
    GroupReport, Leftover, Level, MachineReport, Status, autoscaler, controls, groups, history,
    pods, replacement, volumes,
};

/// How long before its expiry the certificate gets a warning.
const CERTIFICATE_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub level: Level,
    pub headline: String,
    /// Sorted with the worst first.
    pub findings: Vec<Finding>,
}

impl Verdict {
    pub fn of(status: &Status) -> Self {
        let fleet = &status.fleet;

        // The sort is stable, so findings of one level keep this order.
        let mut findings: Vec<Finding> = chain!(
            leadership(status),
            controls::findings(status),
            pods::findings(status),
            clouds(status),
            fleet
                .groups
                .iter()
                .flat_map(|group| groups::findings(group, fleet.active)),
            fleet.left_out.iter().map(|reason| left_out_group(reason)),
            autoscaler::findings(status),
            history::findings(status),
            machines(&status.machines),
            fallbacks(&status.machines),
            replacement::findings(status),
            volumes::findings(status),
            failed_reloads(status),
            stale_ranking(status),
            certificate(status),
            leftovers(&fleet.leftovers),
            fleet.groups.iter().flat_map(notices),
        )
        .collect();
        findings.sort_by_key(|finding| Reverse(finding.level));

        Self {
            level: findings.first().map_or(Level::Ok, |worst| worst.level),
            headline: headline(status, &findings),
            findings,
        }
    }
}

fn leadership(status: &Status) -> Vec<Finding> {
    let fleet = &status.fleet;
    if !fleet.active {
        let finding = FindingKind::Standby
            .warning("This replica is on standby, so it orders no machines and does not poll the clouds")
            .followed_by(
                "If davit has several replicas, check the one that the leading autoscaler calls. \
                 Otherwise read the autoscaler's log, and check the address and certificates in its \
                 --cloud-config.",
            );
        return vec![finding];
    }

    // The remaining notes explain why nothing is happening although a group could grow.
    let mut findings = Vec::new();
    if fleet.machines_being_created() > 0 || !fleet.groups.iter().any(GroupReport::can_grow) {
        return findings;
    }

    let may_have_waiting_pods = status
        .pods
        .pending
        .is_none_or(|pending| pending.waiting > 0);
    if may_have_waiting_pods {
        findings.push(last_scale_up(status));
    }
    if let Some(cause) = &status.autoscaler.unknown {
        let summary = "davit cannot tell whether the autoscaler is backing off from any group";
        findings.push(FindingKind::AutoscalerUnknown.note(summary).because(cause));
    }
    findings
}

fn last_scale_up(status: &Status) -> Finding {
    let now = status.fleet.time;
    let summary = match status.last_scale_up {
        Some(time) => format!(
            "The autoscaler last asked to scale up {} ago",
            span(time, now)
        ),
        None => format!(
            "The autoscaler has never asked to scale up since davit started {} ago",
            span(status.started, now)
        ),
    };

    FindingKind::LastScaleUp
        .note(summary)
        .followed_by("If a pod stays pending, run `davit why pod`.")
}

fn clouds(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();

    for cloud in &status.fleet.clouds {
        let name = &cloud.name;
        if let Some(error) = &cloud.error {
            let summary = format!("API calls to cloud {name} are failing");
            findings.push(FindingKind::CloudFailing.problem(summary).because(error));
        } else if cloud.confirmed.is_none() {
            let summary = format!("davit has not listed the machines in cloud {name} yet");
            findings.push(FindingKind::CloudNotListed.warning(summary));
        }

        for budget in &cloud.budgets {
            if budget.remaining < budget.limit / 10 {
                let summary = format!(
                    "Cloud {name} has {} of {} API calls left in its {} rate limit, so davit is \
                     slowing down",
                    budget.remaining, budget.limit, budget.name
                );
                let advice = "Check the project's other API clients, which share this limit.";
                findings.push(
                    FindingKind::ApiBudgetLow
                        .warning(summary)
                        .followed_by(advice),
                );
            }
        }
    }
    findings
}

fn left_out_group(reason: &str) -> Finding {
    FindingKind::GroupLeftOut
        .problem("A group in the in-tree provider's settings is left out")
        .followed_by(reason)
}

fn machines(machines: &[MachineReport]) -> Vec<Finding> {
    let mut findings = Vec::new();

    if let Some((total, names)) = select(machines, |machine| machine.unjoined) {
        let finding = FindingKind::NeverJoined
            .problem(format!("{total} started but never joined the cluster"))
            .because(names)
            .followed_by("Check the user data, the join token and the route to the API server.");
        findings.push(finding);
    }

    if let Some((total, names)) = select(machines, |machine| machine.mismatch) {
        let finding = FindingKind::NodeMismatch
            .problem(format!("{total} cannot be matched to a Node"))
            .because(names)
            .followed_by(
                "Compare the Node's name and spec.providerID with the machine's name and id.",
            );
        findings.push(finding);
    }

    if let Some((total, names)) = select(machines, |machine| !machine.drift.is_empty()) {
        let finding = FindingKind::Drift
            .note(format!("{total} drifted from the config"))
            .because(names)
            .followed_by("With `replace.drifted`, davit replaces drifted machines.");
        findings.push(finding);
    }
    findings
}

/// If any machines match, returns their number in words, and the first few names.
fn select(
    machines: &[MachineReport],
    is_match: fn(&MachineReport) -> bool,
) -> Option<(String, String)> {
    let matching = || machines.iter().filter(|machine| is_match(machine));
    let total = matching().count();
    if total == 0 {
        return None;
    }

    let names = some_of(matching().map(|machine| &*machine.name), total);
    Some((count(total, "machine"), names))
}

fn fallbacks(machines: &[MachineReport]) -> Option<Finding> {
    let on_fallback = || machines.iter().filter(|machine| machine.fallback);
    let total = on_fallback().count();
    if total == 0 {
        return None;
    }

    let mut summary = format!("{} on a fallback type or location", count(total, "machine"));
    let premiums = on_fallback().filter_map(|machine| machine.hourly_premium);
    if let Some(premium) = premiums.reduce(|sum, premium| sum + premium) {
        summary += &format!(", at {}", words::premium(premium));
    }
    Some(FindingKind::Fallback.note(summary))
}

fn failed_reloads(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();
    for reload in &status.reloads {
        if let Some(error) = &reload.error {
            let summary = format!(
                "The new {} was refused {} ago, so davit still uses the last valid one",
                reload.what,
                span(reload.time, status.fleet.time)
            );
            findings.push(FindingKind::ReloadRefused.problem(summary).because(error));
        }
    }
    findings
}

fn stale_ranking(status: &Status) -> Option<Finding> {
    let error = status.priorities.as_ref()?.error.as_ref()?;
    let summary = "davit cannot update the priority expander's ConfigMap, so the autoscaler may not \
        choose the best machine type";
    Some(FindingKind::RankingStale.warning(summary).because(error))
}

fn certificate(status: &Status) -> Option<Finding> {
    let expiry = status.certificate_expiry?;
    let now = status.fleet.time;

    let finding = if expiry <= now {
        let summary = format!("davit's TLS certificate expired {} ago", span(expiry, now));
        FindingKind::CertificateExpiry.problem(summary)
    } else if expiry.duration_since(now) < CERTIFICATE_NOTICE {
        let summary = format!("davit's TLS certificate expires in {}", span(now, expiry));
        FindingKind::CertificateExpiry.warning(summary)
    } else {
        return None;
    };
    Some(finding.followed_by("Renew it; davit loads the new one without a restart."))
}

fn leftovers(leftovers: &[Leftover]) -> Option<Finding> {
    if leftovers.is_empty() {
        return None;
    }

    let mut summary = format!(
        "{} in no group",
        count(leftovers.len(), "leftover cloud resource")
    );
    let prices = leftovers
        .iter()
        .filter_map(|leftover| leftover.hourly_price);
    if let Some(cost) = prices.reduce(|sum, price| sum + price) {
        summary += &format!(", costing {cost:.4} an hour");
    }
    Some(
        FindingKind::Leftovers
            .warning(summary)
            .followed_by(leftover_advice(leftovers)),
    )
}

fn leftover_advice(leftovers: &[Leftover]) -> String {
    const RENAME: &str = "If their group was renamed, list its old name in `formerNames`";
    const PURGE: &str =
        "`davit purge --group NAME` deletes the resources of a group that is no longer configured";

    let nodes = leftovers
        .iter()
        .filter(|leftover| leftover.node.is_some())
        .count();
    if nodes > 0 {
        return format!(
            "They run {}. {RENAME}; otherwise drain those Nodes before you remove anything.",
            count(nodes, "Node")
        );
    }

    // davit only learns of Nodes from the autoscaler's calls, so a machine may have one all the same.
    if leftovers.iter().any(Leftover::is_machine) {
        return format!("{RENAME}; otherwise drain any Nodes that they have. Then {PURGE}.");
    }
    format!("{PURGE}.")
}

fn notices(group: &GroupReport) -> Vec<Finding> {
    let of_members = group.members.iter().flat_map(|member| &member.notices);
    let summary = format!("Group {} needs attention", group.name);

    chain(of_members, &group.notices)
        .sorted()
        .dedup()
        .map(|notice| FindingKind::Notice.warning(&summary).because(notice))
        .collect()
}
