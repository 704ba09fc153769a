//! What each chain of expanders spends on the same pods, before any consolidation.

use anyhow::ensure;
use itertools::{Itertools, iproduct};
use serde_json::json;

use super::{Size, TYPES, best_packing, bill_of, price, room, summary, twelve_types};
use crate::harness::{Pods, World};
use support::eventually;

const COUNTS: [usize; 3] = [4, 15, 45];
const SHAPES: [Size; 6] = [
    [300, 600],
    [150, 1500],
    [700, 400],
    [900, 2048],
    [1800, 3500],
    [2200, 1024],
];
const SEEDS: [u64; 4] = [1, 2, 3, 4];
const WAVES: usize = 8;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_davits_expander() {
    let [batches, mixed] = measure("priority,grpc,least-waste").await;
    assert!(batches.mean <= 1.0 && batches.worst <= 1.1 && mixed.mean <= 1.2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_the_ranking_alone() {
    let [batches, mixed] = measure("priority,least-waste").await;
    assert!(batches.mean <= 1.10 && mixed.mean <= 1.2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_least_waste_alone() {
    assert!(measure("least-waste").await[0].mean > 1.10);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_the_price_expander() {
    assert!(measure("price").await[0].mean > 1.10);
}

struct Ratios {
    mean: f64,
    worst: f64,
}

/// For batches, and for mixed pods.
async fn measure(expander: &str) -> [Ratios; 2] {
    let world = World::start(&format!("bill-{expander}")).await;
    // Without the ranking, the templates are as a group that lists its types has them.
    let strategy = if expander.contains("priority") {
        "cheapest"
    } else {
        "ordered"
    };
    let group = twelve_types(
        &world,
        json!({"strategy": strategy, "hetzner": null, "maxSize": 500, "replace": {"cheaper": false}}),
    );
    let davit = world.davit_in_cluster(&world.config(&[group])).await;
    let flags = [
        &*format!("--expander={expander}"),
        // Nothing replaces an evicted pod here, so only empty Nodes may go.
        "--scale-down-utilization-threshold=0.001",
        "--max-scale-down-parallelism=100",
        "--node-info-cache-expire-time=1s",
    ];
    let _autoscaler = world.autoscaler(&davit, &flags).await;

    let mut batches = Vec::new();
    for (count, size) in iproduct!(COUNTS, SHAPES) {
        let single = TYPES.iter().filter_map(|it| {
            let each = (0..2)
                .map(|at| room(it)[at] / size[at])
                .min()
                .filter(|it| *it > 0)?;
            Some((count as u64).div_ceil(each) * price(it))
        });
        let what = format!("{count} pods of {size:?}");
        batches.push(run(&world, &what, &[vec![size; count]], single.min().unwrap()).await);
    }
    let mut mixed = Vec::new();
    for seed in SEEDS {
        let waves = waves(seed);
        let best = best_packing(&waves.concat());
        mixed.push(run(&world, &format!("seed {seed}"), &waves, best).await);
    }
    [("batches", batches), ("mixed pods", mixed)].map(|(what, ratios)| {
        let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
        let worst = ratios.into_iter().fold(0.0, f64::max);
        world.note(format!(
            "RESULT {expander}, {what}: mean {mean:.3}, worst {worst:.2}"
        ));
        Ratios { mean, worst }
    })
}

/// Returns the bill over `best`, once every wave has run, and leaves the group empty.
async fn run(world: &World, what: &str, waves: &[Vec<Size>], best: u64) -> f64 {
    let mut all = Vec::new();
    for wave in waves {
        let start = all.len();
        for (count, size) in wave.iter().sorted().dedup_with_count() {
            let pods = Pods::new(&format!("app{}", all.len()), count);
            all.push(pods.sized(*size));
        }
        futures::future::join_all(all[start..].iter().map(|it| world.create(it))).await;
        for pods in &all[start..] {
            world.wait_until_scheduled(pods).await;
        }
    }
    let machines = world.machines("general");
    let bought = summary(&machines);
    let ratio = bill_of(&machines) as f64 / best as f64;
    world.note(format!("BILL {what}: {ratio:.2} with {bought}"));

    for pods in &all {
        world.delete(pods).await;
    }
    world.wait_for_size("general", 0).await;
    eventually("the Nodes to go", async || {
        ensure!(
            world.kubelets.node_names().await?.len() <= 1,
            "some are left"
        );
        Ok(())
    })
    .await;
    ratio
}

/// Waves of 5 to 25 pods, each of its own size.
fn waves(seed: u64) -> Vec<Vec<Size>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let wave = |_| {
        let count = random.usize(5..=25);
        let pod = |_| {
            let cpu = random.choice([100, 250, 500, 1000, 2000]).unwrap();
            [
                cpu,
                random.choice([128, 256, 512, 1024, 2048, 4096]).unwrap(),
            ]
        };
        (0..count).map(pod).collect()
    };
    (0..WAVES).map(wave).collect()
}
