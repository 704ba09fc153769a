//! Records the Nodes that the autoscaler shows for each machine.

use std::time::Duration;

use tokio::time::Instant;

use super::{Entries, Entry, Key, Machines, Sighting};
use crate::fleet::nodes::Loop;
use crate::fleet::{Context, EventKind, Member, NodeRef};
use crate::model::Text;

/// Controller managers and CSI drivers label a Node some time after it has registered.
const LABELS_SETTLE: Duration = Duration::from_secs(5 * 60);

/// What is new about a Node that the autoscaler has just shown.
pub struct Seen {
    /// The machine has had no Node before.
    pub is_first: bool,
    /// The Node is new or its labels have just settled, so they are worth comparing with the template.
    pub needs_label_check: bool,
    pub labels_settled: bool,
}

impl Machines {
    /// Records that the autoscaler has shown the machine's Node.
    ///
    /// This runs for every Node in every loop, so it reuses the strings that it has and touches no index.
    pub fn note_node(
        &mut self,
        key: Key,
        node: &NodeRef,
        by_id: bool,
        current: Loop,
        now: Instant,
    ) -> Option<Seen> {
        let entry = self.entries.get_mut(&key)?;
        let previous = entry.node.sighting.take();

        let is_first = previous.is_none();
        let first_seen = previous.as_ref().map_or(now, |seen| seen.first_seen);
        let labels_settled = first_seen + LABELS_SETTLE <= now;

        let same_node = previous.filter(|seen| *seen.provider_id == node.provider_id);
        let needs_label_check = same_node
            .as_ref()
            .is_none_or(|seen| seen.labels_settled != labels_settled);
        let provider_id = match same_node {
            Some(seen) => seen.provider_id,
            None => Text::from(&*node.provider_id),
        };

        let mut name = entry.name.text();
        if *name != node.name {
            name = node.name.as_str().into();
        }

        entry.node.sighting = Some(Sighting {
            name,
            provider_id,
            by_id,
            seen_in: current,
            first_seen,
            labels_settled,
        });
        Some(Seen {
            is_first,
            needs_label_check,
            labels_settled,
        })
    }

    /// Lists each machine whose Node this loop has not shown under its own id again. The Node still
    /// protects the machine from a delete.
    pub fn reset_unseen_ids(&mut self, member: &Member, current: Loop) {
        let is_unseen = |entry: &Entry| {
            let sighting = entry.node_in(current);
            sighting.is_some_and(|sighting| sighting.seen_in < current)
        };

        for key in self.of_member(&member.id).keys_where(is_unseen) {
            if let Some(entry) = self.entries.get_mut(&key)
                && let Some(machine) = entry.machine()
            {
                let own_id = member.spec.guess_provider_id(machine);
                if let Some(sighting) = &mut entry.node.sighting {
                    sighting.provider_id = own_id.into();
                }
            }
        }
    }

    /// Protects from deletion the machines that a Node may be on, when it cannot be matched to one.
    pub fn contest(&mut self, keys: &[Key], node: &str, current: Loop, cx: &mut Context) {
        for key in keys {
            let Some(entry) = self.entries.get_mut(key) else {
                continue;
            };

            let is_first = entry.node.contested_in.is_none();
            entry.node.contested_in = Some(current);
            if is_first && entry.is_live() {
                cx.emit(entry.subject(), EventKind::Mismatch(node.to_owned()));
            }
        }
    }
}
