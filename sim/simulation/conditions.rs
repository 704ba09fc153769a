//! The constants of a world, which a seed picks so that none of them can hide a fault.

use std::time::Duration;

use fastrand::Rng;

/// Each range of seeds has the features of those before it too.
pub const FIRST_SEED_WITH_REPLACEMENT: u64 = 1_000_000;
pub const FIRST_SEED_WITH_TAINTS: u64 = 2_000_000;
pub const FIRST_SEED_WITH_OUTAGES: u64 = 3_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub scan_interval: Duration,
    /// The longest that one of the autoscaler's loops computes between its calls.
    pub loop_length: Duration,
    pub boot_time: Duration,
    pub latency: Duration,
    /// Multiplies the groups' sizes and demands.
    pub fleet_scale: u32,
    /// Hetzner's requests an hour.
    pub budget: u32,
    /// The share of that budget's refill that another client of the project spends.
    pub neighbour: f64,
    /// davit may read Nodes.
    pub has_witness: bool,
    /// The autoscaler behaves as 1.36 does, and not as 1.31.
    pub modern: bool,
    /// A new autoscaler removes every deletion taint without asking, as 1.29 does.
    pub reopens_all: bool,
    pub replaces: bool,
    /// While the faults last, a new Node is Ready before the controller manager has initialised it.
    pub has_start_up_taints: bool,
    /// There are partitions, and Nodes that flap or edit their annotations.
    pub has_outages: bool,
    /// Someone lifts a few of replacement's pauses.
    pub has_operator: bool,
}

impl Conditions {
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let seconds = Duration::from_secs;
        let modern = random.bool();
        Self {
            scan_interval: seconds(pick(random, &[1, 3, 10, 10, 10, 30, 60, 120, 300])),
            loop_length: seconds(pick(random, &[0, 0, 1, 10, 90])),
            boot_time: seconds(pick(random, &[2, 15, 15, 40, 100, 180])),
            latency: Duration::from_millis(pick(random, &[20, 100, 100, 1200, 3500])),
            fleet_scale: pick(random, &[1, 1, 1, 1, 1, 3, 3, 8]),
            budget: pick(random, &[3600, 3600, 3600, 1500]),
            neighbour: pick(random, &[0.0, 0.0, 0.5, 0.95]),
            has_witness: random.bool(),
            modern,
            reopens_all: !modern && random.u8(..4) == 0,
            replaces: seed >= FIRST_SEED_WITH_REPLACEMENT,
            has_start_up_taints: seed >= FIRST_SEED_WITH_TAINTS,
            has_outages: seed >= FIRST_SEED_WITH_OUTAGES,
            has_operator: seed >= FIRST_SEED_WITH_REPLACEMENT && !seed.is_multiple_of(3),
        }
    }

    /// How long the autoscaler waits for a machine to join.
    pub fn provision_time(&self) -> Duration {
        Duration::from_secs(180) + self.boot_time + self.latency * 30
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
