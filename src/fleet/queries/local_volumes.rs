//! Which machines hold the data of a claimed PersistentVolume, and so have to stay.

use super::View;
use crate::fleet::{Entry, Freshness, Kind};
use crate::scheduling::Volume;

impl Kind {
    /// What davit has to watch in order to protect local volumes.
    pub const FOR_LOCAL_VOLUMES: [Self; 3] = [
        Self::PersistentVolumes,
        Self::PersistentVolumeClaims,
        Self::Nodes,
    ];
}

impl<'a> View<'a> {
    /// The volume that keeps a machine from scale-down and replacement.
    pub fn local_volume_of(self, entry: &Entry) -> Option<&'a Volume> {
        if !self.protects_volumes_of(entry) {
            return None;
        }

        let name = entry.node_name();
        let node = self.cluster.node(&name);
        if node.is_some_and(|node| node.state.is_forced) {
            return None;
        }
        self.cluster
            .volumes()
            .tied_to(&name, node.map(|node| &node.spec))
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

    fn protects_volumes_of(self, entry: &Entry) -> bool {
        let group = self.groups.get(&entry.group);
        entry.machine().is_some() && group.is_some_and(|group| group.spec.holds.local_volumes)
    }
}

impl Volume {
    /// Why its machine stays, with the remedy.
    pub fn why_it_holds(&self) -> String {
        let claim = self.claim.clone().unwrap_or_default();
        format!(
            "it holds the data of PersistentVolume {}, claimed by {claim}; delete that claim, or \
             annotate the Node with davit/replace=force to give up the data",
            self.name
        )
    }
}
