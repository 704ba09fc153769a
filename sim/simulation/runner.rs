//! Runs histories, each on a thread of its own so that one which spins can be given up on.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::checks::Verdict;
use super::situations::Situation;
use super::trace::Trace;
use super::workloads;
use super::world::World;

/// A tick takes milliseconds of real time, so this leaves room for a machine under heavy load.
const LONGEST_TICK: Duration = Duration::from_secs(60);
const NO_TICK: &str = "a busy loop: no virtual time passes";

pub struct History {
    pub verdict: Verdict,
    pub trace: Vec<String>,
    pub situations: BTreeSet<Situation>,
}

pub fn history(seed: u64, traced: bool) -> History {
    supervise(traced, LONGEST_TICK, async move |trace| {
        if seed >= workloads::FIRST_SEED {
            return workloads::live(seed, trace).await;
        }
        super::live(&mut World::new(seed, trace)).await
    })
}

/// A thread that never yields cannot be stopped, so it is left behind until the process exits.
fn supervise(
    traced: bool,
    longest_tick: Duration,
    live: impl AsyncFnOnce(Trace) -> Verdict + Send + 'static,
) -> History {
    let (trace_sender, trace_receiver) = mpsc::channel();
    let (verdict_sender, verdict_receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let verdict = runtime.block_on(async {
            let trace = Trace::new(traced);
            trace_sender.send(trace.clone()).unwrap();
            live(trace).await
        });
        let _ = verdict_sender.send(verdict);
    });

    let trace = trace_receiver.recv().unwrap();
    let verdict = loop {
        let ticks = trace.ticks();
        match verdict_receiver.recv_timeout(longest_tick) {
            Ok(verdict) => break verdict,
            Err(RecvTimeoutError::Disconnected) => break Err("a panic".to_owned()),
            Err(RecvTimeoutError::Timeout) if trace.ticks() == ticks => {
                break Err(NO_TICK.to_owned());
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    };

    History {
        verdict,
        trace: trace.take(),
        situations: trace.situations(),
    }
}

/// Runs the histories on as many threads as `THREADS` says, and hands each over as it ends.
pub fn for_each_history(seeds: &[u64], traced: bool, mut report: impl FnMut(u64, History)) {
    let threads = std::env::var("THREADS").map_or(1, |count| count.parse().unwrap());
    let next = AtomicUsize::new(0);
    let (sender, receiver) = mpsc::channel();

    thread::scope(|scope| {
        for _ in 0..threads {
            let sender = sender.clone();
            let next = &next;
            scope.spawn(move || {
                while let Some(&seed) = seeds.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let history = history(seed, traced);
                    // The thread that was left behind takes a core, so the run ends here.
                    if history
                        .verdict
                        .as_ref()
                        .is_err_and(|violation| violation == NO_TICK)
                    {
                        next.store(seeds.len(), Ordering::Relaxed);
                    }
                    sender.send((seed, history)).unwrap();
                }
            });
        }

        drop(sender);
        for (seed, history) in receiver {
            report(seed, history);
        }
    });
}

/// Fails unless every history keeps every invariant.
pub fn run(seeds: impl IntoIterator<Item = u64>) {
    let seeds = Vec::from_iter(seeds);
    // Two folders of traces that are alike show that a change to the code changed no behaviour.
    let traces = std::env::var_os("TRACES").map(PathBuf::from);

    let mut count = 0;
    let mut failures = Vec::new();
    for_each_history(&seeds, traces.is_some(), |seed, history| {
        count += 1;
        if let Some(folder) = &traces {
            std::fs::write(folder.join(seed.to_string()), history.trace.join("\n")).unwrap();
        }
        if let Err(violation) = history.verdict {
            println!("seed {seed}: {violation}");
            failures.push(seed);
        }
    });

    println!("{count} histories, {} failed", failures.len());
    assert!(
        failures.is_empty(),
        "replay one with: SEEDS={} cargo test --lib simulation::chosen -- --ignored --nocapture",
        failures[0]
    );
}

/// Reads `SEEDS`, which is seeds and ranges with commas between them.
pub fn chosen_seeds(default: &str) -> Vec<u64> {
    let text = std::env::var("SEEDS").unwrap_or(default.to_owned());
    let mut seeds = Vec::new();
    for part in text.split(',') {
        match part.split_once("..") {
            Some((start, end)) => seeds.extend(start.parse::<u64>().unwrap()..end.parse().unwrap()),
            None => seeds.push(part.parse().unwrap()),
        }
    }
    seeds
}

#[test]
fn a_history_that_never_yields_fails() {
    let (release, blocked) = mpsc::channel::<()>();

    let history = supervise(false, Duration::from_millis(50), async move |_| {
        let _ = blocked.recv();
        Ok(())
    });

    assert_eq!(history.verdict, Err(NO_TICK.to_owned()));
    drop(release);
}
