//! The money in a status: its table, and what the spend caps hold back.

use super::finding::{Finding, FindingKind};
use super::words::{money, price, some_of};
use super::{GroupReport, Level, NextPurchase, Report, Table};

pub(super) fn table(report: &Report) -> Table {
    let header = &[
        "For",
        "Cost/h",
        "Cost/month",
        "Cap/h",
        "Next",
        "Price/h",
        "Spending",
    ];
    let mut table = Table::new("Cost", header);
    let currency = report.currency.as_deref();
    let mut add = |name: &str,
                   cost: Option<(f64, f64)>,
                   cap,
                   next: &Option<NextPurchase>,
                   (level, state): (Level, &str)| {
        let cells: [&str; 7] = [
            name,
            &price(cost.map(|(hourly, _)| hourly), currency),
            &cost.map_or("-".to_owned(), |(_, monthly)| money(monthly, currency)),
            &price(cap, None),
            next.as_ref().map_or("-", |next| &next.member),
            &price(next.as_ref().and_then(|next| next.hourly_price), None),
            state,
        ];
        table.add(level, &cells);
    };

    for group in &report.groups {
        let state = match (group.capped, &group.next) {
            (true, None) => (Level::Warning, "at the cap"),
            (true, Some(_)) => (Level::Ok, "near the cap"),
            (false, _) => (Level::Ok, "-"),
        };
        let cost = (group.hourly_cost, group.monthly_cost);
        let cost = group.is_priced().then_some(cost);
        add(&group.name, cost, group.max_hourly_cost, &group.next, state);
    }

    if !report.groups.is_empty() {
        let cost = (report.hourly_cost, report.monthly_cost);
        let cost = report.is_priced().then_some(cost);
        let state = (Level::Ok, "-");
        add(
            "the cluster",
            cost,
            report.max_hourly_cost,
            &report.next,
            state,
        );
    }
    table
}

impl GroupReport {
    pub fn is_priced(&self) -> bool {
        let mut members = self.members.iter();
        members.any(|member| member.hourly_price.is_some())
    }
}

impl Report {
    pub fn is_priced(&self) -> bool {
        self.groups.iter().any(GroupReport::is_priced)
    }
}

pub(super) fn finding(group: &GroupReport) -> Option<Finding> {
    let name = &group.name;
    let left = price(group.budget_left, None);
    let capped = Vec::from_iter(group.members.iter().filter(|member| member.capped));
    if !group.capped {
        return None;
    }

    if group.next.is_some() {
        let ids = some_of(capped.iter().map(|member| &*member.id), capped.len());
        return Some(FindingKind::SpendCap.note(format!(
            "The spend cap leaves group {name} {left} an hour, so it holds back pods that need {ids}"
        )));
    }
    if capped.iter().all(|member| member.hourly_price.is_none()) {
        let summary = format!("Group {name} has no prices, so it cannot grow under a spend cap");
        return Some(FindingKind::SpendCap.problem(summary).then("Set `price`."));
    }

    let summary = format!("The spend cap holds back the pods of group {name}");
    let finding = FindingKind::SpendCap
        .warning(summary)
        .because(format!("it leaves {left} an hour, which buys no machine"))
        .then("Raise `maxHourlyCost` if they are to run.");
    Some(finding)
}
