//! Counts the autoscaler's loops, and remembers the Nodes that match no machine, because each of
//! them may still be running on one.

mod identify;

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Context, Entry, EventKind, Groups, Notice, Subject};
use crate::model::{Group, GroupName};
pub use identify::{Identified, NodeRef, identify, placeholder_id};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const MAX_NODES: usize = 10_000;
/// Kubernetes' limit on a Node's name.
const MAX_NAME_BYTES: usize = 253;
/// A Node that is missing from this many loops is forgotten.
const MEMORY_LOOPS: u64 = 3;

/// One of the autoscaler's loops, numbered by the leaders' Refreshes that have succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loop(u64);

impl Loop {
    pub fn is_recent_in(self, current: Self) -> bool {
        current.0 < self.0 + MEMORY_LOOPS
    }

    fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub struct Nodes {
    current: Loop,
    /// The first loop of the present leader.
    first_loop: Loop,
    /// When the present leader took the lead.
    led_since: Instant,
    /// The worker Nodes that match no machine by providerID or by name, keyed by their name.
    unmatched: BTreeMap<String, Unmatched>,
    /// The Nodes that are named like a group's machines, in a cloud whose first listing was empty.
    orphans: BTreeMap<GroupName, Orphans>,
}

struct Unmatched {
    first_seen: Instant,
    seen_in: Loop,
    /// The groups whose labels the Node has.
    groups: Vec<GroupName>,
}

struct Orphans {
    first_seen_in: Loop,
    /// The loop in which each Node was last seen, by the Node's name.
    nodes: BTreeMap<String, Loop>,
}

impl Nodes {
    pub fn new(now: Instant) -> Self {
        Self {
            current: Loop(0),
            first_loop: Loop(1),
            led_since: now,
            unmatched: BTreeMap::new(),
            orphans: BTreeMap::new(),
        }
    }

    pub fn current(&self) -> Loop {
        self.current
    }

    pub fn begin_loop(&mut self) {
        self.current = self.current.next();

        let is_recent = |seen_in: Loop| seen_in.is_recent_in(self.current);
        self.unmatched.retain(|_, node| is_recent(node.seen_in));
        self.orphans.retain(|_, orphans| {
            orphans.nodes.retain(|_, seen_in| is_recent(*seen_in));
            !orphans.nodes.is_empty()
        });
    }

    /// Stops assuming that earlier loops have shown every Node.
    pub fn start_over(&mut self, now: Instant) {
        self.first_loop = self.current.next();
        self.led_since = now;
    }

    /// Whether the autoscaler has had the chance to show every Node since the entry became known.
    pub fn has_seen_whole_loop(&self, entry: &Entry) -> bool {
        // A machine that this process ordered has been recognisable by name from the start.
        self.current > self.first_loop
            && (entry.ordered.is_some() || self.current > entry.node.known_in.next())
    }

    /// Whether the present leader would have shown the entry's Node by now, if it had one.
    pub fn would_know_node_of(&self, entry: &Entry) -> bool {
        let is_ordered_under_leader = entry.ordered.is_some_and(|at| at >= self.led_since);
        is_ordered_under_leader || self.has_seen_whole_loop(entry)
    }

    pub fn note_unmatched(&mut self, node: &NodeRef, groups: &Groups, now: Instant) {
        let known = self.unmatched.remove(&node.name);

        let is_worker = node.labels.contains_key(HOSTNAME_LABEL)
            && !node.labels.contains_key(CONTROL_PLANE_LABEL);
        if !is_worker || node.name.len() > MAX_NAME_BYTES || self.unmatched.len() >= MAX_NODES {
            return;
        }

        let has_label = |(label, value): (&String, &String)| node.labels.get(label) == Some(value);
        let matching_groups = groups
            .iter()
            .filter(|group| group.spec.node.labels.iter().all(has_label))
            .map(|group| group.spec.name.clone());

        let unmatched = Unmatched {
            first_seen: known.map_or(now, |known| known.first_seen),
            seen_in: self.current,
            groups: matching_groups.collect(),
        };
        self.unmatched.insert(node.name.clone(), unmatched);
    }

    /// The name of an unmatched Node that could be on this machine.
    ///
    /// The Node must have the group's labels. If this process ordered the machine, the Node must
    /// also have appeared after the order. Otherwise the labels are all there is to go by, so the
    /// group must have some.
    pub fn unmatched_like(&self, entry: &Entry, group: &Group) -> Option<&str> {
        if entry.machine().is_none() || entry.node.sighting.is_some() {
            return None;
        }

        for (name, node) in &self.unmatched {
            let is_plausible = match entry.ordered {
                Some(ordered) => ordered < node.first_seen,
                None => !group.node.labels.is_empty(),
            };
            if is_plausible && node.groups.contains(&entry.group) {
                return Some(name);
            }
        }
        None
    }

    /// Holds a place in the group for a Node whose machine may be in another project.
    pub fn note_orphan(&mut self, node: &NodeRef, group: &Group, cx: &mut Context) {
        if node.name.len() > MAX_NAME_BYTES {
            return;
        }

        let orphans = self.orphans.entry(group.name.clone()).or_insert(Orphans {
            first_seen_in: self.current,
            nodes: BTreeMap::new(),
        });
        let limit = MAX_NODES.min(group.max_size as usize);

        if orphans.nodes.is_empty() && limit > 0 {
            let notice = Notice::OrphanNode {
                node: node.name.clone(),
            };
            cx.emit(Subject::of_group(group), EventKind::Notice(notice));
        }
        if orphans.nodes.len() < limit || orphans.nodes.contains_key(&node.name) {
            orphans.nodes.insert(node.name.clone(), self.current);
        }
    }

    /// Gives up the place of a Node whose machine has been found.
    pub fn forget_orphan(&mut self, group: &str, node: &str) {
        if let Some(orphans) = self.orphans.get_mut(group) {
            orphans.nodes.remove(node);
        }
    }

    pub fn orphans_of(&self, group: &str) -> u32 {
        let orphans = self.orphans.get(group);
        orphans.map_or(0, |orphans| orphans.nodes.len() as u32)
    }

    pub fn has_new_orphans(&self, group: &str) -> bool {
        let orphans = self.orphans.get(group);
        orphans.is_some_and(|orphans| orphans.first_seen_in == self.current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::tests::fixtures::{node, simple};

    #[test]
    fn orphans_hold_at_most_the_maximum_and_are_forgotten_after_three_loops() {
        let mut nodes = Nodes::new(Instant::now());
        let mut cx = Context::new(0, Instant::now());

        for name in 0..9 {
            nodes.note_orphan(&node(&name.to_string(), ""), &simple(), &mut cx);
        }
        assert_eq!(cx.take_events().len(), 1);

        for (count, are_new) in [(5, true), (5, false), (5, false), (0, false)] {
            assert_eq!(nodes.orphans_of("a"), count);
            assert_eq!(nodes.has_new_orphans("a"), are_new);
            nodes.begin_loop();
        }
    }
}
