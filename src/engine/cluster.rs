//! The commands by which davit's Kubernetes controllers tell the fleet about the cluster.

use jiff::Timestamp;

use super::Engine;
use crate::fleet::{ClusterView, Fleet, ObservedCapacity, Review};
use crate::model::{CloudError, Peers, Text};
use crate::scheduling::ObjectName;

/// Something that a controller has found out. None of these makes the reconciler call a cloud.
pub enum Observation<'a> {
    /// The capacities that real Nodes report, which correct the members' templates.
    Capacity(&'a ObservedCapacity),
    /// The API server refused to write a step of a replacement to this Node.
    PatchRefused { node: Text },
    /// davit has tried to restart the Deployment of this pod.
    Restart { pod: ObjectName, is_restarted: bool },
    /// Why replacements cannot proceed, or `None` if they can.
    ReplacementProblem(Option<String>),
    /// This replica is not planning replacements, so its last plan no longer applies.
    ReplacementStopped,
}

impl Engine {
    pub fn record(&self, observation: Observation<'_>) {
        self.with_fleet(|fleet| match observation {
            Observation::Capacity(observed) => fleet.apply_observed_capacity(observed),
            Observation::PatchRefused { node } => fleet.note_refused_patch(node),
            Observation::Restart { pod, is_restarted } => fleet.note_restart(pod, is_restarted),
            Observation::ReplacementProblem(problem) => fleet.note_review_problem(problem),
            Observation::ReplacementStopped => fleet.end_reviews(),
        });
    }

    /// Changes the fleet's view of the cluster. `update` is also given the current time.
    pub fn update_cluster(&self, update: impl FnOnce(&mut ClusterView, Timestamp)) {
        self.with_fleet(|fleet| fleet.update_cluster(update));
    }

    /// Replaces the whole view. This is for commands that read the cluster once, in a process that
    /// no autoscaler calls.
    pub fn set_cluster(&self, view: ClusterView) {
        self.with_fleet(|fleet| fleet.set_cluster(view));
    }

    /// A new version makes the reconciler look up the groups' images again.
    pub fn set_kubernetes_version(&self, version: Option<String>) {
        self.change_fleet(|fleet| fleet.set_kubernetes_version(version));
    }

    /// Takes the next step of each replacement, and returns what has to be written to the cluster.
    pub fn review_nodes(&self) -> Review {
        let review = self.with_fleet(Fleet::review_nodes);
        if review.has_calls {
            self.wake_reconciler.notify_one();
        }
        review
    }

    /// Lets the Nodes through the managed firewalls of every cloud. One cloud's failure does not
    /// stop the others, and the first failure is returned.
    pub async fn admit_nodes(&self, peers: &Peers) -> Result<(), CloudError> {
        let backends = self.state.lock().setup.backends.clone();

        let mut outcome = Ok(());
        for backend in backends.values() {
            let admitted = backend.admit(peers, None).await;
            outcome = outcome.and(admitted);
        }
        outcome
    }
}
