//! The metrics that describe one moment. Each scrape makes them anew, so no series outlives its subject.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prometheus::{CounterVec, GaugeVec, Opts};
use strum::VariantArray;

use super::{Sink, hand_over};
use crate::model::Drift;
use crate::status::{GroupReport, MemberReport, Report, STATES, STEPS, Status};

const LEFTOVER_KINDS: [&str; 3] = ["machine", "address", "placement-group"];

pub struct Gauges<'s>(Sink<'s>);

impl<'s> Gauges<'s> {
    /// Hands over one gauge at a time, since all of them together can take tens of megabytes.
    pub fn of(status: &Status, sink: Sink<'s>) {
        let gauges = Self(sink);
        gauges.process(status);
        gauges.clouds(&status.fleet);
        gauges.groups(&status.fleet);
        gauges.members(&status.fleet);
        gauges.autoscaler(status);
        gauges.costs(&status.fleet);
        gauges.replacements(&status.fleet);
        gauges.bills(&status.fleet);
        gauges.pods(status);
    }

    fn add<'a, const N: usize>(
        &self,
        name: &str,
        labels: [&str; N],
        help: &str,
        series: impl IntoIterator<Item = ([&'a str; N], impl Into<f64>)>,
    ) {
        let gauge = GaugeVec::new(Opts::new(name, help), &labels).inspect(|gauge| {
            for (values, value) in series {
                gauge.with_label_values(&values).add(value.into());
            }
        });
        hand_over(gauge, self.0);
    }

    fn process(&self, status: &Status) {
        self.add(
            "davit_build_info",
            ["version"],
            "Always 1.",
            [([status.version.as_str()], 1)],
        );
        self.add(
            "davit_active",
            [],
            "1 while this replica's autoscaler leads, 0 on standby.",
            [([], status.fleet.active)],
        );
        self.add(
            "davit_last_refresh_timestamp_seconds",
            [],
            "When an autoscaler last began a loop here, or 0.",
            [([], status.fleet.last_refresh.map_or(0.0, seconds))],
        );
        let mut reloads = BTreeMap::from([("config", true)]);
        reloads.extend((status.reloads.iter()).map(|last| (&*last.what, last.error.is_none())));
        self.add(
            "davit_reload_ok",
            ["what"],
            "0 while the newest version of a file is refused.",
            reloads.into_iter().map(|(what, ok)| ([what], ok)),
        );
        self.add(
            "davit_priorities_ok",
            [],
            "0 while davit cannot keep the priority expander's ConfigMap current.",
            (status.priorities.as_ref()).map(|it| ([], it.error.is_none())),
        );
        self.add(
            "davit_tls_certificate_expiry_timestamp_seconds",
            [],
            "When the server's certificate expires.",
            status.certificate_expiry.map(|end| ([], seconds(end))),
        );
    }

    fn clouds(&self, report: &Report) {
        let clouds = || report.clouds.iter();
        self.add(
            "davit_cloud_up",
            ["cloud"],
            "1 if the cloud has been listed and its last listing or look-up succeeded.",
            clouds().map(|cloud| {
                let up = cloud.error.is_none() && cloud.confirmed.is_some();
                ([&*cloud.name], up)
            }),
        );
        self.add(
            "davit_inventory_age_seconds",
            ["cloud"],
            "Time since the cloud last confirmed the list of machines.",
            clouds().filter_map(|cloud| {
                let age = report.time.duration_since(cloud.confirmed?);
                Some(([&*cloud.name], age.as_secs_f64().max(0.0)))
            }),
        );
        let budgets = || {
            clouds().flat_map(|cloud| {
                (cloud.budgets.iter()).map(|budget| ([&*cloud.name, &*budget.name], budget))
            })
        };
        self.add(
            "davit_api_budget_remaining",
            ["cloud", "budget"],
            "Calls left in an API budget, as the cloud last reported.",
            budgets().map(|(labels, budget)| (labels, budget.remaining)),
        );
        self.add(
            "davit_api_budget_limit",
            ["cloud", "budget"],
            "The size of an API budget.",
            budgets().map(|(labels, budget)| (labels, budget.limit)),
        );
        let leftovers = || report.leftovers.iter();
        self.add(
            "davit_leftovers",
            ["cloud", "kind"],
            "Things with the cluster's mark that no group accounts for.",
            clouds()
                .flat_map(|cloud| LEFTOVER_KINDS.map(|kind| ([&*cloud.name, kind], 0)))
                .chain(leftovers().map(|left| ([&*left.cloud, &*left.kind], 1))),
        );
        self.add(
            "davit_leftover_hourly_cost",
            ["cloud"],
            "What the leftovers cost an hour.",
            clouds()
                .map(|cloud| ([&*cloud.name], 0.0))
                .chain(leftovers().filter_map(|left| Some(([&*left.cloud], left.hourly_price?)))),
        );
    }

    fn groups(&self, report: &Report) {
        let groups = || report.groups.iter();
        self.add(
            "davit_group_min_size",
            ["group"],
            "The group's minimum, as its schedule or a reservation may have raised it.",
            groups().map(|group| ([&*group.name], group.min_size)),
        );
        self.add(
            "davit_group_max_size",
            ["group"],
            "The group's maxSize.",
            groups().map(|group| ([&*group.name], group.max_size)),
        );
        self.add(
            "davit_paused_since_timestamp_seconds",
            ["group", "by"],
            "When the group was paused, and by whom. A group that is not paused has no series.",
            groups().filter_map(|group| {
                let pause = group.pause.as_ref()?;
                Some(([&*group.name, &*pause.by], pause.since.map_or(0.0, seconds)))
            }),
        );
        self.add(
            "davit_group_members",
            ["group"],
            "How many members the group has. With requirements, it can be none.",
            groups().map(|group| ([&*group.name], group.members.len() as f64)),
        );
        self.add(
            "davit_group_failing_seconds",
            ["group"],
            "For how long one order after another has failed, with no machine coming up.",
            groups().map(|group| {
                let time = group.failing.map(|it| it.last.duration_since(it.since));
                ([&*group.name], time.unwrap_or_default().as_secs_f64())
            }),
        );
        self.add(
            "davit_unjoined_machines",
            ["group"],
            "Machines that have run for five minutes with no Node.",
            groups().map(|group| ([&*group.name], group.unjoined)),
        );
        self.add(
            "davit_drifted_machines",
            ["group", "reason"],
            "Machines that differ from what their group would order now.",
            groups().flat_map(|group| {
                let count = |reason| group.drifted.get(reason).copied().unwrap_or(0);
                Drift::VARIANTS
                    .iter()
                    .map(move |reason| ([&*group.name, reason.name()], count(reason)))
            }),
        );
    }

    fn autoscaler(&self, status: &Status) {
        let members = status.fleet.groups.iter().flat_map(labelled_members);
        self.add(
            "davit_member_avoided",
            ["group", "member", "reason"],
            "1 while the autoscaler's status says `backoff` or `unhealthy` of the member.",
            members.filter_map(|([group, id], member)| {
                Some(([group, id, status.autoscaler.avoids(member)?.0], 1))
            }),
        );
    }

    fn costs(&self, report: &Report) {
        let groups = || report.groups.iter().map(|group| ([&*group.name], group));
        self.add(
            "davit_cluster_hourly_cost",
            [],
            "What the cluster's machines cost an hour, with those that are in no group.",
            [([], report.hourly_cost)],
        );
        self.add(
            "davit_cluster_max_hourly_cost",
            [],
            "The cluster's maxHourlyCost.",
            report.max_hourly_cost.map(|cap| ([], cap)),
        );
        self.add(
            "davit_group_hourly_cost",
            ["group"],
            "What the group's machines cost an hour.",
            groups().map(|(labels, group)| (labels, group.hourly_cost)),
        );
        self.add(
            "davit_group_max_hourly_cost",
            ["group"],
            "The group's maxHourlyCost.",
            groups().filter_map(|(labels, group)| Some((labels, group.max_hourly_cost?))),
        );
        self.add(
            "davit_group_capped",
            ["group", "members"],
            "1 while a spend cap keeps the group from buying `all` its members, or `some` likely ones.",
            groups().flat_map(|([name], group)| {
                let can_buy = group.next.is_some();
                [("all", !can_buy), ("some", can_buy)]
                    .map(|(members, applies)| ([name, members], group.capped && applies))
            }),
        );
        self.add(
            "davit_next_hourly_price",
            ["group", "member"],
            "The price of the member that the group would buy next.",
            groups().filter_map(|([name], group)| {
                let next = group.next.as_ref()?;
                Some(([name, &*next.member], next.hourly_price?))
            }),
        );
    }

    /// The fleet adds these up, since a machine may come and go between two scrapes.
    fn bills(&self, report: &Report) {
        let add = |name: &str, help: &str, amount: fn(&GroupReport) -> f64| {
            let counter = CounterVec::new(Opts::new(name, help), &["group"]).inspect(|counter| {
                for group in &report.groups {
                    counter
                        .with_label_values(&[&*group.name])
                        .inc_by(amount(group));
                }
            });
            hand_over(counter, self.0);
        };
        add(
            "davit_billed_cost_total",
            "What the group's machines have been billed, by the cloud's rules.",
            |group| group.billed,
        );
        add(
            "davit_saved_cost_total",
            "What the machines that consolidation took away would have cost, less their successors.",
            |group| group.saved,
        );
    }

    fn pods(&self, status: &Status) {
        self.add(
            "davit_pending_pods",
            ["state"],
            "Unschedulable pods: `waiting` for a machine, `held-back`, `unfit` for any group, or `unexamined`.",
            status.pods.pending.into_iter().flat_map(|pending| {
                [
                    (["waiting"], pending.waiting as f64),
                    (["held-back"], pending.held_back as f64),
                    (["unfit"], pending.unfit as f64),
                    (["unexamined"], pending.unexamined as f64),
                ]
            }),
        );

        let resources = || {
            status.pods.usage.iter().flat_map(|(group, usage)| {
                [
                    ([&**group, "cpu"], usage.cpu),
                    ([&**group, "memory"], usage.memory),
                ]
            })
        };
        self.add(
            "davit_group_requested",
            ["group", "resource"],
            "The CPUs and bytes of memory that the pods on the group's Nodes request.",
            resources().map(|(labels, amount)| (labels, amount.requested)),
        );
        self.add(
            "davit_group_allocatable",
            ["group", "resource"],
            "What those Nodes have for pods.",
            resources().map(|(labels, amount)| (labels, amount.allocatable)),
        );
    }

    fn replacements(&self, report: &Report) {
        let groups = || {
            let groups = report.groups.iter();
            groups
                .filter(|group| group.takes_requests)
                .map(|group| &*group.name)
        };
        let rows = || report.replacements.iter();
        self.add(
            "davit_replacements",
            ["group", "step"],
            "Machines that are due for replacement, or being replaced.",
            (groups().flat_map(|group| STEPS.map(|step| ([group, step], 0))))
                .chain(rows().map(|row| ([&*row.group, &*row.step], 1))),
        );
        self.add(
            "davit_replacement_stuck",
            ["group"],
            "1 while a replacement is blocked, has no room or has been given up, or Nodes cannot be read.",
            groups().map(|group| {
                let is_stuck = rows().any(|row| row.stuck && *row.group == *group);
                ([group], is_stuck || report.replacement_problem.is_some())
            }),
        );
    }

    fn members(&self, report: &Report) {
        let members = || report.groups.iter().flat_map(labelled_members);
        self.add(
            "davit_machines",
            ["group", "member", "state"],
            "Machines and open orders.",
            members().flat_map(|([group, id], member)| {
                STATES.map(|state| ([group, id, state], member.count(state)))
            }),
        );
        self.add(
            "davit_member_room",
            ["group", "member"],
            "How many machines the member would order now.",
            members().map(|(labels, member)| (labels, member.room)),
        );
        self.add(
            "davit_member_closed",
            ["group", "member", "reason"],
            "1 while the member takes no orders. An open member has no series.",
            members().filter_map(|([group, id], member)| {
                Some(([group, id, &*member.closed.as_ref()?.reason], 1))
            }),
        );
        self.add(
            "davit_hourly_cost",
            ["group", "member"],
            "What the member's machines cost an hour.",
            members().map(|(labels, member)| (labels, member.hourly_cost)),
        );
        let mut earliest = BTreeMap::new();
        for ([group, id], member) in members() {
            for retirement in &member.retirements {
                let on = earliest.entry([group, id, &*retirement.what]);
                let on = on.or_insert(retirement.on);
                *on = retirement.on.min(*on);
            }
        }
        self.add(
            "davit_retirement_timestamp_seconds",
            ["group", "member", "what"],
            "The announced end of the member's type or image.",
            (earliest.into_iter()).map(|(labels, on)| (labels, seconds(on))),
        );
    }
}

fn labelled_members(group: &GroupReport) -> impl Iterator<Item = ([&str; 2], &MemberReport)> {
    let members = group.members.iter();
    members.map(|member| ([&*group.name, &*member.id], member))
}

fn seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}
