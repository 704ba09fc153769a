//! Kubernetes' rule for adding up a pod's resource requests.
//!
//! Pods reach davit as JSON from the API server and as protobuf from the autoscaler. Both readers
//! use this one computation.

use super::Resources;

/// Add the init containers in their order, then the other containers, and then take the total.
#[derive(Default)]
pub struct PodRequests {
    /// The sum over the containers that keep running, which includes sidecars.
    running: Resources,
    /// The most that the pod needs at any time while it initializes.
    init_peak: Resources,
}

impl PodRequests {
    /// Init containers run one at a time, beside the sidecars that started before them.
    pub fn add_init_container(&mut self, requests: Resources, is_sidecar: bool) {
        let mut with_sidecars = requests;
        with_sidecars.add(&self.running);

        self.init_peak.raise_to(&with_sidecars);
        if is_sidecar {
            self.running = with_sidecars;
        }
    }

    pub fn add_container(&mut self, requests: &Resources) {
        self.running.add(requests);
    }

    /// What the scheduler sets aside, given the pod's own `resources` and its runtime's `overhead`.
    pub fn total(self, pod_level: &Resources, overhead: &Resources) -> Resources {
        let mut total = self.init_peak;
        total.raise_to(&self.running);
        total.raise_to(pod_level);
        total.add(overhead);
        total
    }
}
