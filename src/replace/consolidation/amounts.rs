//! Sums of CPU, memory and pods. Comparing them rules out most moves at a fraction of the cost of
//! placing each pod.

use crate::scheduling::{Pod, Resources};

/// Keeps the rounding of sums from ruling out an exact fit.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy, Default, derive_more::Add, derive_more::Sub, derive_more::Sum)]
pub struct Amounts {
    cpus: f64,
    memory_bytes: f64,
    pub pods: f64,
}

impl Amounts {
    pub fn of(resources: &Resources) -> Self {
        Self {
            cpus: resources.get("cpu").as_f64(),
            memory_bytes: resources.get("memory").as_f64(),
            pods: resources.get("pods").as_f64(),
        }
    }

    pub fn requested_by<'a>(pods: impl Iterator<Item = &'a Pod>) -> Self {
        pods.map(|pod| Self::of(&pod.spec().requests)).sum()
    }

    pub fn covers(self, requested: Self) -> bool {
        self.utilization(requested) <= 1.0 + TOLERANCE
    }

    /// The largest share of any of the three amounts that `requested` would take.
    pub fn utilization(self, requested: Self) -> f64 {
        let cpus = share(requested.cpus, self.cpus);
        let memory = share(requested.memory_bytes, self.memory_bytes);
        let pods = share(requested.pods, self.pods);
        cpus.max(memory).max(pods)
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if part > 0.0 {
        part / whole.max(0.0)
    } else {
        0.0
    }
}
