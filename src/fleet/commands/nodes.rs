//! Takes in the Nodes that the autoscaler asks about, and answers with their members.

use crate::fleet::nodes::Identified;
use crate::fleet::{Caller, Entry, EventKind, Fleet, GroupView, Key, NodeRef};
use crate::model::{MemberId, names};

impl Fleet {
    /// Remembers a real Node as seen, and returns the member that the Node is in.
    pub fn observe_node(&mut self, caller: Caller, node: &NodeRef) -> Option<GroupView> {
        if node.simulated().is_some() {
            let member = self.groups.modelled_by(node)?.id.clone();
            return self.advertise(&member);
        }
        if let Some((member, _)) = node.placeholder() {
            return self.advertise(member);
        }

        let identified = self.view().identify(node);
        if !node.fake {
            self.leadership.note_scaling(caller);
            if self.leadership.is_leader(caller) || !self.leadership.has_connected_leader() {
                self.learn_from(node, &identified);
            }
        }

        if let Identified::Entry { key, .. } = identified {
            let member = self.member_of_machine(caller, key)?;
            let bounds = self.advertise(&member)?;
            return Some(self.view().bounds_for(key, node, bounds));
        }

        let member = self.member_by_name(caller, node)?;
        self.advertise(&member)
    }

    /// The member to report for the Node of a known machine. A machine that is leaving has none.
    fn member_of_machine(&self, caller: Caller, key: Key) -> Option<MemberId> {
        let entry = self.machines.get(key)?;
        if entry.is_released() {
            return None;
        }
        // An autoscaler that does not lead yet asks only in order to reopen the Node to pods.
        if !entry.is_live() && !self.leadership.is_leader(caller) {
            return None;
        }
        entry.member.clone()
    }

    /// The member to report for a Node with no known machine. Another replica may have created that
    /// machine, so while a new caller's listing is awaited, the Node's name alone decides.
    fn member_by_name(&self, caller: Caller, node: &NodeRef) -> Option<MemberId> {
        if self.leadership.is_leader(caller) {
            return None;
        }

        let arrival = self.leadership.arrival_of(caller)?;
        let group = self.groups.named_in(&node.name)?;
        let cloud = self.clouds.get(&group.spec.cloud)?;
        if cloud.is_listed_after(arrival.fresh_after) {
            return None;
        }
        group.members.first().cloned()
    }

    fn learn_from(&mut self, node: &NodeRef, identified: &Identified) {
        let current = self.nodes.current();
        match identified {
            Identified::Entry { key, by_id } => {
                self.note_node(*key, node, *by_id);
                self.machines.spare_if_joined(*key, current, &mut self.cx);
            }
            Identified::Contested(keys) => {
                self.machines
                    .contest(keys, &node.name, current, &mut self.cx);
            }
            _ if names::is_machine_name(&node.name) => self.note_node_without_machine(node),
            Identified::Unmatched => self.nodes.note_unmatched(node, &self.groups, self.cx.now),
            Identified::Foreign => {}
        }
    }

    /// A Node with one of davit's names and no machine is usually just waiting to be removed. If the
    /// cloud showed no machine at all, though, davit may have the credentials of another project.
    fn note_node_without_machine(&mut self, node: &NodeRef) {
        if let Some(group) = self.groups.named_in(&node.name)
            && let Some(cloud) = self.clouds.get(&group.spec.cloud)
            && cloud.view.began_empty
            && self.clouds.is_synced(&group.spec.cloud)
        {
            self.nodes.note_orphan(node, &group.spec, &mut self.cx);
        }
    }

    fn note_node(&mut self, key: Key, node: &NodeRef, by_id: bool) {
        // An absent machine has a place in its group for as long as it has a Node.
        let needs_member = |entry: &Entry| entry.absence().is_some() && entry.member.is_none();
        if self.machines.get(key).is_some_and(needs_member) {
            self.assign_member(key);
        }

        let current = self.nodes.current();
        let seen = self
            .machines
            .note_node(key, node, by_id, current, self.cx.now);
        let (Some(seen), Some(entry)) = (seen, self.machines.get(key)) else {
            return;
        };

        if seen.is_first {
            self.nodes.forget_orphan(&entry.group, &node.name);

            let joined = EventKind::Joined {
                node: node.name.as_str().into(),
                after: entry.ordered.map(|at| self.cx.now - at),
            };
            self.cx.emit(entry.subject(), joined);
            if entry.ordered.is_some() {
                self.groups.note_joined(&entry.group);
            }
        }

        if seen.needs_label_check
            && let Some(member) = &entry.member
        {
            self.groups
                .compare_labels(member, node, seen.labels_settled, &mut self.cx);
        }
    }
}
