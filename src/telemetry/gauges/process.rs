//! Gauges about davit itself and its connections to the clouds.

use std::collections::BTreeMap;

use super::{Gauges, unix_seconds};
use crate::status::{FleetReport, Status};

const LEFTOVER_KINDS: [&str; 4] = ["machine", "address", "placement-group", "firewall"];

impl Gauges<'_> {
    pub(super) fn process(&self, status: &Status) {
        self.add(
            "davit_build_info",
            ["version"],
            "Always 1. The label holds davit's version.",
            [([status.version.as_str()], 1)],
        );

        self.add(
            "davit_active",
            [],
            "1 while the leading autoscaler calls this replica, and 0 while the replica is on standby.",
            [([], status.fleet.active)],
        );

        self.add(
            "davit_last_refresh_timestamp_seconds",
            [],
            "The Unix time at which an autoscaler last began a loop on this replica, or 0 if none has.",
            [([], status.fleet.last_refresh.map_or(0.0, unix_seconds))],
        );

        // The config was valid at the start, so it has a series before its first reload.
        let mut is_valid = BTreeMap::from([("config", true)]);
        for reload in &status.reloads {
            is_valid.insert(&reload.what, reload.error.is_none());
        }
        self.add(
            "davit_reload_ok",
            ["what"],
            "0 while the newest `config` or `certificate` is invalid and davit uses the previous one, \
             otherwise 1.",
            is_valid.into_iter().map(|(what, is_valid)| ([what], is_valid)),
        );

        self.add(
            "davit_priorities_ok",
            [],
            "0 while davit cannot update the priority expander's ConfigMap, otherwise 1. Absent unless \
             davit maintains that ConfigMap.",
            status.priorities.as_ref().map(|priorities| ([], priorities.error.is_none())),
        );

        self.add(
            "davit_tls_certificate_expiry_timestamp_seconds",
            [],
            "The Unix time at which davit's TLS certificate expires. Absent without TLS.",
            status
                .certificate_expiry
                .map(|expiry| ([], unix_seconds(expiry))),
        );
    }

    pub(super) fn clouds(&self, report: &FleetReport) {
        self.add(
            "davit_cloud_up",
            ["cloud"],
            "1 if davit has listed the cloud's machines and its last listing or look-up succeeded, \
             otherwise 0.",
            report.clouds.iter().map(|cloud| {
                let is_up = cloud.error.is_none() && cloud.confirmed.is_some();
                ([&*cloud.name], is_up)
            }),
        );

        self.add(
            "davit_inventory_age_seconds",
            ["cloud"],
            "The time since the cloud last confirmed davit's list of machines.",
            report.clouds.iter().filter_map(|cloud| {
                let age = report.time.duration_since(cloud.confirmed?);
                Some(([&*cloud.name], age.as_secs_f64().max(0.0)))
            }),
        );

        let mut budgets = Vec::new();
        for cloud in &report.clouds {
            for budget in &cloud.budgets {
                budgets.push(([&*cloud.name, &*budget.name], budget));
            }
        }
        self.add(
            "davit_api_budget_remaining",
            ["cloud", "budget"],
            "The API calls left in one of the cloud's rate limits, as the cloud last reported. All \
             clients of the project share it.",
            budgets
                .iter()
                .map(|(labels, budget)| (*labels, budget.remaining)),
        );
        self.add(
            "davit_api_budget_limit",
            ["cloud", "budget"],
            "The total number of API calls that one of the cloud's rate limits allows.",
            budgets
                .iter()
                .map(|(labels, budget)| (*labels, budget.limit)),
        );
    }

    pub(super) fn leftovers(&self, report: &FleetReport) {
        // Every cloud gets its series, even when it has no leftovers.
        let mut counts = Vec::new();
        let mut costs = Vec::new();
        for cloud in &report.clouds {
            counts.extend(LEFTOVER_KINDS.map(|kind| ([&*cloud.name, kind], 0)));
            costs.push(([&*cloud.name], 0.0));
        }

        for leftover in &report.leftovers {
            counts.push(([&*leftover.cloud, &*leftover.kind], 1));
            if let Some(price) = leftover.hourly_price {
                costs.push(([&*leftover.cloud], price));
            }
        }

        self.add(
            "davit_leftovers",
            ["cloud", "kind"],
            "Cloud resources that have this cluster's ownership labels but belong to no group. The \
             kind is `machine`, `address`, `placement-group` or `firewall`.",
            counts,
        );
        self.add(
            "davit_leftover_hourly_cost",
            ["cloud"],
            "The hourly cost of the leftover resources whose price is known.",
            costs,
        );
    }
}
