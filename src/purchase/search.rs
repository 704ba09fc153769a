//! Chooses one machine after another until the pending pods are served.
//!
//! Most machines are chosen greedily, by the lowest price for the pods that they take. That rule
//! goes wrong for the last few machines, so there the search looks ahead: it completes the purchase
//! for each choice, and compares the totals.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::machine::{Filler, Load};
use super::{Allowance, Offer, Question};
use crate::model::affordable;

/// Costs that differ by less than this are equal.
const ROUNDING: f64 = 1e-9;

/// Each machine's cost is raised by this share of the cheapest offer's. Of two similar totals, the
/// one with fewer machines then wins, and leaves more of `maxSize`.
const COST_PER_MACHINE: f64 = 0.02;

/// The search looks ahead once the remaining pods need no more machines than this.
const LAST_MACHINES: f64 = 8.0;

/// After this much effort, the search stops looking ahead. One unit is one demand tried on one
/// machine, which takes about 20 ns.
const MAX_LOOKAHEAD_EFFORT: usize = 2_000_000;

/// After this much effort, the remaining pods are left to the next loop.
const MAX_EFFORT: usize = 20_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// The lowest price, within the best tier.
    LowestCost,
    /// The most pods on each machine, from any tier.
    MostPods,
}

struct Search<'a> {
    question: &'a Question,
    filler: &'a Filler<'a>,
    goal: Goal,
    /// The cost of one machine of each offer.
    costs: Vec<f64>,
    demand_sets: Vec<DemandSet>,
    effort: Cell<usize>,
}

/// Demands that can run in the same locations.
struct DemandSet {
    location_count: usize,
    /// Indexes into the question's demands.
    demands: Vec<usize>,
}

/// A purchase in the making.
#[derive(Clone)]
pub struct Purchase {
    /// The index of each machine's offer.
    pub machines: Vec<usize>,
    cost: f64,
    /// How many pods of each demand have no machine yet.
    pending: Vec<u32>,
    allowances: Vec<Allowance>,
    cluster_hourly: Option<f64>,
}

/// One possible next machine.
struct Choice {
    offer: usize,
    load: Load,
}

pub fn cheapest_purchase(question: &Question) -> Purchase {
    let filler = Filler::new(question);
    let cheapest = Search::new(question, &filler, Goal::LowestCost).run();

    // If a group has run out of places, larger machines may serve more of the pods.
    let has_full_group = cheapest
        .allowances
        .iter()
        .any(|allowance| allowance.machines == 0);
    if cheapest.pods_left() > 0 && has_full_group {
        let largest = Search::new(question, &filler, Goal::MostPods).run();
        if largest.pods_left() < cheapest.pods_left() {
            return largest;
        }
    }
    cheapest
}

impl Purchase {
    /// How many pods have no machine.
    pub fn pods_left(&self) -> u32 {
        self.pending.iter().sum()
    }

    /// Serving more pods comes first, and then the lower cost.
    fn is_better_than(&self, other: &Self) -> bool {
        (self.pods_left(), self.cost) < (other.pods_left(), other.cost - ROUNDING)
    }

    fn can_add(&self, offer: &Offer) -> bool {
        self.allowances[offer.group].max_machines_of(offer) > 0
            && affordable(offer.hourly, self.cluster_hourly) > 0
    }
}

impl<'a> Search<'a> {
    fn new(question: &'a Question, filler: &'a Filler, goal: Goal) -> Self {
        let mut by_locations = BTreeMap::<BTreeSet<_>, Vec<usize>>::new();
        for (index, demand) in question.demands.iter().enumerate() {
            let locations = question.locations_of(demand);
            by_locations.entry(locations).or_default().push(index);
        }

        let demand_sets = by_locations
            .into_iter()
            .map(|(locations, demands)| DemandSet {
                location_count: locations.len(),
                demands,
            })
            .collect();

        Self {
            question,
            filler,
            goal,
            costs: costs_of(&question.offers),
            demand_sets,
            effort: Cell::new(0),
        }
    }

    fn run(&self) -> Purchase {
        let question = self.question;
        let mut purchase = Purchase {
            machines: Vec::new(),
            cost: 0.0,
            pending: question.demands.iter().map(|demand| demand.count).collect(),
            allowances: question.allowances.clone(),
            cluster_hourly: question.cluster_hourly,
        };

        while self.effort.get() < MAX_EFFORT {
            let choices = self.choices(&purchase);
            let Some(greedy) = choices.first() else {
                break;
            };

            let pending_size = self.pending_size(0..question.demands.len(), &purchase);
            let is_near_the_end = pending_size <= greedy.load.size * LAST_MACHINES;

            let choice = if is_near_the_end && self.effort.get() < MAX_LOOKAHEAD_EFFORT {
                self.look_ahead(&choices, &purchase).unwrap_or(greedy)
            } else {
                greedy
            };
            self.buy(choice, &mut purchase);
        }
        purchase
    }

    /// The choice that leads to the best purchase if all later machines are chosen greedily.
    fn look_ahead<'c>(&self, choices: &'c [Choice], purchase: &Purchase) -> Option<&'c Choice> {
        let mut tried = BTreeSet::new();
        let mut best: Option<(&Choice, Purchase)> = None;

        for choice in choices {
            // The same machine type in another location would give the same result.
            let cost = self.costs[choice.offer];
            if !tried.insert((cost.to_bits(), &choice.load.counts)) {
                continue;
            }

            let mut completed = purchase.clone();
            self.buy(choice, &mut completed);
            while self.effort.get() < MAX_EFFORT
                && let Some(next) = self.choices(&completed).first()
            {
                self.buy(next, &mut completed);
            }

            if best
                .as_ref()
                .is_none_or(|(_, best)| completed.is_better_than(best))
            {
                best = Some((choice, completed));
            }
        }
        best.map(|(choice, _)| choice)
    }

    /// What the next machine can be, the best first. That machine is for the pods with the fewest
    /// possible locations, because all other pods can join them there.
    fn choices(&self, purchase: &Purchase) -> Vec<Choice> {
        let mut sets = Vec::new();
        for set in &self.demand_sets {
            let pending_size = self.pending_size(set.demands.iter().copied(), purchase);
            sets.push((set, pending_size));
        }
        sets.sort_by(|(one, one_size), (other, other_size)| {
            let fewest_locations = one.location_count.cmp(&other.location_count);
            fewest_locations.then(other_size.total_cmp(one_size))
        });

        for (set, _) in sets {
            let mut choices = self.choices_for(&set.demands, purchase);
            if !choices.is_empty() {
                choices.sort_by(|one, other| self.compare(one, other, purchase));
                return choices;
            }
        }
        Vec::new()
    }

    /// The machines that can be bought and that fit a pending pod of these demands.
    fn choices_for(&self, demands: &[usize], purchase: &Purchase) -> Vec<Choice> {
        let question = self.question;
        let mut offers: Vec<_> = question.offers.iter().enumerate().collect();
        offers.sort_by_key(|(_, offer)| offer.tier);

        let mut choices = Vec::<Choice>::new();
        for (index, offer) in offers {
            if self.goal == Goal::LowestCost
                && let Some(first) = choices.first()
                && question.offers[first.offer].tier < offer.tier
            {
                break;
            }

            let is_served = |&demand: &usize| {
                purchase.pending[demand] > 0 && question.demands[demand].fits_offer[index]
            };
            if !purchase.can_add(offer) || !demands.iter().any(is_served) {
                continue;
            }

            self.effort.set(self.effort.get() + question.demands.len());
            let load = self.filler.fill(index, &purchase.pending);
            if load.size > 0.0 {
                choices.push(Choice { offer: index, load });
            }
        }
        choices
    }

    /// The better choice is the lesser. Equal prices go to the location in which the group has the
    /// least capacity.
    fn compare(&self, one: &Choice, other: &Choice, purchase: &Purchase) -> Ordering {
        let rank = |choice: &Choice| {
            let cost = self.costs[choice.offer];
            let by_goal = match self.goal {
                Goal::LowestCost => cost / choice.load.size,
                Goal::MostPods => -choice.load.size,
            };

            let offer = &self.question.offers[choice.offer];
            let capacity = purchase.allowances[offer.group]
                .capacity
                .get(&offer.location);
            (by_goal, cost, capacity.copied().unwrap_or(0.0))
        };

        rank(one)
            .partial_cmp(&rank(other))
            .unwrap_or(Ordering::Equal)
    }

    fn buy(&self, choice: &Choice, purchase: &mut Purchase) {
        purchase.machines.push(choice.offer);
        purchase.cost += self.costs[choice.offer];

        for (pending, placed) in purchase.pending.iter_mut().zip(&choice.load.counts) {
            *pending -= placed;
        }

        let offer = &self.question.offers[choice.offer];
        purchase.allowances[offer.group].use_for(offer);
        if let Some(budget_left) = &mut purchase.cluster_hourly {
            *budget_left -= offer.hourly.unwrap_or(0.0);
        }
    }

    /// The total size of the pods of these demands that have no machine yet.
    fn pending_size(&self, demands: impl Iterator<Item = usize>, purchase: &Purchase) -> f64 {
        demands
            .map(|demand| self.filler.pod_size(demand) * f64::from(purchase.pending[demand]))
            .sum()
    }
}

/// The cost of one machine of each offer. Unless every offer of the best tier has a price, capacity
/// stands in for the price, so that the least capacity is wasted.
fn costs_of(offers: &[Offer]) -> Vec<f64> {
    let has_prices = offers
        .iter()
        .filter(|offer| offer.tier == 0)
        .all(|offer| offer.hourly.is_some());
    let highest_price = offers
        .iter()
        .filter_map(|offer| offer.hourly)
        .fold(0.0, f64::max);

    let mut costs = Vec::new();
    for offer in offers {
        if has_prices && highest_price > 0.0 {
            costs.push(offer.hourly.unwrap_or(highest_price));
        } else {
            costs.push(offer.size.capacity());
        }
    }

    let cheapest = costs.iter().copied().fold(f64::INFINITY, f64::min);
    for cost in &mut costs {
        *cost += cheapest * COST_PER_MACHINE;
    }
    costs
}
