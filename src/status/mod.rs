//! What davit knows, for people and for metrics. Its JSON form is a promise: add to it, never rename.

mod autoscaler;
mod controls;
mod cost;
mod document;
mod finding;
mod nodes;
mod obstacle;
mod page;
mod pods;
mod replacement;
mod summary;
mod table;
mod templates;
#[cfg(test)]
mod tests;
mod verdict;
mod view;
mod volumes;
pub mod words;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::{Freshness, Kind, View};
use crate::model::{Drift, Pause, Reservation, Retirement, Text};
pub use autoscaler::{AutoscalerReport, LONGEST_BACKOFF};
pub use controls::{ControlsReport, describe_pause};
pub use document::{HistoryRow, PrioritiesReport, ReloadReport, Status};
pub use nodes::{NodeList, NodeRow};
pub use obstacle::Obstacle;
pub use page::{content_security_policy, page};
pub use pods::{PendingPods, PodsReport, Requested, Usage};
pub use replacement::{ReplacementReport, STEPS};
pub use table::{Level, Table, is_unprintable, printable, printable_lines};
pub use templates::Templates;
pub use verdict::Verdict;
pub use view::text;
pub use volumes::ProtectedReport;

/// The states of a machine or an order, in the order of its life.
pub const STATES: [&str; 6] = [
    "ordered", "creating", "running", "stopped", "deleting", "failed",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub cluster: Text,
    pub time: Timestamp,
    /// An autoscaler leads this replica.
    pub active: bool,
    pub last_refresh: Option<Timestamp>,
    pub clouds: Vec<CloudReport>,
    pub groups: Vec<GroupReport>,
    pub leftovers: Vec<Leftover>,
    pub replacements: Vec<ReplacementReport>,
    /// Why replacement cannot read or mark Nodes, or read their pods.
    pub replacement_problem: Option<String>,
    /// The machines that stay for their local volumes.
    pub protected: Vec<ProtectedReport>,
    pub protection_problem: Option<WatchProblem>,
    pub controls: ControlsReport,
    /// Of the groups' machines and the leftovers.
    pub hourly_cost: f64,
    /// What those would be billed for a whole month.
    pub monthly_cost: f64,
    pub max_hourly_cost: Option<f64>,
    /// The one that all prices are known to be in.
    pub currency: Option<String>,
    pub next: Option<NextPurchase>,
    /// Why groups of an in-tree setup are not served.
    pub left_out: Vec<String>,
}

/// The cheapest member in the best tier that can be bought now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NextPurchase {
    pub member: Text,
    pub hourly_price: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudReport {
    pub name: Text,
    pub kind: String,
    /// When the cloud last confirmed the inventory.
    pub confirmed: Option<Timestamp>,
    /// Why the last listing or look-up failed.
    pub error: Option<String>,
    pub budgets: Vec<BudgetReport>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetReport {
    pub name: String,
    pub remaining: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupReport {
    pub name: Text,
    pub cloud: Text,
    /// The one that is in force.
    pub min_size: u32,
    /// That of the windows of its `schedule` that are open.
    pub scheduled_min_size: u32,
    pub reservation: Option<Reservation>,
    pub pause: Option<Pause>,
    pub max_size: u32,
    /// Machines and open orders.
    pub size: u32,
    /// Drifted machines by reason.
    pub drifted: BTreeMap<Drift, u32>,
    pub members: Vec<MemberReport>,
    /// Why its requirements give it no members, or fewer than they should.
    pub problems: Vec<String>,
    pub notices: Vec<String>,
    pub hourly_cost: f64,
    /// What its present machines would be billed for a whole month.
    pub monthly_cost: f64,
    /// What its machines have been billed while this process has been active.
    pub billed: f64,
    /// What consolidation has saved in that time.
    pub saved: f64,
    pub max_hourly_cost: Option<f64>,
    /// What its own cap and the cluster's leave an hour, after open orders.
    pub budget_left: Option<f64>,
    /// Its `limits` leave no room for a machine of any member.
    pub at_limits: bool,
    /// A cap keeps it from buying a member that it would otherwise be likely to.
    pub capped: bool,
    pub next: Option<NextPurchase>,
    /// It replaces machines unasked.
    pub replaces: bool,
    /// It replaces and removes the machines that an operator names.
    pub takes_requests: bool,
    /// Its `minSaving` from 0 to 1, if it consolidates.
    pub min_saving: Option<f64>,
    pub scale_down: ScaleDown,
    /// Machines that have run for a while with no Node.
    pub unjoined: u32,
    pub failing: Option<Failing>,
}

/// When the autoscaler removes one of a group's Nodes by itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleDown {
    pub utilization_threshold: f64,
    pub gpu_utilization_threshold: f64,
    pub ignores_daemon_sets: bool,
    pub unneeded_seconds: u64,
    pub unready_seconds: u64,
}

/// Why davit cannot follow some of the cluster's objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchProblem {
    pub message: String,
    /// The API server answers, and refuses.
    pub denied: bool,
    /// davit runs in a cluster or has a kubeconfig, so it is meant to reach the API server.
    pub expected: bool,
}

/// Orders have failed from `since` to `last`, and no machine has come up after them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failing {
    pub since: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberReport {
    pub id: Text,
    pub machine_type: Text,
    pub location: Text,
    pub image: Option<String>,
    pub min_size: u32,
    pub max_size: u32,
    /// How many machines it would order now.
    pub room: u32,
    /// Only a spend cap keeps it from ordering.
    pub capped: bool,
    /// Another machine would pass its group's `limits`.
    pub over_limits: bool,
    /// How many of its machines and orders are about to get a Node.
    pub joining: u32,
    /// Its place in the ranking of all members, from 1. Members can tie.
    pub rank: Option<usize>,
    /// Counts by [state](STATES).
    pub machines: BTreeMap<String, u32>,
    pub closed: Option<ClosedReport>,
    /// The cloud's hint on stock.
    pub available: Option<bool>,
    pub hourly_price: Option<f64>,
    /// Of the cloud's own price, where that is used unchanged.
    pub currency: Option<String>,
    /// Of all its machines, at the prices that they were bought for.
    pub hourly_cost: f64,
    pub monthly_cost: f64,
    pub retirements: Vec<Retirement>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClosedReport {
    /// `unresolved`, `retired`, `never-joins`, `location-down` or the class of a refusal.
    pub reason: String,
    pub message: String,
    pub until: Option<Timestamp>,
}

/// Something with the cluster's mark that no configured group or machine accounts for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Leftover {
    pub cloud: Text,
    /// `machine`, `address` or `placement-group`.
    pub kind: String,
    pub id: Text,
    pub name: Text,
    pub group: Text,
    pub hourly_price: Option<f64>,
    pub monthly_price: Option<f64>,
    /// The Node that the autoscaler has shown for a machine.
    pub node: Option<Text>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineReport {
    pub name: Text,
    /// `None` for an order.
    pub id: Option<Text>,
    pub group: Text,
    pub member: Text,
    pub state: String,
    /// When it was created or ordered.
    pub since: Timestamp,
    /// The Node that the autoscaler has shown for it.
    pub node: Option<Text>,
    /// Whether that Node is Ready, where davit watches it.
    pub ready: Option<bool>,
    pub usage: Option<Usage>,
    /// It is about to get a Node.
    pub joining: bool,
    /// It has had a Node, and someone has deleted that.
    pub node_deleted: bool,
    /// It has run for a while, and the autoscaler has never shown a Node for it.
    pub unjoined: bool,
    /// A Node may be its own but cannot be tied to it.
    pub mismatch: bool,
    pub adopted: bool,
    /// Why it failed, or cannot be deleted.
    pub problem: Option<String>,
    pub drift: Vec<Drift>,
    /// It is not marked with its user data, so drift in that cannot be told.
    pub unknown_make: bool,
    /// Its group prefers another member.
    pub fallback: bool,
    /// What it costs an hour over a machine of that member.
    pub hourly_premium: Option<f64>,
    /// `minLifetime` or `holdPaidHour` keeps it from scale-down until then.
    pub held_until: Option<Timestamp>,
    /// A replacement or a consolidation keeps it from scale-down.
    pub held_for_replacement: bool,
    /// What it is billed.
    pub hourly_price: Option<f64>,
    pub monthly_price: Option<f64>,
    pub small_saving: Option<SmallSavingReport>,
}

/// A cheaper member that would hold a machine's pods, and saves too little for a move.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SmallSavingReport {
    pub member: Text,
    /// Of the machine's own price, from 0 to 1.
    pub share: f64,
}

impl WatchProblem {
    fn of(fleet: View, kinds: &[Kind]) -> Option<Self> {
        for kind in kinds {
            if let Freshness::Failed { problem, is_denied } = fleet.cluster.freshness(*kind) {
                return Some(Self {
                    message: problem.clone(),
                    denied: *is_denied,
                    expected: fleet.cluster.is_configured,
                });
            }
        }
        None
    }
}

impl MemberReport {
    /// Such as `cx33 in fsn1`. A pool has neither, and goes by its id.
    pub fn type_in_location(&self) -> String {
        if self.machine_type.is_empty() {
            return self.id.to_string();
        }
        format!("{} in {}", self.machine_type, self.location)
    }

    pub fn count(&self, state: &str) -> u32 {
        self.machines.get(state).copied().unwrap_or(0)
    }
}
