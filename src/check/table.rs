//! Formats the findings for a terminal. What several members have in common is shown once.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::findings::{Findings, GroupFindings};
use super::member::{MemberFindings, Resource};
use crate::model::Quantity;
use crate::status::words::{count, or_dash, price, some_of};
use crate::status::{Level, Table, printable};

const MEBIBYTE: f64 = (1 << 20) as f64;
const GIBIBYTE: f64 = (1 << 30) as f64;

/// Reads one of the names that a member has, such as that of its type.
type MemberName = fn(&MemberFindings) -> &str;

pub fn text(findings: &Findings, is_offline: bool, is_verbose: bool) -> String {
    let mut text = format!("Cluster {}\n", findings.cluster);
    if is_verbose {
        text += &clouds(findings).text();
    } else {
        text += &groups(findings).text();
    }

    for group in &findings.groups {
        if is_verbose {
            text += &members(group).text();
            text += &ruled_out(group).text();
            text += &resources(group).text();
            text += &labels_and_taints(group).text();
        }
        text += &adopted(group).text();
        if let Some(replacements) = &group.replaces {
            text.extend(replacements.text(&group.name));
        }
    }

    text += "\n";
    for warning in &findings.warnings {
        text += &format!("warning: {}\n", printable(warning));
    }
    if !findings.unchecked.is_empty() {
        let names = printable(&findings.unchecked.iter().join(", "));
        text += &format!("Not checked, because they are missing here: {names}\n");
    }

    if findings.ok && is_offline {
        text += "The config is valid. No cloud was called, so its types, locations, images and \
                 networks were not looked up.\n";
    } else if findings.ok {
        text += "The config is valid, and everything that it refers to exists in the clouds.\n";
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
        let machines: Option<usize> = group.members.iter().map(|member| member.machines).sum();
        let cells = [
            &*group.name,
            &group.cloud,
            &format!("{} to {}", group.min_size, group.max_size),
            &count_or_dash(machines),
            &distinct_names(group, |member| &member.machine_type),
            &distinct_names(group, |member| &member.location),
            &price_range(group),
        ];
        table.add(Level::Ok, &cells);
    }

    table.footnote = Some("--verbose shows each member with its resources and labels".to_owned());
    table
}

fn count_or_dash(count: Option<usize>) -> String {
    count.map_or("-".to_owned(), |count| count.to_string())
}

fn distinct_names(group: &GroupFindings, name_of: MemberName) -> String {
    let names: Vec<&str> = group.members.iter().map(name_of).unique().collect();
    let shortened = some_of(names.iter().copied(), names.len());
    or_dash(&shortened).to_owned()
}

fn price_range(group: &GroupFindings) -> String {
    let members = group.members.iter();
    let prices = members.filter_map(|member| member.hourly_price);

    match prices.minmax().into_option() {
        Some((lowest, highest)) if lowest < highest => format!("{lowest:.4} to {highest:.4}"),
        Some((only, _)) => price(Some(only), None),
        None => price(None, None),
    }
}

fn clouds(findings: &Findings) -> Table {
    let mut table = Table::new("", &["Cloud", "Kind", "Endpoint", "State"]);
    for cloud in &findings.clouds {
        let state = match (cloud.machines, &cloud.error) {
            (_, Some(_)) => "cannot be read".to_owned(),
            (Some(machines), None) => format!("{} of this cluster", count(machines, "machine")),
            (None, None) => "not called".to_owned(),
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
        let cells = [
            &*member.id,
            or_dash(&member.machine_type),
            or_dash(&member.location),
            member.image.as_deref().unwrap_or("-"),
            &price(member.hourly_price, member.currency.as_deref()),
            &count_or_dash(member.machines),
            member_state(member),
        ];
        table.add(Level::Ok, &cells);
    }
    table
}

fn member_state(member: &MemberFindings) -> &'static str {
    if member.problem.is_some() {
        return "cannot grow";
    }
    if !member.resolved {
        return "not looked up";
    }

    match member.available {
        Some(true) => "available",
        Some(false) => "listed as sold out",
        None => "found",
    }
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

        let members = name_members(group, |other| other.resources == member.resources);
        for (name, resource) in &member.resources {
            let nominal = amount(name, resource.nominal);
            let allocatable = amount(name, resource.allocatable);
            let deductions = deductions(name, resource);
            let cells = [&members, name, &nominal, &allocatable, or_dash(&deductions)];
            table.add(Level::Ok, &cells);
        }
    }
    table
}

fn deductions(name: &str, resource: &Resource) -> String {
    resource
        .deductions
        .iter()
        .map(|deduction| format!("{} {}", amount(name, deduction.amount), deduction.reason))
        .join(", ")
}

/// Rounds to one unit per resource, so that a reader can add the amounts up. The JSON form is exact.
fn amount(resource: &str, quantity: Quantity) -> String {
    match resource {
        "memory" => format!("{:.0}Mi", quantity.as_f64() / MEBIBYTE),
        "ephemeral-storage" => format!("{:.1}Gi", quantity.as_f64() / GIBIBYTE),
        _ => quantity.to_string(),
    }
}

fn labels_and_taints(group: &GroupFindings) -> Table {
    let mut table = Table::new("", &["For", "Node has", "Value"]);

    let properties: BTreeSet<_> = group.members.iter().flat_map(node_properties).collect();
    for property in &properties {
        let members = name_members(group, |member| node_properties(member).contains(property));
        let (kind, value) = property;
        table.add(Level::Ok, &[&members, kind, value]);
    }
    table
}

/// The labels and taints of a member's Nodes, each as its kind and its text.
fn node_properties(member: &MemberFindings) -> Vec<(&'static str, String)> {
    let mut properties = Vec::new();
    for (key, value) in &member.labels {
        properties.push(("label", format!("{key}={value}")));
    }
    for taint in &member.taints {
        properties.push(("taint", taint.clone()));
    }
    properties
}

/// Names the matching members briefly: as "all", by their types, by their locations, or else by id.
fn name_members(group: &GroupFindings, matches: impl Fn(&MemberFindings) -> bool) -> String {
    let (matching, others): (Vec<_>, Vec<_>) =
        group.members.iter().partition(|member| matches(member));
    if others.is_empty() {
        return "all".to_owned();
    }

    let namings: [MemberName; 3] = [
        |member| &member.machine_type,
        |member| &member.location,
        |member| &member.id,
    ];
    for name_of in namings {
        let names: BTreeSet<&str> = matching.iter().copied().map(name_of).collect();
        let is_ambiguous = others.iter().any(|other| names.contains(name_of(other)));
        if !is_ambiguous {
            return names.iter().join(", ");
        }
    }
    String::new()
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
