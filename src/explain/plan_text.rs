//! The text that `davit plan` prints, in about one screen. The JSON form names every machine.

use super::plan::{GroupPlan, Plan, Replacement};
use super::printable_lines;
use crate::model::Text;
use crate::status::words::{count, money, price, some_of};

const MAX_BLOCKED_SHOWN: usize = 5;
const EFFECT_OF_A_LIMIT: &str = "it could not scale up, but no machine would be deleted for that";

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
                "  They would keep running and being billed, and would never be scaled down. If the \
                 group was renamed, list its old name in `formerNames`."
                    .to_owned(),
            );
        }

        for limit in &self.exceeded {
            lines.push(format!("The cluster: {limit}; {EFFECT_OF_A_LIMIT}"));
        }

        lines.push(String::new());
        lines.push(self.cost_line());
        if !self.has_checked_pods {
            lines.push(
                "davit did not read a cluster, so it cannot name successors or the pods that block a \
                 drain; pass --kubeconfig."
                    .to_owned(),
            );
        }
        printable_lines(&lines)
    }

    fn lines_of(&self, group: &GroupPlan) -> Vec<String> {
        let changes = self.changes_in(group);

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

    fn changes_in(&self, group: &GroupPlan) -> Vec<String> {
        let (blocked, unblocked): (Vec<_>, Vec<_>) = group
            .replacements
            .iter()
            .partition(|replacement| replacement.blocked_by.is_some());

        let mut changes = self.replacement_lines(unblocked);
        for replacement in blocked.iter().take(MAX_BLOCKED_SHOWN) {
            changes.push(format!(
                "blocked  {} ({}) would wait for {}",
                replacement.machine,
                replacement.reason.name(),
                replacement.blocked_by.as_deref().unwrap_or_default()
            ));
        }
        if blocked.len() > MAX_BLOCKED_SHOWN {
            let more = blocked.len() - MAX_BLOCKED_SHOWN;
            changes.push(format!(
                "blocked  {more} more; list them with --output json"
            ));
        }

        for (member, machines) in &group.purchases {
            changes.push(format!(
                "buy      {machines} of {member}, to reach the group's minimum"
            ));
        }
        if !group.drifted.is_empty() {
            changes.push(format!(
                "keep     {} that would differ from the config (set `replace.drifted` to replace \
                 such machines): {}",
                count(group.drifted.len(), "machine"),
                names(group.drifted.iter())
            ));
        }

        for limit in &group.exceeded {
            changes.push(format!("limit    {limit}; {EFFECT_OF_A_LIMIT}"));
        }
        for problem in &group.problems {
            changes.push(format!("problem  {problem}"));
        }
        changes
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
        let before = self.cost_before;
        let after = self.cost_after;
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
