//! What replacement reads from a Node, and what it writes there.

use std::time::Duration;

use jiff::Timestamp;

use super::Progress;
use super::progress::later;
use crate::model::{Effect, Taint};

/// The autoscaler leaves taints with this prefix out of its templates, and their Nodes stay ready.
pub const OUTDATED_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-outdated";
pub const RETIRING_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/davit-retiring";
/// A kubelet's first word on its readiness comes within this time of its Node.
const FIRST_REPORT: Duration = Duration::from_secs(60);
/// A Node that turned Ready later than this after its creation has most likely been Ready before.
const FIRST_READINESS: Duration = Duration::from_mins(2);
/// The scheduler tries a pending pod again after this long at most.
const SCHEDULER_LAG: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    pub created: Timestamp,
    /// `None` while it is Ready.
    pub unready_since: Option<Timestamp>,
    /// `None` while it is not.
    pub ready_since: Option<Timestamp>,
    /// It has been unready since its first minute. [`Self::follow`] works it out, and the next.
    pub was_never_ready: bool,
    pub recovered: Option<Recovery>,
    /// When the autoscaler set its deletion taint, if it has one.
    pub tainted_for_deletion: Option<Timestamp>,
    pub has_volumes: bool,
    /// An operator has asked for its replacement.
    pub is_requested: bool,
    /// An operator has asked for it to go with no successor.
    pub is_unwanted: bool,
    /// Either request gives up the data of its local volumes.
    pub is_forced: bool,
    pub is_scale_down_disabled: bool,
    /// Someone else has taken it out of the load balancers.
    pub is_excluded_by_others: bool,
    pub marking: Marking,
    /// How often the watch has seen its step change.
    pub step_changes: u32,
}

/// The end of a Node's last outage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recovery {
    pub at: Timestamp,
    /// The longest that the outage can have lasted.
    pub after: Duration,
}

/// All that replacement writes to a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marking {
    pub progress: Option<Box<Progress>>,
    /// It has the soft taint, so that pods prefer Nodes that will stay.
    pub is_outdated: bool,
    /// It has the hard taint.
    pub is_retiring: bool,
    /// It has the label that takes it out of the load balancers.
    pub is_excluded: bool,
}

impl NodeState {
    pub fn is_ready(&self) -> bool {
        self.unready_since.is_none()
    }

    pub fn is_starting(&self, provision_time: Duration, now: Timestamp) -> bool {
        self.was_never_ready && now < later(self.created, provision_time)
    }

    /// Whether it is starting, or is so newly Ready that pending pods may not have been tried on it.
    pub fn is_joining(&self, provision_time: Duration, now: Timestamp) -> bool {
        let since = self.ready_since.unwrap_or(self.created);
        let is_fresh = now.duration_since(since).unsigned_abs() < SCHEDULER_LAG;
        is_fresh || self.is_starting(provision_time, now)
    }

    /// Adds what only the Node's past can tell. `earlier` is its last state, if no change has been
    /// missed since.
    ///
    /// A Node's own time restarts when it goes from False to Unknown, and it may lie in the future.
    pub fn follow(&mut self, earlier: Option<&Self>, now: Timestamp) {
        if let Some(earlier) = earlier {
            let has_changed = earlier.marking.progress != self.marking.progress;
            self.step_changes = earlier.step_changes.saturating_add(has_changed.into());
        }

        if let Some(earlier) = earlier
            && earlier.is_ready() == self.is_ready()
        {
            self.unready_since = earlier.unready_since;
            self.was_never_ready = earlier.was_never_ready;
            self.recovered = earlier.recovered;
            return;
        }

        if let Some(claimed) = self.unready_since {
            self.was_never_ready = claimed < later(self.created, FIRST_REPORT);
            self.unready_since = Some(claimed.min(now));
            return;
        }

        let outage = match earlier {
            Some(earlier) if earlier.was_never_ready => None,
            Some(earlier) => earlier.unready_since.map(|began| (began, now)),
            None => {
                let is_late = |since: &Timestamp| *since > later(self.created, FIRST_READINESS);
                self.ready_since
                    .filter(is_late)
                    .map(|ended| (self.created, ended.min(now)))
            }
        };
        self.recovered = outage.map(|(began, ended)| Recovery {
            at: ended,
            after: ended.duration_since(began).unsigned_abs(),
        });
    }
}

impl Marking {
    pub fn taints(&self) -> impl Iterator<Item = Taint> {
        let taints = [
            (self.is_outdated, OUTDATED_TAINT, Effect::PreferNoSchedule),
            (self.is_retiring, RETIRING_TAINT, Effect::NoSchedule),
        ];
        let set = taints.into_iter().filter(|(is_set, ..)| *is_set);
        set.map(|(_, key, effect)| Taint {
            key: key.to_owned(),
            value: String::new(),
            effect,
        })
    }
}
