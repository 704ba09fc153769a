//! The order in which the autoscaler should try the members of all groups.
//!
//! The ranking is a list of tiers. The autoscaler's priority expander keeps the first tier that fits
//! a pending pod, and davit's expander then picks a member within it. If davit's expander fails,
//! `least-waste` picks instead, and it knows no prices. A tier therefore holds only members that are
//! all good value.

mod queue;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{Group, MemberId, Offer, Size, Strategy};
use queue::Queue;

/// How many CPUs one GPU counts as in a member's capacity.
const GPU_IN_CPUS: f64 = 100.0;
/// Prices within this ratio are about the same.
const TOLERANCE: f64 = 1.05;
/// The most that a tier's prices for the same capacity may differ. The smallest type of a family
/// costs up to 1.6 times as much as the largest, and is still the best buy for a single pod.
const WIDEST_TIER: f64 = 2.0;
/// A group skips a small type once a larger type of better value would add at most this share to
/// the group's bill. Later pods fill the spare capacity, and until then it wastes only that share.
const SPARE_SHARE: f64 = 0.25;
const HIGHEST_PRIORITY: usize = 1000;

/// Tiers of members that tie, the best first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranking(pub Vec<BTreeSet<MemberId>>);

/// A member, reduced to the facts that decide its rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    id: MemberId,
    /// The position of its group in the config.
    group: usize,
    priority: i32,
    strategy: Strategy,
    /// `None` if the machine type is unknown.
    size: Option<Resources>,
    hourly: Option<f64>,
    is_sold_out: bool,
    /// The hourly cost of the group's machines, or zero if that must not affect the rank.
    bill: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Resources {
    cpus: f64,
    memory_bytes: f64,
    gpus: f64,
}

/// Prices are only compared within a category. The order of the fields ranks members with GPUs last,
/// so that only pods that need a GPU get one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Category {
    has_gpu: bool,
    is_unpriced: bool,
}

impl Resources {
    /// How many machines of this size it takes to have at least the resources of `other`.
    fn needed_to_cover(self, other: Self) -> f64 {
        let ratios = [
            other.cpus / self.cpus,
            other.memory_bytes / self.memory_bytes,
            other.gpus / self.gpus,
        ];

        // A resource that neither size has gives NaN, which `f64::max` ignores.
        ratios.into_iter().map(f64::ceil).fold(1.0, f64::max)
    }

    /// The size as a key for a map, which floats cannot be.
    fn to_bits(self) -> [u64; 3] {
        [self.cpus, self.memory_bytes, self.gpus].map(f64::to_bits)
    }
}

impl Contender {
    /// `index` is the position of the group in the config, and `bill` its hourly cost.
    pub fn new(id: &MemberId, (index, group): (usize, &Group), offer: &Offer, bill: f64) -> Self {
        let size = offer.shape.as_ref().map(|shape| {
            let gpu = group.node.gpu.as_ref().or(shape.gpu.as_ref());
            Resources {
                cpus: shape.cpus.into(),
                memory_bytes: shape.memory_bytes as f64,
                gpus: gpu.map_or(0, |gpu| gpu.count).into(),
            }
        });

        // A group that merges its small machines later has no need to avoid them.
        let avoids_small_types = group.strategy == Strategy::Cheapest && !group.consolidates();

        Self {
            id: id.clone(),
            group: index,
            priority: group.priority,
            strategy: group.strategy,
            size,
            hourly: group.prices.of_offer(offer),
            is_sold_out: offer.available == Some(false),
            bill: if avoids_small_types { bill } else { 0.0 },
        }
    }

    /// This member as it would rank with everything in stock and no machines in its group.
    pub fn baseline(&self) -> Self {
        Self {
            is_sold_out: false,
            bill: 0.0,
            ..self.clone()
        }
    }

    /// Stock and priority, which count before any price. A lower value ranks first.
    fn precedence(&self) -> (bool, Reverse<i32>) {
        (self.is_sold_out, Reverse(self.priority))
    }

    fn category(&self) -> Category {
        Category {
            has_gpu: self.size.is_some_and(|size| size.gpus > 0.0),
            is_unpriced: self.hourly.is_none(),
        }
    }

    fn capacity(&self) -> f64 {
        let Resources {
            cpus,
            memory_bytes,
            gpus,
        } = self.size.unwrap_or_default();
        Size { cpus, memory_bytes }.capacity() + gpus * GPU_IN_CPUS
    }

    /// The price per unit of capacity. Without prices, a smaller member counts as cheaper.
    fn cost(&self) -> f64 {
        match self.hourly {
            Some(hourly) => hourly / self.capacity(),
            None => self.capacity(),
        }
    }

    /// Whether this member is better value than `other`, whatever the pending pods are.
    fn beats(&self, other: &Self) -> bool {
        let (Some(price), Some(other_price)) = (self.hourly, other.hourly) else {
            return self.cost() < other.cost();
        };
        let machines_needed = match (self.size, other.size) {
            (Some(size), Some(other_size)) => size.needed_to_cover(other_size),
            _ => 1.0,
        };

        let covers_for_less = machines_needed * price * TOLERANCE < other_price;
        let is_far_cheaper = self.cost() * WIDEST_TIER < other.cost();
        let group_has_outgrown_other = self.group == other.group
            && machines_needed == 1.0
            && self.cost() * TOLERANCE < other.cost()
            && price - other_price <= other.bill * SPARE_SHARE;

        covers_for_less || is_far_cheaper || group_has_outgrown_other
    }
}

impl Ranking {
    /// Ranks the members. Those of each group must be in the group's configured order.
    pub fn of(contenders: &[Contender]) -> Self {
        let contenders = with_unpriced_sizes_tied(contenders);

        let mut by_precedence: BTreeMap<_, Vec<&Contender>> = BTreeMap::new();
        for contender in &contenders {
            by_precedence
                .entry(contender.precedence())
                .or_default()
                .push(contender);
        }

        let mut tiers = Vec::new();
        for equals in by_precedence.values() {
            let mut queue = Queue::new(equals);
            while let Some(tier) = queue.take_tier() {
                tiers.push(tier);
            }
        }
        Self(tiers)
    }

    /// Each member with the number of its tier, from zero.
    pub fn tiers(&self) -> impl Iterator<Item = (&MemberId, usize)> {
        self.0
            .iter()
            .enumerate()
            .flat_map(|(tier, ids)| ids.iter().map(move |id| (id, tier)))
    }

    /// The text under `priorities` in the priority expander's ConfigMap.
    pub fn priorities(&self) -> String {
        let highest = HIGHEST_PRIORITY.max(self.0.len() + 1);

        let mut text = String::new();
        for (tier, ids) in self.0.iter().enumerate() {
            let _ = writeln!(text, "{}:", highest - tier);
            for id in ids {
                let pattern = format!("^{}$", id.replace('.', r"\."));
                let _ = writeln!(text, "  - {}", serde_json::Value::from(pattern));
            }
        }

        // The expander logs a warning for a node group that no pattern matches, so add a catch-all.
        text + "1:\n  - \".*\"\n"
    }
}

/// Without prices, only the pending pods can show which of a group's sizes is best. Each unpriced
/// member therefore ranks as the smallest of its category, and the expanders choose among them.
fn with_unpriced_sizes_tied(contenders: &[Contender]) -> Vec<Contender> {
    let is_tied = |contender: &Contender| {
        contender.strategy == Strategy::Cheapest
            && contender.hourly.is_none()
            && contender.size.is_some()
    };

    let mut smallest = BTreeMap::<_, &Contender>::new();
    for contender in contenders.iter().filter(|contender| is_tied(contender)) {
        let known = smallest
            .entry((contender.group, contender.category()))
            .or_insert(contender);
        if contender.capacity() < known.capacity() {
            *known = contender;
        }
    }

    let mut tied = contenders.to_vec();
    for contender in tied.iter_mut().filter(|contender| is_tied(contender)) {
        if let Some(smallest) = smallest.get(&(contender.group, contender.category())) {
            contender.size = smallest.size;
        }
    }
    tied
}

#[cfg(test)]
mod tests;
