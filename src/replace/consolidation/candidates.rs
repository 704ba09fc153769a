//! Lists the moves that would be worth making if their pods fit. It goes by sums of resources
//! alone, and leaves the placement of each pod to [`super::check`].

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::amounts::Amounts;
use super::targets::Successor;
use super::window::{Mask, Source, Window};
use crate::model::{Size, Text};
use crate::replace::Group;
use crate::replace::context::Context;

/// Which moves to list.
#[derive(Clone, Copy)]
pub struct Scope {
    /// The sources that may take part.
    pub sources: Mask,
    pub max_sources: u32,
    /// Whether pods may go to machines that stay, and not only to the successor.
    pub may_borrow: bool,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub sources: Mask,
    /// An index into the window's successors.
    pub successor: Option<usize>,
    pub is_borrowing: bool,
    /// The share of the available capacity that the pods would take.
    pub utilization: f64,
    /// The saving, less the cost of moving the pods.
    pub gain: f64,
}

/// The totals of some of a window's sources.
#[derive(Clone, Copy, Default, derive_more::Add)]
struct Sums {
    cost: f64,
    requested: Amounts,
    free: Amounts,
    size: Size,
}

/// One of the locations over which the group's minimum is spread.
#[derive(Default)]
struct Location {
    machines: u32,
    sources: Mask,
}

struct Lister<'w, 'a> {
    context: &'w Context<'a>,
    window: &'w Window<'a>,
    locations: BTreeMap<&'a Text, Location>,
    empty_sources: Mask,
    /// What the window's machines cost for each pod that they run.
    cost_per_pod: f64,
}

pub fn list(context: &Context, window: &Window, scope: Scope) -> Vec<Candidate> {
    if scope.sources == 0 || context.group.live < context.group.min_size {
        return Vec::new();
    }

    let lister = Lister::new(context, window);
    let subsets = sums_of_subsets(window);
    let whole_window = subsets.last().copied().unwrap_or_default();
    let all_free = whole_window.free + window.free_on_neighbours;

    let mut candidates = Vec::new();
    for (mask, sums) in subsets.iter().enumerate().skip(1) {
        let sources = mask as Mask;
        if !is_subset(sources, scope.sources) || sources.count_ones() > scope.max_sources {
            continue;
        }

        let borrowable = scope.may_borrow.then(|| all_free - sums.free);
        lister.add_moves_of(sources, sums, borrowable, &mut candidates);
    }

    credit_next_moves(&mut candidates, subsets.len());
    candidates
}

/// Whether the source at this index would be worth replacing by itself.
pub fn has_cheaper_successor(context: &Context, window: &Window, index: usize) -> bool {
    let sums = Sums::of(&window.sources[index]);

    let mut candidates = Vec::new();
    Lister::new(context, window).add_moves_of(1 << index, &sums, None, &mut candidates);
    !candidates.is_empty()
}

fn is_subset(part: Mask, whole: Mask) -> bool {
    part & !whole == 0
}

/// The sums of every subset of the window's sources, indexed by the subset's mask.
fn sums_of_subsets(window: &Window) -> Vec<Sums> {
    let mut subsets = vec![Sums::default()];
    for source in &window.sources {
        let own = Sums::of(source);
        for without_source in 0..subsets.len() {
            subsets.push(subsets[without_source] + own);
        }
    }
    subsets
}

/// Two merges of half the machines may save more than one merge of nearly all of them. A move that
/// borrows nothing leaves the other machines as they are, so it is also credited with the gain of
/// the best such move among those.
fn credit_next_moves(candidates: &mut [Candidate], subset_count: usize) {
    let mut best_within = vec![0.0_f64; subset_count];
    for candidate in candidates.iter() {
        if !candidate.is_borrowing {
            let best = &mut best_within[usize::from(candidate.sources)];
            *best = best.max(candidate.gain);
        }
    }

    // Each set inherits the best gain of its subsets, one source at a time.
    for index in 0..subset_count.ilog2() {
        let source = 1 << index;
        for mask in 0..subset_count {
            if mask & source != 0 {
                best_within[mask] = best_within[mask].max(best_within[mask ^ source]);
            }
        }
    }

    let all_sources = subset_count - 1;
    for candidate in candidates {
        if !candidate.is_borrowing {
            let other_sources = all_sources ^ usize::from(candidate.sources);
            candidate.gain += best_within[other_sources];
        }
    }
}

impl Sums {
    fn of(source: &Source) -> Self {
        Self {
            cost: source.cost,
            requested: source.requested,
            free: source.free,
            size: source.worker.size(),
        }
    }
}

impl<'w, 'a> Lister<'w, 'a> {
    fn new(context: &'w Context<'a>, window: &'w Window<'a>) -> Self {
        let group = context.group;

        let mut locations = BTreeMap::new();
        for id in group
            .offered_members()
            .filter_map(|member| member.location())
        {
            locations.insert(id, Location::default());
        }
        for (&id, location) in &mut locations {
            location.sources = window.mask_of(|source| source.worker.facts.location.id == *id);
            if group.min_size > 1 {
                let workers = context.workers.iter();
                let there = workers.filter(|(worker, _)| worker.facts.location.id == *id);
                location.machines = there.count() as u32;
            }
        }

        // An empty machine of the minimum is not a cost of the pods. Counting it would make them
        // too expensive to move.
        let cost: f64 = window
            .sources
            .iter()
            .filter(|source| !context.is_empty(&source.worker))
            .map(|source| source.cost)
            .sum();
        let pods: f64 = window
            .sources
            .iter()
            .map(|source| source.requested.pods)
            .sum();

        Self {
            context,
            window,
            locations,
            empty_sources: window.mask_of(|source| context.is_empty(&source.worker)),
            cost_per_pod: cost / pods.max(1.0),
        }
    }

    /// Lists the moves that remove exactly these sources. `borrowable` is the free capacity on the
    /// Nodes that stay, if the move may use it.
    fn add_moves_of(
        &self,
        sources: Mask,
        sums: &Sums,
        borrowable: Option<Amounts>,
        candidates: &mut Vec<Candidate>,
    ) {
        let count = sources.count_ones();

        let may_only_remove = borrowable.is_some()
            && count <= self.window.above_minimum
            && self.is_worth_making(sources, sums, 0.0)
            && self.keeps_minimum_spread(sources, None);
        if may_only_remove {
            candidates.extend(self.candidate(sources, sums, None, borrowable));
        }

        // An empty machine can be removed without a purchase, so it is never merged.
        let merges_empty_machine = count > 1 && sources & self.empty_sources != 0;
        if count - 1 > self.window.above_minimum || merges_empty_machine {
            return;
        }

        let cheap_enough: Vec<_> = self
            .window
            .successors
            .iter()
            .enumerate()
            .take_while(|(_, successor)| self.is_worth_making(sources, sums, successor.cost))
            .collect();

        // Of equivalent successors, only the one in the location of the most sources is listed.
        for equivalent in cheap_enough.chunk_by(|(_, one), (_, other)| is_equivalent(one, other)) {
            let best = equivalent
                .iter()
                .filter(|(_, successor)| self.may_replace(sources, sums, successor))
                .min_by_key(|(_, successor)| {
                    let local_sources = sources & successor.same_location;
                    Reverse(local_sources.count_ones())
                });

            if let Some(&(index, _)) = best {
                candidates.extend(self.candidate(sources, sums, Some(index), borrowable));
            }
        }
    }

    /// The move to the successor at this index or to none, if the sums say that its pods fit.
    fn candidate(
        &self,
        sources: Mask,
        sums: &Sums,
        successor: Option<usize>,
        borrowable: Option<Amounts>,
    ) -> Option<Candidate> {
        let bought = successor.map(|index| &self.window.successors[index]);
        let price = bought.map_or(0.0, |bought| bought.cost);
        let mut capacity = bought.map(|bought| bought.free).unwrap_or_default();

        let is_borrowing = bought.is_none() || !capacity.covers(sums.requested);
        if is_borrowing && let Some(borrowable) = borrowable {
            capacity = capacity + borrowable;
        }
        if !capacity.covers(sums.requested) {
            return None;
        }

        Some(Candidate {
            sources,
            successor,
            is_borrowing,
            utilization: capacity.utilization(sums.requested),
            gain: sums.cost - price - self.cost_of_moving(sums),
        })
    }

    /// The least saving that justifies evicting these pods.
    fn cost_of_moving(&self, sums: &Sums) -> f64 {
        self.context.policy.min_saving * self.cost_per_pod * sums.requested.pods
    }

    /// Whether it is worth paying `price` in place of the sources.
    fn is_worth_making(&self, sources: Mask, sums: &Sums, price: f64) -> bool {
        // A group above its maximum has to lose a machine. That is reason enough if it costs no
        // more.
        if self.context.excess > 0 {
            let is_merge = sources.count_ones() > 1;
            return price == 0.0 || (is_merge && price <= sums.cost);
        }

        let share_of_price = self.context.policy.min_saving * sums.cost;
        let least_saving = self.cost_of_moving(sums).max(share_of_price);
        price < sums.cost && sums.cost - price >= least_saving
    }

    fn may_replace(&self, sources: Mask, sums: &Sums, successor: &Successor) -> bool {
        let limits_left = self.context.group.limits_left;

        is_subset(sources, successor.can_replace)
            && limits_left.holds(successor.size - sums.size) > 0
            && self.keeps_minimum_spread(sources, successor.member.location())
    }

    /// Whether the group's minimum would be spread over its locations as evenly as it is now.
    fn keeps_minimum_spread(&self, sources: Mask, successor_location: Option<&Text>) -> bool {
        let Group { spec, min_size, .. } = *self.context.group;
        if min_size < 2 || !spec.spreads_minimum(min_size) || self.locations.is_empty() {
            return true;
        }

        // A location's share of the minimum may be rounded either way, and both must hold.
        let count = self.locations.len() as u32;
        for share in [min_size / count, min_size.div_ceil(count)] {
            let mut filled_before = 0;
            let mut filled_after = 0;

            for (id, location) in &self.locations {
                let removed = (sources & location.sources).count_ones();
                let added = u32::from(successor_location == Some(id));
                filled_before += share.min(location.machines);
                filled_after += share.min(location.machines - removed + added);
            }

            if filled_after < filled_before.min(min_size) {
                return false;
            }
        }
        true
    }
}

fn is_equivalent(one: &Successor, other: &Successor) -> bool {
    one.cost == other.cost && one.size == other.size
}
