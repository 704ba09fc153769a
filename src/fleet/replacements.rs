//! Keeps the last plan for replacements, and the overlay from it that the autoscaler is shown in the
//! current loop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::context::Stamp;
use super::{Caller, Context, Entry, EventKind, Key, Machines, Stage};
use crate::model::{MemberId, Text};
use crate::replace::{Memory, Overlay, Progress, Read, Row, Step};
use crate::scheduling::{Cluster, ObjectName};

/// If no plan has been made for this long, the API server is unreachable or another replica is active.
const PLAN_LASTS: Duration = Duration::from_secs(30);
/// For this long after the API server has refused to patch a Node, other Nodes go first.
const REFUSAL_LASTS: Duration = Duration::from_secs(60);
/// Before a repair, a read has to show that nobody has stopped the machine. It counts for this long.
const READ_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Replacements {
    /// Each replacement, by the key of the machine that it replaces.
    rows: BTreeMap<Key, Row>,
    memory: Memory,
    /// When the last plan was made, and who led then.
    planned: Option<(Instant, Option<Caller>)>,
    /// The last plan's overlay, which the next Refresh publishes.
    overlay: Overlay,
    /// The machines that are kept from scale-down in this loop.
    held: BTreeSet<Key>,
    /// Each member's successors that do not count toward its minimum in this loop.
    surplus: BTreeMap<MemberId, BTreeSet<Key>>,
    /// When the API server last refused to patch each Node, by the Node's name.
    refused: BTreeMap<Text, Instant>,
    /// The pods whose Deployment has been looked at, each with whether it has been restarted.
    restarts: BTreeMap<ObjectName, bool>,
    /// When a read of each machine was last asked for.
    reads: BTreeMap<Key, (Stamp, Instant)>,
    /// Why davit cannot read the cluster or patch its Nodes.
    problem: Option<String>,
}

impl Replacements {
    pub fn get(&self, old: Key) -> Option<&Row> {
        self.rows.get(&old)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Row)> {
        self.rows.iter().map(|(key, row)| (*key, row))
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn current_overlay(&self, now: Instant) -> Option<&Overlay> {
        let (planned_at, _) = self.planned?;
        (now < planned_at + PLAN_LASTS).then_some(&self.overlay)
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    pub fn set_problem(&mut self, problem: Option<String>) {
        self.problem = problem;
    }

    pub fn last_refusal(&self, node: &str) -> Option<Instant> {
        self.refused.get(node).copied()
    }

    pub fn is_patch_refused(&self, node: &str, now: Instant) -> bool {
        self.last_refusal(node)
            .is_some_and(|at| now < at + REFUSAL_LASTS)
    }

    pub fn note_refused_patch(&mut self, node: Text, now: Instant) {
        self.refused.insert(node, now);
    }

    /// Drops the expired refusals of the Nodes that no longer need a patch.
    pub fn forget_refusals(&mut self, is_to_be_patched: impl Fn(&str) -> bool, now: Instant) {
        self.refused
            .retain(|node, at| is_to_be_patched(node) || now < *at + REFUSAL_LASTS);
    }

    pub fn restarts(&self) -> &BTreeMap<ObjectName, bool> {
        &self.restarts
    }

    pub fn note_restart(&mut self, pod: ObjectName, is_restarted: bool) {
        self.restarts.insert(pod, is_restarted);
    }

    /// Drops the records of the pods that are gone.
    pub fn forget_restarts(&mut self, cluster: &Cluster) {
        self.restarts
            .retain(|pod, _| cluster.pods.get(pod).is_some());
    }

    pub fn read_of(&self, key: Key, entry: &Entry, now: Instant) -> Read {
        match self.reads.get(&key) {
            Some((_, asked)) if *asked + READ_LASTS <= now => Read::Needed,
            Some((stamp, _)) if entry.predates(*stamp) => Read::Awaited,
            Some(_) => Read::Fresh,
            None => Read::Needed,
        }
    }

    pub fn note_read(&mut self, old: Key, cx: &mut Context) {
        self.reads
            .retain(|_, (_, asked)| cx.now < *asked + READ_LASTS);
        self.reads.insert(old, (cx.next_stamp(), cx.now));
    }

    /// Adds a new successor to the overlay, because a Refresh may come before the next plan sees it.
    pub fn note_order(&mut self, successor: Key) {
        self.overlay.held.insert(successor);
        self.overlay.surplus.insert(successor);
    }

    pub fn begin_loop(&mut self, overlay: Overlay, machines: &Machines) {
        self.held = overlay.held;

        self.surplus.clear();
        for key in overlay.surplus {
            if let Some(entry) = machines.get(key)
                && entry.is_live()
                && let Some(member) = &entry.member
                && entry.machine().is_some()
            {
                self.surplus.entry(member.clone()).or_default().insert(key);
            }
        }
    }

    pub fn holds(&self, key: Key) -> bool {
        self.held.contains(&key)
    }

    pub fn is_surplus(&self, key: Key, member: &str) -> bool {
        self.surplus
            .get(member)
            .is_some_and(|keys| keys.contains(&key))
    }

    /// How many surplus machines the member has other than this one. The answer about this machine's
    /// Node raises the minimum by that number.
    pub fn surplus_beside(&self, key: Key, member: &str) -> u32 {
        let Some(surplus) = self.surplus.get(member) else {
            return 0;
        };
        surplus.len() as u32 - u32::from(surplus.contains(&key))
    }

    /// Stops trusting the remembered steps if the leader has changed, because another replica may
    /// have been writing steps in between.
    pub fn note_leader(&mut self, leader: Option<Caller>) {
        if self.planned.is_some_and(|(_, earlier)| earlier != leader) {
            self.memory.stop_leading();
        }
    }

    pub fn set_plan(
        &mut self,
        memory: Memory,
        overlay: Overlay,
        leader: Option<Caller>,
        now: Instant,
    ) {
        self.memory = memory;
        self.overlay = overlay;
        self.planned = Some((now, leader));
    }

    /// Replaces the rows, and emits an event for each replacement that has moved on.
    pub fn set_rows(&mut self, rows: BTreeMap<Key, Row>, machines: &Machines, cx: &mut Context) {
        let old_rows = std::mem::replace(&mut self.rows, rows);

        for (key, old_row) in old_rows {
            let before = old_row.progress.as_ref();
            let after = self.rows.get(&key).and_then(|row| row.progress.as_ref());
            let is_gone = machines.stage(key) == Some(Stage::Gone);
            if let Some(kind) = event_for_change(before, after, is_gone, cx) {
                machines.emit_for(key, kind, cx);
            }
        }
    }

    /// Forgets the plan, because no more plans are made for now.
    pub fn stop(&mut self) {
        self.rows.clear();
        self.planned = None;
        self.problem = None;
        self.memory.stop_leading();
    }
}

fn event_for_change(
    before: Option<&Progress>,
    after: Option<&Progress>,
    is_gone: bool,
    cx: &Context,
) -> Option<EventKind> {
    if before == after {
        return None;
    }

    let Some(after) = after else {
        let ended = before.filter(|progress| progress.is_under_way())?;
        if !is_gone {
            return Some(EventKind::ReplacementCancelled);
        }
        return Some(EventKind::Replaced {
            reason: ended.reason,
            after: cx.calendar.duration_since(ended.began).unsigned_abs(),
        });
    };

    match &after.step {
        Step::Ordering { .. } => Some(EventKind::Replacing {
            reason: after.reason,
            successor: after.successor.clone()?,
        }),
        Step::Booting { .. } => None,
        Step::Draining => Some(EventKind::Retiring),
        Step::GivenUp { failure, .. } => Some(EventKind::ReplacementGivenUp {
            failure: failure.clone(),
        }),
    }
}
