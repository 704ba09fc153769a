//! Remembers the Nodes that match no machine, since each may be on one all the same.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::entry::{Entry, NODE_MEMORY_LOOPS};
use super::layout::{GroupState, Member};
use super::{Fleet, Happening, NodeRef, Subject};
use crate::model::{Text, names};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const MAX_NODES: usize = 10_000;
/// Kubernetes' limit on a Node's name.
const MAX_NAME_BYTES: usize = 253;

#[derive(Default)]
pub struct Strangers {
    /// Worker Nodes that neither providerID nor name ties to a machine, by name.
    workers: BTreeMap<String, Stranger>,
    /// By group: the Nodes that are named like its machines, in a cloud that began with none.
    orphans: BTreeMap<Text, Orphans>,
}

struct Stranger {
    first_seen: Instant,
    seen_in: u64,
    /// The groups whose labels it has.
    fits: Vec<Text>,
}

struct Orphans {
    first_seen_in: u64,
    /// The loop in which each was last seen, by name.
    nodes: BTreeMap<String, u64>,
}

impl Strangers {
    pub fn forget_before(&mut self, current_loop: u64) {
        let is_recent = |seen_in: u64| current_loop < seen_in + NODE_MEMORY_LOOPS;
        self.workers.retain(|_, it| is_recent(it.seen_in));
        self.orphans.retain(|_, orphans| {
            orphans.nodes.retain(|_, seen_in| is_recent(*seen_in));
            !orphans.nodes.is_empty()
        });
    }

    /// The Node's machine has been found.
    pub fn forget(&mut self, group: &str, node: &str) {
        if let Some(orphans) = self.orphans.get_mut(group) {
            orphans.nodes.remove(node);
        }
    }

    pub fn orphans_of(&self, group: &str) -> u32 {
        self.orphans
            .get(group)
            .map_or(0, |it| it.nodes.len() as u32)
    }

    pub fn has_new_orphans(&self, group: &str, current_loop: u64) -> bool {
        let orphans = self.orphans.get(group);
        orphans.is_some_and(|it| it.first_seen_in == current_loop)
    }
}

impl Fleet {
    /// The group whose machines have names like this one.
    pub(super) fn group_named_in(&self, node: &str) -> Option<&GroupState> {
        let stem = names::stem_of(node)?;
        let mut groups = self.groups.values();
        groups.find(|group| !group.spec.pool && names::stem(&group.spec.name) == stem)
    }

    /// As a rule, a Node with one of our names and no machine is only waiting to be removed. If the
    /// cloud showed no machine at all, davit may have been started with another project's key.
    pub(super) fn note_orphan(&mut self, node: &NodeRef) {
        let Some(spec) = self.group_named_in(&node.name).map(|it| &it.spec) else {
            return;
        };
        let began_empty = self
            .clouds
            .get(&spec.cloud)
            .is_some_and(|it| it.began_empty);
        if !began_empty || !self.is_in_step(&spec.cloud) || node.name.len() > MAX_NAME_BYTES {
            return;
        }
        let subject = Subject {
            cloud: spec.cloud.clone(),
            group: spec.name.clone(),
            ..Subject::default()
        };
        let (max_size, current_loop) = (spec.max_size as usize, self.duty.current_loop);
        let orphans = self.strangers.orphans.entry(spec.name.clone());
        let orphans = orphans.or_insert(Orphans {
            first_seen_in: current_loop,
            nodes: BTreeMap::new(),
        });
        let is_news = orphans.nodes.is_empty();
        if orphans.nodes.len() < max_size.min(MAX_NODES) || orphans.nodes.contains_key(&node.name) {
            orphans.nodes.insert(node.name.clone(), current_loop);
        }
        if is_news && max_size > 0 {
            let text = format!(
                "the cloud shows no machine for Node {:?}, and none is bought in the place of such \
                 Nodes; check that the credentials are for the right project, or delete the Nodes",
                node.name
            );
            self.tell(subject, Happening::Notice(text));
        }
    }

    pub(super) fn note_stranger(&mut self, node: &NodeRef, now: Instant) {
        let seen_in = self.duty.current_loop;
        let known = self.strangers.workers.remove(&node.name);
        let first_seen = known.map_or(now, |known| known.first_seen);
        let is_worker = node.labels.contains_key(HOSTNAME_LABEL)
            && !node.labels.contains_key(CONTROL_PLANE_LABEL);
        if !is_worker || node.name.len() > MAX_NAME_BYTES {
            return;
        }
        let has = |(label, value): (&String, &String)| node.labels.get(label) == Some(value);
        let groups = self
            .groups
            .values()
            .filter(|group| group.spec.node.labels.iter().all(has));
        let fits = groups.map(|group| group.spec.name.clone()).collect();
        if self.strangers.workers.len() < MAX_NODES {
            let stranger = Stranger {
                first_seen,
                seen_in,
                fits,
            };
            self.strangers.workers.insert(node.name.clone(), stranger);
        }
    }

    /// A Node that could be this machine's: it has the group's labels, and where there are none to
    /// go by, it appeared after the machine was ordered.
    pub(super) fn stranger_like(&self, entry: &Entry, member: &Member) -> Option<String> {
        let has_labels = !member.spec.node.labels.is_empty();
        let mut strangers = self.strangers.workers.iter();
        let like = strangers.find(|(_, stranger)| {
            let in_time = entry
                .ordered
                .map_or(has_labels, |ordered| ordered < stranger.first_seen);
            in_time && stranger.fits.contains(&entry.group)
        });
        like.filter(|_| entry.node.is_none())
            .map(|(name, _)| name.clone())
    }
}
