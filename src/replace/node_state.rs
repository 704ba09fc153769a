//! What replacement reads from a Node, and what it writes there.

use std::time::Duration;

use jiff::Timestamp;

use super::Progress;
use super::progress::later;
use crate::model::{Effect, Taint};

/// The autoscaler leaves taints with this prefix out of its templates, and still counts their Nodes
/// as ready.
pub const OUTDATED_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-outdated";
pub const RETIRING_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-retiring";

/// A kubelet first reports its Ready condition within this time of its Node's creation.
const FIRST_REPORT: Duration = Duration::from_secs(60);
/// A Node that turned Ready later than this after its creation has most likely been Ready before.
const FIRST_READINESS: Duration = Duration::from_mins(2);

/// The scheduler retries a pending pod after this long at most.
const SCHEDULER_LAG: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    pub created: Timestamp,
    /// `None` while the Node is Ready.
    pub unready_since: Option<Timestamp>,
    /// `None` while the Node is NotReady.
    pub ready_since: Option<Timestamp>,
    /// The Node has been NotReady since its first minute. [`Self::follow`] sets this.
    pub was_never_ready: bool,
    /// [`Self::follow`] sets this.
    pub recovered: Option<Recovery>,
    /// When the autoscaler set its deletion taint, if it has one.
    pub tainted_for_deletion: Option<Timestamp>,
    pub has_volumes: bool,
    /// An operator has asked for its replacement.
    pub is_requested: bool,
    /// An operator has asked for its removal without a successor.
    pub is_removal_requested: bool,
    /// The operator's request accepts the loss of the data in its local volumes.
    pub is_forced: bool,
    pub is_scale_down_disabled: bool,
    /// Something other than davit has excluded it from the load balancers.
    pub is_excluded_by_others: bool,
    pub replacement: ReplacementState,
    /// How often the watch has seen its step change.
    pub step_changes: u32,
}

/// The end of a Node's last outage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recovery {
    pub at: Timestamp,
    /// The longest that the outage can have lasted.
    pub outage: Duration,
}

/// Everything that replacement writes to a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplacementState {
    pub progress: Option<Box<Progress>>,
    /// The Node has the soft taint, so that pods prefer Nodes that will stay.
    pub is_outdated: bool,
    /// The Node has the hard taint, which keeps new pods off it.
    pub is_retiring: bool,
    /// The Node has the label that excludes it from the load balancers.
    pub is_excluded: bool,
}

impl NodeState {
    pub fn is_ready(&self) -> bool {
        self.unready_since.is_none()
    }

    pub fn is_starting(&self, provision_time: Duration, now: Timestamp) -> bool {
        self.was_never_ready && now < later(self.created, provision_time)
    }

    /// Whether the Node is starting, or became Ready so recently that the scheduler may not have
    /// tried the pending pods on it.
    pub fn is_joining(&self, provision_time: Duration, now: Timestamp) -> bool {
        let since = self.ready_since.unwrap_or(self.created);
        let is_newly_ready = now.duration_since(since).unsigned_abs() < SCHEDULER_LAG;
        is_newly_ready || self.is_starting(provision_time, now)
    }

    /// Fills in the fields that depend on the Node's past. `earlier` is its previous state, if the
    /// watch has missed no change since.
    pub fn follow(&mut self, earlier: Option<&Self>, now: Timestamp) {
        if let Some(earlier) = earlier {
            let has_step_changed = earlier.replacement.progress != self.replacement.progress;
            self.step_changes = earlier.step_changes.saturating_add(has_step_changed.into());

            // The condition's own time restarts when it goes from False to Unknown, so the earlier
            // time stands.
            if earlier.is_ready() == self.is_ready() {
                self.unready_since = earlier.unready_since;
                self.was_never_ready = earlier.was_never_ready;
                self.recovered = earlier.recovered;
                return;
            }
        }

        let Some(reported) = self.unready_since else {
            self.recovered = self.recovery_after(earlier, now);
            return;
        };

        // The time that a kubelet reports may lie in the future.
        self.was_never_ready = reported < later(self.created, FIRST_REPORT);
        self.unready_since = Some(reported.min(now));
    }

    /// The outage that ended when this Node became Ready, if there was one.
    fn recovery_after(&self, earlier: Option<&Self>, now: Timestamp) -> Option<Recovery> {
        if let Some(earlier) = earlier {
            if earlier.was_never_ready {
                return None;
            }
            return Some(Recovery::between(earlier.unready_since?, now));
        }

        // With no earlier state, the outage may have begun at any time since the Node's creation.
        let ready_since = self.ready_since?;
        if ready_since <= later(self.created, FIRST_READINESS) {
            return None;
        }
        Some(Recovery::between(self.created, ready_since.min(now)))
    }
}

impl Recovery {
    fn between(began: Timestamp, ended: Timestamp) -> Self {
        Self {
            at: ended,
            outage: ended.duration_since(began).unsigned_abs(),
        }
    }
}

impl ReplacementState {
    pub fn taints(&self) -> impl Iterator<Item = Taint> {
        let taints = [
            (self.is_outdated, OUTDATED_TAINT, Effect::PreferNoSchedule),
            (self.is_retiring, RETIRING_TAINT, Effect::NoSchedule),
        ];

        taints
            .into_iter()
            .filter(|(is_set, ..)| *is_set)
            .map(|(_, key, effect)| Taint {
                key: key.to_owned(),
                value: String::new(),
                effect,
            })
    }
}
