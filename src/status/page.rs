//! The status as one HTML page, with no script and nothing to fetch.
//!
//! It answers four questions in turn: is anything wrong, what runs, what does it cost, and what is
//! davit doing. This file chooses what to show, and `page.html` lays it out.

use std::cmp::Reverse;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::Environment;
use minijinja::value::Serde;
use ring::digest::{SHA256, digest};
use serde::Serialize;

use super::finding::Finding;
use super::view::{self, IN_JSON, MAX_ROWS};
use super::words::{count, money, or_dash, price, span, total};
use super::{
    GroupReport, Level, NodeRow, Status, Table, Usage, cost, history, printable_lines, replacement,
    volumes,
};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const MAX_FINDINGS: usize = 25;
/// The Nodes shown for each group, until the reader asks for all.
const MAX_NODES: usize = 10;
const MAX_MEMBERS: usize = 6;
const MAX_EVENTS: usize = 12;

#[derive(Serialize)]
struct Page<'a> {
    style: &'static str,
    cluster: &'a str,
    version: &'a str,
    time: String,
    level: Level,
    headline: &'a str,
    findings: &'a [Finding],
    more_findings: usize,
    tiles: Vec<Tile>,
    groups: Vec<Card>,
    more_groups: usize,
    local_volumes: Table,
    cost: Table,
    bill: Option<String>,
    leftovers: Table,
    activity: [Table; 3],
}

/// One of the key figures at the top of the page.
#[derive(Serialize)]
struct Tile {
    label: &'static str,
    value: String,
    note: String,
    level: Level,
}

/// A group, or the Nodes that are in none.
#[derive(Serialize)]
struct Card {
    name: String,
    summary: String,
    nodes: Vec<Line>,
    more_nodes: usize,
    /// The members that cannot be ordered, for a reason that does not apply to the whole group.
    unavailable: Table,
}

#[derive(Serialize)]
struct Line {
    name: String,
    kind: String,
    age: String,
    price: String,
    usage: Option<LineUsage>,
    level: Level,
    state: String,
}

#[derive(Serialize)]
struct LineUsage {
    pods: usize,
    cpu_percent: u32,
    memory_percent: u32,
}

/// Allows the page's own style sheet, and nothing else.
pub fn content_security_policy() -> String {
    let hash = STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{hash}'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    )
}

/// With `shows_all`, no group and no Node is left out.
pub fn page(status: &Status, shows_all: bool) -> Result<String, minijinja::Error> {
    let fleet = &status.fleet;
    let findings = &status.verdict.findings;
    let max_groups = if shows_all { usize::MAX } else { MAX_ROWS };
    let max_nodes = if shows_all { usize::MAX } else { MAX_NODES };

    let page = Page {
        style: STYLE,
        cluster: &fleet.cluster,
        version: &status.version,
        time: fleet.time.strftime("%F %T UTC").to_string(),
        level: status.verdict.level,
        headline: &status.verdict.headline,
        findings: &findings[..findings.len().min(MAX_FINDINGS)],
        more_findings: findings.len().saturating_sub(MAX_FINDINGS),
        tiles: tiles(status),
        groups: cards(status, max_groups, max_nodes),
        more_groups: fleet.groups.len().saturating_sub(max_groups),
        local_volumes: volumes::table(status).cut(MAX_ROWS, IN_JSON),
        cost: cost::table(fleet).cut(MAX_ROWS, IN_JSON),
        bill: bill(status),
        leftovers: view::leftovers(status).cut(MAX_ROWS, IN_JSON),
        activity: [
            replacement::table(status).cut(MAX_ROWS, IN_JSON),
            history::table(status).cut(MAX_EVENTS, "`davit status`"),
            view::clouds(status),
        ],
    };

    // minijinja escapes every value because the template's name ends in `.html`.
    let html = Environment::new().render_named_str("page.html", TEMPLATE, Serde(&page))?;
    Ok(printable_lines(&html))
}

fn tiles(status: &Status) -> Vec<Tile> {
    let fleet = &status.fleet;
    let tile = |label, value, note| Tile {
        label,
        value,
        note,
        level: Level::Ok,
    };

    let machines: u32 = fleet.groups.iter().map(|group| group.size).sum();
    let mut tiles = vec![tile(
        "Machines",
        machines.to_string(),
        format!("{} being created", fleet.machines_being_created()),
    )];

    if let Some(pending) = status.pods.pending {
        let usage: Usage = status.pods.usage.values().copied().sum();
        let requested = format!(
            "requesting {}% of CPU, {}% of memory",
            usage.cpu.percent(),
            usage.memory.percent()
        );
        tiles.push(tile("Pods", usage.pods.to_string(), requested));

        let stranded = format!("{} that no group can take", pending.stranded());
        let mut pending_tile = tile("Pending pods", pending.total().to_string(), stranded);
        if pending.stranded() > 0 {
            pending_tile.level = Level::Problem;
        }
        tiles.push(pending_tile);
    }

    if fleet.is_priced() {
        let currency = fleet.currency.as_deref();
        let hourly = format!("{} an hour", price(Some(fleet.hourly_cost), currency));
        tiles.push(tile(
            "Monthly cost",
            money(fleet.monthly_cost, currency),
            hourly,
        ));
    }
    tiles
}

fn cards(status: &Status, max_groups: usize, max_nodes: usize) -> Vec<Card> {
    let rows = NodeRow::of_machines(status);
    let mut cards = Vec::new();

    for group in status.fleet.groups.iter().take(max_groups) {
        let group_rows = rows
            .iter()
            .filter(|row| row.group.as_ref() == Some(&group.name))
            .collect();
        let mut card = Card::of(&group.name, group_rows, status, max_nodes);
        card.summary = summary_of(group, status);
        card.unavailable = unavailable_members(group, status).cut(MAX_MEMBERS, "`davit status`");
        cards.push(card);
    }

    if !status.other_nodes.is_empty() {
        let rows = status.other_nodes.iter().collect();
        let mut card = Card::of("Other Nodes", rows, status, max_nodes);
        card.summary = "davit does not manage these".to_owned();
        cards.push(card);
    }
    cards
}

impl Card {
    /// Shows at most `max_nodes` Nodes: those with problems first, and then the newest.
    fn of(name: &str, mut rows: Vec<&NodeRow>, status: &Status, max_nodes: usize) -> Self {
        rows.sort_by_key(|row| Reverse((row.level, row.created)));
        let lines = rows.iter().take(max_nodes).map(|row| Line::of(row, status));

        Self {
            name: name.to_owned(),
            summary: String::new(),
            nodes: lines.collect(),
            more_nodes: rows.len().saturating_sub(max_nodes),
            unavailable: Table::new("", &[]),
        }
    }
}

impl Line {
    fn of(row: &NodeRow, status: &Status) -> Self {
        let kind = format!("{} {}", row.machine_type, row.location);
        let usage = row.usage.map(|usage| LineUsage {
            pods: usage.pods,
            cpu_percent: usage.cpu.percent(),
            memory_percent: usage.memory.percent(),
        });

        Self {
            name: row.name.to_string(),
            kind: or_dash(kind.trim()).to_owned(),
            age: span(row.created, status.fleet.time),
            price: price(row.hourly_price, None),
            usage,
            level: row.level,
            state: row.state.clone(),
        }
    }
}

fn summary_of(group: &GroupReport, status: &Status) -> String {
    let machines = count(group.size as usize, "machine");
    let mut parts = vec![
        format!(
            "{machines} (min {}, max {})",
            group.min_size, group.max_size
        ),
        format!("cloud {}", group.cloud),
    ];

    if let Some(usage) = status.pods.usage.get(&group.name) {
        parts.push(format!(
            "{}% of CPU and {}% of memory requested",
            usage.cpu.percent(),
            usage.memory.percent()
        ));
    }
    if group.pause.is_some() {
        parts.push("paused".to_owned());
    } else if group.members.len() > 1 {
        let available = group.members.iter().filter(|member| member.room > 0);
        parts.push(format!(
            "{} of {} types and locations available",
            available.count(),
            group.members.len()
        ));
    }
    parts.join(" · ")
}

fn unavailable_members(group: &GroupReport, status: &Status) -> Table {
    let mut table = Table::new("", &["Unavailable", "Why"]);
    for member in &group.members {
        if member.closed.is_some() || status.autoscaler.avoids(member).is_some() {
            let (level, state) = view::member_state(status, group, member);
            table.add(level, &[&member.type_in_location(), &state]);
        }
    }
    table
}

fn bill(status: &Status) -> Option<String> {
    let fleet = &status.fleet;
    if !fleet.is_priced() {
        return None;
    }

    let currency = fleet.currency.as_deref();
    let billed = total(fleet.groups.iter().map(|group| group.billed));
    let saved = total(fleet.groups.iter().map(|group| group.saved));
    Some(format!(
        "Since this replica started {} ago, it has counted {} as billed, and {} as saved by \
         consolidation.",
        span(status.started, fleet.time),
        money(billed, currency),
        money(saved, currency)
    ))
}
