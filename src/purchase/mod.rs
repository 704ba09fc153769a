//! Decides what to buy for the pending pods: how many machines of which members.
//!
//! The autoscaler can only fill one member at a time. davit packs the same pods onto a mix of sizes
//! and locations, at the lowest total price. Nothing here does I/O or knows the fleet's types.

mod demand;
mod machine;
mod search;
mod spread;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

pub use demand::{Proposals, Situation};

use crate::model::{Limits, MemberId, Size, Text};
use crate::scheduling::{Node, Resources};

/// How many machines to buy of each member.
pub type Basket = BTreeMap<MemberId, u32>;

/// A member that can be bought now.
#[derive(Clone)]
pub struct Offer {
    pub member: MemberId,
    /// An index into the allowances.
    pub group: usize,
    pub location: Text,
    /// Its rank from zero, which is that of the autoscaler's own proposals. A later tier serves only
    /// pods that would otherwise stay pending, or that ask for its location.
    pub tier: usize,
    pub hourly: Option<f64>,
    pub size: Size,
    pub node: Node,
}

/// What one group may still buy.
#[derive(Clone, Default)]
pub struct Allowance {
    pub machines: u32,
    pub hourly: Option<f64>,
    pub limits: Limits,
    /// What it has already, by location.
    pub capacity: BTreeMap<Text, f64>,
}

/// All that a purchase is decided from. It borrows nothing, so the search needs no lock.
pub struct Question {
    offers: Vec<Offer>,
    /// What each offer has left beside its DaemonSets.
    free: Vec<Resources>,
    /// How many of each the autoscaler has put all the pods on. It knows real Nodes, which are a little
    /// larger than their templates.
    enough: Vec<Option<u32>>,
    allowances: Vec<Allowance>,
    cluster_hourly: Option<f64>,
    demands: Vec<Demand>,
    /// How many pods in the whole cluster wait for a machine.
    unschedulable: usize,
}

/// Pending pods that are alike.
#[derive(Clone)]
struct Demand {
    requests: Resources,
    count: u32,
    /// Whether each offer can run them.
    takers: Vec<bool>,
    most_per_machine: u32,
}

/// What to buy.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    pub basket: Basket,
    /// It serves every pending pod, and some of those are tied to a location. Which of them the
    /// scheduler leaves over, and where, then shows only once the machines have joined.
    pub is_worth_awaiting: bool,
}

impl Question {
    /// `None` if davit has no better answer than the autoscaler's.
    pub fn answer(&self) -> Option<Advice> {
        let (machines, stranded) = search::cheapest_machines(self);
        if machines.is_empty() {
            return None;
        }

        let mut basket = Basket::new();
        for offer in machines {
            let count = basket.entry(self.offers[offer].member.clone()).or_default();
            *count = self.enough[offer].unwrap_or(u32::MAX).min(*count + 1);
        }

        let served = self.demands.iter().map(|demand| demand.count).sum::<u32>() - stranded;
        let mut regions = self.demands.iter().map(|demand| self.locations_of(demand));
        Some(Advice {
            basket,
            is_worth_awaiting: served as usize >= self.unschedulable && !regions.all_equal(),
        })
    }

    fn locations_of(&self, demand: &Demand) -> BTreeSet<&Text> {
        let offers = self.offers.iter().zip(&demand.takers);
        let takers = offers.filter(|(_, takes)| **takes);
        takers.map(|(offer, _)| &offer.location).collect()
    }
}
