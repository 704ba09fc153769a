//! Arithmetic for a group's limits on CPUs, memory and spending.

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

/// How many machines at this price fit in what is left of a spend cap. A machine without a price
/// never fits under a cap.
pub fn affordable(hourly: Option<f64>, cap_left: Option<f64>) -> u32 {
    // Without this margin, rounding could make a cap worth exactly three machines allow only two.
    const ROUNDING: f64 = 1e-9;

    let Some(cap_left) = cap_left else {
        return u32::MAX;
    };
    match hourly {
        Some(hourly) => ((cap_left + ROUNDING) / hourly) as u32,
        None => 0,
    }
}

impl Size {
    /// CPUs and memory as one number, which stands in for the price when there is none.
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
    /// What is left of the limits after `used`.
    pub fn less(self, used: Size) -> Self {
        Self {
            cpus: self.cpus.map(|limit| (limit - used.cpus).max(0.0)),
            memory_bytes: self
                .memory_bytes
                .map(|limit| (limit - used.memory_bytes).max(0.0)),
        }
    }

    /// How many times `size` fits within the limits. A zero or negative size always fits.
    pub fn holds(self, size: Size) -> u32 {
        let times = |limit: Option<f64>, each: f64| match limit {
            Some(limit) if each > 0.0 => (limit / each) as u32,
            _ => u32::MAX,
        };

        let by_cpus = times(self.cpus, size.cpus);
        let by_memory = times(self.memory_bytes, size.memory_bytes);
        by_cpus.min(by_memory)
    }
}
