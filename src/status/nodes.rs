//! Lists each machine and Node with its price and its pods' requests, for `davit nodes` and the page.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::view::Remarks;
use super::words::{count, money, or_dash, price, span, total};
use super::{
    Level, MachineReport, MemberReport, PendingPods, ReplacementReport, Requested, Status, Table,
    Usage,
};
use crate::engine::Engine;
use crate::model::Text;

const BAR_WIDTH: usize = 10;
const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Scripts depend on the JSON form, so keys may be added but never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRow {
    /// The Node's name, or the machine's while it has no Node.
    pub name: Text,
    /// `None` for a Node that davit does not manage.
    pub group: Option<Text>,
    pub machine_type: Text,
    pub location: Text,
    pub created: Timestamp,
    pub hourly_price: Option<f64>,
    pub monthly_price: Option<f64>,
    pub usage: Option<Usage>,
    pub level: Level,
    /// Such as `ready`, `joining` or `ready, drifted: image`.
    pub state: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeList {
    pub time: Timestamp,
    pub nodes: Vec<NodeRow>,
    /// The total over all the Nodes.
    pub usage: Usage,
    pub pending_pods: Option<PendingPods>,
    pub hourly_cost: f64,
    pub monthly_cost: f64,
    pub currency: Option<String>,
}

impl NodeRow {
    /// The Nodes that are on none of these machines.
    pub fn others(engine: &Engine, machines: &[MachineReport]) -> Vec<Self> {
        let managed: BTreeSet<&Text> = machines
            .iter()
            .filter_map(|machine| machine.node.as_ref())
            .collect();

        engine.inspect(|fleet| {
            let mut rows = Vec::new();
            for node in fleet.cluster.nodes() {
                let name = &node.spec.name;
                if managed.contains(name) || fleet.group_of(&node.reference).is_some() {
                    continue;
                }

                let label = |key| node.spec.labels.get(key).cloned().unwrap_or_default();
                let (level, state) = readiness(node.state.is_ready());
                rows.push(Self {
                    name: name.clone(),
                    machine_type: label(TYPE_LABEL),
                    location: label(REGION_LABEL),
                    created: node.state.created,
                    usage: Usage::of_node(fleet, name),
                    level,
                    state: state.to_owned(),
                    ..Self::default()
                });
            }
            rows
        })
    }

    /// A row for each machine, sorted by the order of the groups and then with the oldest first.
    pub(super) fn of_machines(status: &Status) -> Vec<Self> {
        let groups = &status.fleet.groups;
        let members: BTreeMap<_, _> = groups
            .iter()
            .flat_map(|group| &group.members)
            .map(|member| (&member.id, member))
            .collect();
        let replacements: BTreeMap<_, _> = status
            .fleet
            .replacements
            .iter()
            .map(|replacement| (&replacement.machine, replacement))
            .collect();

        let mut rows = Vec::new();
        for machine in &status.machines {
            if machine.state != "failed" {
                let member = members.get(&machine.member).copied();
                let replacement = replacements.get(&machine.name).copied();
                rows.push(Self::of_machine(machine, member, replacement));
            }
        }

        rows.sort_by_cached_key(|row| {
            let position = groups
                .iter()
                .position(|group| row.group.as_ref() == Some(&group.name));
            (position, row.created)
        });
        rows
    }

    fn of_machine(
        machine: &MachineReport,
        member: Option<&MemberReport>,
        replacement: Option<&ReplacementReport>,
    ) -> Self {
        let (state_level, state) = state_of(machine);
        let remarks = Remarks::about(machine);

        // A remark can repeat the state, as `stopped` does.
        let mut states = vec![state.to_owned()];
        states.extend(remarks.texts.into_iter().filter(|remark| remark != state));
        if let Some(replacement) = replacement {
            states.push(format!("replacement: {}", replacement.step));
        }

        Self {
            name: machine.node.as_ref().unwrap_or(&machine.name).clone(),
            group: Some(machine.group.clone()),
            machine_type: member
                .map(|member| member.machine_type.clone())
                .unwrap_or_default(),
            location: member
                .map(|member| member.location.clone())
                .unwrap_or_default(),
            created: machine.since,
            hourly_price: machine.hourly_price,
            monthly_price: machine.monthly_price,
            usage: machine.usage,
            level: state_level.max(remarks.level),
            state: states.join(", "),
        }
    }
}

fn readiness(is_ready: bool) -> (Level, &'static str) {
    if is_ready {
        return (Level::Ok, "ready");
    }
    (Level::Warning, "not ready")
}

fn state_of(machine: &MachineReport) -> (Level, &str) {
    match (machine.state.as_str(), machine.ready) {
        ("running", Some(is_ready)) => readiness(is_ready),
        ("running", None) if machine.joining => (Level::Ok, "joining"),
        (state, _) => (Level::Ok, state),
    }
}

impl NodeList {
    pub fn of(status: &Status) -> Self {
        let mut nodes = NodeRow::of_machines(status);
        nodes.extend(status.other_nodes.iter().cloned());

        Self {
            time: status.fleet.time,
            usage: nodes.iter().filter_map(|node| node.usage).sum(),
            pending_pods: status.pods.pending,
            hourly_cost: total(nodes.iter().filter_map(|node| node.hourly_price)),
            monthly_cost: total(nodes.iter().filter_map(|node| node.monthly_price)),
            currency: status.fleet.currency.clone(),
            nodes,
        }
    }

    pub fn text(&self) -> String {
        let header = &[
            "Node", "Group", "Type", "Location", "Age", "Price/h", "Pods", "CPU", "Memory", "State",
        ];
        let mut table = Table::new("", header);

        for node in &self.nodes {
            let cell = |text: fn(Usage) -> String| node.usage.map_or("-".to_owned(), text);
            let cells = [
                &*node.name,
                node.group.as_deref().unwrap_or("-"),
                or_dash(&node.machine_type),
                or_dash(&node.location),
                &span(node.created, self.time),
                &price(node.hourly_price, None),
                &cell(|usage| usage.pods.to_string()),
                &cell(|usage| bar(usage.cpu)),
                &cell(|usage| bar(usage.memory)),
                &node.state,
            ];
            table.add(node.level, &cells);
        }

        // The totals come last, so that a long list leaves them on the screen.
        let text = format!("{}\n{}", table.text(), self.totals());
        text.trim_start_matches('\n').to_owned()
    }

    fn totals(&self) -> String {
        let mut text = count(self.nodes.len(), "node");
        match self.pending_pods {
            Some(pending) => {
                text += &format!(
                    ", {}, {} pending. Requested: CPU {}, memory {}.\n",
                    count(self.usage.pods, "pod"),
                    pending.total(),
                    bar(self.usage.cpu),
                    bar(self.usage.memory)
                );
            }
            None => text += ". Pod counts and requests are unavailable; see `davit status`.\n",
        }

        if self.nodes.iter().any(|node| node.hourly_price.is_some()) {
            let currency = self.currency.as_deref();
            text += &format!(
                "The nodes with a known price cost {} an hour, or {} a month.\n",
                price(Some(self.hourly_cost), currency),
                money(self.monthly_cost, currency)
            );
        }
        super::printable_lines(&text)
    }
}

/// Such as `███░░░░░░░ 25%`. The bar is rounded up, so that even a tiny request shows.
fn bar(amount: Requested) -> String {
    let filled = ((amount.share() * BAR_WIDTH as f64).ceil() as usize).min(BAR_WIDTH);
    let empty = BAR_WIDTH - filled;
    format!(
        "{}{} {}%",
        "█".repeat(filled),
        "░".repeat(empty),
        amount.percent()
    )
}
