//! Decides what to buy for the pending pods: how many machines of which members.
//!
//! The autoscaler can scale up only one member at a time. davit packs the same pods onto a mix of
//! sizes and locations, at the lowest total price. A [`Situation`] and the autoscaler's
//! [`Proposals`] become a [`Question`], whose answer is an [`Advice`]. Nothing here does I/O or
//! knows the fleet's types.

mod demand;
mod machine;
mod search;
mod spread;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

pub use demand::{Proposals, Situation};

use crate::model::{Limits, MemberId, Size, Text, affordable};
use crate::scheduling::{Node, Resources};

/// How many machines to buy of each member.
pub type Basket = BTreeMap<MemberId, u32>;

/// A member that can be bought now.
#[derive(Clone)]
pub struct Offer {
    pub member: MemberId,
    /// The index of its group's [`Allowance`].
    pub group: usize,
    pub location: Text,
    /// Its tier in the ranking. The autoscaler's own proposals are in tier zero. A later tier
    /// serves only pods that would otherwise stay pending, or that ask for its location.
    pub tier: usize,
    pub hourly: Option<f64>,
    pub size: Size,
    pub node: Node,
}

/// What one group may still buy.
#[derive(Clone, Default)]
pub struct Allowance {
    pub machines: u32,
    /// What remains of the group's hourly spend cap.
    pub hourly: Option<f64>,
    pub limits: Limits,
    /// The capacity that the group already has in each location.
    pub capacity: BTreeMap<Text, f64>,
}

/// Everything that a purchase is decided from. It borrows nothing, so the search needs no lock.
pub struct Question {
    offers: Vec<Offer>,
    /// For each offer, what a new Node has free once its DaemonSets run.
    free: Vec<Resources>,
    /// For each offer, the number of machines on which the autoscaler has fitted all of the pods,
    /// if it has. No more are needed, because the autoscaler knows real Nodes, which are a little
    /// larger than their templates.
    enough: Vec<Option<u32>>,
    allowances: Vec<Allowance>,
    /// What remains of the cluster's hourly spend cap.
    cluster_hourly: Option<f64>,
    demands: Vec<Demand>,
    /// How many pods in the whole cluster wait for a machine.
    unschedulable: usize,
}

/// Pending pods that are interchangeable.
#[derive(Clone)]
struct Demand {
    requests: Resources,
    count: u32,
    /// For each offer, whether its machines can run these pods.
    fits_offer: Vec<bool>,
    max_per_machine: u32,
}

/// What to buy.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    pub basket: Basket,
    /// The basket serves every pending pod, and some of the pods are restricted to a location.
    /// Which pods the scheduler leaves pending, and where, then shows only once the machines have
    /// joined.
    pub is_worth_awaiting: bool,
}

impl Allowance {
    /// How many machines of this offer the group may buy.
    fn max_machines_of(&self, offer: &Offer) -> u32 {
        self.machines
            .min(self.limits.holds(offer.size))
            .min(affordable(offer.hourly, self.hourly))
    }

    /// Accounts for one more machine of this offer.
    fn use_for(&mut self, offer: &Offer) {
        self.machines -= 1;
        self.limits = self.limits.less(offer.size);
        if let Some(budget_left) = &mut self.hourly {
            *budget_left -= offer.hourly.unwrap_or(0.0);
        }

        let capacity = self.capacity.entry(offer.location.clone()).or_default();
        *capacity += offer.size.capacity();
    }
}

impl Question {
    /// `None` if davit has no better answer than the autoscaler's.
    pub fn answer(&self) -> Option<Advice> {
        let purchase = search::cheapest_purchase(self);
        if purchase.machines.is_empty() {
            return None;
        }

        let mut basket = Basket::new();
        for &offer in &purchase.machines {
            let enough = self.enough[offer].unwrap_or(u32::MAX);
            let count = basket.entry(self.offers[offer].member.clone()).or_default();
            *count = enough.min(*count + 1);
        }

        let demanded: u32 = self.demands.iter().map(|demand| demand.count).sum();
        let served = demanded - purchase.pods_left();
        let serves_every_pod = served as usize >= self.unschedulable;
        let mut locations = self.demands.iter().map(|demand| self.locations_of(demand));

        Some(Advice {
            basket,
            is_worth_awaiting: serves_every_pod && !locations.all_equal(),
        })
    }

    /// The locations in which a machine for these pods can be bought.
    fn locations_of(&self, demand: &Demand) -> BTreeSet<&Text> {
        demand
            .fitting(&self.offers)
            .map(|offer| &offer.location)
            .collect()
    }
}

impl Demand {
    /// The offers whose machines can run these pods.
    fn fitting<'a>(&self, offers: &'a [Offer]) -> impl Iterator<Item = &'a Offer> {
        offers
            .iter()
            .zip(&self.fits_offer)
            .filter(|(_, fits)| **fits)
            .map(|(offer, _)| offer)
    }
}
