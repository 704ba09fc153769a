//! Finds the machines that hold the data of a claimed PersistentVolume, and so have to stay.

use super::View;
use crate::fleet::{Entry, Freshness, Kind, Node};
use crate::model::Text;
use crate::scheduling::Volume;

impl<'a> View<'a> {
    /// The volume that keeps a machine from scale-down and replacement.
    pub fn local_volume_of(self, entry: &Entry) -> Option<&'a Volume> {
        let name = entry.node_name();
        self.local_volume_on(entry, &name, self.cluster.last_known_node(&name))
    }

    pub(super) fn local_volume_on(
        self,
        entry: &Entry,
        name: &Text,
        node: Option<&Node>,
    ) -> Option<&'a Volume> {
        let is_forced = node.is_some_and(|node| node.state.is_forced);
        if is_forced || !self.protects_volumes_of(entry) {
            return None;
        }

        let model = self.cluster.model();
        if let Some(volume) = model.volumes.tied_to(name, node.map(|node| &*node.spec)) {
            return Some(volume);
        }

        // The Node of a machine from before a restart may have been deleted with all its labels, so
        // a volume that matches no Node may be on that machine.
        let may_have_lost_its_node = node.is_none() && entry.ordered.is_none();
        if !may_have_lost_its_node {
            return None;
        }
        model
            .volumes
            .find_stranded(model.nodes.values().map(|node| &**node))
    }

    /// Whether a delete has to wait until the volumes are known. It does not if davit has no way to
    /// know them, since groups have to shrink without Kubernetes access too.
    pub fn awaits_volumes(self, entry: &Entry, is_api_reachable: bool) -> bool {
        let is_on_its_way = |kind: &Kind| match self.cluster.freshness(*kind) {
            Freshness::Unwatched | Freshness::Current => false,
            Freshness::Awaited => true,
            Freshness::Failed { is_denied, .. } => is_api_reachable && !is_denied,
        };
        self.protects_volumes_of(entry) && Kind::FOR_LOCAL_VOLUMES.iter().any(is_on_its_way)
    }

    pub(super) fn protects_volumes_of(self, entry: &Entry) -> bool {
        let group = self.groups.get(&entry.group);
        entry.machine().is_some() && group.is_some_and(|group| group.spec.holds.local_volumes)
    }
}
