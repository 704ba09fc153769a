//! Lets many tasks wait on the cloud for the price of one poll.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::{Result, unknown};

/// No machine boots faster, so an earlier poll would be wasted.
const FIRST_BOOT_POLL: Duration = Duration::from_secs(8);
/// The pause between polls as a share of the machine's age. It bounds how late davit notices that
/// the machine is running.
const BOOT_PAUSE_SHARE: f64 = 0.275;
const SHORTEST_BOOT_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_BOOT_PAUSE: Duration = Duration::from_secs(4 * 60);

/// When a waiter wants polls.
#[derive(Clone, Copy)]
pub enum Schedule {
    /// Polls with this pause before each.
    Every(Duration),
    /// Polls for a boot that began at this time. The pauses grow with the boot's length, so that a
    /// slow boot costs only a few more calls.
    Boot(Instant),
}

impl Schedule {
    /// The schedule for a boot that has been under way for `age`.
    pub fn boot_aged(age: Duration) -> Self {
        let now = Instant::now();
        Self::Boot(now.checked_sub(age).unwrap_or(now))
    }

    /// When the next poll is due, if the last one began at `last`.
    fn next(self, last: Option<Instant>) -> Instant {
        let now = Instant::now();
        match (self, last) {
            (Self::Every(pause), _) => now + pause,
            (Self::Boot(began), None) => (began + FIRST_BOOT_POLL).max(now + SHORTEST_BOOT_PAUSE),
            (Self::Boot(began), Some(last)) => {
                let pause = (last - began).mul_f64(BOOT_PAUSE_SHARE);
                let pause = pause.clamp(SHORTEST_BOOT_PAUSE, LONGEST_BOOT_PAUSE);
                (last + pause).max(began + FIRST_BOOT_POLL)
            }
        }
    }
}

struct Waiter<V> {
    answer: oneshot::Sender<Result<V>>,
    schedule: Schedule,
    /// `None` while a poll is under way for it.
    due: Option<Instant>,
}

/// A set of jobs, actions or machines that are being waited for.
///
/// It has no task of its own: the waiters take turns to poll for all.
pub struct Watch<K, V> {
    waiters: Mutex<BTreeMap<K, Vec<Waiter<V>>>>,
    /// Held by the waiter whose turn it is.
    turn: tokio::sync::Mutex<()>,
    /// A new waiter may want a poll sooner than the others.
    joined: Notify,
}

impl<K, V> Default for Watch<K, V> {
    fn default() -> Self {
        Self {
            waiters: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            joined: Notify::new(),
        }
    }
}

impl<K: Ord + Clone, V: Clone> Watch<K, V> {
    /// Waits until a poll that began after this call returns a value for `key`.
    ///
    /// `poll` gets every key that is waited for and returns those that have come to an end.
    /// If it fails, the waits that it was for fail with it.
    pub async fn wait<F>(&self, key: K, schedule: Schedule, poll: impl Fn(Vec<K>) -> F) -> Result<V>
    where
        F: Future<Output = Result<Vec<(K, V)>>>,
    {
        let (sender, mut receiver) = oneshot::channel();
        let waiter = Waiter {
            answer: sender,
            schedule,
            due: Some(schedule.next(None)),
        };
        self.waiters.lock().entry(key).or_default().push(waiter);
        self.joined.notify_waiters();

        let answer = loop {
            let _turn = tokio::select! {
                biased;
                answer = &mut receiver => break answer,
                turn = self.turn.lock() => turn,
            };

            // Sleep until the next poll is due, and work that time out again whenever a waiter
            // joins.
            while let Ok(()) = timeout_at(self.next_poll(), self.joined.notified()).await {}

            let began = Instant::now();
            let result = poll(self.begin_poll()).await;
            self.end_poll(began, result);
        };

        answer.unwrap_or_else(|_| Err(unknown("the wait for the cloud was interrupted")))
    }

    fn next_poll(&self) -> Instant {
        let mut waiters = self.waiters.lock();
        waiters.retain(|_, waiters| {
            waiters.retain(|waiter| !waiter.answer.is_closed());
            !waiters.is_empty()
        });

        // A waiter without a due time was part of a poll that got dropped. `None` sorts first, so
        // that poll is made up for at once.
        let earliest = waiters.values().flatten().map(|waiter| waiter.due).min();
        earliest.flatten().unwrap_or_else(Instant::now)
    }

    fn begin_poll(&self) -> Vec<K> {
        let mut waiters = self.waiters.lock();
        for waiter in waiters.values_mut().flatten() {
            waiter.due = None;
        }
        waiters.keys().cloned().collect()
    }

    fn end_poll(&self, began: Instant, result: Result<Vec<(K, V)>>) {
        let ended = result.map(BTreeMap::from_iter);

        self.waiters.lock().retain(|key, waiters| {
            let outcome = match &ended {
                Ok(values) => values.get(key).map(Ok),
                Err(error) => Some(Err(error)),
            };

            // A waiter that has a due time joined after the poll began, so it is not answered yet.
            if let Some(outcome) = outcome {
                for waiter in waiters.extract_if(.., |waiter| waiter.due.is_none()) {
                    // A waiter that has gone away needs no answer.
                    let _ = waiter.answer.send(outcome.cloned().map_err(Clone::clone));
                }
            }

            for waiter in waiters.iter_mut() {
                if waiter.due.is_none() {
                    waiter.due = Some(waiter.schedule.next(Some(began)));
                }
            }
            !waiters.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAUSE: Duration = Duration::from_secs(5);
    const EVERY: Schedule = Schedule::Every(PAUSE);

    #[tokio::test(start_paused = true)]
    async fn many_waiters_share_each_poll() {
        let watch = Watch::default();
        let polls = Mutex::new(Vec::new());
        let start = Instant::now();
        let poll = |keys: Vec<u64>| {
            polls.lock().push(keys.len());
            let due = keys
                .into_iter()
                .filter(|key| *key < start.elapsed().as_secs());
            std::future::ready(Ok(due.map(|key| (key, key * 2)).collect()))
        };

        let waits = (0..12).map(|key| watch.wait(key, EVERY, poll));
        let values = futures::future::try_join_all(waits).await.unwrap();

        assert_eq!(values, (0..12).map(|key| key * 2).collect::<Vec<_>>());
        assert_eq!(*polls.lock(), [12, 7, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn nobody_is_answered_by_a_poll_that_began_before_they_asked() {
        let watch = Watch::default();
        let start = Instant::now();
        let slow_poll = |_| async move {
            let began = start.elapsed();
            tokio::time::sleep(PAUSE * 2).await;
            Ok(vec![(1, began)])
        };
        let late = async {
            tokio::time::sleep(PAUSE * 2).await;
            watch.wait(1, EVERY, slow_poll).await
        };

        let answers = tokio::join!(watch.wait(1, EVERY, slow_poll), late);

        assert_eq!(answers, (Ok(PAUSE), Ok(PAUSE * 3)));
    }

    #[tokio::test(start_paused = true)]
    async fn another_waiter_polls_when_the_first_is_dropped() {
        let watch = Watch::default();
        let poll = |keys: Vec<u32>| std::future::ready(Ok(vec![(2, keys)]));

        let dropped = tokio::time::timeout(PAUSE / 2, watch.wait(1, EVERY, poll));
        let (first, second) = tokio::join!(dropped, watch.wait(2, EVERY, poll));

        assert!(first.is_err());
        assert_eq!(second.unwrap(), [2]);
    }
}
