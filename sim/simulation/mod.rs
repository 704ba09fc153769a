//! Deterministic simulation: the real service, fleet, reconciler and backends on a paused clock,
//! between the simulated clouds and a model of the autoscaler.
//!
//! A seed picks a [`scenario`], its [`conditions`] and its [`faults`]. The invariants are checked
//! after every step and request; once the faults stop, everything has to settle and leave nothing behind.

mod api_server;
mod autoscaler;
mod callers;
mod checks;
mod client;
mod cluster;
mod conditions;
mod faults;
mod forgery;
mod liveness;
mod outages;
mod pauses;
mod pods;
mod purchases;
mod recovery;
mod replacement;
mod replica;
mod runner;
mod scenario;
mod shorthands;
mod situations;
mod trace;
mod volumes;
mod workloads;
mod world;

use std::time::Duration;

use tokio::time::Instant;

use autoscaler::Autoscaler;
use checks::Verdict;
use conditions::{FIRST_SEED_WITH_OUTAGES, FIRST_SEED_WITH_REPLACEMENT, FIRST_SEED_WITH_TAINTS};
use runner::{history, run};
use world::World;

/// Enough for the autoscaler's longest backoff and for davit's first pauses after failed joins.
const TIME_TO_SETTLE: Duration = Duration::from_secs(3 * 3600);
/// Where loops are rare, they count and not the time.
const LOOPS_TO_SETTLE: u32 = 180;

async fn live(world: &mut World) -> Verdict {
    let mut autoscaler = Autoscaler::default();
    faults::begin(world);
    // With a short scan interval, machines need many loops to get anywhere.
    let loops_per_fault = 10_u64.div_ceil(world.conditions.scan_interval.as_secs());
    for _ in 0..world.random.u32(10..50) {
        faults::disturb(world, &mut autoscaler).await?;
        for _ in 0..world.random.u64(1..=loops_per_fault) {
            step(world, &mut autoscaler).await?;
        }
    }
    faults::end(world);
    settle(world, &mut autoscaler, checks::has_settled).await?;

    world.scenario.wind_down();
    world.reload();
    settle(world, &mut autoscaler, checks::is_as_before).await
}

async fn step(world: &mut World, autoscaler: &mut Autoscaler) -> Verdict {
    let productive = autoscaler.run_loop(world).await?;
    world
        .pass(if productive {
            Duration::from_millis(200)
        } else {
            world.conditions.scan_interval
        })
        .await
}

async fn settle(
    world: &mut World,
    autoscaler: &mut Autoscaler,
    goal: fn(&World) -> Verdict,
) -> Verdict {
    let mut loops = 0;
    let mut began = Instant::now();
    loop {
        faults::fix_cks(world);
        pauses::lift(world);
        step(world, autoscaler).await?;
        loops += 1;
        // Requests that are still on their way could yet spoil it.
        let Err(missing) = checks::is_quiet(world).and_then(|()| goal(world)) else {
            return Ok(());
        };

        // What was paused gets the whole time again.
        if pauses::skip(world).await {
            loops = 0;
            began = Instant::now();
        }

        // A roll takes several loops and a boot for each machine.
        let factor = if world.conditions.replaces { 4 } else { 1 };
        if loops >= LOOPS_TO_SETTLE * factor && began.elapsed() >= TIME_TO_SETTLE * factor {
            if liveness::end_endless_roll(world) {
                loops = 0;
                began = Instant::now();
                continue;
            }

            world
                .trace
                .note(format_args!("{:#?}", world.clouds.inventory()));
            let report = crate::status::FleetReport::of(&world.leader().service.0);
            for row in report.replacements {
                world.trace.note(format_args!("{row:?}"));
            }
            return Err(format!("it never settles: {missing}"));
        }
    }
}

#[test]
fn a_batch_of_histories_keeps_every_invariant() {
    run(0..40);
}

#[test]
fn a_batch_of_histories_with_replacement_keeps_every_invariant() {
    run(FIRST_SEED_WITH_REPLACEMENT..FIRST_SEED_WITH_REPLACEMENT + 20);
}

#[test]
fn a_batch_of_histories_with_start_up_taints_keeps_every_invariant() {
    run(FIRST_SEED_WITH_TAINTS..FIRST_SEED_WITH_TAINTS + 20);
}

#[test]
fn a_batch_of_histories_with_outages_and_forgery_keeps_every_invariant() {
    run(FIRST_SEED_WITH_OUTAGES..FIRST_SEED_WITH_OUTAGES + 20);
}

#[test]
fn a_batch_of_histories_with_workloads_keeps_every_invariant() {
    run(workloads::FIRST_SEED..workloads::FIRST_SEED + 20);
}

#[test]
fn a_seed_replays_exactly() {
    // In these two, a reload wakes both replicas at the same instant.
    let with_two_replicas = [1_000_058, 3_000_057];
    let of_each_range = [0, 1, 2, FIRST_SEED_WITH_REPLACEMENT, workloads::FIRST_SEED];

    for seed in of_each_range.into_iter().chain(with_two_replicas) {
        let (first, second) = (history(seed, true).trace, history(seed, true).trace);
        assert!(first.len() > 10);
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
#[ignore = "slow; SEEDS is one seed to trace, or ranges such as 0..500,1000000..1000500"]
fn chosen_histories_keep_every_invariant() {
    let seeds = runner::chosen_seeds("40..600");
    let [seed] = seeds[..] else {
        return run(seeds);
    };

    let history = history(seed, true);
    println!("{}", history.trace.join("\n"));
    history.verdict.unwrap();
}
