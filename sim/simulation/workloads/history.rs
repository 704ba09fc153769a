//! One history: workloads grow and shrink under faults, and then all has to come to rest.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::json;
use tokio::time::Instant;

use super::cluster::Workload;
use super::world::{Setup, World};
use crate::model::Reason;
use crate::replace::Step;
use crate::sim::SimMachine;
use crate::simulation::checks::{Verdict, ensure};
use crate::simulation::scenario::Kind;
use crate::simulation::situations::Situation;
use crate::simulation::trace::Trace;
use crate::testing::POD_SHAPES;

/// A pod is moved at most so often, on average, between two changes of the load.
const MOST_EVICTIONS_PER_POD: u32 = 3;
const TIME_TO_SETTLE: Duration = Duration::from_hours(12);

struct History {
    world: World,
    min_size: usize,
    max_size: usize,
    budget: usize,
    has_been_full: bool,
}

/// What has been done up to some moment.
#[derive(Clone, Copy, PartialEq)]
struct Tally {
    machines: usize,
    purchases: usize,
    successors: usize,
    evictions: u32,
    bill: u32,
}

pub async fn live(seed: u64, trace: Trace) -> Verdict {
    let mut history = History::new(Rng::with_seed(seed), trace);
    for _ in 0..history.world.random.u32(2..7) {
        history.change_load();
        history.run_phase().await?;
    }
    history.settle().await
}

impl History {
    fn new(mut random: Rng, trace: Trace) -> Self {
        let kind = [Kind::Hetzner, Kind::Hetzner, Kind::CloudStack][random.usize(..3)];
        let mut locations = kind.locations().to_vec();
        locations.truncate(random.usize(1..=2));

        let min_size = [0, 0, 1, 2][random.usize(..4)];
        let max_size = [3, 5, 30][random.usize(..3)];
        let budget = [1, 1, 3][random.usize(..3)];
        let replace = json!({"minAge": (["0", "3m"][random.usize(..2)]), "budget": budget, "drainTimeout": "5m"});
        let setup = Setup {
            kind,
            locations,
            keys: json!({"minSize": min_size, "maxSize": max_size, "replace": replace}),
            unneeded_time: Duration::from_secs([60, 120][random.usize(..2)]),
            boot_time: Duration::from_secs(random.u64(5..50)),
        };

        let mut world = World::new(setup, random, trace);
        for index in 0..world.random.usize(1..=5) {
            let random = &mut world.random;
            let location = random.choice(&world.setup.locations).copied();
            world.cluster.workloads.push(Workload {
                name: format!("app{index}"),
                size: random.choice(POD_SHAPES).unwrap(),
                location: location.filter(|_| random.u8(..6) == 0),
                is_spread: random.u8(..5) == 0,
                max_unavailable: (random.u8(..3) == 0).then_some(2),
                ..Workload::default()
            });
        }
        Self {
            world,
            min_size,
            max_size,
            budget,
            has_been_full: false,
        }
    }

    fn change_load(&mut self) {
        let world = &mut self.world;
        for workload in &mut world.cluster.workloads {
            workload.replicas = match world.random.u8(..4) {
                0 => world.random.usize(..12),
                1 => workload.replicas + 2,
                2 => workload.replicas / 2,
                _ => workload.replicas,
            };
        }
        world
            .trace
            .note(format_args!("{:?}", world.cluster.workloads));
    }

    /// The load stays as it is, so whatever is bought to replace or is evicted has a bound.
    async fn run_phase(&mut self) -> Verdict {
        let before = self.tally();
        for _ in 0..self.world.random.u32(3..50) {
            self.disturb();
            self.tick().await?;
        }
        self.check_bounds(before)
    }

    /// Faults are likelier while a move is under way.
    fn disturb(&mut self) {
        let odds = if self.steps_under_way().is_empty() {
            200
        } else {
            40
        };
        let world = &mut self.world;
        match world.random.u32(..odds) {
            0 => world.crash_davit(),
            1 => world.restart_autoscaler(),
            2 => drop(
                world
                    .clouds
                    .kubernetes
                    .world()
                    .lose_reply
                    .insert("set_replacement_state"),
            ),
            3 => {
                let index = world.random.usize(..world.cluster.workloads.len());
                let workload = &mut world.cluster.workloads[index];
                workload.max_unavailable = Some(0);
                world
                    .trace
                    .note(format_args!("{} allows no eviction", workload.name));
            }
            4 | 5 => {
                let machine_type = *world.random.choice(world.setup.types()).unwrap();
                let location = *world.random.choice(&world.setup.locations).unwrap();
                world
                    .trace
                    .note(format_args!("{machine_type} sells out in {location}"));
                self.set_sold_out(machine_type, location, true);
            }
            _ => {}
        }
    }

    fn set_sold_out(&self, machine_type: &str, location: &str, is_sold_out: bool) {
        let clouds = &self.world.clouds;
        match self.world.setup.kind {
            Kind::Hetzner => clouds
                .hetzner
                .set_sold_out(machine_type, location, is_sold_out),
            _ => clouds
                .cloudstack
                .set_sold_out(machine_type, location, is_sold_out),
        }
    }

    async fn tick(&mut self) -> Verdict {
        self.world.tick().await?;

        let steps = self.steps_under_way();
        let is_making_room = steps.iter().any(|(reason, _)| *reason == Reason::Full);
        let trace = &self.world.trace;
        if is_making_room {
            trace.record(Situation::MakesRoomInAFullGroup);
        }
        if let [(Reason::Cheaper, Some(one)), (_, Some(other)), ..] = &steps[..]
            && one == other
        {
            trace.record(Situation::MergesMachines);
        }

        let size = self.world.cluster.nodes.len();
        self.has_been_full |= is_making_room;
        // One more may be on its way out, and the autoscaler may order in its place.
        let most = self.max_size + self.surge() + 1;
        ensure!(size <= most, "the group has {size} machines");
        Ok(())
    }

    /// By how many machines the group may pass its maximum.
    fn surge(&self) -> usize {
        if self.has_been_full {
            return self.max_size;
        }
        self.budget
    }

    fn steps_under_way(&self) -> Vec<(Reason, Option<String>)> {
        let states = self.world.clouds.kubernetes.node_states().into_iter();
        let steps = states.filter_map(|(_, state)| state.replacement.progress);
        let steps = steps.filter(|step| step.is_under_way());
        steps
            .map(|step| (step.reason, step.successor.map(|name| name.to_string())))
            .collect()
    }

    fn tally(&self) -> Tally {
        let purchases = self.world.purchases.values();
        let successors =
            purchases.filter(|purchase| purchase.machine.labels.contains_key("davit/replaces"));
        Tally {
            machines: self.world.machines.len(),
            purchases: self.world.purchases.len(),
            successors: successors.count(),
            evictions: self.world.cluster.evictions,
            bill: self.world.bill(),
        }
    }

    /// Each saving takes at least one machine away or down a size, so there can be few of them.
    fn check_bounds(&self, before: Tally) -> Verdict {
        let after = self.tally();

        let workloads = self.world.cluster.workloads.iter();
        let pods = workloads
            .map(|workload| workload.replicas as u32)
            .sum::<u32>();
        let evictions = after.evictions - before.evictions;
        ensure!(
            evictions <= MOST_EVICTIONS_PER_POD * pods,
            "{evictions} evictions for {pods} pods"
        );

        let successors = after.successors - before.successors;
        let machines = before.machines + (after.purchases - before.purchases - successors);
        // A machine that was bought to make room may itself turn out to be too large.
        let for_room = if self.has_been_full { self.max_size } else { 0 };
        ensure!(
            successors <= machines + for_room + 1,
            "{successors} successors for {machines} machines"
        );
        Ok(())
    }

    async fn settle(&mut self) -> Verdict {
        self.world.trace.note(format_args!("the faults end"));
        for machine_type in self.world.setup.types() {
            for location in &self.world.setup.locations {
                self.set_sold_out(machine_type, location, false);
            }
        }
        for workload in &mut self.world.cluster.workloads {
            workload.max_unavailable = workload.max_unavailable.map(|_| 20);
        }

        let began = Instant::now();
        let before = self.tally();
        let mut lowest_bill = u32::MAX;
        let mut last = (before, began);
        // This outlasts the wait for a saving, and the pause after a stock-out.
        let quiet = self.world.setup.unneeded_time * 2 + Duration::from_mins(5);

        while last.1.elapsed() < quiet {
            self.tick().await?;
            let tally = self.tally();
            let is_moving = !self.steps_under_way().is_empty();
            if tally != last.0 || is_moving || self.is_waiting() {
                last = (tally, Instant::now());
            }
            if self.world.cluster.pending().next().is_none()
                && self.world.machines.len() >= self.min_size
                && !is_moving
            {
                lowest_bill = lowest_bill.min(tally.bill);
            }
            ensure!(began.elapsed() < TIME_TO_SETTLE, "it never comes to rest");
        }

        self.trace_nodes();
        self.check_bounds(before)?;
        self.check_rest(lowest_bill)
    }

    fn trace_nodes(&self) {
        let World { cluster, trace, .. } = &self.world;
        for (name, node) in &cluster.nodes {
            let pods = Vec::from_iter(cluster.pods_on(name).map(|(pod, _)| pod));
            trace.note(format_args!(
                "{name} has {:?} left beside {pods:?}",
                node.free
            ));
        }
        trace.note(format_args!(
            "{} pods are pending",
            cluster.pending().count()
        ));
    }

    /// Whether davit has a saving in mind, or pods wait for the end of a pause.
    fn is_waiting(&self) -> bool {
        let engine = &self.world.davit.service.0;
        let has_pending_pods = self.world.cluster.pending().next().is_some();
        has_pending_pods && self.is_paused()
            || engine.inspect(|fleet| fleet.replacements.iter().next().is_some())
    }

    fn is_paused(&self) -> bool {
        let clouds = &self.world.clouds;
        let states = clouds.kubernetes.node_states().into_iter();
        let mut steps = states.filter_map(|(_, state)| state.replacement.progress);
        steps.any(|progress| {
            matches!(progress.step, Step::GivenUp { until, .. } if clouds.clock.now() < until)
        })
    }

    fn check_rest(&self, lowest_bill: u32) -> Verdict {
        let world = &self.world;
        for (name, state) in world.clouds.kubernetes.node_states() {
            ensure!(
                state.replacement.taints().next().is_none() && !state.replacement.is_excluded,
                "{name} is still marked"
            );
        }

        let workloads = &world.cluster.workloads;
        let is_held = world.davit.service.0.inspect(|fleet| {
            fleet
                .machines
                .iter()
                .any(|(key, entry)| entry.is_live() && fleet.replacements.holds(key))
        });
        ensure!(
            !is_held || workloads.iter().any(|workload| workload.is_spread),
            "a machine is still held"
        );

        let size = world.machines.len();
        ensure!(
            size >= self.min_size && size == world.cluster.nodes.len(),
            "the group ends with {size} machines"
        );
        // A successor that other pods have taken stays, unless a merge at no extra cost makes up for it.
        let surplus = if self.has_easy_merge() && !self.is_paused() {
            0
        } else {
            self.surge()
        };
        ensure!(
            size <= self.max_size + surplus,
            "the group ends above its maximum"
        );
        let bill = world.bill();
        ensure!(
            bill <= lowest_bill,
            "the bill ends at {bill}, and has been {lowest_bill} for the same pods"
        );

        let pending = world.cluster.pending().count();
        ensure!(
            pending == 0 || !self.fits_easily(),
            "{pending} pods are stranded"
        );
        Ok(())
    }

    /// Whether two of the smallest machines could become one, with no workload gathered on it.
    fn has_easy_merge(&self) -> bool {
        let World {
            cluster,
            machines,
            setup,
            ..
        } = &self.world;
        let hosts_of = |workload: usize| {
            let pods = cluster.pods.values().filter(|pod| pod.workload == workload);
            BTreeSet::from_iter(pods.filter_map(|pod| pod.node.as_ref()))
        };
        let hosts = Vec::from_iter((0..cluster.workloads.len()).map(hosts_of));

        let smallest = machines
            .iter()
            .filter(|machine| machine.machine_type == setup.types()[0]);
        let is_easy = |[one, other]: [&SimMachine; 2]| {
            one.location == other.location && !hosts.contains(&[&one.name, &other.name].into())
        };
        cluster.pending().next().is_none() && smallest.array_combinations().any(is_easy)
    }

    /// Whether the pods would half fill the largest machines that the group can have, none being tied
    /// to a location.
    fn fits_easily(&self) -> bool {
        let workloads = &self.world.cluster.workloads;
        let largest = match self.world.setup.kind {
            Kind::Hetzner => [16_000, 30_000],
            _ => [8000, 15_000],
        };
        let is_half_full = |at: usize| {
            let requested = workloads
                .iter()
                .map(|workload| workload.size[at] * workload.replicas as u64);
            requested.sum::<u64>() * 2 <= largest[at] * self.max_size as u64
        };
        is_half_full(0)
            && is_half_full(1)
            && workloads.iter().all(|workload| workload.location.is_none())
    }
}
