//! Takes in the Nodes that the autoscaler asks about.

use crate::fleet::nodes::Identified;
use crate::fleet::{Caller, EventKind, Fleet, GroupView, Key, NodeRef};
use crate::model::{MemberId, names};

impl Fleet {
    /// Remembers a real Node as seen, and returns the member that the Node is in.
    pub fn observe_node(&mut self, caller: Caller, node: &NodeRef) -> Option<GroupView> {
        if node.simulated().is_some() {
            return self.advertise(&self.groups.modelled_by(node)?.id.clone());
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
        let bounds = self.advertise(&self.member_to_name(caller, node, &identified)?)?;
        Some(match identified {
            Identified::Entry { key, .. } => self.view().bounds_for(key, node, bounds),
            _ => bounds,
        })
    }

    fn member_to_name(
        &self,
        caller: Caller,
        node: &NodeRef,
        identified: &Identified,
    ) -> Option<MemberId> {
        let leads = self.leadership.is_leader(caller);
        if let Identified::Entry { key, .. } = identified {
            let entry = self.machines.get(*key)?;
            // An autoscaler that has yet to lead asks in order to reopen the Node to pods.
            let is_leaving = entry.is_released() || !leads && !entry.is_live();
            return if is_leaving {
                None
            } else {
                entry.member.clone()
            };
        }
        // While a listing is awaited, the name alone tells which group another replica made it for.
        let arrival = self.leadership.arrival_of(caller)?;
        let group = self.groups.named_in(&node.name)?;
        if leads || (self.clouds.get(&group.spec.cloud)?).is_listed_after(arrival.fresh_after) {
            return None;
        }
        group.members.first().cloned()
    }

    fn learn_from(&mut self, node: &NodeRef, identified: &Identified) {
        let current = self.nodes.current();
        match identified {
            Identified::Entry { key, by_id } => {
                self.sight(*key, node, *by_id);
                (self.machines).spare_if_joined(*key, current, &mut self.cx);
            }
            Identified::Contested(keys) => {
                (self.machines).contest(keys, &node.name, current, &mut self.cx)
            }
            // As a rule, a Node with one of our names and no machine is only waiting to be removed.
            // If the cloud showed no machine at all, davit may have been given another project's key.
            _ if names::is_machine_name(&node.name) => {
                if let Some(group) = self.groups.named_in(&node.name)
                    && (self.clouds.get(&group.spec.cloud)).is_some_and(|it| it.view.began_empty)
                    && self.clouds.is_in_step(&group.spec.cloud)
                {
                    self.nodes.note_orphan(node, &group.spec, &mut self.cx);
                }
            }
            Identified::Unmatched => self.nodes.note_unmatched(node, &self.groups, self.cx.now),
            Identified::Nobody => {}
        }
    }

    fn sight(&mut self, key: Key, node: &NodeRef, by_id: bool) {
        if (self.machines.get(key)).is_some_and(|it| it.absence().is_some() && it.member.is_none())
        {
            self.assign_member(key);
        }
        let seen = (self.machines).sight(key, node, by_id, self.nodes.current(), self.cx.now);
        let Some((seen, entry)) = seen.zip(self.machines.get(key)) else {
            return;
        };
        if seen.is_first {
            self.nodes.forget_orphan(&entry.group, &node.name);
            let node = node.name.as_str().into();
            let after = entry.ordered.map(|at| self.cx.now - at);
            (self.cx).tell(entry.subject(), EventKind::Joined { node, after });
            if entry.ordered.is_some() {
                self.groups.note_joined(&entry.group);
            }
        }
        if let Some(member) = &entry.member
            && seen.has_news
        {
            (self.groups).compare_labels(member, node, seen.labels_settled, &mut self.cx);
        }
    }
}
