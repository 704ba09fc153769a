//! Lists the moves that would be worth making if their pods fit, going by sums alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::window::{Amounts, Mask, Successor, Window};
use crate::model::{Size, Text};
use crate::replace::Group;
use crate::replace::group::Context;

#[derive(Clone, Copy)]
pub struct Scope {
    pub sources: Mask,
    pub most_sources: u32,
    /// Whether pods may go to machines that stay, and not only to the successor.
    pub may_borrow: bool,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub sources: Mask,
    /// An index into the window's successors.
    pub successor: Option<usize>,
    pub is_borrowing: bool,
    /// The share of the room that the pods would take.
    pub fullness: f64,
    /// What it saves beyond the least that would be worth moving its pods.
    pub gain: f64,
}

/// Of some of a window's sources.
#[derive(Clone, Copy, Default, derive_more::Add)]
struct Sums {
    cost: f64,
    load: Amounts,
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
    cx: &'w Context<'a>,
    window: &'w Window<'a>,
    locations: BTreeMap<&'a Text, Location>,
    empty: Mask,
    /// What the window's machines cost for each pod that they run.
    cost_per_pod: f64,
}

pub fn list(cx: &Context, window: &Window, scope: Scope) -> Vec<Candidate> {
    if scope.sources == 0 || cx.group.live < cx.group.min_size {
        return Vec::new();
    }
    let lister = Lister::new(cx, window);
    let sums = sums_of_subsets(window);
    let all_free = sums.last().copied().unwrap_or_default().free + window.free_on_neighbours;

    let mut candidates = Vec::new();
    for (mask, sums) in sums.iter().enumerate().skip(1) {
        let mask = mask as Mask;
        if mask & !scope.sources == 0 && mask.count_ones() <= scope.most_sources {
            let elsewhere = scope.may_borrow.then(|| all_free - sums.free);
            lister.add_moves_of(mask, sums, elsewhere, &mut candidates);
        }
    }

    credit_next_moves(&mut candidates, sums.len());
    candidates
}

/// Whether one source alone would be worth replacing.
pub fn has_cheaper_successor(cx: &Context, window: &Window, source: usize) -> bool {
    let mut candidates = Vec::new();
    let sums = Sums::of(window, source);
    Lister::new(cx, window).add_moves_of(1 << source, &sums, None, &mut candidates);
    !candidates.is_empty()
}

/// Indexed by the mask.
fn sums_of_subsets(window: &Window) -> Vec<Sums> {
    let mut sums = vec![Sums::default()];
    for source in 0..window.sources.len() {
        let own = Sums::of(window, source);
        for without in 0..sums.len() {
            sums.push(sums[without] + own);
        }
    }
    sums
}

/// Two merges of half the machines may save more than one of nearly all. So a move that leaves the
/// other machines as they are is also credited with the best such move among those.
fn credit_next_moves(candidates: &mut [Candidate], subsets: usize) {
    let mut best_within = vec![0.0_f64; subsets];
    for candidate in candidates
        .iter()
        .filter(|candidate| !candidate.is_borrowing)
    {
        let best = &mut best_within[usize::from(candidate.sources)];
        *best = best.max(candidate.gain);
    }
    for bit in 0..subsets.ilog2() {
        for mask in (0..subsets).filter(|mask| mask >> bit & 1 == 1) {
            best_within[mask] = best_within[mask].max(best_within[mask ^ 1 << bit]);
        }
    }

    for candidate in candidates
        .iter_mut()
        .filter(|candidate| !candidate.is_borrowing)
    {
        let others = (subsets - 1) ^ usize::from(candidate.sources);
        candidate.gain += best_within[others];
    }
}

impl Sums {
    fn of(window: &Window, source: usize) -> Self {
        let source = &window.sources[source];
        Self {
            cost: source.cost,
            load: source.load,
            free: source.free,
            size: source.host.size(),
        }
    }
}

impl<'w, 'a> Lister<'w, 'a> {
    fn new(cx: &'w Context<'a>, window: &'w Window<'a>) -> Self {
        let mut locations = BTreeMap::<_, Location>::new();
        for member in cx.group.members.iter().filter(|member| member.is_offered()) {
            locations.extend(member.location().map(|id| (id, Location::default())));
        }
        for (id, location) in &mut locations {
            location.sources = window.mask_of(|source| source.host.facts.location.id == **id);
            if cx.group.min_size > 1 {
                let hosts = cx.hosts.iter();
                location.machines = hosts
                    .filter(|(host, _)| host.facts.location.id == **id)
                    .count() as u32;
            }
        }

        // An empty machine of the minimum is no cost of the pods, and would make them too expensive to move.
        let in_use = window
            .sources
            .iter()
            .filter(|source| !cx.is_empty(&source.host));
        let cost: f64 = in_use.map(|source| source.cost).sum();
        let pods: f64 = window.sources.iter().map(|source| source.load.pods()).sum();
        Self {
            cx,
            window,
            locations,
            empty: window.mask_of(|source| cx.is_empty(&source.host)),
            cost_per_pod: cost / pods.max(1.0),
        }
    }

    fn add_moves_of(
        &self,
        sources: Mask,
        sums: &Sums,
        elsewhere: Option<Amounts>,
        candidates: &mut Vec<Candidate>,
    ) {
        let count = sources.count_ones();
        let min_saving = self.cx.policy.min_saving;
        let cost_of_moving = min_saving * self.cost_per_pod * sums.load.pods();
        let least_saving = cost_of_moving.max(min_saving * sums.cost);
        let is_worth = |price: f64| {
            if self.cx.excess > 0 {
                // The group has to lose a machine, which is reason enough if it costs no more.
                return price == 0.0 || count > 1 && price <= sums.cost;
            }
            price < sums.cost && sums.cost - price >= least_saving
        };

        let mut add = |successor: Option<usize>, price: f64, own_room: Amounts| {
            let is_borrowing = successor.is_none() || !own_room.holds(sums.load);
            let room = own_room + elsewhere.filter(|_| is_borrowing).unwrap_or_default();
            if room.holds(sums.load) {
                candidates.push(Candidate {
                    sources,
                    successor,
                    is_borrowing,
                    fullness: room.fullness(sums.load),
                    gain: sums.cost - price - cost_of_moving,
                });
            }
        };

        if elsewhere.is_some()
            && count <= self.window.spare
            && is_worth(0.0)
            && self.keeps_minimum_spread(sources, None)
        {
            add(None, 0.0, Amounts::default());
        }
        // An empty machine can just go, with no purchase.
        let has_empty_partner = count > 1 && sources & self.empty != 0;
        if count - 1 > self.window.spare || has_empty_partner {
            return;
        }

        let numbered = Vec::from_iter(
            self.window
                .successors
                .iter()
                .enumerate()
                .take_while(|(_, successor)| is_worth(successor.cost)),
        );
        let is_alike =
            |one: &Successor, other: &Successor| one.cost == other.cost && one.size == other.size;
        for alike in numbered.chunk_by(|(_, one), (_, other)| is_alike(one, other)) {
            let possible = alike.iter().filter(|(_, successor)| {
                sources & !successor.suits == 0
                    && self.cx.group.limits_left.holds(successor.size - sums.size) > 0
                    && self.keeps_minimum_spread(sources, successor.member.location())
            });

            // It stays where most of the machines are.
            let beside = |(_, successor): &&(usize, &Successor)| {
                Reverse((sources & successor.beside).count_ones())
            };
            if let Some(&(index, successor)) = possible.min_by_key(beside) {
                add(Some(index), successor.cost, successor.free);
            }
        }
    }

    /// Whether as much of the minimum would be spread evenly as now.
    fn keeps_minimum_spread(&self, sources: Mask, successor: Option<&Text>) -> bool {
        let Group { spec, min_size, .. } = *self.cx.group;
        if min_size < 2 || !spec.spreads_minimum(min_size) || self.locations.is_empty() {
            return true;
        }

        let count = self.locations.len() as u32;
        [min_size / count, min_size.div_ceil(count)]
            .into_iter()
            .all(|share| {
                let mut before = 0;
                let mut after = 0;
                for (id, location) in &self.locations {
                    let removed = (sources & location.sources).count_ones();
                    let added = u32::from(successor == Some(id));
                    before += location.machines.min(share);
                    after += (location.machines - removed + added).min(share);
                }
                after >= before.min(min_size)
            })
    }
}
