//! Notes the Nodes that the autoscaler shows for each machine.

use std::time::Duration;

use tokio::time::Instant;

use super::{Entries, Entry, Key, Machines, Sighting};
use crate::fleet::nodes::Loop;
use crate::fleet::{Context, EventKind, Member, NodeRef};
use crate::model::Text;

/// Controller managers and CSI drivers label a Node some time after it has registered.
const LABELS_SETTLE: Duration = Duration::from_secs(5 * 60);

pub struct Seen {
    pub is_first: bool,
    /// The Node is new or its labels have just settled, so they are worth holding against the template.
    pub has_news: bool,
    pub labels_settled: bool,
}

impl Machines {
    /// This runs for every Node in every loop, so it allocates nothing and touches no index.
    pub fn sight(
        &mut self,
        key: Key,
        node: &NodeRef,
        by_id: bool,
        current: Loop,
        now: Instant,
    ) -> Option<Seen> {
        let entry = self.entries.get_mut(&key)?;
        let known = entry.node.sighting.take();
        let first_seen = known.as_ref().map_or(now, |known| known.first_seen);
        let labels_settled = first_seen + LABELS_SETTLE <= now;
        let is_first = known.is_none();
        let same = known.filter(|known| *known.provider_id == node.provider_id);
        let has_news = (same.as_ref()).is_none_or(|known| known.labels_settled != labels_settled);
        let name = Some(entry.name.text()).filter(|name| **name == node.name);
        entry.node.sighting = Some(Sighting {
            name: name.unwrap_or_else(|| node.name.as_str().into()),
            provider_id: same.map_or_else(|| Text::from(&*node.provider_id), |it| it.provider_id),
            by_id,
            seen_in: current,
            first_seen,
            labels_settled,
        });
        Some(Seen {
            is_first,
            has_news,
            labels_settled,
        })
    }

    /// Lists each machine whose Node this loop has not shown under its own id again. The Node still
    /// shields it from a delete.
    pub fn reset_unseen_ids(&mut self, member: &Member, current: Loop) {
        let is_unseen = |it: &Entry| it.node_in(current).is_some_and(|it| it.seen_in < current);
        for key in self.of_member(&member.id).keys_where(is_unseen) {
            if let Some(entry) = self.entries.get_mut(&key)
                && let Some(id) = entry.machine().map(|it| member.spec.guess_provider_id(it))
                && let Some(sighting) = &mut entry.node.sighting
            {
                sighting.provider_id = id.into();
            }
        }
    }

    /// Shields the machines that a Node may be on, although it cannot be tied to one.
    pub fn contest(&mut self, keys: &[Key], node: &str, current: Loop, cx: &mut Context) {
        for key in keys {
            if let Some(entry) = self.entries.get_mut(key)
                && entry.node.contested_in.replace(current).is_none()
                && entry.is_live()
            {
                let text = format!(
                    "Node {node:?} may be on this machine, but its name and providerID do not settle \
                     that, so the machine is not deleted through it or as unregistered; give the Node \
                     a providerID with the machine's id, or delete the Node if it is stale"
                );
                cx.tell(entry.subject(), EventKind::Mismatch(text));
            }
        }
    }
}
