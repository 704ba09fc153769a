//! A plan in about one screen. Its JSON form names every machine.

use itertools::Itertools;

use super::plan::{GroupPlan, Plan, Replacement};
use crate::model::Text;
use crate::status::printable;
use crate::status::words::{count, money, price, some_of};

const MOST_BLOCKED_SHOWN: usize = 5;
const NOTHING_IS_DELETED: &str = "it could not grow, and nothing would be deleted for that";

impl Plan {
    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for group in &self.groups {
            lines.extend(self.lines_of(group));
        }

        for (group, machines) in &self.leftovers {
            lines.push(format!(
                "Left over: {} of the group {group}, which is not in this config: {}",
                count(machines.len(), "machine"),
                names(machines.iter())
            ));
            lines.push(
                "  They would run and be billed, and never be scaled down. If the group was renamed, \
                 list its old name in `formerNames`."
                    .to_owned(),
            );
        }
        for limit in &self.exceeded {
            lines.push(format!("The cluster: {limit}; {NOTHING_IS_DELETED}"));
        }

        lines.push(String::new());
        lines.push(self.cost_line());
        if !self.has_checked_pods {
            lines.push(
                "No cluster was read, so successors and blocking pods are not known; give --kubeconfig."
                    .to_owned(),
            );
        }
        lines.iter().map(|line| printable(line) + "\n").join("")
    }

    fn lines_of(&self, group: &GroupPlan) -> Vec<String> {
        let (blocked, free): (Vec<_>, Vec<_>) = group
            .replacements
            .iter()
            .partition(|replacement| replacement.blocked_by.is_some());

        let mut changes = self.replacement_lines(free);
        for replacement in blocked.iter().take(MOST_BLOCKED_SHOWN) {
            changes.push(format!(
                "blocked  {} ({}) would wait for {}",
                replacement.machine,
                replacement.reason.name(),
                replacement.blocked_by.as_deref().unwrap_or_default()
            ));
        }
        if let more @ 1.. = blocked.len().saturating_sub(MOST_BLOCKED_SHOWN) {
            changes.push(format!("blocked  {more} more, which --output json lists"));
        }

        for (member, machines) in &group.purchases {
            changes.push(format!("buy      {machines} of {member}, for its minimum"));
        }
        if !group.drifted.is_empty() {
            changes.push(format!(
                "keep     {} that would differ from the config, unless `replace.drifted` is set: {}",
                count(group.drifted.len(), "machine"),
                names(group.drifted.iter())
            ));
        }
        for limit in &group.exceeded {
            changes.push(format!("limit    {limit}; {NOTHING_IS_DELETED}"));
        }
        for problem in &group.problems {
            changes.push(format!("problem  {problem}"));
        }

        let mut title = format!(
            "Group {}: {}, from {} to {}",
            group.name,
            count(group.machines as usize, "machine"),
            group.min_size,
            group.max_size
        );
        if changes.is_empty() {
            title += ". No change.";
        }

        let mut lines = vec![title];
        lines.extend(changes.into_iter().map(|change| format!("  {change}")));
        lines
    }

    /// One line for all machines with the same reason and successor.
    fn replacement_lines(&self, mut replacements: Vec<&Replacement>) -> Vec<String> {
        let kind = |replacement: &Replacement| (replacement.reason, replacement.successor.clone());
        replacements.sort_by_key(|replacement| kind(replacement));

        let mut lines = Vec::new();
        for alike in replacements.chunk_by(|one, other| kind(one) == kind(other)) {
            let (reason, successor) = kind(alike[0]);
            let machines = format!("{} ({})", count(alike.len(), "machine"), reason.name());
            let names = names(alike.iter().map(|replacement| &replacement.machine));

            lines.push(match successor {
                Some(member) => format!("replace  {machines} with {member}: {names}"),
                None if self.has_checked_pods => {
                    format!("remove   {machines} with no pods: {names}")
                }
                None => format!("replace  {machines}: {names}"),
            });
        }
        lines
    }

    fn cost_line(&self) -> String {
        let currency = self.currency.as_deref();
        let (before, after) = (self.cost_before, self.cost_after);
        let change = after.monthly - before.monthly;

        if change.abs() < 0.005 {
            return format!(
                "Cost: unchanged at {} an hour, {} a month.",
                price(Some(before.hourly), currency),
                money(before.monthly, currency)
            );
        }
        format!(
            "Cost: from {:.4} to {} an hour, from {:.2} to {} a month ({change:+.2}).",
            before.hourly,
            price(Some(after.hourly), currency),
            before.monthly,
            money(after.monthly, currency)
        )
    }
}

fn names<'a>(machines: impl ExactSizeIterator<Item = &'a Text>) -> String {
    let total = machines.len();
    some_of(machines.map(|name| &**name), total)
}
