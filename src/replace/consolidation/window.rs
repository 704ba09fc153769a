//! The machines that one search looks at, with what they cost, hold and have free.
//!
//! Every subset of them is tried, so there are only a few. A larger group is gone through in turn.

use std::collections::BTreeSet;

use super::candidates;
use super::prices::Prices;
use crate::model::{Key, Reason, Size, Strategy, names};
use crate::replace::candidates::scaled_down_by;
use crate::replace::group::{Context, Planner};
use crate::replace::load::Load;
use crate::replace::memory::SmallSaving;
use crate::replace::snapshot::Host;
use crate::replace::successor::{EFFORT_OF_A_TEMPLATE, has_same_arch, is_beside};
use crate::replace::{self, Member, Snapshot, Wait, survey, template};
use crate::scheduling::{Node, Resources, Scene};

const SIZE: usize = 12;
/// A machine of a large group may have had every other place in a window before it meets the same
/// partners again.
const WINDOWS_APART: u8 = SIZE as u8;
/// How many other machines of the group, and how many Nodes outside it, may take pods.
const MOST_NEIGHBOURS: usize = 8;
/// No more of them are tried on each member.
const MOST_PENDING_PODS: usize = 100;

/// A set of a window's sources, one in each bit.
pub type Mask = u16;

/// CPUs, bytes of memory and pods. They rule out most moves, at a fraction of the cost of a packing.
#[derive(Clone, Copy, Default, derive_more::Add, derive_more::Sub, derive_more::Sum)]
pub struct Amounts(f64, f64, f64);

pub struct Window<'a> {
    pub sources: Vec<Source<'a>>,
    /// The members that a successor can come from, the cheapest first.
    pub successors: Vec<Successor<'a>>,
    /// The other Nodes that may take pods, each with its machine if that is of the group.
    pub neighbours: Vec<(&'a Node, Option<Key>)>,
    pub free_on_neighbours: Amounts,
    /// How many machines the group can lose before it is at its minimum.
    pub spare: u32,
    pub is_whole_group: bool,
}

pub struct Source<'a> {
    pub host: Host<'a>,
    pub cost: f64,
    /// What its drain would move.
    pub load: Amounts,
    pub free: Amounts,
    pub blocker: Option<Wait>,
    /// Each strict spread of its pods has every Node of the cluster looked at.
    pub effort_of_spreads: usize,
}

pub struct Successor<'a> {
    pub member: &'a Member<'a>,
    pub size: Size,
    pub cost: f64,
    pub free: Amounts,
    /// The sources that it can stand in for.
    pub suits: Mask,
    /// The sources in its location.
    pub beside: Mask,
}

impl Amounts {
    pub fn of(resources: &Resources) -> Self {
        let amount = |name| resources.get(name).as_f64();
        Self(amount("cpu"), amount("memory"), amount("pods"))
    }

    pub fn pods(self) -> f64 {
        self.2
    }

    pub fn holds(self, load: Self) -> bool {
        // This keeps the rounding of sums from ruling out an exact fit.
        self.fullness(load) <= 1.0 + 1e-9
    }

    /// The largest share of any of the three that `load` would take.
    pub fn fullness(self, load: Self) -> f64 {
        let share = |part: f64, whole: f64| {
            if part > 0.0 {
                part / whole.max(0.0)
            } else {
                0.0
            }
        };
        share(load.0, self.0)
            .max(share(load.1, self.1))
            .max(share(load.2, self.2))
    }
}

impl<'a> Window<'a> {
    pub fn open(
        cx: &Context<'a>,
        free: &[&Host<'a>],
        cursor: &mut usize,
        load: &Load,
        planner: &mut Planner,
    ) -> Self {
        let (mut hosts, spare) = possible_sources(cx, free, load, planner);
        let is_whole_group = hosts.len() <= SIZE;
        if !is_whole_group {
            let first = *cursor % hosts.len();
            hosts.rotate_left(first);
            hosts.truncate(SIZE);
            // Windows overlap, so that no two neighbours are always apart.
            *cursor = first + SIZE / 2;
        }

        let scene = Scene::new(cx.snapshot.cluster, cx.snapshot.rules, Vec::new());
        let prices = Prices::of(cx);
        let sources = hosts
            .into_iter()
            .map(|host| Source::of(cx, host, prices, &scene, load, planner));
        let sources = Vec::from_iter(sources);
        let neighbours = neighbours_of(cx, &sources, planner);

        let window = Self {
            successors: successors_for(cx, &sources, prices, &scene, planner),
            free_on_neighbours: neighbours
                .iter()
                .map(|(node, _)| Amounts::of(&scene.free_on(node)))
                .sum(),
            neighbours,
            sources,
            spare,
            is_whole_group,
        };
        planner.effort_for_savings = planner.effort_for_savings.saturating_sub(scene.effort());
        window
    }

    pub fn mask_of(&self, is_wanted: impl Fn(&Source<'a>) -> bool) -> Mask {
        mask_of(&self.sources, is_wanted)
    }

    pub fn sources_in(&self, mask: Mask) -> impl Iterator<Item = &Source<'a>> {
        let numbered = self.sources.iter().enumerate();
        numbered
            .filter(move |(index, _)| mask >> index & 1 == 1)
            .map(|(_, source)| source)
    }

    /// Starts or stops each machine's timer, and tells of what blocks one that could be cheaper.
    pub fn note_search(&self, cx: &Context, has_found_move: bool, planner: &mut Planner) {
        for (index, source) in self.sources.iter().enumerate() {
            let notes = planner.memory.notes(source.host.key());
            if has_found_move {
                notes.saving_since.get_or_insert(cx.now);
                notes.searches_in_vain = 0;
            } else if self.is_whole_group || notes.searches_in_vain >= WINDOWS_APART {
                notes.saving_since = None;
            } else {
                notes.searches_in_vain += 1;
            }

            let is_expensive = || candidates::has_cheaper_successor(cx, self, index);
            notes.saving_wait = source
                .blocker
                .clone()
                .filter(|_| is_expensive())
                .map(Box::new);
            notes.small_saving = self
                .cheapest_successor_of(index)
                .filter(|_| !is_expensive())
                .map(Box::new);
        }
    }

    /// The cheapest member that costs less than the source and, going by sums, holds its pods.
    fn cheapest_successor_of(&self, index: usize) -> Option<SmallSaving> {
        let source = self.sources.get(index)?;
        let successor = self.successors.iter().find(|successor| {
            successor.suits >> index & 1 == 1
                && successor.cost < source.cost
                && successor.free.holds(source.load)
        })?;
        Some(SmallSaving {
            member: successor.member.id.clone(),
            share: 1.0 - successor.cost / source.cost,
        })
    }
}

fn mask_of<'a>(sources: &[Source<'a>], is_wanted: impl Fn(&Source<'a>) -> bool) -> Mask {
    let wanted = sources
        .iter()
        .enumerate()
        .filter(|(_, source)| is_wanted(source));
    wanted.map(|(index, _)| 1 << index).sum()
}

/// Also returns by how many machines the group will be above its minimum once the autoscaler has
/// removed the empty ones.
fn possible_sources<'a>(
    cx: &Context<'a>,
    free: &[&Host<'a>],
    load: &Load,
    planner: &mut Planner,
) -> (Vec<Host<'a>>, u32) {
    let mut hosts = Vec::new();
    let mut spare = load.spare;

    for &&host in free {
        let notes = planner.memory.notes(host.key());
        let is_unneeded = load.spare > 0 && cx.is_empty(&host);
        if !is_unneeded || host.machine.is_held {
            notes.unneeded_since = None;
        }

        // The autoscaler keeps an empty Node that carries its member's share of the minimum.
        let may_just_go =
            is_unneeded && cx.now < scaled_down_by(cx, *notes.unneeded_since.get_or_insert(cx.now));
        spare = spare.saturating_sub(may_just_go.into());

        if host.runs() && host.node.state.is_ready() && !host.machine.is_held && !may_just_go {
            hosts.push(host);
        } else {
            notes.saving_since = None;
            notes.saving_wait = None;
            notes.small_saving = None;
        }
    }
    (hosts, spare)
}

impl<'a> Source<'a> {
    fn of(
        cx: &Context<'a>,
        host: Host<'a>,
        prices: Prices,
        scene: &Scene,
        load: &Load,
        planner: &mut Planner,
    ) -> Self {
        let Snapshot { rules, cluster, .. } = cx.snapshot;
        let pods = || rules.evicted_from(cluster, &host.node.spec.name);
        let spreads: usize = pods().map(|pod| pod.spec().spread.len()).sum();

        // An empty machine of the minimum may be swapped for a cheaper one, but takes no pods.
        let mut free = Amounts::default();
        if !cx.is_empty(&host) && survey::is_open(&host.node) {
            free = Amounts::of(&scene.free_on(host.node.spec));
        }

        Self {
            host,
            cost: prices.of_machine(&host),
            effort_of_spreads: spreads * cluster.nodes.len(),
            load: pods().map(|pod| Amounts::of(&pod.spec().requests)).sum(),
            free,
            blocker: super::check::drainable(cx, &host, Reason::Cheaper, load, planner).err(),
        }
    }
}

/// An empty machine of any group is about to be scaled down, so it does not count.
fn neighbours_of<'a>(
    cx: &Context<'a>,
    sources: &[Source],
    planner: &Planner,
) -> Vec<(&'a Node, Option<Key>)> {
    let taken = BTreeSet::from_iter(sources.iter().map(|source| source.host.key()));
    let lasts =
        |node: &replace::Node| survey::is_open(node) && !planner.surroundings.is_outdated(node);

    // Those behind the window come first, so that each machine of a large group gets its turn.
    let last = sources.last().map(|source| source.host.key());
    let split = cx
        .hosts
        .iter()
        .position(|(host, _)| Some(host.key()) == last);
    let (before, behind) = cx.hosts.split_at(split.unwrap_or(0));
    let own = behind.iter().chain(before).map(|(host, _)| host);
    let own =
        own.filter(|host| !taken.contains(&host.key()) && lasts(&host.node) && !cx.is_empty(host));

    // One with the name of a machine is of a cloud that cannot be listed, and may be about to go too.
    let unmanaged = cx.snapshot.other_nodes.iter().map(|other| other.node);
    let unmanaged = unmanaged.filter(|node| !names::is_machine_name(&node.spec.name));
    let other_groups = cx
        .snapshot
        .groups
        .iter()
        .filter(|group| !std::ptr::eq(*group, cx.group));
    let managed = other_groups.flat_map(|group| {
        group
            .machines
            .iter()
            .filter_map(|machine| group.host(machine))
    });
    let managed = managed
        .filter(|host| !cx.is_empty(host))
        .map(|host| host.node);

    // The control plane and other groups' pools would use up the few places.
    let first = sources.first().map(|source| source.host.node.spec);
    let has_no_other_taint = |node: &replace::Node| {
        node.spec
            .hard_taints()
            .all(|taint| first.is_some_and(|first| first.taints.contains(taint)))
    };
    let foreign = unmanaged
        .chain(managed)
        .filter(|node| lasts(node) && has_no_other_taint(node));

    let own = own
        .take(MOST_NEIGHBOURS)
        .map(|host| (host.node.spec, Some(host.key())));
    own.chain(foreign.take(MOST_NEIGHBOURS).map(|node| (node.spec, None)))
        .collect()
}

fn successors_for<'a>(
    cx: &Context<'a>,
    sources: &[Source<'a>],
    prices: Prices,
    scene: &Scene,
    planner: &Planner,
) -> Vec<Successor<'a>> {
    let Some(first) = sources.first() else {
        return Vec::new();
    };
    let total_cost: f64 = sources.iter().map(|source| source.cost).sum();

    let mut successors = Vec::new();
    for (index, member) in cx.group.members.iter().enumerate() {
        let Some(cost) = prices.of_member(member).filter(|cost| *cost <= total_cost) else {
            continue;
        };
        if !can_be_bought(cx, member, Reason::Cheaper, planner) {
            continue;
        }

        scene.spend(EFFORT_OF_A_TEMPLATE);
        let mut hosts = sources.iter().map(|source| &source.host);
        let model = hosts
            .find(|host| is_beside(host, member))
            .unwrap_or(&first.host);
        let node = template::node_of(member, model);
        let free = scene.free_on_new(&node);
        if is_wanted_by_pending_pod(cx, member, &node, &free) {
            continue;
        }

        let suits = mask_of(sources, |source| {
            let is_in_order =
                cx.group.spec.strategy == Strategy::Cheapest || index <= source.host.machine.member;
            is_in_order
                && prices.is_known_for(&source.host)
                && takes_pods_of(cx, member, &node, &source.host)
        });
        successors.push(Successor {
            member,
            cost,
            free: Amounts::of(&free),
            size: member.size(),
            suits,
            beside: mask_of(sources, |source| is_beside(&source.host, member)),
        });
    }
    successors.sort_by(|one, other| one.cost.total_cmp(&other.cost));
    successors
}

/// Pods that wait because the group is full would take the successor before any drain.
fn is_wanted_by_pending_pod(cx: &Context, member: &Member, node: &Node, free: &Resources) -> bool {
    let group = cx.group;
    let is_full = group.live >= group.spec.max_size || group.limits_left.holds(member.size()) == 0;
    let mut pending = cx
        .snapshot
        .cluster
        .pods
        .unschedulable()
        .take(MOST_PENDING_PODS);
    is_full && pending.any(|pod| pod.spec().may_run_on(node) && free.covers(&pod.spec().requests))
}

pub fn can_be_bought(cx: &Context, member: &Member, reason: Reason, planner: &Planner) -> bool {
    member.is_offered()
        && !member.is_sold_out()
        && !cx.is_cut_off(member)
        && planner.purse.check(cx, member, reason).is_ok()
}

/// Whether each pod could run there, if it were the only one.
pub fn takes_pods_of(cx: &Context, member: &Member, node: &Node, old: &Host) -> bool {
    let Snapshot { rules, cluster, .. } = cx.snapshot;
    let mut pods = rules.evicted_from(cluster, &old.node.spec.name);

    // In the old machine's location, the successor has the labels that volumes are tied to.
    let is_beside = is_beside(old, member);
    has_same_arch(old, member)
        && pods.all(|pod| {
            let spec = pod.spec();
            spec.may_run_on(node)
                && (is_beside
                    || spec.location_spread_key().is_none()
                        && cluster.volumes.are_reachable(pod, node))
        })
}
