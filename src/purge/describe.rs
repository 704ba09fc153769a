//! What a purge would remove, in words.

use std::collections::BTreeMap;
use std::fmt;

use comfy_table::{Table, presets};
use itertools::{Itertools, chain};

use super::{Item, Purge, Survey, Thing};
use crate::model::Claim;

impl Purge<'_> {
    pub fn describe(&self, survey: &Survey) -> String {
        let cluster = &self.config.cluster;
        let scope = match &self.scope.group {
            Some(group) => format!("group {} of cluster {cluster}", group.escape_debug()),
            None => format!("cluster {cluster}"),
        };
        let mut lines = Vec::new();
        if !survey.doomed.is_empty() {
            lines.push(format!("To remove from {scope}:\n"));
            lines.push(table(&survey.doomed) + "\n");
            lines.push(total(&survey.doomed));
        } else if survey.unlisted.is_empty() {
            lines.push(format!("Nothing to remove from {scope}."));
            lines.extend(self.warning_about_group());
        }
        let mut spared = BTreeMap::new();
        for (item, reason) in &survey.spared {
            *spared.entry((item.group(), reason)).or_insert(0) += 1;
        }
        for ((group, reason), count) in spared {
            lines.push(format!("Keeping {count} in group {group}: {reason}."));
        }
        lines.extend(survey.unreadable.iter().cloned());
        for (cloud, _) in &survey.unlisted {
            lines.push(format!("Cloud {cloud} could not be listed."));
        }
        lines.join("\n") + "\n"
    }

    /// Says which of the machines have one of these Nodes, each a name and a providerID.
    pub fn warning_about_nodes(
        &self,
        survey: &Survey,
        nodes: &[(String, String)],
    ) -> Option<String> {
        let has_node = |item: &&Item| {
            let cloud = self.config.clouds.get(&item.cloud);
            item.machine().zip(cloud).is_some_and(|(machine, cloud)| {
                nodes
                    .iter()
                    .any(|(name, id)| match (cloud.account.dialect().claim)(id) {
                        Claim::Machine(id) => *id == *machine.id,
                        Claim::Foreign => false,
                        Claim::Nothing => {
                            let mut hosts = chain([&**name], name.split('.').next());
                            hosts.any(|it| it.eq_ignore_ascii_case(&machine.name))
                        }
                    })
            })
        };
        let hosts = survey.doomed.iter().filter(has_node);
        let names = hosts.map(|it| it.name().escape_debug()).join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "These have Nodes, which may run pods: {names}. Drain them first, or if their \
                 group was renamed, list its old name in `formerNames` and keep them."
            )
        })
    }

    /// A misspelt group has no machines either.
    fn warning_about_group(&self) -> Option<String> {
        let groups = self.config.groups.iter();
        let names: Vec<&str> = groups.map(|group| &*group.name).collect();
        let is_known = names.contains(&self.scope.group.as_deref()?);
        (!is_known).then(|| format!("The configured groups are: {}.", names.join(", ")))
    }
}

fn table(items: &[Item]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["CLOUD", "GROUP", "KIND", "NAME", "ID", "HOURLY"]);
    for item in items {
        let (cloud, kind, id) = item.key();
        let hourly = item.tariff.map(|tariff| format!("{:.4}", tariff.hourly));
        let hourly = hourly.as_deref().unwrap_or("-");
        let row = [&cloud, item.group(), kind, item.name(), &id, hourly];
        table.add_row(row.map(|cell| cell.escape_debug().to_string()));
    }
    table.trim_fmt()
}

fn total(items: &[Item]) -> String {
    let prices = Vec::from_iter(items.iter().filter_map(|item| item.tariff));
    let count = items.len();
    if prices.is_empty() {
        return format!("{count} in all, with no known price.");
    }
    let priced = match prices.len() {
        all if all == count => "They cost".to_owned(),
        some => format!("The {some} with a known price cost"),
    };
    let hourly: f64 = prices.iter().map(|tariff| tariff.hourly).sum();
    let monthly: f64 = prices.iter().map(|tariff| tariff.monthly()).sum();
    format!("{count} in all. {priced} {hourly:.4} an hour, about {monthly:.2} a month.")
}

impl Item {
    pub(super) fn name(&self) -> &str {
        match &self.thing {
            Thing::Machine(machine) | Thing::Disowned(machine) => &machine.name,
            Thing::SideResource(resource) => &resource.name,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cloud, kind, _) = self.key();
        write!(f, "{kind} {} in {cloud}", self.name().escape_debug())
    }
}
