//! Slows down a group whose machines do not join the cluster, so that broken user data does not keep
//! buying machines.

use std::time::Duration;

use tokio::time::Instant;

use super::{GroupState, Groups};
use crate::fleet::{Context, EventKind, Key, Machines, Subject};

/// After this many machines in a row that never joined, a group slows down.
const TOLERATED: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(10 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(4 * 3600);

#[derive(Default)]
pub struct JoinFailures {
    count: u32,
    pauses: u32,
    paused_until: Option<Instant>,
    /// While the group is slowed, the next order waits until this one has joined or ended.
    pub(super) latest_order: Option<Key>,
}

impl JoinFailures {
    /// When the current pause ends, if there is one.
    pub(super) fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|until| now < *until)
    }

    /// Counts a machine that never joined. Returns the pause that this starts, if it starts one.
    fn add(&mut self, now: Instant) -> Option<Duration> {
        self.count = self.count.saturating_add(1);
        if self.count < TOLERATED || self.pause(now).is_some() {
            return None;
        }

        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.pauses.min(10)));
        self.pauses += 1;
        self.paused_until = Some(now + pause);
        Some(pause)
    }
}

impl GroupState {
    /// The most machines that the group may order now. A slowed group orders one at a time.
    pub fn allowance(&self, machines: &Machines, now: Instant) -> u32 {
        let failures = &self.join_failures;
        if failures.count < TOLERATED {
            return u32::MAX;
        }
        if failures.pause(now).is_some() {
            return 0;
        }

        // The wait for the latest machine ends with its provision time, because at the minimum the
        // autoscaler does not delete a machine that fails to join.
        let is_recent = |ordered| now < ordered + self.spec.provision_time();
        let latest = failures.latest_order.and_then(|key| machines.get(key));
        let is_awaited = latest.is_some_and(|entry| {
            entry.ordered.is_some_and(is_recent) && entry.is_live() && entry.node.sighting.is_none()
        });
        if is_awaited { 0 } else { 1 }
    }
}

impl Groups {
    pub fn note_never_joined(&mut self, name: &str, cx: &mut Context) {
        if let Some(group) = self.groups.get_mut(name)
            && let Some(pause) = group.join_failures.add(cx.now)
        {
            cx.emit(Subject::of_group(&group.spec), EventKind::Paused { pause });
        }
    }

    pub fn note_joined(&mut self, name: &str) {
        if let Some(group) = self.groups.get_mut(name) {
            group.join_failures = JoinFailures::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_begins_at_the_third_failure_and_doubles_up_to_four_hours() {
        let mut failures = JoinFailures::default();
        let mut now = Instant::now();

        for minutes in [0, 0, 10, 20, 40, 80, 160, 240, 240] {
            let pause = failures.add(now).unwrap_or_default();
            assert_eq!(pause.as_secs() / 60, minutes);

            // Another failure during a pause does not start a new one.
            assert!(pause.is_zero() || failures.add(now).is_none());
            now += pause;
        }
    }
}
