//! The status's table of costs, and its findings about spend caps.

use super::finding::{Finding, FindingKind};
use super::words::{money, price, some_of};
use super::{FleetReport, GroupReport, Level, MemberReport, NextPurchase, Table};

/// One row of the table, for a group or for the whole cluster.
struct CostRow<'a> {
    name: &'a str,
    is_priced: bool,
    hourly_cost: f64,
    monthly_cost: f64,
    cap: Option<f64>,
    next: Option<&'a NextPurchase>,
    is_capped: bool,
}

impl<'a> CostRow<'a> {
    fn of_group(group: &'a GroupReport) -> Self {
        Self {
            name: &group.name,
            is_priced: group.is_priced(),
            hourly_cost: group.hourly_cost,
            monthly_cost: group.monthly_cost,
            cap: group.max_hourly_cost,
            next: group.next.as_ref(),
            is_capped: group.capped,
        }
    }

    fn of_cluster(report: &'a FleetReport) -> Self {
        Self {
            name: "whole cluster",
            is_priced: report.is_priced(),
            hourly_cost: report.hourly_cost,
            monthly_cost: report.monthly_cost,
            cap: report.max_hourly_cost,
            next: report.next.as_ref(),
            is_capped: false,
        }
    }

    fn add_to(&self, table: &mut Table, currency: Option<&str>) {
        let mut hourly_cost = "-".to_owned();
        let mut monthly_cost = "-".to_owned();
        if self.is_priced {
            hourly_cost = price(Some(self.hourly_cost), currency);
            monthly_cost = money(self.monthly_cost, currency);
        }

        let (level, state) = match self.next {
            _ if !self.is_capped => (Level::Ok, "-"),
            Some(_) => (Level::Ok, "near the cap"),
            None => (Level::Warning, "at the cap"),
        };

        let cells = [
            self.name,
            &hourly_cost,
            &monthly_cost,
            &price(self.cap, None),
            self.next.map_or("-", |next| &next.member),
            &price(self.next.and_then(|next| next.hourly_price), None),
            state,
        ];
        table.add(level, &cells);
    }
}

pub(super) fn table(report: &FleetReport) -> Table {
    let header = &[
        "Group",
        "Cost/h",
        "Cost/month",
        "Cap/h",
        "Next order",
        "Price/h",
        "Spending",
    ];
    let mut table = Table::new("Cost", header);
    let currency = report.currency.as_deref();

    for group in &report.groups {
        CostRow::of_group(group).add_to(&mut table, currency);
    }
    if !report.groups.is_empty() {
        CostRow::of_cluster(report).add_to(&mut table, currency);
    }
    table
}

pub(super) fn finding(group: &GroupReport) -> Option<Finding> {
    if !group.capped {
        return None;
    }

    let name = &group.name;
    let left = price(group.budget_left, None);
    let capped: Vec<&MemberReport> = group
        .members
        .iter()
        .filter(|member| member.capped)
        .collect();

    if group.next.is_some() {
        let ids = some_of(capped.iter().map(|member| &*member.id), capped.len());
        return Some(FindingKind::SpendCap.note(format!(
            "Group {name} has {left} an hour left under the spend cap, which is too little for {ids}"
        )));
    }

    if capped.iter().all(|member| member.hourly_price.is_none()) {
        let summary = format!("Group {name} has no prices, so it cannot grow under a spend cap");
        let finding = FindingKind::SpendCap.problem(summary);
        return Some(finding.followed_by("Set the group's `price`."));
    }

    let finding = FindingKind::SpendCap
        .warning(format!("Group {name} has reached the spend cap"))
        .because(format!(
            "{left} an hour is left, which is too little for any machine"
        ))
        .followed_by("Raise `maxHourlyCost` to let it grow.");
    Some(finding)
}
