//! What the scheduler sets aside for a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource;

use crate::model::Quantity;
use crate::scheduling::Resources;

pub fn resources(amounts: Option<&BTreeMap<String, resource::Quantity>>) -> Resources {
    let amounts = amounts.into_iter().flatten();
    let parsed = amounts.filter_map(|(name, amount)| Some((name.as_str(), amount.0.parse().ok()?)));
    parsed.collect()
}

pub fn requests_of(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    // Init containers run one at a time, beside the sidecars that started before them.
    let mut running = Resources::default();
    let mut peak = Resources::default();
    for container in spec.init_containers.iter().flatten() {
        let mut with_sidecars = container_requests(container, status);
        with_sidecars.add(&running);
        peak.raise_to(&with_sidecars);
        if is_sidecar(container) {
            running = with_sidecars;
        }
    }
    for container in &spec.containers {
        running.add(&container_requests(container, status));
    }

    peak.raise_to(&running);
    peak.raise_to(&requested(spec.resources.as_ref()));
    peak.add(&resources(spec.overhead.as_ref()));
    peak.add(&Resources::from_iter([("pods", Quantity::units(1))]));
    peak
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// During a resize in place, a container holds the larger of its old and its new size.
fn container_requests(container: &Container, pod_status: Option<&PodStatus>) -> Resources {
    let mut requests = requested(container.resources.as_ref());

    let lists =
        pod_status.map(|status| [&status.container_statuses, &status.init_container_statuses]);
    let mut statuses = lists.into_iter().flatten().flatten().flatten();
    if let Some(status) = statuses.find(|status| status.name == container.name) {
        requests.raise_to(&requested(status.resources.as_ref()));
        requests.raise_to(&resources(status.allocated_resources.as_ref()));
    }
    requests
}

fn requested(requirements: Option<&ResourceRequirements>) -> Resources {
    resources(requirements.and_then(|requirements| requirements.requests.as_ref()))
}
