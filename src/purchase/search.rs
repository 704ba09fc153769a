//! Chooses machine after machine until the pending pods are served.
//!
//! The bulk goes on whatever costs least for the pods that it takes. For the last few machines that
//! rule errs, so there each choice is judged by the price of the whole rest.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::machine::{Filler, Load};
use super::{Allowance, Offer, Question};
use crate::model::affordable;

/// Bills that differ by less than this are the same.
const ROUNDING: f64 = 1e-9;
/// Each machine counts as this share of the cheapest more, so that of two like bills the one with
/// fewer machines wins and leaves more of `maxSize`.
const COST_OF_A_MACHINE: f64 = 0.02;
/// Choices are judged by the whole rest once it takes no more machines than this.
const LAST_MACHINES: f64 = 8.0;
/// In kinds of pods tried on a machine, each of which takes some 20 ns. After the first, choices are
/// no longer judged by the rest. After the second, the rest is left to the next loop.
const EFFORT_FOR_CARE: usize = 2_000_000;
const MOST_EFFORT: usize = 20_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// The lowest price, within the best tier.
    Thrift,
    /// The most pods on each machine, from any tier.
    Reach,
}

struct Search<'a> {
    question: &'a Question,
    filler: &'a Filler<'a>,
    aim: Aim,
    /// Of each offer.
    costs: Vec<f64>,
    /// The demands that can run in the same locations, with how many locations those are.
    regions: Vec<(usize, Vec<usize>)>,
    effort: Cell<usize>,
}

#[derive(Clone)]
struct State {
    /// By the index of the demand.
    pending: Vec<u32>,
    allowances: Vec<Allowance>,
    cluster_hourly: Option<f64>,
    /// The index of each machine's offer.
    bought: Vec<usize>,
    cost: f64,
}

struct Choice {
    offer: usize,
    load: Load,
}

/// The index of each machine's offer, and how many pods are left without one.
pub fn cheapest_machines(question: &Question) -> (Vec<usize>, u32) {
    let filler = Filler::new(question);
    let mut best = Search::new(question, &filler, Aim::Thrift).run();

    let is_full = |allowance: &Allowance| allowance.machines == 0;
    if best.stranded() > 0 && best.allowances.iter().any(is_full) {
        let large = Search::new(question, &filler, Aim::Reach).run();
        if large.stranded() < best.stranded() {
            best = large;
        }
    }

    let stranded = best.stranded();
    (best.bought, stranded)
}

impl Allowance {
    /// How many such machines it buys.
    pub(super) fn holds(&self, offer: &Offer) -> u32 {
        let by_size = self.machines.min(self.limits.holds(offer.size));
        by_size.min(affordable(offer.hourly, self.hourly))
    }
}

impl State {
    /// How many pods are left.
    fn stranded(&self) -> u32 {
        self.pending.iter().sum()
    }
}

impl<'a> Search<'a> {
    fn new(question: &'a Question, filler: &'a Filler, aim: Aim) -> Self {
        let mut regions = BTreeMap::<BTreeSet<_>, Vec<usize>>::new();
        for (index, demand) in question.demands.iter().enumerate() {
            regions
                .entry(question.locations_of(demand))
                .or_default()
                .push(index);
        }
        let regions = regions.into_iter();

        Self {
            question,
            filler,
            aim,
            costs: costs_of(&question.offers),
            regions: regions
                .map(|(locations, demands)| (locations.len(), demands))
                .collect(),
            effort: Cell::new(0),
        }
    }

    fn run(&self) -> State {
        let question = self.question;
        let mut state = State {
            pending: question.demands.iter().map(|demand| demand.count).collect(),
            allowances: question.allowances.clone(),
            cluster_hourly: question.cluster_hourly,
            bought: Vec::new(),
            cost: 0.0,
        };

        while self.effort.get() < MOST_EFFORT {
            let choices = self.choices(&state);
            let Some(first) = choices.first() else {
                break;
            };

            let all = 0..state.pending.len();
            let is_near_the_end = self.value_of(all, &state) <= first.load.value * LAST_MACHINES;
            let mut choice = first;
            if is_near_the_end && self.effort.get() < EFFORT_FOR_CARE {
                choice = self.best_for_the_rest(&choices, &state).unwrap_or(first);
            }
            self.buy(choice, &mut state);
        }
        state
    }

    fn best_for_the_rest<'c>(&self, choices: &'c [Choice], state: &State) -> Option<&'c Choice> {
        let mut tried = BTreeSet::new();
        let mut best = None;

        for choice in choices {
            // The same type in another location would come to the same.
            if !tried.insert((self.costs[choice.offer].to_bits(), &choice.load.counts)) {
                continue;
            }

            let mut rest = state.clone();
            self.buy(choice, &mut rest);
            while self.effort.get() < MOST_EFFORT
                && let Some(next) = self.choices(&rest).first()
            {
                self.buy(next, &mut rest);
            }

            let outcome = (rest.stranded(), rest.cost);
            if best.is_none_or(|((stranded, cost), _)| outcome < (stranded, cost - ROUNDING)) {
                best = Some((outcome, choice));
            }
        }
        best.map(|(_, choice)| choice)
    }

    /// What the next machine can be, the best first. It is for the pods with the least choice of
    /// locations, since all others can join them there.
    fn choices(&self, state: &State) -> Vec<Choice> {
        let mut regions = Vec::new();
        for (width, demands) in &self.regions {
            let value = self.value_of(demands.iter().copied(), state);
            regions.push((*width, value, demands));
        }
        regions.sort_by(|one, other| one.0.cmp(&other.0).then(other.1.total_cmp(&one.1)));

        for (.., demands) in regions {
            let mut choices = self.choices_for(demands, state);
            if !choices.is_empty() {
                let key = |choice: &Choice| self.sort_key(choice, state);
                choices.sort_by(|one, other| {
                    let order = key(one).partial_cmp(&key(other));
                    order.unwrap_or(std::cmp::Ordering::Equal)
                });
                return choices;
            }
        }
        Vec::new()
    }

    fn choices_for(&self, demands: &[usize], state: &State) -> Vec<Choice> {
        let question = self.question;
        let mut offers = Vec::from_iter(question.offers.iter().enumerate());
        offers.sort_by_key(|(_, offer)| offer.tier);

        let mut choices = Vec::<Choice>::new();
        for (index, offer) in offers {
            let best_tier = choices
                .first()
                .map(|first| question.offers[first.offer].tier);
            if self.aim == Aim::Thrift && best_tier.is_some_and(|best| best < offer.tier) {
                break;
            }

            let is_wanted = |&demand: &usize| {
                state.pending[demand] > 0 && question.demands[demand].takers[index]
            };
            let can_be_bought = state.allowances[offer.group].holds(offer) > 0
                && affordable(offer.hourly, state.cluster_hourly) > 0;
            if !can_be_bought || !demands.iter().any(is_wanted) {
                continue;
            }

            self.effort.set(self.effort.get() + question.demands.len());
            let load = self.filler.fill(index, &state.pending);
            if load.value > 0.0 {
                choices.push(Choice { offer: index, load });
            }
        }
        choices
    }

    /// Less is better. Equal prices go to the location in which the group has the least.
    fn sort_key(&self, choice: &Choice, state: &State) -> (f64, f64, f64) {
        let offer = &self.question.offers[choice.offer];
        let capacity = state.allowances[offer.group].capacity.get(&offer.location);
        let capacity = capacity.copied().unwrap_or(0.0);

        let cost = self.costs[choice.offer];
        match self.aim {
            Aim::Thrift => (cost / choice.load.value, cost, capacity),
            Aim::Reach => (-choice.load.value, cost, capacity),
        }
    }

    fn buy(&self, choice: &Choice, state: &mut State) {
        let offer = &self.question.offers[choice.offer];
        for (pending, taken) in state.pending.iter_mut().zip(&choice.load.counts) {
            *pending -= taken;
        }

        let allowance = &mut state.allowances[offer.group];
        allowance.machines -= 1;
        allowance.limits = allowance.limits.less(offer.size);
        *allowance
            .capacity
            .entry(offer.location.clone())
            .or_default() += offer.size.capacity();
        for cap in [&mut allowance.hourly, &mut state.cluster_hourly]
            .into_iter()
            .flatten()
        {
            *cap -= offer.hourly.unwrap_or(0.0);
        }

        state.bought.push(choice.offer);
        state.cost += self.costs[choice.offer];
    }

    fn value_of(&self, demands: impl Iterator<Item = usize>, state: &State) -> f64 {
        let value = |demand| self.filler.value_of(demand) * f64::from(state.pending[demand]);
        demands.map(value).sum()
    }
}

/// Without a price for every offer of the best tier, capacity stands in for it, so the least is wasted.
fn costs_of(offers: &[Offer]) -> Vec<f64> {
    let mut best_tier = offers.iter().filter(|offer| offer.tier == 0);
    let has_prices = best_tier.all(|offer| offer.hourly.is_some());
    let highest = offers
        .iter()
        .filter_map(|offer| offer.hourly)
        .fold(0.0, f64::max);

    let mut costs = Vec::new();
    for offer in offers {
        if has_prices && highest > 0.0 {
            costs.push(offer.hourly.unwrap_or(highest));
        } else {
            costs.push(offer.size.capacity());
        }
    }

    let cheapest = costs.iter().copied().fold(f64::INFINITY, f64::min);
    for cost in &mut costs {
        *cost += cheapest * COST_OF_A_MACHINE;
    }
    costs
}
