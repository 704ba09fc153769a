//! Groups, machines and their states, as plain data.
//!
//! Nothing here awaits, reads a clock or knows a cloud. RPCs record intent ([`requests`], [`deletes`]), the
//! planner turns intent into actions ([`plan`]), and their outcomes come back in ([`outcome`],
//! [`inventory`]). Whatever is worth telling is queued as an [`Event`].

mod absence;
mod action;
mod bounds;
mod callers;
mod chores;
mod closure;
mod deletes;
mod entry;
mod event;
mod failures;
mod fence;
mod inventory;
mod layout;
mod leadership;
mod learning;
mod nodes;
mod offers;
mod outcome;
mod plan;
mod pricing;
mod refresh;
mod report;
mod requests;
mod retries;
mod store;
#[cfg(test)]
mod tests;
mod unmatched;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::Text;
pub use action::{Action, Answer, Draft, Identity, Outcome, Step};
pub use bounds::GroupView;
use chores::CloudState;
pub use event::{Event, Happening, Severity, Subject};
pub use fence::{Clearance, Evidence};
pub use layout::{CloudInfo, Layout};
use layout::{GroupState, Member};
pub use leadership::Caller;
use leadership::Leadership;
pub use learning::{Capacity, Fate, Lessons, Standing};
pub use nodes::NodeRef;
pub use pricing::Resources;
pub use requests::{Instance, InstanceState, Refusal};
pub use store::Key;
use store::Store;

/// The longest pause between two tries of an order.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(15);

pub struct Fleet {
    clouds: BTreeMap<Text, CloudState>,
    groups: BTreeMap<Text, GroupState>,
    /// Group names in configured order.
    order: Vec<Text>,
    members: BTreeMap<Text, Member>,
    store: Store,
    strangers: unmatched::Strangers,
    leadership: Leadership,
    duty: refresh::Duty,
    /// The last delete of a drained machine that came to the fence found its Node's taint.
    reads_taints: bool,
    /// A machine has joined a group, which may have taken it above its maximum.
    may_exceed_maximum: bool,
    /// The present names of renamed clouds, for the calls that began under the old ones.
    renamed_clouds: BTreeMap<Text, Text>,
    /// Counts actions and outcomes, so that a read can be told from a write that came after it.
    stamp: u64,
    /// The stamp at which the backends were last replaced.
    configured_at: u64,
    /// The cluster's own Kubernetes version, once it is known.
    kubernetes_version: Option<String>,
    random: fastrand::Rng,
    events: Vec<Event>,
}

impl Fleet {
    /// `seed` decides machine names and jitter.
    pub fn new(layout: Layout, seed: u64, now: Instant) -> Self {
        let mut fleet = Self {
            clouds: BTreeMap::new(),
            groups: BTreeMap::new(),
            order: Vec::new(),
            members: BTreeMap::new(),
            store: Store::default(),
            strangers: unmatched::Strangers::default(),
            leadership: Leadership::default(),
            duty: refresh::Duty::new(now),
            reads_taints: false,
            may_exceed_maximum: false,
            renamed_clouds: BTreeMap::new(),
            stamp: 0,
            configured_at: 0,
            kubernetes_version: None,
            random: fastrand::Rng::with_seed(seed),
            events: Vec::new(),
        };
        fleet.configure(layout, now);
        fleet
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn next_stamp(&mut self) -> u64 {
        self.stamp += 1;
        self.stamp
    }

    fn tell(&mut self, subject: Subject, happening: Happening) {
        self.events.push(Event { subject, happening });
    }

    fn tell_of(&mut self, key: Key, happening: Happening) {
        if let Some(entry) = self.store.get(key) {
            self.tell(entry.subject(), happening);
        }
    }
}

/// Doubles from about one second up to `longest`, with jitter so that retries spread out.
fn backoff(failures: u32, longest: Duration, random: &mut fastrand::Rng) -> Duration {
    let doubled = Duration::from_secs(1 << failures.saturating_sub(1).min(20));
    doubled.min(longest).mul_f64(1.0 - random.f64() / 4.0)
}
