//! Reads the time span and the pod of a pricing request.

use prost::Message;
use prost_types::Timestamp;
use tonic::Status;

use super::wire::kubernetes::{self, Pod, PodSpec, ResourceRequirements};
use crate::fleet::Resources;
use crate::model::Quantity;
use crate::scheduling;
use crate::scheduling::PodRequests;

/// The length of the time span in hours. A request without a span is priced for one hour.
pub fn hours(start: Option<Timestamp>, end: Option<Timestamp>) -> Result<f64, Status> {
    let (Some(start), Some(end)) = (start, end) else {
        return Ok(1.0);
    };

    let seconds = |time: Timestamp| time.seconds as f64 + f64::from(time.nanos) / 1e9;
    let hours = (seconds(end) - seconds(start)) / 3600.0;
    if hours < 0.0 {
        let message = "the time span ends before it starts";
        return Err(Status::invalid_argument(message));
    }
    Ok(hours)
}

/// The pod's requests for the resources that have a price. Depending on its release, the autoscaler
/// sends the pod as bytes or as an embedded message.
pub fn requests(encoded: &[u8], embedded: Option<Pod>) -> Result<Resources, Status> {
    let pod = if encoded.is_empty() {
        embedded.unwrap_or_default()
    } else {
        Pod::decode(encoded).map_err(|_| Status::invalid_argument("pod_bytes is not a Pod"))?
    };

    let spec = pod.spec.unwrap_or_default();
    Ok(Resources::from_fn(|resource| request_for(resource, &spec)))
}

/// Looks at one resource only, so that a pod with countless others causes no more work.
fn request_for(resource: &str, spec: &PodSpec) -> Quantity {
    let parse = |amount: Option<&kubernetes::Quantity>| -> scheduling::Resources {
        let amount = amount.and_then(|amount| amount.string.parse().ok());
        [(resource, amount.unwrap_or_default())]
            .into_iter()
            .collect()
    };
    // A limit stands in for a missing request, as it does when the API server admits a pod.
    let requested = |requirements: &Option<ResourceRequirements>| match requirements {
        Some(ResourceRequirements { requests, limits }) => {
            parse(requests.get(resource).or(limits.get(resource)))
        }
        None => scheduling::Resources::default(),
    };

    let mut pod = PodRequests::default();
    for container in &spec.init_containers {
        let is_sidecar = container.restart_policy == "Always";
        pod.add_init_container(requested(&container.resources), is_sidecar);
    }
    for container in &spec.containers {
        pod.add_container(&requested(&container.resources));
    }

    let overhead = parse(spec.overhead.get(resource));
    let total = pod.total(&requested(&spec.resources), &overhead);
    total.get(resource)
}
