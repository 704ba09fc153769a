//! The same workloads under davit and under Karpenter. Times are printed, and never asserted.
//!
//! `SEEDS` chooses other seeds than the five that are reported. davit was tuned on those from 100.

use std::time::{Duration, Instant};

use anyhow::ensure;
use davit::testing::{Api, POD_SHAPES};
use fastrand::Rng;
use itertools::{Itertools, iproduct};
use jiff::Timestamp;

use super::contenders::{Contender, LOCATIONS};
use super::{Size, best_packing, bill_of, summary};
use crate::harness::{Pods, World, names};
use support::eventually_within;

/// Both know this label, which Hetzner's CSI driver sets.
const LOCATION_LABEL: &str = "csi.hetzner.cloud/location";
const PATIENCE: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, Default)]
struct Outcome {
    /// Over the lower bound.
    bill: f64,
    evictions: f64,
    /// From the first pod to the last create.
    seconds: f64,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_burst_of_mixed_pods() {
    let mean = compare("burst", &seeds(), async |world, _, random| {
        let sizes = Vec::from_iter((0..100).map(|_| random.choice(POD_SHAPES).unwrap()));
        let mut is_tied = Vec::from_iter((0..100).map(|index| index < 42));
        random.shuffle(&mut is_tied);

        let mut pace = tokio::time::interval(Duration::from_millis(50));
        for (index, size) in sizes.iter().enumerate() {
            let mut pod = Pods::new(&format!("app{index}"), 1).sized(*size);
            if is_tied[index] {
                pod = pod.select(LOCATION_LABEL, random.choice(LOCATIONS).unwrap());
            }
            pace.tick().await;
            world.create(&pod).await;
        }
        wait_until_all_run(world, 100).await;
        sizes
    })
    .await;
    assert!(mean.bill <= 1.105);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn most_pods_go_after_four_waves() {
    let mean = compare("shrink", &seeds(), async |world, contender, random| {
        let mut deployments = Vec::new();
        for wave in 0..4 {
            for index in 0..3 {
                let size = random.choice(POD_SHAPES).unwrap();
                let pods = Pods::new(&format!("app{wave}{index}"), random.usize(6..=14));
                let pods = pods.sized(size).without_budget();
                world.deploy(&pods);
                deployments.push((pods, size));
            }
            wait_until_all_run(world, deployments.iter().map(|(pods, _)| pods.count).sum()).await;
        }

        let mut sizes = Vec::new();
        for (pods, size) in &mut deployments {
            let mut leaving = world.pod_names(pods).await;
            leaving.retain(|_| random.f64() < 0.7);
            if !leaving.is_empty() {
                let mut command = vec!["annotate", "pods"];
                command.extend(leaving.iter().map(String::as_str));
                command.push("controller.kubernetes.io/pod-deletion-cost=-1");
                world.plane.kubectl(&command);
            }
            pods.count -= leaving.len();
            sizes.extend(vec![*size; pods.count]);
        }
        for (pods, _) in &deployments {
            world.deploy(pods);
        }
        wait_until_settled(world, contender, sizes.len()).await;
        sizes
    })
    .await;
    assert!(mean.bill <= 1.085 && mean.evictions <= 25.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn pods_trickle_in() {
    const SIZE: Size = [600, 1024];
    let mean = compare("trickle", &[0], async |world, contender, _| {
        for count in 1..=24 {
            world.deploy(&Pods::new("web", count).sized(SIZE).without_budget());
            wait_until_all_run(world, count).await;
        }
        wait_until_settled(world, contender, 24).await;
        vec![SIZE; 24]
    })
    .await;
    assert!(mean.bill <= 1.105 && mean.evictions <= 30.0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn five_of_the_six_cheapest_offers_are_sold_out() {
    const SIZE: Size = [500, 1024];
    compare("stock-out", &seeds(), async |world, _, random| {
        let mut offers = Vec::from_iter(iproduct!(["cx23", "cx33"], LOCATIONS));
        offers.remove(random.usize(3..6));
        for (name, location) in offers {
            world.hetzner.set_sold_out(name, location, true);
        }
        world.hetzner.set_latency(Duration::from_millis(100));

        world.create(&Pods::new("web", 1).sized(SIZE)).await;
        wait_until_all_run(world, 1).await;
        assert_eq!(summary(&world.hetzner.machines()), "1 cx33");
        vec![SIZE]
    })
    .await;
}

fn seeds() -> Vec<u64> {
    let text = std::env::var("SEEDS").unwrap_or("1,2,3,4,5".to_owned());
    text.split(',').map(|seed| seed.parse().unwrap()).collect()
}

/// Runs the workload, which returns the pods that it ends with. Returns davit's means.
async fn compare(
    name: &str,
    seeds: &[u64],
    workload: impl AsyncFn(&World, Contender, &mut Rng) -> Vec<Size>,
) -> Outcome {
    let mut outcomes = Vec::new();
    for (seed, contender) in iproduct!(seeds, Contender::all()) {
        let arena = contender.start(&format!("{name}-{seed}")).await;
        let world = &arena.world;
        let began = Timestamp::now();
        let pods = workload(world, contender, &mut Rng::with_seed(*seed)).await;

        let machines = world.hetzner.machines();
        let last_create = world.hetzner.accepted_creates().last().unwrap().at;
        let outcome = Outcome {
            bill: bill_of(&machines) as f64 / best_packing(&pods) as f64,
            evictions: world.eviction_count() as f64,
            seconds: last_create.duration_since(began).as_secs_f64(),
        };
        println!(
            "BILL {name} {seed} {contender:?}: {outcome:.3?} with {}",
            summary(&machines)
        );
        outcomes.push((contender, outcome));
    }

    let mut means = Vec::new();
    for contender in Contender::all() {
        let own = outcomes
            .iter()
            .filter(|(of, _)| *of == contender)
            .map(|(_, outcome)| outcome)
            .collect_vec();
        let mean = |figure: fn(&Outcome) -> f64| {
            own.iter().copied().map(figure).sum::<f64>() / own.len() as f64
        };
        let mean = Outcome {
            bill: mean(|outcome| outcome.bill),
            evictions: mean(|outcome| outcome.evictions),
            seconds: mean(|outcome| outcome.seconds),
        };
        println!("RESULT {name} {contender:?}: {mean:.3?}");
        means.push(mean);
    }
    means[0]
}

async fn wait_until_all_run(world: &World, count: usize) {
    eventually_within(PATIENCE, "all pods to run", async || {
        let running = world.kubelets.running_pod_count();
        ensure!(running == count, "{running} of {count} do");
        Ok(())
    })
    .await;
}

/// Until the machines have not changed for a while.
async fn wait_until_settled(world: &World, contender: Contender, pod_count: usize) {
    let mut last = (Vec::new(), Instant::now());
    eventually_within(PATIENCE, "the machines to settle", async || {
        let machines = names(&world.hetzner.machines());
        if machines != last.0 || world.kubelets.running_pod_count() != pod_count {
            last = (machines, Instant::now());
        }
        ensure!(
            last.1.elapsed() > contender.longest_pause(),
            "they have just changed"
        );
        Ok(())
    })
    .await;
}
