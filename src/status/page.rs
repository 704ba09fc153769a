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
use super::verdict::on_the_way;
use super::view::{self, IN_JSON, MOST_ROWS};
use super::words::{count, money, or_dash, price, span};
use super::{
    GroupReport, Level, NodeRow, Status, Table, Usage, cost, printable_lines, replacement, volumes,
};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const MOST_FINDINGS: usize = 25;
/// Of each group, until the reader asks for all.
const MOST_NODES: usize = 10;
const MOST_MEMBERS: usize = 6;
const MOST_EVENTS: usize = 12;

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
    /// The members that cannot be bought, for a cause of their own.
    unavailable: Table,
}

#[derive(Serialize)]
struct Line {
    name: String,
    kind: String,
    age: String,
    price: String,
    /// Its pods, and the requested percentages of its CPU and memory.
    usage: Option<(usize, u32, u32)>,
    level: Level,
    state: String,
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
    let (most_groups, most_nodes) = if shows_all {
        (usize::MAX, usize::MAX)
    } else {
        (MOST_ROWS, MOST_NODES)
    };

    let page = Page {
        style: STYLE,
        cluster: &fleet.cluster,
        version: &status.version,
        time: fleet.time.strftime("%F %T UTC").to_string(),
        level: status.verdict.level,
        headline: &status.verdict.headline,
        findings: &findings[..findings.len().min(MOST_FINDINGS)],
        more_findings: findings.len().saturating_sub(MOST_FINDINGS),
        tiles: tiles(status),
        groups: cards(status, most_groups, most_nodes),
        more_groups: fleet.groups.len().saturating_sub(most_groups),
        local_volumes: volumes::table(status).cut(MOST_ROWS, IN_JSON),
        cost: cost::table(fleet).cut(MOST_ROWS, IN_JSON),
        bill: bill(status),
        leftovers: view::leftovers(status).cut(MOST_ROWS, IN_JSON),
        activity: [
            replacement::table(status).cut(MOST_ROWS, IN_JSON),
            view::history(status).cut(MOST_EVENTS, "`davit status`"),
            view::clouds(status),
        ],
    };

    // The name's ending has every value escaped.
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
        format!("{} being created", on_the_way(status)),
    )];

    if let Some(pending) = status.pods.pending {
        let usage: Usage = status.pods.usage.values().copied().sum();
        let requested = format!(
            "{}% of CPU, {}% of memory",
            usage.cpu.percent(),
            usage.memory.percent()
        );
        tiles.push(tile("Pods on them", usage.pods.to_string(), requested));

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
        tiles.push(tile("A month", money(fleet.monthly_cost, currency), hourly));
    }
    tiles
}

fn cards(status: &Status, most_groups: usize, most_nodes: usize) -> Vec<Card> {
    let rows = NodeRow::of_machines(status);
    let mut cards = Vec::new();

    for group in status.fleet.groups.iter().take(most_groups) {
        let own = rows
            .iter()
            .filter(|row| row.group.as_ref() == Some(&group.name));
        let mut card = Card::of(&group.name, own.collect(), status, most_nodes);
        card.summary = summary_of(group, status);
        card.unavailable = unavailable_members(group, status).cut(MOST_MEMBERS, "`davit status`");
        cards.push(card);
    }

    if !status.other_nodes.is_empty() {
        let rows = status.other_nodes.iter().collect();
        let mut card = Card::of("Other Nodes", rows, status, most_nodes);
        card.summary = "davit does not manage these".to_owned();
        cards.push(card);
    }
    cards
}

impl Card {
    /// Where there are too many Nodes, those in trouble and then the newest stay.
    fn of(name: &str, mut rows: Vec<&NodeRow>, status: &Status, most: usize) -> Self {
        rows.sort_by_key(|row| Reverse((row.level, row.created)));
        let lines = rows.iter().take(most).map(|row| Line {
            name: row.name.to_string(),
            kind: or_dash(format!("{} {}", row.machine_type, row.location).trim()).to_owned(),
            age: span(row.created, status.fleet.time),
            price: price(row.hourly_price, None),
            usage: row
                .usage
                .map(|usage| (usage.pods, usage.cpu.percent(), usage.memory.percent())),
            level: row.level,
            state: row.state.clone(),
        });

        Self {
            name: name.to_owned(),
            summary: String::new(),
            nodes: lines.collect(),
            more_nodes: rows.len().saturating_sub(most),
            unavailable: Table::new("", &[]),
        }
    }
}

fn summary_of(group: &GroupReport, status: &Status) -> String {
    let machines = count(group.size as usize, "machine");
    let mut parts = vec![
        format!("{machines}, from {} to {}", group.min_size, group.max_size),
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
    let currency = fleet.currency.as_deref();
    let total = |amount: fn(&GroupReport) -> f64| {
        let sum = fleet
            .groups
            .iter()
            .fold(0.0, |sum, group| sum + amount(group));
        money(sum, currency)
    };

    fleet.is_priced().then(|| {
        format!(
            "Since this replica started {} ago, it has counted {} as billed, and {} as saved by \
             consolidation.",
            span(status.started, fleet.time),
            total(|group| group.billed),
            total(|group| group.saved)
        )
    })
}
