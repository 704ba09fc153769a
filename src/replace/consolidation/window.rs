//! A window: the machines that one search considers as sources, with their costs and their pods.
//!
//! The search tries every subset of a window, so a window is small. A larger group is searched one
//! window at a time.

use super::amounts::Amounts;
use super::prices::Prices;
use super::targets::{self, Neighbour, Successor};
use super::{candidates, check};
use crate::model::Reason;
use crate::replace::Wait;
use crate::replace::activity::Activity;
use crate::replace::candidates::scale_down_deadline;
use crate::replace::context::{Context, Planner};
use crate::replace::memory::{Memory, SmallSaving};
use crate::replace::snapshot::Worker;
use crate::scheduling::Scene;

const SIZE: usize = 12;

/// In a large group, a machine may take every other position in a window before it meets the same
/// partners again. Its saving timer therefore survives this many searches that find nothing.
const MAX_FAILED_SEARCHES: u8 = SIZE as u8;

/// A subset of a window's sources, with one bit for each.
pub type Mask = u16;

pub struct Window<'a> {
    pub sources: Vec<Source<'a>>,
    /// The members that a successor can come from, the cheapest first.
    pub successors: Vec<Successor<'a>>,
    pub neighbours: Vec<Neighbour<'a>>,
    pub free_on_neighbours: Amounts,
    /// How many machines the group can lose before it is at its minimum.
    pub above_minimum: u32,
    pub is_whole_group: bool,
}

/// A machine that a move may remove.
pub struct Source<'a> {
    pub worker: Worker<'a>,
    pub cost: f64,
    /// The requests of the pods that its drain would move.
    pub requested: Amounts,
    /// What it offers to the pods of other sources if it stays.
    pub free: Amounts,
    /// What keeps it out of every move.
    pub blocker: Option<Wait>,
    /// The effort of checking its pods' strict topology spreads, each of which looks at every Node.
    pub spread_effort: usize,
}

impl<'a> Window<'a> {
    /// Takes the window at `cursor`, and advances the cursor.
    pub fn open(
        context: &Context<'a>,
        eligible: &[&Worker<'a>],
        cursor: &mut usize,
        activity: &Activity,
        planner: &mut Planner,
    ) -> Self {
        let (mut workers, above_minimum) =
            possible_sources(context, eligible, activity, &mut planner.memory);

        let is_whole_group = workers.len() <= SIZE;
        if !is_whole_group {
            let first = *cursor % workers.len();
            workers.rotate_left(first);
            workers.truncate(SIZE);

            // Windows overlap, so that adjacent machines always share one of them.
            *cursor = first + SIZE / 2;
        }

        let scene = Scene::new(context.snapshot.cluster, context.snapshot.rules, Vec::new());
        let prices = Prices::of(context);
        let sources: Vec<_> = workers
            .into_iter()
            .map(|worker| Source::of(context, worker, prices, &scene, activity, planner))
            .collect();

        let neighbours = targets::neighbours_of(context, &sources, planner);
        let successors = targets::successors_for(context, &sources, prices, &scene, planner);
        let free_on_neighbours = neighbours
            .iter()
            .map(|neighbour| Amounts::of(&scene.free_on(neighbour.node)))
            .sum();
        planner.use_effort_for_savings(scene.effort());

        Self {
            sources,
            successors,
            neighbours,
            free_on_neighbours,
            above_minimum,
            is_whole_group,
        }
    }

    pub fn mask_of(&self, is_wanted: impl Fn(&Source<'a>) -> bool) -> Mask {
        mask_of(&self.sources, is_wanted)
    }

    pub fn sources_in(&self, mask: Mask) -> impl Iterator<Item = &Source<'a>> {
        self.sources
            .iter()
            .enumerate()
            .filter(move |(index, _)| contains(mask, *index))
            .map(|(_, source)| source)
    }

    /// Starts or stops each source's saving timer, and remembers for the status why a source is not
    /// replaced by a cheaper machine.
    pub fn record_search(&self, context: &Context, has_found_move: bool, planner: &mut Planner) {
        for (index, source) in self.sources.iter().enumerate() {
            let remembered = planner.memory.of_machine(source.worker.key());

            if has_found_move {
                remembered.saving_since.get_or_insert(context.now);
                remembered.failed_searches = 0;
            } else if self.is_whole_group || remembered.failed_searches >= MAX_FAILED_SEARCHES {
                remembered.saving_since = None;
            } else {
                remembered.failed_searches += 1;
            }

            let is_worth_replacing = || candidates::has_cheaper_successor(context, self, index);
            remembered.saving_wait = match &source.blocker {
                Some(blocker) if is_worth_replacing() => Some(Box::new(blocker.clone())),
                _ => None,
            };
            remembered.small_saving = match self.best_saving_for(index) {
                Some(saving) if !is_worth_replacing() => Some(Box::new(saving)),
                _ => None,
            };
        }
    }

    /// The cheapest member that costs less than the source and, going by sums, can run its pods.
    fn best_saving_for(&self, index: usize) -> Option<SmallSaving> {
        let source = self.sources.get(index)?;
        let successor = self.successors.iter().find(|successor| {
            contains(successor.can_replace, index)
                && successor.cost < source.cost
                && successor.free.covers(source.requested)
        })?;

        Some(SmallSaving {
            member: successor.member.id.clone(),
            share: 1.0 - successor.cost / source.cost,
        })
    }
}

impl<'a> Source<'a> {
    fn of(
        context: &Context<'a>,
        worker: Worker<'a>,
        prices: Prices,
        scene: &Scene,
        activity: &Activity,
        planner: &mut Planner,
    ) -> Self {
        let spreads: usize = context
            .pods_to_evict(&worker)
            .map(|pod| pod.spec().spread.len())
            .sum();

        // An empty machine of the minimum may be swapped for a cheaper one, but gets no pods.
        let free = if !context.is_empty(&worker) && worker.node.is_schedulable() {
            Amounts::of(&scene.free_on(worker.node.spec))
        } else {
            Amounts::default()
        };

        let blocker =
            check::check_source(context, &worker, Reason::Cheaper, activity, planner).err();

        Self {
            worker,
            cost: prices.of_machine(&worker),
            requested: Amounts::requested_by(context.pods_to_evict(&worker)),
            free,
            blocker,
            spread_effort: spreads * context.snapshot.cluster.nodes.len(),
        }
    }
}

pub fn mask_of<'a>(sources: &[Source<'a>], is_wanted: impl Fn(&Source<'a>) -> bool) -> Mask {
    let mut mask = 0;
    for (index, source) in sources.iter().enumerate() {
        if is_wanted(source) {
            mask |= 1 << index;
        }
    }
    mask
}

fn contains(mask: Mask, index: usize) -> bool {
    mask & (1 << index) != 0
}

/// Returns the machines that may be sources, and by how many machines the group will be above its
/// minimum once the autoscaler has removed the empty ones.
fn possible_sources<'a>(
    context: &Context<'a>,
    eligible: &[&Worker<'a>],
    activity: &Activity,
    memory: &mut Memory,
) -> (Vec<Worker<'a>>, u32) {
    let mut workers = Vec::new();
    let mut above_minimum = activity.above_minimum;

    for &worker in eligible {
        let remembered = memory.of_machine(worker.key());
        let is_unneeded = activity.above_minimum > 0 && context.is_empty(worker);
        if !is_unneeded || worker.machine.is_held {
            remembered.unneeded_since = None;
        }

        // An empty Node is left to the autoscaler, but only until a deadline, because the
        // autoscaler keeps one that carries its member's share of the minimum.
        let mut awaits_scale_down = false;
        if is_unneeded {
            let since = *remembered.unneeded_since.get_or_insert(context.now);
            awaits_scale_down = context.now < scale_down_deadline(context, since);
        }
        if awaits_scale_down {
            above_minimum = above_minimum.saturating_sub(1);
        }

        let is_healthy = worker.is_running() && worker.node.state.is_ready();
        if is_healthy && !worker.machine.is_held && !awaits_scale_down {
            workers.push(*worker);
        } else {
            remembered.saving_since = None;
            remembered.saving_wait = None;
            remembered.small_saving = None;
        }
    }

    (workers, above_minimum)
}
