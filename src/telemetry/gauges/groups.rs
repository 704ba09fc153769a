//! Gauges about groups, their members and their pods.

use std::collections::BTreeMap;

use itertools::chain;
use strum::VariantArray;

use super::{Gauges, unix_seconds};
use crate::model::Drift;
use crate::status::{FleetReport, MemberReport, STATES, STEPS, Status};

impl Gauges<'_> {
    pub(super) fn groups(&self, report: &FleetReport) {
        let groups = || report.groups.iter();

        self.add(
            "davit_group_min_size",
            ["group"],
            "The group's `minSize`, or the higher minimum that a schedule or a reservation sets now.",
            groups().map(|group| ([&*group.name], group.min_size)),
        );

        self.add(
            "davit_group_max_size",
            ["group"],
            "The group's `maxSize`.",
            groups().map(|group| ([&*group.name], group.max_size)),
        );

        self.add(
            "davit_paused_since_timestamp_seconds",
            ["group", "by"],
            "The Unix time at which an operator paused the group. Absent unless the group is paused.",
            groups().filter_map(|group| {
                let pause = group.pause.as_ref()?;
                Some(([&*group.name, &*pause.by], pause.since.map_or(0.0, unix_seconds)))
            }),
        );

        self.add(
            "davit_group_members",
            ["group"],
            "The number of members (combinations of machine type and location) in the group. It is 0 \
             if no type meets the group's requirements.",
            groups().map(|group| ([&*group.name], group.members.len() as f64)),
        );

        self.add(
            "davit_group_failing_seconds",
            ["group"],
            "The time from the first to the latest of the group's consecutive failed orders. It \
             returns to 0 when a machine starts, or 35 minutes after the latest failure.",
            groups().map(|group| {
                let duration = group
                    .failing
                    .map(|failing| failing.last.duration_since(failing.since));
                ([&*group.name], duration.unwrap_or_default().as_secs_f64())
            }),
        );

        self.add(
            "davit_unjoined_machines",
            ["group"],
            "Running machines that are more than five minutes old and have never had a Node.",
            groups().map(|group| ([&*group.name], group.unjoined)),
        );

        self.add(
            "davit_drifted_machines",
            ["group", "reason"],
            "Machines that differ from what their group would create now. A machine is counted once \
             for each reason.",
            groups().flat_map(|group| {
                Drift::VARIANTS.iter().map(|reason| {
                    let count = group.drifted.get(reason).copied().unwrap_or(0);
                    ([&*group.name, reason.name()], count)
                })
            }),
        );
    }

    pub(super) fn members(&self, report: &FleetReport) {
        self.add(
            "davit_machines",
            ["group", "member", "state"],
            "Machines and orders by state: `ordered`, `creating`, `running`, `stopped`, `deleting` or \
             `failed`.",
            labelled_members(report).flat_map(|([group, id], member)| {
                STATES.map(|state| ([group, id, state], member.count(state)))
            }),
        );

        self.add(
            "davit_member_room",
            ["group", "member"],
            "The member's remaining capacity: how many more machines davit would order now.",
            labelled_members(report).map(|(labels, member)| (labels, member.room)),
        );

        self.add(
            "davit_member_closed",
            ["group", "member", "reason"],
            "1 while the member is unavailable for orders, otherwise absent. The reason is the class \
             of a cloud error, `unresolved`, `retired`, `other-project`, `never-joins` or \
             `location-down`.",
            labelled_members(report).filter_map(|([group, id], member)| {
                let cause = member.closed.as_ref()?;
                Some(([group, id, &*cause.reason], 1))
            }),
        );

        self.add(
            "davit_hourly_cost",
            ["group", "member"],
            "The hourly cost of the member's machines, at the prices that they are billed. Machines \
             without a price count as 0.",
            labelled_members(report).map(|(labels, member)| (labels, member.hourly_cost)),
        );
    }

    pub(super) fn retirements(&self, report: &FleetReport) {
        let mut earliest = BTreeMap::new();
        for ([group, id], member) in labelled_members(report) {
            for retirement in &member.retirements {
                let date = earliest
                    .entry([group, id, &*retirement.what])
                    .or_insert(retirement.on);
                *date = retirement.on.min(*date);
            }
        }

        self.add(
            "davit_retirement_timestamp_seconds",
            ["group", "member", "what"],
            "The Unix time at which the cloud will stop offering the member's `type` or `image`. \
             Absent unless the cloud has announced one.",
            earliest
                .into_iter()
                .map(|(labels, date)| (labels, unix_seconds(date))),
        );
    }

    pub(super) fn autoscaler(&self, status: &Status) {
        self.add(
            "davit_member_avoided",
            ["group", "member", "reason"],
            "1 while the autoscaler's status ConfigMap reports the member as in `backoff` or \
             `unhealthy`, otherwise absent.",
            labelled_members(&status.fleet).filter_map(|([group, id], member)| {
                let avoidance = status.autoscaler.avoids(member)?;
                Some(([group, id, avoidance.name()], 1))
            }),
        );
    }

    pub(super) fn replacements(&self, report: &FleetReport) {
        let group_names = || {
            report
                .groups
                .iter()
                .filter(|group| group.takes_requests)
                .map(|group| &*group.name)
        };
        let rows = &report.replacements;

        let zeros = group_names().flat_map(|group| STEPS.map(|step| ([group, step], 0)));
        let ones = rows.iter().map(|row| ([&*row.group, &*row.step], 1));
        self.add(
            "davit_replacements",
            ["group", "step"],
            "Machines that are to be replaced, by step: `waiting`, `ordering`, `booting`, `draining` \
             or `deleting`.",
            chain(zeros, ones),
        );

        self.add(
            "davit_replacement_stuck",
            ["group"],
            "1 while a replacement is blocked, lacks capacity or has been given up, or while davit \
             cannot read or patch Nodes, otherwise 0. Replacements that only save money do not count.",
            group_names().map(|group| {
                let is_stuck = rows.iter().any(|row| row.stuck && *row.group == *group);
                ([group], is_stuck || report.replacement_problem.is_some())
            }),
        );
    }

    pub(super) fn pods(&self, status: &Status) {
        self.add(
            "davit_pending_pods",
            ["state"],
            "Unschedulable pods by state: `waiting` for a machine, `held-back` because no machine that \
             fits can be ordered, `unfit` for every group, or `unexamined` because too many different \
             pods are pending. Expendable and DaemonSet pods are not counted.",
            status.pods.pending.into_iter().flat_map(|pending| {
                [
                    (["waiting"], pending.waiting as f64),
                    (["held-back"], pending.held_back as f64),
                    (["unfit"], pending.unfit as f64),
                    (["unexamined"], pending.unexamined as f64),
                ]
            }),
        );

        let mut resources = Vec::new();
        for (group, usage) in &status.pods.usage {
            resources.push(([&**group, "cpu"], usage.cpu));
            resources.push(([&**group, "memory"], usage.memory));
        }
        self.add(
            "davit_group_requested",
            ["group", "resource"],
            "The total requests of the pods on the group's Nodes: `cpu` in cores, and `memory` in bytes.",
            resources.iter().map(|(labels, amount)| (*labels, amount.requested)),
        );
        self.add(
            "davit_group_allocatable",
            ["group", "resource"],
            "The total allocatable resources of the group's Nodes: `cpu` in cores, and `memory` in bytes.",
            resources.iter().map(|(labels, amount)| (*labels, amount.allocatable)),
        );
    }
}

/// Every member, with the values of its `group` and `member` labels.
fn labelled_members(report: &FleetReport) -> impl Iterator<Item = ([&str; 2], &MemberReport)> {
    report.groups.iter().flat_map(|group| {
        group
            .members
            .iter()
            .map(|member| ([&*group.name, &*member.id], member))
    })
}
