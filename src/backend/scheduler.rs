//! Decides which waiting call gets the next request of an API budget.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// A call at the head of the queue fails if it would have to wait longer than this for the budget.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// How long deletes go ahead of a poll. Without a bound, a long queue of them would hide every
/// boot.
const WATCH_YIELDS_FOR: Duration = Duration::from_secs(15);

/// What a call is for, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Ordering a machine, and whatever an order has to wait for.
    Order,
    Delete,
    /// Following machines that are being made.
    Watch,
    /// Keeping the inventory fresh. It leaves any reserve to the budget's other users.
    Routine,
}

tokio::task_local! {
    static CURRENT: Priority;
}

impl Priority {
    /// Gives this priority to every call that `work` makes.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// The priority of the running task. Outside any scope the caller is a CLI command, which gets
    /// the highest priority because a person is waiting for it.
    pub fn current() -> Self {
        CURRENT
            .try_with(|priority| *priority)
            .unwrap_or(Self::Order)
    }
}

/// The queue in front of one budget.
#[derive(Default)]
pub struct Scheduler {
    queue: Mutex<Queue>,
    moved: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: BTreeSet<Position>,
    arrivals: u64,
}

/// A place in the queue. Positions are compared field by field, and the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    rank: u8,
    time: Instant,
    arrival: u64,
}

/// Holds a position until it is dropped.
struct Ticket<'a> {
    scheduler: &'a Scheduler,
    position: Position,
}

impl Scheduler {
    /// Waits for the call's turn, and then until `take` counts it against the budget.
    ///
    /// `take` returns zero once it has counted the call, and otherwise how long to wait. `Err`
    /// holds a wait that is longer than `MAX_WAIT`.
    pub async fn admit(&self, take: impl Fn() -> Duration) -> Result<(), Duration> {
        let ticket = self.join();
        loop {
            let moved = self.moved.notified();
            if self.queue.lock().waiting.first() != Some(&ticket.position) {
                moved.await;
                continue;
            }

            match take() {
                Duration::ZERO => return Ok(()),
                wait if wait > MAX_WAIT => return Err(wait),
                wait => sleep(wait).await,
            }
        }
    }

    fn join(&self) -> Ticket<'_> {
        let now = Instant::now();
        let (rank, time) = match Priority::current() {
            Priority::Order => (0, now),
            Priority::Delete => (1, now),
            Priority::Watch => (1, now + WATCH_YIELDS_FOR),
            Priority::Routine => (2, now),
        };

        let mut queue = self.queue.lock();
        queue.arrivals += 1;
        let position = Position {
            rank,
            time,
            arrival: queue.arrivals,
        };
        queue.waiting.insert(position);

        Ticket {
            scheduler: self,
            position,
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.scheduler.queue.lock().waiting.remove(&self.position);
        self.scheduler.moved.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::Priority::*;
    use super::*;

    /// Serves one call a second. Each call is a priority and the second at which it arrives.
    async fn served(calls: &[(Priority, u64)]) -> Vec<Priority> {
        let scheduler = Scheduler::default();
        let served = Mutex::new(Vec::new());
        let next = Mutex::new(Instant::now() + Duration::from_secs(1));
        let take = || {
            let mut next = next.lock();
            let wait = next.saturating_duration_since(Instant::now());
            if wait.is_zero() {
                *next += Duration::from_secs(1);
            }
            wait
        };

        join_all(calls.iter().map(async |&(priority, second)| {
            sleep(Duration::from_secs(second)).await;
            priority.scope(scheduler.admit(take)).await.unwrap();
            served.lock().push(priority);
        }))
        .await;
        served.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn orders_go_first_then_deletes_then_watching_then_routine_work() {
        let calls = [Routine, Watch, Delete, Order].map(|priority| (priority, 0));
        assert_eq!(served(&calls).await, [Order, Delete, Watch, Routine]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_deletes_does_not_starve_a_poll() {
        let mut calls = vec![(Watch, 0), (Delete, 0), (Delete, 0)];
        calls.extend((0..60).map(|second| (Delete, second)));

        let order = served(&calls).await;

        let position = order.iter().position(|priority| *priority == Watch);
        assert!(position.is_some_and(|position| (15..20).contains(&position)));
    }
}
