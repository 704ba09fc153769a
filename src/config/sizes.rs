//! Validates the keys that bound a group's size.

use super::file::{GroupFile, LimitsFile};
use super::replace::read_window;
use super::values::read_memory;
use crate::model::{Limits, Quantity, ScheduledMinimum, Size};
use crate::settings::Place;

const LARGEST_MAX_SIZE: u32 = 100_000;
/// No kubelet runs on less. A group without `maxSize` may have as many of these as fit its `limits`.
const SMALLEST_MACHINE: Size = Size {
    cpus: 1.0,
    memory_bytes: (512 << 20) as f64,
};

pub fn read_limits(file: &LimitsFile, at: &Place<'_>) -> Limits {
    let memory = read_memory(&file.memory, &at.key("memory"));
    if memory == Some(Quantity::ZERO) {
        at.key("memory").error(
            "a limit of zero allows no machine; raise it, or write `maxSize: 0` to stop the group",
        );
    }

    Limits {
        cpus: file.cpu.map(f64::from),
        memory_bytes: memory.map(Quantity::as_f64),
    }
}

/// Returns the group's minimum and maximum size.
pub fn read_bounds(file: &GroupFile, limits: Limits, at: &Place<'_>) -> (u32, u32) {
    let lowest_min_size = if file.sections.is_pool() { 1 } else { 0 };
    let mut min_size = file.min_size.unwrap_or(lowest_min_size);
    if min_size < lowest_min_size {
        at.key("minSize")
            .warn("the cloud keeps one machine in this group, so the minimum is 1");
        min_size = lowest_min_size;
    }

    let max_size = match file.max_size {
        Some(max_size) => max_size,
        None if limits != Limits::default() => {
            let most = limits.holds(SMALLEST_MACHINE).min(LARGEST_MAX_SIZE);
            most.max(min_size)
        }
        None => {
            at.key("maxSize")
                .missing("missing; set the group's maximum number of machines, or set `limits`");
            min_size
        }
    };

    if max_size < min_size {
        at.key("maxSize").error(format!(
            "{max_size} is below the minimum of {min_size}; raise it, or lower `minSize`"
        ));
    }
    (min_size, max_size)
}

pub fn read_schedule(file: &GroupFile, max_size: u32, at: &Place<'_>) -> Vec<ScheduledMinimum> {
    let mut schedule = Vec::new();
    for (index, entry) in file.schedule.iter().enumerate() {
        let at = at.item(index);
        if entry.min_size.is_none() {
            at.key("minSize")
                .missing("missing; set the group's minimum number of machines during this window");
        }

        let min_size = entry.min_size.unwrap_or(0);
        if min_size > max_size {
            at.key("minSize").error(format!(
                "{min_size} is above the group's maximum of {max_size}; lower it, or raise `maxSize`"
            ));
        }

        let window = read_window(&entry.window, &at);
        schedule.push(ScheduledMinimum { window, min_size });
    }
    schedule
}
