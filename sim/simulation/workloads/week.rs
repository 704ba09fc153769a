//! A week of daily load and CI bursts on Hetzner, at the stock timers.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cluster::Workload;
use super::world::{Setup, World};
use crate::simulation::runner::chosen_seeds;
use crate::simulation::scenario::Kind;
use crate::simulation::trace::Trace;
use crate::testing::POD_SHAPES;

const SERVICES: usize = 8;
/// The load changes once in each of these.
const STEP: Duration = Duration::from_mins(5);
const STEPS_AN_HOUR: u32 = 12;
/// Hetzner's monthly price is that of so many hours.
const HOURS_A_MONTH: f64 = 624.0;

#[derive(Debug, Default, derive_more::Add, derive_more::Sum)]
struct Figures {
    euros: f64,
    billed_hours: f64,
    evictions: f64,
    machines: f64,
}

#[test]
#[ignore = "slow; it prints the figures of docs/reference/performance.md"]
fn a_week_with_and_without_consolidation() {
    let seeds = chosen_seeds("1..6");
    let measure = |replace: Value| {
        let sum: Figures = seeds.iter().map(|seed| week(*seed, &replace)).sum();
        let means = [sum.euros, sum.billed_hours, sum.machines, sum.evictions]
            .map(|sum| sum / seeds.len() as f64);
        println!("{replace}: euros, billed hours, machines and evictions: {means:.2?}");
        sum.euros
    };

    let without = measure(json!({"cheaper": false}));
    let by_default = measure(json!({}));
    for share in ["0%", "5%", "10%", "20%", "30%"] {
        measure(json!({"minSaving": share}));
    }
    assert!(by_default < without);
}

fn week(seed: u64, replace: &Value) -> Figures {
    let setup = Setup {
        kind: Kind::Hetzner,
        locations: vec!["fsn1", "nbg1", "hel1"],
        keys: json!({"maxSize": 100, "replace": replace}),
        unneeded_time: Duration::from_mins(10),
        boot_time: Duration::from_secs(45),
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();

    runtime.block_on(async {
        let mut world = World::new(setup, Rng::with_seed(seed), Trace::new(false));
        let mut load = Load::new(seed, &mut world);
        let began = Instant::now();
        for step in 0..7 * 24 * STEPS_AN_HOUR {
            load.apply(step, &mut world.cluster.workloads);
            while began.elapsed() < STEP * (step + 1) {
                world.tick().await.unwrap();
            }
        }
        figures_of(&world)
    })
}

/// It has random numbers of its own, so that every setting meets the same load.
struct Load {
    random: Rng,
    peaks: Vec<usize>,
    /// The step at which the running CI burst ends.
    burst_ends: u32,
}

impl Load {
    fn new(seed: u64, world: &mut World) -> Self {
        let mut random = Rng::with_seed(seed);
        for index in 0..=SERVICES {
            world.cluster.workloads.push(Workload {
                name: format!("app{index}"),
                size: random.choice(POD_SHAPES).unwrap(),
                is_job: index == SERVICES,
                ..Workload::default()
            });
        }
        Self {
            peaks: (0..SERVICES).map(|_| random.usize(4..=16)).collect(),
            random,
            burst_ends: 0,
        }
    }

    /// The services fall to a third at night. On five days, a burst comes about once a working hour.
    fn apply(&mut self, step: u32, workloads: &mut [Workload]) {
        let hours = f64::from(step) / f64::from(STEPS_AN_HOUR);
        let hour_of_day = hours % 24.0;
        let share = (2.0 - (TAU * (hour_of_day - 2.0) / 24.0).cos()) / 3.0;
        for (service, peak) in workloads.iter_mut().zip(&self.peaks) {
            service.replicas = (*peak as f64 * share).ceil() as usize;
        }

        let ci = &mut workloads[SERVICES];
        let is_working_hour = hours < 5.0 * 24.0 && (8.0..18.0).contains(&hour_of_day);
        if step == self.burst_ends {
            ci.replicas = 0;
        } else if step > self.burst_ends && is_working_hour && self.random.u32(..STEPS_AN_HOUR) == 0
        {
            ci.size = [1000, 2048];
            ci.replicas = self.random.usize(4..=30);
            self.burst_ends = step + self.random.u32(1..=5);
        }
    }
}

/// Each hour that has begun is billed.
fn figures_of(world: &World) -> Figures {
    let mut figures = Figures {
        evictions: world.cluster.evictions.into(),
        ..Figures::default()
    };
    for purchase in world.purchases.values() {
        let lifetime = purchase.until - purchase.from + world.setup.boot_time;
        let hours = (lifetime.as_secs_f64() / 3600.0).ceil();
        figures.machines += 1.0;
        figures.billed_hours += hours;
        figures.euros +=
            hours * f64::from(World::price_of(&purchase.machine)) / 100.0 / HOURS_A_MONTH;
    }
    figures
}
