//! The part of the status that describes the fleet: clouds, groups, members and machines.
//!
//! `summary` fills these structs in. Scripts depend on their JSON form, so keys may be added but
//! never renamed.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::words::or_dash;
use super::{ControlsReport, ProtectedReport, ReplacementReport, Usage};
use crate::fleet::{Freshness, Kind, View};
use crate::model::{Drift, Pause, Reservation, Retirement, Text};

/// The states of a machine or an order, in the order of its life.
pub const STATES: [&str; 6] = [
    "ordered", "creating", "running", "stopped", "deleting", "failed",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetReport {
    pub cluster: Text,
    pub time: Timestamp,
    /// The leading autoscaler calls this replica. Otherwise the replica is on standby.
    pub active: bool,
    /// When an autoscaler last began a loop on this replica.
    pub last_refresh: Option<Timestamp>,
    pub clouds: Vec<CloudReport>,
    pub groups: Vec<GroupReport>,
    pub leftovers: Vec<Leftover>,
    pub replacements: Vec<ReplacementReport>,
    /// Why replacement cannot read or patch Nodes, or read their pods.
    pub replacement_problem: Option<String>,
    /// The machines that are protected because of their local volumes.
    pub protected: Vec<ProtectedReport>,
    pub protection_problem: Option<WatchProblem>,
    pub controls: ControlsReport,
    /// The cost of the groups' machines and of leftover machines.
    pub hourly_cost: f64,
    /// What those machines would be billed for a whole month.
    pub monthly_cost: f64,
    pub max_hourly_cost: Option<f64>,
    /// The currency of the prices, if they are all known to be in the same one.
    pub currency: Option<String>,
    pub next: Option<NextPurchase>,
    /// Why some groups in an in-tree provider's settings are not served.
    pub left_out: Vec<String>,
}

/// The cheapest member in the best tier that can be ordered now.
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
    /// When the cloud last confirmed the list of machines.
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
    /// The minimum in force, which a schedule or a reservation may have raised.
    pub min_size: u32,
    /// The minimum that the group's `schedule` sets now.
    pub scheduled_min_size: u32,
    pub reservation: Option<Reservation>,
    pub pause: Option<Pause>,
    pub max_size: u32,
    /// The number of machines and open orders.
    pub size: u32,
    /// The number of drifted machines, by reason.
    pub drifted: BTreeMap<Drift, u32>,
    pub members: Vec<MemberReport>,
    /// Errors that need the operator, such as requirements that match no machine type.
    pub problems: Vec<String>,
    pub notices: Vec<String>,
    pub hourly_cost: f64,
    /// What the group's current machines would be billed for a whole month.
    pub monthly_cost: f64,
    /// What the group's machines have been billed while this process has been active.
    pub billed: f64,
    /// What consolidation has saved in that time.
    pub saved: f64,
    pub max_hourly_cost: Option<f64>,
    /// What is left per hour under the group's and the cluster's spend caps, counting open orders.
    pub budget_left: Option<f64>,
    /// No member's machine fits in what is left of the group's `limits`.
    pub at_limits: bool,
    /// A spend cap blocks a member that the group would otherwise be likely to order.
    pub capped: bool,
    pub next: Option<NextPurchase>,
    /// The group replaces machines automatically.
    pub replaces: bool,
    /// `davit replace` and `davit remove` work on the group's machines.
    pub takes_requests: bool,
    /// The group's `minSaving` from 0 to 1, if it consolidates.
    pub min_saving: Option<f64>,
    pub scale_down: ScaleDown,
    /// The number of machines that have run for a while without a Node.
    pub unjoined: u32,
    pub failing: Option<Failing>,
}

/// The settings by which the autoscaler decides to remove one of a group's Nodes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleDown {
    pub utilization_threshold: f64,
    pub gpu_utilization_threshold: f64,
    pub ignores_daemon_sets: bool,
    pub unneeded_seconds: u64,
    pub unready_seconds: u64,
}

/// Why davit cannot watch some of the cluster's objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchProblem {
    pub message: String,
    /// The API server is reachable, but rejects the request.
    pub denied: bool,
    /// davit runs in a cluster or has a kubeconfig, so it should be able to reach the API server.
    pub expected: bool,
}

/// A run of failed orders from `since` to `last`, after which no machine has started.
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
    /// The remaining capacity: how many more machines davit would order now.
    pub room: u32,
    /// Only a spend cap prevents an order.
    pub capped: bool,
    /// Another machine would exceed the group's `limits`.
    pub over_limits: bool,
    /// How many of the member's machines and orders are about to get a Node.
    pub joining: u32,
    /// The member's tier in the ranking of all members, from 1. Members can tie.
    pub rank: Option<usize>,
    /// The number of machines and orders in each [state](STATES).
    pub machines: BTreeMap<String, u32>,
    /// Why the member is unavailable, if it is.
    pub closed: Option<UnavailabilityReport>,
    /// Whether the cloud lists the type as in stock. This is only a hint.
    pub available: Option<bool>,
    pub hourly_price: Option<f64>,
    /// The currency of the price, if that is the cloud's own price unchanged.
    pub currency: Option<String>,
    /// The cost of all the member's machines, at the prices that they were created at.
    pub hourly_cost: f64,
    pub monthly_cost: f64,
    pub retirements: Vec<Retirement>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UnavailabilityReport {
    /// Such as `unresolved`, `retired`, `never-joins`, `location-down` or the class of a cloud
    /// error.
    pub reason: String,
    pub message: String,
    pub until: Option<Timestamp>,
}

/// A cloud resource with this cluster's ownership labels that no configured group or machine accounts for.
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
    /// For a machine, the Node that the autoscaler has reported for it.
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
    /// When the machine was created or ordered.
    pub since: Timestamp,
    /// The Node that the autoscaler has reported for the machine.
    pub node: Option<Text>,
    /// Whether that Node is Ready, if davit watches Nodes.
    pub ready: Option<bool>,
    pub usage: Option<Usage>,
    /// The machine is about to get a Node.
    pub joining: bool,
    /// The machine had a Node, and someone deleted it.
    pub node_deleted: bool,
    /// The machine has run for a while, and the autoscaler has never reported a Node for it.
    pub unjoined: bool,
    /// There is a Node that may be the machine's, but davit cannot match the two.
    pub mismatch: bool,
    pub adopted: bool,
    /// Why the machine failed, or cannot be deleted.
    pub problem: Option<String>,
    pub drift: Vec<Drift>,
    /// The machine has no label with its user data's fingerprint, so drift in that cannot be
    /// detected.
    #[serde(rename = "unknownMake")]
    pub user_data_drift_unknown: bool,
    /// The machine's group prefers another member.
    pub fallback: bool,
    /// How much more the machine costs per hour than one of the preferred member.
    pub hourly_premium: Option<f64>,
    /// `minLifetime` or `holdPaidHour` protects the machine from scale-down until this time.
    pub held_until: Option<Timestamp>,
    /// A replacement or a consolidation protects the machine from scale-down.
    pub held_for_replacement: bool,
    /// What the machine is billed, which may differ from the price of a new one.
    pub hourly_price: Option<f64>,
    pub monthly_price: Option<f64>,
    pub small_saving: Option<SmallSavingReport>,
}

/// A cheaper member that would hold a machine's pods, but saves too little for a consolidation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SmallSavingReport {
    pub member: Text,
    /// The saving as a fraction of the machine's price, from 0 to 1.
    pub share: f64,
}

impl FleetReport {
    /// The number of open orders and of machines that the cloud is still creating.
    pub(super) fn machines_being_created(&self) -> usize {
        self.groups
            .iter()
            .flat_map(|group| &group.members)
            .map(|member| member.count("ordered") as usize + member.count("creating") as usize)
            .sum()
    }

    pub fn is_priced(&self) -> bool {
        self.groups.iter().any(GroupReport::is_priced)
    }
}

impl GroupReport {
    pub fn is_priced(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.hourly_price.is_some())
    }
}

impl Leftover {
    pub(super) const MACHINE: &str = "machine";

    pub(super) fn is_machine(&self) -> bool {
        self.kind == Self::MACHINE
    }
}

impl WatchProblem {
    /// The problem of the first of these watches that has failed.
    pub(super) fn of(fleet: View, kinds: &[Kind]) -> Option<Self> {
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
    /// Such as `cx33 in fsn1`. A pool has neither, so its id is used.
    pub fn type_in_location(&self) -> String {
        if self.machine_type.is_empty() {
            return self.id.to_string();
        }
        format!("{} in {}", self.machine_type, self.location)
    }

    pub fn count(&self, state: &str) -> u32 {
        self.machines.get(state).copied().unwrap_or(0)
    }

    /// The number of machines in each state, such as `1 creating, 2 running`.
    pub fn machine_counts(&self) -> String {
        let counts = STATES
            .into_iter()
            .filter(|state| self.count(state) > 0)
            .map(|state| format!("{} {state}", self.count(state)))
            .join(", ");
        or_dash(&counts).to_owned()
    }
}
