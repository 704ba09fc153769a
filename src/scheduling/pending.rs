//! Whether a new Node could run a pending pod.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Cluster, DrainRules, Misfit, Node, Packing, Pod, Scene};

/// A copy of a pending pod without the constraints that davit cannot judge for a new Node.
///
/// Before a drain, doubt counts as a misfit. Here a misfit is shown to an operator as the cause, so
/// it has to be certain. The copy therefore drops a constraint that davit cannot evaluate, and any
/// claim that is bound only once its pod has a Node.
pub fn for_new_node(pod: &Pod, cluster: &Cluster) -> Pod {
    let mut newcomer = pod.clone();
    if pod.spec().unknown_constraint.is_some() {
        let template = Arc::make_mut(&mut newcomer.template);
        Arc::make_mut(&mut template.spec).unknown_constraint = None;
    }

    if !pod.template.awaits_binding {
        let binds_later = |name: &_| {
            let claim = cluster.volumes.claim(name);
            claim.is_some_and(|claim| claim.volume.is_none() && !claim.is_terminating)
        };
        newcomer.claims = pod
            .claim_names()
            .filter(|claim| !binds_later(claim))
            .map(|claim| claim.name)
            .collect();
    }
    newcomer
}

impl<'a> Packing<'a> {
    pub fn of_one(pod: &'a Pod, cluster: &'a Cluster, rules: DrainRules) -> Self {
        Self::new(Scene::new(cluster, rules, Vec::new()), vec![pod])
    }

    pub fn misfit_on(&self, node: &Node) -> Option<Misfit> {
        let stranded = self.onto(node, &[]).err()?;
        Some(stranded.misfit)
    }
}

impl Misfit {
    /// Orders one pod's misfits on several Nodes, so that the greatest is on the Node that comes
    /// closest to fitting.
    pub fn by_closeness(&self, other: &Self) -> Ordering {
        let (own_filter, own_share) = self.closeness();
        let (other_filter, other_share) = other.closeness();
        own_filter
            .cmp(&other_filter)
            .then(own_share.total_cmp(&other_share))
    }

    /// How many filters the Node has passed, and what share of a missing resource it has free.
    fn closeness(&self) -> (u8, f64) {
        match self {
            Self::Unknown(_) | Self::NodeSelector(_) => (0, 0.0),
            Self::Taint(_) => (1, 0.0),
            Self::UnboundClaim(_)
            | Self::TerminatingClaim(_)
            | Self::VolumeTopology(_)
            | Self::VolumeLimit { .. } => (2, 0.0),
            Self::Resource {
                requested, free, ..
            } => (3, free.as_f64() / requested.as_f64()),
            Self::HostPort(_) => (4, 0.0),
            Self::Affinity(_)
            | Self::AntiAffinity(_)
            | Self::Spread(_)
            | Self::SpreadLabel(_)
            | Self::SpreadCountsDrainedNode(_) => (5, 0.0),
        }
    }
}
