//! Reads the fleet's state into a [`FleetReport`].

mod groups;
mod machines;

use itertools::Itertools;
use jiff::Timestamp;
use tokio::time::Instant;

use super::words::total;
use super::{
    BudgetReport, CloudReport, ControlsReport, FleetReport, GroupReport, Leftover, MachineReport,
    NextPurchase, ProtectedReport, ReplacementReport, volumes,
};
use crate::engine::Engine;
use crate::fleet::{Member, View};
use crate::model::{Tariff, Text};

/// The fleet, and the calendar time at which it is read.
#[derive(Clone, Copy)]
struct Summary<'a> {
    fleet: View<'a>,
    calendar: Timestamp,
}

impl FleetReport {
    pub fn of(engine: &Engine) -> Self {
        let cluster = engine.config().cluster.clone();
        let calendar = engine.calendar();
        let mut report = engine.inspect(|fleet| Summary { fleet, calendar }.report(cluster));

        // The engine knows these, and the fleet does not.
        report.left_out.clone_from(&engine.config().left_out);
        for cloud in &mut report.clouds {
            for budget in engine.budgets(&cloud.name.clone().into()) {
                cloud.budgets.push(BudgetReport {
                    name: budget.name.to_owned(),
                    remaining: budget.remaining,
                    limit: budget.limit,
                });
            }
        }
        report
    }
}

impl MachineReport {
    /// Every machine and order. Unlike a [`FleetReport`], this grows with the fleet.
    pub fn all(engine: &Engine) -> Vec<Self> {
        let calendar = engine.calendar();
        engine.inspect(|fleet| Summary { fleet, calendar }.machines())
    }
}

impl NextPurchase {
    fn of(member: &Member) -> Self {
        Self {
            member: member.id.text(),
            hourly_price: member.hourly(),
        }
    }
}

impl Summary<'_> {
    /// Converts a time on the fleet's monotonic clock to calendar time.
    fn time_of(self, instant: Instant) -> Timestamp {
        let now = self.fleet.now;
        let time = if instant >= now {
            self.calendar.checked_add(instant - now)
        } else {
            self.calendar.checked_sub(now - instant)
        };
        time.unwrap_or(self.calendar)
    }

    fn report(self, cluster: Text) -> FleetReport {
        let fleet = self.fleet;
        let groups: Vec<GroupReport> = fleet
            .groups
            .in_configured_order()
            .map(|group| self.group(group))
            .collect();

        let mut leftovers = self.leftover_machines();
        let members = || groups.iter().flat_map(|group| &group.members);
        let hourly_cost = total(members().map(|member| member.hourly_cost))
            + total(leftovers.iter().filter_map(|machine| machine.hourly_price));
        let monthly_cost = total(members().map(|member| member.monthly_cost))
            + total(leftovers.iter().filter_map(|machine| machine.monthly_price));
        leftovers.extend(self.leftover_side_resources());

        FleetReport {
            cluster,
            time: self.calendar,
            active: fleet.is_active(),
            last_refresh: fleet
                .leadership
                .last_refresh()
                .map(|instant| self.time_of(instant)),
            clouds: self.clouds(),
            hourly_cost,
            monthly_cost,
            max_hourly_cost: fleet.groups.max_hourly_cost(),
            currency: common_currency(&groups),
            next: self.next_purchase(&groups),
            groups,
            leftovers,
            protected: ProtectedReport::all(fleet),
            protection_problem: volumes::problem(fleet),
            controls: ControlsReport::of(fleet),
            replacements: ReplacementReport::all(fleet),
            replacement_problem: fleet.replacements.problem().map(str::to_owned),
            left_out: Vec::new(),
        }
    }

    fn clouds(self) -> Vec<CloudReport> {
        let mut reports = Vec::new();
        for (name, cloud) in self.fleet.clouds.iter() {
            reports.push(CloudReport {
                name: name.text(),
                kind: cloud.info.dialect.kind.to_owned(),
                confirmed: cloud.view.confirmed.map(|instant| self.time_of(instant)),
                error: cloud.view.error.as_ref().map(ToString::to_string),
                budgets: Vec::new(),
            });
        }
        reports
    }

    /// The best of the groups' next purchases.
    fn next_purchase(self, groups: &[GroupReport]) -> Option<NextPurchase> {
        let candidates = groups
            .iter()
            .filter_map(|group| group.next.as_ref())
            .filter_map(|next| self.fleet.groups.member(&next.member));
        self.fleet.best_of(candidates).map(NextPurchase::of)
    }

    fn leftover_machines(self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for (_, entry) in self.fleet.machines.leftovers() {
            let (Some(machine), Some(cloud)) =
                (entry.machine(), self.fleet.clouds.get(&entry.cloud))
            else {
                continue;
            };

            let tariff = cloud.info.prices.tariff_of_machine(machine);
            let node = entry.node_in(self.fleet.nodes.current());
            leftovers.push(Leftover {
                cloud: entry.cloud.text(),
                kind: Leftover::MACHINE.to_owned(),
                id: machine.id.text(),
                name: machine.name.text(),
                group: machine.group.text(),
                hourly_price: tariff.map(|tariff| tariff.hourly),
                monthly_price: tariff.map(Tariff::monthly),
                node: node.map(|node| node.name.clone()),
            });
        }
        leftovers
    }

    /// The addresses and placement groups that nothing uses.
    fn leftover_side_resources(self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for (name, cloud) in self.fleet.clouds.iter() {
            for resource in &cloud.view.side_resources {
                if resource.in_use || resource.is_kept {
                    continue;
                }

                let tariff = resource.hourly.map(|hourly| Tariff {
                    hourly: hourly * cloud.info.prices.factor,
                    capped_hours: cloud.info.dialect.capped_hours,
                });
                leftovers.push(Leftover {
                    cloud: name.text(),
                    kind: resource.kind.to_owned(),
                    id: resource.id.clone(),
                    name: resource.name.as_str().into(),
                    group: resource.group.text(),
                    hourly_price: tariff.map(|tariff| tariff.hourly),
                    monthly_price: tariff.map(Tariff::monthly),
                    node: None,
                });
            }
        }
        leftovers
    }
}

/// The currency of the priced members, if they all have the same one.
fn common_currency(groups: &[GroupReport]) -> Option<String> {
    groups
        .iter()
        .flat_map(|group| &group.members)
        .filter(|member| member.hourly_price.is_some())
        .map(|member| member.currency.clone())
        .all_equal_value()
        .unwrap_or_default()
}
