//! Describes to the user what a purge would remove and keep.

use std::collections::BTreeMap;

use comfy_table::{Table, presets};
use itertools::Itertools;

use super::{Item, Purge, Survey};
use crate::model::{Claim, Tariff};

/// The parts of a Node that tie it to a machine.
pub struct NodeIdentity<'a> {
    pub name: &'a str,
    pub provider_id: &'a str,
}

impl Purge<'_> {
    pub fn describe(&self, survey: &Survey) -> String {
        let cluster = &self.config.cluster;
        let scope = match &self.scope.group {
            Some(group) => format!("group {} of cluster {cluster}", group.escape_debug()),
            None => format!("cluster {cluster}"),
        };

        let mut lines = Vec::new();
        if !survey.to_remove.is_empty() {
            lines.push(format!("To remove from {scope}:\n"));
            lines.push(table(&survey.to_remove) + "\n");
            lines.push(total(&survey.to_remove));
        } else if survey.failed_listings.is_empty() {
            lines.push(format!("Nothing to remove from {scope}."));
            lines.extend(self.hint_for_unknown_group());
        }

        let mut kept_counts = BTreeMap::new();
        for (item, reason) in &survey.kept {
            *kept_counts.entry((item.group(), reason)).or_insert(0) += 1;
        }
        for ((group, reason), count) in kept_counts {
            lines.push(format!("Keeping {count} in group {group}: {reason}."));
        }

        lines.extend_from_slice(&survey.unreadable);
        for (cloud, _) in &survey.failed_listings {
            lines.push(format!("Cloud {cloud} could not be listed."));
        }
        lines.join("\n") + "\n"
    }

    /// Says which of the machines that would be removed have one of these Nodes.
    pub fn describe_nodes(&self, survey: &Survey, nodes: &[NodeIdentity]) -> String {
        let names = survey
            .to_remove
            .iter()
            .filter(|item| nodes.iter().any(|node| self.is_node_of(item, node)))
            .map(|item| item.name().escape_debug())
            .join(", ");
        if names.is_empty() {
            return "None of the machines has a Node in the cluster that davit can reach."
                .to_owned();
        }

        format!(
            "These have Nodes, which may run pods: {names}. Drain them first. If their group was \
             only renamed, list its old name in `formerNames` and keep them."
        )
    }

    fn is_node_of(&self, item: &Item, node: &NodeIdentity) -> bool {
        let Some(machine) = item.machine() else {
            return false;
        };
        let Some(cloud) = self.config.clouds.get(&item.cloud) else {
            return false;
        };

        match (cloud.account.dialect().claim)(node.provider_id) {
            Claim::Machine(id) => *id == *machine.id,
            Claim::Foreign => false,
            Claim::Nothing => {
                let host_name = node.name.split('.').next().unwrap_or_default();
                node.name.eq_ignore_ascii_case(&machine.name)
                    || host_name.eq_ignore_ascii_case(&machine.name)
            }
        }
    }

    /// Lists the configured groups, because a misspelt name also leads to nothing to remove.
    fn hint_for_unknown_group(&self) -> Option<String> {
        let wanted = self.scope.group.as_deref()?;
        let groups = &self.config.groups;
        if groups.iter().any(|group| *group.name == *wanted) {
            return None;
        }

        let names = groups.iter().map(|group| &group.name).join(", ");
        Some(format!("The configured groups are: {names}."))
    }
}

fn table(items: &[Item]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["CLOUD", "GROUP", "KIND", "NAME", "ID", "HOURLY"]);

    for item in items {
        let hourly = item.tariff.map(|tariff| format!("{:.4}", tariff.hourly));
        let row = [
            &*item.cloud,
            item.group(),
            item.kind(),
            item.name(),
            &item.id(),
            hourly.as_deref().unwrap_or("-"),
        ];
        table.add_row(row.map(|cell| cell.escape_debug().to_string()));
    }
    table.trim_fmt()
}

fn total(items: &[Item]) -> String {
    let count = items.len();
    let tariffs: Vec<Tariff> = items.iter().filter_map(|item| item.tariff).collect();
    if tariffs.is_empty() {
        return format!("{count} in all, with no known price.");
    }

    let subject = if tariffs.len() == count {
        "They".to_owned()
    } else {
        format!("The {} with a known price", tariffs.len())
    };
    let hourly: f64 = tariffs.iter().map(|tariff| tariff.hourly).sum();
    let monthly: f64 = tariffs.iter().map(|tariff| tariff.monthly()).sum();
    format!("{count} in all. {subject} cost {hourly:.4} an hour, about {monthly:.2} a month.")
}
