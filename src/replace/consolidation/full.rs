//! Makes room for pending pods in a group that is at its maximum, by replacing its smallest machines
//! with larger ones.
//!
//! Pending pods take a successor's room as soon as it joins, and the autoscaler drains no Node whose
//! pods have no place. So enough successors for all of them are bought at once, or none.

use std::collections::BTreeSet;
use std::time::Duration;

use super::prices::Prices;
use super::window::{Amounts, can_be_bought, takes_pods_of};
use super::{Steps, check};
use crate::model::{Reason, Size};
use crate::replace::group::{Context, Planner};
use crate::replace::load::Load;
use crate::replace::progress::later;
use crate::replace::snapshot::Host;
use crate::replace::{Member, Snapshot, Stage, gates, template};
use crate::scheduling::{Node, Packing, Pod, Scene};

/// These keep the work of one plan short.
const MOST_MACHINES: usize = 20;
const MOST_PODS: usize = 500;
/// While pods are being created, it is not known how many successors they need.
const QUIET: Duration = Duration::from_secs(5);

/// Some of the smallest machines, each to be replaced by one of a member.
struct Upgrade<'a> {
    member: &'a Member<'a>,
    node: Node,
    sources: Vec<Host<'a>>,
    /// As many as the group is above its maximum. They get no successor, and go once there is room.
    surplus: Vec<Host<'a>>,
    pending: Vec<&'a Pod>,
    added_cost: f64,
}

pub fn make_room<'a>(
    cx: &Context<'a>,
    free: &[&Host<'a>],
    load: &Load,
    planner: &mut Planner,
) -> Option<Steps> {
    let live = cx.group.live;
    let is_full = live >= cx.group.spec.max_size
        && cx.group.billed == live
        && cx.hosts.len() == live as usize;
    if !is_full || load.replacements + load.repairs > 0 || planner.effort_for_savings == 0 {
        return None;
    }
    gates::check_group(cx, Reason::Full, load.unready, load).ok()?;

    let pending = waiting_pods(cx)?;
    let mut smallest = Vec::from_iter(free.iter().map(|host| **host));
    smallest.sort_by(|one, other| one.size().capacity().total_cmp(&other.size().capacity()));
    smallest.truncate(2 * MOST_MACHINES);
    smallest.retain(|host| {
        host.runs()
            && host.node.state.is_ready()
            && check::drainable(cx, host, Reason::Full, load, planner).is_ok()
    });

    let members = cx
        .group
        .members
        .iter()
        .filter(|member| can_be_bought(cx, member, Reason::Full, planner));
    let mut upgrades =
        Vec::from_iter(members.filter_map(|member| Upgrade::of(cx, member, &smallest, &pending)));
    upgrades.sort_by(|one, other| one.added_cost.total_cmp(&other.added_cost));
    upgrades.sort_by_key(|upgrade| {
        let beyond_budget = upgrade.sources.len().saturating_sub(cx.budget as usize);
        (std::cmp::Reverse(upgrade.pending.len()), beyond_budget)
    });

    for upgrade in upgrades {
        if upgrade.fits(cx, planner) {
            return upgrade.begin(cx, load, planner);
        }
        if planner.effort_for_savings == 0 {
            break;
        }
    }
    None
}

/// The unschedulable pods, unless it is too early to tell which of them need room.
fn waiting_pods<'a>(cx: &Context<'a>) -> Option<Vec<&'a Pod>> {
    let Snapshot {
        rules,
        cluster,
        groups,
        ..
    } = cx.snapshot;
    cluster.pods.unschedulable().next()?;

    let offered = cx.group.members.iter().filter(|member| member.is_offered());
    let nodes = Vec::from_iter(offered.map(|member| Node::of_template(member.template)));
    // A pod that may be pending for another cause than room must not hold up the others.
    let needs_room = |pod: &&Pod| {
        let spec = pod.spec();
        rules.needs_a_place(spec)
            && spec.unknown_constraint.is_none()
            && spec.affinity.is_empty()
            && nodes.iter().any(|node| spec.may_run_on(node))
    };

    let needy = cluster.pods.unschedulable().filter(needs_room);
    let pending = Vec::from_iter(needy.take(MOST_PODS + 1));
    let is_arriving = pending.iter().any(|pod| cx.now < later(pod.created, QUIET));
    if pending.is_empty() || pending.len() > MOST_PODS || is_arriving {
        return None;
    }

    for group in groups {
        let mut awaited = BTreeSet::new();
        for machine in group
            .machines
            .iter()
            .filter(|machine| machine.is_live() && machine.stage != Stage::Stopped)
        {
            if machine
                .node
                .is_none_or(|node| node.state.is_joining(group.provision_time, cx.now))
            {
                awaited.insert(machine.member);
            }
        }
        for member in awaited
            .into_iter()
            .filter_map(|index| group.members.get(index))
        {
            let node = Node::of_template(member.template);
            // Such a pod may find a place there, or else take the room that was bought for others.
            if pending.iter().any(|pod| pod.spec().may_run_on(&node)) {
                return None;
            }
        }
    }
    Some(pending)
}

impl<'a> Upgrade<'a> {
    /// With the fewest machines that make enough room, going by sums.
    fn of(
        cx: &Context<'a>,
        member: &'a Member<'a>,
        smallest: &[Host<'a>],
        pending: &[&'a Pod],
    ) -> Option<Self> {
        let Snapshot { rules, cluster, .. } = *cx.snapshot;
        let is_smaller = |host: &&Host| host.size().capacity() < member.size().capacity();
        let node = template::node_of(member, smallest.iter().find(is_smaller)?);
        let free = Scene::new(cluster, rules, Vec::new()).free_on_new(&node);

        let mut pending = pending.to_vec();
        pending.retain(|pod| {
            pod.spec().may_run_on(&node)
                && free.covers(&pod.spec().requests)
                && cluster.volumes.are_reachable(pod, &node)
        });
        let mut load: Amounts = pending
            .iter()
            .map(|pod| Amounts::of(&pod.spec().requests))
            .sum();
        if pending.is_empty() {
            return None;
        }

        let prices = Prices::of(cx);
        let excess = (cx.group.live - cx.group.spec.max_size) as usize;
        let mut surplus = Vec::new();
        let mut sources = Vec::new();
        let mut room = Amounts::default();
        let mut growth = Size::default();
        let mut added_cost = 0.0;

        let possible = smallest.iter().filter(is_smaller);
        for host in possible
            .filter(|host| takes_pods_of(cx, member, &node, host))
            .take(MOST_MACHINES)
        {
            let pods = rules.evicted_from(cluster, &host.node.spec.name);
            load = load + pods.map(|pod| Amounts::of(&pod.spec().requests)).sum();
            growth = growth - host.size();
            if surplus.len() < excess {
                surplus.push(*host);
                continue;
            }

            room = room + Amounts::of(&free);
            growth = growth + member.size();
            added_cost += prices.of_member(member)? - prices.of_machine(host);
            sources.push(*host);

            if room.holds(load) && cx.group.limits_left.holds(growth) > 0 {
                return Some(Self {
                    member,
                    node,
                    sources,
                    surplus,
                    pending,
                    added_cost,
                });
            }
        }
        None
    }

    fn fits(&self, cx: &Context, planner: &mut Planner) -> bool {
        let Snapshot { rules, cluster, .. } = *cx.snapshot;
        let leaving = self.sources.iter().chain(&self.surplus);
        let drained = Vec::from_iter(leaving.map(|host| host.node.spec));
        let evicted = drained
            .iter()
            .flat_map(|node| rules.evicted_from(cluster, &node.name));
        let pods = evicted.chain(self.pending.iter().copied()).collect();
        let packing = Packing::new(Scene::new(cluster, rules, drained), pods);

        let nodes =
            Vec::from_iter((0..self.sources.len()).map(|number| self.node.numbered(number)));
        let fits = packing.as_scheduled(&Vec::from_iter(&nodes)).is_some();
        planner.effort_for_savings = planner
            .effort_for_savings
            .saturating_sub(packing.scene.effort());
        fits
    }

    /// Spends nothing unless every successor can be bought.
    fn begin(&self, cx: &Context<'a>, load: &Load, planner: &mut Planner) -> Option<Steps> {
        let purse = planner.purse.clone();
        let mut steps = Steps::new();

        for source in &self.sources {
            let Ok(start) = gates::order(cx, source, Reason::Full, self.member, load, planner)
            else {
                planner.purse = purse;
                return None;
            };
            let earlier = planner.memory.stored(source.key());
            steps.insert(
                source.key(),
                gates::first_step(cx, start, Reason::Full, earlier),
            );
        }
        Some(steps)
    }
}
