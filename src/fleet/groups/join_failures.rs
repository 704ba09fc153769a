//! Slows down a group whose machines do not join, so that bad user data does not buy all night.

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
    pub(super) fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|until| now < *until)
    }

    /// Returns the pause that this starts, if it starts one.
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
    /// The most machines that may be ordered now.
    pub fn allowance(&self, machines: &Machines, now: Instant) -> u32 {
        let failures = &self.join_failures;
        if failures.count < TOLERATED {
            return u32::MAX;
        }
        // The wait has an end, because at the minimum the autoscaler deletes no machine that fails.
        let is_recent = |ordered| now < ordered + self.spec.provision_time();
        let latest = failures.latest_order.and_then(|key| machines.get(key));
        let is_awaited = latest.is_some_and(|it| {
            it.ordered.is_some_and(is_recent) && it.is_live() && it.node.sighting.is_none()
        });
        u32::from(!is_awaited && failures.pause(now).is_none())
    }
}

impl Groups {
    pub fn note_never_joined(&mut self, name: &str, cx: &mut Context) {
        if let Some(group) = self.groups.get_mut(name)
            && let Some(pause) = group.join_failures.add(cx.now)
        {
            cx.tell(Subject::of_group(&group.spec), EventKind::Paused { pause });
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
        let (mut failures, mut now) = (JoinFailures::default(), Instant::now());
        let minutes = [(); 9].map(|()| {
            let pause = failures.add(now).unwrap_or_default();
            assert!(pause.is_zero() || failures.add(now).is_none());
            now += pause;
            pause.as_secs() / 60
        });
        assert_eq!(minutes, [0, 0, 10, 20, 40, 80, 160, 240, 240]);
    }
}
