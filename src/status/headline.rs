//! The first line of the status: whether this replica is active, and whether the cluster can grow.

use super::finding::{Finding, FindingKind};
use super::words::{count, some_of, span};
use super::{GroupReport, Level, Status};

/// `findings` must be sorted with the worst first.
pub(super) fn headline(status: &Status, findings: &[Finding]) -> String {
    let fleet = &status.fleet;
    let Some(last_refresh) = fleet.last_refresh else {
        let uptime = span(status.started, fleet.time);
        return format!("Standby: no autoscaler has called since davit started {uptime} ago.");
    };

    let ago = span(last_refresh, fleet.time);
    if !fleet.active {
        return format!("Standby: the autoscaler last called {ago} ago.");
    }
    format!(
        "Active: the autoscaler called {ago} ago. {}.",
        outlook(status, findings)
    )
}

fn outlook(status: &Status, findings: &[Finding]) -> String {
    if status.autoscaler.cluster_unhealthy {
        return "It has stopped scaling because too many Nodes are NotReady".to_owned();
    }

    let mut sentences = about_the_cluster(status, findings);
    sentences.extend(about_groups(status));
    if !sentences.is_empty() {
        return sentences.join(". ");
    }

    if status.fleet.groups.is_empty() {
        return "No group is configured".to_owned();
    }
    match findings.first() {
        Some(worst) if worst.level == Level::Problem => worst.summary.clone(),
        _ => "Every group can grow".to_owned(),
    }
}

fn about_the_cluster(status: &Status, findings: &[Finding]) -> Vec<String> {
    let mut sentences = Vec::new();

    for finding in findings {
        if matches!(
            finding.kind,
            FindingKind::Paused | FindingKind::PodsFitNoGroup | FindingKind::PodsHeldBack
        ) {
            sentences.push(finding.summary.clone());
        }
    }
    for cloud in &status.fleet.clouds {
        if cloud.error.is_some() {
            sentences.push(format!("API calls to cloud {} are failing", cloud.name));
        }
    }

    let being_created = status.fleet.machines_being_created();
    if being_created > 0 {
        sentences.push(format!("{} on the way", count(being_created, "machine")));
    }
    sentences
}

fn about_groups(status: &Status) -> Vec<String> {
    let fleet = &status.fleet;
    let autoscaler = &status.autoscaler;
    let is_idle = fleet.machines_being_created() == 0;

    let mut sentences = Vec::new();
    let mut add = |start: &str, applies: &dyn Fn(&GroupReport) -> bool| {
        let names: Vec<&str> = fleet
            .groups
            .iter()
            .filter(|group| applies(group))
            .map(|group| &*group.name)
            .collect();
        match names.len() {
            0 => {}
            1 => sentences.push(format!("{start} group {}", names[0])),
            total => sentences.push(format!("{start} groups {}", some_of(names, total))),
        }
    };

    add("No more machines can be added to", &|group| {
        group.is_full() && !group.capped
    });
    add("The spend cap blocks scale-up of", &|group| {
        group.is_full() && group.capped
    });
    add("The autoscaler is skipping", &|group| {
        autoscaler.avoids_all_of(group)
    });
    add(
        "After failed orders, the autoscaler may be backing off from",
        &|group| group.can_grow() && is_idle && autoscaler.may_back_off(group, fleet.time),
    );
    add("The minimum size is not met in", &|group| {
        group.size < group.min_size
    });
    sentences
}
