//! The order in which the autoscaler is to try the members of all groups.
//!
//! Its priority expander keeps the first tier that fits a pending pod, and davit's expander then picks
//! the size. If that fails, `least-waste` does, which knows no prices. So a tier holds only members
//! that are all good buys.

mod queue;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{Group, MemberId, Offer, Size, Strategy};
use queue::Queue;

const GPU_IN_CPUS: f64 = 100.0;
/// Prices within this ratio are about the same.
const TOLERANCE: f64 = 1.05;
/// The most that a tier's prices for the same capacity may differ. The smallest type of a family
/// costs up to 1.6 times as much as the largest, and is still the best buy for a single pod.
const WIDEST_TIER: f64 = 2.0;
/// A group skips a small type once a larger one of better value costs at most this share of its bill
/// more. Later pods fill the spare room, and until then it adds no more than that share.
const SPARE_SHARE: f64 = 0.25;
const HIGHEST_PRIORITY: usize = 1000;

/// Tiers of members that tie, the best first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranking(pub Vec<BTreeSet<MemberId>>);

/// All that decides a member's rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    id: MemberId,
    /// The position of its group in the config.
    group: usize,
    priority: i32,
    strategy: Strategy,
    /// CPUs, bytes of memory and GPUs. `None` if the type is not known.
    size: Option<[f64; 3]>,
    hourly: Option<f64>,
    is_sold_out: bool,
    /// What its group's machines cost an hour, where that matters.
    bill: f64,
}

impl Contender {
    pub fn new(id: &MemberId, (index, group): (usize, &Group), offer: &Offer, bill: f64) -> Self {
        let size = offer.shape.as_ref().map(|shape| {
            let gpu = group.node.gpu.as_ref().or(shape.gpu.as_ref());
            let gpus = gpu.map_or(0, |it| it.count).into();
            [shape.cpus.into(), shape.memory_bytes as f64, gpus]
        });
        Self {
            id: id.clone(),
            group: index,
            priority: group.priority,
            strategy: group.strategy,
            size,
            hourly: group.prices.of_offer(offer),
            is_sold_out: offer.available == Some(false),
            bill: match group.strategy {
                // A group that merges its small machines later has no need to avoid them.
                Strategy::Cheapest if !group.consolidates() => bill,
                _ => 0.0,
            },
        }
    }

    /// As it would be with everything in stock and no machine bought.
    pub fn at_rest(&self) -> Self {
        Self {
            is_sold_out: false,
            bill: 0.0,
            ..self.clone()
        }
    }

    /// What comes before any price. Less is better.
    fn standing(&self) -> (bool, Reverse<i32>) {
        (self.is_sold_out, Reverse(self.priority))
    }

    /// Prices compare only within a kind. GPUs come last, so that only pods that need one buy one.
    fn kind(&self) -> (bool, bool) {
        let [.., gpus] = self.size.unwrap_or_default();
        (gpus > 0.0, self.hourly.is_none())
    }

    fn capacity(&self) -> f64 {
        let [cpus, memory_bytes, gpus] = self.size.unwrap_or_default();
        Size { cpus, memory_bytes }.capacity() + gpus * GPU_IN_CPUS
    }

    /// The price for its capacity. Without prices, the smaller is taken to be the cheaper.
    fn cost(&self) -> f64 {
        (self.hourly).map_or(self.capacity(), |hourly| hourly / self.capacity())
    }

    /// Whether it is the better buy, whatever the pods are.
    fn beats(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.hourly.zip(other.hourly) else {
            return self.cost() < other.cost();
        };
        let sizes = other.size.into_iter().flatten();
        let ratios = sizes.zip(self.size.into_iter().flatten());
        let needed = ratios.map(|(a, b)| (a / b).ceil()).fold(1.0, f64::max);
        let is_outgrown = self.group == other.group
            && needed == 1.0
            && self.cost() * TOLERANCE < other.cost()
            && ours - theirs <= other.bill * SPARE_SHARE;
        needed * ours * TOLERANCE < theirs
            || self.cost() * WIDEST_TIER < other.cost()
            || is_outgrown
    }
}

impl Ranking {
    /// The members of each group are given in its configured order.
    pub fn of(contenders: &[Contender]) -> Self {
        let contenders = with_unpriced_sizes_tied(contenders);
        let mut by_standing: BTreeMap<_, Vec<&Contender>> = BTreeMap::new();
        for contender in &contenders {
            by_standing
                .entry(contender.standing())
                .or_default()
                .push(contender);
        }

        let mut tiers = Vec::new();
        for equals in by_standing.values() {
            let mut queue = Queue::new(equals);
            while let Some(tier) = queue.take_tier() {
                tiers.push(tier);
            }
        }
        Self(tiers)
    }

    /// Each member with the number of its tier, from zero.
    pub fn tiers(&self) -> impl Iterator<Item = (&MemberId, usize)> {
        let tiers = self.0.iter().enumerate();
        tiers.flat_map(|(tier, ids)| ids.iter().map(move |id| (id, tier)))
    }

    /// The text under `priorities` in the priority expander's ConfigMap.
    pub fn priorities(&self) -> String {
        let (highest, mut text) = (HIGHEST_PRIORITY.max(self.0.len() + 1), String::new());
        for (tier, ids) in self.0.iter().enumerate() {
            let _ = writeln!(text, "{}:", highest - tier);
            for id in ids {
                let pattern = format!("^{}$", id.replace('.', r"\."));
                let _ = writeln!(text, "  - {}", serde_json::Value::from(pattern));
            }
        }
        // The expander warns of an id that nothing matches.
        text + "1:\n  - \".*\"\n"
    }
}

/// Without prices, only the pods tell which of a group's sizes is best. So each ranks as the smallest
/// of its kind, and the expanders choose among them.
fn with_unpriced_sizes_tied(contenders: &[Contender]) -> Vec<Contender> {
    let is_tied = |contender: &Contender| {
        contender.strategy == Strategy::Cheapest
            && contender.hourly.is_none()
            && contender.size.is_some()
    };

    let mut smallest = BTreeMap::<_, &Contender>::new();
    for contender in contenders.iter().filter(|contender| is_tied(contender)) {
        let known = smallest
            .entry((contender.group, contender.kind()))
            .or_insert(contender);
        if contender.capacity() < known.capacity() {
            *known = contender;
        }
    }

    let mut tied = contenders.to_vec();
    for contender in tied.iter_mut().filter(|contender| is_tied(contender)) {
        if let Some(smallest) = smallest.get(&(contender.group, contender.kind())) {
            contender.size = smallest.size;
        }
    }
    tied
}

#[cfg(test)]
mod tests;
