//! The findings for a terminal. What members have in common is shown once.

use itertools::Itertools;

use super::findings::{Findings, GroupFindings, MemberFindings, Resource};
use crate::model::Quantity;
use crate::status::words::{count, or_dash, price, some_of};
use crate::status::{Level, Table, printable};

const MEBIBYTE: f64 = (1 << 20) as f64;
const GIBIBYTE: f64 = (1 << 30) as f64;

pub fn text(findings: &Findings, offline: bool, is_verbose: bool) -> String {
    let mut text = format!("Cluster {}\n", findings.cluster);
    if is_verbose {
        text += &clouds(findings).text();
    } else {
        text += &groups(findings).text();
    }

    for group in &findings.groups {
        if is_verbose {
            let tables = [
                members(group),
                ruled_out(group),
                resources(group),
                labels(group),
            ];
            text.extend(tables.iter().map(Table::text));
        }
        text += &adopted(group).text();
        text.extend(
            group
                .replaces
                .as_ref()
                .and_then(|replaces| replaces.text(&group.name)),
        );
    }
    text += "\n";
    for warning in &findings.warnings {
        text += &format!("warning: {}\n", printable(warning));
    }
    if !findings.unchecked.is_empty() {
        let names = printable(&findings.unchecked.iter().join(", "));
        text += &format!("Not at hand, and so unchecked: {names}\n");
    }
    if findings.ok && offline {
        text += "The config is valid. No cloud was asked, so its names are unchecked.\n";
    } else if findings.ok {
        text += "The config is valid, and the clouds have all that it names.\n";
    }
    text
}

fn groups(findings: &Findings) -> Table {
    let header = &[
        "Group",
        "Cloud",
        "Size",
        "Machines",
        "Types",
        "Locations",
        "Price/h",
    ];
    let mut table = Table::new("", header);
    for group in &findings.groups {
        let members = || group.members.iter();
        let listed = |name: fn(&MemberFindings) -> &str| {
            let names = Vec::from_iter(members().map(name).unique());
            or_dash(&some_of(names.iter().copied(), names.len())).to_owned()
        };

        let machines: Option<usize> = members().map(|member| member.machines).sum();
        let prices = members().filter_map(|member| member.hourly_price).minmax();
        let prices = match prices.into_option() {
            Some((lowest, highest)) if lowest < highest => format!("{lowest:.4} to {highest:.4}"),
            range => price(range.map(|(lowest, _)| lowest), None),
        };

        let cells = [
            &*group.name,
            &group.cloud,
            &format!("{} to {}", group.min_size, group.max_size),
            &machines.map_or("-".to_owned(), |count| count.to_string()),
            &listed(|member| &member.machine_type),
            &listed(|member| &member.location),
            &prices,
        ];
        table.add(Level::Ok, &cells);
    }

    table.footnote = Some("--verbose shows each member with its resources and labels".to_owned());
    table
}

fn clouds(findings: &Findings) -> Table {
    let mut table = Table::new("", &["Cloud", "Kind", "Endpoint", "State"]);
    for cloud in &findings.clouds {
        let state = match (cloud.machines, &cloud.error) {
            (_, Some(_)) => "cannot be read".to_owned(),
            (Some(machines), None) => format!("{} of this cluster", count(machines, "machine")),
            (None, None) => "not asked".to_owned(),
        };
        let cells = [&cloud.name, cloud.kind, &cloud.endpoint, &state];
        table.add(Level::Ok, &cells);
    }
    table
}

fn members(group: &GroupFindings) -> Table {
    let title = format!(
        "Group {}: {} to {} machines in cloud {}",
        group.name, group.min_size, group.max_size, group.cloud
    );
    let header = &[
        "Member", "Type", "Location", "Image", "Price/h", "Machines", "State",
    ];
    let mut table = Table::new(title, header);
    for member in &group.members {
        let state = match (member.resolved, member.available) {
            (false, _) if member.problem.is_some() => "cannot grow",
            (false, _) => "not looked up",
            (true, Some(true)) => "available",
            (true, Some(false)) => "listed as sold out",
            (true, None) => "found",
        };
        let size = member.machines.map(|size| size.to_string());
        let cells = [
            &*member.id,
            or_dash(&member.machine_type),
            or_dash(&member.location),
            member.image.as_deref().unwrap_or("-"),
            &price(member.hourly_price, member.currency.as_deref()),
            size.as_deref().unwrap_or("-"),
            state,
        ];
        table.add(Level::Ok, &cells);
    }
    table
}

fn ruled_out(group: &GroupFindings) -> Table {
    let mut table = Table::new("", &["Requirement", "Rules out"]);
    for (requirement, types) in &group.ruled_out {
        table.add(Level::Ok, &[requirement, &types.iter().join(", ")]);
    }
    table
}

fn resources(group: &GroupFindings) -> Table {
    let header = &["For", "Resource", "Nominal", "Allocatable", "Deductions"];
    let mut table = Table::new("", header);
    let mut shown = Vec::new();
    for member in &group.members {
        if shown.contains(&&member.resources) {
            continue;
        }
        shown.push(&member.resources);
        let holders = holders(group, |other| other.resources == member.resources);
        for (name, resource) in &member.resources {
            let [nominal, left] =
                [resource.nominal, resource.allocatable].map(|of| amount(name, of));
            let deductions = deductions(name, resource);
            let cells = [&holders, name, &nominal, &left, or_dash(&deductions)];
            table.add(Level::Ok, &cells);
        }
    }
    table
}

fn deductions(name: &str, resource: &Resource) -> String {
    let each = resource.deductions.iter();
    each.map(|less| format!("{} {}", amount(name, less.amount), less.reason))
        .join(", ")
}

/// In one unit for each resource, so that the sums can be followed. The JSON form is exact.
fn amount(resource: &str, quantity: Quantity) -> String {
    match resource {
        "memory" => format!("{:.0}Mi", quantity.as_f64() / MEBIBYTE),
        "ephemeral-storage" => format!("{:.1}Gi", quantity.as_f64() / GIBIBYTE),
        _ => quantity.to_string(),
    }
}

fn labels(group: &GroupFindings) -> Table {
    let marks = |member: &MemberFindings| {
        let labels = member.labels.iter();
        let labels = labels.map(|(key, value)| ("label", format!("{key}={value}")));
        let taints = member.taints.iter().map(|taint| ("taint", taint.clone()));
        labels.chain(taints).collect::<Vec<_>>()
    };

    let mut table = Table::new("", &["For", "Node has", "Value"]);
    for mark in group.members.iter().flat_map(marks).sorted().dedup() {
        let holders = holders(group, |member| marks(member).contains(&mark));
        table.add(Level::Ok, &[&holders, mark.0, &mark.1]);
    }
    table
}

/// The shortest way to name the members that have something: all, some types, or some locations.
fn holders(group: &GroupFindings, has: impl Fn(&MemberFindings) -> bool) -> String {
    let (with, without): (Vec<_>, Vec<_>) = group.members.iter().partition(|member| has(member));
    if without.is_empty() {
        return "all".to_owned();
    }
    let traits: [fn(&MemberFindings) -> &str; 3] =
        [|of| &of.machine_type, |of| &of.location, |of| &of.id];
    let telling = traits.into_iter().find_map(|name| {
        let names: Vec<_> = with.iter().map(|it| name(it)).sorted().dedup().collect();
        let is_telling = without.iter().all(|other| !names.contains(&name(other)));
        is_telling.then(|| names.join(", "))
    });
    telling.unwrap_or_default()
}

fn adopted(group: &GroupFindings) -> Table {
    let mut table = Table::new("", &["Would adopt", "Id", "Type", "Location"]);
    for machine in &group.adopts {
        let cells = [
            &*machine.name,
            &machine.id,
            &machine.machine_type,
            &machine.location,
        ];
        table.add(Level::Ok, &cells);
    }
    table
}
