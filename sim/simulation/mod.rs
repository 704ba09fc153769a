//! Deterministic simulation: the real service, fleet, reconciler and backends on a paused clock,
//! between the simulated clouds and a model of the autoscaler.
//!
//! A seed picks a [`scenario`], its [`conditions`] and its [`faults`]. The invariants are checked
//! after every step and request; once the faults stop, everything has to settle and leave nothing behind.

mod autoscaler;
mod callers;
mod checks;
mod client;
mod cluster;
mod conditions;
mod faults;
mod pods;
mod replacement;
mod replica;
mod scenario;
mod world;

use std::ops::Range;
use std::time::Duration;

use autoscaler::Autoscaler;
use checks::Verdict;
use world::World;

/// Enough for the autoscaler's longest backoff and for davit's first pauses after failed joins.
const TIME_TO_SETTLE: Duration = Duration::from_secs(3 * 3600);
/// Where loops are rare, they count and not the time.
const LOOPS_TO_SETTLE: u32 = 180;

struct History {
    verdict: Verdict,
    trace: Vec<String>,
}

fn history(seed: u64, traced: bool) -> History {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut world = World::new(seed, traced);
        let verdict = live(&mut world).await;
        History {
            verdict,
            trace: world.trace.take(),
        }
    })
}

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
    settle(world, &mut autoscaler, checks::meets_demand).await?;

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
    let (mut loops, began) = (0, tokio::time::Instant::now());
    loop {
        faults::mend_cks(world);
        replacement::lift_pauses(world);
        step(world, autoscaler).await?;
        loops += 1;
        // Requests that are still on their way could yet spoil it.
        let Err(missing) = checks::is_quiet(world).and_then(|()| goal(world)) else {
            return Ok(());
        };
        // A roll takes several loops and a boot for each machine.
        let factor = if world.conditions.replaces { 4 } else { 1 };
        if loops >= LOOPS_TO_SETTLE * factor && began.elapsed() >= TIME_TO_SETTLE * factor {
            world
                .trace
                .note(format_args!("{:#?}", world.clouds.inventory()));
            return Err(format!("it never settles: {missing}"));
        }
    }
}

fn run(seeds: Range<u64>) {
    let mut failures = Vec::new();
    // Two folders of traces that are alike show that a change to the code changed no behaviour.
    let traces = std::env::var_os("TRACES").map(std::path::PathBuf::from);
    for seed in seeds.clone() {
        let verdict = std::panic::catch_unwind(|| {
            let History { verdict, trace } = history(seed, traces.is_some());
            if let Some(folder) = &traces {
                std::fs::write(folder.join(seed.to_string()), trace.join("\n")).unwrap();
            }
            verdict
        });
        if let Err(violation) = verdict.unwrap_or(Err("a panic".to_owned())) {
            println!("seed {seed}: {violation}");
            failures.push(seed);
        }
    }
    println!("{} histories, {} failed", seeds.count(), failures.len());
    assert!(
        failures.is_empty(),
        "replay one with: SEEDS={} cargo test --lib simulation::chosen -- --ignored --nocapture",
        failures[0]
    );
}

#[test]
fn a_batch_of_histories_keeps_every_invariant() {
    run(0..40);
}

#[test]
fn a_batch_of_histories_with_replacement_keeps_every_invariant() {
    run(replacement::FIRST_SEED..replacement::FIRST_SEED + 20);
}

#[test]
fn a_batch_of_histories_with_start_up_taints_keeps_every_invariant() {
    run(replacement::FIRST_TAINTED_SEED..replacement::FIRST_TAINTED_SEED + 20);
}

/// Each of these shows a fault that only a rare meeting of events brings out.
#[test]
fn rare_histories_keep_every_invariant() {
    let stalls_twice = [3068, 3351];
    let repeats_an_order_under_another_token = [3157, 5948];
    let changes_leader_within_a_loop = [5126, 5524];
    let cannot_list_many_machines_in_question = [6777];
    let has_a_cks_worker_with_no_node = [2889];
    let cannot_drain_a_full_group = [1_000_118];
    let gives_up_on_another_replicas_order = [1_018_471];
    let stands_by_with_unanswered_creates = [1_015_189];
    let changes_project_while_machines_boot = [1_014_623];
    let loses_a_node_in_a_long_loop = [1_004_283];
    let has_a_successors_name_refused = [1_001_795, 1_011_014];
    let deletes_an_old_machine_on_taking_over = [1_000_511];
    let corrects_a_size_across_a_reconnect = [2_000_579];
    let seeds: [&[u64]; _] = [
        &stalls_twice,
        &repeats_an_order_under_another_token,
        &changes_leader_within_a_loop,
        &cannot_list_many_machines_in_question,
        &has_a_cks_worker_with_no_node,
        &cannot_drain_a_full_group,
        &gives_up_on_another_replicas_order,
        &stands_by_with_unanswered_creates,
        &changes_project_while_machines_boot,
        &loses_a_node_in_a_long_loop,
        &has_a_successors_name_refused,
        &deletes_an_old_machine_on_taking_over,
        &corrects_a_size_across_a_reconnect,
    ];
    for seed in seeds.concat() {
        assert_eq!(history(seed, false).verdict, Ok(()), "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [0, 1, 2, replacement::FIRST_SEED] {
        let (first, second) = (history(seed, true).trace, history(seed, true).trace);
        assert!(first.len() > 10);
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
#[ignore = "slow; SEEDS is one seed to trace, or a range such as 0..100000"]
fn chosen_histories_keep_every_invariant() {
    let seeds = std::env::var("SEEDS").unwrap_or("40..600".to_owned());
    if let Some((start, end)) = seeds.split_once("..") {
        return run(start.parse().unwrap()..end.parse().unwrap());
    }
    let History { verdict, trace } = history(seeds.parse().unwrap(), true);
    println!("{}", trace.join("\n"));
    verdict.unwrap();
}
