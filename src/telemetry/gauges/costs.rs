//! Metrics about costs and spend caps.

use prometheus::{CounterVec, Opts};

use super::Gauges;
use crate::status::{FleetReport, GroupReport};
use crate::telemetry::publish;

impl Gauges<'_> {
    pub(super) fn costs(&self, report: &FleetReport) {
        let groups = || report.groups.iter();

        self.add(
            "davit_cluster_hourly_cost",
            [],
            "The hourly cost of all machines that davit manages, including those in no group.",
            [([], report.hourly_cost)],
        );

        self.add(
            "davit_cluster_max_hourly_cost",
            [],
            "The cluster's spend cap, `maxHourlyCost`. Absent if there is none.",
            report.max_hourly_cost.map(|cap| ([], cap)),
        );

        self.add(
            "davit_group_hourly_cost",
            ["group"],
            "The hourly cost of the group's machines.",
            groups().map(|group| ([&*group.name], group.hourly_cost)),
        );

        self.add(
            "davit_group_max_hourly_cost",
            ["group"],
            "The group's spend cap, `maxHourlyCost`. Absent if there is none.",
            groups().filter_map(|group| Some(([&*group.name], group.max_hourly_cost?))),
        );

        self.add(
            "davit_group_capped",
            ["group", "members"],
            "1 while a spend cap blocks `all` of the group's available members, or `some` that are \
             in its best tier or have machines, otherwise 0.",
            groups().flat_map(|group| {
                let can_order = group.next.is_some();
                [
                    ([&*group.name, "all"], group.capped && !can_order),
                    ([&*group.name, "some"], group.capped && can_order),
                ]
            }),
        );

        self.add(
            "davit_next_hourly_price",
            ["group", "member"],
            "The hourly price of the member that the group would order next.",
            groups().filter_map(|group| {
                let next = group.next.as_ref()?;
                Some(([&*group.name, &*next.member], next.hourly_price?))
            }),
        );
    }

    /// These are counters whose totals the fleet keeps. Prometheus could not derive them from the
    /// hourly costs, because a machine may come and go between two scrapes.
    pub(super) fn bills(&self, report: &FleetReport) {
        let add_counter = |name: &str, help: &str, amount_of: fn(&GroupReport) -> f64| {
            let counter = CounterVec::new(Opts::new(name, help), &["group"]).inspect(|counter| {
                for group in &report.groups {
                    counter
                        .with_label_values(&[&*group.name])
                        .inc_by(amount_of(group));
                }
            });
            publish(counter, self.sink);
        };

        add_counter(
            "davit_billed_cost_total",
            "The amount billed for the group's machines while this replica was active, calculated by \
             the cloud's billing rules.",
            |group| group.billed,
        );
        add_counter(
            "davit_saved_cost_total",
            "The amount saved by consolidation: what the removed machines would have cost, minus the \
             cost of their successors.",
            |group| group.saved,
        );
    }
}
