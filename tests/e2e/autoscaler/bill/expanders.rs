//! The benchmark of the bill: what each expander spends on the same pods.
//!
//! The ranking's constants were chosen on other batches and other seeds than these.

use anyhow::ensure;
use itertools::{Itertools, iproduct};
use serde_json::{Value, json};

use crate::harness::{Pods, World, hetzner_group};
use support::eventually;

/// Name, CPUs, GiB and cents a month, from Hetzner's price list of June 2026.
pub const TYPES: [(&str, u64, u64, u64); 12] = [
    ("cx23", 2, 4, 549),
    ("cx33", 4, 8, 849),
    ("cx43", 8, 16, 1599),
    ("cx53", 16, 32, 2949),
    ("cpx22", 2, 4, 1949),
    ("cpx32", 4, 8, 3549),
    ("cpx42", 8, 16, 6949),
    ("cpx52", 12, 24, 10049),
    ("cpx62", 16, 32, 12999),
    ("ccx13", 2, 8, 4299),
    ("ccx23", 4, 16, 8599),
    ("ccx33", 8, 32, 13849),
];
/// What the simulator charges for an address.
const ADDRESS_CENTS: u64 = 60;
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

/// Millicores and MiB.
type Size = [u64; 2];

/// Gives the cloud those prices, and returns a group of those types.
pub fn twelve_types(world: &World, changes: Value) -> Value {
    for (name, .., cents) in TYPES {
        world.hetzner.set_price(name, cents);
    }
    let mut group = json!({"machineType": null, "maxSize": 90});
    group["requirements"] = json!({"include": TYPES.map(|it| it.0)});
    let keys = group.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    hetzner_group("general", group)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_davits_ranking() {
    let (batches, mixed) = measure("priority,least-waste").await;
    assert!(batches <= 1.10 && mixed <= 1.2, "{batches} and {mixed}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_least_waste_alone() {
    assert!(measure("least-waste").await.0 > 1.10);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn with_the_price_expander() {
    assert!(measure("price").await.0 > 1.10);
}

/// The mean ratios for batches and for mixed pods.
async fn measure(expander: &str) -> (f64, f64) {
    let world = World::start(&format!("bill-{expander}")).await;
    // Without the ranking, the templates are as a group that lists its types has them.
    let strategy = if expander.contains("priority") {
        "cheapest"
    } else {
        "ordered"
    };
    let group = twelve_types(
        &world,
        json!({"strategy": strategy, "hetzner": null, "maxSize": 500}),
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
    let means = [("batches", batches), ("mixed pods", mixed)].map(|(what, ratios)| {
        let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
        let worst = ratios.into_iter().fold(0.0, f64::max);
        world.note(format!(
            "RESULT {expander}, {what}: mean {mean:.3}, worst {worst:.2}"
        ));
        mean
    });
    means.into()
}

/// Returns the bill over `best`, once every wave has run, and leaves the group empty.
async fn run(world: &World, what: &str, waves: &[Vec<Size>], best: u64) -> f64 {
    let mut all = Vec::new();
    for wave in waves {
        let start = all.len();
        for (count, [cpu, memory]) in wave.iter().sorted().dedup_with_count() {
            let pods = Pods::new(&format!("app{}", all.len()), count);
            let pods = pods.request("cpu", &format!("{cpu}m"));
            all.push(pods.request("memory", &format!("{memory}Mi")));
        }
        futures::future::join_all(all[start..].iter().map(|it| world.create(it))).await;
        for pods in &all[start..] {
            world.wait_until_scheduled(pods).await;
        }
    }
    let machines = world.machines("general");
    let of_type = |name: &str| TYPES.iter().find(|it| it.0 == name).unwrap();
    let bill: u64 = machines
        .iter()
        .map(|it| price(of_type(&it.machine_type)))
        .sum();
    let bought = machines
        .iter()
        .map(|it| &it.machine_type)
        .sorted()
        .dedup_with_count();
    let bought = bought
        .map(|(count, name)| format!("{count} {name}"))
        .join(", ");
    let ratio = bill as f64 / best as f64;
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

fn price((.., cents): &(&str, u64, u64, u64)) -> u64 {
    cents + ADDRESS_CENTS
}

/// What a template leaves for pods.
fn room((_, cpus, gib, _): &(&str, u64, u64, u64)) -> Size {
    [cpus * 1000, gib * 1024 * 925 / 1000 - 100]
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

/// The price of the cheapest set of servers whose sum of CPU and memory holds all pods. No packing
/// can cost less. Only the cx family takes part, as cx servers cover any other for less.
fn best_packing(pods: &[Size]) -> u64 {
    let needed = [0, 1].map(|at| pods.iter().map(|pod| pod[at]).sum::<u64>());
    let counts = [0..4, 0..4, 0..4, 0..pods.len() as u64];
    let sets = counts
        .into_iter()
        .multi_cartesian_product()
        .filter_map(|counts| {
            let sum =
                |of: &dyn Fn(_) -> u64| TYPES.iter().zip(&counts).map(|(it, n)| of(it) * n).sum();
            let holds = |at: usize| needed[at] <= sum(&|it| room(it)[at]);
            (holds(0) && holds(1)).then(|| sum(&price))
        });
    sets.min().unwrap()
}
