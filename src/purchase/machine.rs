//! Fills one new machine with pending pods, in plain numbers so that it can be done many times.

use std::collections::BTreeSet;

use super::Question;
use crate::scheduling::Resources;

/// Keeps the rounding of sums from costing a pod its place.
const ROUNDING: f64 = 1e-9;

/// The question with each resource as a share of the most that any offer has.
pub struct Filler<'a> {
    question: &'a Question,
    free: Vec<Vec<f64>>,
    requests: Vec<Vec<f64>>,
    /// In how many locations each demand can run.
    widths: Vec<usize>,
    /// The indexes of the demands by that, and then with the largest pods first.
    in_order: Vec<usize>,
}

/// What one machine takes.
pub struct Load {
    /// By the index of the demand.
    pub counts: Vec<u32>,
    pub value: f64,
}

impl<'a> Filler<'a> {
    pub fn new(question: &'a Question) -> Self {
        let requested = question
            .demands
            .iter()
            .flat_map(|demand| demand.requests.iter());
        let names = BTreeSet::from_iter(requested.map(|(name, _)| name));

        let mut most = Resources::default();
        for free in &question.free {
            most.raise_to(free);
        }
        let shares = |amounts: &Resources| {
            let share = |name: &str| amounts.get(name).as_f64() / most.get(name).as_f64().max(1.0);
            Vec::from_iter(names.iter().map(|name| share(name)))
        };

        let demands = || question.demands.iter();
        let mut filler = Self {
            question,
            free: question.free.iter().map(shares).collect(),
            requests: demands().map(|demand| shares(&demand.requests)).collect(),
            widths: demands()
                .map(|demand| question.locations_of(demand).len())
                .collect(),
            in_order: Vec::new(),
        };

        let mut in_order = Vec::from_iter(0..question.demands.len());
        in_order.sort_by(|one, other| filler.value_of(*other).total_cmp(&filler.value_of(*one)));
        in_order.sort_by_key(|demand| filler.widths[*demand]);
        filler.in_order = in_order;
        filler
    }

    /// How much of a large machine one such pod takes, over all resources.
    pub fn value_of(&self, demand: usize) -> f64 {
        self.requests[demand].iter().sum()
    }

    /// The pods with the least choice of locations come first, since the others can go elsewhere.
    pub fn fill(&self, offer: usize, pending: &[u32]) -> Load {
        let demands = &self.question.demands;
        let mut eligible = self.in_order.clone();
        eligible.retain(|&demand| pending[demand] > 0 && demands[demand].takers[offer]);

        let mut free = self.free[offer].clone();
        let mut load = Load {
            counts: vec![0; demands.len()],
            value: 0.0,
        };
        for alike in eligible.chunk_by(|one, other| self.widths[*one] == self.widths[*other]) {
            self.take_sample(alike, pending, &mut free, &mut load);
        }
        load
    }

    /// The scheduler takes pods as they come, so a machine gets a fair sample of them, and then
    /// whatever still fits. A cleverer packing would not come true.
    fn take_sample(&self, demands: &[usize], pending: &[u32], free: &mut [f64], load: &mut Load) {
        let share = self.share_that_fits(free, demands, pending);

        let mut owed = 0.5;
        for &demand in demands {
            owed += share * f64::from(pending[demand]);
            self.take(demand, pending[demand].min(owed as u32), free, load);
            owed = owed.fract();
        }
        for &demand in demands {
            let rest = pending[demand] - load.counts[demand];
            self.take(demand, rest, free, load);
        }
    }

    fn share_that_fits(&self, free: &[f64], eligible: &[usize], pending: &[u32]) -> f64 {
        let mut share = 1.0_f64;
        for (resource, free) in free.iter().enumerate() {
            let requested =
                |&demand: &usize| self.requests[demand][resource] * f64::from(pending[demand]);
            let total: f64 = eligible.iter().map(requested).sum();
            if total > *free {
                share = share.min(free / total);
            }
        }
        share
    }

    fn take(&self, demand: usize, wanted: u32, free: &mut [f64], load: &mut Load) {
        let requests = &self.requests[demand];
        let most = self.question.demands[demand].most_per_machine;

        let mut count = wanted.min(most - load.counts[demand]);
        for (free, requested) in free.iter().zip(requests) {
            if *requested > 0.0 {
                count = count.min((free / requested + ROUNDING) as u32);
            }
        }

        for (free, requested) in free.iter_mut().zip(requests) {
            *free -= requested * f64::from(count);
        }
        load.counts[demand] += count;
        load.value += self.value_of(demand) * f64::from(count);
    }
}
