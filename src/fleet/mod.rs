//! Every decision about groups and machines, as plain data.
//!
//! Nothing here awaits, reads a clock or knows a cloud. The state is split into the parts that are
//! the fields of [`Fleet`]. Any code can read a part, but changes it only through its methods. The
//! [`commands`] pass each request or outcome to the parts that it concerns, the [`queries`] read
//! across them, and the [`plan`] turns their state into calls to the clouds.

mod action;
mod cluster;
mod commands;
mod context;
mod event;
mod groups;
mod leadership;
mod ledger;
mod machines;
mod nodes;
mod plan;
mod purchases;
mod queries;
mod replacements;
mod sync;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::{CloudName, Group};
pub use action::{Action, Answer, CloudCall, Draft, Identity, Outcome};
pub use cluster::{Change, ClusterView, DriftMetadata, Freshness, Kind, Node, Record};
pub use commands::{Increase, Refusal, Review};
use context::Context;
pub use event::{Event, EventKind, Severity, Subject};
use event::{Notice, Operation};
use groups::Groups;
pub use groups::{GroupState, Member, ObservedCapacity};
pub use leadership::Caller;
use leadership::Leadership;
use ledger::Ledger;
use machines::Machines;
pub use machines::{Clearance, Entry, Evidence, Key, Stage, State};
pub use nodes::NodeRef;
use nodes::Nodes;
use purchases::Purchases;
pub use queries::{
    DriftStatus, GroupView, InheritedMachine, Instance, InstanceState, MissingMachine,
    OrderProgress, Remaining, Resources, View,
};
use replacements::Replacements;
use sync::Clouds;
pub use sync::{CloudInfo, Credentials};

/// The part of a config that the fleet needs.
pub struct Layout {
    pub clouds: BTreeMap<CloudName, CloudInfo>,
    pub groups: Vec<Arc<Group>>,
    pub max_hourly_cost: Option<f64>,
}

pub struct Fleet {
    machines: Machines,
    groups: Groups,
    nodes: Nodes,
    cluster: ClusterView,
    clouds: Clouds,
    leadership: Leadership,
    ledger: Ledger,
    purchases: Purchases,
    replacements: Replacements,
    cx: Context,
}

impl Fleet {
    /// Builds an empty fleet. `seed` decides machine names and jitter.
    pub fn new(layout: Layout, seed: u64, now: Instant) -> Self {
        let mut fleet = Self {
            machines: Machines::default(),
            groups: Groups::default(),
            nodes: Nodes::new(now),
            cluster: ClusterView::default(),
            clouds: Clouds::new(now),
            leadership: Leadership::default(),
            ledger: Ledger::default(),
            purchases: Purchases::default(),
            replacements: Replacements::default(),
            cx: Context::new(seed, now),
        };
        fleet.configure(layout);
        fleet
    }

    /// Sets the time at which the next commands and queries happen.
    pub fn advance(&mut self, now: Instant, calendar: Timestamp) {
        self.cx.now = now;
        self.cx.calendar = calendar;
    }

    /// Lets `update` change the view of the cluster, and passes it the current time.
    pub fn update_cluster(&mut self, update: impl FnOnce(&mut ClusterView, Timestamp)) {
        update(&mut self.cluster, self.cx.calendar);
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.cx.take_events()
    }

    pub fn view(&self) -> View<'_> {
        View {
            machines: &self.machines,
            groups: &self.groups,
            nodes: &self.nodes,
            cluster: &self.cluster,
            clouds: &self.clouds,
            leadership: &self.leadership,
            ledger: &self.ledger,
            purchases: &self.purchases,
            replacements: &self.replacements,
            now: self.cx.now,
            calendar: self.cx.calendar,
        }
    }
}
