//! When a cloud's hints on stock are read between two look-ups.

use std::time::Duration;

use tokio::time::Instant;

use super::{Clouds, Task};

/// One call each time, which an idle fleet's budget has room for.
const READ_EVERY: Duration = Duration::from_secs(5 * 60);
/// Refusals that follow the first within this share its reading.
const SHARE_READING: Duration = Duration::from_secs(15);
/// How long a Refresh waits for that reading.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct StockWatch {
    /// The cloud gives hints, and there are members to choose between.
    is_useful: bool,
    /// The last refusal that asked for a reading.
    refused_at: Option<Instant>,
    pub(super) is_awaited: bool,
}

impl Clouds {
    /// A look-up has read the stock too.
    pub fn watch_stock(&mut self, name: &str, is_useful: bool, now: Instant) {
        if let Some(cloud) = self.clouds.get_mut(name) {
            cloud.stock.is_useful = is_useful;
            if !cloud.stock.is_awaited {
                cloud.tasks.stock.due = is_useful.then(|| now + READ_EVERY);
            }
        }
    }

    /// What is sold out in one place often is in others.
    pub fn note_stock_out(&mut self, name: &str, now: Instant) {
        if let Some(cloud) = self.clouds.get_mut(name)
            && cloud.stock.is_useful
            && (cloud.stock.refused_at).is_none_or(|at| at + SHARE_READING <= now)
        {
            (cloud.stock.refused_at, cloud.stock.is_awaited) = (Some(now), true);
            cloud.tasks.stock.request(now);
        }
    }

    /// A reading that fails says nothing of the cloud that the next probe would not.
    pub fn end_stock_reading(&mut self, name: &str, has_other_types: bool, now: Instant) {
        if let Some(cloud) = self.clouds.get_mut(name) {
            let task = &mut cloud.tasks.stock;
            task.running = false;
            cloud.stock.is_awaited &= task.due.is_some_and(|due| due <= now);
            if cloud.stock.is_useful {
                task.request(now + READ_EVERY);
            }
        }
        if has_other_types {
            self.request(name, Task::Lookup, now);
        }
    }

    /// Until when the autoscaler's next choice had better wait for a reading, if at all.
    pub(super) fn awaited_stock(&self, now: Instant) -> Option<Instant> {
        let awaited = self.clouds.values().filter(|it| it.stock.is_awaited);
        let ends = awaited.filter_map(|it| Some(it.stock.refused_at? + PATIENCE));
        ends.max().filter(|ends| now < *ends)
    }
}
