//! Reads the resources that the scheduler sets aside for a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource;

use crate::model::Quantity;
use crate::scheduling::PodRequests;
use crate::scheduling::Resources;

/// Leaves out any amount that cannot be parsed.
pub fn resources(amounts: Option<&BTreeMap<String, resource::Quantity>>) -> Resources {
    let amounts = amounts.into_iter().flatten();
    amounts
        .filter_map(|(name, amount)| Some((name.as_str(), amount.0.parse().ok()?)))
        .collect()
}

/// The pod's total requests, which include one of its Node's `pods`.
pub fn requests_of(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let mut pod = PodRequests::default();
    for container in spec.init_containers.iter().flatten() {
        pod.add_init_container(container_requests(container, status), is_sidecar(container));
    }
    for container in &spec.containers {
        pod.add_container(&container_requests(container, status));
    }

    let pod_level = requested(spec.resources.as_ref());
    let overhead = resources(spec.overhead.as_ref());
    let mut total = pod.total(&pod_level, &overhead);

    total.add(&Resources::from_iter([("pods", Quantity::units(1))]));
    total
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// During an in-place resize, a container holds the larger of its old and its new size.
fn container_requests(container: &Container, pod_status: Option<&PodStatus>) -> Resources {
    let mut requests = requested(container.resources.as_ref());

    if let Some(pod_status) = pod_status
        && let Some(status) = status_of(container, pod_status)
    {
        requests.raise_to(&requested(status.resources.as_ref()));
        requests.raise_to(&resources(status.allocated_resources.as_ref()));
    }
    requests
}

fn status_of<'a>(container: &Container, pod: &'a PodStatus) -> Option<&'a ContainerStatus> {
    let regular = pod.container_statuses.iter().flatten();
    let init = pod.init_container_statuses.iter().flatten();
    regular
        .chain(init)
        .find(|status| status.name == container.name)
}

fn requested(requirements: Option<&ResourceRequirements>) -> Resources {
    resources(requirements.and_then(|requirements| requirements.requests.as_ref()))
}
