//! Finds the machines that still run after someone has deleted their Node.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::View;
use crate::fleet::cluster::DeletedNode;
use crate::fleet::nodes::Identified;
use crate::fleet::{Entry, Key, Kind};
use crate::model::Text;

/// Someone who deletes a Node in order to restart its kubelet has this long to do so.
const TIME_TO_REGISTER_AGAIN: SignedDuration = SignedDuration::from_secs(45);
/// A deleted Node is remembered for this long even if it has no known machine, because a cloud that
/// has not been listed yet may still show one.
const REMEMBERED_AT_LEAST: SignedDuration = SignedDuration::from_mins(10);

impl<'a> View<'a> {
    /// The machines whose Node has been deleted and is not expected to register again.
    ///
    /// A kubelet registers only when it starts, so the autoscaler would wait a whole provision time
    /// for them. As retiring machines they get a short one.
    pub(in crate::fleet) fn abandoned_machines(self) -> Vec<Key> {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for deleted in self.cluster.deleted_nodes().values() {
            if let Some((key, entry)) = self.live_machine_of(deleted) {
                let of_group = by_group.entry(&entry.group).or_default();
                of_group.push((key, entry, deleted));
            }
        }

        let mut keys = Vec::new();
        for (name, machines) in by_group {
            let Some(group) = self.groups.get(name) else {
                continue;
            };
            // If more than a third of a group's Nodes are deleted at once, that is more likely a
            // mistake, which someone needs time to undo.
            let most_at_once = (self.live_in(group) / 3).max(1);
            if group.spec.pool || machines.len() > most_at_once as usize {
                continue;
            }

            for (key, entry, deleted) in machines {
                if self.is_abandoned(entry, deleted) {
                    keys.push(key);
                }
            }
        }
        keys
    }

    /// Whether it is a live machine whose Node the autoscaler has shown, and no longer does.
    pub fn has_lost_node(self, entry: &Entry) -> bool {
        entry.is_live()
            && entry.node.sighting.is_some()
            && entry.node_in(self.nodes.current()).is_none()
    }

    /// The names of the deleted Nodes whose machines are gone too.
    pub(in crate::fleet) fn nodes_to_forget(self) -> Vec<Text> {
        let mut names = Vec::new();
        for (name, deleted) in self.cluster.deleted_nodes() {
            if self.calendar.duration_since(deleted.noticed) >= REMEMBERED_AT_LEAST
                && self.live_machine_of(deleted).is_none()
            {
                names.push(name.clone());
            }
        }
        names
    }

    fn is_abandoned(self, entry: &Entry, deleted: &DeletedNode) -> bool {
        let are_volumes_unknown =
            self.protects_volumes_of(entry) && !self.cluster.is_current(&Kind::FOR_LOCAL_VOLUMES);
        let may_hold_data = are_volumes_unknown
            || deleted.node.state.is_scale_down_disabled
            || self.local_volume_of(entry).is_some();

        self.calendar.duration_since(deleted.noticed) >= TIME_TO_REGISTER_AGAIN
            && self.has_lost_node(entry)
            && !may_hold_data
    }

    fn live_machine_of(self, deleted: &DeletedNode) -> Option<(Key, &'a Entry)> {
        let Identified::Entry { key, .. } = self.identify(&deleted.node.reference) else {
            return None;
        };
        let entry = self.machines.get(key)?;
        entry.is_live().then_some((key, entry))
    }
}
