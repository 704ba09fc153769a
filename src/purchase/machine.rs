//! Fills one new machine with pending pods. It uses plain numbers, because the search does this
//! many times.

use std::collections::BTreeSet;

use super::Question;
use crate::scheduling::Resources;

/// Keeps the rounding of sums from costing a pod its place.
const ROUNDING: f64 = 1e-9;

/// The question's resources as numbers. Each is a share of the most that any offer has of it.
pub struct Filler<'a> {
    question: &'a Question,
    /// What each offer has free of each resource.
    free: Vec<Vec<f64>>,
    /// What one pod of each demand requests of each resource.
    requests: Vec<Vec<f64>>,
    /// In how many locations each demand can run.
    location_counts: Vec<usize>,
    /// The indexes of the demands: the fewest locations first, and then the largest pods.
    demand_order: Vec<usize>,
}

/// The pods that one machine takes.
pub struct Load {
    /// How many pods of each demand.
    pub counts: Vec<u32>,
    /// The sum of their [`Filler::pod_size`].
    pub size: f64,
}

impl<'a> Filler<'a> {
    pub fn new(question: &'a Question) -> Self {
        let demands = &question.demands;
        let resources: BTreeSet<_> = demands
            .iter()
            .flat_map(|demand| demand.requests.iter())
            .map(|(name, _)| name)
            .collect();

        let mut largest = Resources::default();
        for free in &question.free {
            largest.raise_to(free);
        }

        let as_shares = |amounts: &Resources| -> Vec<f64> {
            resources
                .iter()
                .map(|name| amounts.get(name).as_f64() / largest.get(name).as_f64().max(1.0))
                .collect()
        };

        let mut filler = Self {
            question,
            free: question.free.iter().map(as_shares).collect(),
            requests: demands
                .iter()
                .map(|demand| as_shares(&demand.requests))
                .collect(),
            location_counts: demands
                .iter()
                .map(|demand| question.locations_of(demand).len())
                .collect(),
            demand_order: Vec::new(),
        };

        let mut order: Vec<_> = (0..demands.len()).collect();
        order.sort_by(|one, other| filler.pod_size(*other).total_cmp(&filler.pod_size(*one)));
        order.sort_by_key(|demand| filler.location_counts[*demand]);
        filler.demand_order = order;
        filler
    }

    /// The share of a large machine that one pod of this demand takes, summed over all resources.
    pub fn pod_size(&self, demand: usize) -> f64 {
        self.requests[demand].iter().sum()
    }

    /// Fills a machine of this offer. `pending` says how many pods of each demand have no machine.
    ///
    /// The pods with the fewest possible locations go first, because the others can go elsewhere.
    pub fn fill(&self, offer: usize, pending: &[u32]) -> Load {
        let demands = &self.question.demands;
        let mut eligible = self.demand_order.clone();
        eligible.retain(|&demand| pending[demand] > 0 && demands[demand].fits_offer[offer]);

        let mut free = self.free[offer].clone();
        let mut load = Load {
            counts: vec![0; demands.len()],
            size: 0.0,
        };

        let is_equally_restricted =
            |one: &usize, other: &usize| self.location_counts[*one] == self.location_counts[*other];
        for demands in eligible.chunk_by(is_equally_restricted) {
            self.take_sample(demands, pending, &mut free, &mut load);
        }
        load
    }

    /// The scheduler takes pods in the order in which they come, so a machine gets a fair sample of
    /// the demands, and then whatever still fits. The scheduler would not follow a tighter packing.
    fn take_sample(&self, demands: &[usize], pending: &[u32], free: &mut [f64], load: &mut Load) {
        let share = self.share_that_fits(free, demands, pending);

        // Fractions of a pod carry over to the next demand. Starting at a half rounds to the
        // nearest.
        let mut quota = 0.5;
        for &demand in demands {
            quota += share * f64::from(pending[demand]);
            self.take(demand, pending[demand].min(quota as u32), free, load);
            quota = quota.fract();
        }

        for &demand in demands {
            let remaining = pending[demand] - load.counts[demand];
            self.take(demand, remaining, free, load);
        }
    }

    /// The share of these demands' pending pods that fits into `free`.
    fn share_that_fits(&self, free: &[f64], demands: &[usize], pending: &[u32]) -> f64 {
        let mut share = 1.0_f64;
        for (resource, free) in free.iter().enumerate() {
            let requested: f64 = demands
                .iter()
                .map(|&demand| self.requests[demand][resource] * f64::from(pending[demand]))
                .sum();

            if requested > *free {
                share = share.min(free / requested);
            }
        }
        share
    }

    /// Adds up to `wanted` pods of one demand to the load, as far as they fit.
    fn take(&self, demand: usize, wanted: u32, free: &mut [f64], load: &mut Load) {
        let requests = &self.requests[demand];
        let max = self.question.demands[demand].max_per_machine;

        let mut count = wanted.min(max - load.counts[demand]);
        for (free, requested) in free.iter().zip(requests) {
            if *requested > 0.0 {
                count = count.min((free / requested + ROUNDING) as u32);
            }
        }

        for (free, requested) in free.iter_mut().zip(requests) {
            *free -= requested * f64::from(count);
        }
        load.counts[demand] += count;
        load.size += self.pod_size(demand) * f64::from(count);
    }
}
