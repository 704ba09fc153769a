//! Histories with real workloads: pods of many sizes, a scheduler, and an autoscaler that packs them.
//!
//! The other histories have one pod to a Node and every fault of a cloud. These are about what davit
//! buys, merges and removes, and what it costs in purchases and evictions.

mod autoscaler;
mod cluster;
mod history;
mod week;
mod world;

pub use history::live;

pub const FIRST_SEED: u64 = 4_000_000;
