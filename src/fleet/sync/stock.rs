//! Decides when to read a cloud's hints on which types are in stock, between two look-ups.

use std::time::Duration;

use tokio::time::Instant;

use super::{Clouds, Task};

/// Each reading costs one call, which fits into the API budget of an idle fleet.
const READ_EVERY: Duration = Duration::from_secs(5 * 60);
/// A stock-out starts a reading. Others that follow within this time share that reading.
const SHARE_READING: Duration = Duration::from_secs(15);
/// How long a Refresh waits for the reading that a stock-out has started.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct StockWatch {
    /// The cloud gives hints, and there are members to choose between.
    is_useful: bool,
    /// When a stock-out last started a reading.
    refused_at: Option<Instant>,
    pub(super) is_awaited: bool,
}

impl Clouds {
    /// Schedules the next reading after a look-up, which reads the stock too.
    pub fn watch_stock(&mut self, name: &str, is_useful: bool, now: Instant) {
        if let Some(cloud) = self.clouds.get_mut(name) {
            cloud.stock.is_useful = is_useful;
            if !cloud.stock.is_awaited {
                cloud.tasks.stock.next_run = is_useful.then(|| now + READ_EVERY);
            }
        }
    }

    /// Starts a reading, because a type that is sold out in one location often is in others too.
    pub fn note_stock_out(&mut self, name: &str, now: Instant) {
        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };
        let stock = &mut cloud.stock;

        let shares_reading = stock.refused_at.is_some_and(|at| now < at + SHARE_READING);
        if stock.is_useful && !shares_reading {
            stock.refused_at = Some(now);
            stock.is_awaited = true;
            cloud.tasks.stock.request(now);
        }
    }

    /// Ends a reading. A failure is not recorded, because the next probe will show it too.
    pub fn end_stock_reading(&mut self, name: &str, has_other_types: bool, now: Instant) {
        if let Some(cloud) = self.clouds.get_mut(name) {
            let task = &mut cloud.tasks.stock;
            task.running = false;

            // A stock-out during this reading has asked for another one, which is still awaited.
            let is_requested_again = task.next_run.is_some_and(|at| at <= now);
            if !is_requested_again {
                cloud.stock.is_awaited = false;
            }
            if cloud.stock.is_useful {
                task.request(now + READ_EVERY);
            }
        }

        if has_other_types {
            self.request(name, Task::Lookup, now);
        }
    }

    /// Until when the autoscaler's next choice should wait for a reading, if at all.
    pub(super) fn awaited_stock(&self, now: Instant) -> Option<Instant> {
        let last_stock_out = self
            .clouds
            .values()
            .filter(|cloud| cloud.stock.is_awaited)
            .filter_map(|cloud| cloud.stock.refused_at)
            .max()?;

        let deadline = last_stock_out + LONGEST_WAIT;
        (now < deadline).then_some(deadline)
    }
}
