//! The status as text for a terminal. The page reuses some of its tables.

use std::cmp::Reverse;
use std::fmt::Write;

use itertools::Itertools;

use super::words::{self, or_dash, price, span};
use super::{
    GroupReport, Level, MachineReport, MemberReport, Status, Table, cost, history, printable,
    replacement, volumes,
};

/// These limits keep the status of a large fleet short. The JSON form has everything.
pub(super) const MAX_ROWS: usize = 50;
const MAX_MEMBER_ROWS: usize = 500;
/// A group shows this many of its best-ranked members, and any other member that has machines.
const BEST_MEMBERS: usize = 12;
pub(super) const IN_JSON: &str = "`davit status --output json`";

/// With `shows_all`, every machine and member is listed, and not only those that matter most.
pub fn text(status: &Status, shows_all: bool) -> String {
    let mut text = printable(&status.verdict.headline) + "\n";
    for finding in &status.verdict.findings {
        let label = match finding.level {
            Level::Problem => "problem:",
            Level::Warning => "warning:",
            Level::Ok => "note:",
        };
        let _ = writeln!(text, "  {label:8} {}", printable(&finding.text));
    }

    let tables = [
        cost::table(&status.fleet).cut(MAX_MEMBER_ROWS, IN_JSON),
        groups(status, shows_all).cut(MAX_MEMBER_ROWS, IN_JSON),
        replacement::table(status).cut(MAX_ROWS, IN_JSON),
        volumes::table(status).cut(MAX_ROWS, IN_JSON),
        history::table(status),
        machines(status, shows_all),
        leftovers(status).cut(MAX_ROWS, IN_JSON),
        clouds(status),
    ];
    text.extend(tables.iter().map(Table::text));
    text
}

fn groups(status: &Status, shows_all: bool) -> Table {
    let header = &[
        "Group", "Size", "Type", "Location", "Machines", "Cost/h", "Rank", "Can add", "State",
    ];
    let mut table = Table::new("Groups", header);

    for group in &status.fleet.groups {
        let mut shown: Vec<&MemberReport> = group.members.iter().collect();
        let mut hidden = Vec::new();
        if !shows_all && shown.len() > BEST_MEMBERS {
            shown.sort_by_key(|member| member.rank.unwrap_or(usize::MAX));
            hidden = shown.split_off(BEST_MEMBERS);
            shown.extend(hidden.extract_if(.., |member| !member.machines.is_empty()));
        }

        add_member_rows(&mut table, status, group, &shown);
        if !hidden.is_empty() {
            add_row_for_hidden_members(&mut table, status, group, &hidden);
        }
    }
    table
}

fn add_member_rows(
    table: &mut Table,
    status: &Status,
    group: &GroupReport,
    members: &[&MemberReport],
) {
    let size = format!("{} ({}-{})", group.size, group.min_size, group.max_size);

    for (index, member) in members.iter().enumerate() {
        let (level, state) = member_state(status, group, member);
        let has_cost = member.hourly_price.is_some() && member.hourly_cost > 0.0;
        let cost = has_cost.then_some(member.hourly_cost);

        let cells = [
            &*group.name,
            if index == 0 { &size } else { "" },
            or_dash(&member.machine_type),
            or_dash(&member.location),
            &member.machine_counts(),
            &price(cost, member.currency.as_deref()),
            &member.rank.map_or("-".to_owned(), |rank| rank.to_string()),
            &member.room.to_string(),
            &state,
        ];
        table.add(level, &cells);
    }
}

fn add_row_for_hidden_members(
    table: &mut Table,
    status: &Status,
    group: &GroupReport,
    hidden: &[&MemberReport],
) {
    let available = hidden
        .iter()
        .map(|member| member_state(status, group, member))
        .filter(|(level, _)| *level == Level::Ok)
        .count();

    let more = format!("{} more", hidden.len());
    let state = format!("{available} available; `davit status --machines` lists all");
    table.add(
        Level::Ok,
        &[&group.name, "", &more, "-", "-", "-", "-", "-", &state],
    );
}

/// Whether machines of this member can be ordered, and if not, why.
pub(super) fn member_state(
    status: &Status,
    group: &GroupReport,
    member: &MemberReport,
) -> (Level, String) {
    if let Some(cause) = &member.closed {
        let duration = match cause.until {
            Some(until) => format!(" for another {}", span(status.fleet.time, until)),
            None => String::new(),
        };
        let state = format!(
            "unavailable{duration} ({}): {}",
            cause.reason, cause.message
        );
        return (Level::Problem, state);
    }

    let warning = if member.capped {
        "blocked by the spend cap".to_owned()
    } else if member.over_limits {
        "blocked by the group's `limits`".to_owned()
    } else if member.room == 0 {
        format!("group {}", group.why_full())
    } else if let Some(avoidance) = status.autoscaler.avoids(member) {
        avoidance.to_string()
    } else if member.available == Some(false) {
        "available, but the cloud lists it as sold out".to_owned()
    } else {
        return (Level::Ok, "available".to_owned());
    };
    (Level::Warning, warning)
}

fn machines(status: &Status, shows_all: bool) -> Table {
    let now = status.fleet.time;
    let title = if shows_all {
        "Machines"
    } else {
        "Machines with remarks"
    };
    let mut table = Table::new(
        title,
        &["Name", "Member", "State", "Age", "Node", "Remarks"],
    );

    for machine in &status.machines {
        let mut remarks = Remarks::about(machine);

        // Failed orders are already in the history, where a whole batch takes one row.
        if !shows_all && (remarks.texts.is_empty() || machine.state == "failed") {
            continue;
        }
        if shows_all && let Some(until) = machine.held_until {
            remarks.add(Level::Ok, format!("no scale-down for {}", span(now, until)));
        }

        let cells = [
            &*machine.name,
            &machine.member,
            &machine.state,
            &span(machine.since, now),
            machine.node.as_deref().unwrap_or("-"),
            &remarks.texts.join("; "),
        ];
        table.add(remarks.level, &cells);
    }

    if shows_all {
        return table;
    }
    table.rows.sort_by_key(|row| Reverse(row.level));
    table.cut(MAX_ROWS, "`davit status --machines`")
}

/// Short notes on whatever is unusual about a machine.
#[derive(Default)]
pub(super) struct Remarks {
    /// The level of the worst remark.
    pub level: Level,
    pub texts: Vec<String>,
}

impl Remarks {
    pub fn about(machine: &MachineReport) -> Self {
        let mut remarks = Self::default();

        if machine.unjoined {
            remarks.add(Level::Problem, "never joined");
        }
        if machine.node_deleted {
            remarks.add(Level::Warning, "Node deleted");
        }
        if machine.mismatch {
            remarks.add(Level::Problem, "id mismatch");
        }
        if let Some(problem) = &machine.problem {
            remarks.add(Level::Problem, problem);
        }
        if machine.state == "stopped" {
            remarks.add(Level::Warning, "stopped");
        }

        if !machine.drift.is_empty() {
            let reasons = machine.drift.iter().map(|reason| reason.name()).join(", ");
            remarks.add(Level::Warning, format!("drifted: {reasons}"));
        }
        if machine.fallback {
            let text = match machine.hourly_premium {
                Some(premium) => format!("fallback, {}", words::premium(premium)),
                None => "fallback".to_owned(),
            };
            remarks.add(Level::Ok, text);
        }
        if machine.adopted {
            remarks.add(Level::Ok, "adopted");
        }
        if machine.user_data_drift_unknown {
            remarks.add(Level::Ok, "user-data drift unknown");
        }
        remarks
    }

    fn add(&mut self, level: Level, text: impl Into<String>) {
        self.level = self.level.max(level);
        self.texts.push(text.into());
    }
}

pub(super) fn leftovers(status: &Status) -> Table {
    let header = &["Cloud", "Kind", "Id", "Group", "Cost/h", "Name", "Node"];
    let mut table = Table::new("Leftovers", header);

    for leftover in &status.fleet.leftovers {
        let cells = [
            &*leftover.cloud,
            &leftover.kind,
            &leftover.id,
            or_dash(&leftover.group),
            &price(leftover.hourly_price, None),
            &leftover.name,
            leftover.node.as_deref().unwrap_or("-"),
        ];
        table.add(Level::Ok, &cells);
    }
    table
}

pub(super) fn clouds(status: &Status) -> Table {
    let header = &["Cloud", "Kind", "Last listed", "API calls left", "State"];
    let mut table = Table::new("Clouds", header);

    for cloud in &status.fleet.clouds {
        let last_listed = match cloud.confirmed {
            Some(time) => format!("{} ago", span(time, status.fleet.time)),
            None => "never".to_owned(),
        };
        let budgets = cloud
            .budgets
            .iter()
            .map(|budget| format!("{} {}/{}", budget.name, budget.remaining, budget.limit))
            .join(", ");
        let (level, state) = match (&cloud.error, cloud.confirmed) {
            (Some(error), _) => (Level::Problem, error.as_str()),
            (None, None) => (Level::Warning, "not listed yet"),
            (None, Some(_)) => (Level::Ok, "reachable"),
        };

        table.add(
            level,
            &[
                &cloud.name,
                &cloud.kind,
                &last_listed,
                or_dash(&budgets),
                state,
            ],
        );
    }
    table
}
