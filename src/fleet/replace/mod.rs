//! Replaces machines: davit buys the successor, and the autoscaler drains the old Node.
//!
//! Each step is written to the old Node before it is taken, and taken only once it has been read
//! back. What is kept here therefore follows from the Nodes, and any replica can go on with it.

mod cluster;
mod progress;
mod roll;
mod start;
mod steps;
mod successor;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::context::Stamp;
use super::{Context, EventKind, Key, Machines, Stage};
use crate::model::{GroupName, MachineName, MemberId, Reason};
pub use cluster::{Marking, NodeState, Workload};
pub use progress::{Progress, Setback, Step as ReplacementStep};
pub use roll::{Decisions, Need, decide};
pub use wait::Wait;

/// Without a review for this long, the API server is out of reach or another replica is in charge.
const REVIEW_LASTS: Duration = Duration::from_secs(30);
/// For this long after a refused patch, a Node gives its turn to others.
const REFUSAL_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Replacements {
    /// By the old machine.
    rows: BTreeMap<Key, Replacement>,
    reviewed: Option<Instant>,
    /// The machines whose Nodes were fit for pods at that review.
    ready: BTreeSet<Key>,
    /// By the Node's name, with the time of reading.
    workloads: BTreeMap<String, (Workload, Instant)>,
    /// By the Node's name: when the API server refused to change it.
    refused: BTreeMap<String, Instant>,
    /// When each group last began the repair of a Node that had never been Ready.
    never_ready_repairs: BTreeMap<GroupName, Timestamp>,
    /// Why the Nodes or their pods cannot be read or marked.
    problem: Option<String>,
    this_loop: Successors,
}

/// A machine that is due, or being replaced.
#[derive(Clone)]
pub struct Replacement {
    pub reason: Reason,
    /// As its Node has it.
    pub progress: Option<Progress>,
    pub wait: Wait,
    due_since: Instant,
    /// The last successor that this process has ordered for it, and in which step.
    ordered_in: Option<Progress>,
    /// When a read of the machine was last asked for.
    read_after: Option<(Stamp, Instant)>,
}

/// What the answers about single Nodes say of successors in one loop.
#[derive(Default)]
pub struct Successors {
    pub held: BTreeSet<Key>,
    /// Those that stand in for no machine yet, and so must not let another one be scaled down.
    pub surplus: BTreeMap<MemberId, BTreeSet<Key>>,
}

/// What a review asks of the Kubernetes API.
#[derive(Debug, Default)]
pub struct Review {
    /// By the Node's name.
    pub markings: Vec<(String, Marking)>,
    /// The Nodes whose pods are to be read.
    pub unread: Vec<String>,
    pub is_under_way: bool,
}

impl Replacement {
    pub fn under_way(&self) -> Option<&Progress> {
        self.progress.as_ref().filter(|it| it.is_under_way())
    }

    pub fn successor(&self) -> Option<&MachineName> {
        self.under_way()?.successor.as_ref()
    }

    pub fn is_draining(&self) -> bool {
        (self.under_way()).is_some_and(|it| it.step == ReplacementStep::Draining)
    }

    /// Whether it may need a person. A saving that is not made needs none.
    pub fn is_stuck(&self) -> bool {
        let is_repeat = (self.under_way()).is_some_and(|it| it.failures > 0 || it.refusals > 0);
        self.reason != Reason::Cheaper && (self.wait.is_trouble() || is_repeat)
    }
}

impl Replacements {
    pub fn get(&self, old: Key) -> Option<&Replacement> {
        self.rows.get(&old)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Replacement)> {
        self.rows.iter().map(|(key, row)| (*key, row))
    }

    pub fn is_current(&self, now: Instant) -> bool {
        self.reviewed.is_some_and(|at| now < at + REVIEW_LASTS)
    }

    pub fn is_ready(&self, key: Key) -> bool {
        self.ready.contains(&key)
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    pub fn set_problem(&mut self, problem: Option<String>) {
        self.problem = problem;
    }

    pub fn note_workload(&mut self, node: String, workload: Workload, now: Instant) {
        self.workloads.insert(node, (workload, now));
    }

    pub fn note_refused_patch(&mut self, node: String, now: Instant) {
        self.refused.insert(node, now);
    }

    pub fn begin_loop(&mut self, successors: Successors) {
        self.this_loop = successors;
    }

    pub fn holds(&self, key: Key) -> bool {
        self.this_loop.held.contains(&key)
    }

    pub fn is_surplus(&self, key: Key, member: &str) -> bool {
        (self.this_loop.surplus.get(member)).is_some_and(|it| it.contains(&key))
    }

    /// By how much the minimum is raised in the answer about one of the member's machines.
    pub fn surplus_beside(&self, key: Key, member: &str) -> u32 {
        let surplus = self.this_loop.surplus.get(member);
        surplus.map_or(0, |it| it.len() as u32 - u32::from(it.contains(&key)))
    }

    pub fn note_order(&mut self, old: Key) {
        if let Some(row) = self.rows.get_mut(&old) {
            row.ordered_in = row.progress.clone();
        }
    }

    pub fn note_read(&mut self, old: Key, cx: &mut Context) {
        if let Some(row) = self.rows.get_mut(&old) {
            row.read_after = Some((cx.next_stamp(), cx.now));
        }
    }

    /// Takes the rows of a review, and tells what has changed since the last.
    pub fn take_review(&mut self, decided: &mut Decisions, machines: &Machines, cx: &mut Context) {
        let earlier = std::mem::replace(&mut self.rows, std::mem::take(&mut decided.rows));
        for (key, before) in earlier {
            let is_gone = machines.stage(key) == Some(Stage::Gone);
            let after = self.rows.get(&key).and_then(|it| it.progress.as_ref());
            if let Some(kind) = change(before.progress.as_ref(), after, is_gone, cx) {
                machines.tell_of(key, kind, cx);
            }
        }
        (self.workloads).retain(|name, _| decided.consulted.contains(name));
        self.refused.retain(|_, at| cx.now < *at + REFUSAL_LASTS);
        (self.never_ready_repairs).append(&mut decided.never_ready_repairs);
        self.ready = std::mem::take(&mut decided.ready);
        self.reviewed = Some(cx.now);
    }

    /// The Nodes are no longer watched.
    pub fn forget(&mut self) {
        *self = Self {
            this_loop: std::mem::take(&mut self.this_loop),
            ..Self::default()
        };
    }
}

fn change(
    before: Option<&Progress>,
    after: Option<&Progress>,
    is_gone: bool,
    cx: &Context,
) -> Option<EventKind> {
    let Some(after) = after else {
        let Progress { reason, began, .. } = *before.filter(|it| it.is_under_way())?;
        let after = cx.calendar.duration_since(began).unsigned_abs();
        return Some(match is_gone {
            true => EventKind::Replaced { reason, after },
            false => EventKind::ReplacementCancelled,
        });
    };
    let (reason, successor) = (after.reason, after.successor.clone());
    match &after.step {
        _ if before == Some(after) => None,
        ReplacementStep::Ordering { .. } => Some(EventKind::Replacing {
            reason,
            successor: successor?,
        }),
        ReplacementStep::Booting { .. } => None,
        ReplacementStep::Draining => Some(EventKind::Retiring),
        ReplacementStep::GivenUp { setback, .. } => Some(EventKind::ReplacementGivenUp {
            setback: setback.clone(),
        }),
    }
}
