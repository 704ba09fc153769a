//! Counts the autoscaler's loops, and remembers the Nodes that match no machine, since each may be on
//! one all the same.

mod identify;

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Context, Entry, EventKind, Groups, Subject};
use crate::model::{Group, GroupName};
pub use identify::{Identified, NodeRef, identify, placeholder_id};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const MAX_NODES: usize = 10_000;
/// Kubernetes' limit on a Node's name.
const MAX_NAME_BYTES: usize = 253;
/// A Node that is missing from this many loops is forgotten.
const MEMORY_LOOPS: u64 = 3;

/// The number of the leaders' Refreshes that have succeeded.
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
    /// The first loop of the present leader, and when it took the lead.
    first: (Loop, Instant),
    /// Worker Nodes that neither providerID nor name ties to a machine, by name.
    unmatched: BTreeMap<String, Unmatched>,
    /// The Nodes that are named like a group's machines, in a cloud that began with none.
    orphans: BTreeMap<GroupName, Orphans>,
}

struct Unmatched {
    first_seen: Instant,
    seen_in: Loop,
    /// The groups whose labels it has.
    fits: Vec<GroupName>,
}

struct Orphans {
    first_seen_in: Loop,
    /// The loop in which each was last seen, by name.
    nodes: BTreeMap<String, Loop>,
}

impl Nodes {
    pub fn new(now: Instant) -> Self {
        Self {
            current: Loop(0),
            first: (Loop(1), now),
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
        self.unmatched.retain(|_, it| is_recent(it.seen_in));
        self.orphans.retain(|_, orphans| {
            orphans.nodes.retain(|_, seen_in| is_recent(*seen_in));
            !orphans.nodes.is_empty()
        });
    }

    /// What earlier loops have shown of Nodes no longer counts as complete.
    pub fn start_over(&mut self, now: Instant) {
        self.first = (self.current.next(), now);
    }

    /// Whether the autoscaler has had the chance to show every Node since the entry became known.
    pub fn has_seen_whole_loop(&self, entry: &Entry) -> bool {
        // A machine that was ordered here has been recognisable by name from the start.
        self.current > self.first.0
            && (entry.ordered.is_some() || self.current > entry.node.known_in.next())
    }

    /// Whether the present leader would have shown the entry's Node by now, if it had one.
    pub fn would_know_node_of(&self, entry: &Entry) -> bool {
        entry.ordered >= Some(self.first.1) || self.has_seen_whole_loop(entry)
    }

    pub fn note_unmatched(&mut self, node: &NodeRef, groups: &Groups, now: Instant) {
        let known = self.unmatched.remove(&node.name);
        let is_worker = node.labels.contains_key(HOSTNAME_LABEL)
            && !node.labels.contains_key(CONTROL_PLANE_LABEL);
        if !is_worker || node.name.len() > MAX_NAME_BYTES || self.unmatched.len() >= MAX_NODES {
            return;
        }
        let has = |(label, value): (&String, &String)| node.labels.get(label) == Some(value);
        let fitting = (groups.iter()).filter(|it| it.spec.node.labels.iter().all(has));
        let unmatched = Unmatched {
            first_seen: known.map_or(now, |known| known.first_seen),
            seen_in: self.current,
            fits: fitting.map(|group| group.spec.name.clone()).collect(),
        };
        self.unmatched.insert(node.name.clone(), unmatched);
    }

    /// A Node that could be this machine's. It has the group's labels, and where there are none to go
    /// by, it appeared after the machine was ordered.
    pub fn unmatched_like(&self, entry: &Entry, group: &Group) -> Option<&str> {
        if entry.machine().is_none() || entry.node.sighting.is_some() {
            return None;
        }
        let has_labels = !group.node.labels.is_empty();
        let like = self.unmatched.iter().find(|(_, node)| {
            entry.ordered.map_or(has_labels, |at| at < node.first_seen)
                && node.fits.contains(&entry.group)
        });
        like.map(|(name, _)| &**name)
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
        let (nodes, most) = (&mut orphans.nodes, MAX_NODES.min(group.max_size as usize));
        if nodes.is_empty() && most > 0 {
            let text = format!(
                "the cloud shows no machine for Node {:?}, and none is bought in the place of such \
                 Nodes; check that the credentials are for the right project, or delete the Nodes",
                node.name
            );
            cx.tell(Subject::of_group(group), EventKind::Notice(text));
        }
        if nodes.len() < most || nodes.contains_key(&node.name) {
            nodes.insert(node.name.clone(), self.current);
        }
    }

    /// The Node's machine has been found.
    pub fn forget_orphan(&mut self, group: &str, node: &str) {
        if let Some(orphans) = self.orphans.get_mut(group) {
            orphans.nodes.remove(node);
        }
    }

    pub fn orphans_of(&self, group: &str) -> u32 {
        (self.orphans.get(group)).map_or(0, |it| it.nodes.len() as u32)
    }

    pub fn has_new_orphans(&self, group: &str) -> bool {
        (self.orphans.get(group)).is_some_and(|it| it.first_seen_in == self.current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::tests::fixtures::{node, simple};

    #[test]
    fn orphans_hold_at_most_the_maximum_and_are_forgotten_after_three_loops() {
        let (mut nodes, mut cx) = (Nodes::new(Instant::now()), Context::new(0, Instant::now()));
        for name in 0..9 {
            nodes.note_orphan(&node(&name.to_string(), ""), &simple(), &mut cx);
        }
        assert_eq!(cx.take_events().len(), 1);
        let in_each_loop = [(); 4].map(|()| {
            let seen = (nodes.orphans_of("a"), nodes.has_new_orphans("a"));
            nodes.begin_loop();
            seen
        });
        assert_eq!(
            in_each_loop,
            [(5, true), (5, false), (5, false), (0, false)]
        );
    }
}
