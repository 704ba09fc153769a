//! A group's limits in CPUs, memory and money.

use std::ops::Mul;

const GIBIBYTE: f64 = (1u64 << 30) as f64;
/// A GiB costs about a fifth of a CPU on both clouds.
const GIB_IN_CPUS: f64 = 0.2;

/// The nominal size of one machine or of several.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::Add, derive_more::Sub, derive_more::Sum,
)]
pub struct Size {
    pub cpus: f64,
    pub memory_bytes: f64,
}

/// Either the configured limits, or what is left of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_bytes: Option<f64>,
}

/// How many machines at this price the rest of a spend cap buys. Under a cap, no price buys none.
pub fn affordable(hourly: Option<f64>, cap_left: Option<f64>) -> u32 {
    // This keeps a cap of exactly three machines from buying two.
    const ROUNDING: f64 = 1e-9;
    match (cap_left, hourly) {
        (None, _) => u32::MAX,
        (Some(_), None) => 0,
        (Some(left), Some(hourly)) => ((left + ROUNDING) / hourly) as u32,
    }
}

impl Size {
    /// Both in one number, which stands in for a price where there is none.
    pub fn capacity(self) -> f64 {
        self.cpus + self.memory_bytes / GIBIBYTE * GIB_IN_CPUS
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
        }
    }
}

impl Mul<f64> for Size {
    type Output = Self;

    fn mul(self, count: f64) -> Self {
        Self {
            cpus: self.cpus * count,
            memory_bytes: self.memory_bytes * count,
        }
    }
}

impl Limits {
    pub fn less(self, used: Size) -> Self {
        Self {
            cpus: self.cpus.map(|limit| (limit - used.cpus).max(0.0)),
            memory_bytes: self
                .memory_bytes
                .map(|limit| (limit - used.memory_bytes).max(0.0)),
        }
    }

    /// How many times the size fits. What takes nothing, or gives something back, always does.
    pub fn holds(self, size: Size) -> u32 {
        let times = |limit: Option<f64>, each: f64| match limit {
            Some(limit) if each > 0.0 => (limit / each) as u32,
            _ => u32::MAX,
        };
        times(self.cpus, size.cpus).min(times(self.memory_bytes, size.memory_bytes))
    }
}
