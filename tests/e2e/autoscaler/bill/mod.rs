//! The benchmarks of the bill, and the prices and bounds that they share.

mod beside_karpenter;
mod contenders;
mod expanders;

use davit::testing::SimMachine;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::harness::{World, hetzner_group};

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

/// Millicores and MiB.
type Size = [u64; 2];

/// Gives the cloud those prices, and takes its other types off sale.
pub fn sell_twelve_types(world: &World) {
    for (name, _) in world.hetzner.pairs() {
        match TYPES.iter().find(|(listed, ..)| *listed == name) {
            Some((.., cents)) => world.hetzner.set_price(&name, *cents),
            None => world.hetzner.set_listed(&name, false),
        }
    }
}

/// Such as `2 cx23, 1 cx53`.
pub fn summary(machines: &[SimMachine]) -> String {
    let types = machines
        .iter()
        .map(|machine| &machine.machine_type)
        .sorted();
    let counted = types.dedup_with_count();
    counted
        .map(|(count, name)| format!("{count} {name}"))
        .join(", ")
}

/// In cents a month.
fn bill_of(machines: &[SimMachine]) -> u64 {
    let listed = |machine: &SimMachine| {
        TYPES
            .iter()
            .find(|(name, ..)| *name == machine.machine_type)
    };
    machines
        .iter()
        .map(|machine| price(listed(machine).unwrap()))
        .sum()
}

/// Has the cloud sell those types, and returns a group of them.
pub fn twelve_types(world: &World, changes: Value) -> Value {
    sell_twelve_types(world);
    let mut group = json!({"machineType": null, "maxSize": 90});
    group["requirements"] = json!({"include": TYPES.map(|it| it.0)});
    let keys = group.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    hetzner_group("general", group)
}

fn price((.., cents): &(&str, u64, u64, u64)) -> u64 {
    cents + ADDRESS_CENTS
}

/// What a template leaves for pods.
fn room((_, cpus, gib, _): &(&str, u64, u64, u64)) -> Size {
    [cpus * 1000, gib * 1024 * 925 / 1000 - 100]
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
