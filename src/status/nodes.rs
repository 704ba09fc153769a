//! Each machine and Node with its price and how full it is, for `davit nodes` and the page.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::view::remarks;
use super::words::{count, money, or_dash, price, span};
use super::{Level, MachineReport, PendingPods, Requested, Status, Table, Usage};
use crate::engine::Engine;
use crate::model::Text;

const BAR_WIDTH: usize = 10;
const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Its JSON form is a promise: add to it, never rename.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRow {
    /// The Node's, or the machine's while it has none.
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
    /// Of those Nodes.
    pub usage: Usage,
    pub pending_pods: Option<PendingPods>,
    pub hourly_cost: f64,
    pub monthly_cost: f64,
    pub currency: Option<String>,
}

impl NodeRow {
    /// The Nodes that are on none of these machines.
    pub fn others(engine: &Engine, machines: &[MachineReport]) -> Vec<Self> {
        let managed = machines.iter().filter_map(|machine| machine.node.as_ref());
        let managed = BTreeSet::from_iter(managed);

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

    /// In the order of the groups, and the oldest first.
    pub(super) fn of_machines(status: &Status) -> Vec<Self> {
        let members = status.fleet.groups.iter().flat_map(|group| &group.members);
        let members = BTreeMap::from_iter(members.map(|member| (&member.id, member)));
        let replacements = status.fleet.replacements.iter();
        let replacements = BTreeMap::from_iter(replacements.map(|row| (&row.machine, row)));

        let mut rows = Vec::new();
        for machine in &status.machines {
            if machine.state == "failed" {
                continue;
            }

            let (own_level, state) = state_of(machine);
            let (remarks_level, mut states) = remarks(machine);
            states.retain(|remark| remark != state);
            states.insert(0, state.to_owned());
            if let Some(row) = replacements.get(&machine.name) {
                states.push(format!("replacement: {}", row.step));
            }

            let member = members.get(&machine.member);
            let kind = member.map(|member| (member.machine_type.clone(), member.location.clone()));
            let (machine_type, location) = kind.unwrap_or_default();
            rows.push(Self {
                name: machine.node.as_ref().unwrap_or(&machine.name).clone(),
                group: Some(machine.group.clone()),
                machine_type,
                location,
                created: machine.since,
                hourly_price: machine.hourly_price,
                monthly_price: machine.monthly_price,
                usage: machine.usage,
                level: own_level.max(remarks_level),
                state: states.join(", "),
            });
        }

        let groups = &status.fleet.groups;
        rows.sort_by_cached_key(|row| {
            let is_own = |name: &Text| row.group.as_ref() == Some(name);
            let position = groups.iter().position(|group| is_own(&group.name));
            (position, row.created)
        });
        rows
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

        let total = |price: fn(&NodeRow) -> Option<f64>| {
            let prices = nodes.iter().filter_map(price);
            prices.fold(0.0, |sum, price| sum + price)
        };
        Self {
            time: status.fleet.time,
            usage: nodes.iter().filter_map(|node| node.usage).sum(),
            pending_pods: status.pods.pending,
            hourly_cost: total(|node| node.hourly_price),
            monthly_cost: total(|node| node.monthly_price),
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
        format!("{}\n{}", table.text(), self.totals())
            .trim_start_matches('\n')
            .to_owned()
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
            None => text += ". davit does not know their pods; see `davit status`.\n",
        }

        if self.nodes.iter().any(|node| node.hourly_price.is_some()) {
            let currency = self.currency.as_deref();
            text += &format!(
                "Those with a price cost {} an hour, and {} a month.\n",
                price(Some(self.hourly_cost), currency),
                money(self.monthly_cost, currency)
            );
        }
        super::printable_lines(&text)
    }
}

/// Such as `███░░░░░░░ 25%`. Any request at all shows.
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
