//! The money in a status: its table, and what the spend caps hold back.

use super::verdict::Finding;
use super::words::{price, some_of};
use super::{GroupReport, Level, NextPurchase, Report, Table};

pub(super) fn table(report: &Report) -> Table {
    let header = &["For", "Cost/h", "Cap/h", "Next", "Price/h", "Spending"];
    let mut table = Table::new("Cost", header);
    let mut add = |name, cost, cap, next: &Option<NextPurchase>, (level, state)| {
        let next_price = price(next.as_ref().and_then(|it| it.hourly_price), None);
        let next = next.as_ref().map_or("-", |it| &it.member);
        let (cost, cap) = (price(cost, report.currency.as_deref()), price(cap, None));
        table.add(level, &[name, &cost, &cap, next, &next_price, state]);
    };
    let is_priced = |it: &GroupReport| it.members.iter().any(|it| it.hourly_price.is_some());
    for group in &report.groups {
        let state = match (group.capped, &group.next) {
            (true, None) => (Level::Warning, "at the cap"),
            (true, Some(_)) => (Level::Ok, "near the cap"),
            (false, _) => (Level::Ok, "-"),
        };
        let cost = is_priced(group).then_some(group.hourly_cost);
        add(
            &*group.name,
            cost,
            group.max_hourly_cost,
            &group.next,
            state,
        );
    }
    if !report.groups.is_empty() {
        let cost = (report.groups.iter().any(is_priced)).then_some(report.hourly_cost);
        add(
            "the cluster",
            cost,
            report.max_hourly_cost,
            &report.next,
            (Level::Ok, "-"),
        );
    }
    table
}

pub(super) fn finding(group: &GroupReport) -> Option<Finding> {
    let left = price(group.budget_left.filter(|_| group.capped), None);
    let capped = Vec::from_iter(group.members.iter().filter(|it| it.capped));
    let (name, remedy) = (&group.name, "Raise `maxHourlyCost`");
    let (level, text) = match &group.next {
        _ if !group.capped => return None,
        None if capped.iter().all(|it| it.hourly_price.is_none()) => (
            Level::Problem,
            format!(
                "Group {name} has no prices, so it cannot grow under a spend cap. Set `price`."
            ),
        ),
        None => (
            Level::Warning,
            format!(
                "The spend cap holds back the pods of group {name}: it leaves {left} an hour, which \
                 buys no machine. {remedy} if they are to run."
            ),
        ),
        Some(_) => (
            Level::Ok,
            format!(
                "The spend cap leaves group {name} {left} an hour, so it holds back pods that need {}.",
                some_of(capped.iter().map(|it| &*it.id), capped.len())
            ),
        ),
    };
    Some(Finding { level, text })
}
