//! A status as tables. The terminal shows them all, and the page some.

use std::cmp::Reverse;
use std::fmt::Write;

use itertools::Itertools;

use super::verdict::why_full;
use super::words::{self, or_dash, price, some_of, span};
use super::{
    GroupReport, Level, MachineReport, MemberReport, STATES, Status, Table, cost, printable,
    replacement, volumes,
};

/// Keeps the view of a large fleet short. The JSON form has everything.
pub(super) const MOST_ROWS: usize = 50;
const MOST_MEMBERS: usize = 500;
/// Of a group with more members, only so many of the best, and those with machines, get a row.
const BEST_MEMBERS: usize = 12;
pub(super) const IN_JSON: &str = "`davit status --output json`";

/// For a terminal. With `all_machines` it lists each machine and member, and not only those
/// that matter most.
pub fn text(status: &Status, all_machines: bool) -> String {
    let mut text = printable(&status.verdict.headline) + "\n";
    for finding in &status.verdict.findings {
        let mark = match finding.level {
            Level::Problem => "problem:",
            Level::Warning => "warning:",
            Level::Ok => "note:",
        };
        let _ = writeln!(text, "  {mark:8} {}", printable(&finding.text));
    }
    text.extend(tables(status, all_machines).iter().map(Table::text));
    text
}

fn tables(status: &Status, all_machines: bool) -> [Table; 8] {
    [
        cost::table(&status.fleet).cut(MOST_MEMBERS, IN_JSON),
        groups(status, all_machines).cut(MOST_MEMBERS, IN_JSON),
        replacement::table(status).cut(MOST_ROWS, IN_JSON),
        volumes::table(status).cut(MOST_ROWS, IN_JSON),
        history(status),
        machines(status, all_machines),
        leftovers(status).cut(MOST_ROWS, IN_JSON),
        clouds(status),
    ]
}

fn groups(status: &Status, all: bool) -> Table {
    let header = &[
        "Group", "Size", "Type", "Location", "Machines", "Cost/h", "Rank", "Room", "State",
    ];
    let mut table = Table::new("Groups", header);
    for group in &status.fleet.groups {
        let size = format!("{} ({}-{})", group.size, group.min_size, group.max_size);
        let mut members = Vec::from_iter(&group.members);
        let mut rest = Vec::new();
        if members.len() > BEST_MEMBERS && !all {
            members.sort_by_key(|it| it.rank.unwrap_or(usize::MAX));
            rest = members.split_off(BEST_MEMBERS);
            members.extend(rest.extract_if(.., |it| !it.machines.is_empty()));
        }
        for (index, member) in members.into_iter().enumerate() {
            let (level, state) = member_state(status, group, member);
            let cost = member.hourly_price.map(|_| member.hourly_cost);
            let cells = [
                &*group.name,
                if index == 0 { &size } else { "" },
                or_dash(&member.machine_type),
                or_dash(&member.location),
                &member.census(),
                &price(cost.filter(|cost| *cost > 0.0), member.currency.as_deref()),
                &member.rank.map_or("-".to_owned(), |it| it.to_string()),
                &member.room.to_string(),
                &state,
            ];
            table.add(level, &cells);
        }
        if !rest.is_empty() {
            let is_open = |it: &&&MemberReport| member_state(status, group, it).0 == Level::Ok;
            let state = format!(
                "{} open; `davit status --machines` lists all",
                rest.iter().filter(is_open).count()
            );
            let more = format!("{} more", rest.len());
            table.add(
                Level::Ok,
                &[&group.name, "", &more, "-", "-", "-", "-", "-", &state],
            );
        }
    }
    table
}

pub(super) fn member_state(
    status: &Status,
    group: &GroupReport,
    member: &MemberReport,
) -> (Level, String) {
    let now = status.fleet.time;
    match &member.closed {
        Some(closed) => {
            let until = (closed.until).map(|end| format!(" for another {}", span(now, end)));
            let (until, reason) = (until.unwrap_or_default(), &closed.reason);
            let state = format!("closed{until} ({reason}): {}", closed.message);
            (Level::Problem, state)
        }
        None if member.capped => (Level::Warning, "over the spend cap".to_owned()),
        None if member.room == 0 => (Level::Warning, format!("group {}", why_full(group))),
        None if let Some((_, why)) = status.autoscaler.avoids(member) => (Level::Warning, why),
        None if member.available == Some(false) => {
            (Level::Warning, "open, but listed as sold out".to_owned())
        }
        None => (Level::Ok, "open".to_owned()),
    }
}

impl MemberReport {
    /// Such as `1 creating, 2 running`.
    pub fn census(&self) -> String {
        let present = STATES.into_iter().filter(|state| self.count(state) > 0);
        let mut counts = present.map(|state| format!("{} {state}", self.count(state)));
        or_dash(&counts.join(", ")).to_owned()
    }
}

pub(super) fn history(status: &Status) -> Table {
    let mut table = Table::new("Orders and failures", &["Ago", "For", "Machines", "What"]);
    for row in &status.history {
        let machines = match (&row.machines[..], row.count as usize) {
            ([], 1) => "-".to_owned(),
            ([], times) => format!("{times} times"),
            ([only], 1) => only.to_string(),
            ([only], times) => format!("{only}, {times} times"),
            // One machine can be retried many times, so the count says nothing of machines.
            ([first, ..], _) if row.kind == "retrying" => format!("{first} and others"),
            ([first, ..], total) => some_of([&**first], total),
        };
        let level = if row.warning && !row.resolved {
            Level::Warning
        } else {
            Level::Ok
        };
        let ago = span(row.time, status.fleet.time);
        table.add(level, &[&ago, row.subject(), &machines, &row.message]);
    }
    table
}

fn machines(status: &Status, all: bool) -> Table {
    let title = if all {
        "Machines"
    } else {
        "Machines with remarks"
    };
    let header = &["Name", "Member", "State", "Age", "Node", "Remarks"];
    let mut table = Table::new(title, header);
    for machine in &status.machines {
        let (level, mut remarks) = remarks(machine);
        if let (true, Some(until)) = (all, machine.held_until) {
            remarks.push(format!("held for {}", span(status.fleet.time, until)));
        }
        // The history has failed orders, a batch to a row.
        if all || !(remarks.is_empty() || machine.state == "failed") {
            let cells = [
                &*machine.name,
                &machine.member,
                &machine.state,
                &span(machine.since, status.fleet.time),
                machine.node.as_deref().unwrap_or("-"),
                &remarks.join("; "),
            ];
            table.add(level, &cells);
        }
    }
    if all {
        return table;
    }
    table.rows.sort_by_key(|row| Reverse(row.level));
    table.cut(MOST_ROWS, "`davit status --machines`")
}

pub(super) fn remarks(machine: &MachineReport) -> (Level, Vec<String>) {
    let reasons = machine.drift.iter().map(|reason| reason.name()).join(", ");
    let drifted = format!("drifted: {reasons}");
    let fallback = match machine.hourly_premium {
        Some(premium) => format!("fallback, {}", words::premium(premium)),
        None => "fallback".to_owned(),
    };
    let when = |applies: bool, remark: &str| applies.then(|| remark.to_owned());
    let all = [
        (Level::Problem, when(machine.unjoined, "never joined")),
        (Level::Warning, when(machine.node_deleted, "Node deleted")),
        (Level::Problem, when(machine.mismatch, "id mismatch")),
        (Level::Problem, machine.problem.clone()),
        (Level::Warning, when(machine.state == "stopped", "stopped")),
        (Level::Warning, when(!reasons.is_empty(), &drifted)),
        (Level::Ok, when(machine.fallback, &fallback)),
        (Level::Ok, when(machine.adopted, "adopted")),
        (Level::Ok, when(machine.unknown_make, "unknown make")),
    ];
    let found = |(level, remark): (_, Option<_>)| Some((level, remark?));
    let (levels, remarks): (Vec<Level>, _) = all.into_iter().filter_map(found).unzip();
    (levels.into_iter().max().unwrap_or_default(), remarks)
}

pub(super) fn leftovers(status: &Status) -> Table {
    let header = &[
        "Cloud",
        "Kind",
        "Id",
        "Marked for",
        "Cost/h",
        "Name",
        "Node",
    ];
    let mut table = Table::new("Leftovers", header);
    for left in &status.fleet.leftovers {
        let cost = price(left.hourly_price, None);
        let group = or_dash(&left.group);
        let node = left.node.as_deref().unwrap_or("-");
        let cells = [
            &*left.cloud,
            &left.kind,
            &left.id,
            group,
            &cost,
            &left.name,
            node,
        ];
        table.add(Level::Ok, &cells);
    }
    table
}

pub(super) fn clouds(status: &Status) -> Table {
    let header = &["Cloud", "Kind", "Confirmed", "API budget", "State"];
    let mut table = Table::new("Clouds", header);
    for cloud in &status.fleet.clouds {
        let ago = |then| format!("{} ago", span(then, status.fleet.time));
        let confirmed = cloud.confirmed.map_or("never".to_owned(), ago);
        let budgets = (cloud.budgets.iter())
            .map(|it| format!("{} {}/{}", it.name, it.remaining, it.limit))
            .join(", ");
        let (level, state) = match (&cloud.error, cloud.confirmed) {
            (Some(error), _) => (Level::Problem, error.as_str()),
            (None, None) => (Level::Warning, "not listed yet"),
            (None, Some(_)) => (Level::Ok, "answers"),
        };
        let cells = [
            &*cloud.name,
            &cloud.kind,
            &confirmed,
            or_dash(&budgets),
            state,
        ];
        table.add(level, &cells);
    }
    table
}
